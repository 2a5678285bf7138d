"""A loader that reaches a Trainer without its module serves the right updates, or refuses."""

import warnings
from types import SimpleNamespace

from lightning.pytorch import Trainer

from seqdm.errors import SeqdmError
from seqdm.lightning import checks, counters
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import group_size

_REMEDY = (
    "Give the Trainer datamodule=..., not the module's loaders, and in a subclass that overrides "
    "setup, call super().setup(stage)."
)


class GuardedLoader(Loader):
    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    @property
    def sampler(self) -> SimpleNamespace:
        """`sampler.set_epoch` is the only call that Lightning makes to such a loader."""
        return SimpleNamespace(set_epoch=self._set_epoch_for_trainer)

    def _set_epoch_for_trainer(self, epoch: int) -> None:
        if group_size() > self.rank.world_size:
            raise SeqdmError(
                f"This loader was made for one device, so all {group_size()} ranks would get the "
                f"same batches. {_REMEDY}"
            )
        if self.split.training and (trainer := counters.calling_trainer()):
            self._check(trainer)
            epoch = counters.epoch_to_serve(trainer)
        self.set_epoch(epoch)

    def _check(self, trainer: Trainer) -> None:
        checks.check_strategy(trainer, fitting=True)
        theirs = trainer.accumulate_grad_batches
        if self.val_every_n_updates:
            raise SeqdmError(f"A loader alone cannot apply val_every_n_updates. {_REMEDY}")
        if theirs != self.accumulation:
            message = (
                f"An update is {self.accumulation} of this loader's batches, and the Trainer "
                f"accumulates {theirs}, which mis-scales the loss. {_REMEDY}"
            )
            if self.split.batching.tokens_per_update:
                raise SeqdmError(message)
            warnings.warn(message, stacklevel=2)
        elif counters.restarts_inside_update(trainer):
            raise SeqdmError(f"The checkpoint is from the middle of an update. {_REMEDY}")
