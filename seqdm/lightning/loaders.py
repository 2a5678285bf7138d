"""The two loaders that a Trainer can be given: one that follows the Driver, and one without it."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from lightning.pytorch import Trainer

from seqdm.batch.batch import Batch
from seqdm.errors import SeqdmError
from seqdm.lightning import checks, internals
from seqdm.lightning.driver import Driver
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import group_size

_REMEDY = (
    "Give the Trainer datamodule=..., not the module's loaders, and in a subclass that overrides "
    "setup, call super().setup(stage)."
)


class TrainerLoader:
    """What `fit` iterates: the Driver's loader, from wherever Lightning's counters stand.

    It keeps no position. Lightning may fetch a batch before it is needed, so only Lightning's
    counters tell which batches have been trained on.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __len__(self) -> int:
        return len(self._driver.loader)

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning may call iter() before it has restored its counters.
        trainer = self._driver.trainer
        epoch, start = internals.epoch_to_serve(trainer), internals.batches_done(trainer)
        yield from self._driver.loader.batches(epoch, start)

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, since the Trainer's epoch is always the one served."""

    def close(self) -> None:
        self._driver.loader.close()

    # Lightning warns at every resume about a loader without these two.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class GuardedLoader(Loader):
    """A Loader that either serves the right updates or refuses, if a Trainer gets it directly.

    Every loader that the module hands out is one. After `trainer.fit(model, dm.loader())` there is
    no Driver to set the accumulation. Lightning does call `loader.sampler.set_epoch` before each
    epoch, so that is where this follows the epoch and checks the Trainer.
    """

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    @property
    def sampler(self) -> SimpleNamespace:
        return SimpleNamespace(set_epoch=self._set_epoch_for_trainer)

    def _set_epoch_for_trainer(self, epoch: int) -> None:
        if group_size() > self.rank.world_size:
            raise SeqdmError(
                f"This loader was made for one device, so all {group_size()} ranks would get the "
                f"same batches. {_REMEDY}"
            )
        if self.split.training and (trainer := internals.calling_trainer()):
            self._check_trainer(trainer)
            epoch = internals.epoch_to_serve(trainer)
        self.set_epoch(epoch)

    def _check_trainer(self, trainer: Trainer) -> None:
        checks.check_strategy(trainer, fitting=True)
        if self.val_every_n_updates:
            raise SeqdmError(f"A loader alone cannot apply val_every_n_updates. {_REMEDY}")
        stops = self.split.defaults.stops
        is_alike = trainer.accumulate_grad_batches == self.accumulation
        if not is_alike and (stops or self.split.batching.tokens_per_update):
            raise SeqdmError(
                f"An update is {self.accumulation} of this loader's batches, and the Trainer "
                f"accumulates {trainer.accumulate_grad_batches}, which mis-scales the loss. "
                f"{_REMEDY}"
            )
        if is_alike and internals.restarts_inside_update(trainer):
            raise SeqdmError(f"The checkpoint is from the middle of an update. {_REMEDY}")
        if stops:
            checks.check_whole_updates(trainer)
