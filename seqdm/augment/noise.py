"""Casing, punctuation and typos. Each draw is a hash of the pair's key, so no order matters."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex

from seqdm.augment import casing
from seqdm.augment.change import CASING, PUNCTUATION, TYPO, TYPO_PLACE
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.raw import RawCorpus
from seqdm.hashing import chances, scramble
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Augmentation
from seqdm.options.languages import code_of
from seqdm.options.spec import CorpusSpec

_CASINGS = [casing.upper, casing.lower, casing.title]


class Noise:
    """The noise that is drawn for some pairs of one corpus, given their keys."""

    def __init__(self, options: Augmentation, keys: np.ndarray, corpus: CorpusSpec) -> None:
        self._casing = np.searchsorted(np.cumsum(options.casing), chances(keys, CASING), "right")
        self._unended = chances(keys, PUNCTUATION) < options.drop_end_punctuation
        self._mistyped = chances(keys, TYPO) < options.typos
        self._places = scramble(keys, TYPO_PLACE)
        self._languages = [code_of(lang) or "" for lang in (corpus.source_lang, corpus.target_lang)]

    def touched(self) -> np.ndarray:
        return (self._casing < len(_CASINGS)) | self._unended | self._mistyped

    def apply(self, at: int, source: str, target: str) -> tuple[str, str]:
        """Change pair number `at`. One-sided text has an empty source."""
        (source, in_source), (target, in_target) = map(set_aside, (source, target))
        if self._unended[at]:
            source, target = self._without_ends(source, target)
        if self._mistyped[at]:
            source = with_typo(source, int(self._places[at]))
        if self._casing[at] < len(_CASINGS):
            source, target = self._cased(source, target, _CASINGS[self._casing[at]])
        return put_back(source, in_source), put_back(target, in_target)

    def _without_ends(self, source: str, target: str) -> tuple[str, str]:
        """Both sides lose their marks, if those are of the same kind."""
        first, second = map(without_end, (source, target), self._languages)
        agree = first.kinds == second.kinds or not source
        return (first.text, second.text) if agree else (source, target)

    def _cased(self, source: str, target: str, case: Callable[[str, str], str]) -> tuple[str, str]:
        """A target changes only with its source, which is all that could tell a model to."""
        new_source, new_target = (
            case(text, language) if casing.has_case(text) else text
            for text, language in zip((source, target), self._languages, strict=True)
        )
        return (source, target) if source and new_source == source else (new_source, new_target)


def with_typo(text: str, draw: int) -> str:
    """A letter is left out, doubled, swapped with the next, or replaced by another of the text."""
    draw, kind = divmod(draw, 4)
    draw, start = divmod(draw, len(text) or 1)
    places = (at % len(text) for at in range(start, start + len(text)))
    if (at := next((at for at in places if text[at].isalpha()), None)) is None:
        return text
    letter, following, other = text[at], text[at + 1 : at + 2], text[draw % len(text)]
    if kind == 0 and len(text) > 1:
        return text[:at] + text[at + 1 :]
    if kind == 1 and following.isalpha() and following != letter:
        return text[:at] + following + letter + text[at + 2 :]
    if kind == 2 and other.isalpha() and other != letter:
        return text[:at] + other + text[at + 1 :]
    return text[:at] + letter + text[at:]


def with_cased_copies(text: RawCorpus, options: Augmentation) -> Iterator[Chunk]:
    """The text with cased copies of some pairs, so that a tokenizer learns what it will meet."""
    if not any(options.casing):
        yield from text.chunks()
        return
    only_casing = replace(options, drop_end_punctuation=0.0, typos=0.0)
    for chunk in text.chunks():
        noise = Noise(only_casing, chunk.lines, text.spec)
        rows = np.flatnonzero(noise.touched())
        plain = {side: chunk.columns[side] for side in text.spec.langs}
        sources, targets = (
            plain[side].take(rows).to_pylist() if side in plain else [""] * len(rows)
            for side in SIDES
        )
        pairs = list(map(noise.apply, rows.tolist(), sources, targets))
        cased = Chunk.of_texts(
            {side: [pair[SIDES.index(side)] for pair in pairs] for side in plain}
        )
        both = Chunk.concatenate(
            [Chunk(plain, chunk.lines), Chunk(cased.columns, chunk.lines[rows])]
        )
        # Each copy follows its pair, so that the result does not depend on the chunks.
        yield both.take(np.argsort(np.append(np.arange(len(chunk)), rows), kind="stable"))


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


# It stands for such a part while noise is applied. Being no letter, it is never changed.
_STAND_IN = "\uf8f4"
_REST_OF_URL = r"""[^\s<>"]*[\w/=#]"""
_BRANCH = r"\{(?:[^{}]|\{[^{}]{0,200}\}){0,500}\}"
_KINDS = [
    rf"(?<![a-z0-9+.-])(?:[a-z][a-z0-9+.-]*://|www\.){_REST_OF_URL}",
    rf"(?<![\w.-])[\w-]+(?:\.[\w-]+)*\.[a-z]{{2,}}/{_REST_OF_URL}",  # a URL without its scheme
    r"(?<![\w.+-])[\w.+-]*@\w[\w-]*(?:\.[\w-]+)*",  # an address, or a handle
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?l{0,2}[sdifuxXegcr@](?![^\W\d])",  # printf's
    rf"\{{\s*\w+\s*,\s*(?:plural|select\w*)\s*,(?:[^{{}}]|{_BRANCH}){{0,2000}}\}}",  # ICU's choices
    r"(?<![^\s(\"']):[A-Za-z_]\w+|\[\[[^\[\]]{1,80}\]\]|\$\(\w+\)",  # :name, [[name]], $(name)
    r"(?<![^\s(\"'])(?:[~.]{0,2}(?:/[\w.-]*\w){2,}|[A-Za-z]:(?:\\[\w.-]*\w)+)",  # a file's path
    r"%[A-Za-z_]\w*%|(?<!\w)\$[A-Za-z_]\w*|[$%]?\{\{?[^{}]{0,80}\}\}?",  # other placeholders
    r"</?[A-Za-z|][^<>]{0,500}>|&#?\w{2,30};|\\[nrt]|`[^`\s][^`]{0,200}`",  # markup and code
    _STAND_IN,
]
_VERBATIM = re.compile("|".join(_KINDS))
_HINT = re.compile(rf"[/@%${{<&\\`{_STAND_IN}]|www\.|:\w|\[\[")  # which is far quicker to look for


def set_aside(text: str) -> tuple[str, list[str]]:
    """The text with a stand-in for each verbatim part, and those parts."""
    if not _HINT.search(text):
        return text, []
    return _VERBATIM.sub(_STAND_IN, text), _VERBATIM.findall(text)


def put_back(text: str, parts: list[str]) -> str:
    first, *pieces = text.split(_STAND_IN)
    return first + "".join(part + piece for part, piece in zip(parts, pieces, strict=True))
