"""Everything that depends on the internals of Lightning's loops.

pyproject.toml bounds the Lightning version for this file's sake, and tests/training/test_resume.py
exercises each private name used here.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import lightning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from seqdm.errors import SeqdmError
from seqdm.training.resume import Position

_STEPS = ("ready", "started", "processed", "completed")
_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"
_LOOP_STATE = "epoch_loop.state_dict"


def is_running(trainer: Trainer) -> bool:
    return trainer.state.status == TrainerStatus.RUNNING


def is_fitting(trainer: Trainer) -> bool:
    return trainer.state.fn == TrainerFn.FITTING


def next_batch(trainer: Trainer) -> tuple[int, int]:
    return trainer.current_epoch, trainer.fit_loop.batch_idx + 1


def check_data_parallel(trainer: Trainer) -> None:
    sampling = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
    replicas = sampling.get("num_replicas", trainer.world_size)
    if replicas != trainer.world_size:
        raise SeqdmError(
            f"{type(trainer.strategy).__name__} has {replicas} data-parallel replicas on "
            f"{trainer.world_size} ranks. seqdm gives each rank its own batches, which would break "
            "a model-parallel group. Use a data-parallel strategy such as 'ddp'."
        )


def saved_epoch(checkpoint: dict[str, Any]) -> Position:
    """The start of the next epoch, for a checkpoint without a position of ours."""
    loop = _fit_loop_state(checkpoint)
    total = loop[_BATCHES]["total"]["processed"]
    return Position(epoch=loop[_EPOCHS]["current"]["started"], total=total)


def move_checkpoint(checkpoint: dict[str, Any], at: Position) -> None:
    """Rewrite the fit loop's counters so that Lightning goes on from `at`.

    Left alone, it would lose the rest of an epoch stopped by `max_steps`, the gradients of an
    unfinished window, and a validation that was due.
    """
    loop, inside = _fit_loop_state(checkpoint), bool(at.batches)
    epochs = _counts(at.epoch + inside, at.epoch)
    loop[_EPOCHS] = {"total": epochs, "current": dict(epochs)}
    loop[_BATCHES] = {
        "total": _counts(at.total, at.total),
        "current": _counts(at.batches, at.batches),
        "is_last_batch": at.last,
    }
    # A validation batch that was started and not finished makes Lightning validate, if it is due.
    pending = int(inside and not at.validated)
    loop[_VALIDATION] = {
        "total": _counts(pending, 0),
        "current": _counts(0, 0),
        "is_last_batch": False,
    }
    loop[_LOOP_STATE]["_batches_that_stepped"] = at.total // at.accumulation - pending


def _counts(started: int, finished: int) -> dict[str, int]:
    return dict(zip(_STEPS, (started, started, finished, finished), strict=True))


def _fit_loop_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    try:
        loop = checkpoint["loops"]["fit_loop"]
        known = "_batches_that_stepped" in loop[_LOOP_STATE] and all(
            set(loop[name]) - {"is_last_batch"} == {"total", "current"}
            and set(loop[name]["total"]) == set(loop[name]["current"]) == set(_STEPS)
            for name in (_EPOCHS, _BATCHES, _VALIDATION)
        )
    except (KeyError, TypeError):
        known = False
    if not known:
        raise SeqdmError(
            "The checkpoint's loop state has an unknown layout, so an exact resume cannot be "
            f"promised. Lightning {checkpoint.get('pytorch-lightning_version')} wrote it and "
            f"{lightning.__version__} is installed: use a seqdm release that supports both."
        )
    return loop


class Tracker(Callback):
    """Follows a run's position for the module, which adds it to the Trainer by itself."""

    def __init__(self, trainer: Trainer) -> None:
        self.position = Position()
        self._own_accumulation = self._set_accumulation = trainer.accumulate_grad_batches
        self._module: Any = None
        self._resumed = False
        self._step_before_batch: int | None = None

    @classmethod
    def attach(cls, trainer: Trainer, module: Any) -> "Tracker":
        """`module` gets its `_restore`, `_check_ranks` and `_close_loaders` called."""
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        tracker = next((item for item in callbacks if isinstance(item, cls)), None) or cls(trainer)
        # First, so that the position is current when any other callback saves a checkpoint.
        callbacks[:] = [tracker, *(item for item in callbacks if item is not tracker)]
        tracker._module = module
        # Batch.indices carries them instead.
        warnings.filterwarnings("ignore", "Couldn't infer the batch indices .* `Loader`")
        return tracker

    def own_accumulation(self, trainer: Trainer) -> int:
        """The user's setting, not the one that an earlier fit left on this Trainer."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if any(isinstance(item, GradientAccumulationScheduler) for item in callbacks):
            raise SeqdmError(
                "GradientAccumulationScheduler changes the accumulation after the updates are "
                "planned, which would mis-scale the loss. Remove it."
            )
        if trainer.accumulate_grad_batches != self._set_accumulation:
            self._own_accumulation = trainer.accumulate_grad_batches
        return self._own_accumulation

    def set_accumulation(self, trainer: Trainer, accumulation: int) -> None:
        if accumulation > 1 and not trainer.lightning_module.automatic_optimization:
            raise SeqdmError(
                f"An update needs {accumulation} accumulated batches, and Lightning does not "
                "accumulate under manual optimization. Raise max_tokens, or remove "
                "tokens_per_update."
            )
        trainer.accumulate_grad_batches = self._set_accumulation = accumulation
        self.position = replace(self.position, accumulation=accumulation)

    def resume(self, checkpoint: dict[str, Any], at: Position) -> None:
        move_checkpoint(checkpoint, at)
        self.position, self._resumed, self._step_before_batch = at, True, None

    def current(self, trainer: Trainer) -> Position:
        """Counts a batch under way if its optimizer step is already in the weights."""
        if self._step_before_batch not in (None, trainer.global_step):
            return self._after_batch(trainer)
        return self.position

    def _after_batch(self, trainer: Trainer) -> Position:
        done = self.position.batches + 1
        last = done >= trainer.num_training_batches
        total = self.position.total + 1
        return replace(self.position, batches=done, total=total, last=last, validated=False)

    def _tell(self, trainer: Trainer, call: Callable[[Any], None]) -> None:
        # The Trainer keeps this callback even if it is later given other data.
        if trainer.datamodule is self._module:  # type: ignore[attr-defined]
            call(self._module)

    def on_load_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        self._tell(trainer, lambda module: module._restore(checkpoint))

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        self.position = replace(self.position.next_epoch(), epoch=trainer.current_epoch)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.position = replace(self.position, validated=True)
        self._step_before_batch = trainer.global_step
        if not self._resumed:
            return
        self._resumed = False
        # While this is set, Lightning skips the epoch's ReduceLROnPlateau step.
        trainer.fit_loop._restarting = False
        updates = self.position.total // self.position.accumulation
        trainer.fit_loop.epoch_loop._batches_that_stepped = updates
        for callback in trainer.checkpoint_callbacks:
            if isinstance(callback, ModelCheckpoint):
                # Or it would save this step again, in the middle of the next window.
                callback._last_global_step_saved = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.position, self._step_before_batch = self._after_batch(trainer), None

    def on_validation_start(self, trainer: Trainer, _: Any) -> None:
        if not is_fitting(trainer):
            self._tell(trainer, lambda module: module._check_ranks("val"))
        elif self._resumed and not trainer.sanity_checking:
            trainer.fit_loop._restarting = False

    def on_validation_end(self, trainer: Trainer, _: Any) -> None:
        if is_fitting(trainer):
            self.position = replace(self.position, validated=True)

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        stopping = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        if self.position.last or not stopping:
            self.position = replace(self.position.next_epoch(), epoch=self.position.epoch + 1)

    def on_test_start(self, trainer: Trainer, _: Any) -> None:
        self._tell(trainer, lambda module: module._check_ranks("test"))

    def on_predict_start(self, trainer: Trainer, _: Any) -> None:
        self._tell(trainer, lambda module: module._check_ranks("predict"))

    def on_exception(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._tell(trainer, lambda module: module._close_loaders())
