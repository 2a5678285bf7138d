"""One side of a batch's pairs, between its special ids."""

from functools import cache
from typing import NamedTuple

import numpy as np

from seqdm.batches.stored import StoredSide
from seqdm.tokenization.factors import FRAME

_TABLE_WIDTH = 256


def from_column(columns: np.ndarray, width: int) -> np.ndarray:
    """(rows, width), True from each row's column on."""
    return _mask(np.greater_equal, columns, width)


def before_column(columns: np.ndarray, width: int) -> np.ndarray:
    return _mask(np.less, columns, width)


def _mask(compare: np.ufunc, columns: np.ndarray, width: int) -> np.ndarray:
    if width <= _TABLE_WIDTH:  # copying rows is several times quicker than comparing
        return _table(compare, width).take(columns, axis=0, mode="clip")
    return compare(np.arange(width), columns[:, None])


@cache
def _table(compare: np.ufunc, width: int) -> np.ndarray:
    return compare(np.arange(width), np.arange(width + 1)[:, None])


class Framed(NamedTuple):
    """Nothing is copied until it is padded."""

    groups: list[tuple[StoredSide, slice]]  # each corpus that has any of the rows, and which
    frames: list[tuple[StoredSide, slice]]  # the same, or one for all if their special ids agree
    starts: np.ndarray  # of each row in its corpus's ids, as if its head were stored too
    lengths: np.ndarray  # the columns that each row takes
    shortest: int
    longest: int
    margin: int  # no start is nearer than this to either end of its corpus's ids

    def padding(self, width: int) -> np.ndarray:
        if self.shortest == width:
            return np.zeros((len(self.lengths), width), bool)
        return from_column(self.lengths, width)

    def ids(self, width: int, at: np.ndarray | None = None) -> np.ndarray:
        """Head, tokens and tail, from each row's column `at` on. Other cells hold anything."""
        starts, inside = self.starts if at is None else self.starts - at, width <= self.margin
        if len(self.groups) == 1:
            ids = self.groups[0][0].ids.stretches(starts, width, inside=inside)
        else:
            ids = np.concatenate(
                [
                    side.ids.stretches(starts[rows], width, inside=inside)
                    for side, rows in self.groups
                ]
            )
        for side, rows in self.frames:
            first = 0 if at is None else at[rows]
            # In a large sorted corpus, most batches have rows of one length.
            lengths = self.longest if self.shortest == self.longest else self.lengths[rows]
            _mark(ids[rows], side.head, first)
            _mark(ids[rows], side.tail, first + (len(side.head) - side.extra + lengths))
        return ids

    def factors(self, width: int) -> np.ndarray:
        """(rows, width, factors), in step with `ids`."""
        blocks = []
        for side, rows in self.groups:
            labels = side.factors.stretches(self.starts[rows], width, inside=False).astype(np.int64)
            token = np.arange(width) - len(side.head)
            labels[(token < 0) | (token >= self.lengths[rows, None] - side.extra)] = FRAME
            blocks.append(labels)
        return np.concatenate(blocks)


def _mark(ids: np.ndarray, tokens: list[int], columns: int | np.ndarray) -> None:
    """Write the tokens from that column on, or from each row's."""
    if tokens:
        rows = slice(None) if isinstance(columns, int) else np.arange(len(ids))
        ids[rows, columns] = tokens[0]
        for step in range(1, len(tokens)):
            ids[rows, columns + step] = tokens[step]
