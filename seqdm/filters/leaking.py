"""Drop the training pairs that share a sentence with val or test."""

from functools import cached_property

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.filters.rule import Rule, mask_of
from seqdm.prepared.holding_out import MOST_REPEATS
from seqdm.prepared.pair_hashes import PairSet, pair_keys


class Leaking(Rule):
    reason = "leak"
    remedy = "Check that val and test differ from train, or lower val_share."

    @property
    def is_on(self) -> bool:
        return bool(self._guarded)

    def key(self) -> list[str]:
        return [corpus.spec.split for corpus in self._guarded]

    def drops(self, at: int, block: slice) -> np.ndarray:
        corpus = self.corpora[at]
        shares = mask_of(self.candidates.shared.of(corpus).among(self._keys).rows, block)
        return shares | self._held_pairs.contains(corpus.store, block)

    @cached_property
    def _guarded(self) -> list[EncodedCorpus]:
        """A sentence that `val_share` holds out is kept from training even without the option."""
        scored = self.candidates.shared.scored
        if self.filters.drop_leaks:
            return scored
        return [one for one in scored if one.spec.split == "val" and self.candidates.guards_val]

    @cached_property
    def _keys(self) -> np.ndarray:
        keys = self.candidates.shared.keys_in(self._guarded)
        if self.filters.drop_leaks or not len(keys):
            return keys
        return np.setdiff1d(keys, np.concatenate(list(map(self._common_keys, self.corpora))))

    def _common_keys(self, corpus: EncodedCorpus) -> np.ndarray:
        """The sentences that stand in so many different pairs that training cannot spare them."""
        rows, keys = self.candidates.shared.of(corpus, with_context=False)
        pairs = pair_keys(corpus.store, rows).view(np.int64)
        distinct, counts = np.unique(np.unique([keys, pairs], axis=1)[0], return_counts=True)
        return distinct[counts > MOST_REPEATS]

    @cached_property
    def _held_pairs(self) -> PairSet:
        """A held-out pair takes its copies along, however short."""
        val = [one for one in self._guarded if one.spec.split == "val"]
        held = val if self.candidates.guards_val else []
        return PairSet([(corpus.store, slice(None)) for corpus in held])
