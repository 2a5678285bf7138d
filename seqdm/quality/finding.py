"""One thing that is wrong with a corpus."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqdm.encode.corpus import EncodedCorpus

_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    """It holds plain values only, since the cache keeps it."""

    kind: str
    what: str
    remedy: str
    serious: bool = True
    examples: list[int] = field(default_factory=list)  # rows
    first: int | None = None  # the first and last row concerned
    last: int | None = None
    lag: int | None = None
    dropped_by: str | None = None  # the field of Filters that takes these pairs out of training

    @classmethod
    def of_rows(cls, rows: np.ndarray, *, serious: bool, **fields: Any) -> "Finding":
        examples = rows[:: -(-len(rows) // _EXAMPLES)].tolist()
        first, last = int(rows[0]), int(rows[-1])
        return cls(serious=bool(serious), examples=examples, first=first, last=last, **fields)

    def message(self, corpus: EncodedCorpus) -> str:
        return f"{self._place(corpus)}: {self.what} {self.remedy}"

    def _place(self, corpus: EncodedCorpus) -> str:
        if self.first is None or self.last is None:
            return f"{corpus.files[0]} and others" if len(corpus.files) > 1 else corpus.files[0]
        if self.first == self.last:
            return corpus.place(self.first)
        files, lines = corpus.store.places(np.array([self.first, self.last]))
        if files[0] != files[1]:
            return f"{corpus.place(self.first)} to {corpus.place(self.last)}"
        return f"{corpus.files[files[0]]}, lines {lines[0]} to {lines[1]}"


Findings = list[tuple[EncodedCorpus, Finding]]


def share(count: int, total: int, things: str = "pairs") -> str:
    digits = 2 if count < total / 1000 else 1
    return f"{count:,} of {total:,} {things} ({count / total:.{digits}%})"
