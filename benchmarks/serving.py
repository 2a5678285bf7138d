"""From prepared data to batches."""

import gc
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from lightning.pytorch import LightningModule, Trainer

from benchmarks.measuring import timed
from seqdm import Batch, TranslationDataModule

BATCHES = 2000


def throughput(arguments: dict[str, Any], tokenizer_file: str) -> dict[str, Any]:
    """Real tokens a second, for the same pairs in the same batches."""
    from transformers import DataCollatorForSeq2Seq, PreTrainedTokenizerFast

    torch.set_num_threads(1)
    loader = TranslationDataModule(**arguments).train_dataloader()
    # The peer is given each batch's rows as lists in memory: it neither plans nor reads.
    features, tokens = [], 0
    for batch in islice(loader, 1, BATCHES + 1):
        features.append(_features(batch))
        tokens += int(batch.source_lengths.sum() + batch.target_lengths.sum())
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=tokenizer_file, pad_token="<pad>")
    collator = DataCollatorForSeq2Seq(tokenizer)

    def seqdm() -> float:
        batches = iter(loader)
        next(batches)  # planning is measured on its own
        return timed(lambda: sum(1 for _ in islice(batches, BATCHES)))

    def with_transformers() -> None:
        for rows in features:
            collator(rows)

    gc.freeze()  # or every side would pay for collections that walk those lists
    # In turns, so that a slow spell of the machine hits both.
    rounds = [(seqdm(), timed(with_transformers)) for _ in range(7)]
    ours, theirs = (tokens / np.median(rounds, axis=0)).tolist()
    return {"seqdm": ours, "transformers": theirs}


def _features(batch: Batch) -> list[dict[str, list[int]]]:
    inputs = (batch.source_ids, batch.source_lengths)
    if batch.decoder_only:
        inputs = (batch.target_ids, batch.target_lengths)
    columns = (*inputs, batch.labels, batch.target_lengths)
    return [
        {"input_ids": ids[:size], "labels": labels[:count]}
        for ids, size, labels, count in zip(*(one.tolist() for one in columns), strict=True)
    ]


class _Idle(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.first_batch = 0.0

    def training_step(self, batch: Batch, _: int) -> torch.Tensor:
        self.first_batch = self.first_batch or time.perf_counter()
        return self.weight.sum() * batch.loss_scale

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


def first_batch(arguments: dict[str, Any], checkpoint: str) -> dict[str, Any]:
    """From the constructor to training_step. Resumes if the checkpoint is there, else writes it."""
    model, resume = _Idle(), Path(checkpoint).exists()
    model.configure_optimizers()  # torch imports its compiler here, and imports are not counted
    start = time.perf_counter()
    trainer = Trainer(
        max_steps=1001 if resume else 1000,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, TranslationDataModule(**arguments), ckpt_path=checkpoint if resume else None)
    trainer.save_checkpoint(checkpoint)
    return {"seconds": model.first_batch - start}


def worker_memory(arguments: dict[str, Any], start_method: str) -> dict[str, Any]:
    """A worker's private MB after serving, and that of an idle worker of a plain DataLoader."""

    def private_mb() -> float:
        # The page cache behind the memory maps is shared, even while only one process maps it.
        children = psutil.Process().children()
        workers = [child for child in children if "resource_tracker" not in str(child.cmdline())]
        return max(sum(part.private_dirty for part in item.memory_maps()) for item in workers) / 1e6

    loading = {"num_workers": 2, "start_method": start_method}
    module = TranslationDataModule(**arguments, loading=loading)
    batches = iter(module.train_dataloader())
    sum(1 for _ in islice(batches, 5 * BATCHES))
    busy = private_mb()
    module.teardown()
    plain = torch.utils.data.DataLoader(
        range(99), num_workers=2, multiprocessing_context=start_method
    )
    waiting = iter(plain)
    next(waiting), next(waiting)
    return {"busy_mb": busy, "idle_mb": private_mb()}


def data_wait(prefix: str, cache_dir: str) -> dict[str, Any]:
    """The share of training time that the Multi30k config spends fetching batches."""
    import yaml

    from train_toy import Translator

    config = yaml.safe_load((Path(__file__).parents[1] / "configs/multi30k.yaml").read_text())
    local = {"train": prefix, "val": None, "test": None, "cache_dir": cache_dir}
    module = TranslationDataModule(**config["data"]["init_args"] | local)
    trainer = Trainer(max_steps=150, profiler="simple", logger=False, enable_checkpointing=False)
    trainer.fit(Translator(module.vocab_size, module.eos_id, **config["model"]), module)
    times = trainer.profiler.recorded_durations
    waited = sum(times["[_TrainingEpochLoop].train_dataloader_next"])
    return {"share": waited / sum(times["run_training_epoch"]), "ms_a_batch": waited / 150 * 1e3}
