"""Draw epochs of a fixed size from weighted corpora."""

from dataclasses import dataclass

import numpy as np

from seqdm.planning.cutting import Histogram
from seqdm.planning.randomness import PASSES, generator
from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths, sort_pairs

# Each of `upper_bound`'s counts is exceeded with a probability below e ** -_CONFIDENCE.
_CONFIDENCE = 30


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
        corpus_runs = [sort_pairs(lengths, pairs, shapes) for pairs in self.corpora]
        keys = [
            np.stack([runs.widths, runs.source - runs.target], 1) * [1, bool(shapes.buckets)]
            for runs in corpus_runs
        ]
        classes, class_of = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
        certain, mean, most = np.zeros((3, len(classes)))
        for runs, quota in zip(corpus_runs, self.quotas, strict=True):
            own, class_of = np.split(class_of.ravel(), [len(runs.counts)])
            counts = np.bincount(own, runs.counts, len(classes))
            if not shapes.buckets:
                counts = np.cumsum(counts[::-1])[::-1]
            size = len(runs.order)
            if self.later is not None:
                most[:] = sum(self.quotas)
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
        return Histogram(classes[:, 0], bound if shapes.buckets else -np.diff(bound, append=0))
