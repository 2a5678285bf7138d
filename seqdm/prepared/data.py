"""From settings to prepared corpora: open the texts, get the vocabulary, encode, check, filter."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.cache.entries import Cache
from seqdm.checkpoint import upgrading
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.digests import has_changed, open_text
from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.errors import SeqdmError, log
from seqdm.filters.selection import select
from seqdm.filters.unusable import Empty
from seqdm.findings.examination import Examination
from seqdm.findings.finding import Found
from seqdm.findings.overlap import find_overlap
from seqdm.findings.review import check_expected, excused, review
from seqdm.hashing import digest_array
from seqdm.prepared.compiling import compile_template
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.missing_cues import (
    check_chat,
    check_cues,
    check_literal_text,
    check_tags,
    cues_of,
)
from seqdm.prepared.pair_hashes import hold_out
from seqdm.prepared.shards import Contents
from seqdm.prepared.store import Store
from seqdm.prepared.template import Template
from seqdm.prepared.vocabularies import obtain_vocabulary
from seqdm.prepared.writer import Spread, in_threads, store_in_memory, write_store
from seqdm.settings import SPLITS, Settings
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
        self._as_opened: dict[str, list[Text]] = {}  # before any digest was upgraded
        self._encoded: dict[str, list[PreparedCorpus]] = {}
        self._examinations: dict[str, list[Examination]] = {}
        wanted = list(filter(settings.has, splits))
        # A missing test file should not come to light only after hours of encoding.
        for split in wanted:
            self.texts(split)
        self._use(vocabulary or self._own_vocabulary())
        if not vocabulary and "train" in self._texts and self._upgrade_texts("train"):
            self._use(self._own_vocabulary())
        check_tags(self.vocabulary, [one for split in SPLITS for one in settings.corpora(split)])
        if self.vocabulary.chat:
            check_chat(self.vocabulary.chat)
        for split in wanted:
            self.encoded(split)

    def texts(self, split: str) -> list[Text]:
        if split not in self._texts:
            corpora = self.settings.corpora(split)
            for corpus in corpora:
                check_expected(corpus)
            self._texts[split] = [open_text(corpus, self.cache.notes) for corpus in corpora]
            self._as_opened[split] = self._texts[split]
        return self._texts[split]

    def changed_texts(self) -> list[Text]:
        """The texts that were opened, and that are different now."""
        opened = chain(*self._as_opened.values())
        return [text for text in opened if has_changed(text, self.cache.notes)]

    def _template(self, corpus: SplitCorpus) -> Template:
        key = corpus.split, corpus.name
        if key not in self._templates:
            self._templates[key] = compile_template(corpus, self.vocabulary, self.settings)
        return self._templates[key]

    def encoded(self, split: str) -> list[PreparedCorpus]:
        """The split's corpora before any filter."""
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
            self._upgrade_texts(split)
            corpora = [self._encode(text, text.corpus) for text in self.texts(split)]
        return self._encoded.setdefault(split, corpora)

    def corpora(self, split: str) -> list[PreparedCorpus]:
        """The split's corpora as they are served. Training's have the filters' selection."""
        return self._train if split == "train" else self.encoded(split)

    def examinations(self, split: str) -> list[Examination]:
        if split not in self._examinations:
            corpora = self.encoded(split)
            texts = self.texts("train" if self.settings.holds_out(split) else split)
            self._examinations[split] = [
                Examination(corpus, text, self.settings, self.cache)
                for corpus, text in zip(corpora, texts, strict=True)
            ]
        return self._examinations[split]

    def findings(self, split: str) -> Found:
        """Training's findings include the evaluation pairs that occur in it."""
        found = [(one.corpus, item) for one in self.examinations(split) for item in review(one)]
        if split == "train":
            found += find_overlap(self._train, self._scored)
        return [(corpus, excused(corpus, item)) for corpus, item in found]

    def in_memory(self, chunk: Chunk, corpus: SplitCorpus) -> PreparedCorpus:
        """Encode some pairs without the cache."""
        template = compile_template(corpus, self.vocabulary, self.settings)
        store = store_in_memory(chunk, Contents(corpus, template, keeps_text=False))
        return self._checked(PreparedCorpus(corpus, [chunk.file_name], store, template))

    def _own_vocabulary(self) -> Vocabulary:
        return obtain_vocabulary(self.settings, lambda: self.texts("train"), self.cache)

    def _use(self, vocabulary: Vocabulary) -> None:
        train = self.settings.corpora("train")
        self.vocabulary = replace(vocabulary, cues=cues_of(train)) if train else vocabulary
        self._templates: dict[tuple[str, str], Template] = {}

    def _upgrade_texts(self, split: str) -> bool:
        """Give another digest to each text whose prepared data is wrong. Tells if there was one."""
        before = self.texts(split)

        def key_of(text: Text) -> dict[str, Any]:
            return self._key(text, self._contents(text.corpus))

        self._texts[split] = [upgrading.checked_text(text, key_of, self.cache) for text in before]
        return self._texts[split] != before

    @cached_property
    def _train(self) -> list[PreparedCorpus]:
        return select(self.examinations("train"), self._held_out, self._scored)

    @property
    def _scored(self) -> list[PreparedCorpus]:
        splits = filter(self.settings.has, ("val", "test"))
        return [corpus for split in splits for corpus in self.encoded(split)]

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        share, corpora = self.settings.val_share, self.encoded("train")
        if share is None:
            return [np.zeros(0, np.int64) for _ in corpora]
        picks = [hold_out(corpus.store, share, self.held_out_seed) for corpus in corpora]
        for corpus, rows in zip(corpora, picks, strict=True):
            if not len(rows):
                raise SeqdmError(f"{corpus.files[0]} holds only empty pairs. {Empty.remedy}")
        return picks

    def _encode(
        self, text: Text, corpus: SplitCorpus, rows: np.ndarray | None = None
    ) -> PreparedCorpus:
        contents = self._contents(corpus)
        key = self._key(text, contents, rows)

        def build(folder: Path) -> dict[str, Any]:
            manifest = write_store(folder, text.chunks(), contents, rows, self._spread)
            return {"about": f"{corpus.split}: {text.names[0]}", **manifest}

        store, can_encode = None, text.readers and self.cache.writable
        if not can_encode and not self.cache.find("corpora", key):
            store = upgrading.older_store(contents, key, self.settings, self.cache)
        if store is None:
            store = Store(self.cache.entry("corpora", key, build))
        prepared = self._checked(PreparedCorpus(corpus, text.names, store, contents.template))
        if corpus.split != "train" and prepared.truncated:
            counts = corpus.split, corpus.name, prepared.truncated, len(prepared)
            log.warning("%s %s: %d of %d sources are truncated", *counts)
        return prepared

    def _checked(self, prepared: PreparedCorpus) -> PreparedCorpus:
        corpus = prepared.options
        check_cues(self.vocabulary, corpus)
        check_literal_text(prepared.template, corpus)
        if corpus.split != "train" and (room := prepared.template.room.get("source")):
            tokens = prepared.tokens("source", slice(0, len(prepared)))
            if len(over := np.flatnonzero(tokens > room)):
                raise SeqdmError(
                    f"{prepared.place(over[0])} cannot be cut to Filters(max_length="
                    f"{self.settings.filters.max_length}) with any of its source left. Raise it."
                )
        return prepared

    def _contents(self, corpus: SplitCorpus) -> Contents:
        """A store keeps the raw text for scoring, for noise, or if the ids cannot give it back."""
        template = self._template(corpus)
        rewritten = self.settings.augmentation_of(corpus).changes_text
        needed = corpus.split != "train" or rewritten or not template.wording.ends_with_text
        return Contents(corpus, template, keeps_text=needed)

    def _key(
        self, text: Text, contents: Contents, rows: np.ndarray | None = None
    ) -> dict[str, Any]:
        key = contents.template.wording.key | {
            "text": text.digest,
            "tokenizers": self.vocabulary.encoding_fingerprint,
            "keeps_text": contents.keeps_text,
            "rows": None if rows is None else digest_array(rows),
        }
        # The text's digest has the columns' names, and not the order in which they are stored.
        extras = list(contents.corpus.extras)
        return key | {"extras": extras} if len(extras) > 1 else key
