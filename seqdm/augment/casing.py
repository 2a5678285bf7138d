"""Each language's own capitals and small letters, as Unicode and ICU define them.

Python's string methods know no language, and ICU itself needs a compiler to install.
"""

import re
import unicodedata

import regex

_TURKIC = ("tr", "az", "crh", "gag")  # these pair i with İ, and a dotless i with I
_DOTLESS_I, _DOT, _ACUTE, _DIAERESIS = "\u0131", "\u0307", "\u0301", "\u0308"
_WORD_START = re.compile(r"(?<!\S)\w")
_CASED, _CASELESS = regex.compile(r"\p{Cased}"), regex.compile(r"(?!\p{Cased})\p{L}")

_GREEK_LETTER = regex.compile(r"(\p{Greek})(\p{Mn}*)")
_GREEK_ACCENTS = "\u0300\u0301\u0342"
_GREEK_DROPPED = str.maketrans("", "", _GREEK_ACCENTS + "\u0313\u0314")  # with the breathings
# An accent on a first vowel shows that the second is spoken apart. In capitals, two dots do.
_GREEK_HIATUS = regex.compile(
    rf"([αεηιουω][\u0313\u0314]?[{_GREEK_ACCENTS}][ιυ])(?!{_DIAERESIS})",  # noqa: RUF001
    regex.I,
)
_GREEK_OR = regex.compile(rf"(?<![\p{{L}}\p{{M}}])[ηΗ][{_GREEK_ACCENTS}](?![\p{{L}}\p{{M}}])")


def has_case(text: str) -> bool:
    """Whether most of its letters have case. A Latin name in Arabic text is not enough."""
    return text.isascii() or len(_CASED.findall(text)) > len(_CASELESS.findall(text))


def upper(text: str, language: str) -> str:
    if language in _TURKIC:
        text = text.replace("i", "İ")
    elif language == "el":
        return _greek_upper(text)
    elif language == "hy":
        text = text.replace("և", "եվ")
    elif language == "lt":  # an accented i keeps its dot as a mark, which a capital has no use for
        text = re.sub(f"(?<=[ijį]){_DOT}", "", text)
    return text.upper()


def lower(text: str, language: str) -> str:
    if language in _TURKIC:
        text = text.replace(f"I{_DOT}", "i").replace("İ", "i").replace("I", _DOTLESS_I)
    return text.lower()


def title(text: str, language: str) -> str:
    """Each word begins with a capital, and its other letters stay."""
    if language == "nl":
        text = re.sub(r"(?<!\S)[iI]j", "IJ", text)
    elif language == "hy":
        text = re.sub(r"(?<!\S)և", "եվ", text)
    elif language in _TURKIC:
        text = re.sub(r"(?<!\S)i", "İ", text)
    return _WORD_START.sub(lambda found: found[0].title(), text)


def _greek_upper(text: str) -> str:
    """Capitals have no accents, except in the word for "or"."""
    text = _GREEK_HIATUS.sub(rf"\1{_DIAERESIS}", unicodedata.normalize("NFD", text))
    pieces = (
        _GREEK_LETTER.sub(lambda found: found[1] + found[2].translate(_GREEK_DROPPED), piece)
        for piece in _GREEK_OR.split(text)
    )
    return unicodedata.normalize("NFC", f"η{_ACUTE}".join(pieces).upper())
