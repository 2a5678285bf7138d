"""Turn a split's declarations into the list of corpora that they stand for."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import product
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.options.corpus import (
    FOR_MONOLINGUAL,
    FOR_PAIRS,
    NOT_FOR_MESSAGES,
    SIDES,
    Corpus,
    Langs,
    as_list,
)
from seqdm.options.languages import code_of, english_name
from seqdm.options.spec import CorpusSpec
from seqdm.options.validation import changed_fields, check_names

_FIELD = re.compile(r"\{(source_lang|target_lang|pair|lang)\}")
UNKNOWN = "und"  # ISO 639's code for a language that is not determined
# The options of a Corpus that name a file or a column, and so may hold those fields.
_OF_A_SIDE = ("{}", "{}_column", "{}_factors")
_SIDE_OF_OPTION = {option.format(side): side for side in SIDES for option in _OF_A_SIDE}
_SIDE_OF_OPTION |= dict.fromkeys(("references", "rejected", "data", "documents", "name"), "target")


def list_corpora(
    split: str, declared: list[Corpus], source_lang: Langs, target_lang: Langs
) -> list[CorpusSpec]:
    """One corpus for each direction, with a name of its own. The languages are the module's."""
    groups = [list(_directions(split, one, source_lang, target_lang)) for one in declared]
    listed = {_identity(corpus) for group in groups for corpus in group}
    corpora: list[CorpusSpec] = []
    given_names: list[str | None] = []
    for declaration, group in zip(declared, groups, strict=True):
        if declaration.both_directions:
            group = list(_with_reverses(group, listed))
        check_fits_each(declaration, group)
        corpora += group
        given_names += [_given_name(corpus, declaration.name, len(group)) for corpus in group]
    names = _unique_names(corpora, given_names)
    return [replace(corpus, name=name) for corpus, name in zip(corpora, names, strict=True)]


def _directions(
    split: str, corpus: Corpus, source_lang: Langs, target_lang: Langs
) -> Iterator[CorpusSpec]:
    pairs, has_lists = _language_pairs(split, corpus, source_lang, target_lang)
    values = _one_text_a_language(changed_fields(corpus), has_source=bool(pairs[0][0]))
    with_fields = [name for name in _SIDE_OF_OPTION if _has_field(values.get(name))]
    # For monolingual text, both fields are its language.
    named = [(target, target) for _, target in pairs] if corpus.lang else pairs
    filled = [{name: _fill(name, values[name], *pair) for name in with_fields} for pair in named]
    languages_read = defaultdict(set)
    for pair, own in zip(pairs, filled, strict=True):
        languages_read[own.get("data")].add(pair[0] if split == "predict" and pair[0] else pair)
    if isinstance(corpus.prompt, list):
        values |= {"prompt": corpus.prompt[0], "other_prompts": corpus.prompt[1:] or None}
    values["declared"] = has_lists or bool({*with_fields} - {"name"}) or corpus.both_directions
    for (source, target), own in zip(pairs, filled, strict=True):
        place: dict[str, Any] = {
            "split": split,
            "name": "",
            "source_lang": source,
            "target_lang": target,
        }
        place["direction"] = f"{source}-{target}" if source else target
        if corpus.messages and source == target == UNKNOWN:
            place["direction"] = "messages"
        place["lang"] = target if corpus.lang else None
        shares_data = "data" in values and len(languages_read[own.get("data")]) > 1
        yield CorpusSpec(**values | own | place, by_language=shares_data)


def _language_pairs(
    split: str, corpus: Corpus, source_lang: Langs, target_lang: Langs
) -> tuple[list[Any], bool]:
    """Each direction's two languages, and whether they were given in lists."""
    if corpus.messages:  # which need no languages, and which the module's lists do not multiply
        source_lang, target_lang = (
            lang if isinstance(lang, str) else UNKNOWN for lang in (source_lang, target_lang)
        )
    sources, targets = corpus.source_lang or source_lang, corpus.target_lang or target_lang
    if corpus.lang:
        sources, targets = None, corpus.lang
    if not targets:
        raise SeqdmError(f"Give target_lang, to the module or to each {split} Corpus.")
    pairs: list[Any] = list(product(as_list(sources) if sources else (None,), as_list(targets)))
    if has_lists := isinstance(sources, list) or isinstance(targets, list):
        pairs = [(source, target) for source, target in pairs if source != target]
    if not pairs:
        raise SeqdmError(
            f"source_lang={sources!r} and target_lang={targets!r} give the {split} split no pair "
            "of different languages. Add a language, or give both as plain strings."
        )
    return pairs, has_lists


def _one_text_a_language(values: dict[str, Any], *, has_source: bool) -> dict[str, Any]:
    """`data` with {lang} stands for a source and a target, which are aligned by row."""
    if not (isinstance(values.get("data"), str) and "{lang}" in values["data"]):
        return values
    others = {name: value for name, value in values.items() if name != "data"}
    return others | dict.fromkeys(SIDES if has_source else ["target"], values["data"])


def _has_field(value: Any) -> bool:
    texts = value if isinstance(value, list) else [value]
    return any(isinstance(text, str) and _FIELD.search(text) for text in texts)


def _fill(option: str, value: Any, source: str | None, target: str) -> Any:
    """Fill in the fields of an option's value. {lang} is the language of the option's side."""
    if isinstance(value, list):
        return [_fill(option, text, source, target) for text in value]
    fields = {"source_lang": source or "", "target_lang": target}
    fields["pair"] = "-".join(sorted(filter(None, [source, target])))
    fields["lang"] = fields[f"{_SIDE_OF_OPTION[option]}_lang"]
    return _FIELD.sub(lambda found: fields[found[1]], value)


def _with_reverses(group: list[CorpusSpec], listed: set[Any]) -> Iterator[CorpusSpec]:
    """Follow each direction by its reverse, unless that is there already.

    It is if the declaration has that direction, or if the split lists that text reversed.
    """
    directions = {(corpus.source_lang, corpus.target_lang) for corpus in group}
    for corpus in group:
        yield corpus
        reverse = _reverse(corpus)
        is_own = corpus.source_lang == corpus.target_lang  # as in paraphrasing
        is_listed = (reverse.source_lang, reverse.target_lang) in directions
        if is_own or not (is_listed or _identity(reverse) in listed):
            yield reverse


def _reverse(corpus: CorpusSpec) -> CorpusSpec:
    if corpus.source_lang is None or corpus.split == "predict":
        raise SeqdmError(
            f"both_directions needs a source and a target, and the {corpus.split} corpus has only "
            "one of them. Remove it there, and list the languages that are wanted."
        )
    if corpus.rejected:
        raise SeqdmError("The reverse of a corpus has no `rejected`. Remove both_directions there.")
    swapped = {
        option.format(side): getattr(corpus, option.format(other))
        for side, other in zip(SIDES, reversed(SIDES), strict=True)
        for option in (*_OF_A_SIDE, "{}_lang")
    }
    direction = f"{corpus.target_lang}-{corpus.source_lang}"
    return replace(corpus, **swapped, direction=direction, references=None, is_reverse=True)


def _identity(corpus: CorpusSpec) -> tuple[Any, ...]:
    data = corpus.data if isinstance(corpus.data, str | None) else id(corpus.data)
    langs = corpus.source_lang, corpus.target_lang
    given = corpus.source_column, corpus.target_column
    columns = [
        lang if column is None else column for lang, column in zip(langs, given, strict=True)
    ]
    return data, corpus.source, corpus.target, *langs, *columns, corpus.join, corpus.context


def _given_name(corpus: CorpusSpec, name: str | None, directions: int) -> str | None:
    """A name that stands for several directions is followed by each, unless it has fields."""
    if _has_field(name):
        return _fill("name", name, corpus.source_lang, corpus.target_lang)
    return f"{name}.{corpus.direction}" if name and directions > 1 else name


def _unique_names(corpora: list[CorpusSpec], given: list[str | None]) -> Iterator[str]:
    """A corpus without a given name is named by its direction, with a number if that is taken."""
    seen, taken = Counter[str](), set(given)
    for corpus, own in zip(corpora, given, strict=True):
        name = own or corpus.direction
        seen[name] += 1
        if seen[name] > 1 and own:
            raise SeqdmError(f"Two {corpus.split} corpora are named {name!r}. Rename one.")
        while seen[name] > 1 and f"{name}-{seen[name]}" in taken:
            seen[name] += 1
        yield f"{name}-{seen[name]}" if seen[name] > 1 else name


_OF_ONE_CORPUS = {"data", "source", "target", "lang", "messages", "name"}
# Monolingual text may have these too, but a default is meant for the pairs beside it.
_OF_A_PAIRS_TABLE = ("target_column", "extra_columns")
# The fields that have a meaning in some splits only.
_SPLITS_OF_FIELD = {
    "weight": ["train"],
    "bad_rows": ["train"],
    "augment": ["train"],
    "references": ["val", "test"],
    "rejected": ["train", "val", "test"],
    "both_directions": ["train", "val", "test"],
    "extra_columns": ["train", "val", "test"],
}


def check_defaults(defaults: dict[str, Any]) -> None:
    check_names("corpus_defaults", defaults, [field.name for field in fields(Corpus)])
    if own := sorted(defaults.keys() & _OF_ONE_CORPUS):
        raise SeqdmError(f"Move `{own[0]}` from corpus_defaults to the corpus that it is for.")


def with_defaults(corpus: Corpus, defaults: dict[str, Any], split: str) -> Corpus:
    of_other_kind: tuple[str, ...] = FOR_MONOLINGUAL
    if corpus.lang:
        of_other_kind = (*FOR_PAIRS, *_OF_A_PAIRS_TABLE)
    elif corpus.messages:
        of_other_kind += NOT_FOR_MESSAGES
    meant = {
        name: value
        for name, value in defaults.items()
        if name not in of_other_kind and split in _SPLITS_OF_FIELD.get(name, [split])
    }
    return Corpus(**meant | corpus.own_values(meant))


def check_fits_each(declaration: Corpus, directions: list[CorpusSpec]) -> None:
    languages_of: dict[str, set[str]] = {}
    for corpus in directions:
        for name in corpus.further_targets.values():
            languages_of.setdefault(name, set()).add(corpus.target_lang)
    for name, langs in languages_of.items():
        if len(langs) > 1:
            raise SeqdmError(
                f"The translations in {name!r} would serve {len(langs)} target languages. Put "
                "{target_lang} into the name, or list each direction by itself."
            )
    for option in ("tag", "target_tag", "prompt", "system"):
        for text in as_list(getattr(declaration, option)):
            _warn_of_language(option, text, directions)


def _warn_of_language(option: str, text: str, directions: list[CorpusSpec]) -> None:
    """A tag may name a language by its code, as `<2en>` does. In a prompt, `it` is a word."""
    words = set(re.findall(r"[^\W\d]+", re.sub(r"\{\w+\}", " ", text)))
    used = [{getattr(one, f"{side}_lang") for one in directions} - {None} for side in SIDES]
    constant = {lang for langs in used if len(langs) == 1 for lang in langs}
    for lang in sorted(set().union(*used) - constant):
        has_name = code_of(lang) and english_name(lang) in words
        if has_name or (option.endswith("tag") and lang in words):
            warnings.warn(
                f"The {option} {text!r:.200} names the language {lang}, and is given to all "
                f"{len(directions):,} directions of its {directions[0].split} corpus. Use a field, "
                "such as {target_lang} or {target_language}.",
                stacklevel=2,
            )
            return
