"""From lengths to an epoch's plan."""

import time
from typing import Any

import numpy as np

from benchmarks.measuring import PeakMemory, isolated, median_time, private_mb
from seqdm import TranslationDataModule
from seqdm.options.groups import Batching
from seqdm.plan.planner import Planner, PlanRules
from seqdm.plan.shapes import Lengths, Shapes

SHAPES = Shapes(Batching(max_tokens=4096, tokens_per_update=25000))


def kept_lengths(arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    lengths = TranslationDataModule(**arguments).loader().split.lengths
    return lengths.source[lengths.source > 0], lengths.target[lengths.source > 0]


def make_planner(source: np.ndarray, target: np.ndarray) -> Planner:
    pairs = np.arange(len(source), dtype=np.uint32)
    return Planner(Lengths(source, target, target), lambda: pairs, SHAPES, PlanRules(4096), seed=0)


def sort_and_cut(source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Shuffle, sort by target and then by source, and cut with one NumPy step for each batch."""
    order = np.random.default_rng(0).permutation(len(source))
    order = order[np.argsort(target[order], kind="stable")]
    order = order[np.argsort(source[order], kind="stable")]
    widths, batches, start = np.maximum(source, target)[order], [], 0
    while start < len(order):
        longest = np.maximum.accumulate(widths[start : start + 4096 // widths[start]])
        rows = np.count_nonzero(longest * np.arange(1, len(longest) + 1) <= 4096)
        batches.append(order[start : start + rows])
        start += rows
    return batches


def one_epoch(arguments: dict[str, Any]) -> dict[str, Any]:
    source, target = kept_lengths(arguments)
    planner, wide = make_planner(source, target), (source.astype(np.int32), target.astype(np.int32))
    return {
        "first": median_time(lambda: make_planner(source, target).plan(0)),
        "later": median_time(lambda: planner.plan(1)),
        "argsorts": median_time(lambda: sort_and_cut(*wide)),
    }


def at_scale(arguments: dict[str, Any], times: int, rank: int = 0) -> dict[str, Any]:
    """The corpus listed so many times, on 8 ranks. Rank 1 starts while rank 0 is at work."""
    scaled = {"train": [arguments["train"]] * times, "batching": SHAPES.batching}
    module = TranslationDataModule(**arguments | scaled)
    before, start = private_mb(), time.perf_counter()
    with PeakMemory(private_mb) as peak:
        loader = module.loader(rank=rank, world_size=8)
        batches = iter(loader)
        next(batches)
        first = time.perf_counter() - start
        further = None if rank else isolated(at_scale, arguments=arguments, times=times, rank=1)
        sum(1 for _ in batches)
    pairs = loader.planner.pairs
    return {
        "pairs": pairs,
        "first": first,
        "bytes_a_pair": (peak.mb - before) * 1e6 / pairs,
        "further": further,
    }
