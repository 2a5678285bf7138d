"""Draw epochs of a fixed size from weighted corpora."""

from dataclasses import dataclass

import numpy as np

from seqdm.plan.cutting import Histogram
from seqdm.plan.shapes import Shapes
from seqdm.plan.sorting import PASSES, Lengths, blocks_of, generator

# Each of `upper_bound`'s counts is exceeded with a probability below e ** -_CONFIDENCE.
_CONFIDENCE = 30
_WIDTH_SHIFT = 32


def quotas(weights: list[float], epoch_size: int) -> list[int]:
    """Whole numbers in proportion to `weights` that add up to `epoch_size`."""
    exact = np.array(weights) / sum(weights) * epoch_size
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: epoch_size - counts.sum()]] += 1
    return counts.tolist()


@dataclass(frozen=True)
class Mixture:
    """Each corpus is an endless series of shuffled passes, and an epoch takes its next quota."""

    corpora: list[np.ndarray]
    quotas: list[int]  # in epoch 0
    later: dict[int, list[int]] | None = None  # under a schedule, the quotas from each epoch on

    def _before(self, epoch: int) -> np.ndarray:
        """How many pairs each corpus has supplied before this epoch."""
        stages = {0: self.quotas, **(self.later or {})}
        epochs = np.diff(np.minimum([*stages, epoch], epoch))
        return epochs @ np.array(list(stages.values()))

    def draw(self, seed: int, epoch: int) -> np.ndarray:
        drawn = []
        starts, stops = self._before(epoch).tolist(), self._before(epoch + 1).tolist()
        for number, pairs in enumerate(self.corpora):
            start, stop, size = starts[number], stops[number], len(pairs)
            for lap in range(start // size, -(-stop // size)):
                part = slice(max(start - lap * size, 0), min(stop - lap * size, size))
                if part.stop - part.start == size:
                    drawn.append(pairs)
                else:
                    drawn.append(generator(seed, PASSES, number, lap).permutation(pairs)[part])
        return np.concatenate(drawn)

    def mean_labels(self, lengths: Lengths) -> float:
        shares = zip(self.corpora, self.quotas, strict=True)
        return sum(lengths.total_labels(pairs) * quota / len(pairs) for pairs, quota in shares)

    def upper_bound(self, lengths: Lengths, shapes: Shapes) -> Histogram:
        """A histogram that needs at least as many batches as any epoch.

        Lightning reads an epoch's length once, while each epoch here holds other pairs. Bernstein's
        inequality bounds how many fall in each bucket or, without buckets, at or above each width.
        Under a schedule it allows for any mix, so that later stages may still be changed.
        """
        tallies = [_tally(lengths, pairs, shapes) for pairs in self.corpora]
        classes = np.unique(np.concatenate([keys for keys, _ in tallies]))
        (certain, mean, most), total = np.zeros((3, len(classes))), sum(self.quotas)
        for (keys, tally), pairs, quota in zip(tallies, self.corpora, self.quotas, strict=True):
            counts = np.bincount(classes.searchsorted(keys), tally, len(classes))
            if not shapes.buckets:
                counts = np.cumsum(counts[::-1])[::-1]
            size = len(pairs)
            if self.later is not None:
                most[:] = total
                mean = np.maximum(mean, counts * most / size)
                continue
            # Unless it is aligned with them, an epoch holds parts of two passes, and `rest`
            # may then span a whole one between them.
            laps = quota // size if quota % size == 0 else max(quota // size - 1, 0)
            rest = quota - laps * size
            certain += laps * counts
            mean += counts * rest / size
            most += np.minimum((2 + (rest > size)) * counts, rest)
        likely = mean + np.sqrt(2 * _CONFIDENCE * mean) + 2 * _CONFIDENCE / 3
        bound = np.ceil(certain + np.minimum(likely, most)).astype(np.int64)
        widths = classes >> _WIDTH_SHIFT
        return Histogram(widths, bound if shapes.buckets else -np.diff(bound, append=0))


def _tally(lengths: Lengths, pairs: np.ndarray, shapes: Shapes) -> tuple[np.ndarray, np.ndarray]:
    """Keys that sort by width and then by bucket, and the pairs of each. Keys may repeat."""
    found = []
    for block in blocks_of(pairs):
        sides = (side.take(block).astype(np.int64) for side in (lengths.source, lengths.target))
        source, target = shapes.pad(*sides)
        widths = np.maximum(source, target).astype(np.int64)
        slants = widths + source - target if shapes.buckets else 0
        found.append(np.unique((widths << _WIDTH_SHIFT) + slants, return_counts=True))
    keys, counts = map(np.concatenate, zip(*found, strict=True))
    return keys, counts
