"""Choose the pairs that `val_share` takes out of training."""

from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from seqdm.cache.sharing import Arrays, Sharing
from seqdm.hashing import scramble
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.prepared.linking import Links
from seqdm.prepared.pair_hashes import side_hashes


class HoldOut(NamedTuple):
    """What decides the choice beside the share. A checkpoint's outlives a change of settings."""

    seed: int
    across_corpora: bool = True  # whether a sentence is held out of every corpus that has it


def hold_out(corpora: list[PreparedCorpus], share: float, rule: HoldOut) -> list[np.ndarray]:
    """A seeded share of each corpus's usable rows. Copies of a pair go with it."""

    def choose() -> Arrays:
        if rule.across_corpora:
            picks = _across(corpora, share, rule.seed)
        else:
            picks = [_across([corpus], share, rule.seed)[0] for corpus in corpora]
        return {"rows": np.concatenate(picks), "ends": np.cumsum(list(map(len, picks)))}

    stores = [[corpus.store.checksum, corpus.options.langs] for corpus in corpora]
    arrays = Sharing([stores, share, rule], sum(map(len, corpora))).arrays("held out", choose)
    return np.split(arrays["rows"], arrays["ends"][:-1])


def _across(corpora: list[PreparedCorpus], share: float, seed: int) -> list[np.ndarray]:
    """Corpora that have a language's whole text in common are aligned, and give the same rows."""
    links, groups = Links(), defaultdict(list)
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


def _languages_of(aligned: list[PreparedCorpus]) -> list[str]:
    return sorted({lang for corpus in aligned for lang in corpus.options.langs.values()})


def _priority(aligned: list[PreparedCorpus], languages: Counter[str], seed: int) -> np.ndarray:
    """Each row's place in the draw.

    Where other corpora have one of its languages too, that sentence alone decides it. All then
    choose the same sentences, and training loses little more than the share.
    """
    shared = max(_languages_of(aligned), key=languages.__getitem__)
    priority = np.zeros(len(aligned[0]), np.uint64)
    for corpus in reversed(aligned):  # the first corpus that can use a row decides it
        store, langs = corpus.store, corpus.options.langs
        sides = [side for side in langs if langs[side] == shared and languages[shared] > 1]
        for block in store.blocks():
            hashes = (
                store[f"{sides[0]}.hashes"][block] if sides else np.add(*side_hashes(store, block))
            )
            decides = (store["flags"][block] == 0) & (bool(sides) | (priority[block] == 0))
            priority[block][decides] = scramble(hashes[decides], seed)
    return priority


def _lowest_share(priority: np.ndarray, usable: np.ndarray, share: float) -> np.ndarray:
    if not usable.any():
        return usable
    count = max(1, round(share * usable.sum()))
    return usable & (priority <= np.partition(priority[usable], count - 1)[count - 1])
