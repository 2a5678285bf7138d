"""Find each corpus's store in the cache, or else encode it there.

A text that several directions use is stored once. Each direction then pairs two such stores.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.prompt import PLAIN
from seqdm.encode.shards import StoreConfig
from seqdm.encode.store import Store, StorePart, are_aligned, pair_stores
from seqdm.encode.template import Template
from seqdm.encode.writer import MapShards, store_in_memory, write_store
from seqdm.hashing import digest_array
from seqdm.options.corpus import SIDES
from seqdm.options.spec import CorpusSpec, OneSide
from seqdm.storage.cache import Cache
from seqdm.storage.keys import Key, store_key


class EncodingJob(NamedTuple):
    """A corpus to encode."""

    raw: RawCorpus
    spec: CorpusSpec  # the raw corpus's own, or the same in the split that is held out of it
    template: Template
    rows: np.ndarray | None = None  # the rows that a held-out split takes, or None for all

    @property
    def config(self) -> StoreConfig:
        """How its store is written."""
        # The raw text is kept for scoring, for noise, or if the ids cannot give it back.
        is_scored, is_rewritten = self.spec.split != "train", self.spec.augmentation.changes_text
        keeps_text = is_scored or is_rewritten or not self.template.prompt_format.ends_with_text
        return StoreConfig(self.spec, self.template, keeps_text)

    @property
    def key(self) -> Key:
        """The key of the cache entry that has all its sides."""
        return _key(self.raw, self.config, self.rows)


class Destination(NamedTuple):
    """Where stores are kept, and how a missing one is made."""

    cache: Cache
    map_shards: MapShards
    # Returns a store to serve in place of the one with this key, which cannot be encoded.
    find_substitute: Callable[[StoreConfig, Key, Cache], Store | None]


def encode_corpora(jobs: list[EncodingJob], destination: Destination) -> list[EncodedCorpus]:
    """Return the encoded corpora of one split, in order."""
    corpora: list[EncodedCorpus] = []
    languages: dict[Any, StorePart] = {}
    for job in jobs:
        store = None
        if _may_share(job, destination.cache):
            if isinstance(job.raw.parts["source"].raw.spec, OneSide):
                store = _paired_languages(job, languages, destination)
            elif _encodes_sides_alike(job.template):  # it is the reverse of the corpus before it
                forward = corpora[-1].store
                sides = {"source": forward.part("target"), "target": forward.part("source")}
                store = pair_stores(sides)
        if store is None:
            store = _whole_store(job, destination)
        corpora.append(EncodedCorpus(job.spec, job.raw.names, store, job.template))
    return corpora


def encode_in_memory(chunk: Chunk, spec: CorpusSpec, template: Template) -> EncodedCorpus:
    """Return a few pairs as an encoded corpus, without touching the cache."""
    store = store_in_memory(chunk, StoreConfig(spec, template, keeps_text=False))
    return EncodedCorpus(spec, [chunk.file_name], store, template)


def _may_share(job: EncodingJob, cache: Cache) -> bool:
    """Return True if other directions use its texts, and each side's ids depend on it alone."""
    prompt_format = job.template.prompt_format
    if not job.raw.parts or job.spec.has_documents or job.template.vocabulary.factors:
        return False
    if prompt_format.target_is_completion or prompt_format.max_tokens:
        return False
    # A corpus that is listed by hand may be in the cache as a whole, which then serves it.
    return job.spec.declared or not cache.find("corpora", job.key)


def _encodes_sides_alike(template: Template) -> bool:
    """Return True if a text has the same ids as a source and as a target."""
    return template.prompt_format.is_plain and "joint" in template.vocabulary.tokenizers


def _whole_store(job: EncodingJob, destination: Destination) -> Store:
    """Return a store that has all sides of the corpus in one cache entry."""
    return _open_or_write(job.key, job.raw.chunks, job.raw, job.config, job.rows, destination)


def _paired_languages(
    job: EncodingJob, languages: dict[Any, StorePart], destination: Destination
) -> Store | None:
    """Return a store that pairs the two languages' stores, or None if they do not line up.

    `languages` has the stores that earlier directions have opened, and gains any new ones.
    """
    parts, rows = {}, None if job.rows is None else digest_array(job.rows)
    for side, raw_side in job.raw.parts.items():
        stored_as = "target" if _encodes_sides_alike(job.template) else side
        prompt_format = job.template.prompt_format if stored_as == "source" else PLAIN
        name = raw_side.raw.digest, stored_as, prompt_format, job.config.keeps_text, rows
        if name not in languages:
            languages[name] = _language_store(raw_side.raw, stored_as, job, destination)
        parts[side] = languages[name]
    is_aligned = are_aligned(parts["source"].store, parts["target"].store)
    return pair_stores(parts) if is_aligned else None


def _language_store(
    language: RawCorpus, side: str, job: EncodingJob, destination: Destination
) -> StorePart:
    """Return one language's text, encoded as that side of the job's direction is."""
    lang = language.spec.target_lang
    spec = language.spec.one_side(side, name=lang, split=job.spec.split, **{f"{side}_lang": lang})
    template = job.template if side == "source" else replace(job.template, prompt_format=PLAIN)
    config = StoreConfig(spec, template, job.config.keeps_text)

    def chunks() -> Iterable[Chunk]:
        return (chunk.renamed(lambda _: side) for chunk in language.chunks())

    key = _key(language, config, job.rows, side)
    store = _open_or_write(key, chunks, language, config, job.rows, destination)
    return store.part(side)


def _open_or_write(
    key: Key,
    chunks: Callable[[], Iterable[Chunk]],
    raw: RawCorpus,
    config: StoreConfig,
    rows: np.ndarray | None,
    destination: Destination,
) -> Store:
    def build(folder: Path) -> dict[str, Any]:
        manifest = write_store(folder, chunks, config, rows, destination.map_shards)
        return {"about": f"{config.spec.split}: {raw.names[0]}", **manifest}

    cache = destination.cache
    can_encode = raw.readers and cache.writable
    if not can_encode and not cache.find("corpora", key):
        substitute = destination.find_substitute(config, key, cache)
        if substitute is not None:
            return substitute
    return Store(cache.entry("corpora", key, build))


def _key(
    raw: RawCorpus, config: StoreConfig, rows: np.ndarray | None, side: str | None = None
) -> Key:
    encoders = map(config.template.vocabulary.encoder, SIDES)
    return store_key(
        text=raw.digest,
        tokenizers=config.template.vocabulary.encoding_fingerprint,
        prompt=config.template.prompt_format.key,
        keeps_text=config.keeps_text,
        rows=None if rows is None else digest_array(rows),
        extras=list(config.spec.extras),
        side=side,
        irregular_byte_pieces=any(encoder.has_irregular_byte_pieces for encoder in encoders),
    )
