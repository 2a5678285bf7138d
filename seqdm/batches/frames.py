"""The special ids around each side's tokens. They are not stored, but added as rows are served."""

from dataclasses import dataclass

import numpy as np

from seqdm.ragged import Ragged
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

    def around(
        self, name: str, values: np.ndarray, starts: np.ndarray, lengths: np.ndarray
    ) -> Ragged:
        """Copy these stretches of a column's values, each between its side's head and tail."""
        side = name.removesuffix(".factors")
        head, tail = self.heads[side], self.tails[side]
        if name != side:
            head, tail = [FRAME] * len(head), [FRAME] * len(tail)
        # Each stretch is copied with some of its neighbours' values, which are then overwritten.
        rows = Ragged.gather(values, starts - len(head), lengths + len(head) + len(tail))
        if max([0, *head, *tail]) > np.iinfo(values.dtype).max:
            rows = Ragged(rows.values.astype(np.uint32), rows.lengths)
        offsets = rows.offsets
        for at, token in enumerate(head):
            rows.values[offsets[:-1] + at] = token
        for at, token in enumerate(tail):
            rows.values[offsets[1:] - len(tail) + at] = token
        return rows


NO_FRAME = Frame({"source": [], "target": []}, {"source": [], "target": []})
