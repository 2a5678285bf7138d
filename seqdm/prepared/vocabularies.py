"""Get the run's Vocabulary: train it once, or load it, and keep it in the cache."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from seqdm.augment.noise import with_cased_copies
from seqdm.checkpoint import upgrading
from seqdm.checkpoint.reading import load_module_state
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.documents import LINE_END
from seqdm.corpus.opening import origins_of
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Augmentation
from seqdm.options.settings import Settings
from seqdm.options.spec import REJECTED, lines_key
from seqdm.storage.cache import Cache, write_durably
from seqdm.storage.keys import factors_key, loaded_tokenizer_key, trained_tokenizer_key
from seqdm.tokenizer.assembly import with_options
from seqdm.tokenizer.factors import count_labels
from seqdm.tokenizer.loading.pretrained import load_pretrained
from seqdm.tokenizer.loading.vocab_files import load_vocab_files
from seqdm.tokenizer.training import Reading, train_vocabulary
from seqdm.tokenizer.vocabulary import Vocabulary


def obtain_vocabulary(
    settings: Settings, train: Callable[[], list[RawCorpus]], cache: Cache
) -> Vocabulary:
    """Train or load the vocabulary. `train` is called only if the training text is needed."""
    options = settings.tokenization
    if options.pretrained is None and options.vocab_file is None:
        vocabulary = _trained(settings, train(), cache)
    else:
        vocabulary = _loaded(settings, cache)
    if any(corpus.factors for corpus in settings.corpora("train")) and not vocabulary.factors:
        texts, base = train(), vocabulary

        def count() -> Vocabulary:
            chunks = chain.from_iterable(text.chunks() for text in texts)
            return replace(base, factors=count_labels(chunks, texts[0].spec.factors))

        key = factors_key(base.fingerprint, [text.digest for text in texts])
        vocabulary = _stored(cache, key, count, f"with the factors of {texts[0].names[0]}")
    return with_options(vocabulary, options)


def _trained(settings: Settings, texts: list[RawCorpus], cache: Cache) -> Vocabulary:
    if not texts:
        raise SeqdmError(
            "There is no training split to train a tokenizer on. Give `train`, or use a "
            "checkpoint's tokenizer: pass ckpt_path to the Trainer, or set "
            "Tokenization(pretrained='model.ckpt')."
        )
    options, augmentations = settings.tokenization, settings.augmentations
    key = trained_tokenizer_key(
        options,
        [text.spec for text in texts],
        [text.digest for text in texts],
        [text.is_shared for text in texts],
        augmentations,
    )
    if not all(text.readers for text in texts) and not cache.find("tokenizers", key):
        key = upgrading.older_tokenizer_key(key, texts)

    def train() -> Vocabulary:
        log.info("Training a %s tokenizer of up to %d entries", options.kind, options.vocab_size)
        corpora = [text.spec for text in texts]
        return train_vocabulary(_readings(texts, augmentations), corpora, options)

    return _stored(cache, key, train, f"{options.kind}, trained on {texts[0].names[0]}")


def _readings(texts: list[RawCorpus], augmentations: list[Augmentation]) -> list[Reading]:
    """The texts to train on. One that several declared directions use comes once."""
    readings: dict[int, Reading] = {}
    for text, augmentation in zip(texts, augmentations, strict=True):
        for side, (origin, its_side) in origins_of(text).items():
            if id(origin) not in readings:
                cased = partial(with_cased_copies, origin, augmentation)
                chunks = cased if any(augmentation.casing) else origin.chunks
                readings[id(origin)] = Reading(chunks, defaultdict(set))
            readings[id(origin)].uses[its_side].add(side)
        if text.spec.rejected:
            readings[id(text)].uses[REJECTED].add("target")
        if text.spec.messages:
            readings[id(text)] = Reading(partial(_each_turn, text), {"target": set(SIDES)})
    return list(readings.values())


def _each_turn(text: RawCorpus) -> Iterator[Chunk]:
    for chunk in text.chunks():
        turns = pc.split_pattern(chunk.columns[lines_key("source")], LINE_END).flatten()
        yield Chunk({"target": turns}, np.arange(len(turns)))


def _loaded(settings: Settings, cache: Cache) -> Vocabulary:
    """The files are loaded afresh each run, so that a change to them is noticed."""
    options = settings.tokenization
    note, name = loaded_tokenizer_key(options), options.pretrained or options.vocab_file
    noted = cache.memo.stand_in and not options.is_object
    try:
        if options.pretrained is None:
            vocabulary = load_vocab_files(options)
        elif options.checkpoint:
            state = load_module_state(options.checkpoint)
            upgrading.check_weights(state)
            return state.vocabulary
        else:
            vocabulary, start_is_known = load_pretrained(options, cache.memo)
            if (
                not start_is_known
                and options.decoder_start_id is None
                and settings.batching.has_encoder
            ):
                warnings.warn(
                    "The tokenizer's files do not tell which id starts the decoder, so it is "
                    f"{vocabulary.target_head[0]}. A pretrained model needs its own: set "
                    "Tokenization(decoder_start_id=model.config.decoder_start_token_id).",
                    stacklevel=2,
                )
    except MissingInputError as error:
        copy = cache.memo.recall(note) if noted else None
        if copy is None:
            raise
        log.warning("Using the cached copy of %s. %s", name, error)
        return Vocabulary.from_state(copy)
    if noted:
        cache.memo.remember(note, vocabulary.state())
    return vocabulary


def _stored(cache: Cache, key: Any, make: Callable[[], Vocabulary], about: str) -> Vocabulary:
    def build(folder: Path) -> dict[str, Any]:
        state = make().state()
        files = state.pop("tokenizers")
        for side, text in files.items():
            write_durably(folder / _file_name(side), text.encode())
        write_durably(folder / "vocabulary.json", json.dumps(state).encode())
        return {"about": about, "sides": list(files)}

    entry = cache.entry("tokenizers", key, build)
    files = {
        side: (entry.folder / _file_name(side)).read_bytes().decode()
        for side in entry.manifest["sides"]
    }
    state = json.loads((entry.folder / "vocabulary.json").read_bytes())
    return Vocabulary.from_state(state | {"tokenizers": files})


def _file_name(side: str) -> str:
    return "tokenizer.json" if side == "joint" else f"{side}.tokenizer.json"
