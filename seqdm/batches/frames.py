"""The special ids around each side's tokens. They are not stored, but added as rows are served."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqdm.batches.rows import Rows
from seqdm.corpus.options import SIDES
from seqdm.ragged import Ragged, join
from seqdm.tokenization.factors import FRAME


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

    def extra(self, side: str) -> int:
        """How many columns the special ids take."""
        count = len(self.heads[side]) + len(self.tails[side])
        return count - 1 if side == "target" and self.shifted else count


class Framer:
    """Puts each row into the frame of its corpus."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._heads = {side: _table([one.heads[side] for one in frames]) for side in SIDES}
        self._tails = {side: _table([one.tails[side] for one in frames]) for side in SIDES}

    def frame(self, rows: Rows) -> Rows:
        framed = {}
        for side in SIDES:
            head, tail = (ends[side].take(rows.corpus_ids) for ends in (self._heads, self._tails))
            framed[side] = join([head, rows[side], tail])
            if factors := rows.columns.get(f"{side}.factors"):
                before, after = (_frame_labels(ids, factors) for ids in (head, tail))
                framed[f"{side}.factors"] = join([before, factors, after])
        return rows.with_columns(framed)


def _table(rows: list[list[int]]) -> Ragged:
    """In the smallest type that holds the ids, so that joining them widens no stored ids."""
    values, lengths = Ragged.from_lists(rows)
    return Ragged(values.astype(np.min_scalar_type(values.max(initial=256))), lengths)


def _frame_labels(ids: Ragged, factors: Ragged) -> Ragged:
    shape = len(ids.values), factors.values.shape[1]
    return Ragged(np.full(shape, FRAME, factors.values.dtype), ids.lengths)
