"""Choose the pairs that `val_share` takes out of training, before the tokenizer sees them.

Pairs that have a sentence in common form a *group*, through all corpora and languages, and a group
is held out whole. Sentences are compared as for leaks, so case, spacing and punctuation do not
count. Each corpus takes groups in a seeded order until it has given its share.
"""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqdm.corpus.chunk import is_blank
from seqdm.corpus.opening import origins_of
from seqdm.corpus.raw import RawCorpus
from seqdm.errors import SeqdmError
from seqdm.hashing import digest_array, scramble
from seqdm.options.spec import MESSAGES, CorpusSpec
from seqdm.quality.leaks import sentence_keys
from seqdm.storage.cache import Cache, write_durably
from seqdm.storage.keys import held_out_key

# A sentence in more than this many times the usual number of pairs is boilerplate, or a label.
MAX_REPEATS = 10
_LARGEST_GROUP = 0.05  # so is one in more than this share of a corpus's pairs


class _Column(NamedTuple):
    """What the draw needs of each row of one text."""

    keys: np.ndarray  # of its sentence, or of its document
    is_short: np.ndarray  # whether it is a stock phrase
    usable: np.ndarray


def can_hold_out(train: list[RawCorpus], share: float, seed: int, cache: Cache) -> bool:
    """Return True if the draw is in the cache, or can be made and stored."""
    can_draw = cache.writable and all(raw.readers for raw in train)
    return can_draw or bool(cache.find("held_out", _key(train, share, seed)))


def hold_out(train: list[RawCorpus], share: float, seed: int, cache: Cache) -> list[np.ndarray]:
    """Return each corpus's held-out rows, which are none if it has `hold_out=False`."""

    def build(folder: Path) -> dict[str, Any]:
        drawn = iter(_draw([raw for raw in train if raw.spec.hold_out], share, seed))
        rows = [next(drawn) if raw.spec.hold_out else np.zeros(0, np.int64) for raw in train]
        write_durably(folder / "rows", np.concatenate(rows).astype("<i8").tobytes())
        return {"about": f"held out of {train[0].names[0]}", "counts": list(map(len, rows))}

    entry = cache.entry("held_out", _key(train, share, seed), build)
    rows = np.fromfile(entry.folder / "rows", "<i8")
    return np.split(rows, np.cumsum(entry.manifest["counts"])[:-1])


def _key(train: list[RawCorpus], share: float, seed: int) -> list[Any]:
    return held_out_key([(raw.digest, raw.spec.hold_out) for raw in train], share, seed)


def _draw(train: list[RawCorpus], share: float, seed: int) -> list[np.ndarray]:
    texts: dict[str, dict[str, _Column] | None] = {}
    tables = [_columns_of(raw, texts) for raw in train]
    usable = [np.logical_and.reduce([column.usable for column in table]) for table in tables]
    for raw, mask in zip(train, usable, strict=True):
        if not mask.any():
            raise SeqdmError(
                f"{raw.names[0]} holds only empty pairs. Check the files and the column names."
            )

    by_sentence = [index for index, raw in enumerate(train) if not raw.spec.documents]
    groups = dict(zip(by_sentence, _groups([tables[index] for index in by_sentence]), strict=True))
    chosen = [np.zeros(0, np.uint64)]
    for index in by_sentence:
        candidates = _first_groups(groups[index][usable[index]], share, seed)
        if not len(candidates):  # its sources are a few labels, so only whole pairs can be drawn
            groups[index] = scramble(tables[index][0].keys) ^ tables[index][-1].keys
            candidates = _first_groups(groups[index][usable[index]], share, seed, any_size=True)
        chosen.append(candidates)
    held = np.unique(np.concatenate(chosen))
    drawn = [
        whole_documents(tables[index][0].keys, usable[index], raw.spec, share, seed)
        if raw.spec.documents
        else np.flatnonzero(usable[index] & np.isin(groups[index], held))
        for index, raw in enumerate(train)
    ]
    for raw, rows, mask in zip(train, drawn, usable, strict=True):
        if len(rows) == np.count_nonzero(mask):
            raise SeqdmError(
                f"val_share={share} holds out every pair of {raw.names[0]}. None is left. Lower "
                "val_share, or give that corpus hold_out=False."
            )
    return drawn


def _columns_of(raw: RawCorpus, texts: dict[str, dict[str, _Column] | None]) -> list[_Column]:
    """Return a corpus's columns. `texts` has those read so far, as directions may share them."""
    origins = list(origins_of(raw).values())
    for origin, _ in origins:
        if origin.digest not in texts:
            texts[origin.digest] = _read(origin, may_skip_rows=origin is raw)
    read = [(texts[origin.digest], side) for origin, side in origins]
    columns = [table[side] for table, side in read if table is not None]
    if len(columns) < len(origins) or len(columns[0].keys) != len(columns[-1].keys):
        # The languages' rows do not line up by themselves, so they are read side by side.
        return list((_read(raw, may_skip_rows=True) or {}).values())
    return columns


def _read(raw: RawCorpus, *, may_skip_rows: bool) -> dict[str, _Column] | None:
    """Return each side's column, or None if the reader skips rows and may not."""
    spec = raw.spec
    parts: dict[str, list[_Column]] = {side: [] for side in spec.langs}
    for chunk in raw.chunks():
        if chunk.skipped and not may_skip_rows:
            return None
        is_empty = [is_blank(chunk.columns[key]) for key in (*spec.langs, *spec.rejected_column)]
        usable = ~np.any(is_empty, axis=0)
        for side in spec.langs:
            if spec.documents and chunk.documents is not None:
                keys, is_short = chunk.documents, np.zeros(len(chunk), bool)
            else:  # many conversations end alike, so one is told by all its turns
                keys, is_short = sentence_keys(chunk.columns[MESSAGES if spec.messages else side])
            parts[side].append(_Column(keys, is_short, usable))
    return {
        side: _Column(*map(np.concatenate, zip(*columns, strict=True)))
        for side, columns in parts.items()
    }


def _groups(tables: list[list[_Column]]) -> list[np.ndarray]:
    """Return the group of each row of each corpus: the least key among the group's sentences."""
    linked, links = UnionFind(), [np.zeros((2, 0), np.uint64)]
    for table in tables:
        source, target = table[0], table[-1]
        # Of directions that share their texts, enough to link all the texts will do.
        if linked.join([digest_array(source.keys), digest_array(target.keys)]):
            _, places, counts = np.unique(target.keys, return_inverse=True, return_counts=True)
            is_common = _is_boilerplate(counts)[places] | (target.is_short & (counts > 1)[places])
            rows = source.usable & target.usable & ~is_common
            links.append(np.stack([source.keys[rows], target.keys[rows]]))
    sentences, ends = np.unique(np.concatenate(links, axis=1), return_inverse=True)
    if not len(sentences):
        return [table[0].keys for table in tables]
    sources, targets = ends.reshape(2, -1)
    least = sentences[_components(sources, targets, len(sentences))]

    groups = []
    for keys in (table[0].keys for table in tables):
        places = np.minimum(np.searchsorted(sentences, keys), len(sentences) - 1)
        groups.append(np.where(sentences[places] == keys, least[places], keys))
    return groups


def _components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Return for each node of a graph the least node that these edges connect it to."""
    roots = np.arange(count)
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(further := roots[roots], roots):
            roots = further
        apart = roots[first] != roots[second]
        first, second = roots[first[apart]], roots[second[apart]]
    return roots


def _is_boilerplate(counts: np.ndarray) -> np.ndarray:
    """Return True for each count of pairs that is far above the usual, or much of its corpus.

    The share that is held out must not count here, or a smaller one would be no part of a larger.
    """
    largest = max(_LARGEST_GROUP * counts.sum(), MAX_REPEATS)
    return counts > min(MAX_REPEATS * np.median(counts), largest)


def _first_groups(
    groups: np.ndarray, share: float, seed: int, *, any_size: bool = False
) -> np.ndarray:
    """Return the groups that come first in the seeded order, until they hold the share of rows."""
    distinct, counts = np.unique(groups, return_counts=True)
    if not any_size:
        is_candidate = ~_is_boilerplate(counts)
        distinct, counts = distinct[is_candidate], counts[is_candidate]
    order = scramble(distinct, seed).argsort()
    wanted = max(1, round(share * len(groups)))
    return distinct[order[: np.searchsorted(counts[order].cumsum(), wanted) + 1]]


def whole_documents(
    documents: np.ndarray, usable: np.ndarray, spec: CorpusSpec, share: float, seed: int
) -> np.ndarray:
    """Return the rows of a share of the documents. Corpora with the same ids choose alike."""
    distinct = np.unique(documents[usable])
    if len(distinct) == 1:
        raise SeqdmError(
            f"val_share holds out whole documents, and {spec.documents} names only one for the "
            f"corpus {spec.name}. Give the module `val`, or remove `documents`."
        )
    count = min(max(1, round(share * len(distinct))), len(distinct) - 1)
    chosen = distinct[scramble(distinct, seed).argsort()[:count]]
    return np.flatnonzero(usable & np.isin(documents, chosen))


class UnionFind:
    """Disjoint sets of texts."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, text: Hashable) -> Hashable:
        """Return the text that stands for all that are linked to this one."""
        while text in self._parents:
            text = self._parents[text]
        return text

    def join(self, texts: Iterable[Hashable]) -> bool:
        """Link the texts, and return True if any two of them were not linked before."""
        first, *others = dict.fromkeys(map(self.root, texts))
        self._parents.update(dict.fromkeys(others, first))
        return bool(others)
