import json
import math
from collections import Counter

import harness
import numpy as np
import pytest
from selfplay import proposer_models, run_helpers

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]

N = 6
LABELS = {f"{proposer_models.format_question(a, b)}=": str(a + b) for a in range(5) for b in (1, 4)}


def build_arguments(models, data):
    data.write_text("".join(json.dumps({"question": q[:-1], "answer": a}) + "\n" for q, a in LABELS.items()))
    return [
        *("--method", "rlccf", "--model", models[0], "--model", models[1], "--data", data, "--steps", 4),
        *("++urlvr.turn_steps=2", f"actor_rollout_ref.rollout.n={N}"),
        *("actor_rollout_ref.actor.optim.lr_scheduler_type=cosine", "trainer.max_actor_ckpt_to_keep=1"),
    ]


def test_two_model_families_vote_together_and_both_train(writer, tmp_path):
    models = [writer, proposer_models.pretrain_model(tmp_path / "other", "qwen3")]
    run_helpers.run_training(tmp_path / "run", *build_arguments(models, tmp_path / "sums.jsonl"))
    check_models(tmp_path / "run", models)


def check_models(out, models):
    references, directories = list(map(harness.Reference, models)), [out / "model-1", out / "model-2"]
    assert references[0].tokenizer.get_vocab() != references[1].tokenizer.get_vocab()

    peer_votes, prompts = [], []
    for reference, directory in zip(references, directories, strict=True):
        first, second = (call["rows"] for call in run_helpers.read_lines(directory / "asked.jsonl"))
        assert run_helpers.is_sampled_by(reference, first) and not run_helpers.is_sampled_by(reference, second)
        groups_sampled = [rows[start : start + N] for rows in (first, second) for start in range(0, len(rows), N)]
        trained = [harness.read_recorded_rows(directory, step=step).values() for step in (1, 2, 3, 4)]
        prompts.append([sorted(reference.decode_text(rows[0]["prompts"]) for rows in groups) for groups in trained])
        in_order = iter(groups_sampled)
        steps = [[next(in_order) for _ in set(questions)] for questions in prompts[-1]]
        peer_votes.append(
            [
                {reference.decode_text(r[0]["prompts"]): run_helpers.extract_answers(reference, r) for r in s}
                for s in steps
            ]
        )
    assert prompts[0] == prompts[1]

    overruled = 0
    for member, (reference, directory) in enumerate(zip(references, directories, strict=True)):
        metrics, signal = read_metrics(directory / "metrics.jsonl"), 0
        for step in (1, 2, 3, 4):
            correctness = []
            for rows in harness.read_recorded_rows(directory, step=step).values():
                question, member_answers = (
                    reference.decode_text(rows[0]["prompts"]),
                    run_helpers.extract_answers(reference, rows),
                )
                totals = Counter()
                for answers in (
                    member_answers if voter == member else peer_votes[voter][step - 1][question] for voter in (0, 1)
                ):
                    for answer in filter(None, answers):
                        totals[answer] += run_helpers.find_majority(answers)[1]
                label = totals.most_common(1)[0][0]
                signal += run_helpers.assert_grpo(rows, [answer == label for answer in member_answers])
                overruled += label != run_helpers.find_majority(member_answers)[0]
                correctness.append(label == LABELS[question])
            assert metrics[step]["urlvr/label_accuracy"] == pytest.approx(np.mean(correctness))
            assert metrics[step]["actor/lr"] == pytest.approx(1e-3 * (1 + math.cos(math.pi * step / 4)) / 2, abs=1e-9)
        assert signal and harness.Reference(directory / "model").has_other_weights(reference)
        assert [path.parent.name for path in directory.glob("checkpoints/*/actor")] == ["global_step_4"]
    assert overruled
    assert read_metrics(out / "metrics.jsonl") == read_metrics(directories[0] / "metrics.jsonl")
    assert not harness.Reference(out / "model").has_other_weights(harness.Reference(directories[0] / "model"))
