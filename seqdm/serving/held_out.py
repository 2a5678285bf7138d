"""Keep the pairs that a checkpoint was trained on out of a `val_share` split."""

import warnings
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.serving.split import PlannedSplit

KEY = "held out"


def record(train: PlannedSplit) -> dict[str, Any]:
    """For a fingerprint. The seed outlives a change of the module's own."""
    corpora = [corpus.store.fingerprint[:16] for corpus in train.corpora]
    return {"seed": train.held_out_seed, "share": train.settings.val_share, "corpora": corpora}


def seed_in(training: dict[str, Any]) -> int | None:
    """The seed that chose a training's validation pairs, if any were chosen."""
    if KEY not in training:
        return training.get("seed")  # seqdm 0.1 had no other
    return training[KEY]["seed"] if training[KEY]["share"] else None


def check_unseen(training: dict[str, Any], now: dict[str, Any]) -> None:
    """Compare two fingerprints under one seed, where a smaller share is a part of a larger one."""
    if training["data"] == now["data"]:
        return
    saved = training.get(KEY, {"share": None, "corpora": []})
    share, known = now[KEY]["share"], [name in saved["corpora"] for name in now[KEY]["corpora"]]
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
