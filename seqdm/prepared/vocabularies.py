"""Get the run's Vocabulary: train it once, or load it, and keep it in the cache."""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from seqdm.augmentation.noise import with_cased_copies
from seqdm.augmentation.options import Augmentation
from seqdm.corpus.text import Text
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.prepared.cache import Cache
from seqdm.prepared.settings import Settings
from seqdm.records import write_durably
from seqdm.tokenization.build import with_options
from seqdm.tokenization.checkpoint import read_state, vocabulary_in
from seqdm.tokenization.factors import count_labels
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.pretrained import load_pretrained
from seqdm.tokenization.train import train_vocabulary
from seqdm.tokenization.vocab_files import load_vocab_files
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import changed_fields


def obtain_vocabulary(
    settings: Settings, train: Callable[[], list[Text]], cache: Cache
) -> Vocabulary:
    """`train` is called only if the training text is needed."""
    options = settings.tokenization
    if options.pretrained is None and options.vocab_file is None:
        vocabulary = _trained(options, settings.augmentation, train(), cache)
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


def _trained(
    options: Tokenization, augmentation: Augmentation, texts: list[Text], cache: Cache
) -> Vocabulary:
    if not texts:
        raise SeqdmError(
            "There is no training split to train a tokenizer on. Give `train`, or use a "
            "checkpoint's tokenizer: pass ckpt_path to the Trainer, or set "
            "Tokenization(pretrained='model.ckpt')."
        )
    settings = changed_fields(options)
    unused = ["pad_vocab_to_multiple_of", "add_bos", "decoder_start_id", "add_tokens"]
    unused += ["chat_template"]
    if options.kind in ("bpe", "unigram"):
        unused += ["source_prefix", "source_suffix"]
    key: list[Any] = [
        {name: value for name, value in settings.items() if name not in unused},
        [[text.digest, text.corpus.tag] for text in texts],
    ]
    prompts = [text.corpus.prompt for text in texts]
    key += [prompts] * (any(prompts) and options.kind in ("word", "char"))
    cased = [any(augmentation.casing) and text.corpus.augment for text in texts]
    key += [[augmentation.casing, cased]] * any(cased)

    def train() -> Vocabulary:
        log.info("Training a %s tokenizer of up to %d entries", options.kind, options.vocab_size)
        met = [
            with_cased_copies(text, augmentation) if copies else text
            for text, copies in zip(texts, cased, strict=True)
        ]
        return train_vocabulary(met, options)

    return _stored(cache, key, train, f"{options.kind}, trained on {texts[0].names[0]}")


def _loaded(settings: Settings, cache: Cache) -> Vocabulary:
    """Loaded afresh each run, so that another file at the same path is noticed."""
    options = settings.tokenization
    note, name = ["tokenizer", changed_fields(options)], options.pretrained or options.vocab_file
    noted = cache.notes.stand_in and not options.is_object
    try:
        if options.pretrained is None:
            vocabulary = load_vocab_files(options)
        elif options.checkpoint:
            return vocabulary_in(read_state(options.checkpoint))
        else:
            vocabulary, start_is_known = load_pretrained(options)
            if not start_is_known and options.decoder_start_id is None:
                _warn_of_start(vocabulary, settings)
    except MissingInputError as error:
        state = cache.notes.recall(note) if noted else None
        if state is None:
            raise
        log.warning("Using the cached copy of %s. %s", name, error)
        return Vocabulary(**state)
    if noted:
        cache.notes.remember(note, vocabulary.state())
    return vocabulary


def _warn_of_start(vocabulary: Vocabulary, settings: Settings) -> None:
    if settings.batching.layout == "encoder_decoder":
        warnings.warn(
            "The tokenizer's files do not tell which id starts the decoder, so it is "
            f"{vocabulary.target_head[0]}. A pretrained model needs its own: set Tokenization("
            "decoder_start_id=model.config.decoder_start_token_id).",
            stacklevel=2,
        )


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
