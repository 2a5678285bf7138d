"""The learning-rate steps that Lightning takes after a batch, and so loses if it saves first."""

import sys
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfig

from seqdm.lightning import counters
from seqdm.lightning.counters import Progress


class Schedulers:
    """Knows which steps are owed for the last batch done, and takes them after a resume."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._due: dict[int, int] = {}  # each due scheduler's number, and its count until it steps
        self._loaded: dict[str, Any] | None = None
        self._frequencies: list[tuple[LRSchedulerConfig, int]] = []

    def expect(self, after: Progress) -> None:
        """Before a batch: note which schedulers Lightning is to step after it."""
        stepped = after.last or after.batches % after.accumulation == 0
        due = {"step": stepped, "epoch": after.last}
        count = {"step": after.batches, "epoch": after.epoch + 1}
        self._due = {
            number: config.scheduler.last_epoch
            for number, config in enumerate(self._configs())
            if due[config.interval]
            and count[config.interval] % config.frequency == 0
            and hasattr(config.scheduler, "last_epoch")
        }

    def state(self, batch_is_done: bool) -> dict[str, Any]:
        configs, logged = self._configs(), counters.logged_metrics(self._trainer)
        monitors = [config.monitor for config in configs if config.monitor in logged]
        metrics = {name: float(logged[name]) for name in monitors if name}
        if self._loaded:
            return {"owed": self._loaded["owed"], "metrics": self._loaded["metrics"] | metrics}
        owed = [
            number
            for number, count in self._due.items()
            if batch_is_done and configs[number].scheduler.last_epoch == count
        ]
        return {"owed": owed, "metrics": metrics}

    def load(self, state: dict[str, Any] | None) -> None:
        self._loaded, self._due = state, {}

    def begin(self) -> None:
        """Until `settle`, keep Lightning from guessing which steps a restart has left to take."""
        if self._loaded:
            metrics = self._loaded["metrics"].items()
            logged = {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics}
            self._trainer.callback_metrics.update(logged)
            self._frequencies = [(config, config.frequency) for config in self._configs()]
            for config in self._configs():
                config.frequency = sys.maxsize

    def settle(self) -> None:
        if not self._loaded:
            return
        for config, frequency in self._frequencies:
            config.frequency = frequency
        owed = [config for at, config in enumerate(self._configs()) if at in self._loaded["owed"]]
        self._loaded, self._frequencies = None, []
        for config in sorted(owed, key=lambda one: (one.reduce_on_plateau, one.interval != "step")):
            metric = None
            if config.reduce_on_plateau:
                metric = self._trainer.callback_metrics.get(config.monitor or "")
            if metric is not None or not config.reduce_on_plateau:
                self._trainer.lightning_module.lr_scheduler_step(config.scheduler, metric)

    def _configs(self) -> list[LRSchedulerConfig]:
        automatic = self._trainer.lightning_module.automatic_optimization
        return self._trainer.lr_scheduler_configs if automatic else []
