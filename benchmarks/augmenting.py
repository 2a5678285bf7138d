"""Serving with subword dropout, casing and typos."""

import random
import time
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch

from benchmarks.measuring import private_mb, timed
from benchmarks.texts import pairs_of
from seqdm import Batch, TranslationDataModule

RATES = {"subword_dropout": 0.1, "upper_case": 0.05, "title_case": 0.05, "typos": 0.05}
BATCHES = 3000


def real_tokens(batches: Iterable[Batch]) -> int:
    return sum(int(batch.source_lengths.sum()) + batch.num_labels for batch in batches)


def prepare(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"seconds": timed(TranslationDataModule(**arguments, augmentation=RATES).prepare_data)}


def serve(arguments: dict[str, Any], world_size: int, update: int) -> dict[str, Any]:
    """Rank 0, from that update on. The rate includes the first window's planning."""
    torch.set_num_threads(1)
    start, before = time.perf_counter(), private_mb()
    module = TranslationDataModule(**arguments, augmentation=RATES)
    loader = module.loader(rank=0, world_size=world_size)
    loader.load_state_dict(loader.state_dict() | {"updates": update % loader.planner.updates})
    made, batches = time.perf_counter(), iter(loader)
    tokens, first, most = real_tokens([next(batches)]), time.perf_counter() - start, 0.0
    for _ in range(BATCHES // world_size // 25):
        tokens += real_tokens(islice(batches, 25))
        most = max(most, private_mb() - before)
    return {"first": first, "rate": tokens / (time.perf_counter() - made), "mb": most}


def with_opustrainer(files: list[str], tokenizer_file: str) -> dict[str, Any]:
    """Its modifiers, then `tokenizers` with dropout and padding, on pairs sorted beforehand."""
    from opustrainer.modifiers.surface import TitleCaseModifier, UpperCaseModifier
    from opustrainer.modifiers.typos import TypoModifier
    from tokenizers import Tokenizer

    random.seed(0)
    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.model.dropout = RATES["subword_dropout"]
    tokenizer.enable_padding()
    kinds = {
        "upper_case": UpperCaseModifier,
        "title_case": TitleCaseModifier,
        "typos": TypoModifier,
    }
    modifiers = [kind(RATES[name]) for name, kind in kinds.items()]
    pairs = pairs_of(files, 50_000)
    lines, tokens = sorted(map("\t".join, pairs), key=len), 0
    start = time.perf_counter()
    for at in range(0, len(lines), 128):
        batch = lines[at : at + 128]
        for modifier in modifiers:
            batch = list(modifier(batch))
        for texts in zip(*(line.split("\t")[:2] for line in batch), strict=True):
            ids = torch.from_numpy(
                np.array([one.ids for one in tokenizer.encode_batch_fast(texts)])
            )
            tokens += int((ids != 0).sum())
    return {"rate": tokens / (time.perf_counter() - start)}
