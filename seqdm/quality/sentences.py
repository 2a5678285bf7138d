"""Tell sentences apart whatever their case, spacing, punctuation or Unicode form.

Folding a text is slow. So a corpus is searched by *sums*: each letter has a random weight, and two
texts that fold alike have the same sum of weights. A token's sum is worked out once.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
import xxhash

from seqdm.characters import SYLLABIC
from seqdm.hashing import scramble
from seqdm.tokenizer.encoders.encoder import Encoder

STOCK_LETTERS = 20  # a sentence with no more is a stock phrase, which any two texts may share
# It is added to the sum of a token that does not tell its letters, and is above any sum of those.
UNCLEAR = 1 << 48
# All but letters, marks and digits. Also the accents that capitals may lose or gain, apostrophes
# that count as letters, Arabic's stretching stroke and the selectors of a glyph's variant.
_IGNORED = regex.compile(r"[^\p{L}\p{M}\p{N}]|[\u0300-\u036f\u02b9-\u02bf\u0640\ufe00-\ufe0f]")
_SYLLABLE = regex.compile(f"[{SYLLABIC}]")


class _Foldings(dict[int, str]):
    """What each character becomes. It fills itself as `str.translate` asks it."""

    def __missing__(self, point: int) -> str:
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(point)).casefold())
        self[point] = _IGNORED.sub("", parts.replace("\u0131", "i"))  # Turkish's dotless i
        return self[point]


_FOLDINGS = _Foldings()
_WEIGHTS = np.full(0x110000, -1, np.int32)  # of each character that has been met


def folded(text: str) -> str:
    """Its letters and digits alone, in small letters and without accents."""
    return unicodedata.normalize("NFKD", text).translate(_FOLDINGS)


def is_stock_phrase(letters: str) -> bool:
    """Whether a folded text is short. A Chinese or Japanese character counts as two letters."""
    is_short = len(letters) <= STOCK_LETTERS
    return is_short and len(letters) + len(_SYLLABLE.findall(letters)) <= STOCK_LETTERS


def sentence_key(letters: str) -> int:
    """A number that stands for a folded text."""
    return xxhash.xxh3_64_intdigest(letters.encode()) >> 1


def sums_of_texts(texts: Sequence[str]) -> np.ndarray:
    # Each text ends with a character without weight, since reduceat cannot sum nothing.
    points = np.frombuffer("\n".join([*texts, ""]).encode("utf-32-le"), np.uint32)
    weights = _WEIGHTS.take(points)
    if len(new := np.unique(points[weights < 0])):
        _WEIGHTS[new] = list(map(_weight, new.tolist()))
        weights = _WEIGHTS.take(points)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    return np.add.reduceat(weights, sizes.cumsum() - sizes, dtype=np.int64)


def sums_of_tokens(encoder: Encoder, unk_id: int | None) -> np.ndarray:
    """Each id's sum. Unk is UNCLEAR, and so is a token that holds a part of a character."""
    texts = encoder.decode([[number] for number in range(encoder.size)])
    sums = sums_of_texts(texts)
    sums[[at for at, text in enumerate(texts) if "\ufffd" in text or at == unk_id]] = UNCLEAR
    return sums


def _weight(point: int) -> int:
    letters = np.array(list(map(ord, _FOLDINGS[point])))
    return int((scramble(letters) >> np.uint64(38)).sum())
