"""The list of table formats, by the suffix of their files."""

from collections.abc import Callable, Iterator
from pathlib import Path

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.formats import arrow, delimited, jsonl, tmx
from seqdm.corpus.options import SplitCorpus

READERS: dict[str, Callable[[Path, SplitCorpus], Iterator[Chunk]]] = {
    ".tsv": delimited.read_tsv,
    ".csv": delimited.read_csv,
    ".jsonl": jsonl.read_json,
    ".ndjson": jsonl.read_json,
    ".json": jsonl.read_json,
    ".parquet": arrow.read_parquet,
    ".tmx": tmx.read_tmx,
}
