"""Choose the pairs that `val_share` takes out of training."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import Store
from seqdm.errors import SeqdmError
from seqdm.hashing import scramble
from seqdm.quality.overlap import side_hashes
from seqdm.storage.shared import Arrays, SharedArrays

# A sentence that stands in more pairs of a corpus is boilerplate or a label, and is not held out.
MOST_REPEATS = 10


def hold_out(corpora: list[EncodedCorpus], share: float, seed: int) -> list[np.ndarray]:
    """Return a seeded share of each corpus's usable rows. Copies of a pair go with it."""

    def choose() -> Arrays:
        without_documents = [corpus for corpus in corpora if "documents" not in corpus.store]
        rows = iter(_across(without_documents, share, seed))
        picks = [
            _whole_documents(corpus, share, seed) if "documents" in corpus.store else next(rows)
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


def _whole_documents(corpus: EncodedCorpus, share: float, seed: int) -> np.ndarray:
    """Nothing but the ids decides, so corpora with the same ids give the same documents."""
    documents, usable = corpus.store["documents"], corpus.store["flags"] == 0
    distinct = np.unique(documents[usable])
    if len(distinct) == 1:
        raise SeqdmError(
            f"val_share holds out whole documents, and {corpus.spec.documents} names only one "
            f"for {corpus.files[0]}. Give the module `val`, or remove `documents`."
        )
    count = min(max(1, round(share * len(distinct))), len(distinct) - 1)
    chosen = distinct[scramble(distinct, seed).argsort()[:count]]
    return np.flatnonzero(usable & np.isin(documents, chosen))


def _across(corpora: list[EncodedCorpus], share: float, seed: int) -> list[np.ndarray]:
    """Corpora that have a language's whole text in common are aligned, and give the same rows."""
    links, groups = UnionFind(), defaultdict(list)
    for corpus in corpora:
        links.join(map(corpus.store.text_id, corpus.store.sides))
    for at, corpus in enumerate(corpora):
        groups[links.root(corpus.store.text_id("target"))].append(at)
    members = [[corpora[at] for at in group] for group in groups.values()]
    languages = Counter(chain.from_iterable(map(_languages_of, members)))
    picks: dict[int, np.ndarray] = {}
    for group, aligned in zip(groups.values(), members, strict=True):
        priority = _priority(aligned, languages, seed)
        chosen = np.zeros(len(priority), bool)
        for corpus in aligned:
            chosen |= _lowest_share(priority, corpus.store["flags"] == 0, share)
        picks |= {at: np.flatnonzero(chosen & (corpora[at].store["flags"] == 0)) for at in group}
    return [picks[at] for at in range(len(corpora))]


def _languages_of(aligned: list[EncodedCorpus]) -> list[str]:
    return sorted({lang for corpus in aligned for lang in corpus.spec.langs.values()})


def _priority(aligned: list[EncodedCorpus], languages: Counter[str], seed: int) -> np.ndarray:
    """Each row's place in the draw.

    Where other corpora have one of its languages too, that sentence alone decides it. All then
    choose the same sentences, and training loses little more than the share.
    """
    shared = max(_languages_of(aligned), key=languages.__getitem__)
    priority = np.zeros(len(aligned[0]), np.uint64)
    # The first corpus with that language decides a row that it can use, or else the last without.
    for corpus in reversed(aligned):
        store, langs = corpus.store, corpus.spec.langs
        sides = [side for side in langs if langs[side] == shared and languages[shared] > 1]
        common = _common_texts(store, sides[0]) if sides else None
        for block in store.blocks():
            hashes = np.add(*side_hashes(store, block))
            if common is not None:
                own = store[f"{sides[0]}.hashes"][block]
                hashes = np.where(np.isin(own, common), hashes, own)
            decides = (store["flags"][block] == 0) & (bool(sides) | (priority[block] == 0))
            priority[block][decides] = scramble(hashes[decides], seed)
    return priority


def _common_texts(store: Store, side: str) -> np.ndarray:
    """The hashes of the texts that stand in so many rows that they would fill the share alone."""
    hashes = np.sort(store[f"{side}.hashes"])
    return np.unique(hashes[MOST_REPEATS:][hashes[MOST_REPEATS:] == hashes[:-MOST_REPEATS]])


def _lowest_share(priority: np.ndarray, usable: np.ndarray, share: float) -> np.ndarray:
    if not usable.any():
        return usable
    count = max(1, round(share * usable.sum()))
    return usable & (priority <= np.partition(priority[usable], count - 1)[count - 1])


class UnionFind:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, text: Hashable) -> Hashable:
        """The text that stands for all that are linked to this one."""
        while text in self._parents:
            text = self._parents[text]
        return text

    def join(self, texts: Iterable[Hashable]) -> bool:
        """Link the texts. Tells whether any two of them were not linked before."""
        first, *others = dict.fromkeys(map(self.root, texts))
        self._parents.update(dict.fromkeys(others, first))
        return bool(others)
