"""Score each corpus of a split, and all of them together."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from seqdm.evaluation.scorer import Scorer
from seqdm.serve.loader import Loaders


class SplitScorer:
    """A Scorer for each corpus. With several, a corpus's scores are named as in `bleu/NAME`."""

    def __init__(self, loaders: Loaders, **options: Any) -> None:
        named = (
            {f"/{name}": one for name, one in loaders.items()}
            if isinstance(loaders, dict)
            else {"": loaders}
        )
        self.loaders = named  # by the suffix of their scores' names, as `scorers` is
        self.scorers = {suffix: Scorer(loader, **options) for suffix, loader in named.items()}

    def compute(self) -> dict[str, float]:
        """Every corpus's scores, and then their means."""
        scores, by_metric = {}, defaultdict(list)
        in_mean = self._in_mean
        for suffix, scorer in self.scorers.items():
            for metric, score in scorer.compute().items():
                scores[metric + suffix] = score
                if suffix and suffix in in_mean:
                    by_metric[metric].append((score, scorer))
        return scores | {metric: _overall(metric, scored) for metric, scored in by_metric.items()}

    @property
    def _in_mean(self) -> set[str]:
        """Monolingual corpora count only if there are no others."""
        others = {at for at, one in self.loaders.items() if not one.split.corpora[0].spec.lang}
        return others or set(self.loaders)


def _overall(metric: str, scored: list[tuple[float, Scorer]]) -> float:
    """Each corpus counts alike, except in the loss, which is that of a label."""
    is_loss = metric == "loss" and all(scorer.labels for _, scorer in scored)
    weights = [scorer.labels for _, scorer in scored] if is_loss else None
    return fmean([score for score, _ in scored], weights)
