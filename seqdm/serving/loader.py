"""One rank's share of each update, and the position in the run."""

import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from seqdm.batches.batch import Batch
from seqdm.errors import SeqdmError
from seqdm.planning.dealing import Dealer
from seqdm.serving import state as states
from seqdm.serving.options import Loading
from seqdm.serving.ranks import Place, group_size
from seqdm.serving.split import PlannedSplit
from seqdm.serving.workers import Builder
from seqdm.validation import check_count


class Loader:
    """An iterable of Batch. It is no DataLoader, since Lightning and Accelerate would reshard that.

    Attributes:
        epoch: The epoch under way, counted from 0.
        accumulation: How many of this rank's batches make one update.
    """

    batch_sampler = None  # Lightning reads it from any loader that has a `sampler`

    def __init__(
        self,
        split: PlannedSplit,
        place: Place,
        loading: Loading,
        *,
        accumulation: int = 1,
        on_mismatch: str = "error",
        advances: bool = False,
    ) -> None:
        """A loader that `advances` moves on to the next epoch when one is used up."""
        self.split, self.place = split, place
        self.planner = split.planner(place.world_size * accumulation)
        self.accumulation = self.planner.accumulation(place.world_size)
        self._on_mismatch, self._advances = on_mismatch, advances
        self._builder = Builder(split.collator, loading, place.on_cuda)
        self.epoch = 0
        self._start = 0  # the batch at which the next iteration starts
        self._served = 0  # the batches of this epoch that count as done

    def __len__(self) -> int:
        """A whole epoch's batches, wherever the position is."""
        return self.planner.updates * self.accumulation

    def __iter__(self) -> Iterator[Batch]:
        """The epoch's batches. Iterating again starts over, so a peek loses nothing."""
        for done, batch in enumerate(self.batches(self.epoch, self._start), self._start + 1):
            self._served = done
            yield batch
        self._move_to(self.epoch + self._advances)

    def updates(self) -> Iterator[list[Batch]]:
        """This rank's batches of each optimizer step. Calling it again goes on from the last."""
        update = []
        for batch in self.batches(self.epoch, self._start):
            update.append(batch)
            if len(update) == self.accumulation:
                self._start = self._served = self._start + len(update)
                yield update
                update = []
        self._move_to(self.epoch + self._advances)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """An epoch's batches from number `start` on, whatever the position."""
        self._check_alone()
        dealer = Dealer(self.planner.plan(epoch), self.place.world_size, self.accumulation)
        return self._builder.build(dealer.specs(self.place.rank, start))

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch. Naming the one under way keeps the position."""
        if check_count("epoch", epoch, 0) != self.epoch:
            self._move_to(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Plain values, the same on every rank. An update counts once all of it is handed out."""
        finished = self._served == len(self)
        at = states.Position(self.epoch, self._served // self.accumulation, finished)
        return states.loader_state(dict(self.fingerprint), self.planner.batches_per_update, at)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with the next update, on any number of ranks."""
        if "format" not in state:
            if state.keys() - {"epoch"}:
                raise SeqdmError(f"A state with the keys {list(state)} is not from a seqdm loader.")
            self._move_to(state.get("epoch", 0))  # all that seqdm 0.1 saved
            return
        at = states.position_in(state)
        if problem := self.mismatch(state):
            if state["fingerprint"]["tokenizer"] != self.fingerprint["tokenizer"]:
                raise SeqdmError(
                    f"The state is from a run with another tokenizer: {problem}. Save "
                    "dm.state_dict() with the weights, and load it before calling dm.loader()."
                )
            states.refuse_or_warn(problem, self._on_mismatch)
        if problem or state["batches_per_update"] != self.planner.batches_per_update:
            at = at.next_epoch()
        self._move_to(at.epoch, at.updates * self.accumulation)

    def mismatch(self, state: dict[str, Any]) -> str:
        """Why the run cannot go on exactly from `state`, or nothing."""
        return states.mismatch(state, self.fingerprint, self.planner.batches_per_update)

    @cached_property
    def fingerprint(self) -> states.Fingerprint:
        return states.fingerprint(self.split)

    def close(self) -> None:
        """Stop the workers. Iterating again starts new ones."""
        self._builder.close()

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning calls `sampler.set_epoch`, even on a loader given to it without the module."""
        return SimpleNamespace(set_epoch=self._set_epoch_for_trainer)

    def _set_epoch_for_trainer(self, epoch: int) -> None:
        if group_size() > self.place.world_size:
            raise SeqdmError(
                f"This loader was made for one device, so all {group_size()} ranks would get the "
                "same batches. Give the Trainer datamodule=..., not the module's loaders."
            )
        self.set_epoch(epoch)

    def _move_to(self, epoch: int, batch: int = 0) -> None:
        self.epoch, self._start, self._served = epoch, batch, batch

    def _check_alone(self) -> None:
        ranks = group_size() or int(os.environ.get("WORLD_SIZE") or 1)
        if ranks == 1 or not (self.place.assumed and self.split.training):
            return
        message = (
            f"This loader serves one device, so all {ranks} ranks get the same batches. Call "
            "dm.loader('train') once the process group is started, or give it rank and world_size."
        )
        if self._advances and group_size():
            raise SeqdmError(message)
        warnings.warn(message, stacklevel=4)
