"""Do a loader's work ahead of the training loop: in worker processes, and in a thread.

Without augmentation, the workers pad batches. With it, they augment the next window's rows, which
a thread collects and plans, and the loader's process pads the batches of the current window.
"""

import multiprocessing
import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from seqdm.augment.augmenter import Augmenter, Changed
from seqdm.batch.batch import Batch, to_batch
from seqdm.batch.collator import Collator, Fields
from seqdm.batch.rows import RowSource
from seqdm.errors import SeqdmError, log
from seqdm.options.groups import Loading
from seqdm.options.validation import import_path
from seqdm.plan.sharding import BatchSpec
from seqdm.serve.epoch import AugmentTask, Epochs, RunTasks, Window
from seqdm.serve.split import Split, UnaugmentedRows


class WorkerPool:
    """Pads batches and augments rows, in workers if there are any, and else in this process.

    With `persistent`, idle workers live on until the next epoch.
    """

    def __init__(
        self, split: Split, loading: Loading, on_cuda: bool | None, *, persistent: bool
    ) -> None:
        self._collator, self._loading, self._on_cuda = split.collator, loading, on_cuda
        self._job: _PadJob | _AugmentJob
        if split.augmenter:
            self._job = _AugmentJob(split.augmenter)
            self._has_workers = loading.num_workers > 0 and _can_send_transforms(split, loading)
        else:
            self._job = _PadJob(split.collator, split.rows)
            self._has_workers = loading.num_workers > 0
        self._persistent = persistent
        self._idle: _Workers | None = None
        self._running: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

    def batches(self, rows: RowSource, specs: Iterator[BatchSpec], epoch: int) -> Iterator[Batch]:
        """Return the batches of these specs in order, pinned if that is wanted."""
        pin_memory = self._should_pin()
        if self._has_workers and isinstance(self._job, _PadJob):
            results = self._map(((spec, epoch) for spec in specs), pin_memory=pin_memory)
            return (item if isinstance(item, Batch) else item.to_batch() for item in results)
        batches = map(to_batch, self._collator.collate(rows, specs))
        return map(Batch.pin_memory, batches) if pin_memory else batches

    def augment(self, tasks: Iterable[AugmentTask]) -> Generator[Changed, None, None]:
        """Yield the augmented rows of each task in order."""
        assert isinstance(self._job, _AugmentJob)
        if not self._has_workers:
            yield from (self._job.augmenter.change(*task) for task in tasks)
            return
        for result in self._map(iter(tasks), pin_memory=False):
            if isinstance(result, SeqdmError):
                raise result
            yield result

    def close(self) -> None:
        """Stop the workers. Any further work starts new ones."""
        for results in list(self._running):
            results.close()
        self._idle = None

    def _should_pin(self) -> bool:
        # Pinning starts CUDA, after which a process cannot fork ranks. So it waits to be in use.
        on_cuda = torch.cuda.is_initialized() if self._on_cuda is None else self._on_cuda
        wanted = on_cuda if self._loading.pin_memory is None else self._loading.pin_memory
        return wanted and torch.cuda.is_available()

    def _map(self, tasks: Iterator[Any], *, pin_memory: bool) -> Iterator[Any]:
        """Return the job's result for each task, from the idle workers or else from new ones."""

        def run() -> Generator[Any, None, None]:
            workers = self._idle or _Workers(self._job, self._loading, pin_memory)
            self._idle, workers.sampler.tasks = None, tasks
            try:
                yield from workers.loader
            finally:
                self._idle = workers if self._persistent else None
                workers.sampler.tasks = iter(())

        results = run()
        self._running.add(results)
        return results


def _can_send_transforms(split: Split, loading: Loading) -> bool:
    """Return False if a worker could not get a transform: unless forked, it must import it."""
    method = loading.start_method or multiprocessing.get_start_method(allow_none=True)
    if (method or multiprocessing.get_all_start_methods()[0]) == "fork":
        return True
    transforms = (corpus.spec.augmentation.transform for corpus in split.corpora)
    if all(transform is None or import_path(transform) for transform in transforms):
        return True
    log.info("The transform has no import path, so it runs in this process and not in workers")
    return False


@dataclass(frozen=True)
class _PadJob:
    """A DataLoader's data set, whose keys are a BatchSpec and an epoch."""

    collator: Collator
    rows: UnaugmentedRows

    def __getitem__(self, task: tuple[BatchSpec, int]) -> "_NumpyBatch":
        spec, epoch = task
        return _NumpyBatch(next(self.collator.collate(self.rows.in_epoch(epoch), [spec])))


@dataclass(frozen=True)
class _AugmentJob:
    """A DataLoader's data set, whose keys are AugmentTasks."""

    augmenter: Augmenter

    def __getitem__(self, task: AugmentTask) -> Changed | SeqdmError:
        try:
            return self.augmenter.change(*task)
        except SeqdmError as error:  # a DataLoader would bury its message in a traceback
            return error


class _NumpyBatch:
    """A batch on its way from a worker: a pipe carries arrays far faster than shared tensors."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    def to_batch(self) -> Batch:
        return to_batch(self.fields)

    def pin_memory(self) -> Batch:
        """Return the pinned Batch. The DataLoader's pinning thread calls this."""
        return self.to_batch().pin_memory()


class _TaskSampler:
    """A sampler whose tasks are replaced while the workers live on."""

    tasks: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.tasks


class _Workers:
    """A DataLoader that serves as a pool of processes. They stop when it is dropped."""

    def __init__(self, job: Any, loading: Loading, pin_memory: bool) -> None:
        self.sampler = _TaskSampler()
        self.loader: DataLoader[Any] = DataLoader(
            job,
            batch_size=None,
            sampler=self.sampler,
            collate_fn=_identity,
            num_workers=loading.num_workers,
            multiprocessing_context=loading.start_method,
            persistent_workers=True,
            pin_memory=pin_memory,
            # Its own generator, or each epoch would draw from the one that dropout uses.
            generator=torch.Generator(),
        )


def _identity(result: Any) -> Any:
    return result


class WindowPrefetcher:
    """Yields an epoch's windows, and makes the next in a thread while the current one is served."""

    def __init__(self, epochs: Epochs, run_tasks: RunTasks) -> None:
        self._epochs, self._run_tasks = epochs, run_tasks
        self._pending: _PendingWindow | None = None

    def windows(self, epoch: int, first_update: int) -> Iterator[Window]:
        """Yield the epoch's windows, from the one that holds that update on."""
        windows = self._epochs.planner.windows
        for number in range(windows.holding(first_update), windows.count):
            window = self._take(epoch, number)
            # Without augmentation a window is only a plan: quick to make, and large to hold twice.
            if self._epochs.split.augmenter:
                following = (epoch, number + 1) if number + 1 < windows.count else (epoch + 1, 0)
                self._pending = _PendingWindow(self._epochs, self._run_tasks, *following)
            yield window

    def close(self) -> None:
        """Cancel the window that is being made, and wait for its thread to end."""
        if self._pending:
            self._pending.cancel()
            self._pending = None

    def _take(self, epoch: int, number: int) -> Window:
        """Return the prefetched window if it is the one asked for, and else make that one now."""
        window = None
        # It stays in `_pending` while it is awaited, so that `close` stops it after Ctrl-C.
        if self._pending and (self._pending.epoch, self._pending.number) == (epoch, number):
            window = self._pending.result()
        self.close()
        return window or self._epochs.window(epoch, number, self._run_tasks)


class _PendingWindow:
    """A window that a thread is making. An error is raised only when the window is asked for."""

    def __init__(self, epochs: Epochs, run_tasks: RunTasks, epoch: int, number: int) -> None:
        self.epoch, self.number = epoch, number
        self._epochs, self._run_tasks = epochs, run_tasks
        self._future: Future[Window] = Future()
        self._cancelled = False
        self._thread = threading.Thread(target=self._make, name="seqdm window")
        self._thread.start()

    def result(self) -> Window | None:
        """Wait for the window. Return None if it was given up because the main thread has ended."""
        try:
            return self._future.result()
        except CancelledError:
            return None

    def cancel(self) -> None:
        self._cancelled = True
        self._thread.join()

    def _make(self) -> None:
        try:
            window = self._epochs.window(self.epoch, self.number, self._run_until_cancelled)
            self._future.set_result(window)
        except BaseException as error:
            self._future.set_exception(error)

    def _run_until_cancelled(self, tasks: Iterable[AugmentTask]) -> Generator[Changed, None, None]:
        with closing(self._run_tasks(tasks)) as results:
            for result in results:
                # A program that has ended should not wait for a window that nothing will serve.
                if self._cancelled or not threading.main_thread().is_alive():
                    raise CancelledError
                yield result
