"""Refuse whatever would make transformers' Trainer take other steps than seqdm has planned."""

from dataclasses import fields
from typing import Any

import torch
import transformers

from seqdm.errors import SeqdmError
from seqdm.options.settings import Settings

# The first and the last release whose loop is known to scale a loss as seqdm expects.
OLDEST, NEWEST = (5, 26), (5, 27)
_OWN_LOOP = "or write a loop over dm.loader('train'), as docs/loops.md shows"
_BACK_ENDS = ("NO", "MULTI_CPU", "MULTI_GPU")  # one process, or DDP
# peft's methods that put virtual tokens before the input.
_PROMPT_TUNING = ("PROMPT_TUNING", "P_TUNING", "MULTITASK_PROMPT_TUNING")
# What to give in place of each of the Trainer's own arguments, and of each of `args`.
_INSTEAD_OF_OPTION = {
    "train_dataset": "Give the module `train`",
    "eval_dataset": "Give the module `val`",
    "data_collator": "The module makes the batches",
    "processing_class": "The module's own tokenizer is saved with the model",
    "compute_loss_func": "Override the Trainer's `batch_loss`",
    "compute_metrics": "Give the Trainer `metrics`",
    "preprocess_logits_for_metrics": "Give the Trainer `metrics`",
}
_INSTEAD_OF_ARGUMENT = {
    "per_device_train_batch_size": "Set Batching(max_tokens=...) or max_pairs",
    "per_device_eval_batch_size": "Set Batching(max_tokens=...) or max_pairs",
    "auto_find_batch_size": "Set Batching(max_tokens=..., heaviest_first=True)",
    "train_sampling_strategy": "The module sorts by length, unless Batching(shuffle=False)",
    "dataloader_drop_last": "The module drops nothing",
    "dataloader_num_workers": "Set Loading(num_workers=...)",
    "data_seed": "Set the module's `seed`",
    "ignore_data_skip": "A resume skips nothing by reading it",
    "sortish_sampler": "The module sorts by length",
    "deepspeed": f"Use DDP, {_OWN_LOOP}",
    "fsdp": f"Use DDP or Lightning's Trainer, {_OWN_LOOP}",
    "parallelism_config": f"Use DDP, {_OWN_LOOP}",
}


def check_version(version: str) -> None:
    """Refuse a release of transformers outside OLDEST to NEWEST."""
    major_minor = tuple(map(int, version.split(".")[:2]))
    if not OLDEST <= major_minor <= NEWEST:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        raise SeqdmError(
            f"seqdm.hf.Trainer's gradients are confirmed on transformers {oldest} to {newest}, and "
            f"this is {version}. Install 'transformers=={newest}.*', {_OWN_LOOP}."
        )


def check_arguments(args: Any, options: dict[str, Any], settings: Settings) -> None:
    """Refuse what is decided by the module, and so would be ignored or would conflict with it."""
    for name, instead in _INSTEAD_OF_OPTION.items():
        if options.get(name) is not None:
            raise SeqdmError(f"Remove `{name}`, which conflicts with `data`. {instead}.")
    for field in fields(args):
        value = getattr(args, field.name)
        is_given = value not in (field.default, [], "") and value is not False
        if is_given and field.name in _INSTEAD_OF_ARGUMENT:
            raise SeqdmError(
                f"Remove {field.name}={value!r}, which conflicts with `data`. "
                f"{_INSTEAD_OF_ARGUMENT[field.name]}."
            )
    if settings.val_every_n_updates:
        raise SeqdmError(
            "Remove the module's val_every_n_updates, and set eval_strategy='steps' and "
            f"eval_steps={settings.val_every_n_updates} in `args`."
        )


def check_devices(model: Any, args: transformers.TrainingArguments) -> None:
    """Refuse several GPUs in one process, for which transformers uses nn.DataParallel."""
    if args.n_gpu > 1 or isinstance(model, torch.nn.DataParallel):
        raise SeqdmError(
            "nn.DataParallel would cut each batch up again. Start one process for each GPU with "
            "torchrun, or set CUDA_VISIBLE_DEVICES to one."
        )


def check_model(model: Any, vocab_size: int, settings: Settings) -> None:
    """Refuse a model that does not fit the batches' layout, ids or labels."""
    if model.config.is_encoder_decoder != settings.batching.has_encoder:
        raise SeqdmError(
            f"{type(model).__name__} does not suit the module's Batching(layout=...). A causal "
            "model needs 'decoder_only', and one with an encoder 'encoder_decoder'."
        )
    if (rows := model.get_input_embeddings().num_embeddings) < vocab_size:
        raise SeqdmError(
            f"The model has {rows} embeddings, and the tokenizer {vocab_size} ids. Call "
            "model.resize_token_embeddings(dm.vocab_size) first."
        )
    peft_config = getattr(model, "active_peft_config", None)
    if getattr(peft_config, "peft_type", "") in _PROMPT_TUNING:
        raise SeqdmError("Virtual tokens would shift the labels. Use LoRA or prefix tuning.")


def check_back_end(trainer: transformers.Trainer) -> None:
    """Refuse any kind of parallelism but DDP."""
    kind = trainer.accelerator.distributed_type.value
    if kind not in _BACK_ENDS or trainer.get_tp_size() > 1:
        raise SeqdmError(
            f"seqdm.hf.Trainer's gradients are confirmed for one process and for DDP, and not for "
            f"{kind if kind not in _BACK_ENDS else 'tensor parallelism'}. Use DDP, {_OWN_LOOP}."
        )
