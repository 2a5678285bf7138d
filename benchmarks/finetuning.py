"""One epoch of t5-small under transformers' Trainer, with seqdm's batches or with its own."""

import math
from typing import Any

from benchmarks.measuring import PeakMemory, timed
from benchmarks.texts import pairs_of
from seqdm import TranslationDataModule

MAX_TOKENS = 1024


def with_seqdm(name: str, arguments: dict[str, Any], folder: str) -> dict[str, Any]:
    from transformers import AutoModelForSeq2SeqLM

    from seqdm.hf import Trainer

    options = {"batching": {"max_tokens": MAX_TOKENS}, "filters": {"max_length": MAX_TOKENS}}
    module = TranslationDataModule(**arguments, **options, tokenization={"pretrained": name})
    module.prepare_data()
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    return _one_epoch(Trainer(model=model, args=_arguments(folder), data=module))


def with_transformers(
    name: str, files: list[str], sampler: str, growth: float, folder: str
) -> dict[str, Any]:
    """A batch has `growth` times the rows that keep the longest pair's within the same budget."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [dict(tokenizer(source, text_target=target)) for source, target in pairs_of(files)]
    longest = max(len(ids) for row in rows for ids in row.values())
    batch_size = math.ceil(growth * (MAX_TOKENS // longest))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    trainer = transformers.Seq2SeqTrainer(
        model=model,
        args=_arguments(
            folder, per_device_train_batch_size=batch_size, train_sampling_strategy=sampler
        ),
        train_dataset=rows,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
    )
    tokens = sum(len(row["input_ids"]) + len(row["labels"]) for row in rows)
    return _one_epoch(trainer) | {"tokens": tokens, "batch_size": batch_size}


def _arguments(folder: str, **more: Any) -> Any:
    from transformers import Seq2SeqTrainingArguments

    return Seq2SeqTrainingArguments(
        folder, num_train_epochs=1, save_strategy="no", use_cpu=True, **more
    )


def _one_epoch(trainer: Any) -> dict[str, Any]:
    with PeakMemory() as peak:
        seconds = timed(trainer.train)
    return {"seconds": seconds, "mb": peak.mb}
