"""A split's rows as one epoch has them without augmentation."""

from dataclasses import dataclass, replace

import numpy as np

from seqdm.augmentation.denoiser import Denoiser
from seqdm.batches.rows import Rows
from seqdm.prepared.stored_rows import StoredRows


@dataclass(frozen=True)
class PlainRows:
    """The stored rows, with the epoch's spans hidden where a corpus is denoised."""

    stored: StoredRows
    denoiser: Denoiser
    training: bool
    epoch: int = 0

    @property
    def firsts(self) -> np.ndarray:
        return self.stored.firsts

    def in_epoch(self, epoch: int) -> "PlainRows":
        """Evaluation hides the same spans every time, so that its losses can be compared."""
        return replace(self, epoch=epoch) if self.training else self

    def take(self, pairs: np.ndarray) -> Rows:
        return self.denoiser.apply(self.stored.take(pairs), self.epoch)
