"""From settings to prepared corpora: open the texts, resolve the vocabulary, then encode."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.identity import open_text
from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.errors import SeqdmError, log
from seqdm.hashing import digest_array, digest_value
from seqdm.prepared.cache import Cache
from seqdm.prepared.checks.examination import Examination
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.cues import check_cues, cues_of
from seqdm.prepared.equality import hold_out
from seqdm.prepared.filters import FILTERS, select
from seqdm.prepared.framing import Frame, make_frame
from seqdm.prepared.misread import READER, is_misread
from seqdm.prepared.rendering import Prompting, Rendering
from seqdm.prepared.settings import Settings
from seqdm.prepared.store import Store
from seqdm.prepared.truncation import cuts
from seqdm.prepared.vocabularies import obtain_vocabulary
from seqdm.prepared.writer import Spread, in_threads, store_in_memory, write_store
from seqdm.tokenization.vocabulary import Vocabulary


class PreparedData:
    """One vocabulary, and every split encoded with it. A value never changes once it is built."""

    def __init__(
        self,
        settings: Settings,
        splits: Iterable[str] = (),
        vocabulary: Vocabulary | None = None,
        held_out_seed: int | None = None,
        spread: Spread = in_threads,
    ) -> None:
        """Encodes `splits` now, and the others when they are asked for.

        A checkpoint's `vocabulary` and `held_out_seed` take the place of the settings' own.
        """
        self.settings, self.cache, self._spread = settings, Cache(settings.cache_dir), spread
        self.held_out_seed = settings.seed if held_out_seed is None else held_out_seed
        self._texts: dict[str, list[Text]] = {}
        self._encoded: dict[str, list[PreparedCorpus]] = {}
        self._examinations: dict[str, list[Examination]] = {}
        wanted = list(filter(settings.has, splits))
        # A missing test file should not come to light only after hours of encoding.
        for split in wanted:
            self.texts(split)
        self.vocabulary = self._with_cues(vocabulary) if vocabulary else self._obtain_vocabulary()
        if not vocabulary and "train" in self._texts and self._renew_misread("train"):
            self.vocabulary = self._obtain_vocabulary()
        for split in wanted:
            self.encoded(split)

    def texts(self, split: str) -> list[Text]:
        if split not in self._texts:
            corpora = self.settings.corpora(split)
            self._texts[split] = [open_text(corpus, self.cache.notes) for corpus in corpora]
        return self._texts[split]

    def _obtain_vocabulary(self) -> Vocabulary:
        return self._with_cues(
            obtain_vocabulary(self.settings, lambda: self.texts("train"), self.cache)
        )

    def _with_cues(self, vocabulary: Vocabulary) -> Vocabulary:
        train = self.settings.corpora("train")
        return replace(vocabulary, cues=cues_of(train)) if train else vocabulary

    def _renew_misread(self, split: str) -> bool:
        """Give another digest to each text whose prepared data is wrong. Tells if there was one."""
        texts, before = self.texts(split), list(self.texts(split))
        for at, text in enumerate(texts):
            entry = self.cache.find("corpora", self._key(text, self.rendering(text.corpus)[0]))
            if entry and is_misread(Store(entry), text, self.cache.notes):
                log.warning("seqdm 0.1 misread %s, so its prepared data is not used", text.names[0])
                texts[at] = replace(text, digest=digest_value([text.digest, READER]))
        return texts != before

    def corpora(self, split: str) -> list[PreparedCorpus]:
        """As they are served: training's with the filters' selection."""
        return self._train if split == "train" else self.encoded(split)

    @cached_property
    def _train(self) -> list[PreparedCorpus]:
        examined, scored = self.examinations("train"), filter(self.settings.has, ("val", "test"))
        stores = [corpus.store for split in scored for corpus in self.corpora(split)]
        return select(examined, self._held_out, self.settings.filters, stores)

    def examinations(self, split: str) -> list[Examination]:
        if split not in self._examinations:
            corpora = self.encoded(split)
            texts = self.texts("train" if self.settings.holds_out(split) else split)
            self._examinations[split] = [
                Examination(corpus, text, self.vocabulary, self.cache)
                for corpus, text in zip(corpora, texts, strict=True)
            ]
        return self._examinations[split]

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        share, corpora = self.settings.val_share, self.encoded("train")
        if share is None:
            return [np.zeros(0, np.int64) for _ in corpora]
        picks = [hold_out(corpus.store, share, self.held_out_seed) for corpus in corpora]
        for corpus, rows in zip(corpora, picks, strict=True):
            if not len(rows):
                remedy = FILTERS["empty"].remedy
                raise SeqdmError(f"{corpus.files[0]} holds only empty pairs. {remedy}")
        return picks

    def encoded(self, split: str) -> list[PreparedCorpus]:
        """Before any filter."""
        if not self.settings.has(split):
            other = " or `val_share`" if split == "val" else ""
            raise SeqdmError(f"There is no {split} split. Give the module `{split}`{other}.")
        if split in self._encoded:
            return self._encoded[split]
        if self.settings.holds_out(split):
            corpora = [
                self._encode(text, replace(text.corpus, split=split), rows)
                for text, rows in zip(self.texts("train"), self._held_out, strict=True)
            ]
        else:
            self._renew_misread(split)
            corpora = [self._encode(text, text.corpus) for text in self.texts(split)]
        return self._encoded.setdefault(split, corpora)

    def in_memory(self, chunk: Chunk, corpus: SplitCorpus) -> PreparedCorpus:
        rendering, frame, room = self.rendering(corpus)
        check_cues(self.vocabulary, corpus)
        return PreparedCorpus(
            corpus, [chunk.file_name], store_in_memory(chunk, rendering), frame, room
        )

    def _encode(
        self, text: Text, corpus: SplitCorpus, rows: np.ndarray | None = None
    ) -> PreparedCorpus:
        rendering, frame, room = self.rendering(corpus)
        check_cues(self.vocabulary, corpus)

        def build(folder: Path) -> dict[str, Any]:
            keeps_text = self._keeps_text(corpus)
            manifest = write_store(folder, text.chunks(), rendering, keeps_text, rows, self._spread)
            return {"about": f"{corpus.split}: {text.names[0]}", "reader": READER, **manifest}

        store = Store(self.cache.entry("corpora", self._key(text, rendering, rows), build))
        prepared = PreparedCorpus(corpus, text.names, store, frame, room)
        if corpus.split != "train" and prepared.truncated:
            counts = corpus.split, corpus.name, prepared.truncated, len(prepared)
            log.warning("%s %s: %d of %d sources are truncated", *counts)
        return prepared

    def rendering(self, corpus: SplitCorpus) -> tuple[Rendering, Frame, dict[str, int] | None]:
        """With the corpus's frame, and the room of each side that is cut when it is served."""
        vocabulary, batching = self.vocabulary, self.settings.batching
        expected = [key for key in vocabulary.factors if key.partition(".")[0] in corpus.langs]
        if list(corpus.factors) != expected:
            raise SeqdmError(
                f"The {corpus.split} corpus {corpus.name} has the factors "
                f"{list(corpus.factors)}, but training has {expected}. Give every Corpus the same "
                "number of source_factors and target_factors."
            )
        frame = make_frame(vocabulary, corpus, batching)
        room = cuts(corpus, frame, self.settings.filters)
        if frame.prompted:
            return (
                Prompting(vocabulary, corpus, batching.layout == "decoder_only", room),
                frame,
                None,
            )
        return Rendering(vocabulary, corpus), frame, room or None

    def _keeps_text(self, corpus: SplitCorpus) -> bool:
        """For scoring, or for augmentation to start from."""
        options = self.settings.augmentation
        needed = options.changes_text or bool(options.subword_dropout and corpus.prompt_columns)
        return corpus.split != "train" or (corpus.augment and needed)

    def _key(self, text: Text, rendering: Rendering, rows: np.ndarray | None = None) -> Any:
        return rendering.key | {
            "text": text.digest,
            "tokenizers": self.vocabulary.encoding_fingerprint,
            "keeps_text": self._keeps_text(rendering.corpus),
            "rows": None if rows is None else digest_array(rows),
        }
