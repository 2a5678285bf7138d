"""Find faults in which files a split is made of, and in how they were put together."""

from collections.abc import Iterator

import numpy as np

from seqdm.corpus.documents import LINE_END
from seqdm.corpus.formats import table_suffix
from seqdm.corpus.formats.delimited import FITS_WITH_QUOTING, SET_QUOTING, fits_only_with_quoting
from seqdm.corpus.globs import evaluation_files
from seqdm.corpus.raw import TABLE_AS_LINES, UNPAIRED_FILES
from seqdm.encode.corpus import EncodedCorpus
from seqdm.encode.store import MALFORMED
from seqdm.quality.inspector import Finding, Findings, Inspector, share

_REMEDIES_FOR_GUESSES = {
    UNPAIRED_FILES: "Name them alike, or list each Corpus by itself.",
    TABLE_AS_LINES: "To read one column, give the file a table's suffix, such as .tsv, and name "
    "the column in Corpus(source_column=...) or target_column. In JSON, each text needs an object, "
    'as in {"text": ...}. If each line is one text, remove the table\'s options.',
}
KINDS = [*_REMEDIES_FOR_GUESSES, "document_ids", "evaluation_files", "other_directions"]
_FEW_LINES = 20  # up to this many, it is no surprise if each is a document of its own


def review_provenance(inspectors: list[Inspector]) -> Findings:
    """Return the findings of one split. They are not cached, since files' names count."""
    return [
        (inspector.corpus, finding)
        for inspector in inspectors
        if inspector.corpus.spec.split == inspector.raw.spec.split  # or it is held out of train
        for check in (_check_guesses, _check_document_ids, _check_dropped_rows)
        for finding in check(inspector)
    ]


def review_training_files(train: list[EncodedCorpus]) -> Findings:
    """Find the pairs that the filters keep, of files that are named as val or test data."""
    return [(corpus, finding) for corpus in train for finding in _check_training_files(corpus)]


def _check_guesses(inspector: Inspector) -> Iterator[Finding]:
    for kind, what in inspector.raw.guesses.items():
        yield Finding(kind, what, _REMEDIES_FOR_GUESSES[kind], stops=True)
    if what := inspector.raw.passed_over:
        remedy = "To use them, add their languages to source_lang and target_lang."
        yield Finding("other_directions", what, remedy, serious=False)


def _check_document_ids(inspector: Inspector) -> Iterator[Finding]:
    """Find ids that make each line a document, so that no line has neighbours."""
    spec, store = inspector.corpus.spec, inspector.corpus.store
    if not (spec.documents and (spec.join or spec.context)):
        return

    def is_each_line_alone() -> bool:
        documents = store["documents"][store["flags"] == 0]
        if len(documents) <= _FEW_LINES or (documents[1:] == documents[:-1]).any():
            return False
        return not any(ord(LINE_END) in store[f"{key}.text"] for key in spec.lines_columns[:1])

    if inspector.memoized(["each line is a document"], is_each_line_alone):
        yield Finding(
            "document_ids",
            f"Every line has another id in {spec.documents}, so `join` and `context` do nothing.",
            "Give the document's id alone, without the line's number.",
            stops=True,
        )


def _check_dropped_rows(inspector: Inspector) -> Iterator[Finding]:
    """Find bad rows that are pieces of quoted cells, whose other pieces would pass for pairs."""
    raw, store = inspector.raw, inspector.corpus.store
    if raw.spec.bad_rows != "drop" or raw.spec.quoting is not None or not store.has_flags:
        return

    def needs_quoting() -> bool:
        tables = (path for path in raw.files if (raw.table or table_suffix(path)) == ".tsv")
        has_bad_rows = MALFORMED in store["flags"]
        return has_bad_rows and any(fits_only_with_quoting(path, raw.spec) for path in tables)

    if inspector.memoized(["needs quoting"], needs_quoting):
        rows = np.flatnonzero(store["flags"] == MALFORMED)
        yield Finding.of_rows(
            rows,
            kind="quoting",
            what=f"{share(len(rows), len(store), 'rows')} are bad, but {FITS_WITH_QUOTING}",
            remedy=SET_QUOTING,
            serious=True,
            stops=True,
        )


def _check_training_files(corpus: EncodedCorpus) -> Iterator[Finding]:
    # Files that are read side by side have one name, of which the last part will do.
    if not (files := evaluation_files([name.split(" | ")[-1] for name in corpus.files])):
        return
    kept = np.flatnonzero(corpus.kept(slice(0, len(corpus))))
    if len(rows := kept[np.isin(corpus.store.places(kept)[0], files)]):
        yield Finding.of_rows(
            rows,
            kind="evaluation_files",
            what=f"{share(len(rows), len(corpus))} in training come from files that are named as "
            "val or test data.",
            remedy="Narrow the pattern to the training files.",
            serious=True,
            stops=True,
        )
