"""All that a module does, apart from Lightning: prepare on demand, and make loaders."""

import contextlib
import warnings
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from seqdm.checkpoint import upgrading
from seqdm.checkpoint.inheriting import Inheritance, buckets_in, check_unseen, hold_out_in
from seqdm.checkpoint.reading import load_module_state
from seqdm.checkpoint.state import Fingerprint, ModuleState, RunState
from seqdm.encode.writer import MapShards, in_threads
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.findings.review import warn
from seqdm.options.groups import Loading
from seqdm.options.settings import Settings
from seqdm.options.validation import check_count
from seqdm.plan.shapes import Bucket
from seqdm.prepared.data import PreparedData
from seqdm.prepared.holding_out import HoldOut
from seqdm.serve.fingerprint import fingerprint
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import Rank
from seqdm.serve.split import Split
from seqdm.serve.workers import Builder
from seqdm.serving.origin import Origin
from seqdm.storage.cache import Cache
from seqdm.tokenizer.assembly import with_options
from seqdm.tokenizer.vocabulary import Vocabulary

# Several evaluation corpora get a loader each, by name.
Loaders: TypeAlias = Loader | dict[str, Loader]


class LoaderFactory:
    def __init__(
        self,
        settings: Settings,
        loading: Loading,
        on_mismatch: str,
        loader_type: type[Loader],
        inherited: Inheritance | None = None,
        origin: Origin | None = None,
    ) -> None:
        self._origin = origin or Origin()
        self.settings, self.loading, self.on_mismatch = settings, loading, on_mismatch
        self._loader_type, self._inherited = loader_type, inherited or Inheritance()
        self._data: PreparedData | None = None
        self._splits: dict[str, list[Split]] = {}
        self._warned: set[str] = set()
        self._loaders: weakref.WeakSet[Loader] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned rank opens the prepared data for itself.
        options = self.settings, self.loading, self.on_mismatch
        return LoaderFactory, (*options, self._loader_type, self._inherited, self._origin)

    @property
    def data(self) -> PreparedData:
        if self._data is None:
            self._data = self._open(())
        return self._data

    def keep_vocabulary(self) -> Vocabulary:
        """A model may depend on the vocabulary from now on, so it stays whatever the text does."""
        if self._inherited.vocabulary is None:
            self._inherited = replace(self._inherited, vocabulary=self.data.vocabulary)
            self._origin.tell(self.data.vocabulary, self.data.cache.memo)
        return self.data.vocabulary

    def refresh(self) -> None:
        """Forget the prepared data if any of its text has changed. Existing loaders keep theirs."""
        if not (self._data and (changed := self._data.changed_texts())):
            return
        self._data, self._splits = None, {}
        if trained := [text for text in changed if text.spec.split == "train"]:
            latest = self._inherited.latest or self._inherited.loaded
            self._inherited = replace(self._inherited, loaded=latest)
            if self._inherited.vocabulary:
                message = "%s has changed. The module keeps its tokenizer, which may be in use"
                log.warning(message, trained[0].names[0])

    def check_unchanged(self, place: Rank) -> None:
        """Refuse to reload during a fit whose text has changed. All ranks must call this."""
        error = None
        if changed := self.data.changed_texts():
            error = SeqdmError(
                f"{changed[0].names[0]} has changed during fit, whose updates are planned for one "
                "text. Remove reload_dataloaders_every_n_epochs, and call fit once for each text: "
                "the module then reads it afresh and keeps its tokenizer."
            )
        place.fail_together(error)

    def prepare(
        self, splits: Sequence[str], *, warns: bool = True, map_shards: MapShards = in_threads
    ) -> None:
        """Look at the inputs afresh, and encode and check these splits."""
        self.close()
        self.refresh()
        self._data, self._splits = None, {}
        self._data = self._open(splits, map_shards)
        for split in filter(self.settings.has, splits if warns else ()):
            self._warn_of_findings(split, Rank())

    @property
    def train(self) -> Split:
        return self.splits("train")[0]

    def splits(self, name: str) -> list[Split]:
        if name not in self._splits:
            corpora = self.data.corpora(name)
            if name == "train":
                self._splits[name] = [Split(self.data, corpora)]
            else:
                if self.settings.holds_out(name) and self._inherited.loaded:
                    now = fingerprint(self.train, self.train.recipe)
                    check_unseen(self._inherited.loaded, now)
                buckets = self._training_buckets() if name != "predict" else None
                self._splits[name] = [Split(self.data, [one], buckets) for one in corpora]
        return self._splits[name]

    def train_loader(self, place: Rank, accumulation: int = 1, *, advances: bool = False) -> Loader:
        options: dict[str, Any] = {
            "accumulation": accumulation,
            "advances": advances,
            "split_for": self.split_for,
        }
        loader = self._loader(self.train, place, **options)
        self._note_training(loader.fingerprint)
        self._warn_of_findings("train", place)
        return loader

    def loaders(self, name: str, place: Rank) -> Loaders:
        splits = self.splits(name)
        self._warn_of_findings(name, place)
        # Hundreds of corpora, each with idle workers, would exhaust the processes and open files.
        loaders = {
            split.corpora[0].name: self._loader(split, place, keeps_workers=len(splits) == 1)
            for split in splits
        }
        return loaders if len(loaders) > 1 else loaders.popitem()[1]

    def agreed_loaders(self, name: str, place: Rank, accumulation: int) -> Loaders:
        """The loaders for a loop of the user's own. All ranks must call this."""
        check_count("accumulation", accumulation, 1)
        if name != "train":
            if accumulation != 1:
                raise SeqdmError(f"The {name} split has no updates. Leave `accumulation` out.")
            self.check_ranks(name, place)
            return self.loaders(name, place)

        def make_loader() -> Loader:
            self.train.check_accumulation(place.world_size, accumulation, "loader(accumulation={})")
            return self.train_loader(place, accumulation, advances=True)

        return place.agree(make_loader, Loader.describe)

    def describe(self, name: str) -> dict[str, Any]:
        """What the ranks compare of an evaluation split."""
        return {name: [split.fingerprint[:16] for split in self.splits(name)]}

    def check_ranks(self, name: str, place: Rank) -> None:
        place.agree(lambda: name, self.describe)

    def close(self) -> None:
        for loader in list(self._loaders):
            loader.close()

    def state(self, run: RunState | None) -> ModuleState:
        return ModuleState(self.keep_vocabulary(), self._inherited.latest, run)

    def inherit(self, state: ModuleState) -> None:
        """Take a checkpoint's vocabulary, since its weights fit no other, and its buckets."""
        upgrading.check_weights(state)
        vocabulary = with_options(state.vocabulary, self.settings.tokenization)
        self._inherited = replace(self._inherited, vocabulary=vocabulary)
        self._note_training(state.training)
        if self._data and self._data.vocabulary.fingerprint != vocabulary.fingerprint:
            log.warning("Using the checkpoint's tokenizer, which differs from the module's own")
            self._data, self._splits = None, {}
        self._inherit_held_out(state.training)

    def inherit_for_resume(self, state: ModuleState) -> None:
        """Take only what a checkpoint decides even though the settings are the same."""
        if upgrading.keeps_saved_vocabulary(state, self.data.vocabulary, self.settings):
            self.inherit(state)
        else:
            self._inherit_held_out(state.training)

    def split_for(self, saved: Fingerprint) -> Split | None:
        """Another training split, if a loader's state held out its pairs by the other rule."""
        theirs, ours = hold_out_in(saved), self._hold_out()
        if not self.settings.val_share or theirs in (None, ours) or theirs.seed != ours.seed:
            return None
        if "val" in self._splits and len(self.train.corpora) > 1:
            warnings.warn(
                "The state's run held out other pairs. Call dm.loader('val') again.", stacklevel=2
            )
        self._inherit_held_out(saved)
        self._note_training(saved)
        return self.train

    def _inherit_held_out(self, training: Fingerprint) -> None:
        """Hold out the pairs that a checkpoint's training did, whatever the seed is now."""
        before = self._hold_out()
        self._inherited = replace(self._inherited, loaded=training)
        self._splits.pop("val", None)
        if self._hold_out() != before:
            log.warning("Holding out the checkpoint's pairs, by seed=%d", self._hold_out().seed)
            self._data, self._splits = None, {}

    def _warn_of_findings(self, split: str, place: Rank) -> None:
        if place.index == 0:
            warn(self.data.findings(split), self._warned)

    def _hold_out(self) -> HoldOut:
        saved = hold_out_in(self._inherited.loaded) if self.settings.val_share else None
        return saved or HoldOut(self.settings.seed)

    def _open(self, splits: Iterable[str], map_shards: MapShards = in_threads) -> PreparedData:
        memo = Cache(self.settings.cache_dir).memo
        vocabulary = self._inherited.vocabulary or self._origin.recall(memo)
        return PreparedData(self.settings, splits, vocabulary, self._hold_out(), map_shards)

    def _note_training(self, training: Fingerprint) -> None:
        if training != self._inherited.latest:
            self._inherited = replace(self._inherited, latest=training)
            self._splits = {name: kept for name, kept in self._splits.items() if name == "train"}

    def _loader(
        self, split: Split, place: Rank, keeps_workers: bool = True, **options: Any
    ) -> Loader:
        self.keep_vocabulary()
        builder = Builder(split, self.loading, place.on_cuda, keeps_workers=keeps_workers)
        loader = self._loader_type(split, place, builder, on_mismatch=self.on_mismatch, **options)
        self._loaders.add(loader)
        return loader

    def _training_buckets(self) -> list[Bucket] | None:
        """Evaluation uses training's buckets too, so a compiled model meets no new shapes."""
        batching, pretrained = self.settings.batching, self.settings.tokenization.checkpoint
        if batching.bucket_width is None:
            return None
        if buckets := buckets_in(self._inherited.latest, batching):
            return buckets
        if self.settings.has("train"):
            with contextlib.suppress(MissingInputError):
                return list(self.train.shapes.buckets)
        if pretrained:
            return buckets_in(load_module_state(pretrained).training, batching)
        return None
