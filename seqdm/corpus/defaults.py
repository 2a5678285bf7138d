"""Give a module's `corpus_defaults` to the corpora in which they have a meaning."""

from dataclasses import fields
from typing import Any

from seqdm.corpus.options import FOR_MONOLINGUAL, FOR_PAIRS, NOT_FOR_MESSAGES, Corpus
from seqdm.errors import SeqdmError
from seqdm.validation import check_names

_OF_ONE_CORPUS = {"data", "source", "target", "lang", "messages", "name"}
# Monolingual text may have these too, but a default is meant for the pairs beside it.
_OF_A_PAIRS_TABLE = ("target_column", "extra_columns")
# The fields that have a meaning in some splits only.
_SPLITS_OF_FIELD = {
    "weight": ["train"],
    "bad_rows": ["train"],
    "augment": ["train"],
    "references": ["val", "test"],
    "rejected": ["train", "val", "test"],
    "both_directions": ["train", "val", "test"],
    "extra_columns": ["train", "val", "test"],
}


def check_defaults(defaults: dict[str, Any]) -> None:
    check_names("corpus_defaults", defaults, [field.name for field in fields(Corpus)])
    if own := sorted(defaults.keys() & _OF_ONE_CORPUS):
        raise SeqdmError(f"Move `{own[0]}` from corpus_defaults to the corpus that it is for.")


def with_defaults(corpus: Corpus, defaults: dict[str, Any], split: str) -> Corpus:
    of_other_kind: tuple[str, ...] = FOR_MONOLINGUAL
    if corpus.lang:
        of_other_kind = (*FOR_PAIRS, *_OF_A_PAIRS_TABLE)
    elif corpus.messages:
        of_other_kind += NOT_FOR_MESSAGES
    meant = {
        name: value
        for name, value in defaults.items()
        if name not in of_other_kind and split in _SPLITS_OF_FIELD.get(name, [split])
    }
    return Corpus(**meant | corpus.own_values(meant))
