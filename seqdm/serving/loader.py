"""One rank's share of each update, and the position in the run."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from seqdm.batches.batch import Batch
from seqdm.errors import SeqdmError, log
from seqdm.planning.dealing import Dealer
from seqdm.planning.planner import Recipe
from seqdm.serving import held_out
from seqdm.serving import state as states
from seqdm.serving.parts import parts
from seqdm.serving.ranks import Place, group_size
from seqdm.serving.split import PlannedSplit
from seqdm.serving.workers import Builder
from seqdm.validation import check_count


class Loader:
    """An iterable of Batch. It is no DataLoader, since Lightning and Accelerate would reshard that.

    Attributes:
        epoch: The epoch under way, counted from 0.
        accumulation: How many of this rank's batches make one update. A loaded state can alter it.
    """

    def __init__(
        self,
        split: PlannedSplit,
        place: Place,
        builder: Builder,
        *,
        accumulation: int = 1,
        on_mismatch: str = "error",
        advances: bool = False,
    ) -> None:
        """A loader that `advances` moves on to the next epoch when one is used up."""
        self.split, self.place, self._builder = split, place, builder
        self._on_mismatch, self._advances = on_mismatch, advances
        self._slots = place.world_size * accumulation
        self._plan_by(split.recipe)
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
        if self.split.augmenter:
            return self._builder.finish(self._augmented(epoch, start))
        dealer = Dealer(self.planner.plan(epoch), self.place.world_size, self.accumulation)
        return self._builder.build(dealer.specs(self.place.rank, start))

    @property
    def validation_due(self) -> bool:
        """Whether the update handed out last is one of every `val_every_n_updates`."""
        every = self.split.settings.val_every_n_updates
        done, pending = divmod(self._served, self.accumulation)
        in_run = self.epoch * self.planner.updates + done
        return bool(every and done and not pending and in_run % every == 0)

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
            if state:  # all that seqdm 0.1 saved
                self._go_on_by(self.split.recipe._replace(version=1))
                self._move_to(state["epoch"])
            return
        at = states.position_in(state)
        if problem := self.mismatch(state):
            self._check_inherited(state["fingerprint"], problem)
            states.refuse_or_warn(problem, self._on_mismatch)
        else:
            self._go_on_by(states.recipe_in(state["fingerprint"], self.split))
        if problem or state["batches_per_update"] != self.planner.batches_per_update:
            at = at.next_epoch()
        self._move_to(at.epoch, at.updates * self.accumulation)

    def mismatch(self, state: dict[str, Any]) -> str:
        """Why the run cannot go on exactly from `state`, or nothing."""
        return states.mismatch(state, self.split, self._slots)

    def describe(self) -> dict[str, Any]:
        """What the ranks must have in common."""
        budget = self.split.settings.batching.max_tokens
        return self.fingerprint | {"max_tokens": budget, "accumulation": self.accumulation}

    def close(self) -> None:
        """Stop the workers. Iterating again starts new ones."""
        self._builder.close()

    def _augmented(self, epoch: int, start: int) -> Iterator[dict[str, Any]]:
        """In this process, which holds each window's ids."""
        accumulation, place = self.accumulation, self.place
        for part in parts(self.split, self.planner, epoch, start // accumulation):
            if part.served_plain and place.rank == 0:
                log.info(
                    "Epoch %d: %d pairs do not fit once augmented, and are served plain",
                    epoch,
                    part.served_plain,
                )
            skipped = max(0, start - part.first_update * accumulation)
            specs = Dealer(part.plan, place.world_size, accumulation).specs(place.rank, skipped)
            yield from part.collator.collate(specs)

    def _plan_by(self, recipe: Recipe) -> None:
        self.planner = self.split.planner(self._slots, recipe)
        self.accumulation = self.planner.accumulation(self.place.world_size)
        self.fingerprint = states.fingerprint(self.split, recipe)

    def _go_on_by(self, recipe: Recipe) -> None:
        before = self.accumulation
        self._plan_by(recipe)
        if self.place.rank == 0 and self.accumulation != before:
            message = "The saved run's updates need an accumulation of %d here, in place of %d"
            log.warning(message, self.accumulation, before)
        if self.place.rank == 0 and recipe.version == 1 and self.split.training:
            log.warning("The run keeps plan version 1, whose updates are not fair samples")

    def _check_inherited(self, saved: states.Fingerprint, problem: str) -> None:
        """Not even a fresh epoch may change what the weights are bound to."""
        other = "another tokenizer" if saved["tokenizer"] != self.fingerprint["tokenizer"] else ""
        seed, ours = held_out.seed_in(saved), held_out.seed_in(self.fingerprint)
        if ours is not None and seed != ours:
            other = other or "other validation pairs"
        if other:
            raise SeqdmError(
                f"The state is from a run with {other}: {problem}. Save dm.state_dict() with "
                "the weights, and load it before calling dm.loader()."
            )
        if ours is not None:
            held_out.check_unseen(saved, self.fingerprint)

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
