import random

import pytest
from methods.group_builders import box_answers, build_group, parse_answers, sample_answers, score_step
from methods.voting_references import TrapoReference

from verl_urlvr import score
from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.methods.trapo import TrapoOptions, compute_mean_correlations
from verl_urlvr.rewards.contract import DataUsage
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state


def test_worked_example_and_constant_and_longer_histories():
    histories = [(0.25, 0.5, 0.75), (0.75, 0.5, 0.5), (0.1, 0.1, 0.1), (0.25, 0.5, 0.75, 0), (0, 1)]
    correlations = compute_mean_correlations(histories, [(0.125, 0.375, 0.5), (0.25, 0.25, 0.75, 1)])
    assert correlations == pytest.approx([0.9240, -0.7225, 0, 0.9240, 0.5], abs=1e-4)


@pytest.mark.parametrize("batch_size", [5, 30])
def test_selection_equals_reference_across_reloads(batch_size, tmp_path):
    rng, reference = random.Random(0), TrapoReference(warmup_epochs=3)
    method, outcomes = Method("pass_rate_matching", {"warmup_epochs": 3, "answer_type": "exact"}), set()
    for epoch in range(7):
        order = rng.sample(range(30), 30)
        for start in range(0, 30, batch_size):
            batch = [(str(i), "a" if i < 3 else None, sample_answers(rng, 6)) for i in order[start:][:batch_size]]
            groups = [build_group(answers, id=name, question=name) for name, _, answers in batch]
            result = score_step(method, groups, {name: label for name, label, _ in batch})
            rewards, is_trained = reference.score_step(batch)
            assert (result.scores, [group.id not in result.skipped for group in groups]) == (rewards, is_trained)
            outcomes |= {(epoch >= 3, flag) for flag, (_, label, _) in zip(is_trained, batch, strict=True) if not label}
        (part,) = method.parts
        save_state(part.state, method.name, tmp_path)
        part.state = load_state(part.reward.state_cls, method.name, tmp_path)
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_labels_outside_label_fraction_change_no_reward():
    groups = [build_group(parse_answers("112"), id=str(index), question=str(index)) for index in range(400)]
    method, labels = Method("pass_rate_matching", {"label_fraction": 0.25}), {group.id: "2" for group in groups}
    first, second = (score_step(method, groups, labels, step) for step in (1, 2))
    assert first.skipped == second.skipped and len(first.skipped) == pytest.approx(300, abs=35)
    assert first.scores == [[1, 1, 0] if group.id in first.skipped else [0, 0, 1] for group in groups]


@pytest.mark.parametrize(
    ("labelled_count", "epochs", "error", "message"),
    [(0, 15, DataError, "needs labelled"), (10, 15, DataError, "ground_truth"), (3, 8, ConfigError, "--epochs")],
)
def test_run_that_cannot_select_prompts_is_rejected(labelled_count, epochs, error, message):
    with pytest.raises(error, match=message):
        TrapoOptions().check_data_usage(DataUsage(prompt_count=10, labelled_count=labelled_count, epochs=epochs))


def test_offline_score_grades_labelled_problems_and_rejects_others():
    assert score("trapo", box_answers(1, 1, 2), label=2) == [0, 0, 1]
    with pytest.raises(MissingInputError, match="during training"):
        score("trapo", box_answers(1, 1, 2))
