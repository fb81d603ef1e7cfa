"""Score a file of cases through the public API, and list the failures.

python -m benchmarks.answers.cases FILE

Each line of FILE is a JSON object with an optional `kind` and `question`, and one of:

- `responses`, and the `rewards` of their majority vote;
- a `response` and its `answer`, or null if it has none. The two must vote together;
- an `answer`, a `label`, and whether the answer is `correct`;
- a `response`, a `label`, and whether the response is `correct`. These are also graded by math-verify.

A kind that ends in -near-miss catches a rule that is too lenient. The exit status is 1 if a case fails.
"""

import argparse
import json
import logging
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import verl_urlvr
from benchmarks.common import print_table, read_jsonl
from verl_urlvr import answers


def run_case(case: dict[str, Any]) -> tuple[bool, object]:
    """Return whether `case` passes, and the actual result."""
    question = case.get("question", "")
    if "responses" in case:
        rewards = verl_urlvr.score("majority_vote", case["responses"], question=question)
        return rewards == case["rewards"], rewards
    if "response" not in case:
        is_correct = answers.grade(case["answer"], case["label"], question=question)
        return is_correct == case["correct"], is_correct
    answer = answers.extract(case["response"], question=question)
    if "label" in case:
        rewards = verl_urlvr.score("ground_truth", [case["response"]], question=question, label=case["label"])
        return rewards == [case["correct"]], answer
    if answer is None or case["answer"] is None:
        return answer == case["answer"], answer
    pair = [answer, case["answer"]]
    return verl_urlvr.score("majority_vote", pair, question=question, answer_pattern="(?s).+") == [1, 1], answer


def count_grading_errors(cases: list[dict[str, Any]], grader: str) -> list[object]:
    """Return the table row of `grader` on whole responses: its errors, and the false accepts among them."""
    errors = [
        case
        for case in cases
        if verl_urlvr.score(
            "ground_truth", [case["response"]], question=case.get("question", ""), label=case["label"], grader=grader
        )
        != [case["correct"]]
    ]
    return [grader, len(cases), len(errors), sum(not case["correct"] for case in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    logging.disable(logging.WARNING)
    totals, failures = Counter(), Counter()
    cases = list(read_jsonl(parser.parse_args().file))
    for line_number, case in enumerate(cases, 1):
        has_passed, actual = run_case(case)
        categories = ["all", *["near misses"] * case.get("kind", "").endswith("-near-miss")]
        totals.update(categories)
        if not has_passed:
            failures.update(categories)
            print(f"Line {line_number}: got {actual!r} for {json.dumps(case, ensure_ascii=False)}")
    print_table(["Cases", "Count", "Passed"], ([name, count, count - failures[name]] for name, count in totals.items()))
    if graded := [case for case in cases if {"response", "label"} <= case.keys()]:
        rows = (count_grading_errors(graded, grader) for grader in ("urlvr", "math_verify"))
        print_table(["Grader", "Whole responses", "Errors", "False accepts"], rows)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
