"""Tell whether each side is in its language, with py3langid."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from langcodes import Language, tag_is_valid
from tqdm import tqdm

from seqdm.errors import visible
from seqdm.options.languages import (
    UNDETERMINED,
    code_of,
    english_name,
    is_common_language,
    language_of,
)
from seqdm.quality.inspector import Finding, Inspector, Sample, share
from seqdm.storage.cache import write_durably
from seqdm.storage.keys import languages_key

KINDS = ["swapped_sides", "wrong_language"]
FINE, WRONG, SWAPPED = range(3)
# Another language must be this many times as likely. Short or mixed texts then pass.
_ODDS = math.exp(3)
_NO_LANGUAGE = "zxx"
_MIN_TEXTS, _MAX_TEXTS, _MAX_CHARACTERS = 10, 50, 300  # in the sample of a side
_SWAP_REMEDY = "Swap the files or columns, or source_lang and target_lang."
_NAME_REMEDY = "Check the files and the language names."


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _labels_of(lang: str) -> list[str]:
    """Return py3langid's labels for a language and its varieties. It may have none."""
    wanted = _family(lang)
    return [label for label in _identifier().labels if wanted and _family(label) == wanted]


@cache
def _family(lang: str) -> str | None:
    """Return the code of the language's macrolanguage, or else its own."""
    from langcodes.data_dicts import MACROLANGUAGES

    code = code_of(lang)
    return MACROLANGUAGES.get(code, code) if code else None


def check_sampled_languages(inspector: Inspector, sample: Sample) -> Iterator[Finding]:
    """Find a corpus whose sides are swapped, or a whole side that is in another language."""
    spec = inspector.corpus.spec
    # Beside a name that is no language, such as `pe`, one such as `mt` is none either.
    if not (spec.languages_are_known and all(map(_names_language, spec.langs.values()))):
        return
    actual = {side: _other_language(sample.texts[side], lang) for side, lang in spec.langs.items()}
    if _are_swapped(actual, spec.langs):
        yield Finding(
            kind="swapped_sides",
            what=f"the sides are swapped: a sample has {spec.target_lang!r} as its source and "
            f"{spec.source_lang!r} as its target.",
            remedy=_SWAP_REMEDY,
            stops=True,
            examples=sample.rows[:1].tolist(),
        )
        return
    for side, code in actual.items():
        if code and code != UNDETERMINED and _is_identifiable(spec.langs[side]):
            yield Finding(
                kind="wrong_language",
                what=f"the {side} is named {spec.langs[side]!r}, and a sample of it reads as "
                f"{english_name(code)}.",
                remedy=_NAME_REMEDY,
                stops=True,
                examples=sample.rows[:1].tolist(),
            )


def _names_language(name: str) -> bool:
    """Return True for a code, or a common language's name. Many words are a rare one's name."""
    return is_common_language(name) or bool(language_of(name) and tag_is_valid(name))


def _other_language(texts: pa.Array, lang: str) -> str | None:
    """Return the code of the language that the texts are in, or None if it may be `lang`.

    It may be if a tenth of them read as `lang`, or if they are too few to tell. Another language
    must be beyond doubt in most of them, or else the code is UNDETERMINED, as for made-up words.
    """
    spaced = texts.take(np.arange(0, len(texts), math.ceil(len(texts) / _MAX_TEXTS)))
    distinct = {text[:_MAX_CHARACTERS] for text in spaced.to_pylist() if text.strip()}
    if len(distinct) < _MIN_TEXTS:
        return None
    expected, votes = _family(lang), Counter[str | None]()
    for text in distinct:
        chances = _chances_by_family(text)
        best = max(chances, key=chances.__getitem__)
        if best == expected or chances[best] > max(0.5, _ODDS * chances[expected]):
            votes[best] += 1
        if votes[expected] >= len(distinct) / 10:
            return None
    majority = (code for code, count in votes.items() if count > len(distinct) / 2)
    return next((code for code in majority if code != _NO_LANGUAGE), UNDETERMINED)


def _chances_by_family(text: str) -> dict[str | None, float]:
    chances: dict[str | None, float] = defaultdict(float)
    for label, chance in _identifier().rank(text):
        chances[_family(label)] += chance
    return chances


def _are_swapped(actual: dict[str, str | None], langs: dict[str, str]) -> bool:
    """Return True if neither side is in its language, and each may be in the other's."""
    if len(actual) < 2 or not all(actual.values()):
        return False
    crossed = [(actual["source"], langs["target"]), (actual["target"], langs["source"])]
    matches = [code == _family(lang) for code, lang in crossed if _is_identifiable(lang)]
    return bool(matches) and all(matches)


def _is_identifiable(lang: str) -> bool:
    """Return True if py3langid has the language, and in this script: not so for `hi-Latn`."""
    language = language_of(lang)
    scripts = {Language.get(label).maximize().script for label in _labels_of(lang)}
    return language is not None and language.maximize().script in scripts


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
        title = f"Checking the languages of {corpus.spec.split} {visible(corpus.name)}"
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
        SWAPPED: ("swapped_sides", "have their sides swapped", _SWAP_REMEDY),
        WRONG: ("wrong_language", f"are not in {' and '.join(langs)}", _NAME_REMEDY),
    }
    for verdict, (kind, fault, remedy) in faults.items():
        if len(rows := np.flatnonzero(verdicts == verdict)):
            yield Finding.of_rows(
                rows,
                kind=kind,
                what=f"{share(len(rows), len(verdicts))} {fault}.",
                remedy=remedy,
                serious=len(rows) > 0.02 * len(verdicts),
                stops=verdict == SWAPPED or is_mislabelled(verdicts),
                dropped_by=None if is_mislabelled(verdicts) else "check_language",
            )
