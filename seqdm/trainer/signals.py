"""Hold back signals while the weights and the counters that describe them disagree."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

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
