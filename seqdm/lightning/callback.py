"""The callback that translates Lightning's counters to and from a loader's position."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch.optim import Optimizer

from seqdm.batch.batch import Batch
from seqdm.checkpoint.inheriting import check_new_tokens
from seqdm.checkpoint.reading import find_module_state
from seqdm.checkpoint.resuming import Verdict, refuse_or_warn
from seqdm.checkpoint.state import ModuleState, RunState
from seqdm.errors import SeqdmError, log
from seqdm.lightning import checks, counters
from seqdm.lightning.counters import Progress
from seqdm.lightning.overrides import TrainerOptions
from seqdm.lightning.schedulers import Schedulers
from seqdm.lightning.stepping import StepWatch
from seqdm.report.summary import announce
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import Rank
from seqdm.serving.factory import LoaderFactory


def place_of(trainer: Trainer | None) -> Rank:
    if trainer is None:
        return Rank(assumed=True)
    on_cuda = trainer.strategy.root_device.type == "cuda"
    return Rank(trainer.global_rank, trainer.world_size, on_cuda)


def prepare_for(trainer: Trainer, factory: LoaderFactory) -> SeqdmError | None:
    """Prepare a fit's data. With several ranks, return any error for `setup` to raise on all."""
    if not counters.is_fitting(trainer):
        return None  # The tokenizer may yet come from a checkpoint, so the loaders prepare instead.
    try:
        factory.prepare(("train", "val", "test"))
    except SeqdmError as error:
        if trainer.world_size == 1:
            raise
        return error
    return None


class Driver(Callback):
    """Drives a training loader for the Trainer. The module adds it by itself."""

    loader: Loader

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._progress = trainer, Progress()
        self._options, self._schedulers = TrainerOptions(trainer), Schedulers(trainer)
        self._watch = StepWatch(trainer)
        self._fitted: LoaderFactory | None = None
        self._resumed = False

    @classmethod
    def attach(cls, trainer: Trainer, factory: LoaderFactory) -> "Driver":
        """Before a fit, it also plans the run. All ranks must call it."""
        checks.check_strategy(trainer, fitting=counters.is_fitting(trainer))
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        driver = next((item for item in callbacks if isinstance(item, cls)), None) or cls(trainer)
        # First, so that the progress is current when any other callback saves a checkpoint.
        callbacks[:] = [driver, *(item for item in callbacks if item is not driver)]
        # Batch.indices carries them instead.
        warnings.filterwarnings("ignore", "Couldn't infer the batch indices .* `GuardedLoader`")
        driver.begin(factory)
        return driver

    def begin(self, factory: LoaderFactory) -> None:
        self._factory, self._module = factory, getattr(self.trainer, "datamodule", None)
        if not counters.is_fitting(self.trainer):
            return
        # A second fit with this Trainer goes on with its run, so it keeps the plan.
        goes_on = self._fitted is factory and self.trainer.global_step
        earlier = self.loader.run_state() if goes_on else None
        self._plan()
        if earlier is None:
            return
        if not (problem := self.loader.judge(earlier).problem):
            self._go_on_from(earlier)
        elif self._progress.batches:
            raise SeqdmError(
                f"This Trainer stopped within an epoch, which cannot go on: {problem}. Use a new "
                "Trainer for the changed text."
            )

    def run_state(self) -> RunState | None:
        if self._fitted is not self._factory:
            return None
        at, watch = self._progress, self._watch
        if watch.stepped:
            at = at.after_batch(self.trainer.num_training_batches)
        schedulers = self._schedulers.state(watch.stepped or not watch.in_batch)
        run = self.loader.run_state()
        return replace(run, position=at.position, progress=asdict(at), schedulers=schedulers)

    def _plan(self) -> None:
        trainer, factory, place = self.trainer, self._factory, place_of(self.trainer)
        self._options.restore()

        def make_loader() -> Loader:
            own, spelling = trainer.accumulate_grad_batches, "Trainer(accumulate_grad_batches={})"
            factory.train.check_accumulation(place.world_size, own, spelling)
            return factory.train_loader(place, own)

        def describe(loader: Loader) -> dict[str, Any]:
            validation = factory.describe("val") if factory.settings.has("val") else {}
            return loader.describe() | validation

        self.loader = place.agree(make_loader, describe)
        self._fitted = factory
        self._follow_loader()

    def _go_on_from(self, saved: RunState) -> None:
        self.loader.resume(saved)
        self._follow_loader()

    def _follow_loader(self) -> None:
        accumulation = self.loader.accumulation
        checks.check_accumulation(self.trainer, accumulation)
        self._options.apply(self._factory.settings, accumulation)
        self._progress = replace(self._progress, accumulation=accumulation)
        counters.reload_train_loader(self.trainer)

    def _resume(self, checkpoint: dict[str, Any], state: ModuleState | None) -> Progress:
        """Move the loader to where the run goes on from, and give that place."""
        if state is not None:
            weights = checkpoint.get("state_dict", {}).values()
            check_new_tokens(state.vocabulary, self._factory.settings, weights)
            self._factory.inherit_for_resume(state)
        self._plan()
        run = state.run if state else None
        at = Progress(**run.progress) if run and run.progress else counters.saved_epoch(checkpoint)
        self._schedulers.load(run.schedulers if run else None)
        verdict = self.loader.judge(run) if run else Verdict("it holds no seqdm training state")
        if run and not verdict.problem:
            self._go_on_from(run)
            if verdict.keeps_position:
                at = at if self.loader.epoch == at.epoch else at.next_epoch()
                return at.rescaled(self.loader.accumulation, self.loader.planner.updates)
        else:
            refuse_or_warn(verdict.problem, self._factory.on_mismatch)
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
        state = find_module_state(checkpoint)
        if not counters.is_fitting(trainer):
            if state:
                self._factory.inherit(state)
            return
        at = self._resume(checkpoint, state)
        counters.move_checkpoint(checkpoint, at)
        self._progress, self._resumed = at, True
        self._watch.end_batch()
        if trainer.is_global_zero:
            done, updates = at.position.updates, self.loader.planner.updates
            log.info("Resuming epoch %d after %d of its %d updates", at.epoch, done, updates)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if self._watch.uncounted:
            counters.count_step(checkpoint)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self._schedulers.begin()
        if self._is_in_charge() and trainer.is_global_zero:
            announce(self.loader)
            for logger in trainer.loggers:
                logger.log_hyperparams({"seqdm": self._factory.settings.arguments()})
            self._options.warn(self._factory.settings)

    def on_train_epoch_start(self, trainer: Trainer, _: Any) -> None:
        self._progress = replace(self._progress.next_epoch(), epoch=trainer.current_epoch)
        self._schedulers.settle()

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._progress = replace(self._progress, validated=True)
        self._watch.start_batch()
        if self._resumed:
            self._resumed = False
            counters.settle_restart(trainer, self._progress)
        self._schedulers.settle()
        self._schedulers.expect(self._progress.after_batch(trainer.num_training_batches))

    def on_before_optimizer_step(self, trainer: Trainer, _: Any, optimizer: Optimizer) -> None:
        self._watch.start_step(optimizer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._progress = self._progress.after_batch(trainer.num_training_batches)
        self._watch.end_batch()

    def on_train_end(self, trainer: Trainer, _: Any) -> None:
        self._schedulers.settle()

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self._watch.stop()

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
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
