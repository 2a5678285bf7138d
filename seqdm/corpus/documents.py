"""Tell each line's document. `joining.py` and `context.py` go by it."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.hashing import hash_texts

_AROUND_ID = " \t\r\xa0\ufeff"  # files that were concatenated keep their byte-order marks
_LEAST_TO_DOUBT = 20  # lines


def with_documents(chunks: Iterable[Chunk], corpus: SplitCorpus) -> Iterator[Chunk]:
    """Turn the column of ids into `Chunk.documents`. Without one, all lines are one document."""
    if not corpus.documents:
        yield from (replace(chunk, documents=np.zeros(len(chunk), np.uint64)) for chunk in chunks)
        return
    for _, of_file in groupby(chunks, lambda chunk: chunk.file):
        yield from _with_ids(of_file, corpus)


def _with_ids(chunks: Iterable[Chunk], corpus: SplitCorpus) -> Iterator[Chunk]:
    """The chunks of one file, since each may number its documents afresh."""
    [key], order, last = corpus.document_ids, _Order(), np.zeros(1, np.uint64)
    lines = 0
    for chunk in chunks:
        ids = pc.utf8_trim(chunk.columns.pop(key), _AROUND_ID)
        has_id = ~is_blank(ids)
        has_text = ~np.all([is_blank(chunk.columns[side]) for side in corpus.langs], axis=0)
        if chunk.malformed is not None:
            has_text &= ~chunk.malformed
        if len(rows := np.flatnonzero(has_text & ~has_id)):
            raise SeqdmError(
                f"{chunk.place(rows[0])} has no document id in {corpus.documents}. Give every "
                "line with text the id of its document."
            )
        # A blank line without an id stays with the document before it.
        known = np.concatenate([last, hash_texts(ids)[has_id]])
        chunk.documents = known[has_id.cumsum()]
        order.note(chunk, np.flatnonzero(has_id)[known[1:] != known[:-1]])
        last, lines = known[-1:], lines + len(chunk)
        yield chunk
    order.check()
    if order.count == lines > _LEAST_TO_DOUBT and (corpus.join or corpus.context):
        warnings.warn(
            f"Every line has another id in {corpus.documents}, so `join` and `context` do nothing. "
            "Give the document's id alone, without the line's number.",
            stacklevel=2,
        )


class _Order:
    """Refuses a file in which a document's lines do not stand together."""

    def __init__(self) -> None:
        self._file_name = ""
        self._documents: list[np.ndarray] = []
        self._lines: list[np.ndarray] = []

    def note(self, chunk: Chunk, starts: np.ndarray) -> None:
        """`starts` has the rows at which another document begins."""
        self._file_name = chunk.file_name
        assert chunk.documents is not None
        self._documents.append(chunk.documents[starts])
        self._lines.append(chunk.lines[starts])

    @property
    def count(self) -> int:
        return sum(map(len, self._documents))

    def check(self) -> None:
        documents, lines = np.concatenate(self._documents), np.concatenate(self._lines)
        _, firsts, places = np.unique(documents, return_index=True, return_inverse=True)
        if len(again := np.flatnonzero(firsts[places] != np.arange(len(lines)))):
            raise SeqdmError(
                f"{self._file_name}, line {lines[again[0]]} goes back to the document that began "
                f"at line {lines[firsts[places[again[0]]]]}. Put each document's lines together "
                "and in their order, or give the two documents different ids."
            )


def places_in_runs(begins: np.ndarray) -> np.ndarray:
    """Each row's 0-based place in its run. `begins` is True where a run does, as at row 0."""
    rows = np.arange(len(begins))
    return rows - np.maximum.accumulate(np.where(begins, rows, 0))


def document_begins(documents: np.ndarray) -> np.ndarray:
    """True for the first row, and for each whose document is not that of the row before."""
    begins = np.ones(len(documents), bool)
    begins[1:] = documents[1:] != documents[:-1]
    return begins
