"""Refuse a Trainer or a checkpoint with which training would not be the one planned."""

import warnings
from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from seqdm.errors import SeqdmError
from seqdm.options.settings import Settings
from seqdm.tokenizer.assembly import with_options
from seqdm.tokenizer.vocabulary import Vocabulary

# These leave the division by the accumulation to Lightning, and average over the ranks.
_CONFIRMED = {"SingleDeviceStrategy", "DDPStrategy", "FSDPStrategy", "ModelParallelStrategy"}
# Their subclasses that hand the step or the loader to another engine.
_UNCONFIRMED = {"DeepSpeedStrategy", "XLAStrategy", "SingleDeviceXLAStrategy"}
WRONG_PACKAGE = (
    "seqdm is built on lightning.pytorch, whose classes pytorch_lightning does not accept. Import "
    "Trainer and LightningModule from lightning.pytorch."
)


def check_package(trainer: object) -> None:
    if any(kind.__module__.startswith("pytorch_lightning.") for kind in type(trainer).__mro__):
        raise SeqdmError(WRONG_PACKAGE)


def check_strategy(trainer: Trainer, *, fitting: bool) -> None:
    strategy = trainer.strategy
    # By name, since a loader alone also works with pytorch_lightning's copies of the classes.
    kinds = {kind.__name__ for kind in type(strategy).__mro__}
    confirmed = kinds & _CONFIRMED and not kinds & _UNCONFIRMED
    if fitting and (strategy.handles_gradient_accumulation or not confirmed):
        raise SeqdmError(
            f"seqdm cannot confirm how {type(strategy).__name__} scales the loss. Use "
            "strategy='ddp' or 'fsdp', or drive the engine from a loop of your own over "
            "dm.loader('train').updates()."
        )
    sampling = getattr(strategy, "distributed_sampler_kwargs", None) or {}
    replicas = sampling.get("num_replicas", trainer.world_size)
    if replicas != trainer.world_size:
        raise SeqdmError(
            f"{type(strategy).__name__} has {replicas} data-parallel replicas on "
            f"{trainer.world_size} ranks. seqdm gives each rank its own batches, which would break "
            "a model-parallel group. Use a data-parallel strategy such as 'ddp'."
        )


def check_accumulation(trainer: Trainer, accumulation: int) -> None:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(item, GradientAccumulationScheduler) for item in callbacks):
        raise SeqdmError(
            "GradientAccumulationScheduler changes the accumulation after the updates are "
            "planned, which would mis-scale the loss. Remove it."
        )
    if accumulation > 1 and not trainer.lightning_module.automatic_optimization:
        raise SeqdmError(
            f"An update needs {accumulation} accumulated batches, and Lightning does not "
            "accumulate under manual optimization. Raise max_tokens, or remove tokens_per_update."
        )


def check_new_tokens(saved: Vocabulary, settings: Settings, weights: Iterable[Any]) -> None:
    """Refuse to resume with tokens for which the saved weights have no embeddings."""
    known, extended = saved.encoder("source").ids, with_options(saved, settings.tokenization)
    specs = [spec for split in ("train", "val") for spec in settings.corpora(split)]
    tags = [tag for spec in specs for tag in spec.all_tags.values()]
    wanted = dict.fromkeys([*(settings.tokenization.add_tokens or []), *tags])
    if not (new := [token for token in wanted if token not in known]):
        return
    remedy = (
        f"The checkpoint's tokenizer lacks {new}. To add them, start a new run: give the module "
        f"Tokenization(pretrained=CHECKPOINT, add_tokens={new}), load the checkpoint's weights, "
        "grow the model's embeddings and output layer to dm.vocab_size, and call fit without "
        "ckpt_path. A token that is in add_tokens from the start needs none of this."
    )
    size, grows = saved.size("source"), extended.sizes != saved.sizes
    is_full = grows and any(size in getattr(tensor, "shape", ()) for tensor in weights)
    if is_full or any(token not in extended.encoder("source").ids for token in new):
        raise SeqdmError(remedy)
    if grows:
        message = f"The model's embeddings must have {extended.size('source')} rows already."
        warnings.warn(f"{message} {remedy}", stacklevel=2)
