"""Pairs as ragged ids: the stage between a store and a padded batch."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seqdm.corpus.options import SIDES
from seqdm.prepared.framing import Frame
from seqdm.prepared.store import Store


class Values:
    """Many rows' values end to end: (tokens,), or (tokens, factors)."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._windows: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def stretches(self, starts: np.ndarray, width: int) -> np.ndarray:
        """(rows, width), from each start on. Cells beyond either end hold anything."""
        array = self.array
        windows, lasts = self._windows.get(width) or self._make_windows(width)
        # Read as unsigned, a start before the first value is the largest of all.
        if 0 <= starts.item(starts.view(np.uint64).argmax()) < len(windows):
            # Touching both ends first lets the processor wait for all rows' memory at once.
            array.take(starts)
            lasts.take(starts)
            return windows[starts].view(array.dtype).reshape(-1, width)
        if not len(array):
            return np.zeros((len(starts), width, *array.shape[1:]), array.dtype)
        return array.take(starts[:, None] + np.arange(width), axis=0, mode="clip")

    def _make_windows(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Every stretch as one opaque item, so that a row is one copy. It halves a batch's time."""
        array, size = self.array, self.array.itemsize
        count = max(len(array) - width + 1, 0) if array.ndim == 1 else 0
        windows = np.ndarray((count,), f"V{width * size}", array, 0, (size,))
        return self._windows.setdefault(width, (windows, array[width - 1 :]))


class Ragged(NamedTuple):
    """Row i is `lengths[i]` values from `starts[i]` on. Nothing is copied until it is padded."""

    values: Values
    starts: np.ndarray
    lengths: np.ndarray

    def padded(self, width: int, at: int | np.ndarray) -> np.ndarray:
        """(rows, width), with each row's values from column `at` on. Other cells hold anything."""
        return self.values.stretches(self.starts - at, width)


class Pairs(NamedTuple):
    """Some pairs of one corpus, without special tokens."""

    corpus_id: int
    indices: np.ndarray
    # "source" and "target", which is empty for a side that is not read, and any "SIDE.factors".
    columns: dict[str, Ragged]
    frame: Frame
    extras: np.ndarray | None  # (pairs, extra columns)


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

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the files again instead of receiving a copy.
        return {name: value for name, value in vars(self).items() if name != "_sides"}

    def gather(self, rows: np.ndarray) -> Pairs:
        columns = {}
        for side, ids, factors, starts, ends in self._sides:
            if starts is None:
                starts = lengths = np.zeros(len(rows), np.int64)
            else:
                starts = starts.take(rows)
                lengths = ends.take(rows) - starts
                if self._room and side in self._room:
                    lengths = np.minimum(lengths, self._room[side])
            columns[side] = Ragged(ids, starts, lengths)
            if factors:
                columns[side + ".factors"] = Ragged(factors, starts, lengths)
        extras = self._store.extras[rows] if "extras" in self._store else None
        return Pairs(self._corpus_id, self._store.numbers(rows), columns, self._frame, extras)

    @cached_property
    def _sides(self) -> list[tuple[str, Values, Values | None, Any, Any]]:
        """Each side's name, ids and factors, and where its pairs start and end, if it is read."""
        store, sides = self._store, []
        for side in SIDES:
            count = self._factor_counts[side]
            bounds: tuple[Any, Any] = None, None
            ids = labels = np.zeros(0, np.uint32)
            if side in store.sides:
                ids, offsets = store[f"{side}.ids"], store[f"{side}.offsets"]
                labels = store[f"{side}.factors"] if count else labels
                bounds = offsets[:-1], offsets[1:]
            factors = Values(labels.reshape(-1, count)) if count else None
            sides.append((side, Values(ids), factors, *bounds))
        return sides
