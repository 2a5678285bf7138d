"""Estimate from a sample how much augmentation lengthens an epoch, before any of it is made."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths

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
