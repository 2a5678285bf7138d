"""What a checkpoint records of a run, and where the run goes on from."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from seqdm.batching.planner import PLAN_VERSION
from seqdm.pipeline import Pipeline
from seqdm.training.ranks import differences


@dataclass
class Position:
    """How far a run is, in batches of one rank."""

    epoch: int = 0
    batches: int = 0  # done in this epoch
    total: int = 0  # done in the whole run
    accumulation: int = 1
    last: bool = False  # the epoch's batches are done, but not its closing hooks
    validated: bool = True  # no validation can be due after the last batch done

    def next_epoch(self) -> "Position":
        epoch = self.epoch + bool(self.batches)
        return Position(epoch=epoch, total=self.total, accumulation=self.accumulation)

    def rescaled(self, accumulation: int, updates: int) -> "Position":
        """Back to the last finished update, counted under another accumulation."""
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


def fingerprint(pipeline: Pipeline) -> dict[str, Any]:
    """All that decides the pairs in each update, apart from the hardware."""
    train, settings = pipeline.train, pipeline.settings
    kept = sum(member.kept_count for member in train.members)
    return {
        "data": f"{train.fingerprint[:16]} ({kept} pairs)",
        "tokenizer": pipeline.vocabulary.fingerprint[:16],
        "pairs an epoch": train.quotas,
        "buckets": [list(bucket) for bucket in train.shapes.buckets],
        "seed": settings.seed,
        "plan version": PLAN_VERSION,
    } | {f"batching.{name}": value for name, value in asdict(settings.batching).items()}


def run_state(identity: dict[str, Any], batches_per_update: int, at: Position) -> dict[str, Any]:
    return {"fingerprint": identity, "batches_per_update": batches_per_update, "at": asdict(at)}


def mismatch(saved: dict[str, Any] | None, identity: dict[str, Any], batches: int) -> str:
    """Why the saved run cannot go on exactly, or nothing."""
    if saved is None:
        return "it holds no seqdm training state"
    # A later release may add keys, whose defaults keep the plan as it was.
    current = {key: identity.get(key) for key in saved["fingerprint"]}
    if found := differences(saved["fingerprint"], current, "in the checkpoint", "now"):
        return found
    position = Position(**saved["at"])
    between_epochs = position.last or position.batches < position.accumulation
    if saved["batches_per_update"] != batches and not between_epochs:
        return (
            f"devices x accumulate_grad_batches is {saved['batches_per_update']} in the checkpoint "
            f"and {batches} now (Batching(tokens_per_update=...) makes a run independent of both)"
        )
    return ""


def resume_at(saved: dict[str, Any], batches: int, accumulation: int, updates: int) -> Position:
    """The position of a matching checkpoint in the current run."""
    position = Position(**saved["at"])
    if saved["batches_per_update"] != batches and position.last:
        position = position.next_epoch()
    return position.rescaled(accumulation, updates)
