"""Find tags, prompts and templates that do not tell a model what is wanted of it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqdm.corpus.opening import origins_of
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.prompt import PromptFormat
from seqdm.encode.template import encode_literal
from seqdm.errors import SeqdmError, first_few, log, warn
from seqdm.options.corpus import PROMPTING_OPTIONS, SIDES, as_list
from seqdm.options.groups import Batching
from seqdm.options.inheritance import recorded_values, spells_out
from seqdm.options.languages import code_of, language_of, same_language, standard_tag
from seqdm.options.prompts import SOURCE, with_text
from seqdm.options.spec import CorpusSpec
from seqdm.quality.inspector import Finding, Findings, Inspector
from seqdm.tokenizer.chat import Chat
from seqdm.tokenizer.vocabulary import Vocabulary

_MOST_CHOICES = 10  # in a message
KINDS = [
    "untold_language",
    "fixed_language",
    "two_spellings",
    "same_text",
    "missing_prompt",
    "other_layout",
    "unfilled_field",
    "unknown_in_prompt",
    "no_separator",
]


def spellings_of(train: list[CorpusSpec], vocabulary: Vocabulary) -> dict[str, list[str]]:
    """Return how training's tags and prompts spell each language, by its standard tag."""
    spellings: dict[str, list[str]] = {}
    for lang in dict.fromkeys(lang for spec in train for lang in _spelled_codes(spec, vocabulary)):
        spellings.setdefault(standard_tag(lang), []).append(lang)
    return spellings


def review_prompting(inspectors: list[Inspector], batching: Batching) -> Findings:
    """Return what is wrong with how one split's corpora prompt the model."""
    corpora = [inspector.corpus for inspector in inspectors]
    pairs = [corpus for corpus in corpora if corpus.spec.source_lang and corpus.spec.takes_prompt]
    findings = _find_same_text(inspectors) + _find_fixed_languages(pairs)
    findings += _find_equal_framing(pairs) + _find_omitted_languages(pairs)
    for corpus in corpora:
        findings += [(corpus, finding) for finding in review_framing(corpus, batching)]
    return findings


def review_framing(corpus: EncodedCorpus, batching: Batching) -> Iterator[Finding]:
    """Yield what is wrong with the tags and the text around one corpus's own."""
    yield from _compare_with_training(corpus, batching)
    yield from _check_spellings(corpus.spec, corpus.template.vocabulary)
    yield from _check_tags(corpus.spec)
    for variant in corpus.template.variants:
        yield from _check_literal_text(corpus, variant.prompt_format)
    if not (batching.has_encoder or corpus.template.vocabulary.chat):
        yield from _check_separator(corpus)


# The languages of a split


def _find_equal_framing(corpora: list[EncodedCorpus]) -> Findings:
    """Find corpora that ask for different languages with the same input."""
    first_of: dict[Any, CorpusSpec] = {}
    findings = {}
    for corpus in corpora:
        spec, frame = corpus.spec, corpus.frame
        if _may_tell_by_row(spec):
            continue
        source_language = language_of(str(spec.source_lang)) or spec.source_lang
        ids = (*frame.heads["source"], *frame.tails["source"], *frame.heads["target"])
        for variant in corpus.template.variants:
            prompt = variant.prompt_format.parts("source")
            first = first_of.setdefault((source_language, prompt, ids), spec)
            if _are_different(first.target_lang, spec.target_lang):
                finding = Finding(
                    "untold_language",
                    f"The {spec.split} corpus {spec.name} asks for {spec.target_lang} and "
                    f"{first.name} for {first.target_lang}, and nothing in a source tells the "
                    "model which is wanted.",
                    "Put {target_lang} into a tag, a target_tag or the prompt, as in "
                    "corpus_defaults={'tag': '<2{target_lang}>'}.",
                    stops=_are_languages(first.target_lang, spec.target_lang),
                )
                findings[spec.name] = corpus, finding
    return list(findings.values())


def _find_omitted_languages(corpora: list[EncodedCorpus]) -> Findings:
    """Among several target languages, find corpora that omit theirs though another names it."""
    by_language = defaultdict(list)
    for corpus in corpora:
        by_language[language_of(corpus.spec.target_lang) or corpus.spec.target_lang].append(corpus)
    findings = []
    for group in by_language.values() if len(by_language) > 1 else ():
        naming = {corpus.name for corpus in group if _names_target_language(corpus)}
        for corpus in group if naming else ():
            if corpus.name not in naming and not _may_tell_by_row(corpus.spec):
                finding = Finding(
                    "untold_language",
                    f"The {corpus.spec.split} corpus {min(naming)} tells the model to write "
                    f"{corpus.spec.target_lang}, and {corpus.name} does not.",
                    "A corpus's own tag or prompt replaces the one in corpus_defaults. Give it "
                    "the language too, as in Corpus(tag=['<2{target_lang}>', '<bt>']).",
                    stops=True,
                )
                findings.append((corpus, finding))
    return findings


def _find_fixed_languages(corpora: list[EncodedCorpus]) -> Findings:
    """Find a tag or a prompt that spells out a language which only some of its corpora have."""
    users = defaultdict(list)
    for corpus in corpora:
        for option, text in _prompting_texts(corpus.spec):
            users[option, text].append(corpus)
    findings = []
    for (option, text), group in users.items():
        varying = _varying_languages([corpus.spec for corpus in group])
        if named := {lang for lang in varying if spells_out(option, text, lang)}:
            finding = Finding(
                "fixed_language",
                f"The {option} {text!r:.200} names the language {min(named)}, and is given to "
                f"{len(group):,} {group[0].spec.split} corpora of different directions.",
                "Use a field, such as {target_lang} or {target_language}.",
                stops=named != varying,  # "between German and English" suits both directions
            )
            findings.append((group[0], finding))
    return findings


def _find_same_text(inspectors: list[Inspector]) -> Findings:
    """Find a file or a column that serves as two languages."""
    lang_of: dict[tuple[str, str], str] = {}
    findings = []
    for inspector in inspectors:
        corpus, spec = inspector.corpus, inspector.corpus.spec
        text_ids = {side: corpus.store.text_id(side) for side in spec.langs}
        is_held_out = spec.split != inspector.raw.spec.split
        # A text that is listed by hand as its own translation has the finding `copies`.
        is_copy = text_ids.get("source") == text_ids.get("target") and not spec.declared
        if is_held_out or is_copy or not spec.languages_are_known:
            continue
        for side, lang in spec.langs.items():
            name = origins_of(inspector.raw)[side].raw.names[0]
            other = lang_of.setdefault((name, text_ids[side]), lang)
            if _are_different(other, lang) and (spec.declared or _are_languages(other, lang)):
                finding = Finding(
                    "same_text",
                    f"The {spec.split} split has the same text of {name} as {other} and as {lang}.",
                    "Give each language its own file or column, with a field such as {lang} or "
                    "{source_lang} in its name.",
                    stops=True,
                )
                findings.append((corpus, finding))
    return findings


def _are_different(first: str, second: str) -> bool:
    return first != second and not same_language(first, second)


def _are_languages(*names: str) -> bool:
    """Return False if a name is only a suffix or a column's, such as `tgt` or `ref2`."""
    return all(map(code_of, names))


def _may_tell_by_row(spec: CorpusSpec) -> bool:
    """Return True if a column in the prompt or a factor may say which language is wanted."""
    return bool(spec.table_columns or spec.source_factors)


def _prompting_texts(spec: CorpusSpec) -> list[tuple[str, str]]:
    """Return the option and the text of each of a corpus's tags, prompts and system messages."""
    texts = [(name, text) for name in PROMPTING_OPTIONS for text in as_list(getattr(spec, name))]
    return texts + [("prompt", text) for text in spec.other_prompts or ()]


def _texts_around(spec: CorpusSpec, vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Return the `_prompting_texts`, and the tokenizer's prefix and suffix as prompts."""
    affixes = [("prompt", vocabulary.source_prefix), ("prompt", vocabulary.source_suffix or "")]
    return _prompting_texts(spec) + affixes


def _spelled_codes(spec: CorpusSpec, vocabulary: Vocabulary) -> Iterator[str]:
    """Yield those of a corpus's languages that the model is shown just as the user wrote them."""
    langs = {"{source_lang}": spec.source_lang or spec.lang, "{target_lang}": spec.target_lang}
    for option, text in _texts_around(spec, vocabulary):
        words = re.split(r"[^a-zA-Z]+", text) if option.endswith("tag") else []
        yield from (
            lang for field, lang in langs.items() if lang and (field in text or lang in words)
        )


def _names_target_language(corpus: EncodedCorpus) -> bool:
    """Return True if anything around a source names the language that is wanted."""
    spec, vocabulary = corpus.spec, corpus.template.vocabulary
    texts = _texts_around(spec, vocabulary)
    if vocabulary.code_position or any("{target_lang" in text for _, text in texts):
        return True
    return any(spells_out(option, text, spec.target_lang) for option, text in texts if text)


def _varying_languages(specs: list[CorpusSpec]) -> set[str]:
    """Return the languages of these corpora, without any that all of them have on one side."""
    by_side = [{getattr(spec, f"{side}_lang") for spec in specs} for side in SIDES]
    codes = [{code_of(lang) or lang for lang in langs} for langs in by_side]
    constant = {code for side_codes in codes if len(side_codes) == 1 for code in side_codes}
    return {lang for langs in by_side for lang in langs if (code_of(lang) or lang) not in constant}


# The framing of one corpus


def _compare_with_training(corpus: EncodedCorpus, batching: Batching) -> Iterator[Finding]:
    """Find input that lacks a tag or a prompt which all of training had, or its layout."""
    spec, vocabulary = corpus.spec, corpus.template.vocabulary
    for key, option in spec.prompting_options.items():
        values = recorded_values(vocabulary.prompting, key, spec)
        if values and not getattr(spec, option) and option not in spec.disabled:
            choices = " or ".join(f"{option}={value!r}" for value in values[:_MOST_CHOICES])
            yield Finding(
                "missing_prompt",
                f"Training always had a {option}, but the {spec.split} corpus {spec.name} "
                "has none.",
                f"Give {choices}, or the like for its languages, to its Corpus, to corpus_defaults "
                f"or to collate. For none, give {option}=None.",
                stops=True,
            )
    if vocabulary.layout not in ("", batching.layout_in_use):
        yield Finding(
            "other_layout",
            f"Training with this tokenizer had Batching(layout={vocabulary.layout!r}).",
            "Set that here too, or the model gets other input than it has learned from.",
            stops=True,
        )


def _check_spellings(spec: CorpusSpec, vocabulary: Vocabulary) -> Iterator[Finding]:
    """Find a language that training spells otherwise, which a model takes for another one."""
    for lang in dict.fromkeys(_spelled_codes(spec, vocabulary)):
        trained = vocabulary.spellings.get(standard_tag(lang), [lang])
        if lang not in (trained[:1] if spec.split == "train" else trained):
            yield Finding(
                "two_spellings",
                f"A tag or prompt of the {spec.split} corpus {spec.name} has {lang!r} for the "
                f"language that training spells {trained[0]!r}.",
                f"Name it {trained[0]!r} everywhere. Corpus(source=..., target=...) takes files "
                "with any suffix.",
                stops=True,
            )


def _check_tags(spec: CorpusSpec) -> Iterator[Finding]:
    """Find a tag whose fields are not filled in."""
    for tag in spec.all_tags.values():
        if field := re.search(r"\{\w+\}", tag):
            yield Finding(
                "unfilled_field",
                f"The tag {tag!r} is one token for all pairs, since {field[0]} is no language "
                "field.",
                "Use {source_lang} or {target_lang} or, for a token from a column, "
                "Corpus(prompt='<{topic}>{source}').",
                stops=True,
            )


def _check_literal_text(corpus: EncodedCorpus, prompt_format: PromptFormat) -> Iterator[Finding]:
    """Find a prompt that the tokenizer cannot spell. Other checks see only the pairs' text."""
    vocabulary = corpus.template.vocabulary
    if vocabulary.unk_id is None or prompt_format.is_plain:
        return
    for side in corpus.spec.langs:
        text, encoder = with_text(prompt_format.parts(side), " "), vocabulary.encoder(side)
        # An unk that is written as a token is meant, as where it is the eos too.
        pieces = [piece for piece in encoder.special_pattern.split(text) if piece and text.strip()]
        if lost := sum(ids.count(vocabulary.unk_id) for ids in encoder.encode_list(pieces)):
            yield Finding(
                "unknown_in_prompt",
                f"The text around each {side} of the {corpus.spec.split} corpus {corpus.name}, "
                f"{text!r:.200}, has {lost} unk tokens.",
                "Word it with what the tokenizer knows.",
                stops=True,
            )


def _check_separator(corpus: EncodedCorpus) -> Iterator[Finding]:
    """Find a decoder-only row in which nothing shows where the source ends. It can be learned."""
    for spec in corpus.spec.with_each_prompt:
        if spec.prompt and spec.prompt_parts[-1] == SOURCE and not corpus.frame.tails["source"]:
            yield Finding(
                "no_separator",
                f"The prompt {spec.prompt!r:.200} ends with {{source}}, so the target follows it "
                "with nothing between them.",
                "End it with a cue such as '\\n{target_language}: '.",
            )


# What is checked while a split is prepared


def check_truncated_sources(corpora: list[EncodedCorpus]) -> None:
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
                f"{corpus.template.limits.source}) with any of its source left. Raise it."
            )


def check_chat(chat: Chat) -> None:
    """Warn of a template whose training rows do not teach what generation needs."""
    if chat.markup.generation_only:
        warn(
            f"The chat template ends a prompt for generation with {chat.markup.generation_only!r}, "
            "which it never puts before an answer. seqdm's prompts end before that text. Serve "
            "the model with the template that save_tokenizer writes, which does the same.",
            stacklevel=2,
        )


def check_stop_id(corpus: EncodedCorpus) -> Iterator[Finding]:
    """Find a chat template under which no label is an id that ends generation."""
    chat, vocabulary = corpus.template.prompt_format.chat, corpus.template.vocabulary
    if chat is None or corpus.spec.split != "train":
        return
    closing = chat.markup.closing
    if set(encode_literal(closing, vocabulary)) & set(vocabulary.stop_ids):
        return
    if marker := closing.strip():
        tokens = re.split(r"(?<=>)\s*(?=<)", marker)
        remedy = f"Set Tokenization(add_tokens={tokens}), and grow the model's embeddings."
    else:
        stop_id = (chat.end_of_turn or vocabulary.stop_ids)[0]
        [token] = vocabulary.encoder("target").decode([[stop_id]], keep_specials=True)
        ending = f"{{% if not add_generation_prompt %}}{token}{{% endif %}}"
        remedy = f"Give Tokenization(chat_template=...) the template with {ending!r} at its end."
    yield Finding(
        kind="no_stop_id",
        what=f"The chat template puts {repr(closing) if closing else 'nothing'} after an answer, "
        "and no token that ends generation, so the model would never learn to stop.",
        remedy=remedy,
        stops=True,
    )
