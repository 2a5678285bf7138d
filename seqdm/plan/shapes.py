"""The padded shape that a pair needs, and how many such rows a batch holds."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from seqdm.options.groups import Batching

Sizes = TypeVar("Sizes", int, np.ndarray)
Bucket = tuple[int, int]


def round_up(sizes: Sizes, multiple: int) -> Sizes:
    return sizes + -sizes % multiple


def make_buckets(max_source: int, max_target: int, width: int, ratio: float = 1.0) -> list[Bucket]:
    """Sockeye's buckets. `ratio` is target over source length; a `max_source` of 0 means none."""
    source_step = max(1, round(width / ratio)) if ratio > 1 else width
    target_step = max(1, round(width * ratio)) if ratio < 1 else width
    sources = [*range(source_step, max_source, source_step), max_source]
    targets = [*range(target_step, max_target, target_step), max_target]
    buckets = (
        (max(2, source or max_source) if max_source else 0, max(2, target or max_target))
        for source, target in zip_longest(sources, targets)
    )
    return list(dict.fromkeys(buckets))


@dataclass(frozen=True)
class Shapes:
    batching: Batching
    buckets: tuple[Bucket, ...] = ()
    copies: int = 1  # how many rows of that shape each pair takes: 2 with a worse translation

    def bucket_of(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The first bucket that fits both sides, or len(buckets) if none does."""
        sources, targets = np.array(self.buckets).T
        return np.maximum(np.searchsorted(sources, source), np.searchsorted(targets, target))

    def pad(self, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source, target = source.astype(np.int64), target.astype(np.int64)
        if self.buckets:
            bounds = np.array([*self.buckets, (0, 0)])[self.bucket_of(source, target)]
            source, target = np.maximum(source, bounds[:, 0]), np.maximum(target, bounds[:, 1])
        multiple = self.batching.pad_to_multiple_of
        return round_up(source, multiple), round_up(target, multiple)

    def widest(self, budget: int) -> tuple[int, int]:
        """The most source and target columns of a training batch under that budget."""
        multiple = self.batching.pad_to_multiple_of
        most = budget // self.copies // self.batching.rows_multiple_of // multiple * multiple
        fitting = [bucket for bucket in self.buckets if max(bucket) <= most]
        return (
            (round_up(fitting[-1][0], multiple), round_up(fitting[-1][1], multiple))
            if fitting
            else (most, most)
        )

    def fits(self, source: np.ndarray, target: np.ndarray, budget: int) -> np.ndarray:
        widths = np.maximum(*self.pad(source, target))
        return widths * self.copies * self.batching.rows_multiple_of <= budget

    def capacity(self, widths: np.ndarray, budget: int) -> np.ndarray:
        """How many rows of each width fit in a batch under this budget. It is at least 1."""
        hard, multiple = self.batching.max_tokens, self.batching.rows_multiple_of
        widths = widths * self.copies
        rows = np.minimum(budget // widths, self.batching.max_pairs or hard)
        least = np.where(multiple * widths <= hard, multiple, 1)
        return np.maximum(rows - rows % multiple, least)

    def rows(self, pairs: int, width: int, budget: int) -> int:
        """A batch's row count with its filler rows."""
        if self.buckets:
            return int(self.capacity(np.array(width), budget))
        rounded = round_up(max(pairs, 1), self.batching.rows_multiple_of)
        fits = rounded * width * self.copies <= self.batching.max_tokens
        return rounded if fits else max(pairs, 1)
