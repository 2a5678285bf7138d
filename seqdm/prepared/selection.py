"""Decide which training pairs are kept, and why each of the others is not."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.hashing import scramble
from seqdm.prepared.store import EMPTY, MALFORMED, Store
from seqdm.validation import check_fields

# A pair that fails several filters counts under the first.
REASONS = ("kept", "malformed", "empty", "held_out", "too_long", "ratio", "overlap", "duplicate")
KEPT = 0


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which training pairs are kept. Empty ones never are. A change re-encodes nothing.

    Args:
        max_length: The most tokens a side, special tokens included.
        max_target_length: The target's own limit, if it differs.
        truncate: Cut a side that is too long, keeping its eos, instead of dropping the pair.
        max_ratio: Drop a pair if one side has more than this many times the other's tokens.
        deduplicate: Keep only the first of identical pairs.
        drop_overlap: Drop pairs that are also in val or test. They are counted either way.
    """

    max_length: int = 256
    max_target_length: int | None = None
    truncate: bool = False
    max_ratio: float | None = None
    deduplicate: bool = False
    drop_overlap: bool = False

    def __post_init__(self) -> None:
        check_fields(self, positive=("max_length", "max_target_length", "max_ratio"))
        if self.max_ratio is not None and self.max_ratio < 1:
            raise SeqdmError(
                f"Filters(max_ratio={self.max_ratio}) would drop every pair: it bounds the longer "
                "side over the shorter, so it must be at least 1."
            )

    def limit(self, side: str) -> int:
        return self.max_length if side == "source" else self.max_target_length or self.max_length


@dataclass
class Candidate:
    """A training corpus before selection."""

    store: Store
    room: dict[str, int]  # how many text tokens fit on each side
    prefix_tokens: int
    held_out: np.ndarray
    direction: object  # duplicates are sought among corpora that agree on this


@dataclass
class Selection:
    reasons: np.ndarray  # for each pair, an index into REASONS
    overlap: int = 0  # pairs that pass the other filters and are also in val or test
    truncated: int = 0
    counts: dict[str, int] = field(default_factory=dict)


def select(candidates: list[Candidate], filters: Filters, unseen: list[Store]) -> list[Selection]:
    protected = _PairSet(unseen)
    selections = [_filter(candidate, filters, protected) for candidate in candidates]
    if filters.deduplicate:
        groups = defaultdict(list)
        for candidate, selection in zip(candidates, selections, strict=True):
            groups[candidate.direction].append((candidate.store, selection.reasons))
        for group in groups.values():
            _mark_duplicates(group)
    for candidate, selection in zip(candidates, selections, strict=True):
        counts = np.zeros(len(REASONS), np.int64)
        for block in candidate.store.blocks():
            reasons = selection.reasons[block]
            counts += np.bincount(reasons, minlength=len(REASONS))
            if filters.truncate:
                selection.truncated += int((_too_long(candidate, block) & (reasons == KEPT)).sum())
        selection.counts = dict(zip(REASONS, counts.tolist(), strict=True))
    return selections


def hold_out(store: Store, share: float, seed: int) -> np.ndarray:
    """A seeded share of the usable pairs. Copies of a pair, even reversed, go with it."""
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


def _filter(candidate: Candidate, filters: Filters, protected: "_PairSet") -> Selection:
    store = candidate.store
    selection = Selection(np.zeros(len(store), np.uint8))
    selection.reasons[candidate.held_out] = REASONS.index("held_out")
    for block in store.blocks():
        reasons, flags = selection.reasons[block], store["flags"][block]
        _mark(reasons, flags == MALFORMED, "malformed")
        _mark(reasons, flags == EMPTY, "empty")
        if not filters.truncate:
            _mark(reasons, _too_long(candidate, block), "too_long")
        if filters.max_ratio is not None:
            source = np.maximum(store.lengths("source", block) - candidate.prefix_tokens, 1)
            target = store.lengths("target", block)
            skewed = np.maximum(source, target) > filters.max_ratio * np.minimum(source, target)
            _mark(reasons, skewed, "ratio")
        overlap = protected.contains(store, block) & (reasons == KEPT)
        selection.overlap += int(overlap.sum())
        if filters.drop_overlap:
            _mark(reasons, overlap, "overlap")
    return selection


def _mark(reasons: np.ndarray, failing: np.ndarray, reason: str) -> None:
    reasons[failing & (reasons == KEPT)] = REASONS.index(reason)


def _too_long(candidate: Candidate, block: slice) -> np.ndarray:
    store = candidate.store
    return np.any([store.lengths(side, block) > candidate.room[side] for side in store.sides], 0)


def _hashes(store: Store, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return store[f"{store.sides[0]}.hashes"][rows], store[f"{store.sides[-1]}.hashes"][rows]


def _keys(store: Store, rows: slice | np.ndarray) -> np.ndarray:
    """64 bits a pair: enough to find suspects, which both sides' hashes then confirm."""
    first, second = _hashes(store, rows)
    return first + second * np.uint64(0x9E3779B97F4A7C16)


class _PairSet:
    _BITS = np.uint64(22)

    def __init__(self, stores: list[Store]) -> None:
        self._pairs: set[tuple[int, int]] = set()
        self._maybe = np.zeros(1 << int(self._BITS), bool)
        for store in stores:
            self._pairs.update(self._exact(store, slice(None)))
            self._maybe[self._slots(store, slice(None))] = True

    def contains(self, store: Store, block: slice) -> np.ndarray:
        if not self._pairs:
            return np.zeros(block.stop - block.start, bool)
        found = self._maybe[self._slots(store, block)]
        rows = np.flatnonzero(found)
        found[rows] = [pair in self._pairs for pair in self._exact(store, rows + block.start)]
        return found

    def _slots(self, store: Store, rows: slice) -> np.ndarray:
        return (_keys(store, rows) >> (np.uint64(64) - self._BITS)).view(np.int64)

    @staticmethod
    def _exact(store: Store, rows: slice | np.ndarray) -> list[tuple[int, int]]:
        first, second = _hashes(store, rows)
        return list(zip(first.tolist(), second.tolist(), strict=True))


def _mark_duplicates(group: list[tuple[Store, np.ndarray]]) -> None:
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
        reasons[rows[verdict]] = REASONS.index("duplicate")
