"""Refuse whatever would make transformers' Trainer take other steps than seqdm has planned."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
import transformers

from seqdm.errors import SeqdmError
from seqdm.options.settings import Settings
from seqdm.serve.split import Split

# The first and the last release whose loop is known to scale a loss as seqdm expects.
OLDEST, NEWEST = (5, 26), (5, 27)
_OWN_LOOP = "or write a loop over dm.loader('train'), as docs/loops.md shows"
_BACK_ENDS = ("NO", "MULTI_CPU", "MULTI_GPU")  # one process, or DDP
# peft's methods that put virtual tokens before the input.
_PROMPT_TUNING = ("PROMPT_TUNING", "P_TUNING", "MULTITASK_PROMPT_TUNING")
# A row that is nearer to the mean than this share of the median distance has not been trained.
_UNTRAINED_DISTANCE = 0.02
_ROWS_SAMPLED = 1000  # to find that median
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


def check_stop_is_learned(model: Any, own_stop_ids: Any, train: Split, settings: Settings) -> None:
    """Refuse a frozen output layer if the answers end only in stop tokens that are new to it.

    A token that is not among the model's `own_stop_ids` is new if the module adds it, or if its
    row is still the mean that `resize_token_embeddings` gives it.
    """
    layer = model.get_output_embeddings()
    if layer is None or any(parameter.requires_grad for parameter in layer.parameters()):
        return
    vocabulary, options = train.vocabulary, settings.tokenization
    longest_answer = train.rows.take(np.array([train.lengths.labels.argmax()]))["target"]
    taught = set(longest_answer.values[1:].tolist()) & set(vocabulary.stop_ids)
    encoder = vocabulary.encoder("target")
    added = {encoder.ids.get(token) for token in options.add_tokens or []}
    if taught & set(np.ravel(own_stop_ids).tolist()):
        return
    if taught and all(token in added or _is_mean_row(layer.weight, token) for token in taught):
        tokens = encoder.decode([[token] for token in sorted(taught)], keep_specials=True)
        raise SeqdmError(
            f"Answers end in {tokens}, which the model's output layer has not learned and cannot, "
            "since it is frozen. So the model would never stop. Train that layer too, as with "
            "LoraConfig(modules_to_save=['lm_head']), or end answers with the model's own eos. If "
            "it does know the token, list its id in model.generation_config.eos_token_id."
        )


def _is_mean_row(weight: torch.Tensor, row: int) -> bool:
    mean = weight.mean(dim=0).float()
    distances = (weight[:: 1 + len(weight) // _ROWS_SAMPLED] - mean).norm(dim=1)
    return bool((weight[row] - mean).norm() < _UNTRAINED_DISTANCE * distances.median())


def check_back_end(trainer: transformers.Trainer) -> None:
    """Refuse any kind of parallelism but DDP."""
    kind = trainer.accelerator.distributed_type.value
    if kind not in _BACK_ENDS or trainer.get_tp_size() > 1:
        raise SeqdmError(
            f"seqdm.hf.Trainer's gradients are confirmed for one process and for DDP, and not for "
            f"{kind if kind not in _BACK_ENDS else 'tensor parallelism'}. Use DDP, {_OWN_LOOP}."
        )
