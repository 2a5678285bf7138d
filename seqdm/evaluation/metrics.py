"""Score texts against references, with sacrebleu's metrics or the user's own."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import regex
import torchmetrics
from sacrebleu.metrics import BLEU, CHRF, TER

from seqdm.characters import HAN, KANA, UNSPACED_ALPHABETS
from seqdm.errors import SeqdmError
from seqdm.options.languages import code_of
from seqdm.options.validation import check_names, resolve

if TYPE_CHECKING:
    MetricSpecs: TypeAlias = Sequence[Any] | Mapping[str, Any]
else:
    MetricSpecs = Sequence[str] | dict[str, str]  # all that a config file can hold

_BUILT_IN = ("bleu", "chrf", "chrf++", "ter", "exact_match")
# sacrebleu's own choices, and characters for other scripts that put no spaces between words.
_BLEU_TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_BLEU_TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")
# For any other language, the first script that has more than this share of the references' letters
# decides. Japanese comes first with a low share, since it may be written mostly in Han characters.
_BY_SCRIPT = [
    (f"[{KANA}]", 0.1, "ja-mecab"),
    (r"\p{Hangul}", 0.3, "ko-mecab"),
    (HAN, 0.3, "zh"),
    (f"[{UNSPACED_ALPHABETS}]", 0.3, "char"),
]


class Metrics:
    """The metrics that a user has asked for, checked and ready to score.

    Attributes:
        signatures: After `score`, sacrebleu's signature for each of its metrics.
    """

    def __init__(
        self, specs: MetricSpecs, bleu_tokenizer: str | None, default_tokenizer: str = "13a"
    ) -> None:
        if bleu_tokenizer is not None:
            check_names("bleu_tokenizer", [bleu_tokenizer], BLEU.TOKENIZERS)
        self._metrics = {
            name: _make_metric(spec, bleu_tokenizer, default_tokenizer)
            for name, spec in _by_name(specs).items()
        }
        self.signatures: dict[str, str] = {}

    def score(
        self, texts: list[str], references: list[list[str]], sources: list[str] | None = None
    ) -> dict[str, float]:
        """Return the scores by name. `references` has one or more lists as long as `texts`."""
        # Outside sacrebleu, a metric takes for each text its reference, or a list of several.
        per_text: list[Any] = references[0]
        if len(references) > 1:
            per_text = [list(row) for row in zip(*references, strict=True)]
        scores = {}
        for name, metric in self._metrics.items():
            if isinstance(metric, BLEU | CHRF | TER):
                scores[name] = metric.corpus_score(texts, references).score
                self.signatures[name] = str(metric.get_signature())
                continue
            # Calling a torchmetrics object scores these texts alone, and asks no other rank.
            function = metric.clone() if isinstance(metric, torchmetrics.Metric) else metric
            extra = {"sources": list(sources)} if sources and _takes_sources(metric) else {}
            scores |= _as_scores(name, function(list(texts), per_text, **extra))
        return scores


def default_bleu_tokenizer(lang: str, references: list[str]) -> str:
    """Return sacrebleu's tokenizer for this language or, if that is unknown, for this script."""
    if tokenizer := _BLEU_TOKENIZERS.get(code_of(lang) or ""):
        return tokenizer
    letters = "".join(regex.findall(r"[\p{L}\p{M}]+", " ".join(references)))
    for script, least_share, tokenizer in _BY_SCRIPT:
        if len(regex.findall(script, letters)) > least_share * len(letters):
            return tokenizer
    return "13a"


# From what the user wrote to metrics


def _by_name(specs: MetricSpecs) -> dict[str, Any]:
    """Return a dict, a list or a single metric as a dict, by the names that the scores get."""
    if isinstance(specs, Mapping):
        named = list(specs.items())
    else:
        listed = [specs] if isinstance(specs, str) or callable(specs) else specs
        named = [(_name_of(spec), spec) for spec in listed]
    by_name: dict[str, Any] = {}
    for name, spec in named:
        if not (isinstance(spec, str | BLEU | CHRF | TER) or callable(spec)):
            raise SeqdmError(
                f"The metric {name} must be a name, a function or a torchmetrics object."
            )
        if by_name.setdefault(name, spec) is not spec:
            raise SeqdmError(f"Two metrics are named {name}. Give metrics={{'name': metric, ...}}.")
    return by_name


def _name_of(spec: Any) -> str:
    """Return the last part of an import path, or the name of a function or class."""
    if isinstance(spec, str):
        return spec.replace(":", ".").rpartition(".")[2]
    return getattr(spec, "__name__", type(spec).__name__).strip("<>")


def _make_metric(spec: Any, bleu_tokenizer: str | None, default_tokenizer: str) -> Any:
    """Return the metric that a name or an import path stands for. Anything else is one already."""
    if not isinstance(spec, str):
        return spec
    if "." in spec or ":" in spec:
        imported = resolve(spec, "metrics")
        return imported() if isinstance(imported, type) else imported
    check_names("metrics", [spec], _BUILT_IN)
    match spec:
        case "bleu":
            return _bleu(bleu_tokenizer, default_tokenizer)
        case "chrf":
            return CHRF()
        case "chrf++":
            return CHRF(word_order=2)
        case "ter":
            return TER()
        case _:
            return _exact_match


def _bleu(given: str | None, default: str) -> BLEU:
    """Return BLEU with the given tokenizer. If a default one is missing, count characters."""
    tokenizer = given or default
    try:
        return BLEU(tokenize=tokenizer, force=True)
    except (RuntimeError, ImportError, OSError) as error:
        problem = f"BLEU's tokenizer {tokenizer} cannot be loaded: {' '.join(str(error).split())}"
        if given:
            raise SeqdmError(f"{problem} Or choose another bleu_tokenizer.") from None
        warnings.warn(f"{problem} Until then, BLEU counts characters.", stacklevel=2)
        return BLEU(tokenize="char", force=True)


def _exact_match(texts: list[str], references: list[str] | list[list[str]]) -> float:
    """Return the percentage of texts that equal one of their references."""
    matches = sum(
        text == reference if isinstance(reference, str) else text in reference
        for text, reference in zip(texts, references, strict=True)
    )
    return 100 * matches / len(texts)


# Calling a user's metric


def _takes_sources(metric: Any) -> bool:
    function = metric.update if isinstance(metric, torchmetrics.Metric) else metric
    try:
        return "sources" in inspect.signature(function).parameters
    except ValueError:  # a function in C may have no signature
        return False


def _as_scores(name: str, value: Any) -> dict[str, float]:
    """Return what a metric gave, a number or a dict of them, as scores by name."""
    try:
        if isinstance(value, Mapping):
            return {f"{name}_{key}": float(score) for key, score in value.items()}
        return {name: float(value)}
    except (TypeError, ValueError, RuntimeError):
        raise SeqdmError(
            f"The metric {name} gave {value!r:.100}. It must give a number, or a dict of them."
        ) from None
