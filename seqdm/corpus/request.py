"""What to read from a corpus, and the form in which every reader delivers it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.options import Corpus
from seqdm.errors import SeqdmError
from seqdm.validation import changed_fields

SIDES = ("source", "target")


@dataclass(frozen=True)
class Request:
    """A corpus in its place: the split it serves, its name there, and each side's language."""

    corpus: Corpus
    split: str
    name: str
    source_lang: str | None
    target_lang: str

    @property
    def langs(self) -> dict[str, str]:
        """The language of each side that is read. One-sided text counts as a target."""
        if self.source_lang is None:
            return {"target": self.target_lang}
        if self.split == "predict":
            return {"source": self.source_lang}
        return {"source": self.source_lang, "target": self.target_lang}

    @property
    def factors(self) -> dict[str, str]:
        """The file or column of each factor, keyed as `source.0`, `source.1`, `target.0`..."""
        return {
            f"{side}.{number}": origin
            for side in self.langs
            for number, origin in enumerate(getattr(self.corpus, f"{side}_factors") or [])
        }

    @property
    def reading(self) -> dict[str, object]:
        """The settings that decide which text comes out of given bytes."""
        names = ("source_column", "target_column", "header", "delimiter", "encoding", "bad_rows")
        changed = changed_fields(self.corpus)
        return {"langs": self.langs} | {name: changed[name] for name in names if name in changed}

    def encoding(self, column: str) -> str:
        encoding = self.corpus.encoding
        if isinstance(encoding, str):
            return encoding
        return encoding.get(self.langs[column.partition(".")[0]], "utf-8")


@dataclass
class Chunk:
    """Consecutive pairs from one file."""

    columns: dict[str, pa.Array]
    lines: np.ndarray  # each pair's 1-based line or row
    malformed: np.ndarray | None = None  # True where a bad row stands as an empty pair
    skipped: int = 0  # blank and title rows passed over
    file: int = 0
    file_name: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.file_name}, line {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Chunk":
        columns = {key: texts.take(rows) for key, texts in self.columns.items()}
        malformed = None if self.malformed is None else self.malformed[rows]
        return Chunk(columns, self.lines[rows], malformed, 0, self.file, self.file_name)


@dataclass
class Source:
    """A located corpus: one reader for each of its files."""

    request: Request
    names: list[str]
    readers: list[Callable[[], Iterator[Chunk]]]
    # The files whose bytes decide the text, and how they are parsed. Without them, the text
    # itself is hashed, and read again unless `backing` and `version` show it to be unchanged.
    files: list[Path] = field(default_factory=list)
    form: object = None
    backing: list[Path] = field(default_factory=list)
    version: str = ""

    def files_of(self, reader: int) -> list[Path]:
        each = len(self.files) // len(self.readers)
        return self.files[reader * each : (reader + 1) * each]

    def chunks(self) -> Iterator[Chunk]:
        """Stream the corpus through the checks that hold for every format."""
        for number, (name, read) in enumerate(zip(self.names, self.readers, strict=True)):
            pairs = 0
            for chunk in read():
                chunk.file, chunk.file_name = number, name
                for key, texts in chunk.columns.items():
                    chunk.columns[key] = self._checked(texts, chunk)
                pairs += len(chunk)
                yield chunk
            if not pairs:
                raise SeqdmError(f"{name} holds no pairs. Remove it, or point at the right data.")

    def _checked(self, texts: pa.Array, chunk: Chunk) -> pa.Array:
        texts = texts.cast(pa.large_string()).fill_null("")
        limit = self.request.corpus.max_line_bytes
        over = np.flatnonzero(pc.binary_length(texts).to_numpy() > limit)
        if len(over):
            raise long_line_error(chunk.place(over[0]), limit)
        return texts


def long_line_error(place: str, limit: int) -> SeqdmError:
    size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit:,} bytes"
    return SeqdmError(
        f"{place} is longer than the limit of {size}. Split or remove the line, "
        "or raise Corpus(max_line_bytes=...)."
    )


def is_blank(texts: pa.Array) -> np.ndarray:
    blank = pc.or_(pc.utf8_is_space(texts), pc.equal(pc.binary_length(texts), 0))
    return blank.to_numpy(zero_copy_only=False)
