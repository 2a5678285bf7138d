"""Do a loader's work in this process, or in workers that outlive an epoch."""

import multiprocessing
import weakref
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from seqdm.augment.augmenter import Augmenter, Changed
from seqdm.batch.batch import Batch, to_batch
from seqdm.batch.collator import Collator, RowSource
from seqdm.errors import SeqdmError, log
from seqdm.options.groups import Loading
from seqdm.options.validation import import_path
from seqdm.plan.sharding import BatchSpec
from seqdm.serve.epoch import ChangeTask
from seqdm.serve.split import PlainRows, Split


class Builder:
    """Workers pad a plain epoch's batches. Under augmentation, they change its rows instead."""

    def __init__(
        self, split: Split, loading: Loading, on_cuda: bool | None, *, keeps_workers: bool
    ) -> None:
        self._split, self._loading, self._on_cuda = split, loading, on_cuda
        self._job: _Padding | _Changing = _Padding(split.collator, split.plain)
        self._in_workers = bool(loading.num_workers)
        if split.augmenter:
            self._job = _Changing(split.augmenter)
            transforms = (corpus.spec.augmentation.transform for corpus in split.corpora)
            self._in_workers &= all(_reaches_workers(one, loading) for one in transforms)
        self._keeps_workers = keeps_workers
        self._idle: _Workers | None = None
        self._under_way: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()

    def batches(self, rows: RowSource, specs: Iterator[BatchSpec], epoch: int) -> Iterator[Batch]:
        if self._in_workers and isinstance(self._job, _Padding):
            parcels = self._map(((spec, epoch) for spec in specs), pins=self._pins())
            return (item if isinstance(item, Batch) else item.open() for item in parcels)
        batches = map(to_batch, self._split.collator.collate(rows, specs))
        return map(Batch.pin_memory, batches) if self._pins() else batches

    def change(self, tasks: Iterable[ChangeTask]) -> Generator[Changed, None, None]:
        assert isinstance(self._job, _Changing)
        if not self._in_workers:
            yield from (self._job.augmenter.change(*task) for task in tasks)
            return
        for result in self._map(iter(tasks), pins=False):
            if isinstance(result, SeqdmError):
                raise result
            yield result

    def close(self) -> None:
        """Stop the workers. Any further work starts new ones."""
        for results in list(self._under_way):
            results.close()
        self._idle = None

    def _pins(self) -> bool:
        # Pinning starts CUDA, after which a process cannot fork ranks. So it waits to be in use.
        on_cuda = torch.cuda.is_initialized() if self._on_cuda is None else self._on_cuda
        wanted = on_cuda if self._loading.pin_memory is None else self._loading.pin_memory
        return wanted and torch.cuda.is_available()

    def _map(self, tasks: Iterator[Any], *, pins: bool) -> Iterator[Any]:
        def results() -> Generator[Any, None, None]:
            workers = self._idle or _Workers(self._job, self._loading, pins)
            self._idle, workers.queue.tasks = None, tasks
            try:
                yield from workers.loader
            finally:
                self._idle = workers if self._keeps_workers else None
                workers.queue.tasks = iter(())

        self._under_way.add(under_way := results())
        return under_way


def _reaches_workers(transform: Any, loading: Loading) -> bool:
    """A worker that is not forked can get a function only by its import path."""
    method = loading.start_method or multiprocessing.get_start_method(allow_none=True)
    forks = (method or multiprocessing.get_all_start_methods()[0]) == "fork"
    if forks or transform is None or import_path(transform) or not loading.num_workers:
        return True
    log.info("The transform has no import path, so it runs in this process and not in workers")
    return False


@dataclass(frozen=True)
class _Padding:
    collator: Collator
    rows: PlainRows

    def __getitem__(self, task: tuple[BatchSpec, int]) -> "_Parcel":
        spec, epoch = task
        return _Parcel(next(self.collator.collate(self.rows.in_epoch(epoch), [spec])))


@dataclass(frozen=True)
class _Changing:
    augmenter: Augmenter

    def __getitem__(self, task: ChangeTask) -> Changed | SeqdmError:
        try:
            return self.augmenter.change(*task)
        except SeqdmError as error:  # a DataLoader would bury its message in a traceback
            return error


class _Parcel:
    """A batch as NumPy arrays: a pipe carries these far faster than it shares small tensors."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def open(self) -> Batch:
        return to_batch(self.fields)

    def pin_memory(self) -> Batch:
        return self.open().pin_memory()


class _Queue:
    """A sampler whose tasks are replaced while the workers live on."""

    tasks: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.tasks


class _Workers:
    def __init__(self, job: Any, loading: Loading, pins: bool) -> None:
        self.queue = _Queue()
        self.loader: DataLoader[Any] = DataLoader(
            job,
            batch_size=None,
            sampler=self.queue,
            collate_fn=_as_it_is,
            num_workers=loading.num_workers,
            multiprocessing_context=loading.start_method,
            persistent_workers=True,
            pin_memory=pins,
            # Its own generator, or each epoch would draw from the one that dropout uses.
            generator=torch.Generator(),
        )


def _as_it_is(result: Any) -> Any:
    return result
