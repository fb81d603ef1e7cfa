"""The report's differences, token counts and exported files."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from run_directories import make_run
from typer.testing import CliRunner

from verl_urlvr.analysis.report.page import ReportOptions
from verl_urlvr.analysis.report.runs import find_results
from verl_urlvr.analysis.report.writer import write_report
from verl_urlvr.analysis.validation_results import write_results
from verl_urlvr.cli import app
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor.metrics_file import MetricsFile

NAME = "=1+1 | <b>[x](y) $\\frac$ _a_ 5% & \\input{z} ~^#\n\x00"


def read_table(directory, name, **options):
    path = write_report([directory], directory / "table.csv", ReportOptions(**options), [name])
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def select_columns(rows, *names):
    """Return the values of `names` in each row, with numbers rounded to six decimals."""
    return [
        tuple(round(float(row[name]), 6) if re.match(r"-?\d", row[name]) else row[name] for name in names)
        for row in rows
    ]


def log_tokens(*counts):
    return {step: {"urlvr/total_sampled_tokens": count} for step, count in enumerate(counts, 1)}


def test_runs_are_paired_by_seed_at_their_last_common_step(tmp_path):
    make_run(tmp_path / "a0", seed=0, accuracy=(0.2, 0.5, 0.6))
    make_run(tmp_path / "a1", seed=1, accuracy=(0.3, 0.4))
    make_run(tmp_path / "a2", seed=2, accuracy=(0.1, 0.1, 0.1))
    make_run(tmp_path / "r0", "random", seed=1, accuracy=(0.3, 0.3, 0.9))
    make_run(tmp_path / "r1", "random", seed=0, accuracy=(0.2, 0.0, 0.3))
    rows = read_table(tmp_path, "comparisons")
    assert select_columns(rows[:2], "reference", "seeds", "min_step", "difference", "interval_scope") == [
        ("step 0", 3, 1, round(0.5 / 3, 6), "seeds"),
        ("random", 2, 1, 0.2, "seeds"),
    ]
    # With one degree of freedom t is 12.7, so the standard error of 0.1 excludes no difference.
    assert select_columns(rows[1:2], "low", "high") == [(-1, 1)]
    margin = 4.30265 * np.std([0.4, 0.1, 0], ddof=1) / 3**0.5
    assert float(rows[0]["high"]) == pytest.approx(0.5 / 3 + margin, abs=1e-5)


def test_one_seed_has_an_interval_only_from_matching_results_by_problem(tmp_path):
    initial = np.random.default_rng(0).uniform(0, 0.9, 400)
    run = make_run(tmp_path / "run", accuracy=(initial.mean(), initial.mean() + 0.05))
    assert select_columns(read_table(tmp_path, "comparisons"), "low", "interval_scope") == [("", "")]
    write_results(run, 0, {"sums": {str(index): value for index, value in enumerate(initial.tolist())}})
    last = {str(index): value + 0.05 for index, value in reversed(list(enumerate(initial.tolist())))}
    write_results(run, 1, {"sums": last})
    # Without pairing by id, the margin would be 3.6 points.
    ((low, high, scope),) = select_columns(read_table(tmp_path, "comparisons"), "low", "high", "interval_scope")
    assert 0.04 < low < 0.05 < high < 0.06 and scope == "problems"
    assert "†" in write_report([tmp_path], tmp_path / "tables.md").read_text()
    write_results(run, 1, {"sums": dict.fromkeys(last, 1.0)})  # As if from an earlier run in this directory.
    assert select_columns(read_table(tmp_path, "comparisons"), "low") == [("",)]


def test_equal_budget_interpolates_and_omits_groups_that_fall_short(tmp_path):
    make_run(tmp_path / "a", accuracy=(0.2, 0.3, 0.4), extra_metrics=log_tokens(100, 100))
    make_run(tmp_path / "b", "ttrl", accuracy=(0.2, 0.6, 0.8), extra_metrics=log_tokens(800, 400))
    rows = read_table(tmp_path, "budget", baseline="majority_vote")
    assert select_columns(rows, "method", "reference", "token_budget", "max_step", "difference") == [
        ("majority_vote", "step 0", 200, 2, 0.2),
        ("ttrl", "step 0", 200, 0.25, 0.1),
        ("ttrl", "majority_vote", 200, 0.25, -0.1),
    ]
    rows = read_table(tmp_path, "budget", token_budget=1000, baseline="majority_vote")
    assert select_columns(rows, "method", "reference", "accuracy") == [("ttrl", "step 0", 0.7)]
    with pytest.raises(DataError, match="--table budget has no rows"):
        read_table(tmp_path, "budget", token_budget=5000)
    with pytest.raises(ConfigError, match="Did you mean ttrl"):
        read_table(tmp_path, "budget", baseline="ttrll")


def test_tokens_are_derived_for_earlier_runs_and_include_other_models(tmp_path):
    earlier = {"urlvr/total_response_tokens": 100, "urlvr/guard/anchor_tokens": 7}
    steps = {1: earlier | {"training/filter_groups/evicted_samples": 2}, 2: earlier | {"urlvr/fork/generated": 60}}
    record = make_run(tmp_path / "a", extra_metrics=steps) / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"config": {"data": {"train_batch_size": 4}}}))
    rounds = {step: data | {"urlvr/round": step} for step, data in log_tokens(10, 10).items()}
    for path in (make_run(tmp_path / "b", extra_metrics=rounds), make_run(tmp_path / "c", extra_metrics=rounds)):
        for phase in {"b": ["round-2-challenger", "round-2-solver"], "c": ["model-1", "model-2"]}[path.name]:
            file = MetricsFile(path / phase / "metrics.jsonl")
            for step, data in log_tokens(100, 200).items():
                file.log(data, step)
    assert [(run.tokens.totals, run.tokens.is_estimate) for run in find_results([tmp_path])[0]] == [
        ({0: 0, 1: 157, 2: 224}, True),
        ({0: 0, 1: 10, 2: 320}, False),
        ({0: 0, 1: 110, 2: 320}, False),
    ]


def test_run_table_shows_the_model_that_was_handed_over(tmp_path):
    for seed in range(3):
        make_run(tmp_path / f"{seed}", seed=seed, accuracy=(0.2, 0.5, 0.6, 0.1))
    (tmp_path / "0/selection.json").write_text('{"step": 1, "criterion": "labels", "further": 1}')
    (tmp_path / "1/model").mkdir()
    columns = "peak_accuracy", "peak_step", "handed_over_step", "handed_over_criterion", "gain_kept"
    assert select_columns(read_table(tmp_path, "runs"), *columns) == [
        (0.6, 2, 1, "labels", 0.75),
        (0.6, 2, 3, "none", -0.25),
        (0.6, 2, "", "", ""),
    ]
    text = write_report([tmp_path], tmp_path / "runs.md", table_names=["runs"]).read_text()
    assert "| 50.0 (step 1, chosen with labels) | 75% |" in text and "| 10.0 (step 3) | -25% |" in text


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_every_format(tmp_path):
    run = make_run(tmp_path / "run", NAME, extra_metrics={1: {f"urlvr/{NAME}": 1}})
    assert read_table(tmp_path, "runs")[0]["method"] == f"'{NAME}"
    markdown = write_report([run], tmp_path / "tables.md").read_text()
    assert r"| =1+1 \| \<b\>[x\](y) \$\\frac\$ \_a\_ 5% \& \\input{z} \~^#   |" in markdown
    latex = write_report([run], tmp_path / "tables.tex").read_text()
    assert r"\$\textbackslash{}frac\$ \_a\_ 5\% \& \textbackslash{}input\{z\} \textasciitilde{}" in latex
    assert "$-$10.0" in latex
    svg = ElementTree.parse(write_report([run], tmp_path / "figure.svg"))
    assert sum("<b>[x](y) $\\frac$" in text for text in svg.getroot().itertext()) == 2


@pytest.mark.parametrize(
    ("extension", "prefix"),
    {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml", "csv": b"\xef", "md": b"<!--", "tex": b"%"}.items(),
)
def test_each_format_replaces_only_an_earlier_report(extension, prefix, tmp_path):
    run, out = make_run(tmp_path / "run"), tmp_path / f"out.{extension}"
    for _ in range(2):
        result = CliRunner().invoke(app, ["report", str(run), "--out", str(out), "--metric", "accuracy", "--per-seed"])
        assert result.exit_code == 0 and out.read_bytes().startswith(prefix)
    out.write_bytes(prefix + b" my own file")
    with pytest.raises(ConfigError, match="add --overwrite"):
        write_report([run], out)
