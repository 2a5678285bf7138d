"""Keep the validation outputs of the checkpoint that ModelCheckpoint holds to be the best."""

import warnings
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor

from seqdm.evaluation.scorer import Scorer


class BestOutputs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.forget()

    def forget(self) -> None:
        self._scorers: list[Scorer] = []
        self._step = -1
        self._best_so_far: Tensor | None = None

    def note_validation(self, trainer: Trainer, scorers: list[Scorer]) -> None:
        """Call it before ModelCheckpoint has seen this validation's scores."""
        self._scorers, self._step = scorers, trainer.global_step
        self._best_so_far = _best_score(trainer)

    def keep_if_best(self, trainer: Trainer) -> None:
        """Call it once ModelCheckpoint may have seen them."""
        # By identity, since reading the value would wait for the device at every step.
        if not self._scorers or _best_score(trainer) is self._best_so_far:
            return
        self._best_so_far = _best_score(trainer)
        if trainer.global_step == self._step:
            for scorer in self._scorers:
                scorer.save(self._folder)
        elif self._folder.expanduser().exists():
            warnings.warn(
                f"{self._folder} holds the outputs of an earlier checkpoint: the best one was not "
                "validated. Let ModelCheckpoint save after each validation.",
                stacklevel=2,
            )


def _best_score(trainer: Trainer) -> Tensor | None:
    """The best score of the first ModelCheckpoint that monitors anything."""
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.monitor:
            return callback.best_model_score
    return None
