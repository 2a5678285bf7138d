"""One rank's share of each update, and the position in the run."""

import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from seqdm.batch.batch import Batch
from seqdm.checkpoint import upgrading
from seqdm.checkpoint.inheriting import check_inherited
from seqdm.checkpoint.reading import read_run_state
from seqdm.checkpoint.resuming import Verdict, judge, recipe_in, refuse_or_warn
from seqdm.checkpoint.state import Fingerprint, Position, RunState
from seqdm.errors import SeqdmError, log
from seqdm.options.validation import check_count
from seqdm.plan.dealing import Dealer
from seqdm.plan.planner import PlanRules
from seqdm.serve.epoch import Epochs, Window
from seqdm.serve.fingerprint import fingerprint
from seqdm.serve.prefetch import WindowsAhead
from seqdm.serve.ranks import Rank, group_size
from seqdm.serve.split import Split
from seqdm.serve.workers import Builder


class Loader:
    """An iterable of Batch. It is no DataLoader, since Lightning and Accelerate would reshard that.

    Attributes:
        epoch: The epoch under way, counted from 0.
        accumulation: How many of this rank's batches make one update. A loaded state can alter it.
    """

    def __init__(
        self,
        split: Split,
        place: Rank,
        builder: Builder,
        *,
        accumulation: int = 1,
        on_mismatch: str = "error",
        advances: bool = False,
        split_for: Callable[[Fingerprint], Split | None] | None = None,
    ) -> None:
        """A loader that `advances` moves on to the next epoch when one is used up.

        `split_for` gives another selection of the same corpora, if a loaded state needs one.
        """
        self._split_for = split_for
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
        self._move_to(self.epoch + 1 if self._advances else self.epoch)

    def updates(self) -> Iterator[list[Batch]]:
        """This rank's batches of each optimizer step. Calling it again goes on from the last."""
        update = []
        for batch in self.batches(self.epoch, self._start):
            update.append(batch)
            if len(update) == self.accumulation:
                self._start = self._served = self._start + len(update)
                yield update
                update = []
        self._move_to(self.epoch + 1 if self._advances else self.epoch)

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        """An epoch's batches from number `start` on, whatever the position."""
        self._check_alone()
        place, accumulation = self.place, self.accumulation
        for window in self._windows.windows(epoch, start // accumulation):
            self._report_plain_pairs(window, epoch)
            skipped = max(0, start - window.first_update * accumulation)
            specs = Dealer(window.plan, place.world_size, accumulation).specs(place.index, skipped)
            yield from self._builder.batches(window.rows, specs, epoch)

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
        return self.run_state().as_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with the next update, on any number of ranks."""
        if bare := upgrading.bare_loader_state(state):
            epoch, version = bare
            self._go_on_by(upgrading.older_recipe(self.split.recipe, version))
            self._move_to(epoch)
        elif state:
            saved = read_run_state(state)
            if split := self._split_for and self._split_for(saved.fingerprint):
                self.split = split
                self._go_on_by(split.recipe)
            self.resume(saved)

    def run_state(self) -> RunState:
        at = Position(self.epoch, self._served // self.accumulation, self._served == len(self))
        return RunState(self.fingerprint, self.planner.batches_per_update, at)

    def judge(self, saved: RunState) -> Verdict:
        """Whether and how this loader can go on from a saved run."""
        now = fingerprint(self.split, self._recipe_in(saved))
        return judge(saved, now, self.split.corpora, self.split.settings, self._slots)

    def resume(self, saved: RunState) -> None:
        verdict, at = self.judge(saved), saved.position
        if verdict.problem:
            check_inherited(saved.fingerprint, self.fingerprint, verdict.problem)
            refuse_or_warn(verdict.problem, self._on_mismatch)
        else:
            self._go_on_by(self._recipe_in(saved))
        if verdict.correction:
            warnings.warn(verdict.correction, stacklevel=3)
        if (
            not verdict.keeps_position
            or saved.batches_per_update != self.planner.batches_per_update
        ):
            at = at.next_epoch()
        self._move_to(at.epoch, at.updates * self.accumulation)

    def describe(self) -> dict[str, Any]:
        """What the ranks must have in common."""
        budget = self.split.settings.batching.max_tokens
        return self.fingerprint | {"max_tokens": budget, "accumulation": self.accumulation}

    def close(self) -> None:
        """Stop the workers and any window under way. Iterating again starts new ones."""
        self._windows.close()
        self._builder.close()

    def _report_plain_pairs(self, window: Window, epoch: int) -> None:
        if window.served_plain and self.place.index == 0:
            message = (
                "Epoch %d: %d pairs are empty or do not fit once augmented, and are served plain"
            )
            log.info(message, epoch, window.served_plain)
        if window.too_wide:
            warnings.warn(
                "Some augmented pairs fit plan_tokens and not max_tokens. They are served plain, "
                "so their ids differ from a larger device's. A larger max_tokens avoids that.",
                stacklevel=2,
            )

    def _recipe_in(self, saved: RunState) -> PlanRules:
        return recipe_in(saved.fingerprint, self.split.recipe, self.split.settings.batching)

    def _plan_by(self, recipe: PlanRules) -> None:
        self.planner = self.split.planner(self._slots, recipe)
        self.accumulation = self.planner.accumulation(self.place.world_size)
        self.fingerprint = fingerprint(self.split, recipe)
        self._windows = WindowsAhead(Epochs(self.split, self.planner), self._builder.change)

    def _go_on_by(self, recipe: PlanRules) -> None:
        before = self.accumulation
        self._windows.close()
        self._plan_by(recipe)
        if self.place.index == 0 and self.accumulation != before:
            message = "The saved run's updates need an accumulation of %d here, in place of %d"
            log.warning(message, self.accumulation, before)
        if (
            self.place.index == 0
            and self.split.training
            and (text := upgrading.recipe_warning(recipe))
        ):
            log.warning(text)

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
