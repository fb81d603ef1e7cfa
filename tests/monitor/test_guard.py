"""The guard's decisions on synthetic metric histories."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor import anchors, guard_state
from verl_urlvr.monitor.alarms import RunProperties
from verl_urlvr.monitor.comparison import ModelComparison
from verl_urlvr.monitor.guard import Candidate, Guard
from verl_urlvr.monitor.selection import SELECTION_FILE, Selection
from verl_urlvr.monitor.stop_record import COLLAPSE_ALARM, STOP_RECORD_FILE, StopRecord, read_stop_record
from verl_urlvr.rewards import Rollout
from verl_urlvr.rewards.guard_options import GuardOptions
from verl_urlvr.rewards.method import Method
from verl_urlvr.utils.json_io import write_json

HEALTHY = {
    "reward": 0.4,
    "length": 800,
    "repetition": 0.2,
    "no_answer_rate": 0.1,
    "no_signal_rate": 0.2,
    "same_answer_rate": 0.02,
}
ANCHORED = RunProperties(anchor_samples=256)


def run_guard(get_changes, properties=None, *, steps=60, groups=64, **options):
    """Run a guard until its first alarm. `get_changes(step)` returns the metrics that differ from `HEALTHY`."""
    guard = Guard(GuardOptions(every=10, **options), properties or RunProperties())
    for step in range(steps):
        values = HEALTHY | get_changes(step)
        if not guard.should_check(step):
            values.pop("anchor_agreement", None)
        candidate = guard.observe_step(step, groups, {f"urlvr/{name}": value for name, value in values.items()})
        guard.candidates = guard.retain_candidates(candidate)
        if (decision := guard.decide_alarms()).alarms:
            break
    return step, decision, guard.best_checkpoint


def change_from_step(start_step, **values):
    return lambda step: values if step >= start_step else {}


@pytest.mark.parametrize(
    ("alarm", "values", "message"),
    [
        ("one_answer", {"same_answer_rate": 1.0}, "100% of the time, up from 2%"),
        ("repetition", {"repetition": 0.7}, "from 20% to 70%"),
        ("shrinking", {"length": 150}, "from 800 tokens to 150"),
        ("no_answers", {"no_answer_rate": 0.6}, "from 90% to 40%"),
    ],
)
def test_each_failure_raises_its_alarm_and_keeps_earlier_model(alarm, values, message):
    # The failure starts at a check step, where the pooled rates are still healthy.
    step, decision, kept = run_guard(change_from_step(30, **values))
    assert (step, list(decision.alarms), kept.step) == (32, [alarm], 20)
    assert message in decision.alarms[alarm]
    step, decision, _ = run_guard(change_from_step(30, **values), ignore=[alarm])
    assert (step, decision.alarms, decision.ignored) == (59, {}, {alarm})


def test_single_bad_batch_raises_no_alarm():
    bad_metrics = {
        "same_answer_rate": 1.0,
        "repetition": 0.95,
        "length": 5,
        "no_answer_rate": 1.0,
        "no_signal_rate": 1.0,
    }
    assert run_guard(lambda step: bad_metrics if step == 25 else {})[0] == 59


def test_anchor_drift_alarm_keeps_model_with_peak_agreement():
    def get_agreement(step):
        return {"anchor_agreement": 0.8 - 0.02 * abs(step - 13)}

    assert run_guard(lambda step: {})[0] == 59
    step, decision, kept = run_guard(get_agreement, ANCHORED)
    assert list(decision.alarms) == ["anchor_drift"] and 13 < step <= 28 and kept.step == 13


def test_gain_within_noise_keeps_initial_model():
    assert run_guard(lambda step: {"anchor_agreement": 0.52 if step else 0.5}, ANCHORED)[2].step == 0


@pytest.mark.parametrize(("samples", "groups"), [(256, 64), (32, 8), (16, 4)])
def test_sampling_noise_on_plateau_rarely_raises_alarm(samples, groups):
    def has_alarm(seed):
        rng = random.Random(seed)

        def sample_rate(p, n):
            return sum(rng.random() < p for _ in range(n)) / n

        def sample_metrics(step):
            rates = {"no_answer_rate": sample_rate(0.3, groups), "no_signal_rate": sample_rate(0.7, groups)}
            return rates | {"anchor_agreement": sample_rate(0.6, samples), "length": rng.uniform(300, 1300)}

        return bool(
            run_guard(sample_metrics, RunProperties(anchor_samples=samples), steps=100, groups=groups)[1].alarms
        )

    assert sum(map(has_alarm, range(10))) <= 1


def test_no_answers_alarm_requires_earlier_answers():
    assert run_guard(lambda step: {"no_answer_rate": 1.0})[0] == 59
    assert (
        run_guard(change_from_step(20, no_answer_rate=1.0, same_answer_rate=1.0), RunProperties(answers=False))[0] == 59
    )
    result = run_guard(lambda step: {"no_answer_rate": 0.1 if 10 <= step < 30 else 0.9})
    assert list(result[1].alarms) == ["no_answers"]


def test_one_answer_alarm_is_suppressed_with_few_possible_answers():
    assert run_guard(lambda step: {"same_answer_rate": 0.5 if step < 10 else 0.7})[0] == 59
    assert run_guard(change_from_step(10, same_answer_rate=1.0), RunProperties(prompts=2))[0] == 59


def test_shrinking_alarm_is_suppressed_when_grounded_or_anchor_agreement_rises():
    assert run_guard(change_from_step(20, length=50), RunProperties(grounded=True))[0] == 59
    result = run_guard(
        lambda step: {"anchor_agreement": 0.7, "length": 50} if step > 5 else {"anchor_agreement": 0.3}, ANCHORED
    )
    assert result[0] == 59


@pytest.mark.parametrize(
    ("properties", "reward", "alarms"),
    [
        (RunProperties(), 1.0, ["no_signal"]),
        (RunProperties(prompts=32), 1.0, []),
        (ANCHORED, 1.0, []),
        (RunProperties(grounded=True), 0.8, []),
        (RunProperties(grounded=True), 0.0, ["no_signal"]),
    ],
)
def test_zero_reward_variance_raises_alarm_unless_run_converged(properties, reward, alarms):
    constant_agreement = {"anchor_agreement": 0.7} if properties.anchor_samples else {}
    _, decision, _ = run_guard(
        lambda step: constant_agreement | change_from_step(20, no_signal_rate=1.0, reward=reward)(step), properties
    )
    assert list(decision.alarms) == alarms and decision.converged == (not alarms)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=20, max_size=20), st.lists(st.floats(0, 1), min_size=20, max_size=20))
def test_decisions_do_not_depend_on_labelled_metrics(agreements, accuracies):
    labelled = ("label_accuracy", "reward_accuracy", "ground_truth_reward", "pass_at_n", "answered_reward_accuracy")

    def get_label_free_metrics(step):
        return {"anchor_agreement": agreements[step]}

    result_with_labels = run_guard(
        lambda step: get_label_free_metrics(step) | dict.fromkeys(labelled, accuracies[step]), ANCHORED, steps=20
    )
    assert result_with_labels == run_guard(get_label_free_metrics, ANCHORED, steps=20)


def observe_agreement(guard, step, agreement, validation_accuracy=None):
    metrics = {f"urlvr/{name}": value for name, value in (HEALTHY | {"anchor_agreement": agreement}).items()}
    guard.candidates = guard.retain_candidates(guard.observe_step(step, 64, metrics, validation_accuracy))


@pytest.mark.parametrize(("last_step", "max_interval"), [(14, 1), (48, 1), (100, 4), (265, 14), (5000, 16)])
def test_check_interval_grows_with_run_length(last_step, max_interval):
    guard = Guard(GuardOptions(), ANCHORED, last_step=last_step)
    observe_agreement(guard, 0, 0.5)
    checks = [step for step in range(min(last_step, 300)) if guard.should_check(step)]
    assert checks[:3] == [0, 1, 2] and guard.should_check(last_step - 1)
    assert max(later - earlier for earlier, later in itertools.pairwise(checks)) == max_interval


def test_candidates_are_initial_model_best_by_anchors_and_best_by_validation():
    guard = Guard(GuardOptions(candidates=2), ANCHORED, last_step=20)
    for step, (agreement, accuracy) in enumerate([(0.5, 0.3), (0.52, 0.6), (0.6, None), (0.7, 0.4), (0.65, 0.5)]):
        observe_agreement(guard, step, agreement, accuracy)
    assert [candidate.step for candidate in guard.candidates] == [0, 1, 3, 4] and guard.best_checkpoint.step == 3


@pytest.mark.parametrize(("agreement", "expected_step"), [(0.58, 0), (0.6, 1)])
def test_selection_from_checks_requires_two_standard_errors_of_difference(agreement, expected_step):
    guard = Guard(GuardOptions(), ANCHORED, last_step=20)
    observe_agreement(guard, 0, 0.5)
    observe_agreement(guard, 1, agreement)
    # 2 * sqrt(2 * 0.25 / 256) = 0.088
    assert guard.select_from_checks().step == expected_step


def run_paired_guard(get_agreement, seed, steps=48):
    """Return the step of the first alarm, or None. All samples are independent, as with long responses."""
    rng = random.Random(seed)

    def score_samples(step, indexes):
        return [float(rng.random() < get_agreement(step)) for _ in indexes]

    guard, comparison = Guard(GuardOptions(), ANCHORED, last_step=steps), ModelComparison(score_samples, 256)
    for step in range(1, steps):
        observe_agreement(guard, step - 1, sum(score_samples(step - 1, range(256))) / 256)
        if guard.should_test_drift():
            guard.test_drift(comparison, step)
        if guard.decide_alarms().alarms:
            return step
    return None


def test_paired_test_detects_drop_that_is_below_threshold_of_checks():
    def get_agreement(step):
        return min(0.7, 0.4 + 0.03 * step) if step < 20 else 0.61

    alarm_steps = [run_paired_guard(get_agreement, seed) for seed in range(10)]
    assert sum(step is not None and 20 <= step <= 27 for step in alarm_steps) >= 8


def test_paired_test_rarely_stops_healthy_run():
    assert sum(run_paired_guard(lambda step: min(0.75, 0.45 + step / 80), seed) is not None for seed in range(20)) <= 1


def test_released_best_model_becomes_first_candidate(tmp_path):
    store = guard_state.CandidateStore(tmp_path)
    assert store.read_candidates() == []
    store.best_model.mkdir()
    (store.best_model / "weights").write_text("7")
    (tmp_path / "healthy.json").write_text('{"step": 7, "anchor_agreement": 0.5}')
    assert store.read_candidates() == [Candidate(7, 0.5)] and (store.get_path(7) / "weights").read_text() == "7"


def test_store_prunes_other_models_and_restores_selected_one(tmp_path):
    store, candidates = guard_state.CandidateStore(tmp_path / "checkpoints"), [Candidate(0), Candidate(5)]
    for step in (0, 3, 5):
        store.get_path(step).mkdir(parents=True)
        (store.get_path(step) / "weights").write_text(str(step))
    store.write_candidates(candidates, candidates[1])
    assert store.read_candidates() == candidates and not store.get_path(3).exists()
    assert (store.best_model / "weights").read_text() == "5" and not store.restore_model(tmp_path)
    write_json(tmp_path / SELECTION_FILE, Selection(step=0, criterion="labels"))
    assert store.restore_model(tmp_path) and (tmp_path / "model" / "weights").read_text() == "0"


def test_store_relinks_best_model_only_if_it_changed(tmp_path):
    store, best = guard_state.CandidateStore(tmp_path), Candidate(0)
    store.get_path(0).mkdir(parents=True)
    inodes = []
    for text in ("first", None, "replaced"):
        if text:
            (store.get_path(0) / "weights").unlink(missing_ok=True)
            (store.get_path(0) / "weights").write_text(text)
        store.write_candidates([best], best)
        inodes.append(store.best_model.stat().st_ino)
    assert inodes[0] == inodes[1] and (store.best_model / "weights").read_text() == "replaced"


def make_scripted_sampler(answers, recorded_seeds):
    """Return a sampler that yields each prompt's `answers` in order. "!" is a failed request; "-" has no answer."""
    remaining = {prompt: iter(text) for prompt, text in answers.items()}

    def sample_rollouts(prompts, seeds):
        recorded_seeds.append(list(seeds))
        texts = [next(remaining[prompt[0]]) for prompt in prompts]
        return [
            None if text == "!" else Rollout(index=index, text=text, key=None if text == "-" else text)
            for index, text in enumerate(texts)
        ]

    return sample_rollouts


def test_anchors_require_majority_and_reuse_seeds():
    recorded_seeds = []
    sampler = make_scripted_sampler(
        {0: "abba" + "ab" + "!!", 1: "-c!c" + "-!" + "!c", 2: "abcd", 3: "---a"}, recorded_seeds
    )
    created = anchors.create_anchors([[0], [1], [2], [3]], sampler, samples=4, votes=4, seed=0)
    assert [(anchor.prompt, anchor.key) for anchor in created] == [([0], "a"), ([1], "c")]
    assert anchors.measure_agreement(created, sampler) == pytest.approx(1 / 3)
    assert anchors.measure_agreement(created, sampler) is None
    assert recorded_seeds[1] == recorded_seeds[2] and len({*recorded_seeds[0], *recorded_seeds[1]}) == 20
    assert (
        anchors.create_anchors([[0], [1]], make_scripted_sampler({0: "--", 1: "ab"}, []), samples=2, votes=2, seed=0)
        == []
    )


def test_stop_record_applies_until_options_override_it(tmp_path):
    assert read_stop_record(tmp_path) is None
    StopRecord(step=9, alarms=["shrinking", "repetition"], kept_step=3, message="é").write_record(tmp_path)
    stop = read_stop_record(tmp_path)

    def is_applicable(stop, **values):
        return stop.is_applicable(Method("majority_vote", values).options)

    assert is_applicable(stop, guard={"action": "stop", "ignore": ["shrinking"]})
    assert not is_applicable(stop, guard={"action": "stop", "ignore": ["shrinking", "repetition"]})
    assert not is_applicable(stop, guard={"action": "warn"})
    collapsed = StopRecord(step=9, alarms=[COLLAPSE_ALARM], kept_step=None, message="")
    assert is_applicable(collapsed, stop_at_collapse=True) and not is_applicable(collapsed, guard={"action": "stop"})


@pytest.mark.parametrize("content", [b"", b"[]", b'{"step": "x"}', b"\xff\xfe"])
def test_damaged_stop_record_is_named_in_error(tmp_path, content):
    (tmp_path / STOP_RECORD_FILE).write_bytes(content)
    with pytest.raises(DataError, match=r"stopped\.json.*Remove it"):
        read_stop_record(tmp_path)


@pytest.mark.parametrize("values", [{"action": "halt"}, {"ignore": ["drift"]}, {"every": 0}, {"anchors": 5}, {"x": 1}])
def test_invalid_options_are_rejected_by_name(values):
    with pytest.raises(ConfigError, match=rf"urlvr\.guard\.{next(iter(values))}"):
        Method("majority_vote", {"guard": values})


def test_copy_model_replaces_target_and_survives_source_deletion(tmp_path):
    for directory, file_name in (("healthy", "weights"), ("model", "stale")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / file_name).write_text(directory)
    guard_state.copy_model(tmp_path / "healthy", tmp_path / "model")
    (tmp_path / "healthy" / "weights").unlink()
    assert {path.name: path.read_text() for path in (tmp_path / "model").iterdir()} == {"weights": "healthy"}


@pytest.mark.parametrize(("train_count", "val_count"), [(40, 0), (20, 0), (8, 12), (2, 18)])
def test_only_small_dataset_uses_validation_prompts_as_anchors(train_count, val_count):
    rows = [{"raw_prompt": [{"role": "user", "content": number}]} for number in range(100)]
    selected = anchors.select_prompts(
        anchors.sample_distinct_prompts(rows[:train_count] * 3, 129, seed=0), rows, 20, seed=0
    )
    numbers = {messages[0]["content"] for messages in selected}
    assert len(selected) == len(numbers) == 20
    assert sum(number >= train_count for number in numbers) == val_count
