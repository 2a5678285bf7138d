"""Build batches from their specs, in this process or in workers that outlive an epoch."""

import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from seqdm.batches.batch import Batch
from seqdm.batches.collator import Collator
from seqdm.planning.dealing import BatchSpec
from seqdm.serving.options import Loading


class Builder:
    def __init__(
        self, collator: Collator, loading: Loading, on_cuda: bool | None, *, keeps_workers: bool
    ) -> None:
        self._collator, self._loading, self._on_cuda = collator, loading, on_cuda
        self._keeps_workers = keeps_workers
        self._idle: _Workers | None = None
        self._under_way: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()

    def build(self, specs: Iterator[BatchSpec]) -> Iterator[Batch]:
        if not self._loading.num_workers:
            return self.finish(self._collator.collate(specs))
        batches = self._build_in_workers(specs)
        self._under_way.add(batches)
        return batches

    def finish(self, collated: Iterator[dict[str, Any]]) -> Iterator[Batch]:
        batches = map(to_batch, collated)
        return map(Batch.pin_memory, batches) if self._pins() else batches

    def close(self) -> None:
        """Stop the workers. Building again starts new ones."""
        for batches in list(self._under_way):
            batches.close()
        self._idle = None

    def _pins(self) -> bool:
        # Pinning starts CUDA, after which a process cannot fork ranks. So it waits to be in use.
        on_cuda = torch.cuda.is_initialized() if self._on_cuda is None else self._on_cuda
        wanted = on_cuda if self._loading.pin_memory is None else self._loading.pin_memory
        return wanted and torch.cuda.is_available()

    def _build_in_workers(self, specs: Iterator[BatchSpec]) -> Generator[Batch, None, None]:
        workers = self._idle or _Workers(self._collator, self._loading, self._pins())
        self._idle, workers.queue.specs = None, specs
        try:
            for item in workers.loader:
                yield item if isinstance(item, Batch) else item.open()
        finally:
            self._idle, workers.queue.specs = workers if self._keeps_workers else None, iter(())


def to_batch(fields: dict[str, Any]) -> Batch:
    for name, value in fields.items():
        if type(value) is np.ndarray:
            fields[name] = torch.from_numpy(value)
    if "extras" in fields:
        fields["extras"] = {name: torch.from_numpy(one) for name, one in fields["extras"].items()}
    return Batch(**fields)


class _Parcel:
    """A batch as NumPy arrays: a pipe carries these far faster than it shares small tensors."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def open(self) -> Batch:
        return to_batch(self.fields)

    def pin_memory(self) -> Batch:
        return self.open().pin_memory()


class _Queue:
    """A sampler whose specs are replaced each epoch while the workers live on."""

    specs: Iterator[BatchSpec]

    def __iter__(self) -> Iterator[BatchSpec]:
        return self.specs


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
