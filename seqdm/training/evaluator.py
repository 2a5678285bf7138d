"""Gather a model's outputs in input order, score them and write them out."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from sacrebleu.metrics import BLEU, CHRF

from seqdm.batching.batch import Batch
from seqdm.datamodule import TranslationDataModule
from seqdm.errors import SeqdmError, log
from seqdm.splits import Member
from seqdm.training.ranks import gather
from seqdm.validation import check_names


class Evaluator(Callback):
    """Scores what `validation_step`, `test_step` and `predict_step` return, on any number of ranks.

    A step returns one output for each row of its batch, as token ids or as strings, or a dict that
    holds them under "outputs". Scores run from 0 to 100 and are logged as `val_bleu`, or as
    `val_bleu/NAME` where a split has several corpora. After each epoch `scores` holds them, and
    `outputs` holds the texts in input order, under `val` or `val/NAME`.

    Args:
        output_dir: A folder for `SPLIT.NAME.txt`, with one line for each input line.
        metrics: Any of "bleu", "chrf" and "exact_match", computed against the raw references.
        bleu_tokenizer: sacrebleu's tokenizer for BLEU, such as "zh" or "char".
    """

    def __init__(
        self,
        *,
        output_dir: str | Path | None = None,
        metrics: Sequence[str] = ("bleu", "exact_match"),
        bleu_tokenizer: str = "13a",
    ) -> None:
        check_names("Evaluator(metrics=...)", metrics, ("bleu", "chrf", "exact_match"))
        check_names("Evaluator(bleu_tokenizer=...)", [bleu_tokenizer], BLEU.TOKENIZERS)
        self._folder = None if output_dir is None else Path(output_dir).expanduser()
        self._metrics, self._bleu_tokenizer = list(metrics), bleu_tokenizer
        self._seen: dict[int, dict[int, str]] = defaultdict(dict)
        self.scores: dict[str, float] = {}
        self.outputs: dict[str, list[str]] = {}

    def _begin(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seen.clear()

    def _collect(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        rows = outputs.get("outputs") if isinstance(outputs, Mapping) else outputs
        if rows is None:
            return
        if getattr(rows, "ndim", 1) == 0 or len(rows) != len(batch):
            raise SeqdmError(
                f"Evaluator needs one output for each of the batch's {len(batch)} rows, filler "
                "rows included. Return ids of shape (rows, length) or a list of strings."
            )
        texts = rows if isinstance(rows[0], str) else _module(trainer).decode(rows)
        pairs = zip(batch.indices.tolist(), texts, strict=True)
        self._seen[dataloader_idx].update((index, text) for index, text in pairs if index >= 0)

    on_validation_epoch_start = on_test_epoch_start = on_predict_epoch_start = _begin
    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _collect

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._finish(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module, "test")

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module, "predict")

    def _finish(self, trainer: Trainer, model: LightningModule, split: str) -> None:
        shares = gather(dict(self._seen), trainer.world_size)
        members = _module(trainer)._pipeline.members(split)
        for at, member in enumerate(members):
            found = {index: text for share in shares for index, text in share.get(at, {}).items()}
            if not found:
                continue
            store = member.part.store
            numbers = store.numbers(np.arange(len(store))).tolist()
            rows = [row for row, number in enumerate(numbers) if number in found]
            texts = [found[numbers[row]] for row in rows]
            suffix = f"/{member.request.name}" if len(members) > 1 else ""
            self.outputs[split + suffix] = texts
            if self._folder is not None and trainer.is_global_zero:
                _write(self._folder / f"{split}.{member.request.name}.txt", texts, member)
            if split == "predict":
                continue
            references = store.texts("target")
            for metric in self._metrics:
                name = f"{split}_{metric}{suffix}"
                self.scores[name] = self._score(metric, texts, [references[row] for row in rows])
                # Every rank has the same score, which a mean could round.
                model.log(name, self.scores[name], prog_bar=True, sync_dist=True, reduce_fx="max")

    def _score(self, metric: str, texts: list[str], references: list[str]) -> float:
        if metric == "exact_match":
            return 100 * sum(map(str.__eq__, texts, references)) / len(texts)
        scorer = CHRF() if metric == "chrf" else BLEU(tokenize=self._bleu_tokenizer, force=True)
        return scorer.corpus_score(texts, [references]).score


def _module(trainer: Trainer) -> TranslationDataModule:
    module = getattr(trainer, "datamodule", None)
    if not isinstance(module, TranslationDataModule):
        raise SeqdmError("Evaluator needs the references: pass datamodule=..., not its loaders.")
    return module


def _write(path: Path, texts: list[str], member: Member) -> None:
    if len(texts) < len(member.part.store):
        warnings.warn(
            f"{path} is not written: only {len(texts)} of {len(member.part.store)} inputs were "
            "run, so its lines would not match them. Remove the Trainer's batch limit.",
            stacklevel=2,
        )
        return
    lines = [text.replace("\n", " ").replace("\r", " ") for text in texts]
    if changed := sum(map(str.__ne__, lines, texts)):
        log.info("%s: line breaks in %d outputs are written as spaces", path, changed)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    except OSError as error:
        raise SeqdmError(f"Cannot write {path}: {error}. Choose another output_dir.") from None
