"""Typed JSON files, written atomically."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from verl_urlvr.errors import DataError
from verl_urlvr.utils import atomic_write


def write_json(path: Path, value: object) -> None:
    """Write `value`, a dataclass, a pydantic model or plain data, to `path` as one line of JSON."""
    atomic_write.write_file(path, TypeAdapter(type(value)).dump_json(value) + b"\n")


def read_json[T](path: Path, value_type: type[T], hint: str = "Remove it to continue without it.") -> T | None:
    """Read `path` and validate it as `value_type`.

    Args:
        hint: The remedy that ends the error message.

    Returns:
        The value, or None if the file does not exist.

    Raises:
        DataError: The file is unreadable, or does not match `value_type`.
    """
    try:
        return TypeAdapter(value_type).validate_json(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise DataError(f"{path} is damaged or has an unexpected format ({cause}). {hint}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return the top-level field and the message of the first failure in `error`."""
    failure = error.errors()[0]
    return ": ".join([*map(str, failure["loc"][:1]), failure["msg"]])


def check_format_version(path: Path, version: int, max_version: int) -> None:
    """Raise DataError if `version`, the format version of `path`, exceeds `max_version`."""
    if version > max_version:
        raise DataError(f"{path} has format {version}, from a later verl_urlvr. Upgrade the package.")
