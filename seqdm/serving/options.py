"""The loaders' settings."""

import multiprocessing
from dataclasses import dataclass
from typing import Literal

from seqdm.errors import SeqdmError
from seqdm.validation import check_fields


@dataclass(frozen=True, kw_only=True)
class Loading:
    """Where batches are built. No setting here alters a batch.

    Args:
        num_workers: Processes for each loader that build its batches or, under augmentation,
            change its rows. With 0, the rank's own process does that.
        pin_memory: Whether batches are page-locked. Default: when they go to a CUDA device.
        start_method: How workers are started. Default: as the platform starts processes.
    """

    num_workers: int = 0
    pin_memory: bool | None = None
    start_method: Literal["fork", "forkserver", "spawn"] | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.num_workers < 0:
            raise SeqdmError(f"Loading(num_workers={self.num_workers}) must be 0 or more.")
        if self.start_method not in (None, *multiprocessing.get_all_start_methods()):
            raise SeqdmError(
                f"This platform lacks start_method={self.start_method!r}. Use 'spawn'."
            )
