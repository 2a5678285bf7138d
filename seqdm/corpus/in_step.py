"""Check that the tables of a corpus's sides are in step, where their ids or blank rows tell."""

import numpy as np
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.columns import ROW_ID
from seqdm.errors import SeqdmError
from seqdm.hashing import hash_texts


class InStep:
    """Compares two files, whose rows it is given a chunk at a time."""

    def __init__(self, first: str, second: str) -> None:
        self._names = first, second
        self._has_ids = False
        self._other_ids = ""  # where the ids first differ
        self._hashes: list[np.ndarray] = []  # for each chunk (2, rows), of both files' ids
        self._skipped = np.zeros(2, np.int64)
        self._gaps: list[int] = []  # between the two lines of the first pair, and of the latest
        self._parting_line = 0  # where that gap first changes

    def note(self, first: Chunk, second: Chunk) -> None:
        """The two chunks hold the same rows."""
        if ROW_ID in first.columns and ROW_ID in second.columns:
            self._note_ids(first, second)
        self._skipped += first.skipped, second.skipped
        gaps = first.lines - second.lines
        self._gaps = [self._gaps[0] if self._gaps else gaps[0], gaps[-1]]
        if not self._parting_line and len(rows := np.flatnonzero(gaps != self._gaps[0])):
            self._parting_line = min(first.lines[rows[0]], second.lines[rows[0]])

    def check(self) -> None:
        # Ids such as `de-1` and `en-1`, which the files do not share, tell nothing.
        if self._other_ids and np.isin(*np.hstack(self._hashes)).mean() > 0.5:
            raise SeqdmError(
                f"The files are not aligned: {self._other_ids}. Sort both alike. If the ids do "
                "not matter, set Corpus(source_column=..., target_column=...)."
            )
        if self._has_ids and not self._other_ids:
            return
        # Two files that are blank in different places may each lack a text there.
        if self._skipped.all() and self._parting_line and self._gaps[1] in (0, self._gaps[0]):
            raise SeqdmError(
                f"{' and '.join(self._names)} have blank lines in different places, from line "
                f"{self._parting_line} on. Write an empty text where one is missing, or "
                "remove the blank lines."
            )

    def _note_ids(self, *parts: Chunk) -> None:
        self._has_ids, ids = True, [part.columns[ROW_ID] for part in parts]
        if not self._other_ids and (row := pc.index(pc.not_equal(*ids), True).as_py()) >= 0:
            self._other_ids = ", and ".join(
                f"{name}, line {part.lines[row]} has the id {own[row].as_py()[:40]!r}"
                for name, part, own in zip(self._names, parts, ids, strict=True)
            )
        self._hashes.append(np.stack([hash_texts(own.fill_null("")) for own in ids]))
