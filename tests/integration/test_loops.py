"""The loops of docs/loops.md on real processes, beside Lightning's Trainer."""

import os
import shutil
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule, Trainer

from seqdm import Evaluator, SeqdmError
from tests.examples import blocks_of, run_blocks, write_data
from tests.harness import QUIET
from tests.optional import needs
from tests.processes import Forked, on_ranks, torchrun
from tests.support import ROOT, make_module

SHARED, *_LOOPS = blocks_of(ROOT / "docs/loops.md")
LOOPS = dict(zip(["plain", "fabric", "accelerate", "deepspeed"], _LOOPS, strict=True))
FLOAT64 = "import torch; torch.set_default_dtype(torch.float64)\n"
FLOAT32_MODEL = "Model().float(); torch.set_default_dtype(torch.float32)"
SAVE = """
torch.save(model.state_dict(), f"weights-{os.environ.get('RANK', 0)}.pt")
if torch.distributed.is_initialized():
    torch.distributed.barrier()
"""
pytestmark = pytest.mark.xdist_group("loops")


def with_the_trainer(decays):
    names = run_blocks([FLOAT64, SHARED])

    class Lit(LightningModule):
        def training_step(self, batch, _):
            return self.net(batch)

        def validation_step(self, batch, _):
            return self.net.greedy(batch, names["dm"].eos_id)

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
            steps, last = self.trainer.estimated_stepping_batches, 0.0 if decays else 1.0
            scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, last, steps)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    lit, evaluator = Lit(), Evaluator(metrics=["bleu", "chrf"])
    lit.net = names["Model"]()
    trainer = Trainer(max_epochs=2, callbacks=[evaluator], **QUIET)
    trainer.fit(lit, names["dm"])
    assert trainer.accumulate_grad_batches > 2 and trainer.global_step > 4
    torch.save([lit.net.state_dict(), evaluator.scores, evaluator.outputs], "expected.pt")


@pytest.fixture(autouse=True)
def corpus():
    write_data()


def assert_ends_as_the_trainer(ranks, decays=False, within=1e-9):
    if not Path("expected.pt").exists():
        status, output = Forked(with_the_trainer, decays).wait()
        assert not status, output
    expected, scores, outputs = torch.load("expected.pt")
    for rank in range(ranks):
        weights = torch.load(path := Path(f"weights-{rank}.pt"))
        path.unlink()
        assert max((weights[name] - expected[name]).abs().max() for name in expected) < within
    return scores, outputs


def run_loop(name, **env):
    os.environ.update(env)
    run_blocks([FLOAT64, SHARED, LOOPS[name], SAVE])


def test_a_plain_loop_under_torchrun_and_its_state_on_three_ranks():
    Path("loop.py").write_text("\n".join([FLOAT64, SHARED, LOOPS["plain"], SAVE]))
    command = "--standalone --local-addr=127.0.0.1 --nproc-per-node=2 loop.py"
    status, output = Forked(torchrun, command.split()).wait()
    assert not status, output
    scores, outputs = assert_ends_as_the_trainer(2)
    assert output.count(str({"bleu": scores["val_bleu"], "chrf": scores["val_chrf"]})) == 2
    assert Path("outputs/val.de-en.txt").read_bytes().count(b"\n") == len(outputs["val"]) == 7

    shutil.copy("update-0-2.pt", "resume.pt")
    Path("update-0-1.pt").unlink()
    on_ranks(3, run_loop, "plain")
    assert_ends_as_the_trainer(3)
    assert not Path("update-0-1.pt").exists()


@pytest.mark.parametrize("name", ["fabric", pytest.param("accelerate", marks=needs("accelerate"))])
def test_other_launchers_end_with_the_trainers_weights(name):
    on_ranks(2, run_loop, name)
    assert_ends_as_the_trainer(2, decays=name == "accelerate")


def run_deepspeed():
    """Its engine has no float64, so the weights start as those of the others and are then cast."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    run_blocks([FLOAT64, SHARED, LOOPS["deepspeed"].replace("Model()", FLOAT32_MODEL), SAVE])


@needs("deepspeed")  # which compiles its ops, and so is in no extra
def test_deepspeeds_engine_ends_with_the_trainers_weights():
    on_ranks(2, run_deepspeed)
    assert_ends_as_the_trainer(2, within=1e-5)


def misuse_loaders():
    rank, module = int(os.environ["RANK"]), make_module("data/train")
    early = module.loader()
    with pytest.raises(SeqdmError, match=r"all 2 ranks get the same batches.*dm\.loader"):
        next(iter(module.train_dataloader()))
    dist.init_process_group("gloo")
    with pytest.raises(SeqdmError, match=r"all 2 ranks get the same batches.*dm\.loader"):
        next(iter(module.train_dataloader()))
    with pytest.raises(SeqdmError, match="once the process group is started"):
        next(early.updates())
    with warnings.catch_warnings(action="error"):
        next(iter(module.loader(world_size=1)))
    with pytest.raises(SeqdmError, match="seed is 0 on rank 0 and 1 on rank 1"):
        make_module("data/train", seed=rank).loader()
    with pytest.raises(SeqdmError, match="On rank 1: Found no file"):
        make_module("data/train", val=["data/val", "absent"][rank]).loader("val")
    with pytest.raises(SeqdmError, match=r"the ranks \[0, 0\]"):
        module.loader(rank=0, world_size=2)


def test_ranks_that_would_train_on_the_wrong_thing_are_told():
    on_ranks(2, misuse_loaders)
