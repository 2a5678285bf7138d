"""Tell each line's document. `joining.py` and `context.py` go by it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.hashing import hash_texts


def with_documents(chunks: Iterable[Chunk], corpus: SplitCorpus) -> Iterator[Chunk]:
    """Turn the column of ids into `Chunk.documents`. Without one, all lines are one document."""
    if not corpus.documents:
        yield from (replace(chunk, documents=np.zeros(len(chunk), np.uint64)) for chunk in chunks)
        return
    [key], order, last = corpus.document_ids, _Order(), np.zeros(1, np.uint64)
    for chunk in chunks:
        ids = pc.utf8_trim_whitespace(chunk.columns.pop(key))
        has_id = ~is_blank(ids)
        has_text = ~np.all([is_blank(chunk.columns[side]) for side in corpus.langs], axis=0)
        if len(rows := np.flatnonzero(has_text & ~has_id)):
            raise SeqdmError(
                f"{chunk.place(rows[0])} has no document id in {corpus.documents}. Give every "
                "line with text the id of its document."
            )
        # A blank line without an id stays with the document before it.
        known = np.concatenate([last, hash_texts(ids)[has_id]])
        chunk.documents = known[has_id.cumsum()]
        order.note(chunk, np.flatnonzero(has_id)[known[1:] != known[:-1]])
        last = known[-1:]
        yield chunk
    order.check()


class _Order:
    """Refuses a file in which a document's lines do not stand together."""

    def __init__(self) -> None:
        self._file, self._file_name = -1, ""
        self._documents: list[np.ndarray] = []
        self._lines: list[np.ndarray] = []

    def note(self, chunk: Chunk, starts: np.ndarray) -> None:
        """`starts` has the rows at which another document begins."""
        if chunk.file != self._file:  # each file may number its documents afresh
            self.check()
            self._file, self._file_name = chunk.file, chunk.file_name
            self._documents, self._lines = [], []
        assert chunk.documents is not None
        self._documents.append(chunk.documents[starts])
        self._lines.append(chunk.lines[starts])

    def check(self) -> None:
        if not self._documents:
            return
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
