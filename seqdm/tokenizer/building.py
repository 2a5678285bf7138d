"""Build a run's Vocabulary: train it once and keep it in the cache, or load it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.documents import LINE_END
from seqdm.corpus.opening import origins_of
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import MissingInputError, SeqdmError, log, warn
from seqdm.hashing import digest_array, digest_value
from seqdm.options.groups import Augmentation, Tokenization
from seqdm.options.shares import Mix, shares_of
from seqdm.options.spec import REJECTED, CorpusSpec, lines_key
from seqdm.storage.cache import Cache, Memo, write_durably
from seqdm.storage.keys import (
    extended_tokenizer_key,
    factors_key,
    loaded_tokenizer_key,
    place_of,
    trained_tokenizer_key,
)
from seqdm.storage.state import load_module_state
from seqdm.tokenizer.extension import extend_vocabulary
from seqdm.tokenizer.factors import count_labels
from seqdm.tokenizer.loading.pretrained import load_pretrained
from seqdm.tokenizer.loading.vocab_files import load_vocab_files
from seqdm.tokenizer.training import Reading, text_bytes, train_vocabulary
from seqdm.tokenizer.vocabulary import Vocabulary

# Yields a corpus's text as a tokenizer should learn it under an augmentation.
ReadForTraining = Callable[[Iterable[Chunk], CorpusSpec, Augmentation], Iterator[Chunk]]


class TrainingText(NamedTuple):
    """What a tokenizer learns from."""

    corpora: list[RawCorpus]
    held_out: list[np.ndarray] | None  # each corpus's rows that it must not see
    mix: Mix | None  # which its sample follows
    read: ReadForTraining

    def key(self, options: Tokenization) -> list[Any]:
        """Return the cache's key for the tokenizer that these options learn from it."""
        if not self.corpora:
            raise SeqdmError(
                "There is no training split to train a tokenizer on. Give `train`, or use a "
                "checkpoint's tokenizer: pass ckpt_path to the Trainer, or set "
                "Tokenization(pretrained='model.ckpt')."
            )
        specs, digests = [raw.spec for raw in self.corpora], [raw.digest for raw in self.corpora]
        shared = [raw.is_shared for raw in self.corpora]
        unseen = digest_value(list(map(digest_array, self.held_out))) if self.held_out else None
        return trained_tokenizer_key(options, specs, digests, shared, unseen, self.mix)

    def readings(self, options: Tokenization) -> list[Reading]:
        readings = _readings(self.corpora, self.held_out, self.read)
        if self.mix:
            readings = _following_mix(readings, self.corpora, self.mix, options.sample_bytes)
        return list(readings.values())


def train_or_reuse(text: TrainingText, options: Tokenization, cache: Cache) -> Vocabulary:
    """Return the vocabulary that these options train on this text, from the cache if it can."""

    def train() -> Vocabulary:
        log.info("Training a %s tokenizer of up to %d entries", options.kind, options.vocab_size)
        return train_vocabulary(text.readings(options), [raw.spec for raw in text.corpora], options)

    key = text.key(options)
    return _cached(cache, key, train, f"{options.kind}, trained on {text.corpora[0].names[0]}")


def extend_or_reuse(
    base: Vocabulary, text: TrainingText, options: Tokenization, cache: Cache
) -> Vocabulary:
    """Return a pretrained vocabulary with the entries that it learns from this text."""
    extended = _cached(
        cache,
        extended_tokenizer_key(base.encoding_fingerprint, base.sizes, text.key(options)),
        lambda: extend_vocabulary(base, text.readings(options), options),
        f"extended on {text.corpora[0].names[0]}",
    )
    return replace(base, tokenizers=extended.tokenizers, sizes=extended.sizes)


def load_vocabulary(options: Tokenization, memo: Memo, *, has_encoder: bool) -> Vocabulary:
    """Return the vocabulary that the options name. It is read each run, so a change is noticed."""
    key = loaded_tokenizer_key(options)
    keeps_copy = memo.stand_in and not options.is_object
    name = str(options.pretrained or options.vocab_file) if keeps_copy else ""
    try:
        if options.checkpoint:
            return Vocabulary.from_state(load_module_state(options.checkpoint)["vocabulary"])
        vocabulary = _load_files(options, has_encoder)
    except MissingInputError as error:
        copy = memo.recall_input(key, place_of(name), _fingerprint_of) if keeps_copy else None
        if copy is None:
            raise
        log.warning("Using the cached copy of %s. %s", name, error)
        return Vocabulary.from_state(copy)
    if keeps_copy:
        is_local = Path(name).expanduser().exists()  # a name on the hub is the same everywhere
        memo.remember_input(key, place_of(name) if is_local else name, vocabulary.state())
    return vocabulary


def _fingerprint_of(state: dict[str, Any]) -> str:
    return Vocabulary.from_state(state).fingerprint


def with_factors(vocabulary: Vocabulary, train: list[RawCorpus], cache: Cache) -> Vocabulary:
    """Return the vocabulary with the labels of the training corpora's factors, if they have any."""
    if vocabulary.factors or not any(raw.spec.factors for raw in train):
        return vocabulary

    def count() -> Vocabulary:
        chunks = chain.from_iterable(raw.chunks() for raw in train)
        return replace(vocabulary, factors=count_labels(chunks, train[0].spec.factors))

    key = factors_key(vocabulary.fingerprint, [raw.digest for raw in train])
    return _cached(cache, key, count, f"with the factors of {train[0].names[0]}")


def _readings(
    train: list[RawCorpus], held_out: list[np.ndarray] | None, read: ReadForTraining
) -> dict[int, Reading]:
    """Return the texts to train on, by `id`. A text that several directions use comes once."""
    unseen: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(0, np.int64))
    for raw, rows in zip(train, held_out or [], strict=False):
        for origin, _ in origins_of(raw).values():
            unseen[id(origin)] = np.union1d(unseen[id(origin)], rows)

    def chunks_of(origin: RawCorpus, augmentation: Augmentation) -> Iterator[Chunk]:
        chunks = _without(origin.chunks(), unseen[id(origin)])
        if origin.spec.messages:
            return map(_turns_of, chunks)
        return read(chunks, origin.spec, augmentation)

    readings: dict[int, Reading] = {}
    for raw in train:
        for side, (origin, origin_side) in origins_of(raw).items():
            if id(origin) not in readings:
                chunks = partial(chunks_of, origin, raw.spec.augmentation)
                readings[id(origin)] = Reading(chunks, defaultdict(set))
            readings[id(origin)].uses["target" if raw.spec.messages else origin_side].add(side)
        if raw.spec.rejected and not raw.spec.messages:
            readings[id(raw)].uses[REJECTED].add("target")
    return readings


def _following_mix(
    readings: dict[int, Reading], train: list[RawCorpus], mix: Mix, max_bytes: int
) -> dict[int, Reading]:
    """Divide the sample among the texts as an epoch is. It is no larger than all of them."""
    rows, sizes = Counter[int](), Counter[int]()
    for key, reading in readings.items():
        for chunk in reading.chunks():
            rows[key] += len(chunk)
            sizes[key] += sum(text_bytes(chunk.columns[column]) for column in reading.uses)

    texts = [[id(origin) for origin, _ in origins_of(raw).values()] for raw in train]
    pairs = [max(rows[keys[0]], 1) for keys in texts]
    shares = shares_of([raw.spec for raw in train], mix.weights, pairs, mix.temperature)
    wanted: dict[int, float] = defaultdict(float)
    for keys, share, count in zip(texts, shares, pairs, strict=True):
        for key in keys:  # a text that several directions use counts as in the largest of them
            wanted[key] = max(wanted[key], sizes[key] * share / count)
    scale = min(sizes.total(), max_bytes) / (sum(wanted.values()) or 1)
    return {
        key: reading._replace(sample_bytes=round(wanted[key] * scale))
        for key, reading in readings.items()
    }


def _without(chunks: Iterable[Chunk], rows: np.ndarray) -> Iterator[Chunk]:
    """Yield the chunks without the pairs that have these numbers."""
    start = 0
    for chunk in chunks:
        is_kept = np.isin(np.arange(start, start + len(chunk)), rows, invert=True)
        start += len(chunk)
        if is_kept.any():
            yield chunk if is_kept.all() else chunk.take(np.flatnonzero(is_kept))


def _turns_of(conversations: Chunk) -> Chunk:
    turns = pc.split_pattern(conversations.columns[lines_key("source")], LINE_END).flatten()
    return Chunk({"target": turns}, np.arange(len(turns)))


def _load_files(options: Tokenization, has_encoder: bool) -> Vocabulary:
    if options.pretrained is None:
        return load_vocab_files(options)
    vocabulary, start_is_known = load_pretrained(options)
    if has_encoder and not start_is_known and options.decoder_start_id is None:
        warn(
            "The tokenizer's files do not tell which id starts the decoder, so it is "
            f"{vocabulary.target_head[0]}. That suits a model from scratch. A pretrained one needs "
            "its own: set Tokenization(decoder_start_id=model.config.decoder_start_token_id).",
            stacklevel=2,
        )
    return vocabulary


def _cached(cache: Cache, key: Any, make: Callable[[], Vocabulary], about: str) -> Vocabulary:
    """Return the vocabulary under this key, first storing what `make` returns if there is none."""

    def build(folder: Path) -> dict[str, Any]:
        state = make().state()
        tokenizers = state.pop("tokenizers")
        for side, text in tokenizers.items():
            write_durably(folder / _file_name(side), text.encode())
        write_durably(folder / "vocabulary.json", json.dumps(state).encode())
        return {"about": about, "sides": list(tokenizers)}

    entry = cache.entry("tokenizers", key, build)
    tokenizers = {
        side: (entry.folder / _file_name(side)).read_bytes().decode()
        for side in entry.manifest["sides"]
    }
    state = json.loads((entry.folder / "vocabulary.json").read_bytes())
    return Vocabulary.from_state(state | {"tokenizers": tokenizers})


def _file_name(side: str) -> str:
    return "tokenizer.json" if side == "joint" else f"{side}.tokenizer.json"
