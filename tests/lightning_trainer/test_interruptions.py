"""A checkpoint from any moment of a step repeats and skips no update and no scheduler step."""

import os
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.optim.lr_scheduler import ExponentialLR, ReduceLROnPlateau

from tests.harness import QUIET, Model
from tests.support import make_module, random_pairs, write_pairs

# 3 updates of 2 batches an epoch.
DATA = {"val": "val", "batching": {"max_tokens": 160, "tokens_per_update": 236}}
HOOKS = [
    "on_train_epoch_start",
    "on_before_batch_transfer",
    "on_train_batch_start",
    "training_step",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "configure_gradient_clipping",
    "optimizer_step",
    "lr_scheduler_step",
    "on_train_batch_end",
    "on_validation_start",
    "validation_step",
    "on_validation_end",
    "on_train_epoch_end",
]
pytestmark = pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(60))
    write_pairs("val", random_pairs(5, seed=1))


class Halting(torch.optim.SGD):
    """Calls `midway` when some parameters have moved and others have not."""

    midway = None

    def step(self, closure):
        loss = closure()
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= self.param_groups[0]["lr"] * parameter.grad
            if self.midway:
                self.midway("midway")
        return loss


class Scheduled(Model):
    """Calls `act` before and after each of `hooks`, from the second epoch on."""

    def __init__(self, plateau, act=None, hooks=()):
        super().__init__()
        self.plateau, self.act, self.hooks = plateau, act, hooks
        for hook in set(hooks) & set(HOOKS):
            setattr(self, hook, self.around(hook, getattr(self, hook)))

    def around(self, hook, method):
        def wrapped(*arguments, **options):
            self.reach(hook)
            outcome = method(*arguments, **options)
            self.reach(hook)
            return outcome

        return wrapped

    def reach(self, hook):
        if hook in self.hooks and self.current_epoch == 1:
            self.act(self.trainer, hook)

    def configure_optimizers(self):
        optimizer = Halting(self.parameters(), lr=0.5)
        optimizer.midway = self.reach
        plateau = ReduceLROnPlateau(optimizer, "max", 0.7, patience=0)
        return [optimizer], [
            {"scheduler": ExponentialLR(optimizer, 0.95), "interval": "step"},
            {"scheduler": ExponentialLR(optimizer, 0.9), "interval": "epoch"},
            {"scheduler": plateau, "interval": self.plateau, "monitor": "val_loss"},
        ]


def train(model, path=None, **options):
    module = make_module(**DATA, val_every_n_updates=1 if model.plateau == "step" else None)
    trainer = Trainer(max_epochs=3, num_sanity_val_steps=0, **QUIET | options)
    trainer.fit(model, module, ckpt_path=path)
    return trainer.global_step, trainer.optimizers[0].param_groups[0]["lr"], model.weights()


def assert_ends_as(whole, plateau, path):
    steps, rate, weights = train(Scheduled(plateau), path)
    assert (steps, rate) == (9, pytest.approx(whole[1], rel=1e-12)), path
    assert (weights - whole[2]).abs().max() < 1e-9, path


@pytest.mark.parametrize("plateau", ["epoch", "step"])
@pytest.mark.parametrize("delivery", ["signal", "call"])
def test_a_checkpoint_from_any_hook(plateau, delivery, monkeypatch):
    """The signal is the one with which SLURM has Lightning save and requeue."""
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setattr("lightning.pytorch.trainer.connectors.signal_connector.call", lambda _: 0)
    reached = []

    def act(trainer, hook):
        reached.append(hook)
        if delivery == "signal":
            os.kill(os.getpid(), signal.SIGUSR1)
        else:
            trainer.save_checkpoint(f"run/{len(reached)}-{hook}.ckpt")

    hooks = HOOKS + ["midway"] * (delivery == "signal")
    options = {"plugins": [SLURMEnvironment()], "default_root_dir": "run"}
    whole = train(Scheduled(plateau, act, hooks), **options)
    assert set(reached) == set(hooks)
    assert whole[1] < 0.5 * 0.95**9 * 0.9**3 * 0.5
    distinct = {path.read_bytes(): path for path in sorted(Path("run").glob("*.ckpt"))}
    assert len(distinct) > 20
    for path in distinct.values():
        assert_ends_as(whole, plateau, path)


@pytest.mark.parametrize("hook", [*HOOKS, "midway"])
def test_ctrl_c_at_any_hook(hook):
    def act(trainer, _):
        if trainer.global_step >= 5 or hook == "on_train_epoch_start":
            os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    saver = {"callbacks": [OnExceptionCheckpoint(".", "stopped")], "enable_checkpointing": True}
    try:
        with pytest.raises(SystemExit):
            train(Scheduled("epoch", act, [hook]), **saver)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert_ends_as(train(Scheduled("epoch")), "epoch", "stopped.ckpt")


def test_the_default_checkpoint_loses_no_plateau_step():
    saver = ModelCheckpoint("saved", "{epoch}", save_top_k=-1)
    whole = train(Scheduled("epoch"), callbacks=[saver], enable_checkpointing=True)
    for epoch in (0, 1):
        assert_ends_as(whole, "epoch", f"saved/epoch={epoch}.ckpt")
