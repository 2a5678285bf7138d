"""Drop the pairs that `val_share` has chosen for validation."""

import numpy as np

from seqdm.filters.rule import Rule, mask_of
from seqdm.hashing import digest_array


class HeldOut(Rule):
    reason, remedy = "held_out", "Lower val_share."

    @property
    def is_on(self) -> bool:
        return any(map(len, self.candidates.held_out))

    def key(self) -> list[str]:
        return list(map(digest_array, self.candidates.held_out))

    def drops(self, at: int, block: slice) -> np.ndarray:
        return mask_of(self.candidates.held_out[at], block)
