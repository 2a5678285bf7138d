"""One side of one corpus, as batches read it."""

import numpy as np

from seqdm.prepared.corpus import PreparedCorpus


class Values:
    """Many rows' values end to end: (tokens,), or (tokens, factors)."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._windows: dict[int, np.ndarray] = {}

    def stretches(self, starts: np.ndarray, width: int, *, inside: bool) -> np.ndarray:
        """(rows, width), from each start on. `inside` says that none passes either end."""
        array = self.array
        if inside:
            if width not in self._windows:
                # Every stretch as one opaque item, so that a row is one copy. It halves the time.
                count, size = len(array) - width + 1, array.itemsize
                self._windows[width] = np.ndarray((count,), f"V{width * size}", array, 0, (size,))
            return self._windows[width][starts].view(array.dtype).reshape(-1, width)
        if not len(array):
            return np.zeros((len(starts), width, *array.shape[1:]), array.dtype)
        return array.take(starts[:, None] + np.arange(width), axis=0, mode="clip")


class StoredSide:
    """A side that is not read has only its special ids."""

    def __init__(self, corpus: PreparedCorpus, side: str, factor_count: int) -> None:
        store, frame = corpus.store, corpus.frame
        self.head, self.tail, self.extra = frame.heads[side], frame.tails[side], frame.extra(side)
        self._corpus, self._side = corpus, side
        ids = labels = np.zeros(0, np.uint32)
        if side in store.sides:
            ids = store[f"{side}.ids"]
            labels = store[f"{side}.factors"] if factor_count else labels
        self.ids, self.factors = Values(ids), Values(labels.reshape(-1, factor_count or 1))

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each row would start if its head were stored too, and the columns that it takes."""
        starts, sizes = self._corpus.spans(self._side, rows)
        return starts - len(self.head), sizes + self.extra
