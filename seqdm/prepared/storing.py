"""Find each corpus's store in the cache, or else encode it there."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.checkpoint import upgrading
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.raw import RawCorpus, RawSide
from seqdm.encode.compiling import compile_template
from seqdm.encode.shards import Contents
from seqdm.encode.store import PairedStore, Store, StorePart, are_in_step
from seqdm.encode.template import Template
from seqdm.encode.wording import PLAIN, Wording
from seqdm.encode.writer import MapShards, write_store
from seqdm.hashing import digest_array
from seqdm.options.settings import Settings
from seqdm.options.spec import CorpusSpec, OneSide
from seqdm.storage.cache import Cache
from seqdm.storage.keys import store_key
from seqdm.tokenizer.vocabulary import Vocabulary

Picks = np.ndarray | None  # the rows that a held-out split takes from training's text


class Stores:
    """The stores under one vocabulary. A text that several directions use is stored once."""

    def __init__(
        self, settings: Settings, vocabulary: Vocabulary, cache: Cache, map_shards: MapShards
    ) -> None:
        self._settings, self._vocabulary = settings, vocabulary
        self._cache, self._spread = cache, map_shards
        self._templates: dict[tuple[str, str], Template] = {}
        self._shared: dict[tuple[Any, ...], Store] = {}

    def template(self, corpus: CorpusSpec) -> Template:
        key = corpus.split, corpus.name
        if key not in self._templates:
            self._templates[key] = compile_template(
                corpus, self._vocabulary, self._settings.batching, self._settings.filters
            )
        return self._templates[key]

    def store(self, text: RawCorpus, corpus: CorpusSpec, rows: Picks = None) -> Store:
        """`corpus` is the text's own, or the same in a held-out split."""
        contents = self._contents(corpus)
        # A corpus that is listed by hand may be in the cache as a whole, which then serves it.
        may_share = text.parts and (corpus.declared or not self._has_whole(text, contents, rows))
        paired = self._from_parts(text, contents, rows) if may_share else None
        return self._whole(text, contents, rows) if paired is None else paired

    def checked(self, text: RawCorpus) -> RawCorpus:
        """The text, with another digest if its prepared data is wrong."""
        if text.is_shared:
            return text
        key = self._key(text, self._contents(text.spec))
        return upgrading.checked_text(text, key, self._cache)

    def _has_whole(self, text: RawCorpus, contents: Contents, rows: Picks) -> bool:
        return bool(self._cache.find("corpora", self._key(text, contents, rows)))

    def _whole(self, text: RawCorpus, contents: Contents, rows: Picks) -> Store:
        key, can_encode = self._key(text, contents, rows), text.readers and self._cache.writable
        if not can_encode and not self._cache.find("corpora", key):
            older = upgrading.older_store(contents, key, self._settings, self._cache)
            if older is not None:
                return older
        return self._written(key, text, text.chunks, contents, rows)

    def _from_parts(self, text: RawCorpus, contents: Contents, rows: Picks) -> Store | None:
        """None if a side's ids depend on more than its own text, or if the sides do not line up."""
        wording, source = contents.template.wording, text.parts["source"]
        if wording.continued or wording.max_tokens or self._vocabulary.factors:
            return None
        if text.spec.has_documents:
            return None
        # Any text has the ids of a target, unless a wording or a vocabulary of its own alters them.
        is_plain = wording.is_plain and "joint" in self._vocabulary.tokenizers
        if not isinstance(source.text.spec, OneSide):  # it is the reverse of a whole corpus
            return self._with_sides_swapped(source.text, contents, rows) if is_plain else None
        parts = {
            "source": self._language(source, "target" if is_plain else "source", contents, rows),
            "target": self._language(text.parts["target"], "target", contents, rows),
        }
        in_step = are_in_step(parts["source"].store, parts["target"].store)
        return PairedStore(parts) if in_step else None

    def _with_sides_swapped(self, text: RawCorpus, reverse: Contents, rows: Picks) -> Store:
        corpus = text.spec if rows is None else replace(text.spec, split=reverse.spec.split)
        store = self._whole(text, self._contents(corpus), rows)
        return PairedStore({"source": store.part("target"), "target": store.part("source")})

    def _language(self, part: RawSide, side: str, whole: Contents, rows: Picks) -> StorePart:
        """One language's text, encoded as that side of a direction is."""
        text, template = part.text, whole.template
        wording: Wording = template.wording if side == "source" else PLAIN
        name = text.digest, side, wording, whole.keeps_text, rows is not None and digest_array(rows)
        if name not in self._shared:
            lang = text.spec.target_lang
            place = {f"{side}_lang": lang, "name": lang, "split": whole.spec.split}
            corpus = text.spec.one_side(side, **place)
            contents = Contents(corpus, replace(template, wording=wording), whole.keeps_text)

            def chunks() -> Iterable[Chunk]:
                return (chunk.renamed(lambda _: side) for chunk in text.chunks())

            key = self._key(text, contents, rows) | {"side": side}
            self._shared[name] = self._written(key, text, chunks, contents, rows)
        return self._shared[name].part(side)

    def _written(
        self,
        key: dict[str, Any],
        text: RawCorpus,
        chunks: Callable[[], Iterable[Chunk]],
        contents: Contents,
        rows: Picks,
    ) -> Store:
        def build(folder: Path) -> dict[str, Any]:
            manifest = write_store(folder, chunks(), contents, rows, self._spread)
            return {"about": f"{contents.spec.split}: {text.names[0]}", **manifest}

        return Store(self._cache.entry("corpora", key, build))

    def _contents(self, corpus: CorpusSpec) -> Contents:
        """A store keeps the raw text for scoring, for noise, or if the ids cannot give it back."""
        template = self.template(corpus)
        rewritten = self._settings.augmentation_of(corpus).changes_text
        needed = corpus.split != "train" or rewritten or not template.wording.ends_with_text
        return Contents(corpus, template, keeps_text=needed)

    def _key(self, text: RawCorpus, contents: Contents, rows: Picks = None) -> dict[str, Any]:
        return store_key(
            text=text.digest,
            tokenizers=self._vocabulary.encoding_fingerprint,
            prompt=contents.template.wording.key,
            keeps_text=contents.keeps_text,
            rows=None if rows is None else digest_array(rows),
            extras=list(contents.spec.extras),
        )
