"""Change a pair's raw text, by the user's transform and then by noise, and encode it again."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.augment.change import TRANSFORM, corpus_runs
from seqdm.augment.noise import Noise
from seqdm.batch.rows import Rows
from seqdm.characters import PLACEHOLDER, hide_parts, restore_parts
from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.prompt import Columns
from seqdm.encode.template import Template
from seqdm.errors import SeqdmError
from seqdm.hashing import scramble
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Augmentation
from seqdm.options.prompts import shared_length
from seqdm.options.validation import resolve
from seqdm.ragged import Ragged, stack
from seqdm.tokenizer.encoders.encoder import Encoder

Pair = tuple[str, str]


class Rewriting:
    """The Change that applies `transform`, `casing`, `drop_end_punctuation` and `typos`."""

    def __init__(self, options: Augmentation, corpora: list[EncodedCorpus]) -> None:
        self._options, self._corpora = options, corpora

    def apply(self, rows: Rows, seeds: np.ndarray) -> Rows:
        # Corpora with one prompt format are encoded together, since each call has a fixed cost.
        groups: dict[Any, list[tuple[np.ndarray, Template, Columns]]] = defaultdict(list)
        for corpus_id, run in corpus_runs(rows):
            corpus = self._corpora[corpus_id]
            is_noisy = Noise(self._options, seeds[run], corpus.spec).touched()
            positions = run.start + np.flatnonzero(is_noisy | (self._transform is not None))
            if len(positions):
                columns = self._rewrite(corpus, rows.indices[positions], seeds[positions])
                template = corpus.template
                groups[template.prompt_format, *columns].append((positions, template, columns))

        encoded = defaultdict(list)
        for group in groups.values():
            group_positions, templates, tables = zip(*group, strict=True)
            joined = {key: pa.concat_arrays([table[key] for table in tables]) for key in tables[0]}
            for side, ids in _encode(templates[0], joined).items():
                encoded[side].append((np.concatenate(group_positions), ids))
        for side, parts in encoded.items():
            side_positions, side_ids = zip(*parts, strict=True)
            rows = rows.with_rows(np.concatenate(side_positions), {side: stack(side_ids)})
        return rows

    @cached_property
    def _transform(self) -> Callable[..., Any] | None:
        transform = self._options.transform
        return None if transform is None else resolve(transform, "transform")

    def _rewrite(self, corpus: EncodedCorpus, rows: np.ndarray, seeds: np.ndarray) -> Columns:
        """Return the changed sides of these rows of a corpus, and the columns of their prompt."""
        store, noise = corpus.store, Noise(self._options, seeds, corpus.spec)
        encoders = [corpus.template.vocabulary.encoder(side) for side in SIDES]
        sources = store.texts("source", rows) if "source" in store.sides else [""] * len(rows)
        pairs = originals = list(zip(sources, store.texts("target", rows), strict=True))
        with_specials = set()
        if self._transform:
            pairs = _transformed(self._transform, originals, seeds, corpus, rows)
            with_specials = _pairs_with_specials(pairs, encoders)

        for index in with_specials:
            visible, tokens = _hide_added_tokens(originals[index], pairs[index], encoders)
            source, target = map(restore_parts, noise.apply(index, *visible), tokens)
            pairs[index] = source, target
        for index in np.flatnonzero(noise.touched()).tolist():
            if index not in with_specials:
                pairs[index] = noise.apply(index, *pairs[index])

        texts = dict(zip(SIDES, zip(*pairs, strict=True), strict=True))
        sides = Chunk.of_texts({side: texts[side] for side in store.sides}).columns
        prompt_columns = store.text_columns(corpus.spec.prompt_columns, rows)
        return sides | corpus.prompt_choices(rows) | prompt_columns


def _transformed(
    transform: Callable[..., Any],
    pairs: list[Pair],
    seeds: np.ndarray,
    corpus: EncodedCorpus,
    rows: np.ndarray,
) -> list[Pair]:
    """Return what the user's transform makes of each pair. An error names the pair's line."""
    results = []
    for row, seed, pair in zip(rows, scramble(seeds, TRANSFORM).tolist(), pairs, strict=True):
        try:
            result = transform(*pair, random.Random(seed))
            if isinstance(result, str) or len(result) != 2:
                raise TypeError(f"it gave {result!r:.80} and not (source, target)")
            "".join(result).encode()  # which fails unless both are strings of valid Unicode
        except Exception as error:
            raise SeqdmError(
                f"Augmentation's transform fails on {corpus.place(row)}: {error!r}. It must "
                "give two strings for any pair."
            ) from error
        results.append((result[0], result[1]))
    return results


def _encode(template: Template, columns: Columns) -> dict[str, Ragged]:
    """Return each side's ids. A side whose text has become blank gets none, even with a prompt."""
    sides = template.encode(columns).sides
    for side, ids in sides.items():
        blank = np.flatnonzero(is_blank(columns[side]))
        sides[side] = ids.with_rows(blank, Ragged(ids.values[:0], np.zeros_like(blank)))
    return sides


# A special token that a transform adds becomes its id. One that the corpus spells out stays text.


def _pairs_with_specials(pairs: list[Pair], encoders: list[Encoder]) -> set[int]:
    """Return the indices of the pairs that spell out a special token."""
    indices: set[int] = set()
    for encoder, texts in zip(encoders, zip(*pairs, strict=True), strict=True):
        indices.update(encoder.rows_with_specials(pa.array(texts, pa.large_string())).tolist())
    return indices


def _hide_added_tokens(
    original: Pair, transformed: Pair, encoders: list[Encoder]
) -> tuple[list[str], list[list[str]]]:
    """Hide from noise the special tokens that the transform has added.

    Return each side with placeholders, and the control tokens that are to be restored there.
    """
    added = _find_added_tokens(original, transformed, encoders)
    visible_sides, hidden_sides = [], []
    for side, (text, encoder) in enumerate(zip(transformed, encoders, strict=True)):
        matches = [
            match
            for match in re.finditer(f"{encoder.special_pattern.pattern}|{PLACEHOLDER}", text)
            if (side, match.start()) in added or match[0] == PLACEHOLDER
        ]
        visible, hidden = hide_parts(text, matches)
        visible_sides.append(visible)
        hidden_sides.append(list(map(encoder.with_control_tokens, hidden)))
    return visible_sides, hidden_sides


def _find_added_tokens(
    original: Pair, transformed: Pair, encoders: list[Encoder]
) -> set[tuple[int, int]]:
    """Return the side's number and the start of each special token that the transform has added.

    If a token occurs more often than it did, the old ones are those in the most similar context.
    """
    old, new = [], []
    for side, encoder in enumerate(encoders):
        old += list(encoder.special_pattern.finditer(original[side]))
        new += [(side, match) for match in encoder.special_pattern.finditer(transformed[side])]
    unmatched, added = Counter(match[0] for match in old), set()
    for side, match in sorted(new, key=lambda item: -_shared_context(item[1], old)):
        unmatched[match[0]] -= 1
        if unmatched[match[0]] < 0:
            added.add((side, match.start()))
    return added


def _shared_context(token: re.Match[str], others: list[re.Match[str]]) -> int:
    """Return the most characters around a token that are also around that token among `others`."""

    def context(match: re.Match[str]) -> tuple[str, str]:
        return match.string[: match.start()][::-1], match.string[match.end() :]

    same_tokens = (other for other in others if other[0] == token[0])
    shared = (sum(map(shared_length, context(token), context(other))) for other in same_tokens)
    return max(shared, default=0)
