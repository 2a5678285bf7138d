"""The table formats. To add one, write its reader and give it a line in `READERS`.

A reader yields one file's rows as chunks, with the columns that `choose_columns` picks. A format
that can be parsed into Arrow tables leaves all of that to `arrow.read_tables`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.files import uncompressed
from seqdm.corpus.formats import arrow, delimited, jsonl, tmx
from seqdm.options.spec import CorpusSpec

READERS: dict[str, Callable[[Path, CorpusSpec], Iterator[Chunk]]] = {
    ".tsv": delimited.read_tsv,
    ".csv": delimited.read_csv,
    ".jsonl": jsonl.read_json,
    ".ndjson": jsonl.read_json,
    ".json": jsonl.read_json,
    ".parquet": arrow.read_parquet,
    ".tmx": tmx.read_tmx,
}


def table_suffix(name: str | Path) -> str | None:
    """Return the suffix of a file that is named as a table, compressed or not, or else None."""
    suffix = uncompressed(Path(name)).suffix.lower()
    return suffix if suffix in READERS else None
