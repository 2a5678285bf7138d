"""Get the run's Vocabulary: train it once, or load it, and keep it in the cache."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from seqdm.augmentation.noise import with_cased_copies
from seqdm.augmentation.options import Augmentation
from seqdm.batches.layout import layout_type
from seqdm.cache.entries import Cache
from seqdm.cache.records import write_durably
from seqdm.checkpoint import upgrading
from seqdm.checkpoint.reading import load_module_state
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.joining import LINE_END
from seqdm.corpus.opening import origins_of
from seqdm.corpus.options import SIDES
from seqdm.corpus.split_corpus import REJECTED, SplitCorpus, lines_key
from seqdm.corpus.text import Text
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.settings import Settings
from seqdm.tokenization.assembly import with_options
from seqdm.tokenization.factors import count_labels
from seqdm.tokenization.loading.pretrained import load_pretrained
from seqdm.tokenization.loading.vocab_files import load_vocab_files
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.training.trainers import Reading, train_vocabulary
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import changed_fields

_APPLIED_LATER = [
    "pad_vocab_to_multiple_of",
    "add_bos",
    "decoder_start_id",
    "add_tokens",
    "chat_template",
    "chat_template_kwargs",
]
_AROUND_SOURCE = ["source_prefix", "source_suffix"]


def obtain_vocabulary(
    settings: Settings, train: Callable[[], list[Text]], cache: Cache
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
            return replace(base, factors=count_labels(chunks, texts[0].corpus.factors))

        key = ["factors", base.fingerprint, [text.digest for text in texts]]
        vocabulary = _stored(cache, key, count, f"with the factors of {texts[0].names[0]}")
    return with_options(vocabulary, options)


def _trained(settings: Settings, texts: list[Text], cache: Cache) -> Vocabulary:
    if not texts:
        raise SeqdmError(
            "There is no training split to train a tokenizer on. Give `train`, or use a "
            "checkpoint's tokenizer: pass ckpt_path to the Trainer, or set "
            "Tokenization(pretrained='model.ckpt')."
        )
    options, augmentations = settings.tokenization, settings.augmentations
    key = _training_key(options, texts)
    cased = [any(one.casing) for one in augmentations]
    if any(cased):
        rates = [one.casing for one in augmentations if any(one.casing)]
        key.append([rates[0] if rates.count(rates[0]) == len(rates) else rates, cased])
    if not all(text.readers for text in texts) and not cache.find("tokenizers", key):
        key = upgrading.older_tokenizer_key(key, texts)

    def train() -> Vocabulary:
        log.info("Training a %s tokenizer of up to %d entries", options.kind, options.vocab_size)
        corpora = [text.corpus for text in texts]
        return train_vocabulary(_readings(texts, augmentations), corpora, options)

    return _stored(cache, key, train, f"{options.kind}, trained on {texts[0].names[0]}")


def _readings(texts: list[Text], augmentations: list[Augmentation]) -> list[Reading]:
    """The texts to train on. One that several declared directions use comes once."""
    readings: dict[int, Reading] = {}
    for text, augmentation in zip(texts, augmentations, strict=True):
        for side, (origin, its_side) in origins_of(text).items():
            if id(origin) not in readings:
                cased = partial(with_cased_copies, origin, augmentation)
                chunks = cased if any(augmentation.casing) else origin.chunks
                readings[id(origin)] = Reading(chunks, defaultdict(set))
            readings[id(origin)].uses[its_side].add(side)
        if text.corpus.rejected:
            readings[id(text)].uses[REJECTED].add("target")
        if text.corpus.messages:
            readings[id(text)] = Reading(partial(_each_turn, text), {"target": set(SIDES)})
    return list(readings.values())


def _each_turn(text: Text) -> Iterator[Chunk]:
    for chunk in text.chunks():
        turns = pc.split_pattern(chunk.columns[lines_key("source")], LINE_END).flatten()
        yield Chunk({"target": turns}, np.arange(len(turns)))


def _tags_key(corpus: SplitCorpus) -> str | list[str] | None:
    tags = [*corpus.all_tags.values(), *corpus.marks]
    return tags if len(tags) > 1 else next(iter(tags), corpus.tag)


def _training_key(options: Tokenization, texts: list[Text]) -> list[Any]:
    """Every option counts, unless it is known to be applied only after training."""
    learns_prompts = options.kind in ("word", "char")
    applied_later = _APPLIED_LATER if learns_prompts else [*_APPLIED_LATER, *_AROUND_SOURCE]
    given = changed_fields(options).items()
    key: list[Any] = [
        {name: value for name, value in given if name not in applied_later},
        [[text.digest, _tags_key(text.corpus)] for text in texts],
    ]
    prompts = [text.corpus.prompt for text in texts]
    if learns_prompts and any(prompts):
        key.append(prompts)
    further = [[text.corpus.other_prompts, text.corpus.system] for text in texts]
    if learns_prompts and any(map(any, further)):
        key.append(further)
    if any(text.is_shared for text in texts):  # which is then sampled once
        key.append([text.is_shared for text in texts])
    return key


def _loaded(settings: Settings, cache: Cache) -> Vocabulary:
    """The files are loaded afresh each run, so that a change to them is noticed."""
    options = settings.tokenization
    note, name = ["tokenizer", changed_fields(options)], options.pretrained or options.vocab_file
    noted = cache.notes.stand_in and not options.is_object
    try:
        if options.pretrained is None:
            vocabulary = load_vocab_files(options)
        elif options.checkpoint:
            state = load_module_state(options.checkpoint)
            upgrading.check_weights(state)
            return state.vocabulary
        else:
            vocabulary, start_is_known = load_pretrained(options, cache.notes)
            if not start_is_known and options.decoder_start_id is None:
                layout_type(settings.batching).check_unknown_start(vocabulary)
    except MissingInputError as error:
        copy = cache.notes.recall(note) if noted else None
        if copy is None:
            raise
        log.warning("Using the cached copy of %s. %s", name, error)
        return Vocabulary(**copy)
    if noted:
        cache.notes.remember(note, vocabulary.state())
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
    return Vocabulary(tokenizers=files, **state)


def _file_name(side: str) -> str:
    return "tokenizer.json" if side == "joint" else f"{side}.tokenizer.json"
