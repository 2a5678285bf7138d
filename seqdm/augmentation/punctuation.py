"""Take the final punctuation off a text, in any script."""

import unicodedata
from typing import NamedTuple

import regex

# Unicode's sentence ends, less the Burmese comma, and with the ellipsis and Tibetan's stops.
_MARKS = r"[\p{Sentence_Terminal}…\u0f0d\u0f0e\u037e--\u104a]"
# As these languages are typed: the Greek question mark, the Armenian stop and the Ethiopic one.
_TYPED = {"el": ";", "hy": ":", "am": "::|፡፡", "ti": "::|፡፡"}
_OPENING = {"?": "¿", "!": "¡"}
# The search runs backwards, so that it ends at the first character that is no mark.
_ENDINGS = {
    language: regex.compile(rf"(?rV1)\s*(?:{marks})+\s*")
    for language, marks in {"": _MARKS, **{at: f"{_MARKS}|{_TYPED[at]}" for at in _TYPED}}.items()
}


class Unended(NamedTuple):
    text: str
    kinds: frozenset[str]  # of the marks that it lost: ".", "?" or "!"


def without_end(text: str, language: str) -> Unended:
    """A text that is nothing but punctuation loses none."""
    ending = _ENDINGS.get(language, _ENDINGS[""]).match(text)
    if ending is None or not ending.start():
        return Unended(text, frozenset())
    rest, kinds = text[: ending.start()], frozenset(map(_kind, ending[0].strip()))
    for kind in kinds & _OPENING.keys():
        before, opening, after = rest.rpartition(_OPENING[kind])
        if opening and kind not in after:
            rest = before + after
    return Unended(rest, kinds)


def _kind(mark: str) -> str:
    name = unicodedata.name(mark, "")
    if "QUESTION" in name or mark == ";":
        return "?"
    return "!" if "EXCLAMATION" in name else "."
