"""One call of Trainer.fit: its accumulation, its checkpoints and its resume."""

import warnings
from dataclasses import replace
from typing import Any

from lightning.pytorch import Trainer

from seqdm.errors import SeqdmError, log
from seqdm.pipeline import Pipeline
from seqdm.report.summary import summarize
from seqdm.training import loop, ranks, resume

_TOLERANCE = 0.05


class Run:
    def __init__(self, trainer: Trainer, tracker: loop.Tracker, pipeline: Pipeline) -> None:
        """Plans the run and sets the Trainer's accumulation. All ranks must call it."""
        self._trainer, self._tracker, self._pipeline = trainer, tracker, pipeline
        ranks.agree(self._plan, trainer.world_size)
        if trainer.is_global_zero:
            self._announce()

    def state(self) -> dict[str, Any]:
        position = self._tracker.current(self._trainer)
        return resume.run_state(self._identity, self.planner.batches_per_update, position)

    def mismatch(self, saved: dict[str, Any] | None) -> str:
        return resume.mismatch(saved, self._identity, self.planner.batches_per_update)

    def resume(self, checkpoint: dict[str, Any], saved: dict[str, Any]) -> None:
        batches, updates = self.planner.batches_per_update, self.planner.updates
        position = resume.resume_at(saved, batches, self.accumulation, updates)
        self._tracker.resume(checkpoint, position)
        if self._trainer.is_global_zero:
            done = position.batches // self.accumulation
            log.info("Resuming epoch %d after %d of its %d updates", position.epoch, done, updates)

    def start_new_epoch(self, checkpoint: dict[str, Any], saved: dict[str, Any] | None) -> None:
        position = resume.Position(**saved["at"]) if saved else loop.saved_epoch(checkpoint)
        total = checkpoint["global_step"] * self.accumulation
        position = replace(position.next_epoch(), total=total, accumulation=self.accumulation)
        self._tracker.resume(checkpoint, position)

    def _plan(self) -> dict[str, Any]:
        trainer, pipeline = self._trainer, self._pipeline
        own = self._tracker.own_accumulation(trainer)
        self.planner = pipeline.train_planner(trainer.world_size * own)
        self.accumulation = self.planner.accumulation(trainer.world_size)
        if own not in (1, self.accumulation):
            raise SeqdmError(
                f"Trainer(accumulate_grad_batches={own}) conflicts with Batching(tokens_per_update="
                f"{pipeline.settings.batching.tokens_per_update}), which needs {self.accumulation} "
                f"on {trainer.world_size} device(s). Remove one of the two."
            )
        self._tracker.set_accumulation(trainer, self.accumulation)
        self._identity = resume.fingerprint(pipeline)
        validation = pipeline.evaluation("val") if pipeline.has("val") else []
        return self._identity | {
            "val": [split.fingerprint[:16] for split in validation],
            "accumulation": self.accumulation,
        }

    def _announce(self) -> None:
        planner, devices = self.planner, self._trainer.world_size
        for line in summarize(self._pipeline.train):
            log.info("%s", line)
        mean = planner.labels / planner.updates
        wanted = self._pipeline.settings.batching.tokens_per_update
        log.info(
            "%s target tokens an update = %s x %s (%s updates an epoch, mean %s tokens)",
            f"{wanted or mean:,.0f}",
            f"{devices} device{'s' * (devices > 1)}",
            f"{self.accumulation} batch{'es' * (self.accumulation > 1)}",
            f"{planner.updates:,}",
            f"{mean:,.0f}",
        )
        if wanted and abs(mean / wanted - 1) > _TOLERANCE:
            warnings.warn(
                f"An epoch's {planner.labels:,.0f} target tokens make whole updates of {mean:,.0f} "
                f"and not of Batching(tokens_per_update={wanted}). Choose a size that divides it.",
                stacklevel=2,
            )
