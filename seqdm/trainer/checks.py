"""Refuse the Trainer settings under which the gradient would not be the one planned."""

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from seqdm.errors import SeqdmError


def check_data_parallel(trainer: Trainer) -> None:
    sampling = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
    replicas = sampling.get("num_replicas", trainer.world_size)
    if replicas != trainer.world_size:
        raise SeqdmError(
            f"{type(trainer.strategy).__name__} has {replicas} data-parallel replicas on "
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
