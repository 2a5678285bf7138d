"""Statistics of the kept pairs, computed a block at a time and merged exactly."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.options.corpus import SIDES
from seqdm.plan.shapes import Shapes, make_buckets

_BUCKET_WIDTH = 10
_HEAT_CELLS = 32


@dataclass
class Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of the deviations from the mean

    def add(self, values: np.ndarray) -> None:
        """Chan's merge, which stays accurate where a sum of squares would cancel."""
        if len(values):
            total, mean = self.count + len(values), float(values.mean())
            shift = mean - self.mean
            self.squares += float(((values - mean) ** 2).sum())
            self.squares += shift**2 * self.count * len(values) / total
            self.mean += shift * len(values) / total
            self.count = total

    def describe(self) -> dict[str, float]:
        return {"mean": self.mean, "std": (self.squares / max(self.count, 1)) ** 0.5}


def side_statistics(corpus: EncodedCorpus) -> dict[str, Any]:
    """A side's length is the columns it takes in a batch, special tokens included."""
    store, vocabulary = corpus.store, corpus.template.vocabulary
    histograms = {side: np.zeros(1, np.int64) for side in corpus.sides}
    unknown = dict.fromkeys(corpus.sides, 0)
    for block in store.blocks():
        for side in corpus.sides:
            counts = np.bincount(_lengths(corpus, side, block), minlength=len(histograms[side]))
            counts[: len(histograms[side])] += histograms[side]
            histograms[side] = counts
            unknown[side] += _count_unknown(corpus, side, block, vocabulary.unk_id)
    return {
        side: {
            "lang": corpus.spec.langs.get(side, corpus.spec.lang),
            "tokens": int(histogram @ np.arange(len(histogram))),
            "unknown": unknown[side],
            "longest": len(histogram) - 1,
            "vocab_size": vocabulary.size(side),
            "histogram": histogram.tolist(),
        }
        for side, histogram in histograms.items()
    }


def joint_statistics(
    corpus: EncodedCorpus, shapes: Shapes, sides: dict[str, Any]
) -> dict[str, Any]:
    """How the two sides' lengths go together. `sides` is what `side_statistics` gave."""
    if len(corpus.sides) < 2:
        return {}
    source, target = (sides[side]["longest"] for side in SIDES)
    # A decoder-only row's buckets say nothing about its source.
    if not shapes.buckets or not shapes.buckets[0][0]:
        shapes = Shapes(shapes.batching, tuple(make_buckets(source, target, _BUCKET_WIDTH)))
    return _ratios(corpus, shapes, max(source, target))


def _lengths(corpus: EncodedCorpus, side: str, block: slice) -> np.ndarray:
    return corpus.widths(side, block)[corpus.kept(block)]


def _count_unknown(corpus: EncodedCorpus, side: str, block: slice, unk_id: int | None) -> int:
    if unk_id is None or side not in corpus.store.sides:
        return 0
    store = corpus.store
    offsets = store[f"{side}.offsets"][block.start : block.stop + 1]
    found = np.flatnonzero(store[f"{side}.ids"][offsets[0] : offsets[-1]] == unk_id) + offsets[0]
    rows = np.searchsorted(offsets, found, "right") - 1
    served = corpus.tokens_left(side, block) * corpus.kept(block)
    return int((found - offsets[rows] < served[rows]).sum())


def _ratios(corpus: EncodedCorpus, shapes: Shapes, longest: int) -> dict[str, Any]:
    step = longest // _HEAT_CELLS + 1
    size = longest // step + 1
    heat, overall = np.zeros(size * size, np.int64), Moments()
    buckets: dict[int, tuple[Moments, Moments]] = defaultdict(lambda: (Moments(), Moments()))
    for block in corpus.store.blocks():
        source, target = (_lengths(corpus, side, block) for side in SIDES)
        ratios, owners = target / np.maximum(source, 1), shapes.bucket_of(source, target)
        overall.add(ratios)
        heat += np.bincount(source // step * size + target // step, minlength=size * size)
        for at in np.unique(owners).tolist():
            buckets[at][0].add(target[owners == at])
            buckets[at][1].add(ratios[owners == at])
    bounds = [*shapes.buckets, (longest, longest)]
    return {
        "length_ratio": overall.describe(),
        "buckets": [
            {
                "source": bounds[at][0],
                "target": bounds[at][1],
                "pairs": targets.count,
                "mean_target_length": targets.mean,
                "length_ratio": ratio.describe(),
            }
            for at, (targets, ratio) in sorted(buckets.items())
        ],
        "heat_map": {"step": step, "counts": heat.reshape(size, size).tolist()},
    }
