"""Pairs as ragged ids: the stage between a store and a padded batch."""

from typing import NamedTuple

import numpy as np

from seqdm.corpus.options import SIDES
from seqdm.prepared.framing import Frame
from seqdm.prepared.store import Store


class Ragged(NamedTuple):
    """Row i is `values[starts[i] :][: lengths[i]]`. Nothing is copied until it is padded."""

    values: np.ndarray  # (tokens,), or (tokens, factors)
    starts: np.ndarray
    lengths: np.ndarray

    def padded(self, width: int, at: int | np.ndarray) -> np.ndarray:
        """(rows, width), with each row's values from column `at` on. Other cells hold anything."""
        values, starts = self.values, self.starts - at
        count = len(values) - width + 1
        # Read as unsigned, a start before the first value is the largest of all.
        if values.ndim == 1 and 0 <= starts.item(starts.view(np.uint64).argmax()) < count:
            # Touching both ends first lets the processor wait for all rows' memory at once.
            values.take(starts)
            values[width - 1 :].take(starts)
            # Every stretch of that width as one opaque item: a row then costs a single copy,
            # which halves the time of a batch.
            size = values.itemsize
            windows = np.ndarray((count,), f"V{width * size}", values, 0, (size,))
            return windows[starts].view(values.dtype).reshape(-1, width)
        if not len(values):
            return np.zeros((len(starts), width, *values.shape[1:]), values.dtype)
        return values.take(starts[:, None] + np.arange(width), axis=0, mode="clip")


class Pairs(NamedTuple):
    """Some pairs of one corpus, without special tokens."""

    corpus_id: int
    indices: np.ndarray
    # "source" and "target", which is empty for a side that is not read, and any "SIDE.factors".
    columns: dict[str, Ragged]
    frame: Frame


class Gatherer:
    """Picks Pairs out of one corpus's store."""

    def __init__(
        self,
        corpus_id: int,
        store: Store,
        frame: Frame,
        room: dict[str, int] | None,
        factor_counts: dict[str, int],
    ) -> None:
        self._corpus_id, self._store, self._frame = corpus_id, store, frame
        self._room, self._factor_counts = room, factor_counts

    def gather(self, rows: np.ndarray) -> Pairs:
        store, columns = self._store, {}
        for side in SIDES:
            if side in store.sides:
                offsets = store[side + ".offsets"]
                ids, starts = store[side + ".ids"], offsets.take(rows)
                lengths = offsets[1:].take(rows) - starts
                if self._room:
                    lengths = np.minimum(lengths, self._room[side])
            else:
                ids, (starts, lengths) = np.zeros(0, np.uint32), np.zeros((2, len(rows)), np.int64)
            columns[side] = Ragged(ids, starts, lengths)
            if count := self._factor_counts[side]:
                labels = store[side + ".factors"] if side in store.sides else ids
                columns[side + ".factors"] = Ragged(labels.reshape(-1, count), starts, lengths)
        return Pairs(self._corpus_id, store.numbers(rows), columns, self._frame)
