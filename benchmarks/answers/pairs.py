"""Count the errors of `grade`, `equivalent` and math-verify on labelled pairs.

python -m benchmarks.answers.pairs DATA_DIRECTORY [--half {0,1}] [--show]

DATA_DIRECTORY has pairs/*.jsonl, with `a` (the label), `b` and `equal` on each line. Half 0 is lines 1-2, 5-6, ... of
each file, and half 1 is the other lines. math-verify receives each side in a box, except in the free-text file.
"""

import argparse
import logging
from collections import Counter
from pathlib import Path

from math_verify import parse, verify

from benchmarks.common import print_table, read_jsonl
from verl_urlvr.answers import equivalent, grade

GRADERS = ("grade", "equivalent", "math-verify")


def grade_with_math_verify(answer: str, label: str, is_free_text: bool) -> bool:
    return verify(*(parse(text if is_free_text else f"\\boxed{{{text}}}") for text in (label, answer)))


def count_errors(path: Path, half: int | None, show_errors: bool) -> Counter:
    """Return the number of pairs under "pairs", and the number of incorrect verdicts under (grader, verdict)."""
    counts = Counter()
    for index, row in enumerate(read_jsonl(path)):
        if half not in (None, index // 2 % 2):
            continue
        label, answer, expected = row["a"], row["b"], row["equal"]
        is_free_text = "freetext" in path.stem
        verdicts = grade(answer, label), equivalent(label, answer), grade_with_math_verify(answer, label, is_free_text)
        counts["pairs"] += 1
        counts.update(
            (grader, verdict) for grader, verdict in zip(GRADERS, verdicts, strict=True) if verdict != expected
        )
        if show_errors and verdicts[0] != expected:
            print("accepted" if verdicts[0] else "rejected", repr(label[-120:]), repr(answer[-120:]))
    return counts


def format_row(name: str, counts: Counter) -> list[object]:
    cells = (f"{counts[grader, True] + counts[grader, False]} ({counts[grader, True]})" for grader in GRADERS)
    return [name, counts["pairs"], *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--half", type=int, choices=(0, 1))
    parser.add_argument("--show", action="store_true", help="print the pairs on which `grade` is incorrect")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    paths = sorted(args.data_directory.glob("pairs/*.jsonl"))
    counts_by_file = {path.stem: count_errors(path, args.half, args.show) for path in paths}
    counts_by_file["all"] = sum(counts_by_file.values(), Counter())
    print("Errors (of which false positives)")
    print_table(["File", "Pairs", *GRADERS], (format_row(name, counts) for name, counts in counts_by_file.items()))


if __name__ == "__main__":
    main()
