"""What a saved state records of a run, and whether this run can go on from it exactly."""

import warnings
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array
from seqdm.planning.options import Batching
from seqdm.planning.planner import PLAN_VERSION, Recipe
from seqdm.planning.shapes import Bucket
from seqdm.serving import held_out
from seqdm.serving.ranks import differences
from seqdm.serving.split import PlannedSplit
from seqdm.validation import changed_fields

FORMAT = 1
_STAGES = "stages of the schedule"
Fingerprint = dict[str, Any]


class Position(NamedTuple):
    """How far a run is. It means the same on any number of ranks."""

    epoch: int = 0
    updates: int = 0  # done in this epoch
    finished: bool = False  # none is left in it

    def next_epoch(self) -> "Position":
        return Position(self.epoch + bool(self.updates or self.finished))


def fingerprint(split: PlannedSplit, recipe: Recipe) -> Fingerprint:
    """All that decides the pairs in each update, apart from the hardware."""
    kept = sum(corpus.kept_count for corpus in split.corpora)
    identity = {
        "data": f"{split.fingerprint[:16]} ({kept} pairs)",
        "tokenizer": split.vocabulary.fingerprint[:16],
        "pairs an epoch": split.quotas,
        "buckets": [list(bucket) for bucket in split.shapes.buckets],
        "seed": split.settings.seed,
        "plan version": recipe.version,
        held_out.KEY: held_out.record(split),
    } | _batching_keys(replace(split.settings.batching, max_tokens=recipe.tokens))
    if split.scheduled:
        identity[_STAGES] = [[epoch, counts] for epoch, counts in split.stages.items()]
    return identity | _augmentation_keys(split)


def _augmentation_keys(split: PlannedSplit) -> Fingerprint:
    """None without augmentation. A transform is known by what it does to a sample."""
    if split.growth is None:
        return {}
    options = changed_fields(split.settings.augmentation).items()
    rates = {f"augmentation.{name}": rate for name, rate in options if name != "transform"}
    sizes = np.concatenate([[one.source, one.target] for one in split.growth.samples], axis=1)
    return rates | {
        "augmented corpora": [corpus.options.augment for corpus in split.corpora],
        "augmented sample": digest_array(sizes)[:16],
    }


def recipe_in(identity: Fingerprint, split: PlannedSplit) -> Recipe:
    """The saved run's, as far as the settings leave it open."""
    batching = split.settings.batching
    inherits = batching.tokens_per_update and not batching.plan_tokens
    tokens = identity["batching.max_tokens"] if inherits else split.recipe.tokens
    return Recipe(tokens, min(identity["plan version"], PLAN_VERSION))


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


def mismatch(state: dict[str, Any], split: PlannedSplit, slots: int) -> str:
    """Why the saved run cannot go on exactly with `slots` batches an update, or nothing."""
    at, batching = position_in(state), split.settings.batching
    now = fingerprint(split, recipe_in(state["fingerprint"], split))
    # An option that is newer than the state was at its default there. `data` covers what is held.
    saved = _batching_keys(Batching()) | state["fingerprint"] | {held_out.KEY: now[held_out.KEY]}
    for identity in (saved, now):
        if _STAGES in identity:  # those that have not begun may differ
            begun = max(at.next_epoch().epoch, 1)
            identity[_STAGES] = [stage for stage in identity[_STAGES] if stage[0] < begun]
    found = differences(saved, now, "in the checkpoint", "now")
    if batching.tokens_per_update:
        return found.replace("batching.max_tokens", "batching.plan_tokens")
    if not found and state["batches_per_update"] != slots and at.updates and not at.finished:
        found = (
            f"devices x accumulate_grad_batches is {state['batches_per_update']} in the checkpoint "
            f"and {slots} now"
        )
    if "max_tokens" in found or "devices" in found:
        found += " (a run with Batching(tokens_per_update=...) can change its hardware)"
    return found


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
    """`max_tokens` stands for the budget that is planned with, so `plan_tokens` has no key."""
    values = asdict(batching).items()
    return {f"batching.{name}": value for name, value in values if name != "plan_tokens"}
