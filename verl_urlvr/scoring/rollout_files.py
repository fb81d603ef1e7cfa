"""Read files of responses: one problem per row with its `responses`, or logs with one response per row."""

import contextlib
import dataclasses
import itertools
import os
import re
from pathlib import Path

from verl_urlvr.data import DataOptions, problem_id, read_records
from verl_urlvr.data.cells import parse_collection
from verl_urlvr.data.files import is_json_file
from verl_urlvr.data.label_reader import LabelReader
from verl_urlvr.data.labels import parse_label
from verl_urlvr.data.messages import parse_message, parse_messages
from verl_urlvr.data.pipeline import LABEL_SEARCH_ROWS
from verl_urlvr.data.problem import Record, RowError
from verl_urlvr.data.rows import RowReader
from verl_urlvr.errors import DataError
from verl_urlvr.scoring.scorer import ScoringInput

_QUESTION_COLUMNS = ("problem", "question", "prompt")
# The prompt and response columns of verl's dumps and of TRL's completion logs.
_LOG_COLUMNS = (("input", "output"), ("prompt", "completion"))
_HEADER_COLUMNS = ("responses", "output", "completion")
_LABEL_HINT = " `urlvr score` does not have these flags, so change the file instead."
# The group id of verl's padding rows, from verl.trainer.ppo.padding_utils: f"pad{uuid.uuid4().hex}".
_PADDING_UID = re.compile(r"pad[0-9a-f]{32}")


def list_rollout_files(path: Path) -> list[Path]:
    """Return `path`, or the dumps in that directory in step order."""
    if not path.is_dir():
        return [path]
    files = [*path.glob("*.jsonl"), *path.glob("*.jsonl.gz"), *path.glob("completions_*.parquet")]
    return sorted(files, key=lambda file: (len(file.name.partition(".")[0]), file.name))


def read_rollouts(source: str | os.PathLike[str]) -> list[ScoringInput]:
    """Read the problems of `source`, which is one file or a directory of verl's dumps or TRL's logs.

    Raises:
        DataError: A row is malformed, or there are no responses.
    """
    path = Path(source).expanduser()
    problems = [problem for file in list_rollout_files(path) for problem in _read_file(file)]
    if not problems:
        raise DataError(f"{path} contains no responses. Use a file of rollouts, or verl's trainer.rollout_data_dir.")
    return problems


def _read_file(file: Path) -> list[ScoringInput]:
    records = read_records(file, columns=_HEADER_COLUMNS)
    rows = ({str(name).strip().lower(): value for name, value in record.items()} for record in records)
    head = list(itertools.islice(rows, LABEL_SEARCH_ROWS))
    parser, problems = _ProblemParser(head, is_json=is_json_file(file)), {}
    # For each group id of a log: its first row's number, and the index and text of each response.
    groups: dict[str, tuple[int, list[tuple[int, str]]]] = {}
    for row_number, row in enumerate(itertools.chain(head, rows), 1):
        try:
            if "responses" in row:
                problems[row_number] = parser.parse_problem_row(row, row_number)
                continue
            prompt, response = _parse_log_row(row)
            uid, index = _parse_rollout_id(row, prompt, row_number)
            if _PADDING_UID.fullmatch(uid) or (not prompt and not response and "uid" not in row):
                continue
            if uid not in groups:
                groups[uid] = row_number, []
                problems[row_number] = parser.parse_log_row(row, row_number, uid, prompt)
            groups[uid][1].append((index, response))
        except DataError as error:
            raise DataError(f"{file}, row {row_number}: {error}") from error
    for row_number, responses in groups.values():
        texts = [text for _, text in sorted(responses, key=lambda item: item[0])]
        problems[row_number] = dataclasses.replace(problems[row_number], responses=texts)
    try:
        labels = parser.label_reader.resolve_deferred_labels()
    except RowError as error:
        raise DataError(f"{file}, row {error.row_number}: {error}{_LABEL_HINT}") from error
    return [
        dataclasses.replace(problem, label=labels.get(number, problem.label)) for number, problem in problems.items()
    ]


def _parse_log_row(row: Record) -> tuple[str, str]:
    """Return the prompt and the response of a row that has one response. Either may be stored as chat messages."""
    for prompt_column, response_column in _LOG_COLUMNS:
        prompt, response = row.get(prompt_column), row.get(response_column)
        if isinstance(prompt, str | list) and prompt != [] and isinstance(response, str | list):
            prompt, response = (
                cell if isinstance(cell, str) else "\n".join(parse_message(turn)["content"] for turn in cell)
                for cell in (prompt, response)
            )
            return prompt, response
    raise DataError(
        f"it has the columns {', '.join(row)}. It needs `responses`, a list of texts, or verl's `input` and `output`, "
        "or TRL's `prompt` and `completion`."
    )


def _parse_rollout_id(row: Record, prompt: str, row_number: int) -> tuple[str, int]:
    """Return the row's group id and index. verl writes `uid` as {group}_{rollout}_{output}; other logs have none."""
    if row.get("uid") in (None, ""):
        step = str(row.get("step", 0))
        return f"{int(step) if step.isdecimal() else step}-{problem_id(prompt)}", row_number
    uid, *suffixes = str(row["uid"]).rsplit("_", 2)
    has_index = len(suffixes) == 2 and all(map(str.isdecimal, suffixes))
    return (uid, int(suffixes[0])) if has_index else (str(row["uid"]), row_number)


class _ProblemParser:
    """Read the labels, options and passages of one file's rows, as `prepare` does."""

    def __init__(self, head: list[Record], *, is_json: bool) -> None:
        options = DataOptions(question_column="question")
        self.row_reader = RowReader(options, "", is_prepared=False, is_json=is_json)
        self.label_reader = LabelReader(options, head)

    def parse_problem_row(self, row: Record, row_number: int) -> ScoringInput:
        responses = parse_collection(row["responses"])
        if not isinstance(responses, list) or not all(text is None or isinstance(text, str) for text in responses):
            raise DataError(f"`responses` must be a list of texts, not {responses!r:.80}.")
        question = next((row[name] for name in _QUESTION_COLUMNS if isinstance(row.get(name), str)), "")
        if not question and (messages := parse_messages(row.get("prompt"))):
            question = messages[-1]["content"]
        question, label = self._read_question_and_label(row, row_number, question)
        row_id = row.get("id")
        return ScoringInput(
            id=str(row_id) if row_id is not None else problem_id(question or repr(responses)),
            responses=[text or "" for text in responses],
            question=question,
            prompt=row["input"] if question and isinstance(row.get("input"), str) else None,
            label=label,
            columns={**row, **(row["extra_info"] if isinstance(row.get("extra_info"), dict) else {})},
        )

    def parse_log_row(self, row: Record, row_number: int, uid: str, prompt: str) -> ScoringInput:
        """Return the problem of a group's first row, without responses."""
        label = None
        if "gts" in row:
            # verl dumps whatever the run's own scorer reads, which need not be a label.
            with contextlib.suppress(DataError):
                label = parse_label(row["gts"], "gts")
        else:
            label = self._read_question_and_label(row, row_number, prompt)[1]
        is_rendered = not isinstance(row.get("prompt"), list)
        return ScoringInput(id=uid, responses=[], question=prompt, prompt=prompt if is_rendered else None, label=label)

    def _read_question_and_label(self, row: Record, row_number: int, question: str) -> tuple[str, str | None]:
        try:
            record, layout = self.row_reader.normalize_record(row | {"question": question})
            before, after, choices = self.row_reader.read_additions(record, layout, record["question"])
            return before + record["question"] + after, self.label_reader.read_label(
                row_number, record, layout, choices
            )
        except DataError as error:
            raise DataError(f"{error}{_LABEL_HINT}") from error
