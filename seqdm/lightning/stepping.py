"""Tell whether the batch under way is already in the weights."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from lightning.pytorch import Trainer
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle


class StepWatch:
    """Lightning counts an optimizer step some time after the weights have moved."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        environment = getattr(trainer.strategy, "cluster_environment", None)
        self._signals = Signals(getattr(environment, "requeue_signal", None))
        self._step_before: int | None = None
        self._hook: RemovableHandle | None = None
        self._moved = False

    @property
    def in_batch(self) -> bool:
        return self._step_before is not None

    @property
    def uncounted(self) -> bool:
        return self._moved and self._step_before == self._trainer.global_step

    @property
    def stepped(self) -> bool:
        return self.in_batch and (self._moved or self._step_before != self._trainer.global_step)

    def start_batch(self) -> None:
        self._step_before = self._trainer.global_step

    def start_step(self, optimizer: Optimizer) -> None:
        self._signals.hold()
        if self._hook is None and self._trainer.lightning_module.automatic_optimization:
            self._hook = optimizer.register_step_post_hook(self._note_move)

    def end_batch(self) -> None:
        """Stop watching, and deliver the signals that were held back."""
        self._step_before, self._moved = None, False
        self.stop(deliver=True)

    def stop(self, *, deliver: bool = False) -> None:
        if self._hook is not None:
            self._hook.remove()
            self._hook = None
        self._signals.release(deliver=deliver)

    def _note_move(self, *_: Any) -> None:
        self._moved = True


_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Signals:
    """Holds back signals that have a Python handler, which could save between any two lines."""

    def __init__(self, requeue: int | None = None) -> None:
        usual = {getattr(signal, name) for name in _NAMES if hasattr(signal, name)}
        self._numbers = usual | {requeue} if requeue else usual
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._arrived: dict[int, FrameType | None] = {}

    def hold(self) -> None:
        if self._handlers or threading.current_thread() is not threading.main_thread():
            return
        for number in self._numbers:
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._arrived.__setitem__)

    def release(self, *, deliver: bool = True) -> None:
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            signal.signal(number, handler)
        arrived, self._arrived = self._arrived, {}
        for number in arrived if deliver else ():
            handlers[number](number, arrived[number])
