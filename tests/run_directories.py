"""Run directories with given metrics, for the tests of reports."""

import json

from verl_urlvr import data
from verl_urlvr.monitor.metrics_file import MetricsFile
from verl_urlvr.monitor.run_directory import RunDirectory


def make_run(
    path, method="majority_vote", seed=0, accuracy=(0.2, 0.5, 0.1), settings=None, size=4, extra_metrics=None, **flags
):
    """Write a run directory. `extra_metrics` is keyed by step. The problems depend on the seed, as with --subset."""
    source, first = flags.get("source", "sums"), flags.get("first", seed)
    problems = [data.Problem(str(i), str(i), [{"role": "user", "content": str(i)}], "1", "sums") for i in range(9)]
    digest = data.write_problems(problems[first : first + size], path / "data" / "next.parquet")
    (path / "data" / "next.parquet").rename(path / "data" / f"train-{digest[:16]}.parquet")
    identity = {"--method": method, "--model": flags.get("model", "a/model"), "--seed": seed, "--data": digest}
    record = {"format_version": 1, "method": method, "seed": seed, "data_hash": digest}
    identity |= {"--val": [f"val-{digest[:16] if size == 1 else 'other'}"], **(settings or {})}
    RunDirectory(path).record.write_text(json.dumps(record | {"identity": identity}))
    file = MetricsFile(path / "metrics.jsonl")
    for step, value in enumerate(accuracy):
        trained = {"urlvr/reward_accuracy": value, "urlvr/reward": 0.5} if step else {}
        file.log({f"val-core/{source}/acc/mean@8": value, **trained, **(extra_metrics or {}).get(step, {})}, step)
    return path
