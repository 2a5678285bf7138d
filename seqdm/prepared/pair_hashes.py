"""Tell equal pairs by the hashes of their own texts."""

from collections.abc import Sequence

import numpy as np

from seqdm.cache.sharing import Sharing
from seqdm.hashing import scramble
from seqdm.prepared.store import Store

Picked = slice | np.ndarray  # some rows of a store


def side_hashes(store: Store, rows: Picked) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of the sources and of the targets. One-sided text counts as both."""
    return store[f"{store.sides[0]}.hashes"][rows], store[f"{store.sides[-1]}.hashes"][rows]


def pair_keys(store: Store, rows: Picked) -> np.ndarray:
    """64 bits for each pair: enough to find suspects, which both sides' hashes then confirm."""
    first, second = side_hashes(store, rows)
    return first + second * np.uint64(0x9E3779B97F4A7C16)


def is_copy(store: Store, block: slice) -> np.ndarray:
    if len(store.sides) < 2:
        return np.zeros(block.stop - block.start, bool)
    first, second = side_hashes(store, block)
    return (first == second) & (store["flags"][block] == 0)


def hold_out(store: Store, share: float, seed: int) -> np.ndarray:
    """A seeded share of the usable rows. Copies of a pair, even reversed ones, go with it."""
    sharing = Sharing([store.checksum, share, seed], len(store))
    return sharing.array("held out", lambda: _lowest_share(store, share, seed))


def _lowest_share(store: Store, share: float, seed: int) -> np.ndarray:
    usable = store["flags"] == 0
    if not usable.any():
        return np.zeros(0, np.int64)
    priority = np.empty(len(store), np.uint64)
    for block in store.blocks():
        first, second = side_hashes(store, block)
        priority[block] = scramble(first + second, seed)
    count = max(1, round(share * usable.sum()))
    highest = np.partition(priority[usable], count - 1)[count - 1]
    return np.flatnonzero(usable & (priority <= highest))


class PairSet:
    """A set of some rows of some stores, which can be asked about a whole block at once."""

    _BITS = np.uint64(22)

    def __init__(self, parts: Sequence[tuple[Store, Picked]]) -> None:
        self._pairs: set[tuple[int, int]] = set()
        self._maybe = np.zeros(1 << int(self._BITS), bool)
        for store, rows in parts:
            self._pairs.update(self._exact(store, rows))
            self._maybe[self._slots(store, rows)] = True

    def contains(self, store: Store, block: slice) -> np.ndarray:
        if not self._pairs:
            return np.zeros(block.stop - block.start, bool)
        found = self._maybe[self._slots(store, block)]
        rows = np.flatnonzero(found)
        found[rows] = [pair in self._pairs for pair in self._exact(store, rows + block.start)]
        return found

    def _slots(self, store: Store, rows: Picked) -> np.ndarray:
        return (pair_keys(store, rows) >> (np.uint64(64) - self._BITS)).view(np.int64)

    @staticmethod
    def _exact(store: Store, rows: Picked) -> list[tuple[int, int]]:
        first, second = side_hashes(store, rows)
        return list(zip(first.tolist(), second.tolist(), strict=True))
