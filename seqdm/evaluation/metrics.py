"""Score texts against references."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torchmetrics
from sacrebleu.metrics import BLEU, CHRF, TER

from seqdm.corpus.languages import language_of
from seqdm.errors import SeqdmError
from seqdm.functions import resolve
from seqdm.validation import check_names

if TYPE_CHECKING:
    MetricSpecs: TypeAlias = Sequence[Any] | Mapping[str, Any]
else:
    MetricSpecs = Sequence[str] | dict[str, str]  # all that a config file can hold

_NAMES = ("bleu", "chrf", "chrf++", "ter", "exact_match")
# sacrebleu's own choices, and characters for other scripts that put no spaces between words.
_BLEU_TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_BLEU_TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")


class Metrics:
    def __init__(self, specs: MetricSpecs, bleu_tokenizer: str | None, lang: str = "en") -> None:
        if bleu_tokenizer is not None:
            check_names("bleu_tokenizer", [bleu_tokenizer], BLEU.TOKENIZERS)
        self._metrics = {
            name: _built_in(spec, bleu_tokenizer, lang) if isinstance(spec, str) else spec
            for name, spec in _by_name(specs).items()
        }
        self.signatures: dict[str, str] = {}

    def score(self, texts: list[str], references: list[list[str]]) -> dict[str, float]:
        """`references` has one list for each set of them."""
        scores = {}
        each = (
            references[0]
            if len(references) == 1
            else list(map(list, zip(*references, strict=True)))
        )
        for name, metric in self._metrics.items():
            if isinstance(metric, BLEU | CHRF | TER):
                scores[name] = metric.corpus_score(texts, references).score
                self.signatures[name] = str(metric.get_signature())
                continue
            # Calling a torchmetrics object scores these texts alone, and asks no other rank.
            fresh = metric.clone() if isinstance(metric, torchmetrics.Metric) else metric
            scores |= _as_scores(name, fresh(list(texts), each))
        return scores


def _by_name(specs: MetricSpecs) -> dict[str, Any]:
    if isinstance(specs, Mapping):
        named = list(specs.items())
    else:
        listed = [specs] if isinstance(specs, str) or callable(specs) else specs
        named = [(_name_of(spec), spec) for spec in listed]
    found: dict[str, Any] = {}
    for name, spec in named:
        if not (isinstance(spec, str | BLEU | CHRF | TER) or callable(spec)):
            raise SeqdmError(
                f"The metric {name} must be a name, a function or a torchmetrics object."
            )
        if found.setdefault(name, spec) is not spec:
            raise SeqdmError(f"Two metrics are named {name}. Give metrics={{'name': metric, ...}}.")
    return found


def _name_of(spec: Any) -> str:
    if isinstance(spec, str):
        return spec.replace(":", ".").rpartition(".")[2]
    return getattr(spec, "__name__", type(spec).__name__).strip("<>")


def _built_in(name: str, bleu_tokenizer: str | None, lang: str) -> Any:
    if "." in name or ":" in name:
        found = resolve(name, "metrics")
        return found() if isinstance(found, type) else found
    check_names("metrics", [name], _NAMES)
    if name == "bleu":
        return _bleu(bleu_tokenizer, lang)
    makers: dict[str, Callable[[], Any]] = {
        "chrf": CHRF,
        "chrf++": lambda: CHRF(word_order=2),
        "ter": TER,
    }
    return makers[name]() if name in makers else _exact_match


def _bleu(given: str | None, lang: str) -> BLEU:
    language = language_of(lang)
    tokenizer = given or _BLEU_TOKENIZERS.get(str(language and language.language), "13a")
    try:
        return BLEU(tokenize=tokenizer, force=True)
    except (RuntimeError, ImportError, OSError) as error:
        problem = f"BLEU's tokenizer {tokenizer} cannot be loaded: {' '.join(str(error).split())}"
        if given:
            raise SeqdmError(f"{problem} Or choose another bleu_tokenizer.") from None
        warnings.warn(f"{problem} Until then, BLEU counts characters.", stacklevel=2)
        return BLEU(tokenize="char", force=True)


def _exact_match(texts: list[str], references: list[Any]) -> float:
    pairs = zip(texts, references, strict=True)
    return (
        100
        * sum(text in ([one] if isinstance(one, str) else one) for text, one in pairs)
        / len(texts)
    )


def _as_scores(name: str, value: Any) -> dict[str, float]:
    try:
        if isinstance(value, Mapping):
            return {f"{name}_{key}": float(score) for key, score in value.items()}
        return {name: float(value)}
    except (TypeError, ValueError, RuntimeError):
        raise SeqdmError(
            f"The metric {name} gave {value!r:.100}. It must give a number, or a dict of them."
        ) from None
