"""Casing, punctuation and typos. Each draw is a hash of the pair's key, so no order matters."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from seqdm.augmentation import casing, verbatim
from seqdm.augmentation.change import CASING, PUNCTUATION, TYPO, TYPO_PLACE
from seqdm.augmentation.options import Augmentation
from seqdm.augmentation.punctuation import without_end
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.languages import code_of
from seqdm.corpus.options import SIDES
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.corpus.text import Text
from seqdm.hashing import chances, scramble

_CASINGS = [casing.upper, casing.lower, casing.title]


class Noise:
    """The noise that is drawn for some pairs of one corpus, given their keys."""

    def __init__(self, options: Augmentation, keys: np.ndarray, corpus: SplitCorpus) -> None:
        self._casing = np.searchsorted(np.cumsum(options.casing), chances(keys, CASING), "right")
        self._unended = chances(keys, PUNCTUATION) < options.drop_end_punctuation
        self._mistyped = chances(keys, TYPO) < options.typos
        self._places = scramble(keys, TYPO_PLACE)
        self._languages = [code_of(lang) or "" for lang in (corpus.source_lang, corpus.target_lang)]

    def touched(self) -> np.ndarray:
        return (self._casing < len(_CASINGS)) | self._unended | self._mistyped

    def apply(self, at: int, source: str, target: str) -> tuple[str, str]:
        """Change pair number `at`. One-sided text has an empty source."""
        (source, in_source), (target, in_target) = map(verbatim.set_aside, (source, target))
        if self._unended[at]:
            source, target = self._without_ends(source, target)
        if self._mistyped[at]:
            source = with_typo(source, int(self._places[at]))
        if self._casing[at] < len(_CASINGS):
            source, target = self._cased(source, target, _CASINGS[self._casing[at]])
        return verbatim.put_back(source, in_source), verbatim.put_back(target, in_target)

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


def with_cased_copies(text: Text, options: Augmentation) -> Iterator[Chunk]:
    """The text with cased copies of some pairs, so that a tokenizer learns what it will meet."""
    only_casing = replace(options, drop_end_punctuation=0.0, typos=0.0)
    for chunk in text.chunks():
        noise = Noise(only_casing, chunk.lines, text.corpus)
        rows = np.flatnonzero(noise.touched())
        plain = {side: chunk.columns[side] for side in text.corpus.langs}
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
