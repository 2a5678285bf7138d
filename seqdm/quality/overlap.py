"""Tell equal pairs by the hashes of their texts, and find the val and test pairs in train."""

from collections.abc import Sequence

import numpy as np

from seqdm.encode.corpus import KEPT, EncodedCorpus
from seqdm.encode.store import Store
from seqdm.quality.finding import Finding, Findings, share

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


def find_overlap(train: list[EncodedCorpus], scored: list[EncodedCorpus]) -> Findings:
    parts = []
    for corpus in train:
        assert corpus.selection is not None
        rows = corpus.selection.overlapping
        parts.append((corpus.store, rows[corpus.selection.reasons[rows] == KEPT]))
    trained, found = PairSet(parts), []
    # Training on the evaluation pairs and no others is a deliberate check that a model can learn.
    deliberate = sum(len(rows) for _, rows in parts) == sum(one.kept_count for one in train)
    for corpus in scored:
        if len(rows := np.flatnonzero(trained.contains(corpus.store, slice(0, len(corpus))))):
            things = f"{corpus.spec.split} pairs"
            finding = Finding.of_rows(
                rows,
                kind="overlap",
                what=f"{share(len(rows), len(corpus), things)} also occur in training.",
                remedy="Scores on them are too high. Filters(drop_overlap=True) drops them from "
                "training.",
                serious=len(rows) > 0.01 * len(corpus) and not deliberate,
            )
            found.append((corpus, finding))
    return found
