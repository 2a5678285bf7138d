"""Know how far a run is at any moment, since any hook or signal handler may save a checkpoint.

For each batch, Lightning does these things in order:

1. It calls `on_train_batch_start`, and runs the forward and backward pass.
2. If the batch ends an update, it steps the optimizer, and later adds one to `global_step`.
3. It steps the learning-rate schedulers, except for ReduceLROnPlateau.
4. It calls `on_train_batch_end`, and validates if that is due.
5. It steps ReduceLROnPlateau. At an epoch's end, that is after ModelCheckpoint has saved.

A checkpoint from between any two of them must neither repeat nor skip anything. `Progress` counts
the batches that have reached 4. `StepWatch` tells whether the batch under way has passed 2.
`SchedulerSteps` records which steps of 3 and 5 are still owed.
"""

import signal
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from seqdm.storage.state import Position

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True)
class Progress:
    """How far a run is, in batches of one rank. Checkpoints store the fields by these names."""

    epoch: int = 0
    batches: int = 0  # done in this epoch
    total: int = 0  # done in the whole run
    accumulation: int = 1
    last: bool = False  # the epoch's batches are done, but not its closing hooks
    validated: bool = True  # no validation can be due after the last batch done

    @property
    def position(self) -> Position:
        """The same point, counted in updates."""
        return Position(self.epoch, self.batches // self.accumulation, self.last)

    def after_batch(self, batches_per_epoch: float) -> "Progress":
        """Return the progress after one more batch."""
        done = self.batches + 1
        last = done >= batches_per_epoch
        return replace(self, batches=done, total=self.total + 1, last=last, validated=False)

    def next_epoch(self) -> "Progress":
        """Return the start of the first epoch that has not begun."""
        epoch = self.epoch + 1 if self.batches else self.epoch
        return Progress(epoch=epoch, total=self.total, accumulation=self.accumulation)

    def rescaled(self, accumulation: int, updates: int) -> "Progress":
        """Return the progress at the last finished update, counted under another accumulation.

        A checkpoint holds no gradients, so the batches of an unfinished update are run again.
        `updates` is the number in a whole epoch.
        """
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


class StepWatch:
    """Tells whether the batch under way has already changed the weights.

    Lightning has no hook right after the optimizer's step, so this puts one on the optimizer.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        environment = getattr(trainer.strategy, "cluster_environment", None)
        self._signals = _DeferredSignals(getattr(environment, "requeue_signal", None))
        self._step_at_start: int | None = None  # `global_step` when the batch began
        self._hook: RemovableHandle | None = None
        self._weights_changed = False

    @property
    def in_batch(self) -> bool:
        return self._step_at_start is not None

    @property
    def has_stepped(self) -> bool:
        """True if a batch is under way, and its optimizer step is in the weights."""
        is_counted = self._step_at_start != self._trainer.global_step
        return self.in_batch and (self._weights_changed or is_counted)

    @property
    def has_uncounted_step(self) -> bool:
        """True if the weights hold a step that `global_step` does not count yet."""
        return self._weights_changed and self._step_at_start == self._trainer.global_step

    def start_batch(self) -> None:
        self._step_at_start = self._trainer.global_step

    def start_step(self, optimizer: Optimizer) -> None:
        """Watch the optimizer's coming step, and defer signals until the batch ends."""
        self._signals.defer()
        if self._hook is None and self._trainer.lightning_module.automatic_optimization:
            self._hook = optimizer.register_step_post_hook(self._after_step)

    def end_batch(self) -> None:
        """Stop watching, and deliver the signals that were deferred."""
        self._step_at_start, self._weights_changed = None, False
        self._remove_hook()
        self._signals.release(deliver=True)

    def abort(self) -> None:
        """Stop watching after an exception. What was seen stays, as a checkpoint may follow."""
        self._remove_hook()
        self._signals.release(deliver=False)

    def _after_step(self, *_: Any) -> None:
        self._weights_changed = True

    def _remove_hook(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            self._hook = None


class _DeferredSignals:
    """Defers the signals that have a Python handler.

    Such a handler runs between any two lines. One that saves a checkpoint, as Lightning's does for
    SLURM's requeue signal, could otherwise find only half of the weights updated.
    """

    def __init__(self, requeue_signal: int | None) -> None:
        self._numbers = {getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)}
        if requeue_signal:
            self._numbers.add(requeue_signal)
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._arrived: dict[int, FrameType | None] = {}

    def defer(self) -> None:
        """Replace the handlers by one that records arrivals. Only the main thread can do that."""
        if self._handlers or threading.current_thread() is not threading.main_thread():
            return
        for number in self._numbers:
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._arrived.__setitem__)

    def release(self, *, deliver: bool) -> None:
        """Put the handlers back and, with `deliver`, call those whose signals have arrived."""
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        arrived, self._arrived = self._arrived, {}
        if deliver:
            for number, frame in arrived.items():
                handlers[number](number, frame)


class SchedulerSteps:
    """Records the schedulers' steps that the last batch is still owed, and takes them on resuming.

    Lightning saves neither which steps it has taken nor the metrics that ReduceLROnPlateau needs.
    So on its own, a resumed run can lose a step or take one twice.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        # By index, the `last_epoch` of each scheduler that is due. A step changes that number.
        self._due: dict[int, int] = {}
        self._loaded: dict[str, Any] | None = None  # a checkpoint's state, until `catch_up`
        self._paused: list[tuple[LRSchedulerConfig, int]] = []  # each with its real frequency

    def expect(self, after: Progress) -> None:
        """Before a batch, record which schedulers Lightning will step once it reaches `after`."""
        ends_update = after.last or after.batches % after.accumulation == 0
        ends_interval = {"step": ends_update, "epoch": after.last}
        # Lightning applies a "step" scheduler's frequency to the epoch's batches, not its updates.
        count = {"step": after.batches, "epoch": after.epoch + 1}
        self._due = {
            index: config.scheduler.last_epoch
            for index, config in enumerate(self._configs())
            if ends_interval[config.interval]
            and count[config.interval] % config.frequency == 0
            and hasattr(config.scheduler, "last_epoch")
        }

    def state(self, logged: Mapping[str, Any], *, batch_is_done: bool) -> dict[str, Any]:
        """Return what a checkpoint stores: the indices that are owed, and the monitored metrics."""
        configs = self._configs()
        monitors = [config.monitor for config in configs if config.monitor]
        metrics = {name: float(logged[name]) for name in monitors if name in logged}
        if self._loaded:
            return {"owed": self._loaded["owed"], "metrics": self._loaded["metrics"] | metrics}
        owed = [
            index
            for index, last_epoch in self._due.items()
            if batch_is_done and configs[index].scheduler.last_epoch == last_epoch
        ]
        return {"owed": owed, "metrics": metrics}

    def load(self, state: dict[str, Any] | None) -> None:
        self._loaded, self._due = state, {}

    def pause(self) -> None:
        """After a resume, restore the metrics, and keep Lightning from stepping until `catch_up`.

        Lightning may run the last batch's validation and closing hooks again, and their steps too.
        """
        if not self._loaded:
            return
        for name, value in self._loaded["metrics"].items():
            self._trainer.callback_metrics[name] = torch.tensor(value, dtype=torch.float64)
        self._paused = [(config, config.frequency) for config in self._configs()]
        for config in self._configs():
            config.frequency = sys.maxsize

    def catch_up(self) -> None:
        """End the pause, and take the steps that the checkpoint was owed, in Lightning's order."""
        if not self._loaded:
            return
        for config, frequency in self._paused:
            config.frequency = frequency
        indices = self._loaded["owed"]
        self._loaded, self._paused = None, []

        owed = [config for index, config in enumerate(self._configs()) if index in indices]
        owed.sort(key=lambda config: (config.reduce_on_plateau, config.interval != "step"))
        model = self._trainer.lightning_module
        for config in owed:
            if not config.reduce_on_plateau:
                model.lr_scheduler_step(config.scheduler, None)
            elif (metric := self._trainer.callback_metrics.get(config.monitor or "")) is not None:
                model.lr_scheduler_step(config.scheduler, metric)

    def _configs(self) -> list[LRSchedulerConfig]:
        """Return the schedulers that Lightning steps: none under manual optimization."""
        automatic = self._trainer.lightning_module.automatic_optimization
        return self._trainer.lr_scheduler_configs if automatic else []
