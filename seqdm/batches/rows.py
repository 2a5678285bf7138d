"""Some pairs as ids: the form that they have between the store and a padded batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from seqdm.ragged import Ragged, stack

# The column that has, for a conversation, where each answer starts and stops. A pair has nothing.
SPANS = "target.spans"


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
