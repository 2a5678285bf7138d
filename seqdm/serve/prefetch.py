"""Make the next window in a thread while this one is served."""

import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing

from seqdm.augment.augmenter import Changed
from seqdm.serve.epoch import Changer, ChangeTask, Epochs, Window


class WindowsAhead:
    def __init__(self, epochs: Epochs, changer: Changer) -> None:
        self._epochs, self._changer = epochs, changer
        self._next: _Making | None = None

    def windows(self, epoch: int, first_update: int) -> Iterator[Window]:
        """The epoch's windows, from the one that holds that update on."""
        windows = self._epochs.planner.windows
        for number in range(windows.holding(first_update), windows.count):
            window = self._take(epoch, number)
            # A plain window is only a plan, which is quick to make and large to hold twice.
            if self._epochs.split.augmenter:
                following = (epoch, number + 1) if number + 1 < windows.count else (epoch + 1, 0)
                self._next = _Making(self._epochs, self._changer, following)
            yield window

    def close(self) -> None:
        if self._next:
            self._next.cancel()
            self._next = None

    def _take(self, epoch: int, number: int) -> Window:
        # The window stays in `_next` while it is awaited, so that `close` stops it after Ctrl-C.
        is_next = self._next and self._next.epoch_and_number == (epoch, number)
        window = self._next.result() if self._next and is_next else None
        self.close()
        return window or self._epochs.window(epoch, number, self._changer)


class _Making:
    """One window under way. An error in it is raised only when the window is asked for."""

    def __init__(self, epochs: Epochs, changer: Changer, wanted: tuple[int, int]) -> None:
        self.epoch_and_number, self._epochs, self._changer = wanted, epochs, changer
        self._window: Future[Window] = Future()
        self._cancelled = False
        self._thread = threading.Thread(target=self._make, name="seqdm window")
        self._thread.start()

    def result(self) -> Window | None:
        """The window, or None if it was given up because the main thread has ended."""
        try:
            return self._window.result()
        except CancelledError:
            return None

    def cancel(self) -> None:
        self._cancelled = True
        self._thread.join()

    def _make(self) -> None:
        try:
            self._window.set_result(self._epochs.window(*self.epoch_and_number, self._change))
        except BaseException as error:
            self._window.set_exception(error)

    def _change(self, tasks: Iterable[ChangeTask]) -> Generator[Changed, None, None]:
        with closing(self._changer(tasks)) as results:
            for changed in results:
                # A program that has ended should not wait for a window that nothing will serve.
                if self._cancelled or not threading.main_thread().is_alive():
                    raise CancelledError
                yield changed
