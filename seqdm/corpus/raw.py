"""A corpus's text: where it is, how it is read, and the digest that stands for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus import stated_direction
from seqdm.corpus.chunk import Chunk, long_line_error
from seqdm.corpus.columns import ROW_ID
from seqdm.corpus.conversations import with_turns
from seqdm.corpus.documents import joined, with_context, with_documents
from seqdm.corpus.files import uncompressed
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.hashing import hash_texts
from seqdm.options.spec import CorpusSpec, OneSide


@dataclass(frozen=True)
class RawCorpus:
    spec: CorpusSpec
    names: list[str]
    # One for each name, or none where prepared data stands in for absent text.
    readers: list[Callable[[], Iterator[Chunk]]]
    # The files whose bytes decide the text, and how they are parsed. Without them, the text
    # itself is hashed, and read again unless `backing` and `version` show it to be unchanged.
    files: list[Path] = field(default_factory=list)
    form: object = None
    backing: list[Path] = field(default_factory=list)
    version: str = ""
    table: str = ""  # the suffix of its kind, for table files
    # Filled in by `open_corpus`.
    digest: str = ""
    digest_when_opened: str = ""  # only if `with_digest` has replaced it
    stamps: dict[Path, list[int]] = field(default_factory=dict)
    # Where each side comes from, if other directions use that text too. See `opening.py`.
    parts: dict[str, "RawSide"] = field(default_factory=dict)

    @property
    def suffixes(self) -> list[str]:
        """What its files are named as, whether they are read as tables or as lines."""
        return sorted({self.table, *(uncompressed(path).suffix.lower() for path in self.files)})

    @property
    def is_shared(self) -> bool:
        """Whether its parts alone are read. A text that is listed by hand is also read whole."""
        return self.spec.declared and bool(self.parts)

    def with_digest(self, digest: str) -> "RawCorpus":
        """Return the same text under another digest, so that other cache entries serve it."""
        return replace(
            self, digest=digest, digest_when_opened=self.digest_when_opened or self.digest
        )

    def chunks(self) -> Iterator[Chunk]:
        """Stream the pairs that `digest` stands for."""
        corpus, chunks = self.spec, self.as_read()
        if corpus.messages:
            chunks = (with_turns(chunk, corpus) for chunk in chunks)
        if corpus.has_documents:
            chunks = with_documents(chunks, corpus)
        if corpus.join:
            chunks = joined(chunks, corpus)
        if corpus.context is not None:
            chunks = with_context(chunks, corpus)
        with corpus.naming_direction():
            yield from chunks

    def as_read(self) -> Iterator[Chunk]:
        """Stream each line or row as it is read, through the checks that suit every format."""
        if not self.readers:
            raise MissingInputError(
                f"{self.names[0]} is absent, and cache_dir holds no data prepared from it with "
                "these settings. Restore the text, or the settings it was prepared with."
            )
        for number, (name, read) in enumerate(zip(self.names, self.readers, strict=True)):
            pairs = 0
            for chunk in read():
                chunk.file, chunk.file_name = number, name
                for key, texts in chunk.columns.items():
                    chunk.columns[key] = self._checked(texts, chunk)
                stated_direction.check_rows(chunk, self.spec)
                ids = chunk.columns.pop(ROW_ID, None)
                if ids is not None and isinstance(self.spec, OneSide):
                    chunk.row_ids = hash_texts(ids)
                self._check_unchanged(number)
                pairs += len(chunk)
                yield chunk
            if not pairs:
                raise SeqdmError(f"{name} holds no pairs. Remove it, or point at the right data.")

    def _checked(self, texts: pa.Array, chunk: Chunk) -> pa.Array:
        texts = texts.cast(pa.large_string()).fill_null("")
        limit = self.spec.max_line_bytes
        over = np.flatnonzero(pc.binary_length(texts).to_numpy() > limit)
        if len(over):
            raise long_line_error(chunk.place(over[0]), limit)
        return texts

    def _check_unchanged(self, reader: int) -> None:
        each = len(self.files) // len(self.readers)
        for path in self.files[reader * each : (reader + 1) * each]:
            if path in self.stamps and stamp(path) != self.stamps[path]:
                raise SeqdmError(f"{path} changed while it was being read. Run again.")


class RawSide(NamedTuple):
    text: RawCorpus
    side: str


def stamp(path: Path) -> list[int]:
    # The change time moves on every write, even one that restores the modification time.
    try:
        stat = path.stat()
    except OSError as error:
        raise SeqdmError(f"{path} went away while it was being read: {error.strerror}.") from None
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
