"""Share the encoding among torchrun's ranks.

Rank 0 prepares as one process would, but sends the chunks to the ranks in turn and writes the
shards in order. So the files and their journal are the same on any number of ranks.

Rank 0 sends three kinds of message:

- a function, with which the tasks that follow are encoded;
- a Task, which the rank answers with a Shard or an exception;
- a string, which ends the work. It is empty on success, and otherwise the error's message.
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
_TIMEOUT = timedelta(days=7)


class RankError(Exception):
    """Another rank has failed. The input is not at fault, so the finished shards are kept."""


@contextlib.contextmanager
def process_group() -> Iterator[Rank]:
    """Join torchrun's other ranks for the block, and yield this process's rank."""
    try:
        dist.init_process_group("gloo", timeout=_TIMEOUT)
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
    """Rank 0's side of the work. Leaving its block tells the other ranks how it has ended."""

    def __init__(self, world_size: int) -> None:
        self._ranks = range(world_size)
        self._pending: deque[tuple[int, Task]] = deque()  # at most one task a rank, oldest first

    def __enter__(self) -> "Leader":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            message = ""
        elif isinstance(error, SeqdmError | RankError):
            message = str(error)
        else:
            message = f"On rank 0: {error!r}"
        busy_ranks = {rank for rank, _ in self._pending}
        for rank in self._ranks[1:]:
            with contextlib.suppress(RankError):
                if rank in busy_ranks:
                    _receive(rank)  # it cannot listen until its answer is taken
                _send(rank, message)

    def map_shards(self, encode: Callable[[Task], Shard], tasks: Iterable[Task]) -> Iterator[Shard]:
        """Encode the tasks on all ranks, and yield their shards in order."""
        for rank in self._ranks[1:]:
            _send(rank, encode)
        # Rank 0 goes last, since it has the reading and writing to do as well.
        for rank, task in zip(cycle(reversed(self._ranks)), tasks):
            all_busy = len(self._pending) == len(self._ranks)
            finished = [self._finish_oldest(encode)] if all_busy else []
            if rank > 0:
                _send(rank, task)
            self._pending.append((rank, task))
            yield from finished  # only now, so that the rank works while its last shard is written
        while self._pending:
            yield self._finish_oldest(encode)

    def _finish_oldest(self, encode: Callable[[Task], Shard]) -> Shard:
        rank, task = self._pending.popleft()
        result = _receive(rank) if rank > 0 else encode(task)
        if isinstance(result, Exception):
            raise result
        return result


def encode_for_leader(rank: int) -> None:
    """Encode the tasks that rank 0 sends, until it ends the work. Every other rank runs this."""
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
    """Turn gloo's error for a lost connection into one that names the rank."""
    try:
        yield
    except RuntimeError:
        raise RankError(
            f"Rank {rank} has stopped. Run again, on any number of ranks: finished shards are kept."
        ) from None
