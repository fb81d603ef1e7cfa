"""Limits on the decoded size of a source."""

from verl_urlvr.errors import DataError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 1000
MAX_DECODED_BYTES = 4 << 30
# The limits on text that is parsed at once: a line, or a whole .json file. A parsed value takes up to 100 bytes.
MAX_CHUNK_CHARS = 1 << 29
MAX_CHUNK_VALUES = 20_000_000
MAX_WORKBOOK_BYTES = 256 << 20
MAX_WORKBOOK_CELLS = 20_000_000


def check_row_count(count: int) -> None:
    """Raise DataError if `count` exceeds `MAX_ROWS`."""
    if count > MAX_ROWS:
        raise DataError(f"more than {MAX_ROWS:,} rows or lines, which is the limit. Use a subset of the data.")


def check_decoded_size(byte_count: int) -> None:
    """Raise DataError if `byte_count` exceeds `MAX_DECODED_BYTES`."""
    if byte_count > MAX_DECODED_BYTES:
        raise DataError(
            f"more than {MAX_DECODED_BYTES >> 30} GiB when decoded, which is the limit. Use a subset of the data."
        )
