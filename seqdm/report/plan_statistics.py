"""Measure a plan as the ranks will see it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from seqdm.planning.dealing import BatchSpec, Dealer
from seqdm.planning.plan import Plan
from seqdm.planning.planner import Planner
from seqdm.planning.shapes import round_up
from seqdm.planning.sorting import Lengths
from seqdm.serving.epoch import Window


def plan_statistics(planner: Planner, world_size: int, windows: Iterable[Window]) -> dict[str, Any]:
    """The report's `plan`, from one epoch's windows."""
    batching = planner.shapes.batching
    accumulation, multiple = planner.accumulation(world_size), batching.pad_to_multiple_of
    least_source = int(planner.lengths.source.any())
    shapes: Counter[tuple[int, int, int]] = Counter()
    real, fillers, waited = 0, 0, 0
    by_corpus, served_plain = [], []

    def updates() -> Iterator[tuple[Lengths, list[list[BatchSpec]]]]:
        for window in windows:
            by_corpus.append(
                _labels_by_corpus(window.plan, window.lengths.labels, window.rows.firsts[:-1])
            )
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
    labels = np.concatenate(by_corpus)
    names = ("rows", "source", "target")
    return {
        "world_size": world_size,
        "accumulation": accumulation,
        "updates_per_epoch": planner.updates,
        "batches_per_update": planner.batches_per_update,
        "tokens_per_update": _spread(labels.sum(axis=1)),
        "corpus_shares": list(map(_spread, labels.T / labels.sum(axis=1))),
        "padding": 1 - real / cells,
        "budget_fill": used / (shapes.total() * batching.max_tokens),
        "rank_idle": 1 - cells / waited,
        "filler_rows": fillers,
        "served_plain": sum(served_plain),
        "heaviest_batch": dict(zip(names, heaviest, strict=True)),
        "shapes": [
            dict(zip(names, shape, strict=True), batches=count)
            for shape, count in sorted(shapes.items(), key=lambda item: (-item[1], item[0]))
        ],
    }


def _labels_by_corpus(plan: Plan, labels: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The labels of each corpus in each update, of shape (updates, corpora)."""
    counts = np.empty((len(plan.updates), len(firsts)), np.int64)
    for row, batches in zip(counts, map(plan.batches_of, plan.updates), strict=True):
        pairs = np.concatenate([plan.order[slice(*plan.bounds[at : at + 2])] for at in batches])
        owners = np.searchsorted(firsts, pairs, "right") - 1
        row[:] = np.bincount(owners, labels[pairs], len(firsts))
    return counts


def _spread(values: np.ndarray) -> dict[str, Any]:
    return {name: getattr(values, name)().item() for name in ("mean", "std", "min", "max")}
