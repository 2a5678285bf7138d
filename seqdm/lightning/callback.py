"""The callback that translates Lightning's counters to and from a loader's position."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from lightning.pytorch import Callback, Trainer
from torch.optim import Optimizer

from seqdm.batch.batch import Batch
from seqdm.errors import SeqdmError, log
from seqdm.lightning import checks, counters
from seqdm.lightning.counters import Progress
from seqdm.lightning.overrides import TrainerOptions
from seqdm.lightning.schedulers import Schedulers
from seqdm.lightning.stepping import StepWatch
from seqdm.options.settings import Settings
from seqdm.report.summary import announce
from seqdm.resume import find_mismatch, read_module_state
from seqdm.serve.loader import Loader, Loaders
from seqdm.serve.ranks import Rank, check_ranks_agree
from seqdm.serve.split import Split
from seqdm.storage.state import RunState, find_module_state
from seqdm.tokenizer.vocabulary import Vocabulary


class ModuleAccess(NamedTuple):
    """What seqdm's own loops need of a module, beyond its public methods."""

    settings: Settings
    splits: Callable[[str], list[Split]]
    loaders: Callable[[str, Rank], Loaders]
    # Takes the accumulation, and how the user spelled it. All ranks must call it.
    train_loader: Callable[[Rank, int, str], Loader]
    pin: Callable[[dict[str, Any]], None]  # takes a saved module state


def rank_of(trainer: Trainer | None) -> Rank:
    if trainer is None:
        return Rank(assumed=True)
    on_cuda = trainer.strategy.root_device.type == "cuda"
    return Rank(trainer.global_rank, trainer.world_size, on_cuda)


class Driver(Callback):
    """Drives a training loader for the Trainer. The module adds it by itself."""

    loader: Loader

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self._progress = trainer, Progress()
        self._options, self._schedulers = TrainerOptions(trainer), Schedulers(trainer)
        self._watch = StepWatch(trainer)
        self._fitted: Settings | None = None  # those of the module that `loader` is from
        self._resumed = False

    @classmethod
    def attach(cls, trainer: Trainer, access: ModuleAccess) -> "Driver":
        """Before a fit, it also plans the run. All ranks must call it."""
        checks.check_strategy(trainer, fitting=counters.is_fitting(trainer))
        callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
        driver = next((item for item in callbacks if isinstance(item, cls)), None) or cls(trainer)
        # First, so that the progress is current when any other callback saves a checkpoint.
        callbacks[:] = [driver, *(item for item in callbacks if item is not driver)]
        # Batch.indices carries them instead.
        warnings.filterwarnings("ignore", "Couldn't infer the batch indices .* `GuardedLoader`")
        driver.begin(access)
        return driver

    def begin(self, access: ModuleAccess) -> None:
        self._access, self._module = access, getattr(self.trainer, "datamodule", None)
        if not counters.is_fitting(self.trainer):
            return
        # A second fit with this Trainer goes on with its run, so it keeps the plan.
        goes_on = self._fitted is access.settings and self.trainer.global_step
        earlier = self.loader.run_state() if goes_on else None
        self._options.restore()
        accumulation = self.trainer.accumulate_grad_batches
        spelling = "Trainer(accumulate_grad_batches={})"
        self.loader = access.train_loader(rank_of(self.trainer), accumulation, spelling)
        self._fitted = access.settings
        problem = earlier and find_mismatch(earlier, self.loader.split, self.loader.slots)
        if earlier and not problem:
            self.loader.resume(earlier.as_dict())
        self._follow_loader()
        if problem and self._progress.batches:
            raise SeqdmError(
                f"This Trainer stopped within an epoch, which cannot go on: {problem}. Use a new "
                "Trainer for the changed text."
            )

    def run_state(self) -> RunState | None:
        if self._fitted is not self._access.settings:
            return None
        progress, watch = self._progress, self._watch
        if watch.stepped:
            progress = progress.after_batch(self.trainer.num_training_batches)
        schedulers = self._schedulers.state(watch.stepped or not watch.in_batch)
        run = self.loader.run_state()
        return replace(
            run, position=progress.position, progress=asdict(progress), schedulers=schedulers
        )

    def _follow_loader(self) -> None:
        """Set the Trainer up for the loader's updates. All ranks must call it."""
        if self._access.settings.has("val"):
            check_ranks_agree(self._access.splits, "val", self.loader.rank)
        accumulation = self.loader.accumulation
        checks.check_accumulation(self.trainer, accumulation)
        self._options.apply(self._access.settings, accumulation)
        self._progress = replace(self._progress, accumulation=accumulation)
        counters.reload_train_loader(self.trainer)

    def _resume(self, checkpoint: dict[str, Any], state: dict[str, Any] | None) -> Progress:
        """Move the loader to where the run goes on from, and return Lightning's view of that."""
        loader, run = self.loader, read_module_state(state).run if state else None
        if state:
            vocabulary, weights = (
                Vocabulary.from_state(state["vocabulary"]),
                checkpoint.get("state_dict", {}),
            )
            checks.check_new_tokens(vocabulary, self._access.settings, weights.values())
        is_exact = loader.rank.agree(lambda: loader.resume(state), lambda _: loader.describe())
        self._follow_loader()
        self._schedulers.load(run.schedulers if run else None)
        saved = (
            Progress(**run.progress) if run and run.progress else counters.saved_epoch(checkpoint)
        )
        if is_exact:
            progress = saved if loader.epoch == saved.epoch else saved.next_epoch()
            return progress.rescaled(loader.accumulation, loader.planner.updates)
        total = checkpoint["global_step"] * loader.accumulation
        return replace(saved.next_epoch(), total=total, accumulation=loader.accumulation)

    def _is_in_charge(self) -> bool:
        # The Trainer keeps this callback even if it is later given other data.
        return getattr(self.trainer, "datamodule", None) is self._module

    def _check_ranks(self, split: str) -> None:
        if self._is_in_charge():
            check_ranks_agree(self._access.splits, split, rank_of(self.trainer))

    def on_load_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if not self._is_in_charge():
            return
        state = find_module_state(checkpoint)
        if not counters.is_fitting(trainer):
            if state:
                self._access.pin(state)
            return
        progress = self._resume(checkpoint, state)
        counters.move_checkpoint(checkpoint, progress)
        self._progress, self._resumed = progress, True
        self._watch.end_batch()
        if trainer.is_global_zero:
            done, updates = progress.position.updates, self.loader.planner.updates
            log.info("Resuming epoch %d after %d of its %d updates", progress.epoch, done, updates)

    def on_save_checkpoint(self, trainer: Trainer, _: Any, checkpoint: dict[str, Any]) -> None:
        if self._watch.uncounted:
            counters.count_step(checkpoint)

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self._schedulers.begin()
        if self._is_in_charge() and trainer.is_global_zero:
            announce(self.loader)
            for logger in trainer.loggers:
                logger.log_hyperparams({"seqdm": self._access.settings.arguments()})
            self._options.warn(self._access.settings)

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
