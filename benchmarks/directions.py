"""A hundred languages in every direction, and the search for leaks."""

import json
import resource
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.measuring import PeakMemory, private_mb, timed
from seqdm import TranslationDataModule
from seqdm.datamodule import access_to

OPEN_FILES, BATCHES = 1024, 5000


def serve(arguments: dict[str, Any]) -> dict[str, Any]:
    """From the constructor to the first batch, and then some batches more."""
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    with PeakMemory(private_mb) as peak:
        start = time.perf_counter()
        loader = TranslationDataModule(**arguments).loader()
        batches = iter(loader)
        next(batches)
        first = time.perf_counter() - start
        rest = timed(lambda: sum(1 for _ in islice(batches, BATCHES)))
    files = (path for path in Path(arguments["cache_dir"]).rglob("*") if path.is_file())
    return {
        "first": first,
        "ms": rest / BATCHES * 1e3,
        "mb": peak.mb,
        "pairs": loader.planner.pairs,
        "cache_mb": sum(path.stat().st_size for path in files) / 1e6,
    }


def search_for_leaks(arguments: dict[str, Any]) -> dict[str, Any]:
    """The time of all preparation, and of the search within it."""
    from seqdm.quality.leaks import SharedSentences

    search, spent = SharedSentences._search, [0.0]

    def timed_search(self: SharedSentences) -> Any:
        start = time.perf_counter()
        found = search(self)
        spent[0] += time.perf_counter() - start
        return found

    SharedSentences._search = timed_search
    module = TranslationDataModule(**arguments)
    seconds = timed(module.prepare_data)
    return {
        "seconds": seconds,
        "search": spent[0],
        "pairs": len(access_to(module).splits("train")[0].corpora[0]),
    }


def write_table(path: Path, pairs: list[tuple[str, str]], directions: list[str]) -> Path:
    """A table whose rows take turns in these directions."""
    with path.open("w", encoding="utf-8") as file:
        for direction, (source, target) in zip(cycle(directions), pairs):
            file.write(json.dumps({"lp": direction, "source": source, "target": target}) + "\n")
    return path


def prepare_table(arguments: dict[str, Any]) -> dict[str, Any]:
    """The processor's time for all preparation."""
    module = TranslationDataModule(**arguments)
    start = time.process_time()
    module.prepare_data()
    return {"seconds": time.process_time() - start}
