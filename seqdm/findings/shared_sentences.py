"""Find the sentences that training has in common with val and test, on either side of either."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.findings import sentences
from seqdm.findings.examination import Examination
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.tokenization.encoders.encoder import Encoder

FORMAT = 1  # raise it when the rule changes
_TRIED_SENTENCES = 500
_SLOTS = 1 << 22


class Matches(NamedTuple):
    """Some rows of a corpus, and for each the key of a sentence that it shares."""

    rows: np.ndarray
    keys: np.ndarray

    def among(self, keys: np.ndarray) -> "Matches":
        wanted = np.isin(self.keys, keys)
        return Matches(self.rows[wanted], self.keys[wanted])


class SharedSentences:
    """Each language's text is searched once, however many directions use it."""

    def __init__(self, train: list[Examination], scored: list[PreparedCorpus]) -> None:
        self.scored = scored
        self._train = {
            one.corpus.store.text_id(side): (one, side)
            for one in reversed(train)
            for side in one.corpus.store.sides
        }
        self._scored = {
            one.store.text_id(side): (one, side) for one in scored for side in one.store.sides
        }

    def of(self, corpus: PreparedCorpus) -> Matches:
        """The matches of a corpus of any split. A row stands once for each side that has one."""
        found = self._found["train" if corpus.options.split == "train" else "scored"]
        sides = [found.get(corpus.store.text_id(side), _NONE) for side in corpus.store.sides]
        return Matches(*np.concatenate(sides, axis=1))

    def keys_in(self, corpora: Iterable[PreparedCorpus]) -> np.ndarray:
        return np.unique(np.concatenate([_NONE[1], *(self.of(one).keys for one in corpora)]))

    @property
    def is_empty(self) -> bool:
        return not self._found["train"]

    @cached_property
    def _found(self) -> dict[str, dict[str, np.ndarray]]:
        """For training and for the scored splits, the rows and the keys of each text with any."""
        if not self._scored:
            return {"train": {}, "scored": {}}
        examined, _ = next(iter(self._train.values()))
        name = ["shared sentences", FORMAT, sorted(self._train), sorted(self._scored)]
        return {
            split: {text: np.array(pairs).T for text, pairs in found.items() if pairs}
            for split, found in examined.noted(name, self._search).items()
        }

    def _search(self) -> dict[str, dict[str, list[tuple[int, int]]]]:
        texts = {name: one.store.texts(side) for name, (one, side) in self._scored.items()}
        wanted = _Wanted(text for some in texts.values() for text in some)
        train = {name: list(wanted.matches(*place)) for name, place in self._train.items()}
        met = {key for found in train.values() for _, key in found}
        scored = {
            name: [(row, key) for row, key in enumerate(map(wanted.keys.get, some)) if key in met]
            for name, some in texts.items()
        }
        return {"train": train, "scored": scored}


_NONE = np.zeros((2, 0), np.int64)


class _Wanted:
    """The sentences to look for."""

    def __init__(self, texts: Iterable[str]) -> None:
        folded = {text: sentences.folded(text) for text in dict.fromkeys(texts)}
        self.keys = {
            text: sentences.sentence_key(letters)
            for text, letters in folded.items()
            if not sentences.is_stock_phrase(letters)
        }
        self._known_keys = set(self.keys.values())
        self._sums = sentences.sums_of_texts(list(self.keys))
        self._has_slot = np.zeros(_SLOTS, bool)
        self._has_slot[self._sums % _SLOTS] = True
        self._token_sums = cache(self._checked_token_sums)

    def matches(self, examined: Examination, side: str) -> Iterator[tuple[int, int]]:
        """The row and the key of each text on that side which is one of the sentences."""
        rows, done = self._suspects(examined, side) if self.keys else _NONE[0], 0
        for chunk in examined.chunks(rows, [side]) if len(rows) else ():
            texts = chunk.columns[side].to_pylist()
            for at in np.flatnonzero(self._has(sentences.sums_of_texts(texts))).tolist():
                key = self.keys.get(texts[at]) or sentences.sentence_key(
                    sentences.folded(texts[at])
                )
                if key in self._known_keys:
                    yield int(rows[done + at]), key
            done += len(texts)

    def _suspects(self, examined: Examination, side: str) -> np.ndarray:
        """The rows whose text must be read, since their ids do not rule them out."""
        store, template = examined.corpus.store, examined.corpus.template
        vocabulary, token_sums = template.vocabulary, None
        if template.wording.ends_with_text:
            token_sums = self._token_sums(vocabulary.encoder(side), vocabulary.unk_id)
        if (
            token_sums is None
            or (prefix := token_sums[template.literal_ids(side)].sum()) >= sentences.UNCLEAR
        ):
            return np.arange(len(store))
        found = []
        for block in store.blocks():
            sums = examined.sums(token_sums, side, block) - prefix
            suspect = self._has(sums) | (sums >= sentences.UNCLEAR // 2)
            found.append(np.flatnonzero(suspect) + block.start)
        return np.concatenate(found)

    def _checked_token_sums(self, encoder: Encoder, unk_id: int | None) -> np.ndarray | None:
        """None if the tokenizer changes letters, as one that strips a script's marks does."""
        token_sums = sentences.sums_of_tokens(encoder, unk_id)
        step = len(self.keys) // _TRIED_SENTENCES + 1
        tried = pa.array(list(self.keys)[::step], pa.large_string())
        sums = np.array([token_sums[ids].sum() for ids in encoder.encode_plainly(tried).tolist()])
        agree = (sums == self._sums[::step]) | (sums >= sentences.UNCLEAR)
        return token_sums if agree.all() else None

    def _has(self, sums: np.ndarray) -> np.ndarray:
        found = self._has_slot[sums & (_SLOTS - 1)]
        found[found] = np.isin(sums[found], self._sums)
        return found
