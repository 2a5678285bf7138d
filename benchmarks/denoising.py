"""Serving monolingual text with spans hidden."""

from itertools import islice
from typing import Any

import torch

from benchmarks.augmenting import BATCHES, real_tokens
from benchmarks.measuring import timed
from seqdm import TranslationDataModule


def serve(arguments: dict[str, Any]) -> dict[str, Any]:
    """One rank without workers. The rate includes the epoch's planning."""
    torch.set_num_threads(1)
    loader, tokens = TranslationDataModule(**arguments).loader(), []
    seconds = timed(lambda: tokens.append(real_tokens(islice(loader, BATCHES))))
    return {"rate": tokens[0] / seconds}
