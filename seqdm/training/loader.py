"""Serve one rank's share of a plan."""

import multiprocessing
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from seqdm.batching.batch import Batch
from seqdm.batching.collate import Collator
from seqdm.batching.plan import Job
from seqdm.batching.planner import Planner
from seqdm.errors import SeqdmError
from seqdm.validation import check_fields


@dataclass(frozen=True, kw_only=True)
class Loading:
    """Where batches are built. No setting here alters a batch.

    Args:
        num_workers: Processes that build batches for each loader. 0 builds them in the rank's own.
        pin_memory: Whether batches are page-locked. Default: when they go to a CUDA device.
        start_method: How workers are started. Default: as the platform starts processes.
    """

    num_workers: int = 0
    pin_memory: bool | None = None
    start_method: Literal["fork", "forkserver", "spawn"] | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.num_workers < 0:
            raise SeqdmError(f"Loading(num_workers={self.num_workers}) must be 0 or more.")
        if self.start_method not in (None, *multiprocessing.get_all_start_methods()):
            raise SeqdmError(
                f"This platform lacks start_method={self.start_method!r}. Use 'spawn'."
            )


@dataclass(frozen=True)
class Share:
    """One rank's place among those that share out each update."""

    rank: int = 0
    world_size: int = 1
    accumulation: int = 1
    on_cuda: bool = False


class Loader:
    """An iterable of Batch. It is no DataLoader, since Lightning would shard that again."""

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    def __init__(
        self,
        planner: Planner,
        collator: Collator,
        share: Share,
        loading: Loading,
        position: Callable[[], tuple[int, int]] | None = None,
    ) -> None:
        """`position` tells the epoch and the batch at which an iteration is to start."""
        self._planner, self._collator, self._share = planner, collator, share
        self._loading, self._position, self._epoch = loading, position, 0
        wanted = share.on_cuda if loading.pin_memory is None else loading.pin_memory
        self._pin = wanted and torch.cuda.is_available()
        self._idle_workers: _Workers | None = None
        self._iterations: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()

    def __len__(self) -> int:
        return self._planner.updates * self._share.accumulation

    def __iter__(self) -> Iterator[Batch]:
        iteration = self._iterate()
        if self._loading.num_workers:
            self._iterations.add(iteration)
        return iteration

    def set_epoch(self, epoch: int) -> None:
        if not isinstance(epoch, int | np.integer) or epoch < 0:
            raise SeqdmError(f"set_epoch({epoch!r}) needs a whole number, 0 or more.")
        self._epoch = int(epoch)

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning calls `sampler.set_epoch`, even on a loader given to it without the module."""
        return SimpleNamespace(set_epoch=self._set_epoch_in_trainer)

    def _set_epoch_in_trainer(self, epoch: int) -> None:
        ranks = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
        if ranks > self._share.world_size:
            raise SeqdmError(
                f"This loader was made for one device, so all {ranks} ranks would get the same "
                "batches. Give the Trainer datamodule=..., not the module's loaders."
            )
        self.set_epoch(epoch)

    # Lightning warns at every resume about a loader without these two. The position itself is
    # kept by the module, since only rank 0's loader state would be saved.
    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epoch = state.get("epoch", 0)

    def close(self) -> None:
        """Stop the workers. Iterating again starts new ones."""
        for iteration in list(self._iterations):
            iteration.close()
        self._idle_workers = None

    def _iterate(self) -> Generator[Batch, None, None]:
        # A generator, because Lightning may call iter() before it has restored its position.
        epoch, start = self._position() if self._position else (self._epoch, 0)
        share = self._share
        jobs = self._planner.plan(epoch).jobs(
            share.rank, share.world_size, share.accumulation, start
        )
        if not self._loading.num_workers:
            for job in jobs:
                parcel = _Parcel(self._collator[job])
                yield parcel.pin_memory() if self._pin else parcel.open()
            return
        workers = self._idle_workers or _Workers(self._collator, self._loading, self._pin)
        self._idle_workers, workers.queue.jobs = None, jobs
        try:
            for item in workers.loader:
                yield item if isinstance(item, Batch) else item.open()
        finally:
            self._idle_workers, workers.queue.jobs = workers, iter(())


class _Parcel:
    """A batch as NumPy arrays: a pipe carries these far faster than it shares small tensors."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def open(self) -> Batch:
        for name, value in self.fields.items():
            if type(value) is np.ndarray:
                self.fields[name] = torch.from_numpy(value)
        return Batch(**self.fields)

    def pin_memory(self) -> Batch:
        return self.open().pin_memory()


class _Queue:
    """A sampler whose jobs are replaced each epoch while the workers live on."""

    jobs: Iterator[Job]

    def __iter__(self) -> Iterator[Job]:
        return self.jobs


class _Workers:
    def __init__(self, collator: Any, loading: Loading, pin: bool) -> None:
        self.queue = _Queue()
        self.loader: DataLoader[Any] = DataLoader(
            collator,
            batch_size=None,
            sampler=self.queue,
            collate_fn=_Parcel,  # type: ignore[arg-type]
            num_workers=loading.num_workers,
            multiprocessing_context=loading.start_method,
            persistent_workers=True,
            pin_memory=pin,
            # Its own generator, or each epoch would draw from the one that dropout uses.
            generator=torch.Generator(),
        )
