"""The lengths of pairs, the padded shape that each needs, and how many such rows a batch holds.

A pair's width is the longer of its two padded sides. A token budget bounds a batch's rows times
its width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from seqdm.options.groups import Batching

Bucket = tuple[int, int]  # a fixed number of source columns and of target columns
_Ints = TypeVar("_Ints", int, np.ndarray)

# Small enough that a block's temporary arrays stay in the processor's cache.
_BLOCK_PAIRS = 1 << 17


@dataclass(frozen=True)
class Lengths:
    """For every pair, the source and target columns that it takes in a batch, and its labels."""

    source: np.ndarray
    target: np.ndarray
    labels: np.ndarray

    @cached_property
    def longest(self) -> tuple[int, int]:
        """The most source columns and the most target columns of any pair."""
        return int(self.source.max()), int(self.target.max())

    def take(self, pairs: np.ndarray) -> "Lengths":
        return Lengths(self.source[pairs], self.target[pairs], self.labels[pairs])

    def where(self, chosen: np.ndarray, other: "Lengths") -> "Lengths":
        """Return these lengths where `chosen` is True, and those of `other` elsewhere."""
        return Lengths(
            np.where(chosen, self.source, other.source),
            np.where(chosen, self.target, other.target),
            np.where(chosen, self.labels, other.labels),
        )

    def total_labels(self, pairs: np.ndarray) -> int:
        return sum(int(self.labels.take(block).sum(dtype=np.int64)) for block in in_blocks(pairs))


@dataclass(frozen=True)
class Shapes:
    """The rules that give a batch its padded shape."""

    batching: Batching
    buckets: tuple[Bucket, ...] = ()  # in rising order, and none for dynamic shapes
    copies: int = 1  # the rows that a pair takes of the budget: one for each of its targets

    def bucket_of(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the first bucket that fits both sides, or len(buckets) if none does."""
        sources, targets = np.array(self.buckets).T
        return np.maximum(np.searchsorted(sources, source), np.searchsorted(targets, target))

    def pad(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lengths padded to their bucket, and then to `pad_to_multiple_of`."""
        source, target = source.astype(np.int64), target.astype(np.int64)
        if self.buckets:
            # The entry after the last bucket leaves a pair that fits none as it is.
            bounds = np.array([*self.buckets, (0, 0)])[self.bucket_of(source, target)]
            source, target = np.maximum(source, bounds[:, 0]), np.maximum(target, bounds[:, 1])
        multiple = self.batching.pad_to_multiple_of
        return round_up(source, multiple), round_up(target, multiple)

    def widths(self, lengths: Lengths) -> np.ndarray:
        """Return each pair's longer side after padding."""
        return np.maximum(*self.pad(lengths.source, lengths.target))

    def fits(self, lengths: Lengths, budget: int) -> np.ndarray:
        """Return True for each pair whose smallest training batch keeps to the budget."""
        return self.widths(lengths) * self.copies * self.batching.rows_multiple_of <= budget

    def max_columns(self, budget: int) -> tuple[int, int]:
        """Return the most source and target columns of a training batch under the budget."""
        multiple = self.batching.pad_to_multiple_of
        max_width = budget // self.copies // self.batching.rows_multiple_of // multiple * multiple
        fitting = [bucket for bucket in self.buckets if max(bucket) <= max_width]
        if not fitting:
            return max_width, max_width
        source, target = fitting[-1]
        return round_up(source, multiple), round_up(target, multiple)

    def capacity(self, widths: np.ndarray, budget: int) -> np.ndarray:
        """Return how many pairs of each width fit in a batch under the budget, and at least 1.

        The budget may be exceeded to reach `rows_multiple_of`, as far as `max_tokens` allows.
        """
        max_tokens, multiple = self.batching.max_tokens, self.batching.rows_multiple_of
        pair_tokens = widths * self.copies
        rows = np.minimum(budget // pair_tokens, self.batching.max_pairs or max_tokens)
        min_rows = np.where(multiple * pair_tokens <= max_tokens, multiple, 1)
        return np.maximum(rows - rows % multiple, min_rows)

    def padded_rows(self, pairs: int, width: int, budget: int) -> int:
        """Return the row count of a batch of that many pairs, with its filler rows."""
        if self.buckets:
            return int(self.capacity(np.array(width), budget))
        rows = max(pairs, 1)
        rounded = round_up(rows, self.batching.rows_multiple_of)
        return rounded if rounded * width * self.copies <= self.batching.max_tokens else rows


def make_buckets(max_source: int, max_target: int, width: int, ratio: float = 1.0) -> list[Bucket]:
    """Return buckets as Sockeye makes them.

    Args:
        max_source: The last bucket's source columns, or 0 if batches have no source.
        max_target: The last bucket's target columns.
        width: The step from one bucket to the next, on the longer side.
        ratio: The mean of target length over source length, which scales the other side's step.
    """
    source_step = max(1, round(width / ratio)) if ratio > 1 else width
    target_step = max(1, round(width * ratio)) if ratio < 1 else width
    sources = [*range(source_step, max_source, source_step), max_source]
    targets = [*range(target_step, max_target, target_step), max_target]
    buckets = []
    for source, target in zip_longest(sources, targets):
        source_columns = max(2, source or max_source) if max_source else 0
        buckets.append((source_columns, max(2, target or max_target)))
    return list(dict.fromkeys(buckets))


def round_up(sizes: _Ints, multiple: int) -> _Ints:
    return sizes + -sizes % multiple


def ceil_div(dividend: _Ints, divisor: _Ints | int) -> _Ints:
    return -(-dividend // divisor)


def in_blocks(pairs: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the pair numbers a block at a time, as indices, so that no temporary array is large."""
    for start in range(0, len(pairs), _BLOCK_PAIRS):
        yield pairs[start : start + _BLOCK_PAIRS].astype(np.intp)
