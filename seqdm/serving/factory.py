"""All that a module does, apart from Lightning: prepare on demand, and make loaders."""

import contextlib
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.planning.shapes import Bucket
from seqdm.prepared.data import PreparedData
from seqdm.prepared.settings import Settings
from seqdm.serving.loader import Loader
from seqdm.serving.options import Loading
from seqdm.serving.ranks import Place
from seqdm.serving.split import PlannedSplit
from seqdm.serving.state import Fingerprint, buckets_in, training_in
from seqdm.tokenization import checkpoint
from seqdm.tokenization.build import with_options
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import check_count

# Several evaluation corpora get a loader each, by name.
Loaders: TypeAlias = Loader | dict[str, Loader]


class LoaderFactory:
    def __init__(
        self,
        settings: Settings,
        loading: Loading,
        on_mismatch: str,
        inherited: Vocabulary | None = None,
        trained_with: Fingerprint | None = None,
    ) -> None:
        self.settings, self.loading, self.on_mismatch = settings, loading, on_mismatch
        # What the model's weights are bound to: a checkpoint's vocabulary, and their training.
        self._inherited, self._trained_with = inherited, trained_with or {}
        self._data: PreparedData | None = None
        self._splits: dict[str, list[PlannedSplit]] = {}
        self._loaders: weakref.WeakSet[Loader] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned rank opens the prepared data for itself.
        bound = self._inherited, self._trained_with
        return LoaderFactory, (self.settings, self.loading, self.on_mismatch, *bound)

    @property
    def data(self) -> PreparedData:
        if self._data is None:
            self._data = PreparedData(self.settings, (), self._inherited)
        return self._data

    def prepare(self, splits: Iterable[str]) -> None:
        """Look at the inputs afresh, and encode these splits."""
        self.close()
        self._data, self._splits = None, {}
        self._data = PreparedData(self.settings, splits, self._inherited)

    @property
    def train(self) -> PlannedSplit:
        return self.splits("train")[0]

    def splits(self, name: str) -> list[PlannedSplit]:
        if name not in self._splits:
            corpora = self.data.corpora(name)
            if name == "train":
                self._splits[name] = [PlannedSplit(self.data, corpora)]
            else:
                buckets = self._training_buckets() if name != "predict" else None
                self._splits[name] = [PlannedSplit(self.data, [one], buckets) for one in corpora]
        return self._splits[name]

    def train_loader(
        self, place: Place, accumulation: int = 1, *, advances: bool = False
    ) -> Loader:
        loader = self._loader(self.train, place, accumulation=accumulation, advances=advances)
        self._bind_to(loader.fingerprint)
        return loader

    def loaders(self, name: str, place: Place) -> Loaders:
        loaders = {split.corpora[0].name: self._loader(split, place) for split in self.splits(name)}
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
            return made[0].fingerprint | {"accumulation": made[0].accumulation}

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
            "trained_with": self._trained_with,
        }

    def inherit(self, state: dict[str, Any]) -> None:
        """Take a checkpoint's vocabulary, since its weights fit no other, and its buckets."""
        vocabulary = with_options(checkpoint.vocabulary_in(state), self.settings.tokenization)
        self._inherited = vocabulary
        self._bind_to(training_in(state))
        if self._data and self._data.vocabulary.fingerprint != vocabulary.fingerprint:
            log.warning("Using the checkpoint's tokenizer, which differs from the module's own")
            self._data, self._splits = None, {}

    def _bind_to(self, training: Fingerprint) -> None:
        if training != self._trained_with:
            self._trained_with = training
            self._splits = {name: kept for name, kept in self._splits.items() if name == "train"}

    def _loader(self, split: PlannedSplit, place: Place, **options: Any) -> Loader:
        loader = Loader(split, place, self.loading, on_mismatch=self.on_mismatch, **options)
        self._loaders.add(loader)
        return loader

    def _training_buckets(self) -> list[Bucket] | None:
        """Evaluation uses them too, so that a compiled model meets no new shapes."""
        batching, pretrained = self.settings.batching, self.settings.tokenization.checkpoint
        if batching.bucket_width is None:
            return None
        if buckets := buckets_in(self._trained_with, batching):
            return buckets
        if self.settings.has("train"):
            with contextlib.suppress(MissingInputError):
                return list(self.train.shapes.buckets)
        if pretrained:
            return buckets_in(training_in(checkpoint.read_state(pretrained)), batching)
        return None
