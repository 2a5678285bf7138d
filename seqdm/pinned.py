"""What a model's weights bind a module to: a vocabulary, held-out pairs, buckets, defaults."""

import json
import multiprocessing
import os
import tempfile
import uuid
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqdm.errors import SeqdmError, warn
from seqdm.options.groups import Batching
from seqdm.plan.shapes import Bucket
from seqdm.storage.state import (
    ACROSS_CORPORA,
    BUCKETS,
    DATA,
    HELD_OUT,
    Defaults,
    Fingerprint,
    HoldOut,
)
from seqdm.tokenizer.vocabulary import Vocabulary


@dataclass(frozen=True)
class Pinned:
    """What stays as it is when a module's text or seed changes, since a model depends on it."""

    vocabulary: Vocabulary | None = None  # a checkpoint's, or the module's own once it is in use
    # The training that came before the present text: a checkpoint's, or a fit's on earlier text.
    earlier_run: Fingerprint = field(default_factory=dict)
    latest_run: Fingerprint = field(default_factory=dict)  # that training, or any since
    defaults: Defaults = field(default_factory=Defaults)  # a resumed run's, or else today's

    @property
    def has_draw(self) -> bool:
        """Whether the earlier run held any pairs out."""
        return HoldOut.recorded_in(self.earlier_run) is not None

    def hold_out(self, share: float | None, seed: int) -> HoldOut:
        """Return what chooses the validation pairs: the earlier run's draw, or else `seed`'s."""
        earlier = HoldOut.recorded_in(self.earlier_run) if share else None
        return earlier._replace(share=share) if earlier else HoldOut(share, seed)


def buckets_in(run: Fingerprint, batching: Batching) -> list[Bucket]:
    """Return a run's buckets if this batching would have given them, or else none."""
    recorded = [
        run.get(f"batching.{name}") for name in ("bucket_width", "bucket_scaling", "layout")
    ]
    if recorded != [batching.bucket_width, batching.bucket_scaling, batching.layout_in_use]:
        return []
    return [(source, target) for source, target in run[BUCKETS]]


def check_unseen(earlier_run: Fingerprint, now: Fingerprint) -> None:
    """Keep the pairs that an earlier run trained on out of a `val_share` split.

    Both fingerprints have the same seed, under which a smaller share is a part of a larger one.
    """
    if earlier_run[DATA] == now[DATA]:
        return
    earlier, share = earlier_run[HELD_OUT], now[HELD_OUT]["share"]
    was_trained_on = [name in earlier["corpora"] for name in now[HELD_OUT]["corpora"]]
    if any(was_trained_on) and share > (earlier["share"] or 0):
        raise SeqdmError(
            f"val_share={share} would validate on pairs that the checkpoint was trained on, with "
            f"val_share={earlier['share']}. Restore that setting, or give a separate `val`."
        )
    # Across corpora, which rows a corpus gives depends on the others too.
    regrouped = earlier[ACROSS_CORPORA] and earlier["corpora"] != now[HELD_OUT]["corpora"]
    if regrouped or not all(was_trained_on):
        warn(
            "The training data differs from the checkpoint's or the last fit's. If they have text "
            "in common, val_share may hold out pairs that were trained on. A separate `val` avoids "
            "that.",
            stacklevel=2,
        )


class ParentChannel:
    """Carries the vocabulary that a module's copy pins in a child process back to the module.

    Under `ddp_spawn` and `ddp_fork`, Lightning returns only the weights to the parent. The
    vocabulary goes through a temporary file, which is removed when the parent's module goes.
    """

    def __init__(self, path: Path | None = None, owner: int | None = None) -> None:
        if path is None or owner == os.getpid():  # a copy in the same process is its own module
            path, owner = Path(tempfile.gettempdir(), f"seqdm-{uuid.uuid4().hex}"), os.getpid()
            weakref.finalize(self, _remove_if_owner, path, owner)
        self._path, self._owner = path, owner

    def __reduce__(self) -> tuple[Any, ...]:
        return ParentChannel, (self._path, self._owner)

    def send(self, vocabulary: Vocabulary) -> None:
        """Write the vocabulary, if this process is a child of the one that made the module."""
        parent = multiprocessing.parent_process()
        if self._owner in (os.getppid(), parent and parent.pid):
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                json.dump(vocabulary.state(), file)
            Path(file.name).replace(self._path)

    def receive(self) -> Vocabulary | None:
        """Return the vocabulary that a child has sent, if any has."""
        if not self._path.exists():
            return None
        return Vocabulary.from_state(json.loads(self._path.read_bytes()))


def _remove_if_owner(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has this finalizer too
        path.unlink(missing_ok=True)
