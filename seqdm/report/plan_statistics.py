"""Measure a plan as the ranks will see it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from seqdm.plan.dealing import BatchSpec, Dealer
from seqdm.plan.planner import Planner
from seqdm.plan.shapes import round_up
from seqdm.plan.sorting import Lengths
from seqdm.serve.epoch import Window

_SPREAD = ("mean", "std", "min", "max")


def plan_statistics(
    planner: Planner, world_size: int, corpora: int, windows: Iterable[Window]
) -> dict[str, Any]:
    """The report's `plan`, from one epoch's windows."""
    batching = planner.shapes.batching
    accumulation, multiple = planner.accumulation(world_size), batching.pad_to_multiple_of
    least_source = int(planner.lengths.source.any())
    shapes: Counter[tuple[int, int, int]] = Counter()
    real, fillers, waited = 0, 0, 0
    shares, served_plain = _Shares(corpora), []

    def updates() -> Iterator[tuple[Lengths, list[list[BatchSpec]]]]:
        for window in windows:
            shares.add(window)
            served_plain.append(window.served_plain)
            dealer = Dealer(window.plan, world_size, accumulation)
            yield from ((window.lengths, dealer.update(at)) for at in window.plan.updates)

    for lengths, update in updates():
        loads = []
        for specs in update:
            loads.append(0)
            for spec in specs:
                sources, targets = lengths.source[spec.pairs], lengths.target[spec.pairs]
                source = round_up(int(sources.max(initial=least_source)), multiple)
                target = round_up(int(targets.max(initial=1)), multiple)
                source, target = max(source, spec.source), max(target, spec.target)
                shapes[spec.rows, source, target] += 1
                loads[-1] += spec.rows * (source + target)
                real += int(sources.sum()) + int(targets.sum())
                fillers += spec.rows - len(spec.pairs)
        waited += max(loads) * world_size
    cells = sum(rows * (source + target) * n for (rows, source, target), n in shapes.items())
    used = sum(rows * max(source, target) * n for (rows, source, target), n in shapes.items())
    heaviest = max(shapes, key=lambda shape: shape[0] * (shape[1] + shape[2]))
    names = ("rows", "source", "target")
    return {
        "world_size": world_size,
        "accumulation": accumulation,
        "updates_per_epoch": planner.updates,
        "batches_per_update": planner.batches_per_update,
        "tokens_per_update": _spread(np.array(shares.update_labels)),
        "corpus_shares": shares.spreads(),
        "padding": 1 - real / cells,
        "budget_fill": used * planner.shapes.copies / (shapes.total() * batching.max_tokens),
        "rank_idle": 1 - cells / waited,
        "filler_rows": fillers,
        "served_plain": sum(served_plain),
        "heaviest_batch": dict(zip(names, heaviest, strict=True)),
        "shapes": [
            dict(zip(names, shape, strict=True), batches=count)
            for shape, count in sorted(shapes.items(), key=lambda item: (-item[1], item[0]))
        ],
    }


class _Shares:
    """Each corpus's share of the labels in each update, summed up as the updates go by."""

    def __init__(self, corpora: int) -> None:
        self.update_labels: list[int] = []
        self._updates, self._sums, self._squares, self._most = np.zeros((4, corpora))
        self._least = np.ones(corpora)  # among the updates that hold the corpus

    def add(self, window: Window) -> None:
        plan = window.plan
        for batches in map(plan.batches_of, plan.updates):
            pairs = np.concatenate([plan.order[slice(*plan.bounds[at : at + 2])] for at in batches])
            owners = window.rows.firsts.searchsorted(pairs, "right") - 1
            present, places = np.unique(owners, return_inverse=True)
            labels = np.bincount(places, window.lengths.labels[pairs])
            self.update_labels.append(int(labels.sum()))
            shares = labels / max(self.update_labels[-1], 1)
            self._updates[present] += 1
            self._sums[present] += shares
            self._squares[present] += shares**2
            self._most[present] = np.maximum(self._most[present], shares)
            self._least[present] = np.minimum(self._least[present], shares)

    def spreads(self) -> list[dict[str, float]]:
        count = len(self.update_labels)
        means, least = self._sums / count, np.where(self._updates == count, self._least, 0)
        deviations = np.sqrt(np.maximum(self._squares / count - means**2, 0))
        rows = np.stack([means, deviations, least, self._most], axis=1).tolist()
        return [dict(zip(_SPREAD, row, strict=True)) for row in rows]


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {name: getattr(values, name)().item() for name in _SPREAD}
