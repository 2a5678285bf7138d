"""PyTorch Lightning DataModules for translation and other sequence-to-sequence training.

The names in `__all__` are the public API. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqdm.batching.batch import Batch
    from seqdm.batching.options import Batching
    from seqdm.corpus.options import Corpus
    from seqdm.datamodule import TranslationDataModule
    from seqdm.errors import SeqdmError
    from seqdm.prepared.selection import Filters
    from seqdm.tokenization.options import Tokenization
    from seqdm.toy.arithmetic import ToyArithmeticDataModule
    from seqdm.training.evaluator import Evaluator
    from seqdm.training.loader import Loading

__all__ = [
    "Batch",
    "Batching",
    "Corpus",
    "Evaluator",
    "Filters",
    "Loading",
    "SeqdmError",
    "Tokenization",
    "ToyArithmeticDataModule",
    "TranslationDataModule",
]

# Imported on first use: torch and Lightning take seconds, and the `seqdm` command needs neither.
_MODULES = {
    "Batch": "batching.batch",
    "Batching": "batching.options",
    "Corpus": "corpus.options",
    "Evaluator": "training.evaluator",
    "Filters": "prepared.selection",
    "Loading": "training.loader",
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
