"""Evaluate a loss of the user's own, as if a split or a corpus were one update."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from seqdm.batch.batch import Batch
from seqdm.errors import warn
from seqdm.evaluation.scorer import in_mean
from seqdm.options.spec import CorpusSpec
from seqdm.serve.loader import Loader


class SplitLoss:
    """Sums a loss that is scaled by `loss_scale` or `pair_scale`, over a split's batches and ranks.

    `loaders` are a SplitScorer's. A corpus is left out if it lacks a column that the loss may read,
    which is one that the corpora in `train` have.
    """

    def __init__(
        self,
        batch_loss: Callable[[Batch], Tensor],
        loaders: dict[str, Loader],
        train: Sequence[CorpusSpec],
    ) -> None:
        self._batch_loss = batch_loss
        self._loaders = {
            suffix: loader for suffix, loader in loaders.items() if _has_columns(loader, train)
        }
        # Each score's corpora. The split's loss cannot be averaged from those of its corpora.
        self._corpora = {f"loss{suffix}": [suffix] for suffix in self._loaders}
        if self._loaders:
            self._corpora["loss"] = in_mean("loss", self._loaders)
        self._scales = {name: self._scales_of(corpora) for name, corpora in self._corpora.items()}
        self._parts: dict[str, list[float]] = defaultdict(list)

    def add(self, suffix: str, batch: Batch) -> None:
        """Record a batch's part of its corpus's loss, and of the split's."""
        for name, scales in self._scales.items():
            if suffix in self._corpora[name]:
                self._parts[name].append(float(self._batch_loss(_scaled(batch, *scales))))

    def compute(self) -> dict[str, float]:
        """Return the losses, named as a SplitScorer's are. All ranks must call this."""
        if not self._loaders:
            return {}
        ranks = next(iter(self._loaders.values())).rank.gather(self._parts)
        return {
            name: math.fsum(part for parts in ranks for part in parts[name])
            for name in self._scales
        }

    def _scales_of(self, suffixes: list[str]) -> tuple[float, float]:
        """Return the `loss_scale` and `pair_scale` of an update that holds these corpora."""
        loaders = [self._loaders[suffix] for suffix in suffixes]
        labels = sum(int(loader.split.lengths.labels.sum()) for loader in loaders)
        return 1 / max(labels, 1), 1 / sum(loader.planner.pairs for loader in loaders)


def _has_columns(loader: Loader, train: Sequence[CorpusSpec]) -> bool:
    """Return True if a corpus has training's `rejected` and extra columns, and warn if not."""
    [corpus] = loader.split.corpora
    needed = {key for spec in train for key in spec.rejected_column | spec.extras}
    if needed <= (corpus.spec.rejected_column | corpus.spec.extras).keys():
        return True
    warn(
        f"The loss of {loader.split.name} corpus {corpus.name} is the cross-entropy. For that of "
        "batch_loss, give it `rejected` and `extra_columns` as training has them."
    )
    return False


def _scaled(batch: Batch, loss_scale: float, pair_scale: float) -> Batch:
    rejected = None if batch.rejected is None else _scaled(batch.rejected, loss_scale, pair_scale)
    return replace(batch, loss_scale=loss_scale, pair_scale=pair_scale, rejected=rejected)
