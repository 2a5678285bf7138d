"""Score texts against references."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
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

_NAMES = ("bleu", "chrf", "chrf++", "ter", "exact_match")
# sacrebleu's own choices, and characters for other scripts that put no spaces between words.
_BLEU_TOKENIZERS = {"zh": "zh", "yue": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_BLEU_TOKENIZERS |= dict.fromkeys(("th", "lo", "km", "my", "bo"), "char")
# For any other name, the references' script decides. Japanese is told by its kana, however few.
_BY_SCRIPT = [
    (f"[{KANA}]", 0.1, "ja-mecab"),
    (r"\p{Hangul}", 0.3, "ko-mecab"),
    (HAN, 0.3, "zh"),
    (f"[{UNSPACED_ALPHABETS}]", 0.3, "char"),
]


class Metrics:
    def __init__(self, specs: MetricSpecs, bleu_tokenizer: str | None, usual: str = "13a") -> None:
        """BLEU takes the `usual` tokenizer unless the user has given one."""
        if bleu_tokenizer is not None:
            check_names("bleu_tokenizer", [bleu_tokenizer], BLEU.TOKENIZERS)
        self._metrics = {
            name: _built_in(spec, bleu_tokenizer, usual) if isinstance(spec, str) else spec
            for name, spec in _by_name(specs).items()
        }
        self.signatures: dict[str, str] = {}

    def score(
        self, texts: list[str], references: list[list[str]], sources: list[str] | None = None
    ) -> dict[str, float]:
        """Score the texts. `references` has a list for each set of them, in step with `texts`."""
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
            more = {"sources": list(sources)} if sources and _takes_sources(metric) else {}
            scores |= _as_scores(name, fresh(list(texts), each, **more))
        return scores


def _takes_sources(metric: Any) -> bool:
    function = metric.update if isinstance(metric, torchmetrics.Metric) else metric
    try:
        return "sources" in inspect.signature(function).parameters
    except ValueError:  # a function in C may have no signature
        return False


def usual_tokenizer(lang: str, references: list[str]) -> str:
    """sacrebleu's tokenizer for this language or, if its name does not tell, for this script."""
    if tokenizer := _BLEU_TOKENIZERS.get(code_of(lang) or ""):
        return tokenizer
    letters = "".join(regex.findall(r"[\p{L}\p{M}]+", " ".join(references)))
    for script, least_share, tokenizer in _BY_SCRIPT:
        if len(regex.findall(script, letters)) > least_share * len(letters):
            return tokenizer
    return "13a"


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


def _built_in(name: str, bleu_tokenizer: str | None, usual: str) -> Any:
    if "." in name or ":" in name:
        found = resolve(name, "metrics")
        return found() if isinstance(found, type) else found
    check_names("metrics", [name], _NAMES)
    if name == "bleu":
        return _bleu(bleu_tokenizer, usual)
    makers: dict[str, Callable[[], Any]] = {
        "chrf": CHRF,
        "chrf++": lambda: CHRF(word_order=2),
        "ter": TER,
    }
    return makers[name]() if name in makers else _exact_match


def _bleu(given: str | None, usual: str) -> BLEU:
    tokenizer = given or usual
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
