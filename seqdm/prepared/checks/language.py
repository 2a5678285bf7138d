"""Tell whether each side is in its language, with py3langid."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from seqdm.corpus.languages import language_of
from seqdm.errors import SeqdmError
from seqdm.prepared.checks.finding import Finding, share

FINE, WRONG, SWAPPED = range(3)
# Another language must be this many times as likely. Short or mixed texts then pass.
_ODDS = math.exp(3)
_NO_LANGUAGE = "zxx"


@cache
def _identifier() -> Any:
    try:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier
    except ImportError:
        raise SeqdmError(
            "Filters(check_language=True) needs py3langid: pip install 'seqdm[language]'."
        ) from None
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def labels_of(lang: str) -> list[str]:
    """py3langid's for a language and its varieties. It may have none."""
    wanted = _family(lang)
    return [label for label in _identifier().labels if wanted and _family(label) == wanted]


def _family(lang: str) -> str | None:
    from langcodes.data_dicts import MACROLANGUAGES

    code = (language := language_of(lang)) and language.language
    return MACROLANGUAGES.get(code, code) if code else None


def verdicts(pairs: Iterable[tuple[str, ...]], langs: list[str]) -> np.ndarray:
    """FINE, WRONG or SWAPPED for each pair."""
    labels = list(map(labels_of, langs))

    def fits(likelihoods: dict[str, float], own: list[str]) -> bool:
        best, chance = next(iter(likelihoods.items()))
        ours = max((likelihoods[label] for label in own), default=1)
        return best == _NO_LANGUAGE or chance < _ODDS * ours

    def verdict(texts: tuple[str, ...]) -> int:
        ranked = [dict(_identifier().rank(text[:1000])) for text in texts]
        if all(map(fits, ranked, labels)):
            return FINE
        reversed_fits = len(texts) == 2 and all(labels) and all(map(fits, ranked, labels[::-1]))
        return SWAPPED if reversed_fits else WRONG

    return np.fromiter(map(verdict, pairs), np.uint8)


def is_mislabelled(found: np.ndarray) -> bool:
    """Then the fault is the whole corpus's, and dropping pairs would only hide it."""
    return int(np.count_nonzero(found)) > 0.9 * len(found)


def findings(found: np.ndarray, langs: list[str]) -> Iterator[Finding]:
    for lang in langs:
        if not labels_of(lang):
            yield Finding("unchecked_language", f"text in {lang!r} cannot be checked.")
    kinds = {
        SWAPPED: ("swapped_sides", "have their sides swapped"),
        WRONG: ("wrong_language", f"are not in {' and '.join(langs)}"),
    }
    for code, (kind, fault) in kinds.items():
        if len(rows := np.flatnonzero(found == code)):
            what = f"{share(len(rows), len(found))} {fault}."
            yield Finding.of_rows(kind, what, rows, serious=len(rows) > 0.02 * len(found))
