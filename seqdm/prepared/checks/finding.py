"""One thing that is wrong with a corpus."""

from dataclasses import dataclass, field

import numpy as np

from seqdm.prepared.corpus import PreparedCorpus

REMEDIES = {
    "line_shift": "Mend the files there, or set Filters(drop_misaligned=True) for training.",
    "not_parallel": "If they are translations, check that the files belong together and are in "
    "the same order.",
    "copies": "Filters(drop_copies=True) drops them from training.",
    "mojibake": "Check Corpus(encoding=...), or repair the text with ftfy.",
    "quoting": "If pandas or a spreadsheet wrote it, set Corpus(quoting=True); if the quotes are "
    "text, quoting=False.",
    "unknown_tokens": "Use a tokenizer that covers this text, such as the default byte-level BPE.",
    "split_marks": "Saved weights need this one. For a new model, train one that keeps words "
    "whole, with Tokenization(keep_marks=True).",
    "overlap": "Scores on them are too high. Filters(drop_overlap=True) drops them from training.",
    "swapped_sides": "Swap the files or columns, or source_lang and target_lang.",
    "wrong_language": "Check the files and the language names.",
    "unchecked_language": "Name the language by its ISO 639 code, if py3langid has it.",
}
_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    """Plain values, which the cache keeps under `examination.FORMAT`."""

    kind: str
    what: str
    serious: bool = True
    examples: list[int] = field(default_factory=list)  # rows
    first: int | None = None  # the first and last row concerned
    last: int | None = None
    lag: int | None = None
    dropped: bool = False  # by a filter, so that no remedy is needed

    @classmethod
    def of_rows(cls, kind: str, what: str, rows: np.ndarray, *, serious: bool) -> "Finding":
        spread = rows[:: -(-len(rows) // _EXAMPLES)].tolist()
        return cls(kind, what, bool(serious), spread, int(rows[0]), int(rows[-1]))

    def message(self, corpus: PreparedCorpus) -> str:
        place = corpus.files[0] + " and others" * (len(corpus.files) > 1)
        if self.first is not None and self.last is not None:
            files, lines = corpus.store.places(np.array([self.first, self.last]))
            place = corpus.place(self.first)
            if files[0] != files[1]:
                place += f" to {corpus.place(self.last)}"
            elif self.first != self.last:
                place = f"{corpus.files[files[0]]}, lines {lines[0]} to {lines[1]}"
        return (
            f"{place}: {self.what} {'They are dropped.' if self.dropped else REMEDIES[self.kind]}"
        )


def share(count: int, total: int, things: str = "pairs") -> str:
    return f"{count:,} of {total:,} {things} ({count / total:.{1 + (count < total / 1000)}%})"
