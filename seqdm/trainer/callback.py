"""The callback that translates Lightning's counters to and from a loader's position."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from lightning.pytorch import Callback, Trainer

from seqdm.batches.batch import Batch
from seqdm.errors import SeqdmError, log
from seqdm.report.summary import announce
from seqdm.serving.factory import LoaderFactory
from seqdm.serving.loader import Loader
from seqdm.serving.ranks import Place
from seqdm.serving.state import loader_state, refuse_or_warn
from seqdm.tokenization.checkpoint import find_state, vocabulary_in
from seqdm.trainer import checks, counters
from seqdm.trainer.progress import Progress


def place_of(trainer: Trainer | None) -> Place:
    if trainer is None:
        return Place(assumed=True)
    on_cuda = trainer.strategy.root_device.type == "cuda"
    return Place(trainer.global_rank, trainer.world_size, on_cuda)


def prepare_for(trainer: Trainer, factory: LoaderFactory) -> None:
    if not counters.is_fitting(trainer):
        return  # The tokenizer may yet come from a checkpoint, so the loaders prepare instead.
    try:
        factory.prepare(("train", "val", "test"))
    except SeqdmError:
        # The other ranks are waiting. setup() meets the error again, and tells them.
        if trainer.world_size == 1:
            raise


class Driver(Callback):
    """Drives a training loader for the Trainer. The module adds it by itself."""

    loader: Loader

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._progress = trainer, Progress()
        self._own_accumulation = self._set_accumulation = trainer.accumulate_grad_batches
        self._fitted: LoaderFactory | None = None
        self._resumed = False
        self._step_before_batch: int | None = None

    @classmethod
    def attach(cls, trainer: Trainer, factory: LoaderFactory) -> "Driver":
        """Before a fit, it also plans the run. All ranks must call it."""
        checks.check_data_parallel(trainer)
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        driver = next((item for item in callbacks if isinstance(item, cls)), None) or cls(trainer)
        # First, so that the progress is current when any other callback saves a checkpoint.
        callbacks[:] = [driver, *(item for item in callbacks if item is not driver)]
        # Batch.indices carries them instead.
        warnings.filterwarnings("ignore", "Couldn't infer the batch indices .* `Loader`")
        driver.begin(factory)
        return driver

    def begin(self, factory: LoaderFactory) -> None:
        self._factory, self._module = factory, getattr(self.trainer, "datamodule", None)
        if counters.is_fitting(self.trainer):
            self._plan()

    def run_state(self) -> dict[str, Any] | None:
        if self._fitted is not self._factory:
            return None
        at = self._progress
        # A batch under way counts if its optimizer step is already in the weights.
        if self._step_before_batch not in (None, self.trainer.global_step):
            at = at.after_batch(self.trainer.num_training_batches)
        run = self.loader.state_dict()
        return {key: run[key] for key in ("fingerprint", "batches_per_update")} | {"at": asdict(at)}

    def _plan(self) -> None:
        trainer, factory, place = self.trainer, self._factory, place_of(self.trainer)
        # The user's setting, not the one that an earlier fit left on this Trainer.
        if trainer.accumulate_grad_batches != self._set_accumulation:
            self._own_accumulation = trainer.accumulate_grad_batches

        def describe() -> dict[str, Any]:
            own, spelling = self._own_accumulation, "Trainer(accumulate_grad_batches={})"
            factory.train.check_accumulation(place.world_size, own, spelling)
            self.loader = factory.train_loader(place, own)
            checks.check_accumulation(trainer, self.loader.accumulation)
            validation = factory.describe("val") if factory.settings.has("val") else {}
            return self.loader.fingerprint | validation | {"accumulation": self.loader.accumulation}

        place.agree(describe)
        trainer.accumulate_grad_batches = self._set_accumulation = self.loader.accumulation
        self._progress = replace(self._progress, accumulation=self.loader.accumulation)
        self._fitted = factory
        if trainer.is_global_zero:
            announce(self.loader)

    def _resume(self, checkpoint: dict[str, Any], state: dict[str, Any] | None) -> Progress:
        """Where the run goes on from."""
        run, problem = state and state["run"], "it holds no seqdm training state"
        at = Progress(**run["at"]) if run else counters.saved_epoch(checkpoint)
        if run:
            saved = loader_state(run["fingerprint"], run["batches_per_update"], at.position)
            problem = self.loader.mismatch(saved)
        if not problem:
            self.loader.load_state_dict(saved)
            at = at if self.loader.epoch == at.epoch else at.next_epoch()
            return at.rescaled(self.loader.accumulation, self.loader.planner.updates)
        refuse_or_warn(problem, self._factory.on_mismatch)
        if state is not None:
            self._factory.inherit(state)
            self._plan()
        total = checkpoint["global_step"] * self.loader.accumulation
        return replace(at.next_epoch(), total=total, accumulation=self.loader.accumulation)

    def _is_in_charge(self) -> bool:
        # The Trainer keeps this callback even if it is later given other data.
        return getattr(self.trainer, "datamodule", None) is self._module

    def _check_ranks(self, split: str) -> None:
        if self._is_in_charge():
            self._factory.check_ranks(split, place_of(self.trainer))

    def on_load_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if not self._is_in_charge():
            return
        if state := find_state(checkpoint):
            vocabulary_in(state)  # refuses a newer format
        if not counters.is_fitting(trainer):
            if state:
                self._factory.inherit(state)
            return
        at = self._resume(checkpoint, state)
        counters.move_checkpoint(checkpoint, at)
        self._progress, self._resumed, self._step_before_batch = at, True, None
        if trainer.is_global_zero:
            done, updates = at.position.updates, self.loader.planner.updates
            log.info("Resuming epoch %d after %d of its %d updates", at.epoch, done, updates)

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        self._progress = replace(self._progress.next_epoch(), epoch=trainer.current_epoch)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._progress = replace(self._progress, validated=True)
        self._step_before_batch = trainer.global_step
        if self._resumed:
            self._resumed = False
            counters.settle_restart(trainer, self._progress)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        after = self._progress.after_batch(trainer.num_training_batches)
        self._progress, self._step_before_batch = after, None

    def on_validation_start(self, trainer: Trainer, _: Any) -> None:
        if not counters.is_fitting(trainer):
            self._check_ranks("val")
        elif self._resumed and not trainer.sanity_checking:
            counters.end_restart(trainer)

    def on_validation_end(self, trainer: Trainer, _: Any) -> None:
        if counters.is_fitting(trainer):
            self._progress = replace(self._progress, validated=True)

    def on_train_epoch_end(self, trainer: Trainer, _: Any) -> None:
        stopping = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        if self._progress.last or not stopping:
            self._progress = replace(self._progress.next_epoch(), epoch=self._progress.epoch + 1)

    def on_test_start(self, trainer: Trainer, _: Any) -> None:
        self._check_ranks("test")

    def on_predict_start(self, trainer: Trainer, _: Any) -> None:
        self._check_ranks("predict")


class TrainerLoader:
    """What the Trainer iterates: the Driver's loader, from where Lightning's counters stand."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __len__(self) -> int:
        return len(self._driver.loader)

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning may call iter() before it has restored its counters.
        yield from self._driver.loader.batches(*counters.next_batch(self._driver.trainer))

    def set_epoch(self, epoch: int) -> None:
        """The Trainer's epoch is served whatever is set here."""

    def close(self) -> None:
        self._driver.loader.close()

    # Lightning warns at every resume about a loader without these two. The position is in the
    # module's state instead, since a batch that was fetched may not have been trained on.
    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._driver.trainer.current_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
