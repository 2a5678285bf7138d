"""A process's rank and world size, and how the ranks agree or fail together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from seqdm.errors import SeqdmError
from seqdm.options.validation import check_count
from seqdm.serve.split import Split
from seqdm.storage.state import describe_differences

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Rank:
    """One of the `world_size` processes that each update is sharded over."""

    index: int = 0
    world_size: int = 1
    on_cuda: bool | None = None  # None where no Trainer tells
    assumed: bool = False  # whether it is one device only because nothing said otherwise

    @classmethod
    def find(cls, rank: int | None, world_size: int | None) -> "Rank":
        """Return the Rank, taking what is not given from torch.distributed's default group."""
        if rank is None and world_size is None and not group_size():
            return cls(assumed=True)
        if world_size is None:
            world_size = group_size() or 1
        size = check_count("world_size", world_size, 1)
        if rank is None and size not in (1, group_size()):
            raise SeqdmError(f"Give `rank` too: there is no process group of {size} to tell it.")
        if rank is None:
            rank = dist.get_rank() if size > 1 else 0
        if check_count("rank", rank, 0) >= size:
            raise SeqdmError(f"rank={rank} must be below world_size={size}. Give both.")
        return cls(int(rank), size)

    @property
    def spans_group(self) -> bool:
        """Whether the ranks are the default process group, and so can talk to each other."""
        return 1 < self.world_size == group_size()

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value or, outside a process group, only this one's."""
        if not self.spans_group:
            return [value]
        values = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def fail_together(self, error: SeqdmError | None) -> None:
        """Raise on all ranks if any has an error, so that none hangs. All must call this."""
        if error and not self.spans_group:
            raise error
        for rank, message in enumerate(self.gather(error and str(error))):
            if message:
                raise SeqdmError(f"On rank {rank}: {message}")

    def agree(
        self, make: Callable[[], _Value], describe: Callable[[_Value], dict[str, Any]]
    ) -> _Value:
        """Return `make()`. All ranks raise if it fails on any, or if its descriptions differ."""
        try:
            with self._waiting_for_all():
                value = make()
                description = describe(value)
        except SeqdmError as error:
            self.fail_together(error)
            raise
        self.fail_together(None)
        indices, descriptions = zip(*self.gather((self.index, description)), strict=True)
        if len(set(indices)) < len(indices):
            raise SeqdmError(
                f"The processes have the ranks {list(indices)}, so some would get the same "
                "batches. Give each its global rank, not its local one."
            )
        for rank, other in enumerate(descriptions):
            where = f"on rank {rank}"
            if difference := describe_differences(descriptions[0], other, "on rank 0", where):
                raise SeqdmError(
                    f"The ranks do not hold the same data: {difference}. Give every node the same "
                    "files and settings, or copy one prepared cache_dir to all of them."
                )
        return value

    @contextmanager
    def _waiting_for_all(self) -> Iterator[None]:
        """Wait at the block's end for every rank, however long one takes to prepare its data.

        The default group would give up, under NCCL after 10 minutes. A rank that dies ends it.
        """
        if not self.spans_group:
            yield
            return
        group = dist.new_group(backend="gloo", timeout=timedelta(days=365))
        try:
            yield
        except SeqdmError:  # which all ranks are about to raise together
            dist.barrier(group)
            raise
        else:
            dist.barrier(group)
        finally:
            dist.destroy_process_group(group)


def group_size() -> int:
    """Return the size of the default process group, or 0 if there is none."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 0


def check_ranks_agree(splits: Callable[[str], list[Split]], name: str, rank: Rank) -> None:
    """Raise on all ranks unless each makes the same evaluation split. All must call this."""
    rank.agree(
        lambda: splits(name), lambda made: {name: [split.fingerprint[:16] for split in made]}
    )
