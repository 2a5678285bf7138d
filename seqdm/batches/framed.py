"""One side of some Pairs, between its special ids."""

from functools import cache

import numpy as np

from seqdm.batches.pairs import Pairs
from seqdm.tokenization.factors import FRAME

_TABLE_WIDTH = 256


@cache
def _masks(width: int) -> np.ndarray:
    """Row n is True from column n on. Copying rows is several times quicker than comparing."""
    return np.arange(width) >= np.arange(width + 1)[:, None]


class Framed:
    def __init__(self, pairs: Pairs, side: str) -> None:
        self._pairs, self._side, self._tokens = pairs, side, pairs.columns[side]
        self._head, self._tail, self._extra = pairs.frame.sides[side]
        counts = self._tokens.lengths
        # Several times quicker than min() and max() on an array this small.
        self.shortest = counts.item(counts.argmin()) + self._extra
        self.longest = counts.item(counts.argmax()) + self._extra

    @property
    def lengths(self) -> np.ndarray:
        """The columns that each row takes."""
        return self._tokens.lengths + self._extra

    def padding(self, width: int) -> np.ndarray:
        if self.shortest == width:
            return np.zeros((len(self._tokens.starts), width), bool)
        if width <= _TABLE_WIDTH:
            return _masks(width).take(self.lengths, axis=0)
        return np.arange(width) >= self.lengths[:, None]

    def ids(self, width: int, at: int | np.ndarray = 0) -> np.ndarray:
        """Head, tokens and tail, from column `at` on. Other cells hold anything."""
        first = at + len(self._head)
        ids = self._tokens.padded(width, first)
        rows: slice | np.ndarray
        ends: int | np.ndarray
        if self.shortest == self.longest and isinstance(first, int):
            # In a large sorted corpus, most batches have rows of one length.
            rows, ends = slice(None), first + self.longest - self._extra
        else:
            rows, ends = np.arange(len(ids)), first + self._tokens.lengths
        for step, token in enumerate(self._head):
            ids[rows, at + step] = token
        for step, token in enumerate(self._tail):
            ids[rows, ends + step] = token
        return ids

    def factors(self, width: int) -> np.ndarray:
        """(rows, width, factors), in step with `ids`."""
        stored, skip = self._pairs.columns[self._side + ".factors"], len(self._head)
        labels, token = stored.padded(width, skip).astype(np.int64), np.arange(width) - skip
        labels[(token < 0) | (token >= stored.lengths[:, None])] = FRAME
        return labels
