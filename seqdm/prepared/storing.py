"""Find each corpus's store in the cache, or else encode it there."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.cache.entries import Cache
from seqdm.checkpoint import upgrading
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.split_corpus import OneSide, SplitCorpus
from seqdm.corpus.text import Text, TextPart
from seqdm.hashing import digest_array
from seqdm.prepared.compiling import compile_template
from seqdm.prepared.paired_store import PairedStore, are_in_step
from seqdm.prepared.shards import Contents
from seqdm.prepared.store import Store, StorePart
from seqdm.prepared.template import Template
from seqdm.prepared.wording import PLAIN, Wording
from seqdm.prepared.writer import Spread, write_store
from seqdm.settings import Settings
from seqdm.tokenization.vocabulary import Vocabulary

Picks = np.ndarray | None  # the rows that a held-out split takes from training's text


class Stores:
    """The stores under one vocabulary. A text that several directions use is stored once."""

    def __init__(
        self, settings: Settings, vocabulary: Vocabulary, cache: Cache, spread: Spread
    ) -> None:
        self._settings, self._vocabulary = settings, vocabulary
        self._cache, self._spread = cache, spread
        self._templates: dict[tuple[str, str], Template] = {}
        self._shared: dict[tuple[Any, ...], Store] = {}

    def template(self, corpus: SplitCorpus) -> Template:
        key = corpus.split, corpus.name
        if key not in self._templates:
            self._templates[key] = compile_template(corpus, self._vocabulary, self._settings)
        return self._templates[key]

    def store(self, text: Text, corpus: SplitCorpus, rows: Picks = None) -> Store:
        """`corpus` is the text's own, or the same in a held-out split."""
        contents = self._contents(corpus)
        # A corpus that is listed by hand may be in the cache as a whole, which then serves it.
        may_share = text.parts and (corpus.declared or not self._has_whole(text, contents, rows))
        paired = self._from_parts(text, contents, rows) if may_share else None
        return self._whole(text, contents, rows) if paired is None else paired

    def checked(self, text: Text) -> Text:
        """The text, with another digest if its prepared data is wrong."""
        if text.is_shared:
            return text
        key = self._key(text, self._contents(text.corpus))
        return upgrading.checked_text(text, key, self._cache)

    def _has_whole(self, text: Text, contents: Contents, rows: Picks) -> bool:
        return bool(self._cache.find("corpora", self._key(text, contents, rows)))

    def _whole(self, text: Text, contents: Contents, rows: Picks) -> Store:
        key, can_encode = self._key(text, contents, rows), text.readers and self._cache.writable
        if not can_encode and not self._cache.find("corpora", key):
            older = upgrading.older_store(contents, key, self._settings, self._cache)
            if older is not None:
                return older
        return self._written(key, text, text.chunks, contents, rows)

    def _from_parts(self, text: Text, contents: Contents, rows: Picks) -> Store | None:
        """None if a side's ids depend on more than its own text, or if the sides do not line up."""
        wording, source = contents.template.wording, text.parts["source"]
        if wording.continued or wording.room or self._vocabulary.factors:
            return None
        if text.corpus.has_documents:
            return None
        # Any text has the ids of a target, unless a wording or a vocabulary of its own alters them.
        is_plain = wording.is_plain and "joint" in self._vocabulary.tokenizers
        if not isinstance(source.text.corpus, OneSide):  # it is the reverse of a whole corpus
            return self._with_sides_swapped(source.text, contents, rows) if is_plain else None
        parts = {
            "source": self._language(source, "target" if is_plain else "source", contents, rows),
            "target": self._language(text.parts["target"], "target", contents, rows),
        }
        in_step = are_in_step(parts["source"].store, parts["target"].store)
        return PairedStore(parts) if in_step else None

    def _with_sides_swapped(self, text: Text, reverse: Contents, rows: Picks) -> Store:
        corpus = text.corpus if rows is None else replace(text.corpus, split=reverse.corpus.split)
        store = self._whole(text, self._contents(corpus), rows)
        return PairedStore({"source": store.part("target"), "target": store.part("source")})

    def _language(self, part: TextPart, side: str, whole: Contents, rows: Picks) -> StorePart:
        """One language's text, encoded as that side of a direction is."""
        text, template = part.text, whole.template
        wording: Wording = template.wording if side == "source" else PLAIN
        name = text.digest, side, wording, whole.keeps_text, rows is not None and digest_array(rows)
        if name not in self._shared:
            lang = text.corpus.target_lang
            place = {f"{side}_lang": lang, "name": lang, "split": whole.corpus.split}
            corpus = text.corpus.one_side(side, **place)
            contents = Contents(corpus, replace(template, wording=wording), whole.keeps_text)

            def chunks() -> Iterable[Chunk]:
                return (chunk.renamed(lambda _: side) for chunk in text.chunks())

            key = self._key(text, contents, rows) | {"side": side}
            self._shared[name] = self._written(key, text, chunks, contents, rows)
        return self._shared[name].part(side)

    def _written(
        self,
        key: dict[str, Any],
        text: Text,
        chunks: Callable[[], Iterable[Chunk]],
        contents: Contents,
        rows: Picks,
    ) -> Store:
        def build(folder: Path) -> dict[str, Any]:
            manifest = write_store(folder, chunks(), contents, rows, self._spread)
            return {"about": f"{contents.corpus.split}: {text.names[0]}", **manifest}

        return Store(self._cache.entry("corpora", key, build))

    def _contents(self, corpus: SplitCorpus) -> Contents:
        """A store keeps the raw text for scoring, for noise, or if the ids cannot give it back."""
        template = self.template(corpus)
        rewritten = self._settings.augmentation_of(corpus).changes_text
        needed = corpus.split != "train" or rewritten or not template.wording.ends_with_text
        return Contents(corpus, template, keeps_text=needed)

    def _key(self, text: Text, contents: Contents, rows: Picks = None) -> dict[str, Any]:
        key = contents.template.wording.key | {
            "text": text.digest,
            "tokenizers": self._vocabulary.encoding_fingerprint,
            "keeps_text": contents.keeps_text,
            "rows": None if rows is None else digest_array(rows),
        }
        # The text's digest has the columns' names, and not the order in which they are stored.
        extras = list(contents.corpus.extras)
        return key | {"extras": extras} if len(extras) > 1 else key
