"""Make the ranks agree, or fail together."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from seqdm.errors import SeqdmError


def gather(value: Any, world_size: int) -> list[Any]:
    """Every rank's value, on every rank."""
    if world_size == 1:
        return [value]
    values = [None] * world_size
    dist.all_gather_object(values, value)
    return values


def agree(describe: Callable[[], dict[str, Any]], world_size: int) -> None:
    """Run `describe` on every rank. If one fails or differs, all raise instead of hanging."""
    if world_size == 1:
        describe()
        return
    try:
        outcome: dict[str, Any] | str = describe()
    except SeqdmError as error:
        outcome = str(error)
    outcomes = gather(outcome, world_size)
    for rank, theirs in enumerate(outcomes):
        if isinstance(theirs, str):
            raise SeqdmError(f"On rank {rank}: {theirs}")
    for rank, theirs in enumerate(outcomes):
        if found := differences(outcomes[0], theirs, "on rank 0", f"on rank {rank}"):
            raise SeqdmError(
                f"The ranks do not hold the same data: {found}. Give every node the same files "
                "and settings, or copy one prepared cache_dir to all of them."
            )


def differences(first: dict[str, Any], second: dict[str, Any], here: str, there: str) -> str:
    return "; ".join(
        f"{key} is {first.get(key)} {here} and {second.get(key)} {there}"
        for key in first | second
        if first.get(key) != second.get(key)
    )
