"""Drop the training pairs that share a sentence with val or test."""

from functools import cached_property

import numpy as np

from seqdm.filters.rule import Rule, mask_of
from seqdm.prepared.corpus import PreparedCorpus


class Leaking(Rule):
    reason = "leak"
    remedy = "Check that val and test differ from train, or lower val_share."

    @property
    def is_on(self) -> bool:
        return bool(self._guarded)

    def key(self) -> list[str]:
        return [corpus.options.split for corpus in self._guarded]

    def drops(self, at: int, block: slice) -> np.ndarray:
        return mask_of(self.candidates.shared.of(self.corpora[at]).among(self._keys).rows, block)

    @cached_property
    def _guarded(self) -> list[PreparedCorpus]:
        """A sentence that `val_share` holds out is kept from training even without the option."""
        scored = self.candidates.shared.scored
        if self.filters.drop_leaks:
            return scored
        return [one for one in scored if one.options.split == "val" and self.candidates.guards_val]

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.candidates.shared.keys_in(self._guarded)
