"""Share out an epoch's pairs and updates among its windows, which are planned one at a time."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqdm.plan.shapes import Shapes
from seqdm.plan.sorting import Lengths

# A window holds at most so many pairs, and about so many tokens on both sides together.
WINDOW_PAIRS, WINDOW_TOKENS = 1 << 17, 1 << 24


class Allotment(NamedTuple):
    """One window's share of an epoch."""

    number: int
    updates: range
    pairs: np.ndarray  # in rising order


def count_windows(pairs: int, tokens: float, in_order: bool) -> int:
    return max(math.ceil(pairs / WINDOW_PAIRS), math.ceil(tokens / WINDOW_TOKENS))


class Windows:
    """Which of an epoch's updates each window holds. That is the same in every epoch."""

    def __init__(self, updates: int, count: int) -> None:
        self.updates, self.count = updates, min(count, updates)
        self._starts = [updates * at // self.count for at in range(self.count + 1)]

    def updates_of(self, number: int) -> range:
        return range(self._starts[number], self._starts[number + 1])

    def holding(self, update: int) -> int:
        """The number of the window that holds an update, or `count` past the last one."""
        return bisect_right(self._starts, update) - 1


class Deal:
    """Deals an epoch's sorted pairs round its updates, so that every window has its lengths."""

    def __init__(
        self, order: np.ndarray, windows: Windows, random: np.random.RandomState, longest_first: int
    ) -> None:
        """Swap the `longest_first` longest pairs into the first window, for as many of its own."""
        self._order, self._windows = order, windows
        self._updates = windows.updates
        self._rounds = np.arange(0, len(order), self._updates)[:, None]
        self._turns = random.randint(self._updates, size=self._rounds.shape)
        self._taken = self._given = np.zeros(0, np.int64)
        if longest_first:
            first, longest = self._places(0), np.arange(len(order))[-longest_first:]
            taken, spare = np.setdiff1d(longest, first)[::-1], np.setdiff1d(first, longest)[::-1]
            self._taken, self._given = taken[: len(spare)], spare[: len(taken)]

    def allotment(self, number: int) -> Allotment:
        places = self._places(number)
        if len(self._taken):
            out, into = (self._taken, self._given) if number else (self._given, self._taken)
            places = np.concatenate([np.setdiff1d(places, out), into[np.isin(out, places)]])
        return Allotment(number, self._windows.updates_of(number), np.sort(self._order[places]))

    def _places(self, number: int) -> np.ndarray:
        updates = np.array(self._windows.updates_of(number))
        places = (self._rounds + (self._turns + updates) % self._updates).ravel()
        return places[places < len(self._order)]


class InOrder:
    """Keeps an epoch in its order: each window takes its share of the plain epoch's batches."""

    def __init__(self, order: np.ndarray, windows: Windows, batch_ends: np.ndarray) -> None:
        self._order, self._windows = order, windows
        self._bounds = np.concatenate([[0], batch_ends])

    def allotment(self, number: int) -> Allotment:
        updates = self._windows.updates_of(number)
        pairs = self._order[self._first_pair(updates.start) : self._first_pair(updates.stop)]
        return Allotment(number, updates, pairs)

    def _first_pair(self, update: int) -> int:
        """Updates may outnumber the plain batches, so one may begin inside a batch."""
        batches = len(self._bounds) - 1
        place = batches * update / self._windows.updates
        pair = int(np.interp(place, np.arange(batches + 1), self._bounds))
        # Every update must have a pair.
        return min(max(pair, update), len(self._order) - (self._windows.updates - update))


_HEADROOM = 1.02
_SAMPLE_PAIRS, _SAMPLE_TOKENS = 10_000, 2_000_000
_LEAST_PAIRS = 100  # in a sample of one corpus


class CorpusSize(NamedTuple):
    kept: int  # pairs
    quota: int  # pairs in epoch 0
    tokens: float  # the mean columns of a pair, on both sides together
    labels: float  # the mean labels of a pair


class Draw(NamedTuple):
    """A sample, and how many of an epoch's pairs it stands for."""

    ranks: dict[int, np.ndarray]  # for each corpus that is in it, which of its kept pairs
    weight: int


def draw_samples(sizes: list[CorpusSize], scheduled: bool) -> list[Draw]:
    """One sample of the epoch's mix or, since a schedule may change the mix, one of each corpus.

    Their size is bounded in pairs and in tokens, however many corpora there are.
    """
    if scheduled:
        counts = [max(_affordable(one.tokens) // len(sizes), _LEAST_PAIRS) for one in sizes]
        return [
            Draw({at: _spread(one.kept, count)}, one.quota)
            for at, (one, count) in enumerate(zip(sizes, counts, strict=True))
        ]
    quotas, kept = np.array([one.quota for one in sizes]), np.array([one.kept for one in sizes])
    total = min(_affordable(np.average([one.tokens for one in sizes], weights=quotas)), kept.sum())
    counts = np.diff(quotas.cumsum() * total // quotas.sum(), prepend=0).tolist()
    # A small corpus with a large weight is repeated, as it is in an epoch.
    ranks = {at: np.arange(count) * kept[at] // count for at, count in enumerate(counts) if count}
    return [Draw(ranks, int(quotas.sum()))]


def _affordable(tokens_a_pair: float) -> int:
    return max(min(_SAMPLE_PAIRS, int(_SAMPLE_TOKENS / tokens_a_pair)), _LEAST_PAIRS)


def _spread(size: int, count: int) -> np.ndarray:
    return np.arange(0, size, -(-size // count))


class Sample(NamedTuple):
    plain: Lengths
    changed: Lengths  # of the same pairs, or the plain ones where the filters would not keep them
    weight: int


@dataclass(frozen=True)
class Growth:
    samples: list[Sample]
    sizes: list[CorpusSize]
    scheduled: bool
    widest: int  # the most columns that the filters let any pair have

    def labels(self, shapes: Shapes) -> float:
        """How many times more labels an augmented epoch has than a plain one."""
        means = [
            [one.plain.labels.mean(), _served(one, shapes).labels.mean()] for one in self.samples
        ]
        plain, grown = np.array([one.weight for one in self.samples]) @ np.array(means)
        return float(grown / plain)

    def batches(self, shapes: Shapes) -> float:
        """How many times more batches to plan for, so that an augmented epoch seldom overflows."""
        rooms = []
        for sample in self.samples:
            plain, grown = (
                _share_of_batch(one, shapes) for one in (sample.plain, _served(sample, shapes))
            )
            error = (grown - plain).std() / len(plain) ** 0.5
            rooms.append([plain.mean(), max(plain.mean(), grown.mean()) + 4 * error])
        totals = np.array(rooms)
        if not self.scheduled:
            totals = np.array([[one.weight for one in self.samples]]) @ totals
        return float((totals[:, 1] / totals[:, 0]).max()) * _HEADROOM

    def epoch_tokens(self, shapes: Shapes) -> float:
        """About how many tokens an augmented epoch holds. Under a schedule, at the most."""
        tokens, quotas = np.array([[one.tokens, one.quota] for one in self.sizes]).T
        plain = tokens.max() * quotas.sum() if self.scheduled else tokens @ quotas
        return float(plain) * self.batches(shapes)


def _served(sample: Sample, shapes: Shapes) -> Lengths:
    """The sample's lengths as served, where a pair that outgrows the budget stays plain."""
    fits = shapes.fits(sample.changed.source, sample.changed.target, shapes.batching.max_tokens)
    return sample.changed.where(fits, sample.plain)


def _share_of_batch(lengths: Lengths, shapes: Shapes) -> np.ndarray:
    widths = np.maximum(*shapes.pad(lengths.source, lengths.target))
    return 1 / shapes.capacity(widths, shapes.batching.max_tokens)
