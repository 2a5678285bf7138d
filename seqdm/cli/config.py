"""Build a module from LightningCLI's files and from flags, with LightningCLI's own parser."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import ArgumentError, ArgumentParser, get_loader

from seqdm.datamodule import TranslationDataModule
from seqdm.errors import SeqdmError


class Hardware(NamedTuple):
    """The devices and the accumulation that a config's `trainer` section gives."""

    devices: int  # on all nodes; "auto" and the like count as one for each node
    accumulation: int


def read_config(files: list[str], flags: list[str]) -> tuple[TranslationDataModule, Hardware]:
    """Return the module and the hardware. Later files override earlier ones, and flags all."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(TranslationDataModule, "data", required=True)
    arguments: list[str] = []
    trainer: dict[str, Any] = {}
    for path in map(Path, files):
        config = _load_yaml(path)
        config = config.get("fit", config)
        # Either section may be the name of another file, beside this one.
        if data := config.get("data"):
            value = path.parent / data if isinstance(data, str) else _as_yaml(data)
            arguments.append(f"--data={value}")
        if section := config.get("trainer"):
            trainer |= _load_yaml(path.parent / section) if isinstance(section, str) else section
    arguments += map(_as_lightning_flag, flags)
    if not arguments:
        raise SeqdmError(
            "Name the data, with --config FILE or --source_lang, --target_lang, --train."
        )
    try:
        return parser.instantiate(parser.parse_args(arguments)).data, _hardware(trainer)
    except (ArgumentError, TypeError, ValueError) as error:
        raise SeqdmError(_cause(error)) from None


def _hardware(trainer: dict[str, Any]) -> Hardware:
    devices = trainer.get("devices")
    count = len(devices) if isinstance(devices, list) else devices
    per_node = count if isinstance(count, int) and count > 0 else 1
    accumulation = trainer.get("accumulate_grad_batches", 1)
    nodes = trainer.get("num_nodes") or 1
    return Hardware(per_node * nodes, accumulation)


def _as_yaml(value: Any) -> str:
    """Return one line of YAML, with all strings quoted. JSON's escapes would garble an emoji."""
    style: dict[str, Any] = {"default_style": '"', "default_flow_style": True, "width": math.inf}
    return yaml.safe_dump(value, sort_keys=False, **style)


def _cause(error: BaseException) -> str:
    """Return the innermost message that names an option. Outer ones only list the types tried."""
    message, inner = str(error), error.__cause__
    while inner is not None:
        if isinstance(inner, SeqdmError | KeyError) or str(inner).startswith("Parser key"):
            message = str(inner)
        inner = inner.__cause__
    return " ".join(message.split())


def _load_yaml(path: Path) -> dict[str, Any]:
    try:
        config = get_loader("yaml")(path.read_text("utf-8"))
    except OSError as error:
        raise SeqdmError(f"Cannot read the config {path}: {error.strerror}.") from None
    except Exception as error:  # whichever YAML library jsonargparse uses
        raise SeqdmError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise SeqdmError(f"{path} must be a YAML mapping with a `data` section.")
    return config


def _as_lightning_flag(word: str) -> str:
    """Return `--val-share=0.1` as `--data.val_share=0.1`, and a value as it is."""
    flag, equals, value = word.partition("=")
    if not flag.startswith("--") or flag == "--data":
        return word
    name = flag.removeprefix("--").replace("-", "_").removeprefix("data.")
    return f"--data.{name}{equals}{value}"
