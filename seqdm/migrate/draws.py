"""How `val_share` chose its pairs up to 0.3: row by row, from the encoded corpora."""

from collections import Counter, defaultdict
from itertools import chain

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import Store
from seqdm.errors import SeqdmError
from seqdm.hashing import scramble
from seqdm.quality.hold_out import MAX_REPEATS, UnionFind, whole_documents
from seqdm.quality.pair_hashes import side_hashes
from seqdm.storage.shared import Arrays, SharedArrays
from seqdm.storage.state import HoldOut


def hold_out_rows(corpora: list[EncodedCorpus], draw: HoldOut) -> list[np.ndarray]:
    """Return each corpus's held-out rows. Up to 0.2, each chose regardless of the others."""
    assert draw.share is not None
    giving = [corpus for corpus in corpora if corpus.spec.hold_out]
    groups = [giving] if draw.across_corpora else [[corpus] for corpus in giving]
    drawn = (rows for group in groups for rows in _choose(group, draw.share, draw.seed))
    return [next(drawn) if corpus.spec.hold_out else np.zeros(0, np.int64) for corpus in corpora]


def _choose(corpora: list[EncodedCorpus], share: float, seed: int) -> list[np.ndarray]:
    """Return a seeded share of each corpus's usable rows. Copies of a pair go with it."""

    def choose() -> Arrays:
        without_documents = [corpus for corpus in corpora if "documents" not in corpus.store]
        rows = iter(_across_corpora(without_documents, share, seed))
        picks = [
            whole_documents(
                corpus.store["documents"], corpus.store["flags"] == 0, corpus.spec, share, seed
            )
            if "documents" in corpus.store
            else next(rows)
            for corpus in corpora
        ]
        return {"rows": np.concatenate(picks), "ends": np.cumsum(list(map(len, picks)))}

    stores = [[corpus.store.checksum, corpus.spec.langs] for corpus in corpora]
    arrays = SharedArrays([stores, share, seed], sum(map(len, corpora))).arrays("held out", choose)
    picks = np.split(arrays["rows"], arrays["ends"][:-1])
    for corpus, rows in zip(corpora, picks, strict=True):
        if not len(rows):
            raise SeqdmError(
                f"{corpus.files[0]} holds only empty pairs. Check the files and the column names."
            )
    return picks


def _across_corpora(corpora: list[EncodedCorpus], share: float, seed: int) -> list[np.ndarray]:
    """Return each corpus's held-out rows. Aligned corpora give the same rows."""
    groups = _aligned_groups(corpora)
    languages = Counter(chain.from_iterable(map(_languages_of, groups)))
    rows: dict[str, np.ndarray] = {}
    for aligned in groups:
        priority = _priority(aligned, languages, seed)
        chosen = np.zeros(len(priority), bool)
        for corpus in aligned:
            chosen |= _lowest_share(priority, corpus.store["flags"] == 0, share)
        for corpus in aligned:
            rows[corpus.name] = np.flatnonzero(chosen & (corpus.store["flags"] == 0))
    return [rows[corpus.name] for corpus in corpora]


def _aligned_groups(corpora: list[EncodedCorpus]) -> list[list[EncodedCorpus]]:
    """Group the corpora that are linked by having a language's whole text in common."""
    links, groups = UnionFind(), defaultdict(list)
    for corpus in corpora:
        links.join(map(corpus.store.text_id, corpus.store.sides))
    for corpus in corpora:
        groups[links.root(corpus.store.text_id("target"))].append(corpus)
    return list(groups.values())


def _languages_of(aligned: list[EncodedCorpus]) -> list[str]:
    return sorted({lang for corpus in aligned for lang in corpus.spec.langs.values()})


def _priority(aligned: list[EncodedCorpus], languages: Counter[str], seed: int) -> np.ndarray:
    """Return a random number for each row of some aligned corpora. The lowest are held out.

    `languages` counts the groups that have each language. If other groups have one of this group's
    too, the sentence in that language alone decides the number. All groups then choose the same
    sentences, and training loses little more than the share.
    """
    shared = max(_languages_of(aligned), key=languages.__getitem__)
    priority = np.zeros(len(aligned[0]), np.uint64)
    # The first corpus with that language decides a row that it can use, or else the last without.
    for corpus in reversed(aligned):
        store, langs = corpus.store, corpus.spec.langs
        sides = [side for side in langs if langs[side] == shared and languages[shared] > 1]
        repeated = _repeated_texts(store, sides[0]) if sides else None
        for block in store.blocks():
            hashes = np.add(*side_hashes(store, block))
            if repeated is not None:
                of_side = store[f"{sides[0]}.hashes"][block]
                hashes = np.where(np.isin(of_side, repeated), hashes, of_side)
            decides = (store["flags"][block] == 0) & (bool(sides) | (priority[block] == 0))
            priority[block][decides] = scramble(hashes[decides], seed)
    return priority


def _repeated_texts(store: Store, side: str) -> np.ndarray:
    """Return the hashes of the texts in so many rows that they would fill the share alone."""
    hashes = np.sort(store[f"{side}.hashes"])
    return np.unique(hashes[MAX_REPEATS:][hashes[MAX_REPEATS:] == hashes[:-MAX_REPEATS]])


def _lowest_share(priority: np.ndarray, usable: np.ndarray, share: float) -> np.ndarray:
    """Return a mask of the share of the usable rows with the lowest priority, and of any ties."""
    if not usable.any():
        return usable
    count = max(1, round(share * usable.sum()))
    return usable & (priority <= np.partition(priority[usable], count - 1)[count - 1])
