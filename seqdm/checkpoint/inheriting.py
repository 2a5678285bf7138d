"""What trained weights bind a module to: a vocabulary, the held-out pairs and the buckets."""

import warnings
from dataclasses import dataclass, field

from seqdm.checkpoint.state import BUCKETS, DATA, HELD_OUT, Fingerprint
from seqdm.errors import SeqdmError
from seqdm.planning.options import Batching
from seqdm.planning.shapes import Bucket
from seqdm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True)
class Inheritance:
    vocabulary: Vocabulary | None = None  # a checkpoint's
    loaded: Fingerprint = field(default_factory=dict)  # of that checkpoint's training
    latest: Fingerprint = field(default_factory=dict)  # of that training, or of any since


def held_out_seed_in(training: Fingerprint) -> int | None:
    """The seed that chose a training's validation pairs, if any were chosen."""
    return training[HELD_OUT]["seed"] if training and training[HELD_OUT]["share"] else None


def buckets_in(training: Fingerprint, batching: Batching) -> list[Bucket]:
    """A training's buckets, if these settings would have given them."""
    names = ("bucket_width", "bucket_scaling", "layout")
    if any(training.get(f"batching.{name}") != getattr(batching, name) for name in names):
        return []
    return [(source, target) for source, target in training[BUCKETS]]


def check_inherited(saved: Fingerprint, now: Fingerprint, problem: str) -> None:
    """Not even a fresh epoch may change the tokenizer or the held-out pairs."""
    seed, other = held_out_seed_in(now), ""
    if saved["tokenizer"] != now["tokenizer"]:
        other = "another tokenizer"
    elif seed is not None and held_out_seed_in(saved) != seed:
        other = "other validation pairs"
    if other:
        raise SeqdmError(
            f"The state is from a run with {other}: {problem}. Save dm.state_dict() with the "
            "weights, and load it before calling dm.loader()."
        )
    if seed is not None:
        check_unseen(saved, now)


def check_unseen(training: Fingerprint, now: Fingerprint) -> None:
    """Keep the pairs that were trained on out of a `val_share` split.

    Both fingerprints have the same seed, under which a smaller share is a part of a larger one.
    """
    if training[DATA] == now[DATA]:
        return
    saved, share = training[HELD_OUT], now[HELD_OUT]["share"]
    known = [name in saved["corpora"] for name in now[HELD_OUT]["corpora"]]
    if any(known) and share > (saved["share"] or 0):
        raise SeqdmError(
            f"val_share={share} would validate on pairs that the checkpoint was trained on, with "
            f"val_share={saved['share']}. Restore that setting, or give a separate `val`."
        )
    if not all(known):
        warnings.warn(
            "The training data differs from the checkpoint's. If they have text in common, "
            "val_share may hold out pairs that were trained on. A separate `val` avoids that.",
            stacklevel=2,
        )
