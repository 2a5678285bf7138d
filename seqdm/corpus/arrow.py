"""Read typed tables: Parquet files, Arrow tables and `datasets` objects."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import choose_columns
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError

CHUNK_ROWS = 20_000


def read_parquet(path: Path, corpus: SplitCorpus) -> Iterator[Chunk]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = file.schema_arrow.empty_table().flatten().column_names
            used = [names[at] for at in choose_columns(names, corpus, str(path)).values()]
            batches = file.iter_batches(CHUNK_ROWS, columns=used)
            yield from _chunks((pa.table(batch) for batch in batches), corpus, str(path), used)
    except (pa.ArrowException, OSError) as error:
        raise SeqdmError(
            f"Cannot read {path} as Parquet: {error} If it is cut short, fetch it again."
        ) from None


def read_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, corpus: SplitCorpus, name: str
) -> Iterator[Chunk]:
    names = schema.empty_table().flatten().column_names
    used = [names[at] for at in choose_columns(names, corpus, name).values()]
    return _chunks(tables, corpus, name, used)


def _chunks(
    tables: Iterable[pa.Table], corpus: SplitCorpus, name: str, used: list[str]
) -> Iterator[Chunk]:
    done = 0
    for table in tables:
        table = table.flatten()
        columns = {
            key: _text(table[column], column, name)
            for key, column in zip([*corpus.langs, *corpus.factors], used, strict=True)
        }
        yield Chunk(columns, np.arange(done + 1, done + len(table) + 1))
        done += len(table)


def _text(column: pa.ChunkedArray, label: str, name: str) -> pa.Array:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        raise SeqdmError(f"Column {label!r} of {name} holds {kind}, not text. Store it as strings.")
    return column.cast(pa.large_string()).combine_chunks()
