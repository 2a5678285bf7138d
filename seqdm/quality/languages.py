"""Tell whether each side is in its language, with py3langid."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from seqdm.errors import SeqdmError
from seqdm.options.languages import code_of
from seqdm.quality.inspector import Finding, Inspector, share
from seqdm.storage.cache import write_durably
from seqdm.storage.keys import languages_key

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


def _labels_of(lang: str) -> list[str]:
    """Return py3langid's labels for a language and its varieties. It may have none."""
    wanted = _family(lang)
    return [label for label in _identifier().labels if wanted and _family(label) == wanted]


def _family(lang: str) -> str | None:
    """Return the code of the language's macrolanguage, or else its own."""
    from langcodes.data_dicts import MACROLANGUAGES

    code = code_of(lang)
    return MACROLANGUAGES.get(code, code) if code else None


def _judge(pairs: Iterable[tuple[str, ...]], langs: list[str]) -> np.ndarray:
    """Return FINE, WRONG or SWAPPED for each pair."""
    labels = list(map(_labels_of, langs))

    def fits(likelihoods: dict[str, float], expected: list[str]) -> bool:
        best, best_chance = next(iter(likelihoods.items()))
        expected_chance = max((likelihoods[label] for label in expected), default=1)
        return best == _NO_LANGUAGE or best_chance < _ODDS * expected_chance

    def verdict(texts: tuple[str, ...]) -> int:
        ranked = [dict(_identifier().rank(text[:1000])) for text in texts]
        if all(map(fits, ranked, labels)):
            return FINE
        reversed_fits = len(texts) == 2 and all(labels) and all(map(fits, ranked, labels[::-1]))
        return SWAPPED if reversed_fits else WRONG

    return np.fromiter(map(verdict, pairs), np.uint8)


def _pair_verdicts(inspector: Inspector) -> np.ndarray:
    """Return the verdict on each pair of a corpus."""
    return _cached_verdicts(inspector, inspector.key, inspector.corpus.store.sides)


def verdicts_by_language(inspector: Inspector) -> np.ndarray:
    """Return verdicts for which a shared text is identified once. SWAPPED may count as WRONG."""
    store = inspector.corpus.store
    if not store.is_paired:
        return _pair_verdicts(inspector)
    by_side = [_cached_verdicts(inspector, store.text_id(side), [side]) for side in store.sides]
    return np.maximum(*by_side)


def _cached_verdicts(inspector: Inspector, key: str, sides: list[str]) -> np.ndarray:
    corpus = inspector.corpus
    langs = [corpus.spec.langs[side] for side in sides]

    def build(folder: Path) -> dict[str, Any]:
        title = f"Checking the languages of {corpus.spec.split} {corpus.name}"
        pairs = tqdm(inspector.pairs(None, sides), title, len(corpus), delay=0.5)
        write_durably(folder / "verdicts", _judge(pairs, langs).tobytes())
        return {"about": f"languages of {corpus.files[0]}"}

    entry = inspector.cache.entry("languages", languages_key(key, langs), build)
    return np.fromfile(entry.folder / "verdicts", np.uint8)


def is_mislabelled(verdicts: np.ndarray) -> bool:
    """Return True if the fault is the whole corpus's, which dropping pairs would only hide."""
    return int(np.count_nonzero(verdicts)) > 0.9 * len(verdicts)


def check_languages_of(inspector: Inspector) -> Iterator[Finding]:
    """Find swapped sides, text in another language, and languages that py3langid lacks."""
    verdicts, langs = _pair_verdicts(inspector), list(inspector.corpus.spec.langs.values())
    for lang in langs:
        if not _labels_of(lang):
            yield Finding(
                kind="unchecked_language",
                what=f"text in {lang!r} cannot be checked.",
                remedy="Name the language by its ISO 639 code, if py3langid has it.",
            )
    faults = {
        SWAPPED: (
            "swapped_sides",
            "have their sides swapped",
            "Swap the files or columns, or source_lang and target_lang.",
        ),
        WRONG: (
            "wrong_language",
            f"are not in {' and '.join(langs)}",
            "Check the files and the language names.",
        ),
    }
    for verdict, (kind, fault, remedy) in faults.items():
        if len(rows := np.flatnonzero(verdicts == verdict)):
            yield Finding.of_rows(
                rows,
                kind=kind,
                what=f"{share(len(rows), len(verdicts))} {fault}.",
                remedy=remedy,
                serious=len(rows) > 0.02 * len(verdicts),
                dropped_by=None if is_mislabelled(verdicts) else "check_language",
            )
