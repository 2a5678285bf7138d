"""Serve a mixed epoch in rounds, so that the copies of an up-sampled pair are far apart.

Sorting a whole epoch by length would put all copies of a pair into one batch. So an epoch is cut
into rounds, which are served in order. Each has the epoch's mix, and is sorted by itself.

A round ends wherever a corpus ends a pass. If that would make too many, the rounds are of one size,
and no longer than any pass. Each corpus has the same order in every pass, so such a round
cannot hold a pair twice either.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqdm.plan.mixing import Mixture
from seqdm.plan.sampler import PASSES, Histogram, random_stream
from seqdm.plan.shapes import Lengths, Shapes, ceil_div
from seqdm.plan.windows import WindowPairs, Windows
from seqdm.storage.shared import Arrays

# Multiples of the golden ratio, modulo 1, are spread more evenly than those of any other number.
_GOLDEN = (math.sqrt(5) - 1) / 2
_MAX_GROWTH = 3  # rounds may multiply an epoch's batches by this much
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


class RoundCounts(NamedTuple):
    """How many rounds an epoch may need."""

    even: int  # if they are of one size
    at_pass_ends: int  # if one ends with each pass of each corpus


def count_rounds(stages: Iterable[list[int]], sizes: list[int]) -> RoundCounts:
    """Return the counts that suffice for each of these lists of quotas."""
    even = at_pass_ends = 1
    for quotas in map(np.array, stages):
        passes = ceil_div(quotas, np.array(sizes))
        ends_with_epoch = (quotas > 0) & (quotas % sizes == 0)
        even = max(even, int(passes.max()))
        at_pass_ends = max(at_pass_ends, 1 + int(passes.sum() - ends_with_epoch.sum()))
    return RoundCounts(even, at_pass_ends)


def affordable_rounds(counts: RoundCounts, histogram: Histogram, shapes: Shapes) -> int:
    """Return the most rounds that an epoch gets. `histogram` is the bound for a whole epoch."""
    batches = partial(batches_in_rounds, histogram, shapes)
    rounds = counts.at_pass_ends
    is_cheap = rounds <= _CHEAP_ROUNDS and batches(rounds) <= _CHEAP_GROWTH * batches(counts.even)
    if rounds > 2 * counts.even and not is_cheap:
        rounds = counts.even
    while batches(rounds) > _MAX_GROWTH * batches(1):
        rounds = rounds * 9 // 10
    return rounds


def batches_in_rounds(histogram: Histogram, shapes: Shapes, rounds: int) -> int:
    """Return the batches that so many rounds need."""
    batches = rounds * histogram.divided(rounds, shapes).count_batches(shapes)
    # Rounds differ, so any may need one more. If they are short, a quarter of them get that.
    return batches + max(min(rounds - 1, batches // 16), rounds // 4)


@dataclass(frozen=True)
class Rounds:
    """Divides a mixed epoch's pairs into rounds, given only the epoch's number."""

    mixture: Mixture
    orders: list[np.ndarray]  # see `pass_orders`
    most: int  # rounds in an epoch
    batches: int  # in an epoch

    def ends(self, epoch: int) -> np.ndarray:
        """Return the fractions of the epoch at which its rounds end, without the last."""
        starts, quotas = self.mixture.starts_and_quotas(epoch)
        sizes = self.mixture.sizes
        first_ends = sizes - starts % sizes
        pass_ends = [
            np.arange(first_ends[index], quotas[index], sizes[index]) / quotas[index]
            for index in np.flatnonzero(first_ends < quotas)
        ]
        ends = np.unique(np.concatenate([[], *pass_ends]))
        if len(ends) >= self.most:
            return np.arange(1, self.most) / self.most
        # Corpora of nearly one size end their passes nearly together, and share a round's end.
        return ends[np.diff(ends, prepend=-1) >= 0.25 / self.batches]

    def draw(self, epoch: int, ends: np.ndarray) -> list[np.ndarray]:
        """Return the pair numbers of each round between these ends. A round may be empty."""
        starts, quotas = self.mixture.starts_and_quotas(epoch)
        # Each corpus rounds its share at another point, or all small ones would share a round.
        offsets = np.arange(1, len(quotas) + 1) * _GOLDEN % 1
        positions = (starts + (quotas * end + offsets).astype(np.int64) for end in (0, *ends, 1))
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
        ends = self.ends(epoch)
        edges = [windows.updates_of(number).start for number in range(1, windows.count)]
        all_ends = np.union1d(ends, np.array(edges) / windows.updates)
        rounds = self.draw(epoch, all_ends)
        positions = np.cumsum(list(map(len, rounds)))[:-1]
        return {"order": np.concatenate(rounds), "round_ends": positions[np.isin(all_ends, ends)]}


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
    _, first_copies = np.unique(order, return_index=True)
    longest = first_copies[np.argsort(widths[first_copies], kind="stable")[-count:]]
    first = np.arange(len(longest))
    leaving, arriving = np.setdiff1d(first, longest), np.setdiff1d(longest, first)
    swapped = order.copy()
    swapped[leaving], swapped[arriving] = order[arriving], order[leaving]
    return swapped
