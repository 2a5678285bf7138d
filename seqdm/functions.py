"""Users' functions, which a config file or a checkpoint can hold only by their import paths."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias

from seqdm.errors import SeqdmError

if TYPE_CHECKING:
    Function: TypeAlias = Callable[..., Any] | str | None
else:
    Function = str | None  # all that a config file can hold


def resolve(function: Any, option: str) -> Callable[..., Any]:
    try:
        found = resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise SeqdmError(f"Cannot import {option}={function!r}: {error}. Check its path.") from None
    if not callable(found):
        raise SeqdmError(f"{option}={function!r:.100} must be a function, or its import path.")
    return found


def import_path(function: Any) -> str | None:
    """None for one that another program could not import, such as a lambda."""
    if isinstance(function, str):
        return function
    module, name = (
        getattr(function, "__module__", "__main__"),
        getattr(function, "__qualname__", "<>"),
    )
    return None if module.startswith("__") or "<" in name else f"{module}.{name}"
