"""One side of a batch's pairs, between its special ids."""

from functools import cache

import numpy as np

from seqdm.batches.pairs import Pairs
from seqdm.tokenization.factors import FRAME

_TABLE_WIDTH = 256


@cache
def _masks(width: int) -> np.ndarray:
    return np.arange(width) >= np.arange(width + 1)[:, None]


def from_column(columns: np.ndarray, width: int) -> np.ndarray:
    """(rows, width), True from each row's column on."""
    if width <= _TABLE_WIDTH:  # copying rows is several times quicker than comparing
        return _masks(width).take(columns, axis=0, mode="clip")
    return np.arange(width) >= columns[:, None]


def joined(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


class Framed:
    def __init__(self, groups: list[Pairs], side: str) -> None:
        self._groups, self._side = groups, side
        # The columns that each row takes.
        self.lengths = lengths = joined(
            [pairs.columns[side].lengths + pairs.frame.sides[side][2] for pairs in groups]
        )
        # Several times quicker than min() and max() on an array this small.
        self.shortest: int = lengths.item(lengths.argmin())
        self.longest: int = lengths.item(lengths.argmax())

    def padding(self, width: int) -> np.ndarray:
        if self.shortest == width:
            return np.zeros((len(self.lengths), width), bool)
        return from_column(self.lengths, width)

    def ids(self, width: int, at: np.ndarray | None = None) -> np.ndarray:
        """Head, tokens and tail, from each row's column `at` on. Other cells hold anything."""
        blocks, done = [], 0
        for pairs in self._groups:
            tokens, (head, tail, extra) = pairs.columns[self._side], pairs.frame.sides[self._side]
            count = len(tokens.starts)
            start = 0 if at is None else at[done : done + count]
            first = start + len(head)
            ids = tokens.padded(width, first)
            # In a large sorted corpus, most batches have rows of one length.
            sizes = self.longest - extra if self.shortest == self.longest else tokens.lengths
            _mark(ids, head, start)
            _mark(ids, tail, first + sizes)
            blocks.append(ids)
            done += count
        return joined(blocks)

    def factors(self, width: int) -> np.ndarray:
        """(rows, width, factors), in step with `ids`."""
        blocks = []
        for pairs in self._groups:
            stored, skip = (
                pairs.columns[self._side + ".factors"],
                len(pairs.frame.heads[self._side]),
            )
            labels, token = stored.padded(width, skip).astype(np.int64), np.arange(width) - skip
            labels[(token < 0) | (token >= stored.lengths[:, None])] = FRAME
            blocks.append(labels)
        return joined(blocks)


def _mark(ids: np.ndarray, tokens: list[int], columns: int | np.ndarray) -> None:
    """Write the tokens from that column on, or from each row's."""
    if tokens:
        rows = slice(None) if isinstance(columns, int) else np.arange(len(ids))
        ids[rows, columns] = tokens[0]
        for step in range(1, len(tokens)):
            ids[rows, columns + step] = tokens[step]
