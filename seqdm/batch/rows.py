"""Some pairs as ids: the form that they have between the store and a padded batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.frame import NO_FRAME, Frame, surrounded
from seqdm.encode.store import SPANS
from seqdm.options.corpus import SIDES
from seqdm.options.spec import side_of
from seqdm.ragged import Ragged, stack
from seqdm.tokenizer.factors import FRAME, factor_keys


@dataclass(frozen=True)
class Rows:
    """One row for each pair. The pairs may come from several corpora."""

    # "source" and "target", and "source.factors" and "target.factors" where there are any.
    # Preference pairs have REJECTED too, and a split with conversations SPANS.
    columns: dict[str, Ragged]
    corpus_ids: np.ndarray  # (rows,), the place of each pair's corpus in its split
    indices: np.ndarray  # (rows,), each pair's number in its corpus
    extras: np.ndarray  # (rows, extra columns)

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(
            {name: stack([part.columns[name] for part in parts]) for name in parts[0].columns},
            np.concatenate([part.corpus_ids for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.extras for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, name: str) -> Ragged:
        return self.columns[name]

    def take(self, rows: np.ndarray) -> "Rows":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Rows(columns, self.corpus_ids[rows], self.indices[rows], self.extras[rows])

    def with_columns(self, columns: dict[str, Ragged]) -> "Rows":
        return replace(self, columns=self.columns | columns)

    def with_rows(self, rows: np.ndarray, columns: dict[str, Ragged]) -> "Rows":
        """A copy in which these rows have other ids."""
        if not len(rows):
            return self
        return self.with_columns(
            {name: self[name].with_rows(rows, columns[name]) for name in columns}
        )

    def split(self, sizes: Sequence[int]) -> Iterator["Rows"]:
        """Consecutive parts with these numbers of rows. Nothing is copied."""
        bounds = np.cumsum([0, *sizes])
        offsets = {name: column.offsets[bounds].tolist() for name, column in self.columns.items()}
        for at, (start, stop) in enumerate(pairwise(bounds.tolist())):
            rows = slice(start, stop)
            columns = {
                name: Ragged(values[offsets[name][at] : offsets[name][at + 1]], lengths[rows])
                for name, (values, lengths) in self.columns.items()
            }
            yield Rows(columns, self.corpus_ids[rows], self.indices[rows], self.extras[rows])


class StoredRows:
    """The pairs of several corpora, numbered through all of them, dropped pairs included.

    It holds neither a tokenizer nor a filter's result, so a spawned worker is sent little.
    """

    def __init__(self, corpora: list[EncodedCorpus], *, framed: bool = True) -> None:
        frames = [corpus.stored_frame if framed else NO_FRAME for corpus in corpora]
        keys = [*SIDES, *corpora[0].spec.rejected_column]
        self._sides = {key: _Side(key, corpora, frames) for key in keys}
        if any(f"{SPANS}.ids" in corpus.store for corpus in corpora):
            self._sides[SPANS] = _Side(SPANS, corpora, [NO_FRAME] * len(corpora))
        self._stores = [corpus.store for corpus in corpora]
        self._extra_columns = max(len(corpus.spec.extras) for corpus in corpora)
        self.firsts = np.cumsum([0, *map(len, corpora)])  # each corpus's first pair, then the total

    def take(self, pairs: np.ndarray) -> Rows:
        if len(self._stores) == 1:
            owners, rows = np.zeros(len(pairs), np.int64), pairs
        else:
            owners = self.firsts.searchsorted(pairs, "right") - 1
            rows = pairs - self.firsts.take(owners)
        columns: dict[str, Ragged] = {}
        for side in self._sides.values():
            columns |= side.take(owners, rows)
        first, numbers, extras = self._stores[0], rows, np.zeros((len(rows), 0))
        if "numbers" in first:  # a held-out split, whose corpora are served one at a time
            numbers = first.numbers(rows)
        if self._extra_columns:  # which monolingual text may lack
            extras = np.full((len(rows), self._extra_columns), np.nan)
            for at, places in _groups(owners):
                if "extras" in self._stores[at]:
                    extras[places] = self._stores[at].extras[rows[places]]
        return Rows(columns, owners, numbers, extras)


class _Side:
    """One column of all the corpora. Those that share its stored ids are served together."""

    def __init__(self, side: str, corpora: list[EncodedCorpus], frames: list[Frame]) -> None:
        alike, own = defaultdict(list), side_of(side)
        for at, (corpus, frame) in enumerate(zip(corpora, frames, strict=True)):
            sizes = corpus.max_tokens.get(side), len(frame.heads[own]), len(frame.tails[own])
            alike[corpus.store.part(own), sizes].append(at)
        self._shared = []
        # For each corpus, the number of its shared ids and its place among their corpora.
        self._number_of, self._place_of = np.zeros((2, len(corpora)), np.int64)
        for number, members in enumerate(alike.values()):
            self._shared.append(
                _SharedIds(side, corpora[members[0]], [frames[at] for at in members])
            )
            self._number_of[members], self._place_of[members] = number, range(len(members))

    def take(self, owners: np.ndarray, rows: np.ndarray) -> dict[str, Ragged]:
        if len(self._shared) == 1 or not len(rows):
            return self._shared[0].take(owners, rows)
        parts, places, done = [], np.empty(len(rows), np.int64), 0
        for number, some in _groups(self._number_of.take(owners)):
            parts.append(self._shared[number].take(self._place_of[owners[some]], rows[some]))
            places[some] = np.arange(done, done := done + len(some))
        return {name: stack([part[name] for part in parts]).take(places) for name in parts[0]}


class _SharedIds:
    """One side's stored ids, and the equally long frames of the corpora that serve them."""

    def __init__(self, side: str, corpus: EncodedCorpus, frames: list[Frame]) -> None:
        self._side, self._store, self._room = side, corpus.store, corpus.max_tokens.get(side)
        self._factors = len(factor_keys(corpus.template.vocabulary, side))
        self._head = _by_position([frame.heads[side_of(side)] for frame in frames])
        self._tail = _by_position([frame.tails[side_of(side)] for frame in frames])

    def take(self, frames: np.ndarray, rows: np.ndarray) -> dict[str, Ragged]:
        """The side's columns of these rows. `frames` has the number of each row's frame."""
        side, store = self._side, self._store
        starts, lengths = store.spans(side, rows)
        if self._room is not None:
            lengths = np.minimum(lengths, self._room)
        head, tail = (
            [ids if isinstance(ids, int) else ids.take(frames) for ids in end]
            for end in (self._head, self._tail)
        )
        columns = {side: surrounded(store.values(f"{side}.ids"), starts, lengths, head, tail)}
        if self._factors:
            labels = store.values(f"{side}.factors").reshape(-1, self._factors)
            ends = [FRAME] * len(head), [FRAME] * len(tail)
            columns[f"{side}.factors"] = surrounded(labels, starts, lengths, *ends)
        return columns


def _by_position(ends: list[list[int]]) -> list[int | np.ndarray]:
    """For each position of these heads or tails, the id that all have there, or each one's."""
    return [ids[0] if len(set(ids)) == 1 else np.array(ids) for ids in zip(*ends, strict=True)]


def _groups(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each number that occurs, and the places at which it does."""
    counts = np.bincount(numbers)
    order = numbers.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    found, ends = np.flatnonzero(counts), counts.cumsum()
    for number, end, count in zip(
        *(one.tolist() for one in (found, ends[found], counts[found])), strict=True
    ):
        yield number, order[end - count : end]
