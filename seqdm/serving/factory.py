"""All that a module does, apart from Lightning: prepare on demand, and make loaders."""

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.planning.shapes import Bucket
from seqdm.prepared.checks import review
from seqdm.prepared.data import PreparedData
from seqdm.prepared.settings import Settings
from seqdm.prepared.writer import Spread, in_threads
from seqdm.serving import held_out
from seqdm.serving.loader import Loader
from seqdm.serving.options import Loading
from seqdm.serving.ranks import Place
from seqdm.serving.split import PlannedSplit
from seqdm.serving.state import Fingerprint, buckets_in, fingerprint, training_in
from seqdm.serving.workers import Builder
from seqdm.tokenization import checkpoint
from seqdm.tokenization.build import with_options
from seqdm.tokenization.upgrade import differs_by_version
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import check_count

# Several evaluation corpora get a loader each, by name.
Loaders: TypeAlias = Loader | dict[str, Loader]


@dataclass(frozen=True)
class Binding:
    """What a model's weights are bound to."""

    vocabulary: Vocabulary | None = None  # a checkpoint's
    loaded: Fingerprint = field(default_factory=dict)  # that checkpoint's training
    latest: Fingerprint = field(default_factory=dict)  # that one, or any since


class LoaderFactory:
    def __init__(
        self,
        settings: Settings,
        loading: Loading,
        on_mismatch: str,
        loader_type: type[Loader],
        bound: Binding | None = None,
    ) -> None:
        self.settings, self.loading, self.on_mismatch = settings, loading, on_mismatch
        self._loader_type, self._bound = loader_type, bound or Binding()
        self._data: PreparedData | None = None
        self._splits: dict[str, list[PlannedSplit]] = {}
        self._warned: set[str] = set()
        self._loaders: weakref.WeakSet[Loader] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned rank opens the prepared data for itself.
        options = self.settings, self.loading, self.on_mismatch
        return LoaderFactory, (*options, self._loader_type, self._bound)

    @property
    def data(self) -> PreparedData:
        if self._data is None:
            self._data = self._open(())
        return self._data

    def prepare(
        self, splits: Sequence[str], *, warn: bool = True, spread: Spread = in_threads
    ) -> None:
        """Look at the inputs afresh, and encode and check these splits."""
        self.close()
        self._data, self._splits = None, {}
        self._data = self._open(splits, spread)
        for split in filter(self.settings.has, splits if warn else ()):
            self._warn_of_findings(split, Place())

    @property
    def train(self) -> PlannedSplit:
        return self.splits("train")[0]

    def splits(self, name: str) -> list[PlannedSplit]:
        if name not in self._splits:
            corpora = self.data.corpora(name)
            if name == "train":
                self._splits[name] = [PlannedSplit(self.data, corpora)]
            else:
                if self.settings.holds_out(name) and self._bound.loaded:
                    now = fingerprint(self.train, self.train.recipe)
                    held_out.check_unseen(self._bound.loaded, now)
                buckets = self._training_buckets() if name != "predict" else None
                self._splits[name] = [PlannedSplit(self.data, [one], buckets) for one in corpora]
        return self._splits[name]

    def train_loader(
        self, place: Place, accumulation: int = 1, *, advances: bool = False
    ) -> Loader:
        loader = self._loader(self.train, place, accumulation=accumulation, advances=advances)
        self._bind_to(loader.fingerprint)
        self._warn_of_findings("train", place)
        return loader

    def loaders(self, name: str, place: Place) -> Loaders:
        splits = self.splits(name)
        self._warn_of_findings(name, place)
        # Hundreds of corpora, each with idle workers, would exhaust the processes and open files.
        loaders = {
            split.corpora[0].name: self._loader(split, place, keeps_workers=len(splits) == 1)
            for split in splits
        }
        return loaders if len(loaders) > 1 else loaders.popitem()[1]

    def agreed_loaders(self, name: str, place: Place, accumulation: int) -> Loaders:
        """For a loop of the user's own. All ranks must call it."""
        check_count("accumulation", accumulation, 1)
        if name != "train":
            if accumulation != 1:
                raise SeqdmError(f"The {name} split has no updates. Leave `accumulation` out.")
            self.check_ranks(name, place)
            return self.loaders(name, place)
        made = []

        def describe() -> dict[str, Any]:
            self.train.check_accumulation(place.world_size, accumulation, "loader(accumulation={})")
            made.append(self.train_loader(place, accumulation, advances=True))
            return made[0].describe()

        place.agree(describe)
        return made[0]

    def describe(self, name: str) -> dict[str, Any]:
        """What the ranks compare of an evaluation split."""
        return {name: [split.fingerprint[:16] for split in self.splits(name)]}

    def check_ranks(self, name: str, place: Place) -> None:
        place.agree(lambda: self.describe(name))

    def close(self) -> None:
        for loader in list(self._loaders):
            loader.close()

    def state(self) -> dict[str, Any]:
        return {
            checkpoint.FORMAT_KEY: checkpoint.FORMAT,
            "vocabulary": self.data.vocabulary.state(),
            "trained_with": self._bound.latest,
        }

    def inherit(self, state: dict[str, Any]) -> None:
        """Take a checkpoint's vocabulary, since its weights fit no other, and its buckets."""
        vocabulary = with_options(checkpoint.vocabulary_in(state), self.settings.tokenization)
        self._bound = replace(self._bound, vocabulary=vocabulary)
        self._bind_to(training_in(state))
        if self._data and self._data.vocabulary.fingerprint != vocabulary.fingerprint:
            log.warning("Using the checkpoint's tokenizer, which differs from the module's own")
            self._data, self._splits = None, {}
        self._inherit_held_out(state)

    def inherit_for_resume(self, state: dict[str, Any]) -> None:
        """What a checkpoint decides even though the settings are the same."""
        saved = checkpoint.vocabulary_in(state)
        if differs_by_version(saved, self.data.vocabulary, self.settings.tokenization):
            self.inherit(state)
        else:
            self._inherit_held_out(state)

    def _inherit_held_out(self, state: dict[str, Any]) -> None:
        """Hold out the pairs that a checkpoint's training did, whatever the seed is now."""
        before = self._held_out_seed()
        self._bound = replace(self._bound, loaded=training_in(state))
        self._splits.pop("val", None)
        if self._held_out_seed() != before:
            log.warning("Holding out the checkpoint's pairs, by seed=%d", self._held_out_seed())
            self._data, self._splits = None, {}

    def _warn_of_findings(self, split: str, place: Place) -> None:
        if place.rank == 0:
            review.warn(review.review(self.data, split), self._warned)

    def _held_out_seed(self) -> int:
        saved = held_out.seed_in(self._bound.loaded) if self.settings.val_share else None
        return self.settings.seed if saved is None else saved

    def _open(self, splits: Iterable[str], spread: Spread = in_threads) -> PreparedData:
        vocabulary, seed = self._bound.vocabulary, self._held_out_seed()
        return PreparedData(self.settings, splits, vocabulary, seed, spread)

    def _bind_to(self, training: Fingerprint) -> None:
        if training != self._bound.latest:
            self._bound = replace(self._bound, latest=training)
            self._splits = {name: kept for name, kept in self._splits.items() if name == "train"}

    def _loader(
        self, split: PlannedSplit, place: Place, keeps_workers: bool = True, **options: Any
    ) -> Loader:
        builder = Builder(split.collator, self.loading, place.on_cuda, keeps_workers=keeps_workers)
        loader = self._loader_type(split, place, builder, on_mismatch=self.on_mismatch, **options)
        self._loaders.add(loader)
        return loader

    def _training_buckets(self) -> list[Bucket] | None:
        """Evaluation uses them too, so that a compiled model meets no new shapes."""
        batching, pretrained = self.settings.batching, self.settings.tokenization.checkpoint
        if batching.bucket_width is None:
            return None
        if buckets := buckets_in(self._bound.latest, batching):
            return buckets
        if self.settings.has("train"):
            with contextlib.suppress(MissingInputError):
                return list(self.train.shapes.buckets)
        if pretrained:
            return buckets_in(training_in(checkpoint.read_state(pretrained)), batching)
        return None
