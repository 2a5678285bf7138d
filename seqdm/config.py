"""Read a module's arguments from LightningCLI files and from flags, without importing Lightning."""

import dataclasses
import pkgutil
from pathlib import Path
from typing import Any

import yaml

from seqdm.errors import SeqdmError
from seqdm.settings import Settings
from seqdm.validation import check_names

_OWN_CLASS = tuple(f"{path}TranslationDataModule" for path in ("", "seqdm.", "seqdm.datamodule."))
_TRAINING_ONLY = ("loading", "on_mismatch")


def read_config(
    files: list[str], flags: dict[str, str | None], overrides: list[str]
) -> tuple[Settings, int]:
    """The settings, later sources overriding earlier ones, and the Trainer's accumulation."""
    arguments: dict[str, Any] = {}
    class_path, accumulation = _OWN_CLASS[0], 1
    for name in files:
        config = _load(name)
        data = _section(config.get("fit", config), "data", name)
        class_path = data.pop("class_path", class_path)
        _merge(arguments, _section(data, "init_args", name) if "init_args" in data else data)
        trainer = _section(config.get("fit", config), "trainer", name)
        accumulation = trainer.get("accumulate_grad_batches", accumulation)
    for key, text in flags.items():
        if text is not None:
            # Not parsed unless it is a mapping or list: the language `no` must stay a string.
            arguments[key] = _parse(text, key) if text.startswith(("{", "[")) else text
    _merge(arguments, _dotted(overrides))
    if not arguments and class_path in _OWN_CLASS:
        raise SeqdmError(
            "Name the data, with --config FILE or --source_lang, --target_lang, --train."
        )
    return _settings(class_path, arguments), accumulation


def _settings(class_path: str, arguments: dict[str, Any]) -> Settings:
    if class_path in _OWN_CLASS:
        known = [field.name for field in dataclasses.fields(Settings)]
        check_names("TranslationDataModule", arguments, [*known, *_TRAINING_ONLY])
        return Settings(**{key: value for key, value in arguments.items() if key in known})
    from seqdm.datamodule import TranslationDataModule

    try:
        kind = pkgutil.resolve_name(class_path if "." in class_path else f"seqdm.{class_path}")
        if not issubclass(kind, TranslationDataModule):
            raise TypeError("it is no TranslationDataModule")
        return kind(**arguments)._settings
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SeqdmError(f"Cannot build {class_path}: {error}. Check the `data` section.") from None


def _load(name: str) -> dict[str, Any]:
    try:
        config = _parse(Path(name).read_bytes(), name)
    except OSError as error:
        raise SeqdmError(f"Cannot read the config {name}: {error.strerror}.") from None
    if not isinstance(config, dict):
        raise SeqdmError(f"{name} must be a YAML mapping with a `data` section.")
    return config


def _parse(text: str | bytes, place: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise SeqdmError(f"{place} is not valid YAML: {error}") from None


def _section(config: Any, key: str, name: str) -> dict[str, Any]:
    section = (config.get(key) or {}) if isinstance(config, dict) else None
    if not isinstance(section, dict):
        raise SeqdmError(f"The `{key}` section of {name} must be a mapping.")
    return section


def _dotted(words: list[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    remaining = iter(words)
    for word in remaining:
        flag, equals, text = word.partition("=")
        value = text if equals else next(remaining, None)
        if not flag.startswith("--") or value is None:
            raise SeqdmError(f"Cannot read {word!r}. Give settings as --name value.")
        path = flag[2:].replace("-", "_").removeprefix("data.").removeprefix("init_args.")
        nested = _parse(value, flag)
        for key in reversed(path.split(".")):
            nested = {key: nested}
        _merge(arguments, nested)
    return arguments


def _merge(into: dict[str, Any], new: dict[str, Any]) -> None:
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value
