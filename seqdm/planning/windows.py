"""Augmentation changes lengths, so an epoch is augmented and planned a window at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths

WINDOW_PAIRS = 1 << 17
_HEADROOM = 1.02


class Window(NamedTuple):
    number: int
    updates: range
    pairs: np.ndarray


def count_windows(pairs: int) -> int:
    return -(-pairs // WINDOW_PAIRS)


def windows(
    order: np.ndarray, updates: int, count: int, random: np.random.RandomState, first: int
) -> Iterator[Window]:
    """From the one that holds update `first` on.

    The sorted pairs are dealt round the updates, so every window has the epoch's own lengths.
    """
    if count == 1:
        yield Window(0, range(updates), order)
        return
    rounds = np.arange(0, len(order), updates)[:, None]
    turns = random.randint(updates, size=rounds.shape)
    for number, (start, stop) in enumerate(
        pairwise(updates * at // count for at in range(count + 1))
    ):
        if stop > first:
            places = (rounds + (turns + np.arange(start, stop)) % updates).ravel()
            yield Window(number, range(start, stop), order[places[places < len(order)]])


@dataclass(frozen=True)
class Growth:
    """How augmentation changes a sample of each corpus: its plain pairs, then the same changed."""

    samples: list[Lengths]
    quotas: list[int]
    scheduled: bool
    widest: int  # the most columns that the filters let any pair have

    def labels(self, shapes: Shapes) -> float:
        """The ratio of an epoch's."""
        means = [
            [values.mean() for values in _both(one.labels, one, shapes)] for one in self.samples
        ]
        plain, grown = np.array(self.quotas) @ np.array(means)
        return float(grown / plain)

    def batches(self, shapes: Shapes) -> float:
        """A ratio that an epoch's will seldom exceed."""
        rooms = []
        for sample in self.samples:
            widths = np.maximum(*shapes.pad(sample.source, sample.target))
            plain, grown = _both(
                1 / shapes.capacity(widths, shapes.batching.max_tokens), sample, shapes
            )
            error = (grown - plain).std() / len(plain) ** 0.5
            rooms.append([plain.mean(), max(plain.mean(), grown.mean()) + 4 * error])
        totals = np.array(rooms) if self.scheduled else np.array([self.quotas]) @ np.array(rooms)
        return float((totals[:, 1] / totals[:, 0]).max()) * _HEADROOM


def _both(values: np.ndarray, sample: Lengths, shapes: Shapes) -> tuple[np.ndarray, np.ndarray]:
    """A pair that outgrows the budget stays plain."""
    plain, grown = np.split(values, 2)
    fits = np.split(shapes.fits(sample.source, sample.target, shapes.batching.max_tokens), 2)[1]
    return plain, np.where(fits, grown, plain)
