"""Notice input that does not lead a model to its answer as training did.

A cue is a tag or a prompt.
"""

import re
import warnings

from seqdm.corpus.options import SplitCorpus
from seqdm.corpus.prompts import with_text
from seqdm.prepared.template import Template
from seqdm.tokenization.chat import Chat
from seqdm.tokenization.vocabulary import Vocabulary

_CUES = ("tag", "prompt")


def cues_of(train: list[SplitCorpus]) -> dict[str, list[str]]:
    """Training's tags, if every corpus has one, and likewise its prompts."""
    given = {name: [getattr(corpus, name) for corpus in train] for name in _CUES}
    return {name: sorted(set(values)) for name, values in given.items() if all(values)}


def check_cues(vocabulary: Vocabulary, corpus: SplitCorpus) -> None:
    for name, values in vocabulary.cues.items():
        if not getattr(corpus, name):
            warnings.warn(
                f"Every training source had a {name}, but the {corpus.split} corpus {corpus.name} "
                f"has none. Give it one, as in Corpus({name}={values[0]!r}), or give all corpora "
                "the same in corpus_defaults.",
                stacklevel=2,
            )


def check_tags(vocabulary: Vocabulary, corpora: list[SplitCorpus]) -> None:
    """Warn of a tag whose fields are not filled in."""
    for tag in {corpus.filled_tag for corpus in corpora if corpus.filled_tag}:
        if field := re.search(r"\{\w+\}", tag):
            warnings.warn(
                f"The tag {tag!r} is one token for all pairs, since {field[0]} is no language "
                "field. For a token from a column, use Corpus(prompt='<{topic}>{source}').",
                stacklevel=2,
            )
    for corpus in (corpus for corpus in corpora if corpus.tag != corpus.filled_tag):
        known = vocabulary.encoder("source").ids
        if corpus.filled_tag not in known and corpus.tag in known:
            warnings.warn(
                f"The tokenizer has {corpus.tag!r} itself as a token, and not its filled forms, so "
                "the tag tells no languages apart. Add one token for each language with "
                "Tokenization(add_tokens=...), and grow the model's embeddings.",
                stacklevel=2,
            )
            return


def check_literal_text(template: Template, corpus: SplitCorpus) -> None:
    """Warn of a prompt that the tokenizer cannot spell. The findings see only the pairs' text."""
    for side in corpus.langs:
        text, unk_id = with_text(template.wording.parts(side), " "), template.vocabulary.unk_id
        if unk_id is None or not text.strip():
            continue
        encoder = template.vocabulary.encoder(side)
        # An unk that is written as a token is meant, as where it is the eos too.
        pieces = [piece for piece in encoder.special_pattern.split(text) if piece]
        if lost := sum(ids.count(unk_id) for ids in encoder.encode_list(pieces)):
            warnings.warn(
                f"The text around each {side} of the {corpus.split} corpus {corpus.name}, "
                f"{text!r:.200}, has {lost} unk tokens. Word it with what the tokenizer knows.",
                stacklevel=2,
            )


def check_chat(chat: Chat) -> None:
    """Warn of a template whose training rows do not teach what generation needs."""
    if chat.turns.generation_only:
        warnings.warn(
            f"The chat template ends a prompt for generation with {chat.turns.generation_only!r}, "
            "which it never puts before an answer. seqdm's prompts end before that text. Serve "
            "the model with the template that save_tokenizer writes, which does the same.",
            stacklevel=2,
        )
    if not chat.turns.closing.strip():
        warnings.warn(
            "The chat template puts no token after an answer, so training does not teach the "
            "model to stop. Give a Tokenization(chat_template=...) that ends the last turn.",
            stacklevel=2,
        )
