import gc
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

from seqdm import Corpus
from seqdm.storage import shared as sharing
from seqdm.storage.shared import SharedArrays
from tests.processes import Forked, on_ranks
from tests.support import make_module, random_pairs, write_pairs

LARGE = SharedArrays("key", sharing.FROM_PAIRS)
MIXED = [Corpus("train", weight=1), Corpus("other", weight=2)]
SETTINGS = [
    {},
    {"seed": 1},
    {"val_share": 0.1},
    {"val_share": 0.1, "seed": 1},
    {"val": "other", "filters": {"drop_overlap": True}},
    {"filters": {"deduplicate": True}},
    {"filters": {"max_length": 12}},
    {"filters": {"max_length": 12, "truncate": True}},
    {"filters": {"keep": lambda table: np.arange(len(table)) % 2 == 0}},
    {"filters": {"keep": lambda table: np.arange(len(table)) % 2 == 1}},
    {"batching": {"max_tokens": 300}},
    {"batching": {"max_tokens": 300, "shuffle": False}},
    {"batching": {"max_tokens": 300, "bucket_width": 4}},
    {"batching": {"max_tokens": 300, "bucket_width": 4}, "filters": {"max_length": 100}},
    {"batching": {"layout": "decoder_only"}},
    {"augmentation": {"subword_dropout": 0.1}},
    {"augmentation": {"subword_dropout": 0.5}},
    {"train": MIXED},
    {"train": [MIXED[0], Corpus("other", weight=3)]},
    {"train": [MIXED[0], Corpus("other", weight={0: 2, 1: 0})]},
]


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


def files():
    return list(Path().glob("seqdm-*/*.arrow"))


def epochs(loader):
    return [[(batch.indices.tolist(), batch.labels.tolist()) for batch in loader] for _ in range(2)]


@pytest.mark.filterwarnings("ignore:.*(dropped|occur in training)")
def test_runs_side_by_side_get_the_batches_that_each_would_alone(monkeypatch):
    write_pairs("train", random_pairs(400))
    write_pairs("other", random_pairs(90))
    alone = [epochs(make_module(**one).loader(rank=1, world_size=2)) for one in SETTINGS]
    assert not files()
    monkeypatch.setattr(sharing, "FROM_PAIRS", 1)
    monkeypatch.setattr(sharing, "_release", lambda file, kept=[]: kept.append(file))  # all live on
    assert [epochs(make_module(**one).loader(rank=1, world_size=2)) for one in SETTINGS] == alone
    assert len(files()) > len(SETTINGS)


def test_a_further_rank_makes_nothing_and_the_last_leaves_nothing(monkeypatch):
    write_pairs("train", random_pairs(400))
    monkeypatch.setattr(sharing, "FROM_PAIRS", 1)
    first = iter(make_module(val_share=0.1).loader(rank=0, world_size=2))
    next(first)
    for name in (
        "plan.planner.sort_pairs",
        "serve.split.lengths_of",
        "quality.selection._run_filters",
    ):
        monkeypatch.setattr(f"seqdm.{name}", None)
    monkeypatch.setattr("seqdm.plan.sampler.SortedPairs.shuffled", None)
    assert list(make_module(val_share=0.1).loader(rank=1, world_size=2))
    assert files()
    del first
    gc.collect()
    assert not files()


def take_part():
    import torch.distributed as dist

    def make():
        print("making")
        return np.arange(100_000)

    tempfile.tempdir = None
    dist.init_process_group("gloo")
    dist.barrier()
    values = LARGE.array("values", make)
    dist.barrier()
    assert values.sum() == 99_999 * 50_000


def test_of_processes_that_start_together_one_makes_the_arrays():
    assert "".join(on_ranks(3, take_part)).count("making") == 1


def die_holding():
    tempfile.tempdir = None
    values = LARGE.array("values", lambda: np.zeros(9))
    os.kill(os.getpid(), signal.SIGKILL)
    return values


def test_a_killed_runs_file_is_never_read():
    assert Forked(die_holding).wait().status == -signal.SIGKILL
    assert files()
    assert LARGE.array("values", lambda: np.ones(9)).all()
    assert not files()


def test_an_error_in_the_making_leaves_no_file():
    with pytest.raises(ZeroDivisionError):
        LARGE.array("values", lambda: 1 / 0)
    assert not files()


def test_without_a_temporary_folder_a_process_holds_its_own(caplog):
    Path(f"seqdm-{os.getuid()}").touch()
    assert LARGE.array("values", lambda: np.ones(9)).all()
    assert "TMPDIR" in caplog.text
