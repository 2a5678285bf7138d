"""The Trainer's options that count batches, set so that they count updates on any hardware."""

import warnings
from typing import Any

from lightning.pytorch import Trainer

from seqdm.errors import SeqdmError
from seqdm.lightning import counters
from seqdm.options.settings import Settings


class TrainerOptions:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._changed: dict[str, tuple[Any, Any]] = {}  # the user's value, and the one set here

    def restore(self) -> None:
        """Put back the user's Trainer settings that an earlier plan overrode."""
        for name, (own, ours) in self._changed.items():
            if getattr(self._trainer, name) == ours:
                setattr(self._trainer, name, own)
        self._changed = {}

    def apply(self, settings: Settings, accumulation: int) -> None:
        self.restore()
        trainer, every = self._trainer, settings.val_every_n_updates
        self._set("accumulate_grad_batches", accumulation)
        if not every or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        usual = not counters.validates_by_time(trainer) and not self._counts_batches()
        if not (
            usual and trainer.val_check_interval == 1 == (trainer.check_val_every_n_epoch or 1)
        ):
            raise SeqdmError(
                f"val_every_n_updates={every} decides when to validate. Remove it, or the "
                "Trainer's val_check_interval and check_val_every_n_epoch."
            )
        self._set("val_check_interval", every * accumulation)
        self._set("check_val_every_n_epoch", None)

    def warn(self, settings: Settings) -> None:
        """When training starts, warn of Trainer settings that will not follow the updates."""
        trainer, accumulation = self._trainer, self._trainer.accumulate_grad_batches
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        if settings.val_every_n_updates:
            if trainer.limit_val_batches and not any(trainer.num_val_batches):
                _warn("val_every_n_updates has no effect without `val` and a validation_step.")
        elif settings.batching.tokens_per_update and self._validates_inside_epochs():
            _warn(
                f"Trainer(val_check_interval={trainer.val_check_interval}) counts batches, so it "
                "falls on other updates on other hardware. Give the module val_every_n_updates."
            )
        if trainer.num_training_batches % accumulation:
            _warn(
                f"An epoch is limited to {trainer.num_training_batches} batches, which leaves its "
                f"last update partly filled and mis-scaled. Use a multiple of {accumulation}."
            )

    def _counts_batches(self) -> bool:
        return isinstance(self._trainer.val_check_interval, int)

    def _validates_inside_epochs(self) -> bool:
        trainer = self._trainer
        if counters.validates_by_time(trainer) or not trainer.enable_validation:
            return False
        return self._counts_batches() or trainer.val_check_interval != 1

    def _set(self, name: str, value: Any) -> None:
        self._changed[name] = getattr(self._trainer, name), value
        setattr(self._trainer, name, value)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
