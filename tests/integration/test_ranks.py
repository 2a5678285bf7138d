import os
import resource
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from seqdm.corpus.files import BLOCK_BYTES
from tests.harness import assert_goes_on, fit, fit_all, result, run, run_as_script, run_on
from tests.processes import Forked, on_ranks
from tests.support import make_module, random_pairs, write_pairs

DATA = {"batching": {"max_tokens": 100, "tokens_per_update": 250}}


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(120))


def test_validation_is_equal_on_1_2_and_3_processes():
    sizes = (1, 5, 47)
    for size in sizes:
        write_pairs(f"val{size}", random_pairs(size, seed=size + 4))

    def runs(processes):
        splits = {size: dict.fromkeys(("val", "test", "predict"), f"val{size}") for size in sizes}
        return [{"name": f"{size}-{processes}", "data": DATA | splits[size]} for size in sizes]

    for options in runs(1):
        fit(**options)
    run_on(2, runs(2))
    run_on(3, runs(3))
    for size in sizes:
        one = result(f"{size}-1")
        written = Path(f"{size}-1-outputs/val.de-en.txt").read_text()
        assert 0 < one["scores"]["val_bleu"] < 100
        assert written.count("\n") == size
        for processes in (2, 3):
            many = result(f"{size}-{processes}")
            assert many["scores"] == one["scores"]
            assert many["val_loss"] == pytest.approx(one["val_loss"], abs=1e-9)
            assert Path(f"{size}-{processes}-outputs/val.de-en.txt").read_text() == written
            assert Path(f"{size}-{processes}-outputs/test.de-en.txt").read_text() == written
            echoed = Path(f"{size}-{processes}-outputs/predict.de-en.txt").read_text()
            assert echoed == Path(f"val{size}.de").read_text()


def test_the_trainers_accumulation_and_fewer_pairs_than_ranks():
    plain, tiny = (
        {"batching": {"max_tokens": 100}},
        {"train": write_pairs("tiny", [("a", "b")] * 2)},
    )
    twice = {"accumulate_grad_batches": 2}
    run_on(3, [{"name": "3x2", "data": plain, "trainer": twice}, {"name": "tiny3", "data": tiny}])
    assert_goes_on(result("3x2"), run("1x6", plain, trainer={"accumulate_grad_batches": 6}), 0)
    assert_goes_on(result("tiny3"), run("tiny1", tiny), 0)


@pytest.mark.parametrize("strategy", ["auto", "ddp_spawn"])
def test_lightnings_own_launchers_with_workers(strategy):
    data = DATA | {"loading": {"num_workers": 1, "start_method": "fork"}}
    runs = [{"name": "two", "data": data, "trainer": {"strategy": strategy}}]
    # Plain DDP starts its ranks by running the script again.
    output = (
        run_as_script(2, runs) if strategy == "auto" else Forked(fit_all, runs, 2).wait().output
    )
    assert "250 target tokens an update = 2 devices x 2 batches" in output
    assert_goes_on(result("two"), run("one", DATA), 0)
    # Under plain DDP, the one child of rank 0 is rank 1, which runs the rest of the script too.
    assert int(Path("two.children").read_text()) <= (strategy == "auto")


def test_a_one_device_loader_is_refused_on_several_ranks():
    output = run_on(2, [{"name": "two", "data": DATA, "bare": True}], succeeds=False)
    assert "all 2 ranks would get the same batches" in output


def test_bf16_true_under_ddp():
    run_on(2, [{"name": "two", "data": DATA, "trainer": {"precision": "bf16-true"}}])
    two, one = result("two"), run("one", DATA)
    assert two["updates"] == one["updates"]
    assert (two["weights"] - one["weights"]).abs().max() < 0.05


def fit_on_node(corpora):
    node = int(os.environ["GROUP_RANK"])
    data = DATA | {"train": corpora[node], "cache_dir": f"cache{node}"}
    fit("nodes", data, trainer={"num_nodes": 2})


def two_nodes(corpora, succeeds):
    return on_ranks(2, fit_on_node, corpora, nodes=2, succeeds=succeeds)


def test_two_nodes_with_separate_caches_train():
    two_nodes(["train", write_pairs("copy", random_pairs(120))], succeeds=True)
    assert_goes_on(result("nodes"), run("one", DATA), 0)
    assert list(Path("cache0/corpora").iterdir()) and list(Path("cache1/corpora").iterdir())


@pytest.mark.parametrize(
    ("other", "message"),
    [("differs", "The ranks do not hold the same data"), ("absent", "On rank 1: Found no file")],
)
def test_nodes_that_disagree_all_stop_with_the_reason(other, message):
    write_pairs("differs", random_pairs(200, seed=1))
    assert all(message in output for output in two_nodes(["train", other], succeeds=False))


def prepare_slowly(route):
    from seqdm.encode import storing

    def noted(*arguments):
        Path(f"attempt-{os.environ['RANK']}").touch()
        time.sleep(1.5)  # so that the others are waiting by now
        return write(*arguments)

    write, storing.write_store = storing.write_store, noted
    bad = {"train": "bad.tsv", "tokenization": {"pretrained": "first.ckpt"}}
    if route == "trainer":
        fit("run", bad, trainer={"devices": 4})
    else:
        torch.distributed.init_process_group("gloo")
        make_module(**bad).loader()


@pytest.mark.parametrize("route", ["trainer", "loader"])
def test_a_late_data_error_is_met_once_and_raised_on_every_rank(route):
    fit("first", DATA, trainer={"max_steps": 1}).save_checkpoint("first.ckpt")
    long_row = "a" + " " * (BLOCK_BYTES // 10) + "\tb\n"  # so that opening stops short of the error
    Path("bad.tsv").write_text("de\ten\n" + long_row * 50 + "a\tb\tc\n")
    outputs = on_ranks(4, prepare_slowly, route, succeeds=False)
    assert all("On rank 0: bad.tsv, line 52" in output for output in outputs)
    assert len(list(Path().glob("attempt-*"))) == 1


def fit_many_corpora():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    names = [write_pairs(f"part{at}", random_pairs(2, seed=at)) for at in range(5)] * 100
    fit("many", {"train": names, "val": names}, trainer={"max_epochs": 1})


def test_500_corpora_a_split_need_few_open_files():
    status, output = Forked(fit_many_corpora).wait()
    assert not status, output[-3000:]
    assert sum(map(len, result("many")["updates"].values())) == 1000
    assert len(list(Path("many-outputs").glob("*.txt"))) == 500


def slow_on_rank_0(table):
    time.sleep(0 if dist.get_rank() else 4)
    return [True] * len(table)


def load_under_a_short_timeout():
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    dist.barrier()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=2))
    assert len(make_module(filters={"keep": slow_on_rank_0}).loader())


def test_ranks_wait_for_a_slow_one_beyond_the_groups_timeout():
    write_pairs("train", random_pairs(40))
    make_module().prepare_data()
    on_ranks(2, load_under_a_short_timeout)
