"""Tell the special tokens that a transform has added, which count, from those of the corpus."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus.options import SIDES
from seqdm.corpus.prompts import shared_length
from seqdm.tokenization.encoders.encoder import Encoder
from seqdm.tokenization.vocabulary import Vocabulary

Pair = tuple[str, str]
# It stands for an added token while noise is applied. Being no letter, it is never changed.
_PLACEHOLDER = "\uf8f3"


class AddedTokens(NamedTuple):
    texts_without: Pair  # with a placeholder for each added token
    tokens: tuple[list[str], list[str]]  # for each side, what its placeholders stand for

    def put_back(self, pair: Pair) -> Pair:
        source, target = map(_filled, pair, self.tokens)
        return source, target


def added_by_transform(
    before: list[Pair], after: list[Pair], vocabulary: Vocabulary
) -> dict[int, AddedTokens]:
    """By the pair's number, for each pair in which a special token is spelled out afterwards."""
    encoders = [vocabulary.encoder(side) for side in SIDES]
    sides = (pa.array(texts, pa.large_string()) for texts in zip(*after, strict=True))
    rows = np.union1d(*map(Encoder.rows_with_specials, encoders, sides))
    return {at: _added(before[at], after[at], encoders) for at in rows.tolist()}


def _added(before: Pair, after: Pair, encoders: list[Encoder]) -> AddedTokens:
    """Find the tokens that were added. Those from before, told by their surroundings, stay text."""
    patterns = [encoder.special_pattern for encoder in encoders]
    old = [found for at, text in enumerate(before) for found in patterns[at].finditer(text)]
    new = [(at, found) for at, text in enumerate(after) for found in patterns[at].finditer(text)]
    left, added = Counter(found[0] for found in old), set()
    for at, found in sorted(new, key=lambda item: -_likeness(item[1], old)):
        left[found[0]] -= 1
        if left[found[0]] < 0:
            added.add((at, found.start()))
    sides = [
        _set_aside(text, {start for side, start in added if side == at}, encoders[at])
        for at, text in enumerate(after)
    ]
    return AddedTokens((sides[0][0], sides[1][0]), (sides[0][1], sides[1][1]))


def _likeness(token: re.Match[str], others: list[re.Match[str]]) -> int:
    """The most characters around it that also stand around the same token among `others`."""

    def around(found: re.Match[str]) -> tuple[str, str]:
        return found.string[: found.start()][::-1], found.string[found.end() :]

    same = (other for other in others if other[0] == token[0])
    return max((sum(map(shared_length, around(token), around(one))) for one in same), default=0)


def _set_aside(text: str, starts: set[int], encoder: Encoder) -> tuple[str, list[str]]:
    """Put placeholders for the tokens at these places, and list them as control tokens."""
    pieces, tokens, end = [], [], 0
    for found in re.finditer(f"{encoder.special_pattern.pattern}|{_PLACEHOLDER}", text):
        if found.start() in starts or found[0] == _PLACEHOLDER:
            pieces.append(text[end : found.start()])
            tokens.append(encoder.with_control_tokens(found[0]))
            end = found.end()
    return _PLACEHOLDER.join([*pieces, text[end:]]), tokens


def _filled(text: str, tokens: list[str]) -> str:
    first, *pieces = text.split(_PLACEHOLDER)
    return first + "".join(token + piece for token, piece in zip(tokens, pieces, strict=True))
