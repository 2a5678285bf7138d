"""Share out an epoch's pairs and updates among its windows, which are planned one at a time."""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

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
