"""PyTorch Lightning DataModules for translation and other sequence-to-sequence training.

The names in `__all__` are the public API. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqdm.augmentation.options import Augmentation
    from seqdm.batches.batch import Batch
    from seqdm.corpus.options import Corpus
    from seqdm.datamodule import TranslationDataModule
    from seqdm.errors import SeqdmError
    from seqdm.evaluation.evaluator import Evaluator
    from seqdm.evaluation.scorer import Scorer
    from seqdm.filters.options import Filters
    from seqdm.planning.options import Batching
    from seqdm.serving.options import Loading
    from seqdm.tokenization.options import Tokenization
    from seqdm.toy.arithmetic import ToyArithmeticDataModule

__all__ = [
    "Augmentation",
    "Batch",
    "Batching",
    "Corpus",
    "Evaluator",
    "Filters",
    "Loading",
    "Scorer",
    "SeqdmError",
    "Tokenization",
    "ToyArithmeticDataModule",
    "TranslationDataModule",
]

# Imported on first use: torch and Lightning take seconds, and `seqdm --help` needs neither.
_MODULES = {
    "Augmentation": "augmentation.options",
    "Batch": "batches.batch",
    "Batching": "planning.options",
    "Corpus": "corpus.options",
    "Evaluator": "evaluation.evaluator",
    "Filters": "filters.options",
    "Loading": "serving.options",
    "Scorer": "evaluation.scorer",
    "SeqdmError": "errors",
    "Tokenization": "tokenization.options",
    "ToyArithmeticDataModule": "toy.arithmetic",
    "TranslationDataModule": "datamodule",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'seqdm' has no attribute {name!r}")
    return getattr(import_module(f"seqdm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
