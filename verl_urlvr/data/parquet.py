"""Write problems as verl's parquet."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from verl_urlvr.data.cells import format_encode_error, format_json
from verl_urlvr.data.files import PathLike
from verl_urlvr.data.problem import Problem
from verl_urlvr.errors import ConfigError, DataError
from verl_urlvr.utils import atomic_write
from verl_urlvr.utils.output_files import check_not_input

FORMAT_VERSION = 1
# The fields of extra_info that do not come from Problem.extra.
RESERVED_FIELDS = frozenset({"index", "id", "question"})
_VERSION_KEY = b"urlvr.format_version"
_COLUMNS = ["data_source", "prompt", "ability", "reward_model", "extra_info"]
_MAX_GROUP_ROWS, _MAX_GROUP_CHARS = 20_000, 4_000_000

# The problems of one row group, and their extra columns as Arrow arrays.
_RowGroup = tuple[list[Problem], dict[str, Any]]


def is_prepared(path: Path) -> bool:
    """Return whether `write_problems` wrote this file.

    Raises:
        DataError: The file has another format version.
    """
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (OSError, ValueError):
        return False  # read_records reports the error.
    version = (schema.metadata or {}).get(_VERSION_KEY)
    if version not in (None, str(FORMAT_VERSION).encode()):
        raise DataError(
            f"{path} has format version {version.decode()}, and this release reads {FORMAT_VERSION}. "
            "Upgrade verl-urlvr, or prepare the source again."
        )
    # Arrow preserves the version in a table whose columns were modified.
    has_columns = version is not None and schema.names == _COLUMNS
    return has_columns and RESERVED_FIELDS.issubset(field.name for field in schema[-1].type)


def is_prepare_output(path: Path) -> bool:
    """Return whether this is a prepared file whose rows have not been filtered, reordered or concatenated since."""
    import pyarrow.parquet as pq

    if not is_prepared(path):
        return False
    with pq.ParquetFile(path) as file:
        indices = file.read(columns=["extra_info.index"]).flatten().column(0).to_pylist()
    return indices == list(range(len(indices)))


def check_output_path(out: PathLike, *inputs: PathLike | None) -> Path:
    """Return `out` as a path.

    Raises:
        ConfigError: `out` does not end in .parquet, or would overwrite one of `inputs`.
    """
    path = Path(out).expanduser()
    if path.suffix != ".parquet":
        raise ConfigError(f"out={path} does not end in .parquet, by which verl detects the file type. Rename it.")
    sources = [os.fspath(source) for source in inputs if source]
    # A local dataset may be named DIRECTORY[:CONFIGURATION][@SPLIT].
    directories = [re.split("[:@]", source)[0] for source in sources if not Path(source).expanduser().exists()]
    check_not_input(f"out={path}", path, [*sources, *directories])
    return path


def list_extra_fields(problems: list[Problem]) -> list[str]:
    """Return the fields of `extra_info` other than those that every prepared file has."""
    return sorted({name for problem in problems for name in problem.extra} - {"split", "ability"})


def write_problems(problems: list[Problem], out: PathLike) -> str:
    """Write `problems` to `out` atomically, as verl's parquet.

    Problems are written as given, duplicates included. Rewards can read `extra`, so it must not contain the label.

    Returns:
        The SHA-256 of the prompts, labels and extra columns.

    Raises:
        ConfigError: `out` does not end in .parquet.
        DataError: `problems` is empty, `extra` has a reserved key, or the file cannot be written.
    """
    path = check_output_path(out)
    if not problems:
        raise DataError(f"out={path}: there are no problems to write, and verl cannot load an empty file.")
    if reserved := RESERVED_FIELDS.intersection(names := list_extra_fields(problems)):
        raise DataError(f"Problem.extra has the key {min(reserved)!r}, which extra_info already uses. Rename the key.")
    columns = {name: build_column([problem.extra.get(name) for problem in problems]) for name in names}
    spans = (slice(start, start + _MAX_GROUP_ROWS) for start in range(0, len(problems), _MAX_GROUP_ROWS))
    row_groups = ((problems[span], {name: column[span] for name, column in columns.items()}) for span in spans)
    return _write_atomically(row_groups, path)


def write_stream(problems: Iterable[Problem], out: PathLike) -> str:
    """Write like `write_problems`, with only one row group in memory.

    Args:
        problems: At least one problem. All must have the same fields and types in `extra`.
    """
    return _write_atomically(_build_row_groups(iter(problems)), check_output_path(out))


def _build_row_groups(problems: Iterator[Problem]) -> Iterator[_RowGroup]:
    while True:
        batch, char_count = [], 0
        for problem in problems:
            batch.append(problem)
            if (char_count := char_count + len(problem.question)) > _MAX_GROUP_CHARS or len(batch) == _MAX_GROUP_ROWS:
                break
        if not batch:
            return
        names = list_extra_fields(batch[:1])
        yield batch, {name: build_column([problem.extra[name] for problem in batch]) for name in names}


def _write_atomically(row_groups: Iterable[_RowGroup], path: Path) -> str:
    try:
        with atomic_write.replace_file(path) as temp_path:
            return _write_row_groups(row_groups, temp_path)
    except OSError as error:
        raise DataError(f"out={path} cannot be written ({error}). Choose another path.") from error
    except UnicodeEncodeError as error:
        raise DataError(f"out={path} cannot be written: {format_encode_error(error)}") from error


def _write_row_groups(row_groups: Iterable[_RowGroup], path: Path) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def to_string_array(values: Any) -> Any:
        return pa.array(values, pa.string())

    # The types are explicit, since Arrow would infer the type null for ground_truth in an unlabelled file.
    message_type = pa.struct([("role", pa.string()), ("content", pa.string())])
    reward_model_type = pa.struct([("style", pa.string()), ("ground_truth", pa.string())])
    digest = hashlib.sha256()

    def build_table(problems: list[Problem], extra_columns: dict[str, Any], start: int) -> Any:
        # Hash the values as Arrow stores them, so that preparing a prepared file preserves its hash.
        for problem, *values in zip(problems, *(column.to_pylist() for column in extra_columns.values()), strict=True):
            stored = {name: value for name, value in zip(extra_columns, values, strict=True) if value is not None}
            digest.update(format_json([problem.messages, problem.label, stored]).encode())
        extra_info = {
            "split": to_string_array([str(problem.extra.get("split", "train")) for problem in problems]),
            "index": pa.array(range(start, start + len(problems)), pa.int64()),
            "id": to_string_array([problem.id for problem in problems]),
            "question": to_string_array([problem.question for problem in problems]),
            **extra_columns,
        }
        columns = {
            "data_source": to_string_array([problem.source for problem in problems]),
            "prompt": pa.array([problem.messages for problem in problems], pa.list_(message_type)),
            "ability": to_string_array([str(problem.extra.get("ability", "reasoning")) for problem in problems]),
            "reward_model": pa.array([("rule", problem.label) for problem in problems], reward_model_type),
            "extra_info": pa.StructArray.from_arrays(list(extra_info.values()), list(extra_info)),
        }
        return pa.table(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})

    with contextlib.ExitStack() as stack:
        start = 0
        for problems, extra_columns in row_groups:
            table = build_table(problems, extra_columns, start)
            if start == 0:
                writer = stack.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
            start += len(problems)
    return digest.hexdigest()


def build_column(values: list[Any]) -> Any:
    """Return `values` as an Arrow array of their common type, or of strings if they have none."""
    import pyarrow as pa

    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([v if v is None or isinstance(v, str) else format_json(v) for v in values], pa.string())
