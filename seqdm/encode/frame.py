"""The special ids around each side's tokens. They are not stored, but added as rows are served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqdm.ragged import Ragged

# For each position of a head or a tail, one id for all rows, or an array with one for each.
Ids = Sequence[int | np.ndarray]


@dataclass(frozen=True)
class Frame:
    """Each side of a corpus's rows is its head, then its tokens, then its tail."""

    heads: dict[str, list[int]]
    tails: dict[str, list[int]]
    # Whether the target takes one column less than its ids: as input it lacks the last, and as
    # labels the first.
    shifted: bool = False
    # Whether the target goes on from the source within one text, as an answer does from a prompt.
    continued: bool = False
    given: int = 1  # how many of the target's first ids a decoder is given when it generates

    def extra(self, side: str) -> int:
        """How many columns the special ids take."""
        count = len(self.heads[side]) + len(self.tails[side])
        return count - 1 if side == "target" and self.shifted else count

    def around(self, side: str, rows: Ragged) -> Ragged:
        return surrounded(
            rows.values, rows.starts, rows.lengths, self.heads[side], self.tails[side]
        )


def surrounded(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, head: Ids, tail: Ids
) -> Ragged:
    """Copy these stretches of a column's values, each between a head and a tail."""
    # Each stretch is copied with some of its neighbours' values, which are then overwritten.
    rows = Ragged.gather(values, starts - len(head), lengths + len(head) + len(tail))
    largest = (ids if isinstance(ids, int) else ids.max(initial=0) for ids in (0, *head, *tail))
    if max(largest) > np.iinfo(values.dtype).max:
        rows = Ragged(rows.values.astype(np.uint32), rows.lengths)
    offsets = rows.offsets
    for at, ids in enumerate(head):
        rows.values[offsets[:-1] + at] = ids
    for at, ids in enumerate(tail):
        rows.values[offsets[1:] - len(tail) + at] = ids
    return rows


NO_FRAME = Frame({"source": [], "target": []}, {"source": [], "target": []})


def encoder_decoder_frame(
    sides: Frame, suffix: list[int] | None, target_tags: list[int], *, labelled: bool
) -> Frame:
    """Frame a source and a target that stand in separate rows.

    `sides` is the frame that each side would have by itself.
    """
    heads = {"source": sides.heads["source"], "target": [*sides.heads["target"], *target_tags]}
    tails = {
        "source": [*(suffix or []), *sides.tails["source"]],
        "target": sides.tails["target"] if labelled else [],
    }
    return Frame(heads, tails, shifted=labelled, given=len(heads["target"]) if target_tags else 1)


def decoder_only_frame(
    sides: Frame,
    suffix: list[int] | None,
    target_tags: list[int],
    *,
    labelled: bool,
    prompted: bool,
) -> Frame:
    """Frame a source and a target that are joined in one row."""
    # A prompt or a suffix tells where the target begins. Without either, the eos does.
    separator = sides.tails["source"] if suffix is None else suffix
    if prompted:
        separator = []
    heads = {"source": sides.heads["source"], "target": []}
    tails = {
        "source": [*separator, *target_tags],
        "target": sides.tails["target"] if labelled else [],
    }
    return Frame(heads, tails, continued=prompted)


def one_sided_frame(sides: Frame, target_tags: list[int], *, labelled: bool) -> Frame:
    """Frame a decoder-only row that has no source. Its text counts as the target."""
    heads = {"source": [], "target": [*sides.heads["source"], *target_tags]}
    return Frame(heads, {"source": [], "target": sides.tails["target"] if labelled else []})
