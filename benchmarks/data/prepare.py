"""Time `prepare` against a plain pandas script, each in a new process and including its imports.

python -m benchmarks.data.prepare DATA_DIRECTORY

DATA_DIRECTORY has problems/gsm8k/test.jsonl and problems/dapo-math-17k/first2000.parquet, from which larger inputs are
generated. The baseline has hard-coded column names and no validation. Both must write the same labels in the same
order.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def write_inputs(problems_directory: Path, output_directory: Path) -> list[Path]:
    import pandas as pd

    gsm8k_path = problems_directory / "gsm8k/test.jsonl"
    table, paths = pd.read_json(gsm8k_path, lines=True), [gsm8k_path]
    for row_count in (20_000, 200_000):
        rows = table.sample(row_count, replace=True, random_state=0, ignore_index=True)
        rows["question"] += [f" ({index})" for index in range(row_count)]
        paths.append(output_directory / f"gsm8k-{row_count}.jsonl")
        rows.to_json(paths[-1], orient="records", lines=True)
    # As in the published DAPO file, each problem occurs 100 times.
    paths.append(output_directory / "dapo-200000.parquet")
    dapo_table = pd.read_parquet(problems_directory / "dapo-math-17k/first2000.parquet")
    pd.concat([dapo_table] * 100).to_parquet(paths[-1], index=False)
    return paths


def prepare_with_urlvr(source: Path, output_path: Path) -> None:
    from verl_urlvr.data import prepare

    prepare(source, output_path)


def prepare_with_pandas(source: Path, output_path: Path) -> None:
    import pandas as pd

    if source.suffix == ".parquet":
        table = pd.read_parquet(source)
        questions = table["prompt"].map(lambda messages: " ".join(messages[-1]["content"].split()))
        table[~questions.duplicated()].to_parquet(output_path)
        return
    table = pd.read_json(source, lines=True, dtype=False).drop_duplicates("question")
    rows = [
        {
            "data_source": "gsm8k",
            "prompt": [{"role": "user", "content": question + "\n\nGive the final answer in \\boxed{}."}],
            "reward_model": {"style": "rule", "ground_truth": answer.rpartition("####")[2].strip()},
            "extra_info": {"split": "train", "index": index, "question": question},
        }
        for index, (question, answer) in enumerate(zip(table["question"], table["answer"], strict=True))
    ]
    pd.DataFrame(rows).to_parquet(output_path)


def measure_preparation(
    prepare_file: Callable[[Path, Path], None], source: Path, output_path: Path
) -> tuple[float, float, list[str]]:
    """Call `prepare_file`, and return this process's CPU seconds, its peak MiB and the labels in `output_path`."""
    prepare_file(source, output_path)
    seconds, peak_mebibytes = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    import pyarrow.parquet as pq

    cells = pq.read_table(output_path, columns=["reward_model"])[0].to_pylist()
    return seconds, peak_mebibytes, [cell["ground_truth"] for cell in cells]


def call_in_subprocess(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    problems_directory = parser.parse_args().data_directory / "problems"
    if not problems_directory.is_dir():
        parser.error(f"{problems_directory} is not a directory")
    print(f"{'input':22}{'written':>9}{'urlvr s':>9}{'pandas s':>10}{'ratio':>7}{'urlvr MiB':>10}{'pandas MiB':>12}")
    with tempfile.TemporaryDirectory() as temp_directory:
        output_path = Path(temp_directory, "out.parquet")
        # The inputs are written in a subprocess, since a child's peak memory starts at its parent's.
        for source in call_in_subprocess(write_inputs, problems_directory, Path(temp_directory)):
            (seconds, peak, labels), (pandas_seconds, pandas_peak, pandas_labels) = (
                call_in_subprocess(measure_preparation, prepare_file, source, output_path)
                for prepare_file in (prepare_with_urlvr, prepare_with_pandas)
            )
            if labels != pandas_labels:
                sys.exit(f"{source.name}: the labels differ from those of the pandas baseline")
            print(
                f"{source.name:22}{len(labels):9,}{seconds:9.1f}{pandas_seconds:10.1f}{seconds / pandas_seconds:7.2f}"
                f"{peak:10.0f}{pandas_peak:12.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
