"""Get the run's Vocabulary: train it once, or load it, and keep it in the cache."""

import json
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.prepared.cache import Cache, write_durably
from seqdm.prepared.inputs import Input
from seqdm.tokenization.build import with_options
from seqdm.tokenization.checkpoint import load_from_checkpoint
from seqdm.tokenization.factors import count_labels
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.pretrained import load_pretrained
from seqdm.tokenization.train import train_vocabulary
from seqdm.tokenization.vocab_files import load_vocab_files
from seqdm.tokenization.vocabulary import Vocabulary
from seqdm.validation import changed_fields


def obtain_vocabulary(
    options: Tokenization, train: Callable[[], list[Input]], has_factors: bool, cache: Cache
) -> Vocabulary:
    """`train` is called only if the training text is needed."""
    if options.pretrained is None and options.vocab_file is None:
        vocabulary = _trained(options, train(), cache)
    else:
        vocabulary = _loaded(options, cache)
    if has_factors and not vocabulary.factors:
        inputs, base = train(), vocabulary

        def count() -> Vocabulary:
            chunks = chain.from_iterable(item.chunks() for item in inputs)
            return replace(base, factors=count_labels(chunks, inputs[0].request.factors))

        key = ["factors", base.fingerprint, [item.digest for item in inputs]]
        vocabulary = _stored(cache, key, count, f"with the factors of {inputs[0].names[0]}")
    return with_options(vocabulary, options)


def _trained(options: Tokenization, inputs: list[Input], cache: Cache) -> Vocabulary:
    if not inputs:
        raise SeqdmError(
            "There is no training split to train a tokenizer on. Give `train`, or use a "
            "checkpoint's tokenizer: pass ckpt_path to the Trainer, or set "
            "Tokenization(pretrained='model.ckpt')."
        )
    settings = changed_fields(options)
    unused = ["pad_vocab_to_multiple_of", "add_bos"]
    if options.kind in ("bpe", "unigram"):
        unused += ["source_prefix", "source_suffix"]
    key = [
        {name: value for name, value in settings.items() if name not in unused},
        [[item.digest, item.request.corpus.tag] for item in inputs],
    ]

    def train() -> Vocabulary:
        log.info("Training a %s tokenizer of up to %d entries", options.kind, options.vocab_size)
        return train_vocabulary(inputs, options)

    return _stored(cache, key, train, f"{options.kind}, trained on {inputs[0].names[0]}")


def _loaded(options: Tokenization, cache: Cache) -> Vocabulary:
    """Loaded afresh each run, so that another file at the same path is noticed."""
    note, name = ["tokenizer", changed_fields(options)], options.pretrained or options.vocab_file
    try:
        if options.pretrained is None:
            vocabulary = load_vocab_files(options)
        elif options.pretrained.endswith(".ckpt"):
            return load_from_checkpoint(options.pretrained)
        else:
            vocabulary = load_pretrained(options)
    except MissingInputError as error:
        state = cache.recall(note) if cache.named else None
        if state is None:
            raise
        log.warning("Using the cached copy of %s. %s", name, error)
        return Vocabulary(**state)
    if cache.named:
        cache.remember(note, vocabulary.state())
    return vocabulary


def _stored(cache: Cache, key: Any, make: Callable[[], Vocabulary], about: str) -> Vocabulary:
    def build(folder: Path) -> dict[str, Any]:
        state = make().state()
        texts = state.pop("tokenizers")
        for side, text in texts.items():
            write_durably(folder / _file_name(side), text.encode())
        write_durably(folder / "vocabulary.json", json.dumps(state).encode())
        return {"about": about, "sides": list(texts)}

    entry = cache.entry("tokenizers", key, build)
    texts = {
        side: (entry.folder / _file_name(side)).read_bytes().decode()
        for side in entry.manifest["sides"]
    }
    state = json.loads((entry.folder / "vocabulary.json").read_bytes())
    return Vocabulary(tokenizers=texts, **state)


def _file_name(side: str) -> str:
    return "tokenizer.json" if side == "joint" else f"{side}.tokenizer.json"
