"""Checks shared by the option groups, which arrive from Python, YAML and checkpoints."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from seqdm.errors import SeqdmError

Group = TypeVar("Group")
_adapter, _hints = functools.cache(TypeAdapter), functools.cache(get_type_hints)

if TYPE_CHECKING:
    Function: TypeAlias = Callable[..., Any] | str | None
else:
    Function = str | None  # all that a config file can hold


def as_group(kind: type[Group], value: Any) -> Group:
    """Accept an option group as an instance, a mapping of its fields, or None for the defaults."""
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    if not isinstance(value, Mapping):
        raise SeqdmError(f"Expected {kind.__name__}(...) or a dict of its fields, not {value!r}.")
    check_names(kind.__name__, value, _types(kind))
    return kind(**value)


def check_names(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a name that is not known, and suggest the closest one that is."""
    names = list(known)
    for name in given:
        if name not in names:
            close = difflib.get_close_matches(str(name), names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(names)}."
            raise SeqdmError(f"{owner} has no option {name!r}. {hint}")


def check_fields(
    group: Any, *, positive: Iterable[str] = (), unchecked: Iterable[str] = (), owner: str = ""
) -> None:
    """Turn each field of a frozen dataclass into a plain value and check it against its type."""
    owner = owner or type(group).__name__
    for name, hint in _types(type(group)).items():
        value = _plain(getattr(group, name))
        object.__setattr__(group, name, value)
        if name not in unchecked and not _fits(value, hint):
            wanted = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
            quote = " In YAML, put words such as no in quotes." if isinstance(value, bool) else ""
            raise SeqdmError(f"{owner}({name}={value!r:.200}) must be {wanted}.{quote}")
        if name in positive and value is not None and not 0 < value < math.inf:
            raise SeqdmError(f"{owner}({name}={value!r}) must be above 0.")


def check_count(name: str, value: Any, least: int) -> int:
    """Return the value as an int. Refuse it unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise SeqdmError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def changed_fields(group: Any) -> dict[str, Any]:
    """Return the fields of a dataclass that differ from their defaults."""
    values = ((field, getattr(group, field.name)) for field in dataclasses.fields(group))
    return {
        field.name: value
        for field, value in values
        if value is not None and (field.default is None or value != field.default)
    }


def _plain(value: Any) -> Any:
    """Replace paths, tuples and NumPy scalars, which a `weights_only` load would refuse."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


def _types(kind: Any) -> dict[str, Any]:
    hints = _hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _fits(value: Any, hint: Any) -> bool:
    try:
        _adapter(hint).validate_python(value, strict=True)
    except ValidationError:
        return False
    return True


def resolve(function: Any, option: str) -> Callable[..., Any]:
    """Return the function that an option holds, importing it if it is given by its path."""
    try:
        resolved = resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise SeqdmError(f"Cannot import {option}={function!r}: {error}. Check its path.") from None
    if not callable(resolved):
        raise SeqdmError(f"{option}={function!r:.100} must be a function, or its import path.")
    return resolved


def import_path(function: Any) -> str | None:
    """Return a function's import path, or None if it has none, as a lambda does not."""
    if isinstance(function, str):
        return function
    module = getattr(function, "__module__", "__main__")
    name = getattr(function, "__qualname__", "<>")
    return None if module.startswith("__") or "<" in name else f"{module}.{name}"
