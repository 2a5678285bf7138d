"""Drop the pairs that have a side in another language."""

from functools import cached_property

import numpy as np

from seqdm.filters.rule import Rule
from seqdm.findings.languages import FINE, is_mislabelled, verdicts_by_language


class WrongLanguage(Rule):
    reason, option = "language", "check_language"
    remedy = "Check the files and the language names."

    def key(self) -> list[dict[str, str]]:
        return [corpus.spec.langs for corpus in self.corpora]

    def drops(self, at: int, block: slice) -> np.ndarray:
        return self._verdicts[at][block] != FINE

    @cached_property
    def _verdicts(self) -> list[np.ndarray]:
        found = (
            np.full(len(one.corpus), FINE)
            if one.corpus.spec.messages
            else verdicts_by_language(one)
            for one in self.examined
        )
        return [np.full_like(one, FINE) if is_mislabelled(one) else one for one in found]
