"""Tell equal pairs by their texts' hashes: to hold them out, to find overlap, to deduplicate."""

from collections.abc import Sequence

import numpy as np

from seqdm.hashing import scramble
from seqdm.prepared.corpus import KEPT
from seqdm.prepared.store import Store
from seqdm.sharing import Sharing


def hold_out(store: Store, share: float, seed: int) -> np.ndarray:
    """A seeded share of the usable pairs. Copies of a pair, even reversed, go with it."""
    sharing = Sharing([store.checksum, share, seed], len(store))
    return sharing.array("held out", lambda: _lowest_share(store, share, seed))


def _lowest_share(store: Store, share: float, seed: int) -> np.ndarray:
    usable = store["flags"] == 0
    priority = np.empty(len(store), np.uint64)
    for block in store.blocks():
        first, second = _hashes(store, block)
        priority[block] = scramble(first + second, seed)
    if not usable.any():
        return np.zeros(0, np.int64)
    count = max(1, round(share * usable.sum()))
    return np.flatnonzero(
        usable & (priority <= np.partition(priority[usable], count - 1)[count - 1])
    )


def is_copy(store: Store, block: slice) -> np.ndarray:
    first, second = _hashes(store, block)
    return (first == second) & (store["flags"][block] == 0) & (len(store.sides) == 2)


def _hashes(store: Store, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return store[f"{store.sides[0]}.hashes"][rows], store[f"{store.sides[-1]}.hashes"][rows]


def _keys(store: Store, rows: slice | np.ndarray) -> np.ndarray:
    """64 bits a pair: enough to find suspects, which both sides' hashes then confirm."""
    first, second = _hashes(store, rows)
    return first + second * np.uint64(0x9E3779B97F4A7C16)


class PairSet:
    _BITS = np.uint64(22)

    def __init__(self, parts: Sequence[tuple[Store, slice | np.ndarray]]) -> None:
        """Of these rows of these stores."""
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

    def _slots(self, store: Store, rows: slice | np.ndarray) -> np.ndarray:
        return (_keys(store, rows) >> (np.uint64(64) - self._BITS)).view(np.int64)

    @staticmethod
    def _exact(store: Store, rows: slice | np.ndarray) -> list[tuple[int, int]]:
        first, second = _hashes(store, rows)
        return list(zip(first.tolist(), second.tolist(), strict=True))


def mark_duplicates(group: list[tuple[Store, np.ndarray]], reason: int) -> None:
    """In each store's reasons, mark the kept pairs that equal an earlier one of the group."""
    keys, filled = np.empty(sum(len(store) for store, _ in group), np.uint64), 0
    for store, reasons in group:
        for block in store.blocks():
            kept = _keys(store, block)[reasons[block] == KEPT]
            keys[filled : filled + len(kept)] = kept
            filled += len(kept)
    keys = keys[:filled]
    keys.sort()
    repeated = np.unique(keys[1:][keys[1:] == keys[:-1]])
    del keys
    if not len(repeated):
        return
    suspects, hashes = [], []
    for store, reasons in group:
        found = []
        for block in store.blocks():
            block_keys = _keys(store, block)
            nearest = repeated.take(np.searchsorted(repeated, block_keys), mode="clip")
            matching = (nearest == block_keys) & (reasons[block] == KEPT)
            found.append(np.flatnonzero(matching) + block.start)
        suspects.append(np.concatenate(found))
        hashes.append(np.stack(_hashes(store, suspects[-1])))
    both = np.concatenate(hashes, axis=1)
    order = np.lexsort(both)  # stable, so the first of equal pairs stays first
    again = np.zeros(len(order), bool)
    again[order[1:]] = (both[:, order[1:]] == both[:, order[:-1]]).all(axis=0)
    verdicts = np.split(again, np.cumsum([len(rows) for rows in suspects])[:-1])
    for (_, reasons), rows, verdict in zip(group, suspects, verdicts, strict=True):
        reasons[rows[verdict]] = reason
