"""Find seqdm's part of a checkpoint, and the vocabulary in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.tokenization.vocabulary import Vocabulary

FORMAT_KEY, FORMAT = "seqdm_format", 1


def find_state(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """Lightning files the state under the module's class name, which a subclass changes."""
    for state in (checkpoint, *checkpoint.values()):
        if isinstance(state, dict) and FORMAT_KEY in state:
            return state
    return None


def vocabulary_in(state: dict[str, Any]) -> Vocabulary:
    if state.get(FORMAT_KEY) != FORMAT:
        raise SeqdmError(
            f"The checkpoint's seqdm state has format version {state.get(FORMAT_KEY)}, and this "
            f"seqdm reads version {FORMAT}. Upgrade seqdm."
        )
    return Vocabulary(**state["vocabulary"])


def read_state(name: str) -> dict[str, Any]:
    import torch

    try:
        path = Path(name).expanduser()
        state = find_state(torch.load(path, map_location="meta", weights_only=True))
    except Exception as error:  # a damaged archive can raise nearly anything
        problem = str(error).partition("\n")[0][:200].rstrip(". ")
        raise SeqdmError(f"Cannot load the checkpoint {name}: {problem}. Check the path.") from None
    if state is None:
        raise SeqdmError(f"{name} was not trained with seqdm. Name its tokenizer.json instead.")
    return state
