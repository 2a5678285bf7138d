"""Warn of tags, prompts and templates that do not tell a model what is wanted of it."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.corpus.opening import origins_of
from seqdm.corpus.raw import RawCorpus
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.prompt import PromptFormat
from seqdm.errors import SeqdmError, first_few, log, warn_of_each
from seqdm.options.groups import Batching, Filters
from seqdm.options.prompts import with_text
from seqdm.options.spec import CorpusSpec
from seqdm.tokenizer.chat import Chat
from seqdm.tokenizer.vocabulary import Vocabulary

_PROMPTING_OPTIONS = ("tag", "target_tag", "prompt", "system")


def prompting_of(train: list[CorpusSpec]) -> dict[str, list[Any]]:
    """Return the distinct values of each prompting option that all training pairs have."""
    prompting = {}
    for name in _PROMPTING_OPTIONS:
        values = [getattr(spec, name) for spec in train if spec.takes_prompt]
        if values and all(values):
            distinct = {str(value): value for value in values}  # a list cannot go into a set
            prompting[name] = sorted(distinct.values(), key=str)
    return prompting


def check_encoded(corpora: list[EncodedCorpus], batching: Batching, filters: Filters) -> None:
    """Check how the encoded corpora of one split will prompt the model."""
    vocabulary = corpora[0].template.vocabulary
    _check_prompting(vocabulary, [corpus.spec for corpus in corpora])
    _check_trained_layout(vocabulary, batching)
    _check_literal_text(corpora)
    if corpora[0].spec.split == "train":
        _check_targets_told_apart(corpora)
    else:
        _check_truncated_sources(corpora, filters)


def _check_truncated_sources(corpora: list[EncodedCorpus], filters: Filters) -> None:
    """Log how many evaluation sources are cut, and refuse one of which nothing would be left."""
    messages = [
        f"{corpus.spec.split} {corpus.name}: {corpus.truncated} of {len(corpus)} sources are "
        "truncated."
        for corpus in corpora
        if corpus.truncated
    ]
    for message in first_few(messages):
        log.warning("%s", message)
    for corpus in corpora:
        if (limit := corpus.template.max_tokens.get("source")) is None:
            continue
        if len(over := np.flatnonzero(corpus.tokens("source", slice(0, len(corpus))) > limit)):
            raise SeqdmError(
                f"{corpus.place(over[0])} cannot be cut to Filters(max_length="
                f"{filters.max_length}) with any of its source left. Raise it."
            )


def _check_prompting(vocabulary: Vocabulary, specs: list[CorpusSpec]) -> None:
    """Warn of a corpus that lacks a tag or a prompt which all of training had."""
    for name, values in vocabulary.prompting.items():
        messages = [
            f"Every training source had a {name}, but the {spec.split} corpus {spec.name} has "
            f"none. Give it one, as in Corpus({name}={values[0]!r}), or give all corpora the same "
            "in corpus_defaults."
            for spec in specs
            if spec.takes_prompt and not getattr(spec, name)
        ]
        warn_of_each(messages)


def check_tags(specs: list[CorpusSpec]) -> None:
    """Warn of a tag whose fields are not filled in."""
    tags = {tag for spec in specs for tag in spec.all_tags.values()}
    for tag in sorted(tags):
        if field := re.search(r"\{\w+\}", tag):
            warnings.warn(
                f"The tag {tag!r} is one token for all pairs, since {field[0]} is no language "
                "field. For a token from a column, use Corpus(prompt='<{topic}>{source}').",
                stacklevel=2,
            )


def _check_targets_told_apart(train: list[EncodedCorpus]) -> None:
    """Warn if a model cannot know which language is wanted for a source."""
    first_of: dict[Any, CorpusSpec] = {}
    for corpus in train:
        spec, frame = corpus.spec, corpus.frame
        may_be_told = spec.prompt_columns or spec.source_factors  # by a column or a factor
        if may_be_told or not spec.sides_are_translations:
            continue
        ids = (*frame.heads["source"], *frame.tails["source"], *frame.heads["target"])
        first = first_of.setdefault((spec.source_lang, corpus.template.prompt_format, ids), spec)
        if first.target_lang != spec.target_lang:
            warnings.warn(
                f"The training corpora {first.name} and {spec.name} have different target "
                "languages, and nothing in a source tells the model which is wanted. Set "
                "corpus_defaults={'tag': '<2{target_lang}>'}, a target_tag or a prompt that does.",
                stacklevel=2,
            )
            return


def _check_literal_text(corpora: list[EncodedCorpus]) -> None:
    """Warn of a prompt that the tokenizer cannot spell. The findings see only the pairs' text."""
    messages: list[str] = []
    for corpus in corpora:
        for variant in corpus.template.variants:
            messages += _unspelled(corpus, variant.prompt_format)
    warn_of_each(messages)


def _unspelled(corpus: EncodedCorpus, prompt_format: PromptFormat) -> Iterator[str]:
    """Yield a message for each side whose literal text has an unk."""
    vocabulary = corpus.template.vocabulary
    if vocabulary.unk_id is None or prompt_format.is_plain:
        return
    for side in corpus.spec.langs:
        text, encoder = with_text(prompt_format.parts(side), " "), vocabulary.encoder(side)
        # An unk that is written as a token is meant, as where it is the eos too.
        pieces = [piece for piece in encoder.special_pattern.split(text) if piece and text.strip()]
        if lost := sum(ids.count(vocabulary.unk_id) for ids in encoder.encode_list(pieces)):
            yield (
                f"The text around each {side} of the {corpus.spec.split} corpus {corpus.name}, "
                f"{text!r:.200}, has {lost} unk tokens. Word it with what the tokenizer knows."
            )


def check_chat(chat: Chat) -> None:
    """Warn of a template whose training rows do not teach what generation needs."""
    if chat.markup.generation_only:
        warnings.warn(
            f"The chat template ends a prompt for generation with {chat.markup.generation_only!r}, "
            "which it never puts before an answer. seqdm's prompts end before that text. Serve "
            "the model with the template that save_tokenizer writes, which does the same.",
            stacklevel=2,
        )
    if not chat.markup.closing.strip():
        warnings.warn(
            "The chat template puts no token after an answer, so training does not teach the "
            "model to stop. Give a Tokenization(chat_template=...) that ends the last turn.",
            stacklevel=2,
        )


def _check_trained_layout(vocabulary: Vocabulary, batching: Batching) -> None:
    if vocabulary.layout not in ("", batching.layout):
        warnings.warn(
            f"Training with this tokenizer had Batching(layout={vocabulary.layout!r}). Set that "
            "here too, or the model gets other input than it has learned from.",
            stacklevel=2,
        )


def check_languages_differ(corpora: list[EncodedCorpus], raws: list[RawCorpus]) -> None:
    """Warn if one text serves as two languages, since its name has no language field."""
    lang_of: dict[tuple[str, str], str] = {}
    for corpus, raw in zip(corpora, raws, strict=True):
        if not corpus.spec.declared:
            continue
        for side, lang in corpus.spec.langs.items():
            name = origins_of(raw)[side].raw.names[0]
            other = lang_of.setdefault((name, corpus.store.text_id(side)), lang)
            if other != lang:
                warnings.warn(
                    f"The {corpus.spec.split} split has the same text of {name} as {other} and "
                    f"as {lang}. Give each language its own file or column, with a field such as "
                    "{lang} or {source_lang} in its name.",
                    stacklevel=2,
                )
                return
