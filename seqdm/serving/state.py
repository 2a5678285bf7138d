"""What a saved state records of a run, and whether this run can go on from it exactly."""

import warnings
from dataclasses import asdict
from typing import Any, NamedTuple

from seqdm.errors import SeqdmError
from seqdm.planning.options import Batching
from seqdm.planning.planner import PLAN_VERSION
from seqdm.planning.shapes import Bucket
from seqdm.serving.ranks import differences
from seqdm.serving.split import PlannedSplit

FORMAT = 1
Fingerprint = dict[str, Any]


class Position(NamedTuple):
    """How far a run is. It means the same on any number of ranks."""

    epoch: int = 0
    updates: int = 0  # done in this epoch
    finished: bool = False  # none is left in it

    def next_epoch(self) -> "Position":
        return Position(self.epoch + bool(self.updates or self.finished))


def fingerprint(split: PlannedSplit) -> Fingerprint:
    """All that decides the pairs in each update, apart from the hardware."""
    kept = sum(corpus.kept_count for corpus in split.corpora)
    return {
        "data": f"{split.fingerprint[:16]} ({kept} pairs)",
        "tokenizer": split.vocabulary.fingerprint[:16],
        "pairs an epoch": split.quotas,
        "buckets": [list(bucket) for bucket in split.shapes.buckets],
        "seed": split.settings.seed,
        "plan version": PLAN_VERSION,
    } | _batching_keys(split.settings.batching)


def loader_state(identity: Fingerprint, batches_per_update: int, at: Position) -> dict[str, Any]:
    run = {"format": FORMAT, "fingerprint": identity, "batches_per_update": batches_per_update}
    return run | at._asdict()


def position_in(state: dict[str, Any]) -> Position:
    if state["format"] != FORMAT:
        raise SeqdmError(
            f"The loader's state has format version {state['format']}, and this seqdm reads "
            f"version {FORMAT}. Upgrade seqdm."
        )
    return Position(*(state[name] for name in Position._fields))


def mismatch(state: dict[str, Any], identity: Fingerprint, batches_per_update: int) -> str:
    """Why the saved run cannot go on exactly, or nothing."""
    at = position_in(state)
    # An option that is newer than the state was at its default there.
    saved = _batching_keys(Batching()) | state["fingerprint"]
    if found := differences(saved, identity, "in the checkpoint", "now"):
        return found
    if state["batches_per_update"] != batches_per_update and at.updates and not at.finished:
        return (
            f"devices x accumulate_grad_batches is {state['batches_per_update']} in the checkpoint "
            f"and {batches_per_update} now (Batching(tokens_per_update=...) makes a run "
            "independent of both)"
        )
    return ""


def refuse_or_warn(problem: str, on_mismatch: str) -> None:
    if on_mismatch == "error":
        raise SeqdmError(
            f"The checkpoint cannot be resumed exactly: {problem}. Restore the data and "
            "settings, or set on_mismatch='new_epoch' to go on from a fresh epoch."
        )
    warnings.warn(
        f"Going on from a fresh epoch, keeping any tokenizer in the checkpoint: {problem}.",
        stacklevel=3,
    )


def training_in(module_state: dict[str, Any]) -> Fingerprint:
    """The fingerprint of the training that a module's state comes from, if it has one."""
    run = module_state.get("run")
    return run["fingerprint"] if run else module_state.get("trained_with", {})


def buckets_in(identity: Fingerprint, batching: Batching) -> list[Bucket]:
    """A training's buckets, if these settings would have given them."""
    names = ("bucket_width", "bucket_scaling", "layout")
    if any(identity.get(f"batching.{name}") != getattr(batching, name) for name in names):
        return []
    return [(source, target) for source, target in identity["buckets"]]


def _batching_keys(batching: Batching) -> Fingerprint:
    return {f"batching.{name}": value for name, value in asdict(batching).items()}
