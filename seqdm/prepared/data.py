"""From settings to prepared corpora: open the texts, get the vocabulary, encode, check, filter."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.opening import distinct_origins, has_changed, open_corpora, reverse_of
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.compiling import compile_template
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.shards import Contents
from seqdm.encode.writer import MapShards, in_threads, store_in_memory
from seqdm.errors import SeqdmError, first_few, log
from seqdm.filters.rule import Candidates
from seqdm.filters.selection import select
from seqdm.filters.unusable import Empty
from seqdm.findings.examination import Inspector
from seqdm.findings.finding import Found
from seqdm.findings.leaks import find_leaks
from seqdm.findings.overlap import find_overlap
from seqdm.findings.review import check_expected, excused, review, to_review
from seqdm.findings.shared_sentences import SharedSentences
from seqdm.options.settings import SPLITS, Settings
from seqdm.options.spec import CorpusSpec
from seqdm.prepared.holding_out import HoldOut, hold_out
from seqdm.prepared.mislabelled import check_languages_differ
from seqdm.prepared.missing_cues import (
    check_chat,
    check_cues,
    check_literal_text,
    check_tags,
    check_targets_told_apart,
    check_trained_layout,
    cues_of,
)
from seqdm.prepared.storing import Stores
from seqdm.prepared.vocabularies import obtain_vocabulary
from seqdm.storage.cache import Cache
from seqdm.tokenizer.vocabulary import Vocabulary


class PreparedData:
    """One vocabulary, and every split encoded with it. A value never changes once it is built."""

    def __init__(
        self,
        settings: Settings,
        splits: Iterable[str] = (),
        vocabulary: Vocabulary | None = None,
        held_out: HoldOut | None = None,
        map_shards: MapShards = in_threads,
    ) -> None:
        """Encodes `splits` now, and the others when they are asked for.

        A checkpoint's `vocabulary` and `held_out` take the place of the settings' own.
        """
        self.settings, self.cache, self._spread = settings, Cache(settings.cache_dir), map_shards
        self.held_out = held_out or HoldOut(settings.seed)
        self._texts: dict[str, list[RawCorpus]] = {}
        self._as_opened: dict[str, list[RawCorpus]] = {}  # before any digest was upgraded
        self._encoded: dict[str, list[EncodedCorpus]] = {}
        self._examinations: dict[str, list[Inspector]] = {}
        self._findings: dict[str, Found] = {}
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

    def texts(self, split: str) -> list[RawCorpus]:
        if split not in self._texts:
            corpora = self.settings.corpora(split)
            for corpus in corpora:
                check_expected(corpus)
            self._texts[split] = open_corpora(corpora, self.cache.memo)
            self._as_opened[split] = self._texts[split]
        return self._texts[split]

    def changed_texts(self) -> list[RawCorpus]:
        """The texts that were opened, and that are different now."""
        opened = distinct_origins(chain(*self._as_opened.values()))
        return [text for text in opened if has_changed(text, self.cache.memo)]

    def encoded(self, split: str) -> list[EncodedCorpus]:
        """The split's corpora before any filter."""
        if not self.settings.has(split):
            other = " or `val_share`" if split == "val" else ""
            raise SeqdmError(f"There is no {split} split. Give the module `{split}`{other}.")
        if split in self._encoded:
            return self._encoded[split]
        if self.settings.holds_out(split):
            corpora = [
                self._encode(text, replace(text.spec, split=split), rows)
                for text, rows in zip(self.texts("train"), self._held_rows, strict=True)
            ]
        else:
            self._upgrade_texts(split)
            corpora = [self._encode(text, text.spec) for text in self.texts(split)]
        self._check(corpora)
        if not self.settings.holds_out(split):
            check_languages_differ(corpora, self.texts(split))
        if split == "train":
            check_targets_told_apart(corpora)
        return self._encoded.setdefault(split, corpora)

    def corpora(self, split: str) -> list[EncodedCorpus]:
        """The split's corpora as they are served. Training's have the filters' selection."""
        return self._train if split == "train" else self.encoded(split)

    def examinations(self, split: str) -> list[Inspector]:
        if split not in self._examinations:
            corpora = self.encoded(split)
            texts = self.texts("train" if self.settings.holds_out(split) else split)
            self._examinations[split] = [
                Inspector(corpus, text, self.settings, self.cache)
                for corpus, text in zip(corpora, texts, strict=True)
            ]
        return self._examinations[split]

    def findings(self, split: str) -> Found:
        """Training's findings include the evaluation pairs that occur in it."""
        if split not in self._findings:
            examined = to_review(self.examinations(split))
            found = [(one.corpus, item) for one in examined for item in review(one)]
            if split == "train":
                found += find_overlap(self._train, self._scored)
                found += find_leaks(self._train, self._shared_sentences)
            self._findings[split] = [(corpus, excused(corpus, item)) for corpus, item in found]
        return self._findings[split]

    def in_memory(self, chunk: Chunk, corpus: CorpusSpec) -> EncodedCorpus:
        """Encode some pairs without the cache."""
        template = compile_template(
            corpus, self.vocabulary, self.settings.batching, self.settings.filters
        )
        store = store_in_memory(chunk, Contents(corpus, template, keeps_text=False))
        self._check([prepared := EncodedCorpus(corpus, [chunk.file_name], store, template)])
        return prepared

    def _own_vocabulary(self) -> Vocabulary:
        return obtain_vocabulary(self.settings, lambda: self.texts("train"), self.cache)

    def _use(self, vocabulary: Vocabulary) -> None:
        train = self.settings.corpora("train")
        self.vocabulary = vocabulary
        if train:
            cued = replace(vocabulary, prompting=cues_of(train))
            self.vocabulary = replace(cued, layout=self.settings.batching.layout)
        self._stores = Stores(self.settings, self.vocabulary, self.cache, self._spread)

    def _upgrade_texts(self, split: str) -> bool:
        """Give another digest to each text whose prepared data is wrong. Tells if there was one."""
        before, after = self.texts(split), list[RawCorpus]()
        for text in before:
            is_reverse = text.spec.is_reverse
            after.append(
                reverse_of(after[-1], text.spec) if is_reverse else self._stores.checked(text)
            )
        self._texts[split] = after
        return [text.digest for text in after] != [text.digest for text in before]

    @cached_property
    def _train(self) -> list[EncodedCorpus]:
        guards_val = self.settings.holds_out("val") and self.held_out.across_corpora
        examined = self.examinations("train")
        return select(Candidates(examined, self._held_rows, self._shared_sentences, guards_val))

    @cached_property
    def _shared_sentences(self) -> SharedSentences:
        return SharedSentences(self.examinations("train"), self._scored)

    @property
    def _scored(self) -> list[EncodedCorpus]:
        splits = filter(self.settings.has, ("val", "test"))
        return [corpus for split in splits for corpus in self.encoded(split)]

    @cached_property
    def _held_rows(self) -> list[np.ndarray]:
        share, corpora = self.settings.val_share, self.encoded("train")
        if share is None:
            return [np.zeros(0, np.int64) for _ in corpora]
        picks = hold_out(corpora, share, self.held_out)
        for corpus, rows in zip(corpora, picks, strict=True):
            if not len(rows):
                raise SeqdmError(f"{corpus.files[0]} holds only empty pairs. {Empty.remedy}")
        return picks

    def _encode(
        self, text: RawCorpus, corpus: CorpusSpec, rows: np.ndarray | None = None
    ) -> EncodedCorpus:
        store = self._stores.store(text, corpus, rows)
        return EncodedCorpus(corpus, text.names, store, self._stores.template(corpus))

    def _check(self, corpora: list[EncodedCorpus]) -> None:
        check_cues(self.vocabulary, [corpus.spec for corpus in corpora])
        check_trained_layout(self.vocabulary, self.settings.batching)
        check_literal_text(corpora)
        if corpora[0].spec.split == "train":
            return
        cut = (one for one in corpora if one.truncated)
        counts = [f"{one.spec.split} {one.name}: {one.truncated} of {len(one)}" for one in cut]
        for message in first_few([f"{count} sources are truncated." for count in counts]):
            log.warning("%s", message)
        for corpus in (one for one in corpora if "source" in one.template.max_tokens):
            tokens = corpus.tokens("source", slice(0, len(corpus)))
            if len(over := np.flatnonzero(tokens > corpus.template.max_tokens["source"])):
                raise SeqdmError(
                    f"{corpus.place(over[0])} cannot be cut to Filters(max_length="
                    f"{self.settings.filters.max_length}) with any of its source left. Raise it."
                )
