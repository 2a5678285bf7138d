"""Tell which language a code or a name stands for."""

import re
from functools import lru_cache

import langcodes
from langcodes import Language

from seqdm.errors import SeqdmError

UNDETERMINED = "und"  # ISO 639's code for a language that is not known
# Column names and suffixes that name no language, though some are valid codes.
_NO_LANGUAGE = {"src", "tgt", "trg", "ref", UNDETERMINED}
_FILLER = re.compile(r"\(.*\)|(?<![^\W_])(text|sentences?|segment|translation)(?![^\W_])", re.I)


@lru_cache(4096)
def language_of(name: str) -> Language | None:
    """Return a name's language: German for `de`, `deu`, `Deutsch` or `text_de`."""
    name = _FILLER.sub("", name[:100]).strip(" \t_-.")
    if not name or name.lower() in _NO_LANGUAGE or name.lower().startswith(("x-", "x_")):
        return None
    if name.isascii() and langcodes.tag_is_valid(name):
        return Language.get(name).prefer_macrolanguage()
    language, words = _find(name), re.split(r"[\W_]+", name)
    # The library also takes a name followed by anything, such as "German shepherd".
    if len(words) > 1 and language == _find(" ".join(words[:-1])):
        return None
    return language and language.prefer_macrolanguage()


def code_of(name: str | None) -> str | None:
    """Return the language's shortest code, without script or region: `de` for `deu_Latn`."""
    language = language_of(name) if name else None
    return language.language if language else None


@lru_cache(4096)
def standard_tag(name: str) -> str:
    """Return one tag for all spellings: `de` for `deu_Latn`. A region or another script stays."""
    language = language_of(name)
    return language.simplify_script().to_tag() if language else name


def _find(name: str) -> Language | None:
    try:
        return langcodes.find(name)
    except LookupError:
        return None


def same_language(first: str, second: str) -> bool:
    """Return True if two names mean one language. A script or region counts if both have one."""
    left, right = language_of(first), language_of(second)
    if left is None or right is None or left.language != right.language:
        return False
    details = ((left.script, right.script), (left.territory, right.territory))
    return all(pair[0] == pair[1] for pair in details if all(pair))


def is_common_language(name: str) -> bool:
    """Return True if the language has a two-letter code. Many words are three-letter codes."""
    language = language_of(name)
    return language is not None and len(language.language or "") == 2


def english_name(lang: str) -> str:
    """Return the language's English name, without script or region: Chinese for `zh-TW`."""
    if (language := language_of(lang)) is None:
        raise SeqdmError(
            f"{lang!r} is no language that has a name. Use its ISO 639 code, or write the name "
            "into Corpus(prompt=...)."
        )
    return language.language_name("en")


@lru_cache(4096)
def full_english_name(lang: str) -> str:
    """Return the name with any region and unusual script: Chinese (Traditional) for `zh_Hant`."""
    name, language = english_name(lang), language_of(lang)
    assert language is not None
    if language.territory and lang.isascii() and langcodes.tag_is_valid(lang):
        written = Language.get(lang, normalize=False)
        if not written.territory:  # a code that stands for a region's language, as `prs` for Dari
            return written.language_name("en")
    usual_script = Language.make(language.language).maximize().script
    script = language.script_name("en") if language.script not in (None, usual_script) else ""
    region = language.territory_name("en") if language.territory else ""
    details = ", ".join(filter(None, [script, region]))
    return f"{name} ({details})" if details else name
