"""Read typed tables: Parquet files, Arrow tables, DataFrames and the tables of `datasets`."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import (
    check_not_row_numbers,
    choose_columns,
    takes_numbers,
    takes_objects,
    unlisted_columns,
)
from seqdm.corpus.conversations import as_cell, is_read_as_json
from seqdm.corpus.files import BLOCK_BYTES, HEAD_BYTES, byte_blocks, refuse_binary
from seqdm.corpus.json_values import (
    KeyPath,
    as_texts,
    json_problem,
    parse_json,
    path_to,
    values_at,
)
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec

CHUNK_ROWS = 20_000
# Parquet can hold gigabytes of text in kilobytes, so it is unpacked a few rows at a time.
_PARQUET_ROWS = 128
# A file may unpack to this many times its size, and `_FREE_BYTES` more.
_MAX_EXPANSION = 10_000
_FREE_BYTES = 16 << 20
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def read_parquet(path: Path, spec: CorpusSpec) -> Iterator[Chunk]:
    """Yield a Parquet file's rows. Only the chosen columns are unpacked."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            schema = file.schema_arrow
            wanted = {
                key_path[0] if _holds_json(schema, key_path[0]) else ".".join(key_path)
                for key_path in _chosen_paths(schema, spec, str(path)).values()
            }
            row_groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_expansion(path, sum(group.total_byte_size for group in row_groups))
            batches = file.iter_batches(_PARQUET_ROWS, columns=list(wanted), use_threads=False)
            yield from read_tables(_as_tables(batches, path), schema, spec, str(path))
    except (pa.ArrowException, OSError) as error:
        head = next(byte_blocks(path, HEAD_BYTES), b"")
        if not head.startswith(b"PAR1"):
            refuse_binary(path, head)
        raise SeqdmError(
            f"Cannot read {path} as Parquet: {error} If it is cut short, fetch it again."
        ) from None


def _as_tables(batches: Iterable[pa.RecordBatch], path: Path) -> Iterator[pa.Table]:
    """Gather small batches into tables of a chunk's size."""
    pending, pending_bytes, total_bytes = [], 0, 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += batch.get_total_buffer_size()
        if pending_bytes > 2 * BLOCK_BYTES or len(pending) * _PARQUET_ROWS >= CHUNK_ROWS:
            total_bytes += sum(batch.nbytes for batch in pending)
            _check_expansion(path, total_bytes)  # the stated size counts a repeated cell once
            yield pa.Table.from_batches(pending)
            pending, pending_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _check_expansion(path: Path, unpacked_bytes: int) -> None:
    if unpacked_bytes > _FREE_BYTES + _MAX_EXPANSION * path.stat().st_size:
        raise SeqdmError(
            f"{path} unpacks to over {_MAX_EXPANSION:,} times its size, so it holds little but "
            "repeats. Check how it was written. To read it all the same, save it as JSONL."
        )


def read_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, spec: CorpusSpec, place: str
) -> Iterator[Chunk]:
    """Yield a chunk for each piece of one table. `place` names that table in messages."""
    names = list(map(".".join, _listed_paths(schema)))
    chosen = _chosen_paths(schema, spec, place)
    rows_read = 0
    for table in tables:
        if not rows_read and len(table):
            for side in spec.langs:
                name, first_value = (
                    ".".join(chosen[side]),
                    _column(table, chosen[side])[0][0].as_py(),
                )
                check_not_row_numbers(side, name, first_value, spec, place, names)
        columns = {key: _as_text(table, path, key, spec, place) for key, path in chosen.items()}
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


def _listed_paths(schema: pa.Schema) -> list[KeyPath]:
    """Return the columns, with each field of a struct as one, such as `translation.de`."""
    paths: list[KeyPath] = []
    for field in schema:
        is_struct = pa.types.is_struct(field.type)
        paths += (
            [(field.name, inner.name) for inner in field.type] if is_struct else [(field.name,)]
        )
    return paths


def _chosen_paths(schema: pa.Schema, spec: CorpusSpec, place: str) -> dict[str, KeyPath]:
    paths = _listed_paths(schema)
    if spec.messages:  # an object may be a turn, and is then read whole
        paths += [(field.name,) for field in schema if pa.types.is_struct(field.type)]
    for name in unlisted_columns(list(map(".".join, paths)), spec):
        # The keys within a column of JSON are not in the schema.
        head, *rest = name.split(".")
        if (
            key_path := (head, *rest)
            if _holds_json(schema, head)
            else path_to(name, _outline(schema))
        ):
            paths.append(key_path)
    positions = choose_columns(list(map(".".join, paths)), spec, place)
    return {key: paths[position] for key, position in positions.items()}


def _holds_json(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and isinstance(schema.field(name).type, pa.JsonType)


def _outline(fields: Iterable[pa.Field]) -> dict[str, Any]:
    """Return an object that has the keys of these fields, and of the structs among them."""
    return {field.name: pa.types.is_struct(field.type) and _outline(field.type) for field in fields}


def _column(table: pa.Table, key_path: KeyPath) -> tuple[pa.ChunkedArray, KeyPath]:
    """Return the innermost column on a path, and the keys that are left within its values."""
    column, rest = table[key_path[0]], key_path[1:]
    while rest and pa.types.is_struct(column.type):
        column, rest = pc.struct_field(column, [rest[0]]), rest[1:]
    return column, rest


def _values(table: pa.Table, key_path: KeyPath) -> list[Any]:
    """Return a column as Python's values."""
    column, rest = _column(table, key_path)
    values = column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        return values_at(rest, [value and parse_json(value) for value in values])
    if pa.types.is_struct(column.type):  # it gives each row the keys of all, with null for the rest
        return [row and {key: row[key] for key in row if row[key] is not None} for row in values]
    return values


def _as_text(
    table: pa.Table, key_path: KeyPath, key: str, spec: CorpusSpec, place: str
) -> pa.Array:
    """Return the table's column at this path as the strings of the chunk's column `key`."""
    if is_read_as_json(key, spec):
        try:
            cells = [as_cell(key, value) for value in _values(table, key_path)]
            return pa.array(cells, pa.large_string())
        except ValueError as error:
            raise SeqdmError(
                f"Column {key_path[0]!r} of {place} has a cell that is not valid JSON: "
                f"{json_problem(error)}. Mend its row, or remove it."
            ) from None
    column, _ = _column(table, key_path)
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_number = pa.types.is_integer(dtype) or pa.types.is_floating(dtype)
    if dtype in _TEXT_TYPES or (is_number and takes_numbers(key)):
        return column.cast(pa.large_string()).combine_chunks()
    if isinstance(dtype, pa.JsonType) or (pa.types.is_nested(dtype) and takes_objects(key)):
        with contextlib.suppress(AttributeError, ValueError, pa.ArrowTypeError):
            values = _values(table, key_path)
            return pa.array(as_texts(values, takes_objects(key)), pa.large_string())
    raise SeqdmError(
        f"Column {'.'.join(key_path)!r} of {place} holds {dtype}, not text. Store it as strings, "
        "or name the path to a text in it, as in 'refs.refA.ref'."
    )
