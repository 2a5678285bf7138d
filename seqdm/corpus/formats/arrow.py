"""Read typed tables: Parquet files, Arrow tables and `datasets` objects."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import check_numbering, choose_columns, takes_numbers
from seqdm.corpus.conversations import as_json
from seqdm.corpus.files import BLOCK_BYTES, byte_blocks, refuse_binary
from seqdm.errors import SeqdmError
from seqdm.options.spec import CorpusSpec

CHUNK_ROWS = 20_000
# Parquet can hold gigabytes of text in kilobytes, so it is unpacked a few rows at a time.
_PARQUET_ROWS = 128


def read_parquet(path: Path, corpus: CorpusSpec) -> Iterator[Chunk]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = file.schema_arrow.empty_table().flatten().column_names
            used = _used_columns(names, corpus, str(path))
            wanted = list(set(used.values()))
            batches = file.iter_batches(_PARQUET_ROWS, columns=wanted, use_threads=False)
            yield from _chunks(_joined(batches), corpus, str(path), names, used)
    except (pa.ArrowException, OSError) as error:
        refuse_binary(path, next(byte_blocks(path, 8192), b"").removeprefix(b"PAR1"))
        raise SeqdmError(
            f"Cannot read {path} as Parquet: {error} If it is cut short, fetch it again."
        ) from None


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size > 2 * BLOCK_BYTES or len(held) * _PARQUET_ROWS >= CHUNK_ROWS:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def read_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, corpus: CorpusSpec, name: str
) -> Iterator[Chunk]:
    names = schema.empty_table().flatten().column_names
    return _chunks(tables, corpus, name, names, _used_columns(names, corpus, name))


def table_of_frame(frame: Any, corpus: CorpusSpec, name: str) -> pa.Table:
    """A pandas DataFrame as a table. A column that Arrow cannot hold matters only if it is read."""
    labels, columns = list(map(str, frame.columns)), []
    for at, label in enumerate(labels):
        try:
            columns.append(pa.array(frame.iloc[:, at], from_pandas=True))
        except (pa.ArrowException, UnicodeError) as error:
            if at in choose_columns(labels, corpus, name).values():
                raise SeqdmError(
                    f"Column {label!r} of {name} is not all text: {error}. Make it strings."
                ) from None
            columns.append(pa.nulls(len(frame)))
    return pa.table(columns, labels)


def _used_columns(names: list[str], corpus: CorpusSpec, place: str) -> dict[str, str]:
    return {key: names[at] for key, at in choose_columns(names, corpus, place).items()}


def _chunks(
    tables: Iterable[pa.Table],
    corpus: CorpusSpec,
    name: str,
    names: list[str],
    used: dict[str, str],
) -> Iterator[Chunk]:
    done = 0
    for table in tables:
        table = table.flatten()
        if corpus.messages:
            cells = pa.array(map(as_json, table[used["target"]].to_pylist()), pa.large_string())
            table = table.drop_columns(used["target"]).append_column(used["target"], cells)
        if not done and len(table):
            for side in corpus.langs:
                check_numbering(side, used[side], table[used[side]][0].as_py(), corpus, name, names)
        columns = {
            key: _text(table[column], column, name, numbers=takes_numbers(key))
            for key, column in used.items()
        }
        yield Chunk(columns, np.arange(done + 1, done + len(table) + 1))
        done += len(table)


def _text(column: pa.ChunkedArray, label: str, name: str, *, numbers: bool) -> pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not (numbers and is_number) and kind not in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.null(),
    ):
        raise SeqdmError(f"Column {label!r} of {name} holds {kind}, not text. Store it as strings.")
    return column.cast(pa.large_string()).combine_chunks()
