"""Read the rows of parquet files and Arrow tables."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

from verl_urlvr.data.limits import check_decoded_size, check_row_count
from verl_urlvr.data.problem import Record
from verl_urlvr.errors import DataError

MAX_BATCH_ROWS = 4096
_MAX_BATCH_BYTES = 256 << 20
_STREAMING_BATCH_ROWS = 32
# Ordinary text compresses by less. Beyond this ratio, one stored value may be most of its row group.
_MAX_TEXT_COMPRESSION = 10


class ClassIndex(int):
    """The stored index of a Hugging Face `ClassLabel`. `name` is None for -1, which marks a missing label."""

    name: str | None = None


def read_parquet(file: IO[bytes], *, streaming: bool) -> Iterator[Record]:
    """Yield the rows of `file`. Unless `streaming`, its decoded size is checked before the first row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # Without a buffer, a whole row group is read at once, and one row of a corpus can be as large as a book.
        parquet_file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        batch_size = _get_batch_size(parquet_file.metadata)
        if streaming:
            batch_size = min(batch_size, _STREAMING_BATCH_ROWS)
        else:
            check_row_count(parquet_file.metadata.num_rows)
            # The metadata has the size after dictionary encoding, which does not bound the decoded size.
            byte_count = 0
            for batch in parquet_file.iter_batches(batch_size, use_threads=False):
                check_decoded_size(byte_count := byte_count + batch.get_total_buffer_size())
        yield from convert_batches(parquet_file.iter_batches(batch_size), parquet_file.schema_arrow)
    except (MemoryError, pa.ArrowCapacityError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"its rows cannot be decoded ({error!r:.200}). Remove the largest rows or columns.") from error


def _get_batch_size(metadata: Any) -> int:
    """Return a row count whose decoded size is small even if each row repeats the largest stored value."""
    batch_size, value_count = MAX_BATCH_ROWS, 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            value_count += column.num_values
            size = max(column.total_uncompressed_size, 1)
            if size > _MAX_TEXT_COMPRESSION * column.total_compressed_size:
                values_per_row = max(column.num_values // max(group.num_rows, 1), 1)
                batch_size = min(batch_size, max(_MAX_BATCH_BYTES // (size * values_per_row), 1))
            else:
                batch_size = min(batch_size, max(_MAX_BATCH_BYTES // size, 64))
    # A run of equal values is stored in a few bytes, and each takes at least 8 in a Python list.
    row_bytes = 8 * value_count // max(metadata.num_rows, 1)
    check_decoded_size(row_bytes)
    return min(batch_size, max(_MAX_BATCH_BYTES // max(row_bytes, 1), 1))


def convert_batches(batches: Iterable[Any], schema: Any) -> Iterator[Record]:
    """Yield the rows of Arrow `batches`, with float32 values in their shortest decimal form and classes named."""
    import pyarrow as pa

    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    classes = {
        column: _build_class_indices(feature.get("names") or [])
        for column, feature in features.items()
        if column in schema.names and isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    casts = {
        pa.float32(): (pa.string(), pa.float64()),
        pa.list_(pa.float32()): (pa.list_(pa.string()), pa.list_(pa.float64())),
    }
    float_columns = [
        (index, field.name, *casts[field.type]) for index, field in enumerate(schema) if field.type in casts
    ]
    for batch in batches:
        for index, name, text_type, float_type in float_columns:
            batch = batch.set_column(index, name, batch.column(index).cast(text_type).cast(float_type))
        for record in batch.to_pylist():
            for column, indices in classes.items():
                record[column] = indices.get(record[column], record[column])
            yield record


def _build_class_indices(names: list[str]) -> dict[int, ClassIndex]:
    indices = {index: ClassIndex(index) for index in range(-1, len(names))}
    for index, name in enumerate(names):
        indices[index].name = str(name)
    return indices
