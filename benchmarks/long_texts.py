"""Paragraphs, documents, prompts and many corpora: the cases that strain windows and samples."""

import random
import time
from itertools import islice
from typing import Any

import torch

from benchmarks.measuring import PeakMemory, private_mb, timed
from seqdm import TranslationDataModule

STEP_SECONDS = 0.05


def drop_a_word(source: str, target: str, rng: random.Random) -> tuple[str, str]:
    """The transform of docs/augmentation.md."""
    words = source.split()
    if len(words) > 1 and rng.random() < 0.1:
        del words[rng.randrange(len(words))]
    return " ".join(words), target


def prepare(arguments: dict[str, Any]) -> dict[str, Any]:
    module = TranslationDataModule(**arguments)
    with PeakMemory(private_mb) as peak:
        seconds = timed(module.prepare_data)
    return {"seconds": seconds, "mb": peak.mb}


def first_batch(arguments: dict[str, Any], batches: int = 0) -> dict[str, Any]:
    """From a warm cache. The memory and the padding are of so many further batches."""
    torch.set_num_threads(1)
    cells = real = 0
    with PeakMemory(private_mb) as peak:
        start = time.perf_counter()
        loader = TranslationDataModule(**arguments).loader()
        served = iter(loader)
        next(served)
        seconds = time.perf_counter() - start
        for batch in islice(served, batches):
            cells += batch.source_ids.numel() + batch.target_ids.numel()
            real += int(batch.source_lengths.sum() + batch.target_lengths.sum())
        loader.close()
    return {"seconds": seconds, "mb": peak.mb, "padding": 1 - real / cells if cells else 0}


def longest_wait(arguments: dict[str, Any], steps: int) -> dict[str, Any]:
    """Rank 0 of 8, whose steps sleep as they would while a GPU works."""
    loader = TranslationDataModule(**arguments).loader(rank=0, world_size=8)
    served, waits = iter(loader), []
    next(served)
    for _ in range(min(steps, len(loader) - 1)):
        time.sleep(STEP_SECONDS)
        waits.append(timed(lambda: next(served)))
    loader.close()
    return {"seconds": max(waits), "steps": len(waits)}


def heaviest_update(arguments: dict[str, Any]) -> dict[str, Any]:
    """The last of the first updates that hold the most cells, attention and logits."""
    updates = [
        [(len(one), one.source_ids.size(1), one.target_ids.size(1)) for one in update]
        for update in TranslationDataModule(**arguments).loader().updates()
    ]
    costs = (
        lambda b, s, t: b * (s + t),
        lambda b, s, t: b * (s * s + t * t),
        lambda b, _, t: b * t,
    )
    peaks = [[max(cost(*shape) for shape in update) for update in updates] for cost in costs]
    return {"update": 1 + max(one.index(max(one)) for one in peaks), "updates": len(updates)}
