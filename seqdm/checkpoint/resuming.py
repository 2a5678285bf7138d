"""Decide whether a run can go on exactly from a saved state."""

import warnings
from dataclasses import asdict
from typing import Any, NamedTuple

from seqdm.checkpoint import upgrading
from seqdm.checkpoint.state import HELD_OUT, PLAN_VERSION, STAGES, Fingerprint, RunState
from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError
from seqdm.options.groups import Batching
from seqdm.options.settings import Settings
from seqdm.plan.planner import PlanRules


class Verdict(NamedTuple):
    problem: str = ""  # why the run cannot go on as it was, if it cannot
    correction: str = ""  # the warning to give, if the saved run's release served wrong rows
    keeps_position: bool = True  # or else it goes on from a fresh epoch


def batching_keys(batching: Batching) -> Fingerprint:
    """`max_tokens` stands for the budget that is planned with, so `plan_tokens` has no key."""
    values = asdict(batching).items()
    return {f"batching.{name}": value for name, value in values if name != "plan_tokens"}


def recipe_in(saved: Fingerprint, fresh: PlanRules, batching: Batching) -> PlanRules:
    """The saved run's recipe, as far as the settings leave it open."""
    inherits = batching.tokens_per_update and not batching.plan_tokens
    recipe = fresh._replace(tokens=saved["batching.max_tokens"]) if inherits else fresh
    version = saved[PLAN_VERSION]
    return upgrading.older_recipe(recipe, version) if version < fresh.version else recipe


def judge(
    saved: RunState, now: Fingerprint, corpora: list[EncodedCorpus], settings: Settings, slots: int
) -> Verdict:
    """Decide whether a saved run can go on.

    `now` is the fingerprint under the saved recipe, and `slots` the number of batches an update.
    """
    at, batching = saved.position, settings.batching
    corrected = upgrading.corrected(saved, now, corpora, settings)
    # An option that is newer than the state was at its default there. `data` covers what is held.
    before = batching_keys(Batching()) | corrected.fingerprint | {HELD_OUT: now[HELD_OUT]}
    begun = max(at.next_epoch().epoch, 1)
    found = differences(_until(before, begun), _until(now, begun), "in the checkpoint", "now")
    inside_epoch = at.updates and not at.finished and corrected.keeps_position
    if batching.tokens_per_update:
        found = found.replace("batching.max_tokens", "batching.plan_tokens")
    elif not found and saved.batches_per_update != slots and inside_epoch:
        found = (
            f"devices x accumulate_grad_batches is {saved.batches_per_update} in the checkpoint "
            f"and {slots} now"
        )
    if "max_tokens" in found or "devices" in found:
        found += " (a run with Batching(tokens_per_update=...) can change its hardware)"
    if "tokenizer is" in found:
        found += " (Tokenization(pretrained=CHECKPOINT) keeps the checkpoint's tokenizer)"
    if found:
        return Verdict(problem=found, keeps_position=False)
    return Verdict(correction=corrected.warning, keeps_position=corrected.keeps_position)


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


def differences(first: dict[str, Any], second: dict[str, Any], here: str, there: str) -> str:
    return "; ".join(
        f"{key} is {first.get(key)} {here} and {second.get(key)} {there}"
        for key in first | second
        if first.get(key) != second.get(key)
    )


def _until(fingerprint: Fingerprint, epoch: int) -> Fingerprint:
    """The fingerprint without the stages of a schedule that begin at that epoch or later."""
    if STAGES not in fingerprint:
        return fingerprint
    return fingerprint | {STAGES: [stage for stage in fingerprint[STAGES] if stage[0] < epoch]}
