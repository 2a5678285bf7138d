"""Copy many pairs' tokens out of a store at once, and frame them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqdm.batching.framing import Frame
from seqdm.prepared.store import Store
from seqdm.tokenization.factors import FRAME


@dataclass(frozen=True)
class Part:
    """One corpus as it is served."""

    store: Store
    frame: Frame
    room: dict[str, int] | None = None  # the most text tokens a side, where pairs are truncated

    def tokens(self, side: str, block: slice) -> np.ndarray:
        counts = self.store.lengths(side, block)
        return counts if self.room is None else np.minimum(counts, self.room[side])


class Column:
    """One side of one corpus, with all that is the same for every batch looked up once."""

    def __init__(self, part: Part, side: str) -> None:
        self.store, self.side, self.present = part.store, side, side in part.store.sides
        self.head, self.tail = part.frame.heads[side], part.frame.tails[side]
        self.extra = part.frame.extra(side)
        self.room = part.room and part.room[side]
        self.ids = np.zeros(0, np.uint32)
        if self.present:
            self.ids, offsets = self.store[f"{side}.ids"], self.store[f"{side}.offsets"]
            self.starts, self.stops = offsets[:-1], offsets[1:]
        self._windows: dict[int, np.ndarray] = {}

    def windows(self, starts: np.ndarray, width: int) -> np.ndarray:
        """`width` ids from each start. Cells beyond the store's ends hold any id."""
        if width not in self._windows:
            # Every stretch of that width as one opaque item, so that a row costs a single copy.
            size, count = self.ids.itemsize, max(len(self.ids) - width + 1, 0)
            self._windows[width] = np.ndarray((count,), f"V{width * size}", self.ids, 0, (size,))
        windows = self._windows[width]
        # Read as unsigned, a start before the store's first id is the largest of all.
        if 0 <= starts.item(starts.view(np.uint64).argmax()) < len(windows):
            # Touching both ends first lets the processor wait for all rows' memory at once.
            self.ids.take(starts)
            self.ids[width - 1 :].take(starts)
            return windows[starts].view(self.ids.dtype).reshape(-1, width)
        return _clipped(self.ids, starts, width)


class Rows:
    """One side of some pairs of one corpus."""

    def __init__(self, column: Column, rows: np.ndarray, length: int = 0) -> None:
        """`length` is the columns that every row takes, if the plan knows them to be equal."""
        self.column, self._rows = column, rows
        self.starts = column.starts.take(rows) if column.present else np.zeros_like(rows)
        self.shortest = self.longest = length
        if not length:
            # Several times quicker than min() and max() on an array this small.
            self.shortest = self.tokens.item(self.tokens.argmin()) + column.extra
            self.longest = self.tokens.item(self.tokens.argmax()) + column.extra

    @cached_property
    def tokens(self) -> np.ndarray:
        column = self.column
        counts = column.stops.take(self._rows) - self.starts if column.present else self.starts
        return np.minimum(counts, column.room) if column.room else counts

    @property
    def lengths(self) -> np.ndarray:
        return self.tokens + self.column.extra

    def padding(self, width: int) -> np.ndarray:
        if self.shortest == width:
            return np.zeros((len(self.starts), width), bool)
        return np.arange(width, dtype=np.int32) >= self.lengths.astype(np.int32)[:, None]

    def ids(self, width: int, at: np.ndarray | None = None) -> np.ndarray:
        """Head, tokens and tail, from column 0 or `at` on. Other cells hold neighbours' ids."""
        head, tail = self.column.head, self.column.tail
        if at is None and self.shortest == self.longest:
            # In a large sorted corpus, most batches have rows of one length.
            ids = self.column.windows(self.starts - len(head), width)
            for step, token in enumerate(head):
                ids[:, step] = token
            for step, token in enumerate(tail, self.longest - self.column.extra + len(head)):
                ids[:, step] = token
            return ids
        first = 0 if at is None else at
        ids = self.column.windows(self.starts - (first + len(head)), width)
        rows = np.arange(len(ids))
        for step, token in enumerate(head):
            ids[rows, first + step] = token
        for step, token in enumerate(tail, len(head)):
            ids[rows, self.tokens + (first + step)] = token
        return ids

    def factors(self, width: int, count: int) -> np.ndarray:
        column, skip = self.column, len(self.column.head)
        stored = column.store[f"{column.side}.factors"] if column.present else column.ids
        labels = _clipped(stored.reshape(-1, count), self.starts - skip, width).astype(np.int64)
        token = np.arange(width) - skip
        labels[(token < 0) | (token >= self.tokens[:, None])] = FRAME
        return labels


def _clipped(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    if not len(values):
        return np.zeros((len(starts), width, *values.shape[1:]), values.dtype)
    return values.take(starts[:, None] + np.arange(width), axis=0, mode="clip")
