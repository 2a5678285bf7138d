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


def notes_arguments(kind: type[Group]) -> type[Group]:
    """Make a dataclass note its keyword arguments, since a default and a choice can look alike."""
    initialize = kind.__init__

    @functools.wraps(initialize)
    def noting(self: Any, *values: Any, **named: Any) -> None:
        initialize(self, *values, **named)
        # `dataclasses.replace` names every field, which tells nothing of what its caller chose.
        if len(named) < len(dataclasses.fields(self)):
            object.__setattr__(self, "_given", frozenset(named))

    kind.__init__ = noting  # type: ignore[method-assign]
    return kind


def given_arguments(group: Any) -> frozenset[str]:
    return getattr(group, "_given", frozenset())


def check_names(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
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
        value = plain(getattr(group, name))
        object.__setattr__(group, name, value)
        if name not in unchecked and not _fits(value, hint):
            wanted = hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")
            quote = " In YAML, put words such as no in quotes." if isinstance(value, bool) else ""
            raise SeqdmError(f"{owner}({name}={value!r:.200}) must be {wanted}.{quote}")
        if name in positive and value is not None and not 0 < value < math.inf:
            raise SeqdmError(f"{owner}({name}={value!r}) must be above 0.")


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise SeqdmError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def changed_fields(group: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, so that a new field alters no cache key."""
    values = ((field, getattr(group, field.name)) for field in dataclasses.fields(group))
    return {
        field.name: value
        for field, value in values
        if value is not None and (field.default is None or value != field.default)
    }


def plain(value: Any) -> Any:
    """Replace paths, tuples and NumPy scalars, which a `weights_only` load would refuse."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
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
