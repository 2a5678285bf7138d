"""Casing, punctuation and typos. Each draw is a hash of the pair's key, so no order matters."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from seqdm.augmentation.change import CASING, PUNCTUATION, TYPO, TYPO_PLACE
from seqdm.augmentation.options import Augmentation
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SIDES
from seqdm.corpus.text import Text
from seqdm.hashing import scramble

_WORD_START = re.compile(r"(?<!\S)\w")
_END_PUNCTUATION = ".!?…。！？।؟۔"  # noqa: RUF001
_CASINGS: list[Callable[[str], str]] = [
    str.upper,
    str.lower,
    partial(_WORD_START.sub, lambda found: found[0].title()),
]


def chances(keys: np.ndarray, purpose: int) -> np.ndarray:
    """A number for each key, evenly distributed in [0, 1)."""
    return (scramble(keys, purpose) >> np.uint64(11)) * 2.0**-53


class Noise:
    """The noise that is drawn for some pairs, given their keys."""

    def __init__(self, options: Augmentation, keys: np.ndarray) -> None:
        self._casing = np.searchsorted(np.cumsum(options.casing), chances(keys, CASING), "right")
        self._unended = chances(keys, PUNCTUATION) < options.drop_end_punctuation
        self._mistyped = chances(keys, TYPO) < options.typos
        self._places = scramble(keys, TYPO_PLACE)

    def touched(self) -> np.ndarray:
        return (self._casing < len(_CASINGS)) | self._unended | self._mistyped

    def apply(self, at: int, source: str, target: str) -> tuple[str, str]:
        if self._unended[at]:
            ends = [text.rstrip().rstrip(_END_PUNCTUATION).rstrip() for text in (source, target)]
            sides = zip((source, target), ends, strict=True)
            if all(end and end != text.rstrip() for text, end in sides if text):
                source, target = ends
        if self._mistyped[at]:
            source = with_typo(source, int(self._places[at]))
        if (casing := self._casing[at]) < len(_CASINGS):
            source, target = _CASINGS[casing](source), _CASINGS[casing](target)
        return source, target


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


def with_cased_copies(text: Text, options: Augmentation) -> Text:
    """The text with cased copies of some pairs, so that a tokenizer learns what it will meet."""
    casing = Augmentation(
        upper_case=options.upper_case, lower_case=options.lower_case, title_case=options.title_case
    )

    def read(chunks: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
        for chunk in chunks():
            noise = Noise(casing, chunk.lines)
            rows = np.flatnonzero(noise.touched())
            # Each copy follows its pair, so that the result does not depend on the chunks.
            order = np.argsort(np.concatenate([np.arange(len(chunk)), rows]), kind="stable")
            columns = {}
            for side in chunk.columns.keys() & set(SIDES):
                plain = chunk.columns[side].cast(pa.large_string()).fill_null("")
                some = zip(rows.tolist(), plain.take(rows).to_pylist(), strict=True)
                cased = pa.array([noise.apply(at, "", one)[1] for at, one in some], plain.type)
                columns[side] = pa.concat_arrays([plain, cased]).take(order)
            yield Chunk(columns, np.concatenate([chunk.lines, chunk.lines[rows]])[order])

    return replace(text, readers=[partial(read, reader) for reader in text.readers])
