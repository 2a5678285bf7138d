"""The Lightning hooks."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import torch
from lightning.pytorch import LightningDataModule, Trainer

from seqdm.batching.options import Batching
from seqdm.corpus.options import Corpus
from seqdm.errors import SeqdmError, log
from seqdm.pipeline import Pipeline
from seqdm.prepared.selection import Filters
from seqdm.report.build import Report, build_report
from seqdm.settings import Settings
from seqdm.tokenization import checkpoint as stored
from seqdm.tokenization.build import with_options
from seqdm.tokenization.factors import factor_keys
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.training import loop, ranks
from seqdm.training.loader import Loader, Loading, Share
from seqdm.training.run import Run
from seqdm.validation import as_group, check_names

if TYPE_CHECKING:
    from datasets import Dataset
    from pyarrow import Table

    _One: TypeAlias = str | os.PathLike[str] | Corpus | dict[str, Any] | Dataset | Table
    SplitSpec: TypeAlias = _One | Sequence[_One] | None
    Folder = str | os.PathLike[str] | None
else:
    # LightningCLI reads the annotations, and a config file can hold only these.
    SplitSpec = str | dict[str, Any] | list[str | dict[str, Any]] | None
    Folder = str | None

Side = Literal["source", "target"]
_SPLIT_OF_STAGE = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}


class TranslationDataModule(LightningDataModule):
    """Serves parallel text as token-budget batches, on any number of devices.

    Args:
        source_lang: The source's file suffix or column name. None for one-sided text.
        target_lang: The target's file suffix or column name.
        train: A prefix of line-aligned files, a table, a data set, a Corpus, or a list of them.
        val: The validation split, in the same forms. Each corpus of a list gets its own loader.
        test: The test split.
        predict: Source text to translate. It needs no targets.
        val_share: Without `val`, the share of train to hold out for validation, chosen by `seed`.
        tokenization: How text becomes ids.
        filters: Which training pairs are kept.
        batching: How pairs become batches and updates.
        loading: Where batches are built.
        seed: Decides the order of the pairs and which are held out.
        cache_dir: Where prepared data is kept. Default: $SEQDM_CACHE, or ~/.cache/seqdm.
        on_mismatch: What resuming does if the data or batching differs from the checkpoint's:
            refuse, or go on from a fresh epoch.
    """

    def __init__(
        self,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        train: SplitSpec = None,
        val: SplitSpec = None,
        test: SplitSpec = None,
        predict: SplitSpec = None,
        val_share: float | None = None,
        tokenization: Tokenization = Tokenization(),
        filters: Filters = Filters(),
        batching: Batching = Batching(),
        loading: Loading = Loading(),
        seed: int = 0,
        cache_dir: Folder = None,
        on_mismatch: Literal["error", "new_epoch"] = "error",
    ) -> None:
        super().__init__()
        check_names("on_mismatch", [on_mismatch], ("error", "new_epoch"))
        self._settings = Settings(
            source_lang=source_lang,
            target_lang=target_lang,
            train=train,
            val=val,
            test=test,
            predict=predict,
            val_share=val_share,
            tokenization=tokenization,
            filters=filters,
            batching=batching,
            seed=seed,
            cache_dir=None if cache_dir is None else os.fspath(cache_dir),
        )
        self._loading, self._on_mismatch = as_group(Loading, loading), on_mismatch
        # Not save_hyperparameters: its dataclasses and paths would break a weights_only load.
        self.hparams.update(self._settings.arguments(), loading=asdict(self._loading))
        self._adopted: Vocabulary | None = None
        self._reset()

    def _reset(self) -> None:
        self._pipeline = Pipeline(self._settings, self._adopted)
        self._run: Run | None = None
        self._loaders: list[Loader] = []

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank opens the prepared data for itself."""
        pipeline = Pipeline(self._settings, self._adopted)
        return vars(self) | {"_pipeline": pipeline, "_run": None, "_loaders": []}

    # The vocabulary. Reading any of these trains or loads the tokenizer if that is still to do.

    @property
    def vocab_size(self) -> int:
        """The real size, or the larger one if each side has its own vocabulary."""
        return max(self.source_vocab_size, self.target_vocab_size)

    @property
    def source_vocab_size(self) -> int:
        return self._pipeline.vocabulary.size("source")

    @property
    def target_vocab_size(self) -> int:
        return self._pipeline.vocabulary.size("target")

    @property
    def pad_id(self) -> int:
        return self._pipeline.vocabulary.pad_id

    @property
    def bos_id(self) -> int | None:
        return self._pipeline.vocabulary.bos_id

    @property
    def eos_id(self) -> int:
        return self._pipeline.vocabulary.eos_id

    def factor_vocabs(self, side: Side) -> list[list[str]]:
        """Each of a side's factors' labels, in id order."""
        vocabulary = self._pipeline.vocabulary
        return [list(vocabulary.factors[key]) for key in factor_keys(vocabulary, side)]

    def encode(self, texts: Iterable[str], *, side: Side = "target") -> list[list[int]]:
        """Ids without special tokens. `side` matters only if each has its own vocabulary."""
        return self._pipeline.vocabulary.encode(texts, side)

    def decode(self, rows: Any, *, side: Side = "target") -> list[str]:
        """Text up to each row's eos, without special tokens and -100."""
        return self._pipeline.vocabulary.decode(rows, side)

    def report(self, world_size: int = 1, *, accumulation: int = 1) -> Report:
        """Statistics, drops and the plan, as a JSON-ready dict that prints as tables."""
        return build_report(self._pipeline, world_size, accumulation)

    # Lightning's hooks

    def prepare_data(self) -> None:
        trainer = self._running_trainer()
        if trainer is not None and not loop.is_fitting(trainer):
            return  # The tokenizer may yet come from a checkpoint, so the loaders prepare instead.
        self._close_loaders()
        self._reset()
        if trainer is None:
            self._pipeline.prepare()
            return
        try:
            self._pipeline.prepare(("train", "val", "test"))
        except SeqdmError:
            # The other ranks are waiting. setup() meets the error again, and tells them.
            if trainer.world_size == 1:
                raise

    def setup(self, stage: str | None = None) -> None:
        if stage is not None:
            check_names("setup(stage)", [stage], _SPLIT_OF_STAGE)
        trainer = self._running_trainer()
        if trainer is None:
            if stage == "fit" or (stage is None and self._pipeline.has("train")):
                self._pipeline.train_planner(1)
            elif stage is not None:
                self._pipeline.members(_SPLIT_OF_STAGE[stage])
            return
        loop.check_data_parallel(trainer)
        self._tracker = loop.Tracker.attach(trainer, self)
        if loop.is_fitting(trainer):
            self._run = Run(trainer, self._tracker, self._pipeline)

    def train_dataloader(self) -> Loader:
        trainer, position = self._running_trainer(), None
        if trainer is not None and self._run is not None:
            planner, share = self._run.planner, self._share(self._run.accumulation)
            position = partial(loop.next_batch, trainer)
        else:
            planner = self._pipeline.train_planner(self._share().world_size)
            share = self._share(planner.accumulation(self._share().world_size))
        loader = Loader(planner, self._pipeline.train.collator(), share, self._loading, position)
        self._loaders.append(loader)
        return loader

    def val_dataloader(self) -> Loader | dict[str, Loader]:
        trainer = self._running_trainer()
        if trainer is not None and loop.is_fitting(trainer) and not self._pipeline.has("val"):
            return {}
        return self._evaluation_loaders("val")

    def test_dataloader(self) -> Loader | dict[str, Loader]:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> Loader | dict[str, Loader]:
        return self._evaluation_loaders("predict")

    def teardown(self, stage: str | None = None) -> None:
        self._close_loaders()

    def state_dict(self) -> dict[str, Any]:
        return {
            stored.FORMAT_KEY: stored.FORMAT,
            "vocabulary": self._pipeline.vocabulary.state(),
            "run": self._run and self._run.state(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vocabulary, trainer = stored.vocabulary_in(state_dict), self._running_trainer()
        if trainer is None or not loop.is_fitting(trainer):
            self._adopt(vocabulary)

    # Called by loop.Tracker

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        state, trainer = stored.find_state(checkpoint), self._running_trainer()
        if state is not None:
            self.load_state_dict(state)
        if trainer is None or self._run is None or not loop.is_fitting(trainer):
            return
        saved = state and state["run"]
        problem = self._run.mismatch(saved)
        if saved and not problem:
            self._run.resume(checkpoint, saved)
            return
        if self._on_mismatch == "error":
            raise SeqdmError(
                f"The checkpoint cannot be resumed exactly: {problem}. Restore the data and "
                "settings, or set on_mismatch='new_epoch' to go on from a fresh epoch."
            )
        warnings.warn(
            f"Going on from a fresh epoch, keeping any tokenizer in the checkpoint: {problem}.",
            stacklevel=2,
        )
        if state is not None and self._adopt(stored.vocabulary_in(state)):
            self._run = Run(trainer, self._tracker, self._pipeline)
        self._run.start_new_epoch(checkpoint, saved)

    def _check_ranks(self, split: str) -> None:
        def describe() -> dict[str, Any]:
            return {split: [item.fingerprint[:16] for item in self._pipeline.evaluation(split)]}

        ranks.agree(describe, self._share().world_size)

    def _close_loaders(self) -> None:
        while self._loaders:
            self._loaders.pop().close()

    def _adopt(self, vocabulary: Vocabulary) -> bool:
        """Use a checkpoint's vocabulary, since its weights fit no other. True if it is new."""
        vocabulary = with_options(vocabulary, self._settings.tokenization)
        current = vars(self._pipeline).get("vocabulary")
        if current is not None and current.fingerprint == vocabulary.fingerprint:
            return False
        if current is not None:
            log.warning("Using the checkpoint's tokenizer, which differs from the module's own")
        self._adopted, self._pipeline = vocabulary, Pipeline(self._settings, vocabulary)
        return True

    def _running_trainer(self) -> Trainer | None:
        return self.trainer if self.trainer is not None and loop.is_running(self.trainer) else None

    def _share(self, accumulation: int = 1) -> Share:
        trainer = self._running_trainer()
        if trainer is None:
            return Share(accumulation=accumulation, on_cuda=torch.cuda.is_available())
        on_cuda = trainer.strategy.root_device.type == "cuda"
        return Share(trainer.global_rank, trainer.world_size, accumulation, on_cuda)

    def _evaluation_loaders(self, name: str) -> Loader | dict[str, Loader]:
        share, loaders = self._share(), {}
        for split in self._pipeline.evaluation(name):
            planner = self._pipeline.evaluation_planner(split, share.world_size)
            loader = Loader(planner, split.collator(), share, self._loading)
            loaders[split.members[0].request.name] = loader
        self._loaders += loaders.values()
        return loaders if len(loaders) > 1 else loader
