"""Share the encoding among torchrun's ranks.

Rank 0 prepares as one process would, but hands the chunks round in turn and writes what comes back
in order. So the files and their journal are the same on any number of ranks.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import cycle
from typing import Any

import torch.distributed as dist

from seqdm.encode.shards import Shard, Task
from seqdm.errors import SeqdmError
from seqdm.serve.ranks import Rank

# The others wait while rank 0 reads all text and trains a tokenizer. A rank's death ends the wait.
_PATIENCE = timedelta(days=7)


class RankError(Exception):
    """Another rank has failed. The input is not at fault, so the finished shards are kept."""


@contextlib.contextmanager
def joined() -> Iterator[Rank]:
    try:
        dist.init_process_group("gloo", timeout=_PATIENCE)
    except (ValueError, RuntimeError) as error:
        raise SeqdmError(
            f"Cannot join the other ranks: {error} Start all with torchrun, or run `seqdm prepare` "
            "to work alone."
        ) from None
    try:
        yield Rank.find(None, None)
    except RankError as error:
        raise SeqdmError(str(error)) from None
    finally:
        dist.destroy_process_group()


class Leader:
    """Rank 0. Leaving its block tells the others how it ended."""

    def __init__(self, world_size: int) -> None:
        self._ranks = range(world_size)
        self._waiting: deque[tuple[int, Task]] = deque()

    def __enter__(self) -> "Leader":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        plain = isinstance(error, SeqdmError | RankError)
        ending = "" if error is None else str(error) if plain else f"On rank 0: {error!r}"
        for rank in self._ranks[1:]:
            with contextlib.suppress(RankError):
                if any(rank == busy for busy, _ in self._waiting):
                    _receive(rank)
                _send(rank, ending)

    def map_shards(self, encode: Callable[[Task], Shard], tasks: Iterable[Task]) -> Iterator[Shard]:
        for rank in self._ranks[1:]:
            _send(rank, encode)
        # Rank 0 goes last, since it has the reading and writing to do as well.
        for rank, task in zip(cycle(reversed(self._ranks)), tasks):
            done = [self._finish(encode)] if len(self._waiting) == len(self._ranks) else []
            if rank:
                _send(rank, task)
            self._waiting.append((rank, task))
            yield from done
        while self._waiting:
            yield self._finish(encode)

    def _finish(self, encode: Callable[[Task], Shard]) -> Shard:
        rank, task = self._waiting.popleft()
        result = _receive(rank) if rank else encode(task)
        if isinstance(result, Exception):
            raise result
        return result


def assist(rank: int) -> None:
    """On every other rank: encode for rank 0, until it tells how it ended."""
    while not isinstance(message := _receive(0), str):
        if not isinstance(message, Task):
            encode = message
            continue
        try:
            result = encode(message)
        except SeqdmError as error:
            result = SeqdmError(f"On rank {rank}: {error}")
        except Exception as error:
            result = RankError(f"On rank {rank}: {error!r}")
        _send(0, result)
    if message:
        raise SeqdmError(message)


def _send(rank: int, value: Any) -> None:
    with _talking_to(rank):
        dist.send_object_list([value], rank)


def _receive(rank: int) -> Any:
    box = [None]
    with _talking_to(rank):
        dist.recv_object_list(box, rank)
    return box[0]


@contextlib.contextmanager
def _talking_to(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise RankError(
            f"Rank {rank} has stopped. Run again, on any number of ranks: finished shards are kept."
        ) from None
