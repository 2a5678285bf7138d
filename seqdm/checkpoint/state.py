"""The saved state, in the one shape that the Trainer and a loader both use."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from seqdm.tokenizer.vocabulary import Vocabulary

MODULE_KEY, MODULE_FORMAT = "seqdm_format", 1
RUN_FORMAT = 1
# Raise it when a release corrects which rows some settings give, and tell in that release's file.
ROWS_VERSION = 2

# All that decides the pairs in each update, apart from the hardware. serving/ makes it.
Fingerprint = dict[str, Any]
DATA, QUOTAS, BUCKETS, PLAN_VERSION = "data", "pairs an epoch", "buckets", "plan version"
HELD_OUT, STAGES, AUGMENTED_SAMPLE = "held out", "stages of the schedule", "augmented sample"
ACROSS_CORPORA = "across corpora"  # within HELD_OUT


class Position(NamedTuple):
    """How far a run is. It means the same on any number of ranks."""

    epoch: int = 0
    updates: int = 0  # done in this epoch
    finished: bool = False  # none is left in it

    def next_epoch(self) -> "Position":
        """The start of the first epoch that has not begun."""
        return Position(self.epoch + 1 if self.updates or self.finished else self.epoch)


@dataclass(frozen=True)
class RunState:
    fingerprint: Fingerprint
    batches_per_update: int
    position: Position
    # Only a Trainer saves these: Lightning's view of the position, and the schedulers' steps.
    progress: dict[str, Any] | None = None
    schedulers: dict[str, Any] | None = None
    rows_version: int = ROWS_VERSION

    def as_dict(self) -> dict[str, Any]:
        state = {
            "format": RUN_FORMAT,
            "rows_version": self.rows_version,
            "fingerprint": dict(self.fingerprint),
            "batches_per_update": self.batches_per_update,
            **self.position._asdict(),
        }
        if self.progress is not None:
            state |= {"at": self.progress, "schedulers": self.schedulers}
        return state


@dataclass(frozen=True)
class ModuleState:
    vocabulary: Vocabulary
    training: Fingerprint  # of the last training with this module, or empty
    run: RunState | None = None  # only under a Trainer

    def as_dict(self) -> dict[str, Any]:
        return {
            MODULE_KEY: MODULE_FORMAT,
            "vocabulary": self.vocabulary.state(),
            "trained_with": self.training,
            "run": self.run and self.run.as_dict(),
        }
