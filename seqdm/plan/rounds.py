"""Serve a mixed epoch in rounds, so that the copies of an up-sampled pair are far apart.

Sorting a whole epoch by length would put all copies of a pair into one batch. So an epoch is cut
into rounds, which are served in order. Each has the epoch's mix, and is sorted by itself.

A round ends wherever a corpus ends a pass. If that would make too many, the rounds are even ones
that are no longer than any pass. Each corpus has the same order in every pass, so such a round
cannot hold a pair twice either.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seqdm.plan.mixing import Mixture
from seqdm.plan.sampler import PASSES, Histogram, random_stream
from seqdm.plan.shapes import Lengths, Shapes, ceil_div
from seqdm.plan.windows import WindowPairs, Windows
from seqdm.storage.shared import Arrays

# Multiples of the golden ratio, modulo 1, are spread more evenly than those of any other number.
_GOLDEN = (math.sqrt(5) - 1) / 2
# Rounds may multiply an epoch's batches by this much, and by that much for stages yet to come.
_MAX_GROWTH, _MAX_RESERVE = 3, 1.5
# Up to so many rounds are cheap if they multiply the batches by no more than this.
_CHEAP_ROUNDS, _CHEAP_GROWTH = 256, 1.05


def pass_orders(mixture: Mixture, lengths: Lengths, seed: int) -> Arrays:
    """Return each corpus's pairs in a random order, any stretch of which has its mix of lengths."""
    random, orders = random_stream(seed, PASSES, 0), {}
    for corpus_id, pairs in enumerate(mixture.corpora):
        size, shuffled = len(pairs), random.permutation(pairs)
        widths = np.maximum(lengths.source.take(shuffled), lengths.target.take(shuffled))
        by_width = shuffled.take(np.argsort(widths, kind="stable"))
        stride = round(size * _GOLDEN)
        while math.gcd(stride, size) != 1:
            stride += 1
        start = random.randint(size)
        positions = np.arange(start, start + size * stride, stride, dtype=np.int64)
        orders[str(corpus_id)] = by_width.take(positions % size)
    return orders


def plan_rounds(mixture: Mixture, histogram: Histogram, shapes: Shapes) -> tuple[int, int]:
    """Return the most rounds that any epoch may have, and the batches that they need.

    `histogram` is the bound for a whole epoch.
    """

    def batches(rounds: int) -> int:
        # Rounds differ by a few pairs, so some need a batch more than the usual one.
        return rounds * histogram.divided(rounds, shapes).count_batches(shapes) + rounds // 4

    def affordable(rounds: int, growth: float) -> int:
        while batches(rounds) > growth * batches(1):
            rounds = rounds * 9 // 10
        return rounds

    quotas, sizes = np.array(mixture.quotas), mixture.sizes
    passes = ceil_div(quotas, sizes)
    # An epoch that holds whole passes alone also ends with one.
    fewest, exact = int(passes.max()), 1 + int(passes.sum() - np.sum(quotas % sizes == 0))
    exact = max(exact, fewest)  # a paused corpus has no pass to end with
    is_cheap = exact <= _CHEAP_ROUNDS and batches(exact) <= _CHEAP_GROWTH * batches(fewest)
    rounds = affordable(exact if exact <= 2 * fewest or is_cheap else fewest, _MAX_GROWTH)
    if mixture.scheduled:  # later stages may still be changed, so the smallest corpus may fill one
        most = ceil_div(int(quotas.sum()), int(sizes.min())) + len(sizes)
        rounds = max(rounds, affordable(most, _MAX_RESERVE))
    return rounds, batches(rounds)


@dataclass(frozen=True)
class Rounds:
    """Draws any epoch's rounds. A cut is the fraction of an epoch at which one ends."""

    mixture: Mixture
    orders: list[np.ndarray]  # see `pass_orders`
    most: int  # rounds in an epoch
    batches: int  # in an epoch

    def cuts(self, epoch: int) -> np.ndarray:
        """Return the cuts between the epoch's rounds."""
        starts, quotas = self.mixture.stretches(epoch)
        sizes = self.mixture.sizes
        first_ends = sizes - starts % sizes
        ends = [
            np.arange(first_ends[index], quotas[index], sizes[index]) / quotas[index]
            for index in np.flatnonzero(first_ends < quotas)
        ]
        cuts = np.unique(np.concatenate([[], *ends]))
        if len(cuts) >= self.most:
            return np.arange(1, self.most) / self.most
        # Corpora of nearly one size end their passes nearly together, and share a cut.
        shortest = 0.25 / self.batches
        return cuts[(np.diff(cuts, prepend=0) >= shortest) & (cuts <= 1 - shortest)]

    def draw(self, epoch: int, cuts: np.ndarray) -> list[np.ndarray]:
        """Return the pair numbers of each round between these cuts. A round may be empty."""
        starts, quotas = self.mixture.stretches(epoch)
        # Each corpus rounds its share at another point, or all small ones would share a round.
        offsets = np.arange(1, len(quotas) + 1) * _GOLDEN % 1
        positions = (starts + (quotas * cut + offsets).astype(np.int64) for cut in (0, *cuts, 1))
        return [self._between(first, last) for first, last in pairwise(positions)]

    def _between(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return what each corpus has between two positions in its endless series of passes."""
        parts = [self.orders[0][:0]]
        for index in np.flatnonzero(starts < stops).tolist():
            order, start, stop = self.orders[index], starts.item(index), stops.item(index)
            for pass_start in range(start - start % len(order), stop, len(order)):
                parts.append(order[max(start - pass_start, 0) : stop - pass_start])
        return np.concatenate(parts)

    def in_order(self, epoch: int, windows: Windows) -> Arrays:
        """Return the arrays of a RoundsPartition. Each window's stretch has the epoch's mix too."""
        cuts = self.cuts(epoch)
        edges = [windows.updates_of(number).start for number in range(1, windows.count)]
        all_cuts = np.union1d(cuts, np.array(edges) / windows.updates)
        rounds = self.draw(epoch, all_cuts)
        ends = np.cumsum(list(map(len, rounds)))[:-1]
        return {"order": np.concatenate(rounds), "round_ends": ends[np.isin(all_cuts, cuts)]}


@dataclass(frozen=True)
class RoundsPartition:
    """Gives each window of an augmented epoch its stretch of the rounds."""

    order: np.ndarray  # the epoch's pair numbers, round by round
    round_ends: np.ndarray  # positions in it
    windows: Windows

    def window(self, number: int) -> WindowPairs:
        updates = self.windows.updates_of(number)
        start, stop = (
            len(self.order) * update // self.windows.updates
            for update in (updates.start, updates.stop)
        )
        positions = start + np.argsort(self.order[start:stop], kind="stable")
        rounds = np.searchsorted(self.round_ends, positions, "right")
        return WindowPairs(number, updates, self.order[positions], rounds)


def with_longest_first(order: np.ndarray, widths: np.ndarray, count: int) -> np.ndarray:
    """Return the order with its `count` widest pairs at the start, in exchange for those there."""
    longest, first = np.argsort(widths, kind="stable")[-count:], np.arange(len(order))[:count]
    leaving, arriving = np.setdiff1d(first, longest), np.setdiff1d(longest, first)
    swapped = order.copy()
    swapped[leaving], swapped[arriving] = order[arriving], order[leaving]
    return swapped
