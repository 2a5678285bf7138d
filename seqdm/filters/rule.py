"""What a filter is, and what it may look at."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from seqdm.findings.examination import Inspector
from seqdm.findings.shared_sentences import SharedSentences
from seqdm.prepared.pair_hashes import PairSet


@dataclass
class Candidates:
    """The training corpora while they are filtered. Each list has an item for each."""

    examined: list[Inspector]
    held_out: list[np.ndarray]  # the rows that `val_share` chose
    shared: SharedSentences  # with the corpora of val and test
    guards_val: bool  # whether no sentence of val may be trained on, whatever the filters say
    reasons: list[np.ndarray] = field(default_factory=list)  # what the earlier rules have decided

    @cached_property
    def scored_pairs(self) -> PairSet:
        return PairSet([(corpus.store, slice(None)) for corpus in self.shared.scored])


class Rule(ABC):
    reason: ClassVar[str]  # the name under which its drops are counted
    remedy: ClassVar[str]  # advice for a large drop. It may name the fields of Filters in braces
    option: ClassVar[str | None] = None  # the field of Filters that turns it on, if it can be off

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.examined = candidates, candidates.examined
        self.corpora = [one.corpus for one in candidates.examined]
        self.filters = candidates.examined[0].settings.filters

    @property
    def is_on(self) -> bool:
        value = True if self.option is None else getattr(self.filters, self.option)
        return value is not None and value is not False

    def key(self) -> Any:
        """Whatever decides its result beside the prepared data and the plain fields of Filters."""
        return None

    @abstractmethod
    def drops(self, at: int, block: slice) -> np.ndarray:
        """True for each pair to drop, of these consecutive rows of corpus number `at`."""


def mask_of(rows: np.ndarray, block: slice) -> np.ndarray:
    """True for each row of the block that is among `rows`."""
    mask = np.zeros(block.stop - block.start, bool)
    mask[rows[(block.start <= rows) & (rows < block.stop)] - block.start] = True
    return mask
