"""Read a saved state. One from an older release is upgraded here, and nowhere later."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqdm.checkpoint import upgrading
from seqdm.checkpoint.state import (
    MODULE_FORMAT,
    MODULE_KEY,
    RUN_FORMAT,
    ModuleState,
    Position,
    RunState,
)
from seqdm.errors import SeqdmError
from seqdm.options.groups import SHARDED_STATE
from seqdm.tokenizer.vocabulary import Vocabulary


def read_run_state(saved: dict[str, Any]) -> RunState:
    if "fingerprint" not in saved:
        raise SeqdmError(f"A state with the keys {list(saved)} is not from a seqdm loader.")
    saved = upgrading.run_state(saved)
    _check_format("The loader's state", saved["format"], RUN_FORMAT)
    return RunState(
        fingerprint=saved["fingerprint"],
        batches_per_update=saved["batches_per_update"],
        position=Position(*(saved[name] for name in Position._fields)),
        progress=saved.get("at"),
        schedulers=saved.get("schedulers"),
        rows_version=saved["rows_version"],
    )


def read_module_state(saved: dict[str, Any]) -> ModuleState:
    _check_format("The checkpoint's seqdm state", saved.get(MODULE_KEY), MODULE_FORMAT)
    run = read_run_state(saved["run"]) if saved.get("run") else None
    training = run.fingerprint if run else upgrading.fingerprint(saved.get("trained_with", {}))
    return ModuleState(Vocabulary.from_state(saved["vocabulary"]), training, run)


def find_module_state(checkpoint: Mapping[str, Any]) -> ModuleState | None:
    """Find seqdm's state, which Lightning files under the class name of the module."""
    for saved in (checkpoint, *checkpoint.values()):
        if isinstance(saved, dict) and MODULE_KEY in saved:
            return read_module_state(saved)
    return None


def load_module_state(name: str) -> ModuleState:
    import torch

    path = Path(name).expanduser()
    try:
        file = path / SHARDED_STATE if path.is_dir() else path
        checkpoint = dict(torch.load(file, "meta", weights_only=True))
    except Exception as error:  # a damaged archive can raise nearly anything
        problem = str(error).partition("\n")[0][:200].rstrip(". ")
        raise SeqdmError(f"Cannot load the checkpoint {name}: {problem}. Check the path.") from None
    if (state := find_module_state(checkpoint)) is None:
        raise SeqdmError(f"{name} was not trained with seqdm. Name its tokenizer.json instead.")
    return state


def _check_format(what: str, found: Any, known: int) -> None:
    if found != known:
        raise SeqdmError(
            f"{what} has format version {found}, and this seqdm reads version {known}. "
            "Upgrade seqdm."
        )
