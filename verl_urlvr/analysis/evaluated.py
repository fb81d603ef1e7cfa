"""`rollouts.jsonl` of `urlvr eval`: one line per problem, with its graded responses."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError, model_validator

from verl_urlvr.errors import DataError
from verl_urlvr.rewards.voting import winner
from verl_urlvr.utils.json_io import format_validation_error

ROLLOUTS_FILE, SUMMARY_FILE = "rollouts.jsonl", "summary.json"
# The field of `extra_info` that carries a problem's position through verl.
POSITION_COLUMN = "position"


class GradedProblem(BaseModel):
    """Store one evaluated problem. Each list has one entry per response, in sampling order.

    Attributes:
        position: Its row in the evaluation's `data/problems.parquet`.
        source: The `--data` that it came from.
        labelled: It has a label or a checker. Otherwise every entry of `correct` is false.
        keys: Equal for equivalent answers; None without an answer.
        log_probs: The mean over the response's tokens, under the distribution that they were sampled from.
    """

    id: str
    position: int
    source: str
    problem: str
    answer: str | None
    labelled: bool = True
    keys: list[str | None]
    correct: list[bool]
    log_probs: list[float | None]
    tokens: list[int]
    truncated: list[bool]

    @model_validator(mode="after")
    def _check_list_lengths(self) -> "GradedProblem":
        lengths = {len(column) for column in (self.keys, self.correct, self.log_probs, self.tokens, self.truncated)}
        if len(lengths) > 1 or not self.keys:
            raise ValueError("every list must have one entry per response")
        return self

    @property
    def votes(self) -> Counter[str]:
        """The number of responses with each answer key."""
        return Counter(key for key in self.keys if key is not None)

    @property
    def majority_share(self) -> float:
        """The majority's fraction of all responses, including those with no answer."""
        return max(self.votes.values(), default=0) / len(self.keys)

    @property
    def majority_correct(self) -> bool:
        """Whether the majority answer is correct. As in training, the answer that was sampled first wins a tie."""
        majority = winner(self.votes)
        return majority is not None and majority in itertools.compress(self.keys, self.correct)


class GradedProblemWithTexts(GradedProblem):
    """Store a complete line of the file. `input` is the prompt after the chat template."""

    input: str
    answers: list[str | None]
    responses: list[str]


def read_evaluation(directory: str | os.PathLike[str]) -> list[GradedProblem]:
    """Return the labelled problems of the finished `urlvr eval` in `directory`, in data order, without texts.

    Raises:
        DataError: The evaluation is missing, unfinished or damaged, or has no labels.
    """
    path = Path(directory).expanduser()
    if not ((path / SUMMARY_FILE).is_file() and (path / ROLLOUTS_FILE).is_file()):
        raise DataError(f"{path} contains no finished evaluation. Use the --out of a completed `urlvr eval`.")
    if not (problems := list(read_graded_problems(path / ROLLOUTS_FILE, GradedProblem))):
        raise DataError(f"{path / ROLLOUTS_FILE} contains no complete line. Repeat the `urlvr eval` that wrote it.")
    if not (problems := [problem for problem in problems if problem.labelled]):
        raise DataError(f"The evaluation in {path} has no labels. Evaluate data that has them.")
    return sorted(problems, key=lambda problem: problem.position)


def read_graded_problems[T: GradedProblem](path: Path, problem_class: type[T]) -> Iterator[T]:
    """Yield problems line by line, since the texts can exceed memory. A truncated last line is skipped.

    Raises:
        DataError: Any other line is malformed.
    """
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield problem_class.model_validate_json(line.removeprefix(b"\xef\xbb\xbf"))
            except ValidationError as error:
                if line.endswith(b"\n") or error.errors()[0]["type"] != "json_invalid":
                    location, cause = f"{path}, line {line_number}", format_validation_error(error)
                    raise DataError(f"{location}, is not from `urlvr eval` ({cause}). Remove it.") from None
