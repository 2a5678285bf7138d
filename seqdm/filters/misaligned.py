"""Drop the stretches in which the two sides are out of step."""

from functools import cached_property

import numpy as np

from seqdm.filters.rule import Rule
from seqdm.findings.alignment import Stretch
from seqdm.findings.line_shifts import misaligned


class Misaligned(Rule):
    reason, option = "misaligned", "drop_misaligned"
    remedy = "Mend the files where they are out of step."

    def drops(self, at: int, block: slice) -> np.ndarray:
        mask = np.zeros(block.stop - block.start, bool)
        for start, stop, _ in self._stretches[at]:
            mask[max(start - block.start, 0) : max(stop - block.start, 0)] = True
        return mask

    @cached_property
    def _stretches(self) -> list[list[Stretch]]:
        return list(map(misaligned, self.examined))
