"""Change a pair's raw text, by the user's transform and then by noise, and encode it again."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.augment.change import TRANSFORM, Change, by_corpus
from seqdm.augment.noise import Noise
from seqdm.batch.rows import Rows
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.template import Template
from seqdm.encode.wording import Columns
from seqdm.errors import SeqdmError
from seqdm.hashing import scramble
from seqdm.options.corpus import SIDES
from seqdm.options.prompts import shared_length
from seqdm.options.validation import resolve
from seqdm.ragged import Ragged, stack
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.vocabulary import Vocabulary

Pair = tuple[str, str]


class Rewriting(Change):
    @property
    def is_on(self) -> bool:
        return self.options.changes_text

    def apply(self, rows: Rows, keys: np.ndarray) -> Rows:
        # Corpora that are worded alike are encoded together, since each call has a fixed cost.
        groups: dict[Any, list[tuple[np.ndarray, Template, Columns]]] = defaultdict(list)
        for at, run in by_corpus(rows):
            corpus = self.corpora[at]
            noisy = Noise(self.options, keys[run], corpus.spec).touched()
            if len(places := np.flatnonzero(noisy | (self._transform is not None)) + run.start):
                texts = self._texts(corpus, rows.indices[places], keys[places])
                groups[corpus.template.wording, *texts].append((places, corpus.template, texts))
        encoded = defaultdict(list)
        for group in groups.values():
            their_places, templates, columns = zip(*group, strict=True)
            together = {key: pa.concat_arrays([one[key] for one in columns]) for key in columns[0]}
            for side, ids in _encode(templates[0], together).items():
                encoded[side].append((np.concatenate(their_places), ids))
        for side, parts in encoded.items():
            rewritten, new = zip(*parts, strict=True)
            rows = rows.with_rows(np.concatenate(rewritten), {side: stack(new)})
        return rows

    @cached_property
    def _transform(self) -> Callable[..., Any] | None:
        given = self.options.transform
        return None if given is None else resolve(given, "transform")

    def _texts(self, corpus: EncodedCorpus, rows: np.ndarray, keys: np.ndarray) -> Columns:
        """The changed sides of these rows, and the columns of their prompt."""
        store, noise = corpus.store, Noise(self.options, keys, corpus.spec)
        sources = store.texts("source", rows) if "source" in store.sides else [""] * len(rows)
        pairs, added = list(zip(sources, store.texts("target", rows), strict=True)), {}
        if self._transform:
            plain, pairs = pairs, _transformed(self._transform, pairs, keys, corpus, rows)
            added = added_by_transform(plain, pairs, corpus.template.vocabulary)
        for at, tokens in added.items():
            pairs[at] = tokens.put_back(noise.apply(at, *tokens.texts_without))
        for at in np.flatnonzero(noise.touched()).tolist():
            if at not in added:
                pairs[at] = noise.apply(at, *pairs[at])
        texts = dict(zip(("source", "target"), zip(*pairs, strict=True), strict=True))
        sides = Chunk.of_texts({side: texts[side] for side in store.sides}).columns
        sides |= corpus.prompt_choices(rows)
        return sides | store.text_columns(corpus.spec.prompt_columns, rows)


def _transformed(
    transform: Callable[..., Any],
    pairs: list[Pair],
    keys: np.ndarray,
    corpus: EncodedCorpus,
    rows: np.ndarray,
) -> list[Pair]:
    done = []
    for row, key, pair in zip(rows, scramble(keys, TRANSFORM).tolist(), pairs, strict=True):
        try:
            result = transform(*pair, random.Random(key))
            if isinstance(result, str) or len(result) != 2:
                raise TypeError(f"it gave {result!r:.80} and not (source, target)")
            "".join(result).encode()  # which fails unless both are strings of valid Unicode
        except Exception as error:
            raise SeqdmError(
                f"Augmentation's transform fails on {corpus.place(row)}: {error!r}. It must "
                "give two strings for any pair."
            ) from error
        done.append((result[0], result[1]))
    return done


def _encode(template: Template, columns: Columns) -> dict[str, Ragged]:
    """A side whose own text has become blank gets no ids at all, whatever surrounds it."""
    sides = template.encode(columns).sides
    for side, ids in sides.items():
        blank = np.flatnonzero(is_blank(columns[side]))
        sides[side] = ids.with_rows(blank, Ragged(ids.values[:0], np.zeros_like(blank)))
    return sides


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
