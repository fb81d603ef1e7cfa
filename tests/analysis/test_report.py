import base64
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure
from run_directories import make_run
from typer.testing import CliRunner

from verl_urlvr.analysis import samples
from verl_urlvr.analysis.probe_results import InitialAccuracy, ProbeResult, rank_models
from verl_urlvr.analysis.report import charts
from verl_urlvr.analysis.report.page import Page, ReportOptions
from verl_urlvr.analysis.report.runs import find_results
from verl_urlvr.analysis.report.writer import write_report
from verl_urlvr.analysis.summary import Estimate, SourceSummary, Summary
from verl_urlvr.cli import app
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.monitor.stop_record import StopRecord
from verl_urlvr.rewards import Group, Rollout

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>{{ 7 * 7 }}$\\frac$"
TEMPERATURE, ROLLOUTS = "actor_rollout_ref.rollout.temperature", "actor_rollout_ref.rollout.n"


def load_page(directory):
    return Page(find_results([directory])[0])


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.rows, self.text, self.is_in_cell = set(), [], [], "", False
        self.feed(path.read_text(encoding="utf-8"))
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.is_in_cell = True

    def handle_endtag(self, tag):
        self.is_in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self.text += text
        if self.is_in_cell:
            self.rows[-1][-1] += text


def test_summary_table_shows_step_0_and_controls_for_each_method(tmp_path):
    alarm = {1: {"urlvr/alarm/one_answer": 0}, 2: {"urlvr/alarm/one_answer": 1}}
    make_run(tmp_path / "a0", accuracy=(0.2, 0.5, 0.005), extra_metrics=alarm)
    StopRecord(step=2, alarms=["one_answer"], kept_step=1, message="").write_record(tmp_path / "a0")
    make_run(tmp_path / "a1", seed=1, accuracy=(0.2, 0.3, 0.105), extra_metrics={2: {"urlvr/guard/kept_step": 0}})
    make_run(tmp_path / "0", "ground_truth", accuracy=(0.2, 0.6, 0.7))
    page = ReportParser(write_report([tmp_path, tmp_path / "a0"], tmp_path / "report.html"))
    assert page.rows[0][4] == "Bestchosen with labels"
    assert list(map("|".join, page.rows[1:3])) == [
        "majority_vote|2|20.0|5.5 0.5–10.5|40.0 30.0–50.0|ground_truth 70.0|2, –|2, not reached in 2 steps",
        "ground_truth control|1|20.0|70.0|70.0|–|–|not reached in 2 steps",
    ]
    assert {
        "a0|0|2 stopped|20.0|50.0 step 1|0.5 step 2|one_answer at 2|50.0 step 1|50.0 step 1|100%|2",
        "a1|1|2 unfinished|20.0|30.0 step 1|10.5 step 2|–|20.0 step 0|–|–|–",
    } < set(map("|".join, page.rows))

    view = load_page(tmp_path)
    validation, _ = view.build_group_charts(view.groups[0])
    assert [line.name for line in validation.lines] == ["majority_vote", "ground_truth"]
    assert (validation.baseline, validation.alarm_steps, validation.collapse_steps) == (0.2, [2], [2])
    svg = base64.b64decode(validation.render_data_url().partition(",")[2]).decode()
    assert charts.ALARM_COLOR in svg and charts.COLLAPSE_COLOR in svg and "FillBetween" in svg


def test_markup_is_escaped_and_nothing_is_fetched(tmp_path):
    run = make_run(
        tmp_path / "<b>run", MARKUP, settings={MARKUP: MARKUP}, extra_metrics={1: {f"urlvr/alarm/{MARKUP}": 1}}
    )
    make_run(tmp_path / "other", source=MARKUP, model=MARKUP)
    group = Group(id="g", question=MARKUP, rollouts=[Rollout(index=0, text=MARKUP, answer=MARKUP)])
    samples.save_sample(run, samples.take_sample(1, [group], [[1.0]], {"g": MARKUP}, {}), 2)
    figures = {"avg@8": Estimate(value=0.25, low=0.125, high=0.5)}
    source = SourceSummary(source=MARKUP, problems=3, samples=8, figures=figures, predicted={})
    (tmp_path / "eval").mkdir()
    (tmp_path / "eval" / "eval.json").touch()
    summary = Summary(model=MARKUP, temperature=0.6, top_p=0.95, sources=[source])
    (tmp_path / "eval" / "summary.json").write_text(summary.model_dump_json())

    page = ReportParser(write_report([tmp_path], tmp_path / "report.html", ReportOptions(MARKUP)))
    assert "script" not in page.tags and page.text.count(MARKUP) > 10 and "url(" not in page.text
    assert all(url.startswith(("data:", "#")) for url in page.urls)
    assert ["avg@8", "0.250 [0.125, 0.500]"] in page.rows
    images = [base64.b64decode(url.partition(",")[2]) for url in page.urls if "svg" in url]
    assert images and not any(b"alert" in image or re.search(rb'href="[^#]', image) for image in images)


def test_groups_are_named_by_distinguishing_settings(tmp_path):
    defaults = {TEMPERATURE: 1.0, ROLLOUTS: 8, "trainer.save_freq": 5}
    for name, change in {"a": {}, "b": {TEMPERATURE: 0.6}, "c": {ROLLOUTS: 32}, "d": {ROLLOUTS: 4}}.items():
        make_run(tmp_path / name, settings=defaults | change)
    make_run(tmp_path / "e", seed=1, settings=defaults | {"trainer.save_freq": 9})
    assert [(group.name, len(group.runs)) for group in load_page(tmp_path).groups] == [
        ("majority_vote", 2),
        ("majority_vote, temperature=0.6", 1),
        ("majority_vote, n=32", 1),
        ("majority_vote, n=4", 1),
    ]


def test_long_settings_do_not_turn_names_into_directories(tmp_path):
    many_settings = {f"actor.setting_{index}": index for index in range(9)}
    make_run(tmp_path / "a", "history_vote", settings={"urlvr.file": "f" * 64})
    make_run(tmp_path / "b", settings=many_settings | {ROLLOUTS: 4})
    make_run(tmp_path / "c", settings=many_settings | {ROLLOUTS: 8})
    make_run(tmp_path / "d", "random")
    make_run(tmp_path / "e", "format")
    names = [group.name for group in load_page(tmp_path).groups]
    assert names == ["history_vote", "majority_vote, n=4", "majority_vote, n=8", "random", "format"]


def test_arms_of_a_sweep_are_separate_groups_with_their_titles(tmp_path):
    for name, seed, position in [("a", 0, 1), ("b", 1, 0), ("b", 2, 0)]:
        make_run(tmp_path / name / f"seed-{seed}", seed=seed)
        (tmp_path / name / "arm.json").write_text(json.dumps({"title": name.upper(), "position": position}))
    assert [(group.name, len(group.runs)) for group in load_page(tmp_path).groups] == [("B", 2), ("A", 1)]


@pytest.mark.parametrize(
    ("values", "is_percent", "min_span"), [((3.0, 3.015), False, 0.6), ((0, 0), False, 1), ((0.99, 1), True, 0.1)]
)
def test_nearly_constant_curve_does_not_fill_its_chart(values, is_percent, min_span):
    axes = Figure().add_subplot()
    charts.Chart("", [charts.Line("", "red", [dict(enumerate(values))])], is_percent=is_percent).draw_chart(axes)
    bottom, top = axes.get_ylim()
    assert bottom < min(values) <= max(values) < top and top - bottom >= min_span


def test_metrics_of_a_reward_are_plotted_and_others_can_be_selected(tmp_path):
    logged = {"urlvr/my_bonus": 2, "urlvr/short_groups": 0, "urlvr/guard/kept_step": 0, "actor/grad_norm": 3}
    runs, _ = find_results([make_run(tmp_path / "run", extra_metrics={1: logged})])
    assert [chart.title for chart in Page(runs).build_sections()["Logged by the rewards"]] == ["my_bonus"]
    assert Page(runs).build_figure_charts()[-1].lines[0].curves == [{1: 2}]
    page = Page(runs, ReportOptions(metrics=["actor/grad_norm", "short_groups", "accuracy"]))
    titles = [chart.title for chart in page.build_figure_charts()]
    assert titles == ["actor/grad_norm", "short_groups", "Validation accuracy"]
    with pytest.raises(ConfigError, match="Did you mean my_bonus"):
        write_report([tmp_path], tmp_path / "figure.png", ReportOptions(metrics=["my_bonsu"]))


def test_control_matches_only_groups_with_same_model_and_data(tmp_path):
    make_run(tmp_path / "a", model="x/base/model")
    make_run(tmp_path / "b", model="x/sft/model")
    make_run(tmp_path / "c", model="x/base/model", size=2, seed=1)
    make_run(tmp_path / "d", "random", model="x/base/model")
    groups = load_page(tmp_path).groups
    assert [group.name for group in groups[1:3]] == [
        "majority_vote, sft/model, problems=4",
        "majority_vote, base/model, problems=2",
    ]
    assert [group.find_controls(groups) for group in groups] == [[groups[3]], [], [], []]


def test_subsets_of_equal_size_are_grouped_by_directory(tmp_path):
    for name, seed, first in [("a", 0, 0), ("b", 0, 1), ("b", 1, 2)]:
        make_run(tmp_path / name / f"seed-{seed}", seed=seed, first=first)
    assert [(group.name, len(group.runs)) for group in load_page(tmp_path).groups] == [
        ("majority_vote, a", 1),
        ("majority_vote, b", 2),
    ]


def test_single_problem_runs_are_classified_by_outcome(tmp_path):
    for index, accuracy in enumerate([(1, 1), (0, 1), (0, 1), (1, 0)]):
        make_run(tmp_path / f"p{index}", seed=index, size=1, accuracy=accuracy)
    page = load_page(tmp_path)
    assert [group.name for group in page.groups] == [f"majority_vote, p{index}" for index in range(4)]
    assert page.outcomes == {"amplified success": 1, "amplified failure": 0, "wrong to right": 2, "right to wrong": 1}


def test_probe_ranking_is_shown(tmp_path):
    make_run(tmp_path / "probe" / "a", settings={"urlvr.stop_at_collapse": True, "urlvr.guard.action": "off"})
    make_run(tmp_path / "trained", "ttrl")
    initial = InitialAccuracy(k=8, pass_at_1=0.25, pass_at_k=0.5)
    shared_fields = {"steps": 9, "tokens": 1200, "accuracy": 0, "no_answer_rate": 0, "initial": initial}
    models = [
        ProbeResult(
            model=name, collapse_step=step, cause="wrong majorities", supervised_gain=step / 100, **shared_fields
        )
        for name, step in (("a", 3), ("b", 9), (MARKUP, 5))
    ]
    (tmp_path / "probe" / "probe.json").write_text(rank_models(models).model_dump_json())
    page = ReportParser(write_report([tmp_path], tmp_path / "report.html"))
    assert [MARKUP, "2", "5 (wrong majorities)", "1,200", "25.0", "50.0", "5.0"] in page.rows
    assert "Spearman 1.00, Kendall 1.00" in page.text
    assert [row[0] for row in page.rows if len(row) == 7 and row[2] == "20.0"] == ["ttrl"]


def test_seed_that_ends_early_does_not_raise_mean():
    steps, values = charts.align_curves([{0: 0.2, 1: 0.0}, {0: 0.2, 1: 0.4, 2: 0.5}])
    assert (steps.tolist(), values.tolist()) == ([0, 1], [[0.2, 0.0], [0.2, 0.4]])
    assert charts.downsample_curve(np.arange(300.0)).tolist() == [2 * point + 0.5 for point in range(150)]


def test_runs_with_few_metrics_are_shown(tmp_path):
    make_run(tmp_path / "not started", accuracy=())
    (tmp_path / "own verl run").mkdir()
    lines = '{"step": 1, "data": {"urlvr/reward": -3, "actor/entropy": null, "note": "text"}}\n{"step": 2, "da'
    (tmp_path / "own verl run" / "metrics.jsonl").write_text(lines)
    page = ReportParser(write_report([tmp_path], tmp_path / "report.html"))
    assert page.rows[1:3] == [["majority_vote", "1", *"–––––"], ["own verl run", "1", *"––––", "needs labels"]]


def test_invalid_input_and_output_are_rejected(tmp_path):
    with pytest.raises(DataError, match="contains no run"):
        write_report([tmp_path], tmp_path / "report.html")
    with pytest.raises(DataError, match="not a directory"):
        write_report([tmp_path / "absent"], tmp_path / "report.html")
    run = make_run(tmp_path / "run")
    with pytest.raises(ConfigError, match="unsupported extension"):
        write_report([run], run / "metrics.jsonl")
    (run / "run.json").write_text('{"format_version": 1}')
    with pytest.raises(DataError, match=r"run\.json is damaged.*method: Field required"):
        find_results([run])
    (run / "metrics.jsonl").write_text("damaged\n")
    with pytest.raises(DataError, match="No run or evaluation is readable"):
        write_report([run], tmp_path / "report.html")
    assert not (tmp_path / "report.html").exists()


DAMAGED_CONTENTS = {
    "truncated": b'{"format_version": 1, "step": 1, "meth',
    "nested": b'{"identity": ' + b"[" * 100_000 + b"]" * 100_000 + b"}\n",
    "binary": b"\xff\0" * 50,
    "wrong_types": b'{"format_version": 1, "method": [], "seed": {}, "identity": 3, "step": 1e300, "data": {}}\n',
}


@pytest.mark.parametrize("damage", DAMAGED_CONTENTS)
def test_damaged_files_are_named_in_warnings_and_skipped(damage, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(charts.Chart, "render_data_url", lambda chart: "")
    make_run(tmp_path / "intact", "intact")
    damaged_files = [
        make_run(tmp_path / f"bad-{name}", name) / f"{name}.json" for name in ("run", "samples", "stopped", "selection")
    ]
    damaged_files += [make_run(tmp_path / "bad-metrics", "metrics") / "metrics.jsonl", tmp_path / "probe.json"]
    make_run(tmp_path / "probed", settings={"urlvr.stop_at_collapse": True, "urlvr.guard.action": "off"})
    damaged_files += [*make_run(tmp_path / "bad-data", "data").glob("data/*"), tmp_path / "eval" / "summary.json"]
    (tmp_path / "eval").mkdir()
    (tmp_path / "eval" / "eval.json").touch()
    for path in damaged_files:
        path.write_bytes(DAMAGED_CONTENTS[damage])

    page = ReportParser(write_report([tmp_path], tmp_path / "report.html"))
    messages = capsys.readouterr().err.splitlines()
    assert [sum(str(path) in message for message in messages) for path in damaged_files] == [1] * 8
    last_accuracies = {row[0].partition(",")[0]: row[3] for row in page.rows if row[1:3] == ["1", "20.0"]}
    assert last_accuracies == dict.fromkeys(["intact", "bad-run", "samples", "stopped", "selection", "data"], "10.0")


def test_metric_values_that_overflow_are_ignored(tmp_path):
    make_run(tmp_path / "run", accuracy=(0.2, 1.7e308, 10**400, 0.4))
    assert load_page(tmp_path).groups[0].runs[0].validation_curve == {0: 0.2, 3: 0.4}


def test_report_replaces_only_earlier_report_without_overwrite(tmp_path):
    run, out = make_run(tmp_path / "run", accuracy=()), tmp_path / "run" / "index.html"
    out.write_text("<!doctype html><title>My notes</title>")
    with pytest.raises(ConfigError, match="add --overwrite"):
        write_report([run], out)
    assert "My notes" in out.read_text()
    assert CliRunner().invoke(app, ["report", str(run), "--out", str(out), "--overwrite"]).exit_code == 0
    assert "<h1>Second</h1>" in write_report([run], out, ReportOptions("Second")).read_text()


def test_samples_are_limited_in_count_and_length_and_follow_resume(tmp_path):
    rollouts = [Rollout(index=index, text=f"start {'x' * 9000} end {index}") for index in range(8)]
    scores, correctness = [[3, 7, 0, 1, 2, 6, 5, 4]], {"g": [index == 1 for index in range(8)]}

    def save_steps(steps):
        for step in steps:
            sample = samples.take_sample(step, [Group(id="g", rollouts=rollouts)], scores, {"g": "1"}, correctness)
            samples.save_sample(tmp_path, sample, 100)
        return samples.read_samples(tmp_path)

    assert [sample.step for sample in save_steps(range(1, 46))] == [1, 11, 21, 31, 41, 45]
    *_, last = kept = save_steps([21, 22])
    assert [sample.step for sample in kept] == [1, 11, 21, 22]
    assert [(rollout.reward, rollout.correct, rollout.text[-1]) for rollout in last.rollouts] == [
        (7, True, "1"),
        (5, False, "6"),
        (2, False, "4"),
        (0, False, "2"),
    ]
    assert all(rollout.text.startswith("start") and len(rollout.text) < 2100 for rollout in last.rollouts)
