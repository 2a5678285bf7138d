"""Tell which language a code or a name stands for."""

import re
from functools import lru_cache

import langcodes
from langcodes import Language

from seqdm.errors import SeqdmError

# Some of these happen to be the codes of languages.
_NO_LANGUAGE = {"src", "tgt", "trg", "ref", "und"}
_FILLER = re.compile(r"\(.*\)|(?<![^\W_])(text|sentences?|segment|translation)(?![^\W_])", re.I)


@lru_cache(4096)
def language_of(name: str) -> Language | None:
    """The language that a name stands for: German for `de`, `deu`, `Deutsch` or `text_de`."""
    name = _FILLER.sub("", name[:100]).strip(" \t_-.")
    if not name or name.lower() in _NO_LANGUAGE or name.lower().startswith(("x-", "x_")):
        return None
    if name.isascii() and langcodes.tag_is_valid(name):
        return Language.get(name).prefer_macrolanguage()
    found, words = _find(name), re.split(r"[\W_]+", name)
    # The library also takes a name followed by anything, such as "German shepherd".
    if len(words) > 1 and found == _find(" ".join(words[:-1])):
        return None
    return found and found.prefer_macrolanguage()


def code_of(name: str | None) -> str | None:
    """The language's shortest code, without script or region: `de` for `deu_Latn`."""
    language = language_of(name) if name else None
    return language.language if language else None


def _find(name: str) -> Language | None:
    try:
        return langcodes.find(name)
    except LookupError:
        return None


def same_language(first: str, second: str) -> bool:
    """Whether two names mean one language. A script or region counts only if both have one."""
    one, other = language_of(first), language_of(second)
    if one is None or other is None or one.language != other.language:
        return False
    details = ((one.script, other.script), (one.territory, other.territory))
    return all(ours == theirs for ours, theirs in details if ours and theirs)


def is_common_language(name: str) -> bool:
    """Whether the language has a two-letter code. Many ordinary words are three-letter codes."""
    language = language_of(name)
    return language is not None and len(language.language or "") == 2


def english_name(lang: str) -> str:
    """The language's English name, without script or region: Chinese for `zh-TW`."""
    if (language := language_of(lang)) is None:
        raise SeqdmError(
            f"{lang!r} is no language that has a name. Use its ISO 639 code, or write the name "
            "into Corpus(prompt=...)."
        )
    return language.language_name("en")
