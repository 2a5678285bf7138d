"""What a transformers model's `generate` is given for a batch."""

from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import GenerationConfig

from seqdm.batch.batch import Batch
from seqdm.serve.split import Split

# `max_length` would count a causal model's padded prompt, and so depend on the batch.
_OF_ARGUMENT = {"generation_max_length": "max_new_tokens", "generation_num_beams": "num_beams"}


def generation_inputs(batch: Batch, split: Split) -> dict[str, Tensor]:
    """A decoder is given all that comes before a target's text, such as its language's code."""
    inputs, head = batch.hf_inputs(generate=True), split.corpora[0].frame.heads["target"]
    if len(head) > 1 and not batch.decoder_only:
        inputs["decoder_input_ids"] = batch.target_ids[:, : len(head)]
    return inputs


def generation_options(
    model: Any, args: Any, given: dict[str, Any], split: Split
) -> dict[str, Any]:
    """`given` wins over Seq2SeqTrainingArguments, and those win over the model's own settings."""
    vocabulary = split.vocabulary
    options = {"eos_token_id": list(vocabulary.stop_ids), "pad_token_id": vocabulary.pad_id}
    if config := getattr(args, "generation_config", None):
        if isinstance(config, str | Path):
            config = GenerationConfig.from_pretrained(config)
        options |= config.to_diff_dict()
        options.pop("transformers_version", None)
    for argument, name in _OF_ARGUMENT.items():
        if (value := getattr(args, argument, None)) is not None:
            options[name] = value
    options |= given
    if "max_length" in given:
        options["max_new_tokens"] = given.get("max_new_tokens")
    elif not options.keys() & {"max_length", "max_new_tokens"}:  # or else it would stop after 20
        own = model.generation_config.max_new_tokens
        options["max_new_tokens"] = own or split.filters.limit("target")
    return options
