"""What trained weights bind a module to: a vocabulary, the held-out pairs and the buckets."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from seqdm.checkpoint.state import ACROSS_CORPORA, BUCKETS, DATA, HELD_OUT, Fingerprint
from seqdm.errors import SeqdmError
from seqdm.options.groups import Batching
from seqdm.options.settings import Settings
from seqdm.plan.shapes import Bucket
from seqdm.prepared.holding_out import HoldOut
from seqdm.tokenizer.assembly import with_options
from seqdm.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True)
class Inheritance:
    vocabulary: Vocabulary | None = None  # a checkpoint's, or the module's own once it is in use
    loaded: Fingerprint = field(default_factory=dict)  # of the training before this data
    latest: Fingerprint = field(default_factory=dict)  # of that training, or of any since


def hold_out_in(training: Fingerprint) -> HoldOut | None:
    """What chose a training's validation pairs, if any were chosen."""
    if not (training and (saved := training[HELD_OUT])["share"]):
        return None
    return HoldOut(saved["seed"], saved[ACROSS_CORPORA])


def buckets_in(training: Fingerprint, batching: Batching) -> list[Bucket]:
    """A training's buckets, if these settings would have given them."""
    names = ("bucket_width", "bucket_scaling", "layout")
    if any(training.get(f"batching.{name}") != getattr(batching, name) for name in names):
        return []
    return [(source, target) for source, target in training[BUCKETS]]


def check_new_tokens(saved: Vocabulary, settings: Settings, weights: Iterable[Any]) -> None:
    """Refuse to resume with tokens for which the saved weights have no embeddings."""
    known, extended = saved.encoder("source").ids, with_options(saved, settings.tokenization)
    corpora = [one for split in ("train", "val") for one in settings.corpora(split)]
    tags = [filled for one in corpora for tag, filled in one.all_tags.items() if tag not in known]
    listed = dict.fromkeys([*(settings.tokenization.add_tokens or []), *tags])
    if not (new := [token for token in listed if token not in known]):
        return
    way = (
        f"The checkpoint's tokenizer lacks {new}. To add them, start a new run: give the module "
        f"Tokenization(pretrained=CHECKPOINT, add_tokens={new}), load the checkpoint's weights, "
        "grow the model's embeddings and output layer to dm.vocab_size, and call fit without "
        "ckpt_path. A token that is in add_tokens from the start needs none of this."
    )
    size, grows = saved.size("source"), extended.sizes != saved.sizes
    is_full = grows and any(size in getattr(tensor, "shape", ()) for tensor in weights)
    if is_full or any(token not in extended.encoder("source").ids for token in new):
        raise SeqdmError(way)
    if grows:
        rows = extended.size("source")
        warnings.warn(f"The model's embeddings must have {rows} rows already. {way}", stacklevel=2)


def check_inherited(saved: Fingerprint, now: Fingerprint, problem: str) -> None:
    """Refuse another tokenizer or other held-out pairs, even for a fresh epoch."""
    rule, other = hold_out_in(now), ""
    if saved["tokenizer"] != now["tokenizer"]:
        other = "another tokenizer"
    elif rule is not None and hold_out_in(saved) != rule:
        other = "other validation pairs"
    if other:
        raise SeqdmError(
            f"The state is from a run with {other}: {problem}. Save dm.state_dict() with the "
            "weights, and load it before calling dm.loader()."
        )
    if rule is not None:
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
    # Across corpora, which rows a corpus gives depends on the others too.
    regrouped = saved[ACROSS_CORPORA] and saved["corpora"] != now[HELD_OUT]["corpora"]
    if regrouped or not all(known):
        warnings.warn(
            "The training data differs from the checkpoint's or the last fit's. If they have text "
            "in common, val_share may hold out pairs that were trained on. A separate `val` avoids "
            "that.",
            stacklevel=2,
        )
