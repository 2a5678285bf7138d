"""Find the sentences that training has in common with val and test, on either side of either."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqdm.corpus.documents import LINE_END
from seqdm.encode.corpus import KEPT, EncodedCorpus
from seqdm.encode.store import Store
from seqdm.options.prompts import CONTEXT
from seqdm.options.spec import lines_key
from seqdm.quality import sentences
from seqdm.quality.finding import Finding, Findings, share
from seqdm.quality.inspector import Inspector
from seqdm.tokenizer.encoders.encoder import Encoder

_SEARCH_VERSION = 2  # raise it when the rule changes
_TRIED_SENTENCES = 500
_JOINED_AT_ONCE = 2_000  # pairs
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

    def __init__(self, train: list[Inspector], scored: list[EncodedCorpus]) -> None:
        self.scored = scored
        self._train = {
            one.corpus.store.text_id(key): (one, key)
            for one in reversed(train)
            for key in columns_of(one.corpus)
        }
        self._scored = {
            one.store.text_id(key): (one, key) for one in scored for key in columns_of(one)
        }

    def of(self, corpus: EncodedCorpus, *, with_context: bool = True) -> Matches:
        """The matches of a corpus of any split. A row stands once for each that it has."""
        found = self._found["train" if corpus.spec.split == "train" else "scored"]
        keys = [key for key in columns_of(corpus) if with_context or key != CONTEXT.key]
        return Matches(*np.hstack([found.get(corpus.store.text_id(key), _NONE) for key in keys]))

    def keys_in(self, corpora: Iterable[EncodedCorpus]) -> np.ndarray:
        return np.unique(np.concatenate([_NONE[1], *(self.of(one).keys for one in corpora)]))

    @property
    def is_empty(self) -> bool:
        return not self._found["train"]

    @cached_property
    def _found(self) -> dict[str, dict[str, np.ndarray]]:
        """For training and for the scored splits, the rows and the keys of each text with any."""
        if not self._scored:
            return {"train": {}, "scored": {}}
        inspector, _ = next(iter(self._train.values()))
        name = ["shared sentences", _SEARCH_VERSION, sorted(self._train), sorted(self._scored)]
        return {
            split: {text: np.array(pairs).T for text, pairs in found.items() if pairs}
            for split, found in inspector.memoized(name, self._search).items()
        }

    def _search(self) -> dict[str, dict[str, list[tuple[int, int]]]]:
        texts = {
            name: list(zip(*_sentences_in(one.store, key, slice(0, len(one))), strict=True))
            for name, (one, key) in self._scored.items()
        }
        wanted = _Wanted(text for some in texts.values() for _, text in some)
        train = {name: list(wanted.matches(*place)) for name, place in self._train.items()}
        met = {key for found in train.values() for _, key in found}
        scored = {
            name: [(row, wanted.keys[text]) for row, text in some if wanted.keys.get(text) in met]
            for name, some in texts.items()
        }
        return {"train": train, "scored": scored}


def columns_of(corpus: EncodedCorpus) -> list[str]:
    """The keys of the texts that a model is trained or scored on."""
    options = corpus.spec
    keys = [*corpus.store.sides, *options.further_targets, *options.lines_columns]
    return [*keys, CONTEXT.key] if options.context and options.split == "train" else keys


def _sentences_in(store: Store, key: str, block: slice) -> tuple[list[int], list[str]]:
    """The row and the text of each sentence of a stored column. A joined pair has several."""
    rows = range(block.start, block.stop)
    texts = store.texts(key, np.array(rows))
    if not key.endswith(lines_key("")):
        return list(rows), texts
    lines = [text.split(LINE_END) for text in texts]
    return np.repeat(rows, list(map(len, lines))).tolist(), list(chain.from_iterable(lines))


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

    def matches(self, inspector: Inspector, column: str) -> Iterator[tuple[int, int]]:
        """The row and the key of each text in that column which is one of the sentences."""
        store = inspector.corpus.store
        if not self.keys:
            return
        if column == CONTEXT.key:
            yield from self._in_contexts(inspector)
        elif column in store.sides:
            rows, done = self._suspects(inspector, column), 0
            for chunk in inspector.chunks(rows, [column]) if len(rows) else ():
                yield from self._among(rows[done:], chunk.columns[column].to_pylist())
                done += len(chunk)
        else:
            for start in range(0, len(store), _JOINED_AT_ONCE):
                block = slice(start, min(start + _JOINED_AT_ONCE, len(store)))
                yield from self._among(*_sentences_in(store, column, block))

    def _among(self, rows: list[int] | np.ndarray, texts: list[str]) -> Iterator[tuple[int, int]]:
        for at in np.flatnonzero(self._has(sentences.sums_of_texts(texts))).tolist():
            key = self.keys.get(texts[at]) or sentences.sentence_key(sentences.folded(texts[at]))
            if key in self._known_keys:
                yield int(rows[at]), key

    def _in_contexts(self, inspector: Inspector) -> Iterator[tuple[int, int]]:
        """A source stands in the contexts of the rows that follow it."""
        store = inspector.corpus.store
        for column in [
            key for key in columns_of(inspector.corpus) if key in ("source", lines_key("source"))
        ]:
            for row, key in self.matches(inspector, column):
                [source] = store.texts("source", np.array([row]))
                for later in range(row + 1, len(store)):
                    own, context = (
                        store.texts(one, np.array([later]))[0] for one in ("source", CONTEXT.key)
                    )
                    if source not in context:
                        break
                    yield later, key
                    if own == source:  # which is a match itself, and goes on from here
                        break

    def _suspects(self, inspector: Inspector, side: str) -> np.ndarray:
        """The rows whose text must be read, since their ids do not rule them out."""
        store, template = inspector.corpus.store, inspector.corpus.template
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
            sums = inspector.sums(token_sums, side, block) - prefix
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


_SERIOUS_SHARE = 0.01  # of a val or test corpus's pairs


def find_leaks(train: list[EncodedCorpus], shared: SharedSentences) -> Findings:
    if shared.is_empty:
        return []
    leaks = [(corpus, *_leaks_of(corpus, shared.of(corpus))) for corpus in train]
    trained = np.unique(np.concatenate([keys for _, _, keys in leaks]))
    seen = list(_seen_often(shared, trained))
    serious_keys = shared.keys_in(seen)
    places = _first_places(shared, [*seen, *shared.scored])
    found = []
    for corpus, matches, keys in leaks:
        if not len(rows := np.unique(matches.rows)):
            continue
        serious = np.intersect1d(keys, serious_keys)
        at = int(np.argmax(matches.keys == serious[0])) if len(serious) else matches.rows.argmin()
        other, row = places[matches.keys[at]]
        line = corpus.store.places(matches.rows[at : at + 1])[1].item()
        assert corpus.selection is not None
        is_dropped = not (corpus.selection.reasons[rows] == KEPT).any()
        finding = Finding.of_rows(
            rows,
            kind="leak",
            what=f"{share(len(rows), len(corpus))} share a sentence with val or test, as line "
            f"{line} does with {other.spec.split} {other.name} ({other.place(row)}).",
            remedy="They are dropped."
            if is_dropped
            else "Scores there are too high. Filters(drop_leaks=True) drops them from training.",
            serious=bool(len(serious)),
        )
        found.append((corpus, finding))
    return found


def _leaks_of(corpus: EncodedCorpus, matches: Matches) -> tuple[Matches, np.ndarray]:
    """The matches to report, and the keys that are trained on and that `overlap` does not cover.

    A pair that another filter drops is no leak.
    """
    selection = corpus.selection
    assert selection is not None
    reasons = selection.reasons[matches.rows]
    reported = (reasons == KEPT) | (reasons == list(selection.counts).index("leak"))
    trained = (reasons == KEPT) & ~np.isin(matches.rows, selection.overlapping)
    return Matches(matches.rows[reported], matches.keys[reported]), matches.keys[trained]


def _seen_often(shared: SharedSentences, trained: np.ndarray) -> Iterator[EncodedCorpus]:
    for corpus in shared.scored if len(trained) else ():
        if len(np.unique(shared.of(corpus).among(trained).rows)) > _SERIOUS_SHARE * len(corpus):
            yield corpus


def _first_places(
    shared: SharedSentences, corpora: list[EncodedCorpus]
) -> dict[int, tuple[EncodedCorpus, int]]:
    """For each shared sentence, the first of these corpora that has it, and its row there."""
    places: dict[int, tuple[EncodedCorpus, int]] = {}
    looked_at: set[str] = set()
    for corpus in corpora:
        texts = set(map(corpus.store.text_id, columns_of(corpus)))
        if not texts <= looked_at:
            rows, keys = (one.tolist() for one in shared.of(corpus))
            for row, key in zip(rows, keys, strict=True):
                places.setdefault(key, (corpus, row))
        looked_at |= texts
    return places
