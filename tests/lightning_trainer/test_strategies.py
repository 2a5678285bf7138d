import sys
from unittest import mock

import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from seqdm import SeqdmError
from seqdm.lightning.checks import check_strategy
from tests.harness import QUIET, Model, assert_goes_on, fit, run
from tests.support import make_module, random_pairs, write_pairs

DATA = {"batching": {"max_tokens": 160, "tokens_per_update": 236}}


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(60))


def test_a_model_parallel_strategy_is_refused():
    class Sharded(DDPStrategy):
        distributed_sampler_kwargs = property(lambda self: {"num_replicas": 1, "rank": 0})

    check_strategy(Trainer(devices=2, strategy="ddp", **QUIET), fitting=True)
    with pytest.raises(SeqdmError, match="1 data-parallel replicas on 2 ranks"):
        check_strategy(Trainer(devices=2, strategy=Sharded(), **QUIET), fitting=True)


@pytest.mark.parametrize("bare", [False, True])
def test_a_strategy_that_accumulates_by_itself_is_refused(bare):
    class Engine(SingleDeviceStrategy):
        handles_gradient_accumulation = True

    with pytest.raises(SeqdmError, match=r"how Engine scales the loss.*dm\.loader"):
        fit("run", {}, bare=bare, trainer={"strategy": Engine()})


def test_deepspeed_is_refused_before_it_reads_the_loader(monkeypatch):
    """Lightning's own class, short of the engine and the GPU that it starts with."""
    for flag in ("_DEEPSPEED_AVAILABLE", "_DEEPSPEED_GREATER_EQUAL_0_16"):
        monkeypatch.setattr(f"lightning.pytorch.strategies.deepspeed.{flag}", True, raising=False)
    monkeypatch.setitem(sys.modules, "deepspeed", mock.MagicMock(__version__="0.18.0"))
    monkeypatch.setattr(DeepSpeedStrategy, "setup_environment", lambda self: None)
    trainer = Trainer(strategy=DeepSpeedStrategy(), devices=1, max_epochs=1, **QUIET)
    with pytest.raises(SeqdmError, match="how DeepSpeedStrategy scales the loss"):
        trainer.fit(Model(), make_module(**DATA))


class RestoresLate(SingleDeviceStrategy):
    """As FSDP does: after `configure_optimizers`, which may have read the loader."""

    restore_checkpoint_after_setup = True


@pytest.mark.filterwarnings("ignore:An epoch's", "ignore:Going on from a fresh epoch")
@pytest.mark.parametrize(
    "change",
    [
        {"tokenization": {"kind": "char"}, "on_mismatch": "new_epoch"},
        {"batching": DATA["batching"] | {"max_tokens": 60}},
    ],
)
def test_a_late_restore_serves_the_checkpoints_ids_and_updates(change):
    class Reading(Model):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    fit("first", DATA, save_at=["batch_end"])
    path, model = "first-batch_end-0-2.ckpt", Reading()
    early = run("early", DATA | change, resume=path)
    trainer = Trainer(strategy=RestoresLate(), max_epochs=2, **QUIET)
    trainer.fit(model, make_module(**DATA | change), ckpt_path=path)
    assert trainer.global_step == max(early["updates"]) + 1
    assert_goes_on(early | {"weights": model.weights()}, early, 0)
