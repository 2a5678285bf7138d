"""From lengths to an epoch's plan."""

import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import median_time
from seqdm import TranslationDataModule
from seqdm.batches.collator import Collator
from seqdm.planning.dealing import Dealer
from seqdm.planning.options import Batching
from seqdm.planning.planner import Planner, Recipe
from seqdm.planning.shapes import Shapes
from seqdm.planning.sorting import Lengths
from seqdm.prepared.cache import Entry
from seqdm.prepared.store import Store
from seqdm.serving.split import PlannedSplit

SHAPES = Shapes(Batching(max_tokens=4096, tokens_per_update=25000))


def kept_lengths(arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    lengths = TranslationDataModule(**arguments).loader().split.lengths
    return lengths.source[lengths.source > 0], lengths.target[lengths.source > 0]


def make_planner(source: np.ndarray, target: np.ndarray) -> Planner:
    pairs = np.arange(len(source), dtype=np.uint32)
    return Planner(Lengths(source, target, target), pairs, SHAPES, Recipe(4096), seed=0)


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


def synthetic_collator(
    real: PlannedSplit, lengths: dict[str, np.ndarray], folder: Path
) -> Collator:
    """Over a store with these lengths, whose ids are the zeros of a sparse file."""
    [corpus], dtypes = real.corpora, {}
    for side, sizes in lengths.items():
        offsets = np.concatenate([[0], np.cumsum(sizes - corpus.frame.extra(side), dtype=np.int64)])
        offsets.tofile(folder / f"{side}.offsets")
        with (folder / f"{side}.ids").open("wb") as ids:
            ids.truncate(2 * int(offsets[-1]))
        dtypes |= {f"{side}.offsets": "<i8", f"{side}.ids": "<u2"}
    files = {name: {"bytes": (folder / name).stat().st_size} for name in dtypes}
    manifest = {"sides": list(lengths), "pairs": len(sizes), "dtypes": dtypes, "files": files}
    return Collator([replace(corpus, store=Store(Entry(folder, manifest)))], real.layout)


def at_scale(arguments: dict[str, Any], factor: int) -> dict[str, Any]:
    """Plan `factor` times the corpus's pairs, drawn from its lengths, and serve one rank of 8."""
    real = kept_lengths(arguments)
    drawn = np.random.default_rng(0).integers(len(real[0]), size=factor * len(real[0]))
    lengths = {"source": real[0][drawn], "target": real[1][drawn]}
    split = TranslationDataModule(**arguments).loader().split

    def work() -> None:
        planner = make_planner(*(sizes.copy() for sizes in lengths.values()))
        for spec in Dealer(planner.plan(0), 8, planner.accumulation(8)).specs(0):
            collator[spec]

    with tempfile.TemporaryDirectory(dir=arguments["cache_dir"]) as folder:
        collator = synthetic_collator(split, lengths, Path(folder))
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {
            "pairs": len(drawn),
            "seconds": median_time(work),
            "bytes_a_pair": peak / len(drawn),
        }
