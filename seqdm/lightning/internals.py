"""Everything that depends on the internals of Lightning's loops.

No version of Lightning is ruled out. Instead, `check_internals` looks for each private name that is
used here, a checkpoint's layout is checked, and `check_position` compares where a resume has led.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import lightning
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn, TrainerStatus

from seqdm.errors import SeqdmError
from seqdm.lightning.progress import Progress

# Keys of checkpoint["loops"]["fit_loop"]. The first three each have a "total" and a "current"
# record of how many epochs or batches have reached each of the phases.
_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"
_VALIDATION = "epoch_loop.val_loop.batch_progress"
_OPTIMIZER = "epoch_loop.automatic_optimization.optim_progress"
_LOOP_STATE = "epoch_loop.state_dict"
_PHASES = ("ready", "started", "processed", "completed")
# Attributes of a Trainer.
_PRIVATE_NAMES = (
    *("fit_loop._combined_loader", "fit_loop._restarting", "fit_loop.batch_idx"),
    *("fit_loop.epoch_loop._batches_that_stepped", "_logger_connector._callback_metrics"),
    "lightning_module._current_fx_name",
)


# Checking this version of Lightning


def check_internals(trainer: Trainer) -> None:
    """Refuse a Lightning that lacks a private name, since setting that would do nothing."""
    try:
        attrgetter(*_PRIVATE_NAMES)(trainer)
        attrgetter("_last_global_step_saved")(ModelCheckpoint())
    except AttributeError as error:
        raise _unsupported(str(error)) from None


def check_position(trainer: Trainer, progress: Progress) -> None:
    """Before the first batch after a resume, refuse a Trainer that is not where it was put."""
    actual, wanted = (
        (trainer.current_epoch, batches_done(trainer) - 1),
        (progress.epoch, progress.batches),
    )
    if actual != wanted:
        raise _unsupported(f"it has resumed at epoch and batch {actual}, and not at {wanted}")


def _unsupported(reason: str) -> SeqdmError:
    return SeqdmError(
        f"seqdm cannot train exactly under Lightning {lightning.__version__}: {reason}. Upgrade "
        "seqdm, or install 'lightning==2.6.*'."
    )


# Reading a Trainer


def is_running(trainer: Trainer) -> bool:
    """Return True during fit, validate, test or predict. A module keeps `trainer` after them."""
    return trainer.state.status == TrainerStatus.RUNNING


def is_fitting(trainer: Trainer) -> bool:
    """Return True if the Trainer's latest call is `fit`, even while that is validating."""
    return trainer.state.fn == TrainerFn.FITTING


def epoch_to_serve(trainer: Trainer) -> int:
    """Return the Trainer's epoch, or 0 if `overfit_batches` asks for the same batches each time."""
    return 0 if trainer.overfit_batches else trainer.current_epoch  # type: ignore[attr-defined]


def batches_done(trainer: Trainer) -> int:
    """Return how many of this epoch's batches the Trainer has counted."""
    return trainer.fit_loop.batch_idx + 1


def restarts_inside_update(trainer: Trainer) -> bool:
    """Return True if the Trainer is resuming with only some of an update's batches done."""
    pending = batches_done(trainer) % trainer.accumulate_grad_batches
    return trainer.fit_loop.restarting and pending > 0


def validates_by_time(trainer: Trainer) -> bool:
    """Return True if `val_check_interval` was given as a duration."""
    return getattr(trainer, "_val_check_time_interval", None) is not None


def logged_metrics(trainer: Trainer) -> dict[str, Any]:
    """Return the metrics as last computed.

    `trainer.callback_metrics` would compute them again, and could wait for ranks that do not save.
    """
    return trainer._logger_connector._callback_metrics


def calling_trainer() -> Trainer | None:
    """Search the call stack for the Trainer whose fit loop is calling, as no loader is told."""
    for frame, _ in traceback.walk_stack(None):
        caller: Any = frame.f_locals.get("self")
        if type(caller).__name__ == "_FitLoop":
            return caller.trainer
    return None


# Changing a running Trainer


def reload_train_loader(trainer: Trainer) -> None:
    """Make Lightning ask for the training loader, and so for its length, again.

    FSDP restores a checkpoint after `configure_optimizers`, which may have had the length cached.
    """
    trainer.fit_loop._combined_loader = None


def clear_restart_flag(trainer: Trainer) -> None:
    """Clear the flag under which Lightning skips the resumed epoch's ReduceLROnPlateau step."""
    trainer.fit_loop._restarting = False


def finish_restart(trainer: Trainer, progress: Progress) -> None:
    """Before the first batch after a resume, make the Trainer like one that never stopped."""
    clear_restart_flag(trainer)
    # This is the step under which loggers file their values.
    trainer.fit_loop.epoch_loop._batches_that_stepped = progress.total // progress.accumulation
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint):
            # Or it would save this step again, in the middle of the next update.
            callback._last_global_step_saved = trainer.global_step


@contextmanager
def logging_as_epoch_start(model: LightningModule) -> Iterator[None]:
    """File what is logged at an evaluation's end under the hook of its start.

    Lightning refuses a name that is logged twice from one hook with different arguments. This way
    the model may still log a value of its own under one of the Evaluator's names.
    """
    hook = model._current_fx_name
    model._current_fx_name = hook and hook.replace("_epoch_end", "_epoch_start")
    try:
        yield
    finally:
        model._current_fx_name = hook


# The fit loop's counters in a checkpoint


def read_next_epoch(checkpoint: dict[str, Any]) -> Progress:
    """Return the start of the next epoch, for a checkpoint that holds no Progress."""
    loop = _fit_loop_state(checkpoint)
    total = loop[_BATCHES]["total"]["processed"]
    return Progress(epoch=loop[_EPOCHS]["current"]["started"], total=total)


def write_progress(checkpoint: dict[str, Any], progress: Progress) -> None:
    """Rewrite a checkpoint's counters, before Lightning restores them, to go on from `progress`.

    Left alone, Lightning would lose the rest of an epoch stopped by `max_steps`, the gradients of
    an unfinished update, and a validation that was due.
    """
    loop, epoch_has_begun = _fit_loop_state(checkpoint), progress.batches > 0
    epochs = _counts(progress.epoch + int(epoch_has_begun), progress.epoch)
    loop[_EPOCHS] = {"total": epochs, "current": dict(epochs)}
    loop[_BATCHES] = {
        "total": _counts(progress.total, progress.total),
        "current": _counts(progress.batches, progress.batches),
        "is_last_batch": progress.last,
    }
    # A validation batch that was started and not finished makes Lightning validate, if it is due.
    pending = int(epoch_has_begun and not progress.validated)
    loop[_VALIDATION] = {
        "total": _counts(pending, 0),
        "current": _counts(0, 0),
        "is_last_batch": False,
    }
    # Lightning counts an update for the loggers only after the validation that follows it.
    loop[_LOOP_STATE]["_batches_that_stepped"] = progress.total // progress.accumulation - pending


def count_optimizer_step(checkpoint: dict[str, Any]) -> None:
    """Add to a checkpoint's counters an optimizer step that its weights already hold."""
    checkpoint["global_step"] += 1
    for counts in _fit_loop_state(checkpoint)[_OPTIMIZER]["optimizer"]["step"].values():
        counts["completed"] += 1


def _counts(started: int, finished: int) -> dict[str, int]:
    return dict(zip(_PHASES, (started, started, finished, finished), strict=True))


def _fit_loop_state(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's counters, after checking that they are laid out as expected."""
    try:
        loop = checkpoint["loops"]["fit_loop"]
        is_known = "_batches_that_stepped" in loop[_LOOP_STATE] and all(
            set(loop[name]) - {"is_last_batch"} == {"total", "current"}
            and set(loop[name]["total"]) == set(loop[name]["current"]) == set(_PHASES)
            for name in (_EPOCHS, _BATCHES, _VALIDATION)
        )
    except (KeyError, TypeError):
        is_known = False
    if not is_known:
        raise SeqdmError(
            "The checkpoint's loop state has an unknown layout, so an exact resume cannot be "
            f"promised. Lightning {checkpoint.get('pytorch-lightning_version')} wrote it and "
            f"{lightning.__version__} is installed: use a seqdm release that supports both."
        )
    return loop
