"""Refuse or warn of a Trainer or a checkpoint with which training would not be the one planned.

`Batch.loss` is scaled for a loop that divides each loss by the accumulation and averages the
gradients over the ranks. Most checks here make sure that the Trainer is such a loop.
"""

from collections.abc import Iterable
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from seqdm.errors import SeqdmError, warn
from seqdm.lightning.internals import validates_by_time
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
    """Refuse a Trainer from pytorch_lightning, which does not take the module for a DataModule."""
    if any(kind.__module__.startswith("pytorch_lightning.") for kind in type(trainer).__mro__):
        raise SeqdmError(WRONG_PACKAGE)


def check_strategy(trainer: Trainer, *, fitting: bool) -> None:
    """Refuse a strategy that may scale the loss differently, or whose ranks share their batches."""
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
    """Refuse a Trainer that would not accumulate this many batches for every update."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(callback, GradientAccumulationScheduler) for callback in callbacks):
        raise SeqdmError(
            "GradientAccumulationScheduler changes the accumulation after the updates are "
            "planned, which would mis-scale the loss. Remove it."
        )
    if accumulation > 1 and not trainer.lightning_module.automatic_optimization:
        raise SeqdmError(
            f"An update needs {accumulation} accumulated batches, and Lightning does not "
            "accumulate under manual optimization. Raise max_tokens, or remove tokens_per_update."
        )


def check_no_validation_schedule(trainer: Trainer, val_every_n_updates: int) -> None:
    """Refuse a Trainer that has its own idea of when to validate."""
    skips_epochs = (trainer.check_val_every_n_epoch or 1) != 1
    if validates_by_time(trainer) or _validates_by_batches(trainer) or skips_epochs:
        raise SeqdmError(
            f"val_every_n_updates={val_every_n_updates} decides when to validate. Remove it, or "
            "the Trainer's val_check_interval and check_val_every_n_epoch."
        )


def check_whole_updates(trainer: Trainer) -> None:
    """Refuse a limit on the batches that ends inside an update. The Trainer must have a loader."""
    batches, accumulation = trainer.num_training_batches, trainer.accumulate_grad_batches
    if batches % accumulation > 0 and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        overfits = trainer.overfit_batches  # type: ignore[attr-defined]
        name = "overfit_batches" if overfits else "limit_train_batches"
        raise SeqdmError(
            f"Trainer({name}=...) ends an epoch after {batches} batches, which leaves its last "
            f"update partly filled and mis-scaled. Use a multiple of {accumulation}, such as "
            f"{batches + -batches % accumulation}."
        )


def warn_of_trainer_options(trainer: Trainer, settings: Settings) -> None:
    """Warn of options that will not follow the updates. The Trainer must have its loaders."""
    if trainer.fast_dev_run:  # type: ignore[attr-defined]
        return
    if settings.val_every_n_updates:
        if trainer.limit_val_batches and not any(trainer.num_val_batches):
            message = "val_every_n_updates has no effect without `val` and a validation_step."
            warn(message, stacklevel=2)
    elif (
        settings.batching.tokens_per_update
        and trainer.enable_validation
        and _validates_by_batches(trainer)
    ):
        warn(
            f"Trainer(val_check_interval={trainer.val_check_interval}) counts batches, so it "
            "falls on other updates on other hardware. Give the module val_every_n_updates.",
            stacklevel=2,
        )


def _validates_by_batches(trainer: Trainer) -> bool:
    """Return True if `val_check_interval` is a number of batches or a part of an epoch."""
    if validates_by_time(trainer):
        return False
    # To Lightning, the int 1 is every batch, and the float 1.0 is every epoch.
    return isinstance(trainer.val_check_interval, int) or trainer.val_check_interval != 1


def check_new_tokens(saved: Vocabulary, settings: Settings, weights: Iterable[Any]) -> None:
    """Refuse to resume with tokens for which the saved weights have no embeddings."""
    known = saved.encoder("source").ids
    extended = with_options(saved, settings.tokenization)
    specs = [spec for split in ("train", "val") for spec in settings.corpora(split)]
    tags = [tag for spec in specs for tag in spec.all_tags.values()]
    wanted = dict.fromkeys([*(settings.tokenization.add_tokens or []), *tags])
    new = [token for token in wanted if token not in known]
    if not new:
        return
    remedy = (
        f"The checkpoint's tokenizer lacks {new}. To add them, start a new run: give the module "
        f"Tokenization(pretrained=CHECKPOINT, add_tokens={new}), load the checkpoint's weights, "
        "grow the model's embeddings and output layer to dm.vocab_size, and train without "
        "ckpt_path or resume_from_checkpoint. A token that is in add_tokens from the start needs "
        "none of this."
    )
    if any(token not in extended.encoder("source").ids for token in new):
        raise SeqdmError(remedy)
    if extended.sizes == saved.sizes:
        return
    # A weight of exactly the saved size is taken for an embedding table with no spare rows.
    size = saved.size("source")
    if any(size in getattr(tensor, "shape", ()) for tensor in weights):
        raise SeqdmError(remedy)
    message = f"The model's embeddings must have {extended.size('source')} rows already."
    warn(f"{message} {remedy}", stacklevel=2)


def explain_size_mismatch(error: BaseException, trainer: Trainer) -> None:
    """Add the remedy to torch's error, which comes before Lightning shows seqdm its state."""
    if trainer.ckpt_path and "size mismatch for" in str(error):
        error.add_note(
            "If the model is sized by dm.vocab_size, the checkpoint may have another tokenizer "
            f"than the module has trained. Set Tokenization(pretrained={str(trainer.ckpt_path)!r}),"
            " without `extend` or any option for training one."
        )
