"""An augmented epoch's windows: their size, their order, and making the next one ahead."""

import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import make_module, module_of, random_pairs, rows_of, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:An epoch's")
DROPOUT = {"subword_dropout": 0.1}


def note_process(source, target, _):
    Path(f"process-{os.getpid()}").touch()
    return source, f"{target}!"


@pytest.mark.parametrize("shuffle", [True, False])
def test_windows_are_sized_in_tokens(shuffle, monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_TOKENS", 5000)
    counts = []
    for longest in (4, 40):
        batching = {"max_tokens": 300, "shuffle": shuffle}
        loader = module_of(
            random_pairs(400, longest=longest), augmentation=DROPOUT, batching=batching
        ).loader()
        batches = list(loader)
        tokens = sum(
            int(batch.source_lengths.sum() + batch.target_lengths.sum()) for batch in batches
        )
        order = [index for batch in batches for index in batch.indices.tolist()]
        assert (sorted(order) if shuffle else order) == list(range(400))
        counts.append(loader.planner.windows.count)
        assert tokens / 5000 <= counts[-1] <= tokens / 4000 + 1
    assert counts[1] >= 3 * counts[0]


def test_the_next_window_is_made_while_this_one_is_served():
    seen, all_seen = [], threading.Event()

    def transform(source, target, _):
        seen.append(threading.current_thread())
        if seen.count(seen[-1]) == 50 and seen[-1] is not threading.main_thread():
            all_seen.set()
        return source, target

    loader = module_of(random_pairs(50), augmentation={"transform": transform}).loader()
    next(iter(loader))
    assert all_seen.wait(60)
    before = seen.count(threading.main_thread())
    loader.set_epoch(1)
    next(iter(loader))
    assert seen.count(threading.main_thread()) == before
    loader.close()
    assert not any(thread.is_alive() for thread in set(seen) - {threading.main_thread()})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_change_the_rows(method):
    options = {"augmentation": DROPOUT | {"transform": note_process}}
    expected = rows_of(module_of(random_pairs(50), **options).loader())
    loader = make_module(loading={"num_workers": 1, "start_method": method}, **options).loader()
    assert rows_of(loader) == expected
    loader.close()
    assert len(list(Path().glob("process-*"))) == 2


def test_an_error_in_a_worker_or_in_a_later_window_names_the_line():
    pairs, fails = random_pairs(50), []

    def transform(source, target, _):
        return 1 / 0 if fails and source == pairs[41][0] else (source, target)

    module = module_of(pairs, augmentation={"transform": transform}, loading={"num_workers": 1})
    loader, fails[:] = module.loader(), [True]
    with pytest.raises(SeqdmError, match=r"^Augmentation's transform fails on .* line 42"):
        list(loader)
    loader.close()


@pytest.mark.parametrize("seed", range(3))
def test_the_heaviest_batches_of_all_windows_come_first(seed, monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_PAIRS", 1000)
    pairs = random_pairs(4000, seed) + random_pairs(12, seed, longest=40)
    batching = {"max_tokens": 400, "heaviest_first": True}
    batches = list(
        module_of(pairs, augmentation={"typos": 0.01}, batching=batching, seed=seed).loader()
    )
    shapes = [(len(batch), batch.source_ids.size(1), batch.labels.size(1)) for batch in batches]
    for cost in (
        lambda b, s, t: b * (s + t),
        lambda b, s, t: b * (s * s + t * t),
        lambda b, s, t: b * t,
    ):
        costs = [cost(*shape) for shape in shapes]
        assert max(costs[:3]) == max(costs)


def test_the_sample_does_not_grow_with_the_number_of_corpora(monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows._SAMPLE_PAIRS", 200)
    write_pairs("train", random_pairs(100))
    calls, train = [], [Corpus("train", name=str(at)) for at in range(30)]
    make_module(
        train, augmentation={"transform": lambda *given: calls.append(1) or given[:2]}
    ).loader()
    assert len(calls) == 200


def test_a_corpus_listed_twice_is_changed_in_two_ways():
    write_pairs("train", random_pairs(50))
    rows = [{}, {}]
    for batch in make_module(["train", "train"], augmentation={"subword_dropout": 0.5}).loader():
        for at, index, ids in zip(batch.corpus_ids, batch.indices, batch.source_ids, strict=True):
            rows[at][int(index)] = ids[ids != batch.pad_id].tolist()
    assert sum(rows[0][index] != rows[1][index] for index in range(50)) > 40


def test_an_interrupt_while_a_window_is_awaited_leaves_a_loader_that_closes():
    module = module_of(
        random_pairs(20), augmentation={"transform": slow_in_workers}, loading={"num_workers": 1}
    )
    list(loader := module.loader())
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    module.on_exception(KeyboardInterrupt())
    assert "seqdm window" not in [thread.name for thread in threading.enumerate()]


def slow_in_workers(source, target, _):
    time.sleep(0.05 if multiprocessing.parent_process() else 0)
    return source, target
