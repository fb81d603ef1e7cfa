"""`urlvr probe` before the launch of verl, and its analysis of the runs' files."""

import io
import json

import harness
import pytest
from rich.console import Console

from verl_urlvr.analysis import probe_results
from verl_urlvr.analysis.summary import Estimate, SourceSummary, Summary
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor.metrics_file import MetricsFile
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.runs import probe, training


def make_probe_result(name, accuracies, pass_at_n=0.5, gain=None):
    shared = {"total_response_tokens": 100, "ground_truth_reward": 0.1, "no_answer_rate": 0.0, "pass_at_n": pass_at_n}
    steps = {
        step: {f"urlvr/{key}": value for key, value in (shared | {"reward_accuracy": accuracy}).items()}
        for step, accuracy in enumerate(accuracies, 1)
    }
    return probe_results.summarize_probe_run(name, steps, 8).model_copy(update={"supervised_gain": gain})


def format_ranking(ranking):
    probe.print_ranking(ranking, Console(file=(text := io.StringIO()), width=200))
    return text.getvalue()


def test_models_are_ranked_by_collapse_step():
    ranking = probe_results.rank_models(
        [
            make_probe_result("early[/b]", [0.5, 0, 0.5, 0], pass_at_n=0.9, gain=0.01),
            make_probe_result("survivor", [0.5] * 5, pass_at_n=0.2, gain=0.2),
            make_probe_result("late", [0.5] * 4 + [0], pass_at_n=0.4, gain=0.02),
            make_probe_result("middle", [0.5, 0.5, 0], pass_at_n=0.6, gain=0.05),
        ]
    )
    rows = [(model.rank, model.model, model.collapse_step, model.tokens) for model in ranking.models]
    assert rows == [(1, "survivor", None, 500), (2, "late", 5, 500), (3, "middle", 3, 300), (4, "early[/b]", 2, 200)]
    # One swap of adjacent ranks among four: 1 - 6 * 2 / 60, and (5 - 1) / 6.
    assert ranking.correlations["collapse step"].model_dump() == pytest.approx({"spearman": 0.8, "kendall": 2 / 3})
    assert ranking.correlations["pass@8 - pass@1"].spearman == pytest.approx(-0.8)
    text = format_ranking(ranking)
    assert all(
        expected in text for expected in ("not reached in 5 steps", "early[/b]", "1,500 response tokens", "+20.0")
    )


def test_model_that_lost_accuracy_without_collapsing_is_inconclusive():
    failed = make_probe_result("failed", [0.5] * 4).model_copy(update={"accuracy": 0.04})
    models = [failed, make_probe_result("early", [0]), *(make_probe_result(name, [0.5, 0]) for name in "ab")]
    ranks = {model.model: model.rank for model in probe_results.rank_models(models).models}
    assert ranks == {"failed": None, "a": None, "b": None, "early": 3}


def test_models_without_collapse_are_inconclusive_and_have_undefined_correlation():
    models = [make_probe_result(str(gain), [0.5], gain=gain) for gain in (0.1, 0.2, 0.3)]
    ranking = probe_results.rank_models(models)
    assert [model.rank for model in ranking.models] == [None] * 3
    assert format_ranking(ranking).count("inconclusive") == 3
    assert "collapse step with the supervised gain: undefined" in format_ranking(ranking)
    assert "need 3 models" in format_ranking(probe_results.rank_models(models[:2]))


def write_supervised_run(path, model, accuracies, method="ground_truth", source="val"):
    directory = RunDirectory(path)
    directory.model.mkdir(parents=True)
    directory.write_record({"--method": method, "--model": model, "--seed": 0, "--data": "0" * 16, "--val": []})
    file = MetricsFile(directory.metrics)
    for step, accuracy in accuracies.items():
        file.log({f"val-core/{source}/acc/mean@8": accuracy}, step)


def test_supervised_gain_is_last_minus_first_accuracy_over_seeds(tmp_path):
    write_supervised_run(tmp_path / "a0", "a", {0: 0.1, 5: 0.9, 10: 0.3})
    write_supervised_run(tmp_path / "a1", "a", {0: 0.1, 10: 0.5})
    write_supervised_run(tmp_path / "b", "b", {0: 0.1, 10: 0.5}, method="majority_vote")
    write_supervised_run(tmp_path / "c", "c", {5: 0.1, 10: 0.5})
    write_supervised_run(tmp_path / "d", "d", {0: 0.1, 10: 0.5}, source="other")
    assert probe_results.read_supervised_gains([tmp_path], ["a"]) == pytest.approx({"a": 0.3})
    for models, expected in (("b", "no ground_truth run of b"), ("c", "lacks a validation"), ("ad", "different data")):
        with pytest.raises(DataError, match=expected):
            probe_results.read_supervised_gains([tmp_path], models)


def test_pass_at_k_is_read_from_evaluation(tmp_path):
    figures = {
        name: Estimate(value=value, low=value, high=value) for name, value in {"avg@4": 0.25, "pass@4": 0.75}.items()
    }
    source = SourceSummary(source="val", problems=4, samples=4, figures=figures, predicted={})
    (tmp_path / "eval.json").write_text("{}")
    (tmp_path / "summary.json").write_text(
        Summary(model="a", temperature=1, top_p=1, sources=[source]).model_dump_json()
    )
    assert probe_results.read_initial_accuracies([tmp_path], "a")["a"].model_dump() == {
        "k": 4,
        "pass_at_1": 0.25,
        "pass_at_k": 0.75,
    }
    with pytest.raises(DataError, match="0 evaluations of b"):
        probe_results.read_initial_accuracies([tmp_path], "b")


def make_request(tmp_path, *models, labelled=True, overrides=()):
    data = harness.write_questions(tmp_path / "data.jsonl", 40, **({"answer": str} if labelled else {}))
    return probe.ProbeRequest(
        models=list(map(str, models)),
        data=str(data),
        out=tmp_path / "out",
        steps=9,
        cpu=True,
        overrides=["data.max_prompt_length=256", *overrides],
    )


def test_each_model_gets_probe_settings_and_separate_directory(tiny_model, tmp_path):
    run, *others = probe.plan_probe_runs(make_request(tmp_path, tiny_model, "x/a-b/m", "y/a-b/m", "../.."))
    assert len({other.out for other in others}) == 3 and all(other.out.parent == tmp_path / "out" for other in others)
    command = training.validate_run(run).command
    config, options = command.config, command.method.options
    sizes = config.data.train_batch_size, config.actor_rollout_ref.actor.ppo_mini_batch_size
    assert (*sizes, config.actor_rollout_ref.rollout.n, config.trainer.total_training_steps) == (32, 1, 8, 9)
    assert options.stop_at_collapse and options.guard.action == "off"


def test_invalid_requests_are_rejected_before_training(tiny_model, tmp_path):
    with pytest.raises(DataError, match=r"40 problems .* have none"):
        probe.run_probe(make_request(tmp_path, tiny_model, labelled=False))
    with pytest.raises(ConfigError, match="each once"):
        probe.run_probe(make_request(tmp_path, tiny_model, f"{tiny_model}/"))
    with pytest.raises(ConfigError, match=r"urlvr\.guard\.action is set by"):
        probe.run_probe(make_request(tmp_path, tiny_model, overrides=["++urlvr.guard.action=stop"]))
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "config.json").write_text(json.dumps({}))
    with pytest.raises(ConfigError, match="broken"):
        probe.run_probe(make_request(tmp_path, tiny_model, tmp_path / "broken"))
    assert not (tmp_path / "out").exists()
