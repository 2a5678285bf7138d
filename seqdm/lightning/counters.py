"""Everything that depends on the internals of Lightning's loops.

pyproject.toml bounds the Lightning version for this file's sake, and the tests
exercise each private name used here.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import lightning
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from seqdm.errors import SeqdmError
from seqdm.storage.state import Position


@dataclass(frozen=True)
class Progress:
    """How far a run is, in batches of one rank."""

    epoch: int = 0
    batches: int = 0  # done in this epoch
    total: int = 0  # done in the whole run
    accumulation: int = 1
    last: bool = False  # the epoch's batches are done, but not its closing hooks
    validated: bool = True  # no validation can be due after the last batch done

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.batches // self.accumulation, self.last)

    def after_batch(self, batches_per_epoch: float) -> "Progress":
        done = self.batches + 1
        last = done >= batches_per_epoch
        return replace(self, batches=done, total=self.total + 1, last=last, validated=False)

    def next_epoch(self) -> "Progress":
        epoch = self.epoch + 1 if self.batches else self.epoch
        return Progress(epoch=epoch, total=self.total, accumulation=self.accumulation)

    def rescaled(self, accumulation: int, updates: int) -> "Progress":
        """The progress at the last finished update, counted under another accumulation."""
        done, pending = divmod(self.batches, self.accumulation)
        cut_short = self.last and done != updates  # by limit_train_batches
        if cut_short and (pending or accumulation != self.accumulation):
            total = self.total * accumulation // self.accumulation
            return replace(self.next_epoch(), total=total, accumulation=accumulation)
        return replace(
            self,
            batches=done * accumulation,
            total=(self.total - pending) * accumulation // self.accumulation,
            accumulation=accumulation,
            validated=self.validated or bool(pending),
        )


_STEPS = ("ready", "started", "processed", "completed")
_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"
_OPTIMIZER = "epoch_loop.automatic_optimization.optim_progress"
_LOOP_STATE = "epoch_loop.state_dict"


def is_running(trainer: Trainer) -> bool:
    return trainer.state.status == TrainerStatus.RUNNING


def is_fitting(trainer: Trainer) -> bool:
    return trainer.state.fn == TrainerFn.FITTING


@contextmanager
def logging_apart(model: LightningModule) -> Iterator[None]:
    """Log at an evaluation's end, so that the model may still log its own value under that name.

    Lightning refuses a name that is logged twice from one hook with other arguments.
    """
    hook = model._current_fx_name
    model._current_fx_name = hook and hook.replace("_epoch_end", "_epoch_start")
    try:
        yield
    finally:
        model._current_fx_name = hook


def next_batch(trainer: Trainer) -> tuple[int, int]:
    return epoch_to_serve(trainer), trainer.fit_loop.batch_idx + 1


def epoch_to_serve(trainer: Trainer) -> int:
    return 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]


def calling_trainer() -> Trainer | None:
    """Find on the call stack the Trainer whose fit loop is calling, as no loader is told."""
    owners: Iterator[Any] = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((owner.trainer for owner in owners if type(owner).__name__ == "_FitLoop"), None)


def restarts_inside_update(trainer: Trainer) -> bool:
    done = trainer.fit_loop.batch_idx + 1
    return trainer.fit_loop.restarting and bool(done % trainer.accumulate_grad_batches)


def validates_by_time(trainer: Trainer) -> bool:
    return getattr(trainer, "_val_check_time_interval", None) is not None


def logged_metrics(trainer: Trainer) -> dict[str, Any]:
    """The metrics as last computed. Computing them again could wait for ranks that do not save."""
    return trainer._logger_connector._callback_metrics


def reload_train_loader(trainer: Trainer) -> None:
    """Make Lightning ask for the loader again. Under FSDP it caches the length too early."""
    trainer.fit_loop._combined_loader = None


def count_step(checkpoint: dict[str, Any]) -> None:
    """Add to a checkpoint's counters an optimizer step that its weights already hold."""
    checkpoint["global_step"] += 1
    for counts in _fit_loop_state(checkpoint)[_OPTIMIZER]["optimizer"]["step"].values():
        counts["completed"] += 1


def saved_epoch(checkpoint: dict[str, Any]) -> Progress:
    """The start of the next epoch, for a checkpoint without a position of ours."""
    loop = _fit_loop_state(checkpoint)
    total = loop[_BATCHES]["total"]["processed"]
    return Progress(epoch=loop[_EPOCHS]["current"]["started"], total=total)


def move_checkpoint(checkpoint: dict[str, Any], at: Progress) -> None:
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


def settle_restart(trainer: Trainer, at: Progress) -> None:
    """Before the first batch after a resume, undo what Lightning assumes about a restart."""
    end_restart(trainer)
    trainer.fit_loop.epoch_loop._batches_that_stepped = at.total // at.accumulation
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint):
            # Or it would save this step again, in the middle of the next window.
            callback._last_global_step_saved = trainer.global_step


def end_restart(trainer: Trainer) -> None:
    """Clear the restart flag, under which Lightning skips the epoch's ReduceLROnPlateau step."""
    trainer.fit_loop._restarting = False
