"""Read typed tables: Parquet files, Arrow tables, DataFrames and the tables of `datasets`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import check_not_row_numbers, choose_columns, takes_numbers
from seqdm.corpus.conversations import is_read_as_json
from seqdm.corpus.files import BLOCK_BYTES, HEAD_BYTES, byte_blocks, refuse_binary
from seqdm.corpus.json_values import as_json
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec

CHUNK_ROWS = 20_000
# Parquet can hold gigabytes of text in kilobytes, so it is unpacked a few rows at a time.
_PARQUET_ROWS = 128
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def read_parquet(path: Path, spec: CorpusSpec) -> Iterator[Chunk]:
    """Yield a Parquet file's rows. Only the chosen columns are unpacked."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            schema = file.schema_arrow
            wanted = set(_chosen_names(_column_names(schema), spec, str(path)).values())
            batches = file.iter_batches(_PARQUET_ROWS, columns=list(wanted), use_threads=False)
            yield from read_tables(_as_tables(batches), schema, spec, str(path))
    except (pa.ArrowException, OSError) as error:
        head = next(byte_blocks(path, HEAD_BYTES), b"")
        if not head.startswith(b"PAR1"):
            refuse_binary(path, head)
        raise SeqdmError(
            f"Cannot read {path} as Parquet: {error} If it is cut short, fetch it again."
        ) from None


def _as_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather small batches into tables of a chunk's size."""
    pending, pending_bytes = [], 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += batch.get_total_buffer_size()
        if pending_bytes > 2 * BLOCK_BYTES or len(pending) * _PARQUET_ROWS >= CHUNK_ROWS:
            yield pa.Table.from_batches(pending)
            pending, pending_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def read_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, spec: CorpusSpec, place: str
) -> Iterator[Chunk]:
    """Yield a chunk for each piece of one table. `place` names that table in messages."""
    names = _column_names(schema)
    chosen = _chosen_names(names, spec, place)
    rows_read = 0
    for table in tables:
        table = table.flatten()
        for name in {name for key, name in chosen.items() if is_read_as_json(key, spec)}:
            cells = pa.array(map(as_json, table[name].to_pylist()), pa.large_string())
            table = table.drop_columns(name).append_column(name, cells)
        if not rows_read and len(table):
            for side in spec.langs:
                first_value = table[chosen[side]][0].as_py()
                check_not_row_numbers(side, chosen[side], first_value, spec, place, names)
        columns = {key: _as_text(table, name, key, place) for key, name in chosen.items()}
        yield Chunk(columns, np.arange(len(table)) + rows_read + 1)
        rows_read += len(table)


def table_of_frame(frame: Any, spec: CorpusSpec, place: str) -> pa.Table:
    """Convert a pandas DataFrame. A column that Arrow cannot hold matters only if it is read."""
    names = list(map(str, frame.columns))
    columns = []
    for position, name in enumerate(names):
        try:
            columns.append(pa.array(frame.iloc[:, position], from_pandas=True))
        except (pa.ArrowException, UnicodeError) as error:
            if position in choose_columns(names, spec, place).values():
                raise SeqdmError(
                    f"Column {name!r} of {place} is not all text: {error}. Make it strings."
                ) from None
            columns.append(pa.nulls(len(frame)))
    return pa.table(columns, names)


def _column_names(schema: pa.Schema) -> list[str]:
    """Return the columns' names, with each field of a struct as one, such as `translation.de`."""
    return schema.empty_table().flatten().column_names


def _chosen_names(names: list[str], spec: CorpusSpec, place: str) -> dict[str, str]:
    return {key: names[position] for key, position in choose_columns(names, spec, place).items()}


def _as_text(table: pa.Table, name: str, key: str, place: str) -> pa.Array:
    """Return the table's column `name` as the strings of the chunk's column `key`."""
    column = table[name]
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_number = pa.types.is_integer(dtype) or pa.types.is_floating(dtype)
    if not (dtype in _TEXT_TYPES or (is_number and takes_numbers(key))):
        raise SeqdmError(
            f"Column {name!r} of {place} holds {dtype}, not text. Store it as strings."
        )
    return column.cast(pa.large_string()).combine_chunks()
