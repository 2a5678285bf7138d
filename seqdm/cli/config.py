"""Build a module from LightningCLI's files and from flags, with LightningCLI's own parser."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonargparse import ArgumentError, ArgumentParser, get_loader

from seqdm.datamodule import TranslationDataModule
from seqdm.errors import SeqdmError


class Hardware(NamedTuple):
    """What a config's `trainer` section tells of it."""

    devices: int  # on all nodes. It is 1 a node where they are not counted, as with "auto"
    accumulation: int


def read_config(files: list[str], flags: list[str]) -> tuple[TranslationDataModule, Hardware]:
    """The module and the Trainer's hardware. Later sources override earlier ones."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(TranslationDataModule, "data", required=True)
    words, of_trainer = [], dict[str, Any]()
    for name in files:
        config = _load(Path(name))
        config = config.get("fit", config)
        if data := config.get("data"):
            # A section may be the name of another file, beside this one.
            value = Path(name).parent / data if isinstance(data, str) else _as_yaml(data)
            words.append(f"--data={value}")
        trainer = config.get("trainer") or {}
        trainer = _load(Path(name).parent / trainer) if isinstance(trainer, str) else trainer
        of_trainer |= trainer
    if not words and not flags:
        raise SeqdmError(
            "Name the data, with --config FILE or --source_lang, --target_lang, --train."
        )
    try:
        parsed = parser.parse_args([*words, *map(_as_lightning_flag, flags)])
        return parser.instantiate(parsed).data, _hardware(of_trainer)
    except (ArgumentError, TypeError, ValueError) as error:
        raise SeqdmError(_cause(error)) from None


def _hardware(trainer: dict[str, Any]) -> Hardware:
    devices = trainer.get("devices")
    count = len(devices) if isinstance(devices, list) else devices
    on_a_node = count if isinstance(count, int) and count > 0 else 1
    accumulation = trainer.get("accumulate_grad_batches", 1)
    nodes = trainer.get("num_nodes") or 1
    return Hardware(on_a_node * nodes, accumulation)


def _as_yaml(value: Any) -> str:
    """One line, with every string in quotes. YAML would misread JSON's escapes for an emoji."""
    style: dict[str, Any] = {"default_style": '"', "default_flow_style": True, "width": math.inf}
    return yaml.safe_dump(value, sort_keys=False, **style)


def _cause(error: BaseException) -> str:
    """The innermost error that names an option: the outer ones only list the types tried."""
    message, inner = str(error), error.__cause__
    while inner is not None:
        if isinstance(inner, SeqdmError | KeyError) or str(inner).startswith("Parser key"):
            message = str(inner)
        inner = inner.__cause__
    return " ".join(message.split())


def _load(path: Path) -> dict[str, Any]:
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
    """`--val-share=0.1` as `--data.val_share=0.1`."""
    flag, equals, value = word.partition("=")
    if not flag.startswith("--") or flag == "--data":
        return word
    return f"--data.{flag[2:].replace('-', '_').removeprefix('data.')}{equals}{value}"
