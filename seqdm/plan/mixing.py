"""Mix weighted corpora into epochs of a fixed size.

A corpus's quota is its number of pairs in an epoch. Under a schedule the weights change from some
epochs on, and each span of epochs that have the same quotas is a stage.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.options.groups import Batching
from seqdm.options.shares import shares_of
from seqdm.options.spec import CorpusSpec
from seqdm.plan.sampler import Histogram
from seqdm.plan.shapes import Lengths, Shapes, in_blocks

Stages = dict[int, list[int]]  # each stage's first epoch, and each corpus's quota in it

# Each of `upper_bound`'s counts is exceeded with a probability below e ** -_CONFIDENCE.
_CONFIDENCE = 30
_WIDTH_SHIFT = 32  # a bin's key has the width above this bit, and the bucket below it


def quotas_by_stage(
    specs: list[CorpusSpec], sizes: list[int], batching: Batching, *, by_direction: bool
) -> Stages:
    """Return the stages of weighted corpora that have these numbers of pairs."""
    schedules = [spec.weight for spec in specs if isinstance(spec.weight, dict)]
    stages: Stages = {}
    previous = None
    for epoch in sorted({0}.union(*schedules)):
        quotas = _quotas_in(epoch, specs, sizes, batching, by_direction)
        if quotas != previous:
            stages[epoch] = previous = quotas
    return stages


def _quotas_in(
    epoch: int, specs: list[CorpusSpec], sizes: list[int], batching: Batching, by_direction: bool
) -> list[int]:
    weights = [spec.weight_in(epoch) for spec in specs]
    weights = shares_of(specs, weights, sizes, batching.temperature, by_direction=by_direction)
    if not any(weights):
        raise SeqdmError(f"Every corpus has weight 0 from epoch {epoch} on. Raise one.")
    quotas = _apportion(weights, batching.epoch_size or sum(sizes))
    for spec, weight, quota in zip(specs, weights, quotas, strict=True):
        is_paused = spec.scheduled and not weight
        if not quota and not is_paused:
            raise SeqdmError(
                f"{spec.name} would get no pair in an epoch of {sum(quotas):,}. Raise its "
                "weight or Batching(epoch_size=...)."
            )
    return quotas


def _apportion(weights: list[float], total: int) -> list[int]:
    """Return whole numbers in proportion to `weights` that sum to `total`, by largest remainder."""
    exact = np.array(weights) / sum(weights) * total
    counts = np.floor(exact).astype(np.int64)
    by_remainder = np.argsort(counts - exact, kind="stable")
    counts[by_remainder[: total - counts.sum()]] += 1
    return counts.tolist()


@dataclass(frozen=True)
class Mixture:
    """Corpora as endless series of passes, of which each epoch takes the next quota.

    So a corpus is used up before any of its pairs repeats.
    """

    corpora: list[np.ndarray]  # each corpus's pair numbers
    quotas: list[int]  # in epoch 0
    later_stages: Stages | None = None  # None without a schedule

    @property
    def scheduled(self) -> bool:
        return self.later_stages is not None

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array(list(map(len, self.corpora)))

    def starts_and_quotas(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return how many pairs each corpus has supplied before an epoch, and its quota in it."""
        starts = self._drawn_before(epoch)
        return starts, self._drawn_before(epoch + 1) - starts

    def mean_labels(self, lengths: Lengths) -> float:
        """Return the expected number of labels in epoch 0."""
        return sum(
            lengths.total_labels(pairs) * quota / len(pairs)
            for pairs, quota in zip(self.corpora, self.quotas, strict=True)
        )

    def upper_bound(self, lengths: Lengths, shapes: Shapes) -> Histogram:
        """Return a histogram that needs at least as many batches as any epoch.

        Lightning reads an epoch's length once, while each epoch here holds other pairs. Bernstein's
        inequality bounds how many fall in each bucket or, without buckets, at or above each width.
        Under a schedule it allows for any mix, so that later stages may still be changed.
        """
        tallies = [_count_by_bin(lengths, pairs, shapes) for pairs in self.corpora]
        bins = np.unique(np.concatenate([keys for keys, _ in tallies]))
        # For each bin, the pairs of whole passes, and the mean and the maximum of the random rest.
        certain, mean, maximum = np.zeros((3, len(bins)))
        epoch_size = sum(self.quotas)
        for (keys, tally), pairs, quota in zip(tallies, self.corpora, self.quotas, strict=True):
            counts = np.bincount(bins.searchsorted(keys), tally, len(bins))
            if not shapes.buckets:
                counts = np.cumsum(counts[::-1])[::-1]
            size = len(pairs)
            if self.scheduled:  # this corpus alone may fill an epoch
                maximum[:] = epoch_size
                mean = np.maximum(mean, counts * maximum / size)
                continue
            # Unless it is aligned with them, an epoch holds parts of two passes, and `rest`
            # may then span a whole one between them.
            whole_passes = quota // size if quota % size == 0 else max(quota // size - 1, 0)
            rest = quota - whole_passes * size
            passes_in_rest = 3 if rest > size else 2
            certain += whole_passes * counts
            mean += counts * rest / size
            maximum += np.minimum(passes_in_rest * counts, rest)
        bernstein = mean + np.sqrt(2 * _CONFIDENCE * mean) + 2 * _CONFIDENCE / 3
        bound = np.ceil(certain + np.minimum(bernstein, maximum)).astype(np.int64)
        widths = bins >> _WIDTH_SHIFT
        return Histogram(widths, bound if shapes.buckets else -np.diff(bound, append=0))

    def _drawn_before(self, epoch: int) -> np.ndarray:
        """Return how many pairs each corpus has supplied before this epoch."""
        stages = {0: self.quotas, **(self.later_stages or {})}
        epochs_in_stage = np.diff(np.minimum([*stages, epoch], epoch))
        return epochs_in_stage @ np.array(list(stages.values()))


def _count_by_bin(
    lengths: Lengths, pairs: np.ndarray, shapes: Shapes
) -> tuple[np.ndarray, np.ndarray]:
    """Return keys that sort by width and then by bucket, and their counts. Keys may repeat."""
    tallies = []
    for block in in_blocks(pairs):
        source, target = shapes.pad(lengths.source.take(block), lengths.target.take(block))
        widths = np.maximum(source, target)
        keys = widths << _WIDTH_SHIFT
        if shapes.buckets:  # those of one width differ in their shorter side
            keys += widths + source - target
        tallies.append(np.unique(keys, return_counts=True))
    keys, counts = map(np.concatenate, zip(*tallies, strict=True))
    return keys, counts
