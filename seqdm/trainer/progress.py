"""Lightning's view of a position, which counts batches and knows of hooks still to run."""

from dataclasses import dataclass, replace

from seqdm.checkpoint.state import Position


@dataclass(frozen=True)
class Progress:
    """How far a run is, in batches of one rank."""

    epoch: int = 0
    batches: int = 0  # done in this epoch
    total: int = 0  # done in the whole run
    accumulation: int = 1
    last: bool = False  # the epoch's batches are done, but not its closing hooks
    validated: bool = True  # no validation can be due after the last batch done

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.batches // self.accumulation, self.last)

    def after_batch(self, batches_per_epoch: float) -> "Progress":
        done = self.batches + 1
        last = done >= batches_per_epoch
        return replace(self, batches=done, total=self.total + 1, last=last, validated=False)

    def next_epoch(self) -> "Progress":
        epoch = self.epoch + 1 if self.batches else self.epoch
        return Progress(epoch=epoch, total=self.total, accumulation=self.accumulation)

    def rescaled(self, accumulation: int, updates: int) -> "Progress":
        """The progress at the last finished update, counted under another accumulation."""
        done, pending = divmod(self.batches, self.accumulation)
        cut_short = self.last and done != updates  # by limit_train_batches
        if cut_short and (pending or accumulation != self.accumulation):
            total = self.total * accumulation // self.accumulation
            return replace(self.next_epoch(), total=total, accumulation=accumulation)
        return replace(
            self,
            batches=done * accumulation,
            total=(self.total - pending) * accumulation // self.accumulation,
            accumulation=accumulation,
            validated=self.validated or bool(pending),
        )
