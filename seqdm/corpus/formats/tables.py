"""The list of table formats, by the suffix of their files."""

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


def table_suffix(name: str) -> str | None:
    """The suffix of a file that is named as a table, compressed or not."""
    suffix = uncompressed(Path(name)).suffix.lower()
    return suffix if suffix in READERS else None
