"""A process's place among the ranks, and how they agree or fail together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from seqdm.errors import SeqdmError
from seqdm.options.validation import check_count
from seqdm.serve.split import Split
from seqdm.storage.state import describe_differences

Made = TypeVar("Made")


@dataclass(frozen=True)
class Rank:
    """One rank among those that share out each update."""

    index: int = 0
    world_size: int = 1
    on_cuda: bool | None = None  # None where no Trainer tells
    assumed: bool = False  # one device, only because nothing said otherwise

    @classmethod
    def find(cls, rank: int | None, world_size: int | None) -> "Rank":
        """Whatever is not given comes from torch.distributed's default group."""
        if rank is None and world_size is None and not group_size():
            return cls(assumed=True)
        size = check_count("world_size", group_size() or 1 if world_size is None else world_size, 1)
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
        """Every rank's value, on every rank. Outside a process group, only this one's."""
        if not self.spans_group:
            return [value]
        values = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def fail_together(self, error: SeqdmError | None) -> None:
        """If any rank has an error, all raise it instead of hanging."""
        if error and not self.spans_group:
            raise error
        for rank, message in enumerate(self.gather(error and str(error))):
            if message:
                raise SeqdmError(f"On rank {rank}: {message}")

    def agree(self, make: Callable[[], Made], describe: Callable[[Made], dict[str, Any]]) -> Made:
        """Make something on every rank. If one fails or describes it otherwise, all raise."""
        try:
            made = make()
            outcome = describe(made)
        except SeqdmError as error:
            self.fail_together(error)
            raise
        self.fail_together(None)
        ranks, outcomes = zip(*self.gather((self.index, outcome)), strict=True)
        if len(set(ranks)) < len(ranks):
            raise SeqdmError(
                f"The processes have the ranks {list(ranks)}, so some would get the same batches. "
                "Give each its global rank, not its local one."
            )
        for rank, theirs in enumerate(outcomes):
            if difference := describe_differences(
                outcomes[0], theirs, "on rank 0", f"on rank {rank}"
            ):
                raise SeqdmError(
                    f"The ranks do not hold the same data: {difference}. Give every node the same "
                    "files and settings, or copy one prepared cache_dir to all of them."
                )
        return made


def group_size() -> int:
    """The size of the default process group, or 0 if there is none."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 0


def check_ranks_agree(splits: Callable[[str], list[Split]], name: str, rank: Rank) -> None:
    """Raise on all ranks unless each makes the same evaluation split. All must call this."""
    rank.agree(
        lambda: splits(name), lambda made: {name: [split.fingerprint[:16] for split in made]}
    )
