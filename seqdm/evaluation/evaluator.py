"""The callback that feeds a Scorer for each corpus."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from seqdm.batches.batch import Batch
from seqdm.datamodule import TranslationDataModule, factory_of
from seqdm.errors import SeqdmError
from seqdm.evaluation.metrics import Metrics, MetricSpecs
from seqdm.evaluation.scorer import Scorer
from seqdm.trainer.callback import place_of


class Evaluator(Callback):
    """Scores what `validation_step`, `test_step` and `predict_step` return, on any number of ranks.

    A step returns one output for each row of its batch, as token ids or as strings, or a dict that
    holds them under "outputs". Scores are logged as `val_bleu`, or as
    `val_bleu/NAME` where a split has several corpora. After each epoch `scores` holds them,
    `signatures` sacrebleu's, and `outputs` the texts in input order, under `val` or `val/NAME`.

    Args:
        output_dir: A folder for `SPLIT.NAME.txt`, with one line for each input line, and for the
            scores in `SPLIT.NAME.scores.json`.
        metrics: Any of "bleu", "chrf", "chrf++", "ter" and "exact_match", torchmetrics objects, and
            functions of (outputs, references) or their import paths. A dict gives them names.
        bleu_tokenizer: sacrebleu's tokenizer for BLEU. Default: by the language or its script.
        postprocess: Changes each output before it is scored and written, as a detokenizer does.
    """

    def __init__(
        self,
        *,
        output_dir: str | Path | None = None,
        metrics: MetricSpecs = ("bleu", "exact_match"),
        bleu_tokenizer: str | None = None,
        postprocess: Callable[[str], str] | None = None,
    ) -> None:
        Metrics(metrics, bleu_tokenizer)  # a mistake should not wait for the first validation
        self._options: dict[str, Any] = {
            "output_dir": output_dir,
            "metrics": metrics,
            "bleu_tokenizer": bleu_tokenizer,
            "postprocess": postprocess,
        }
        self._scorers: dict[str, Scorer] = {}
        self.scores: dict[str, float] = {}
        self.signatures: dict[str, str] = {}
        self.outputs: dict[str, list[str]] = {}

    def _begin(self, trainer: Trainer, split: str) -> None:
        module = getattr(trainer, "datamodule", None)
        if not isinstance(module, TranslationDataModule):
            raise SeqdmError(
                "Evaluator needs the references: pass datamodule=..., not its loaders."
            )
        loaders = factory_of(module).loaders(split, place_of(trainer))
        if isinstance(loaders, dict):
            self._scorers = {
                f"/{name}": Scorer(loader, **self._options) for name, loader in loaders.items()
            }
        else:
            self._scorers = {"": Scorer(loaders, **self._options)}

    def _collect(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        rows = (
            outputs.get("outputs", outputs.get("sequences"))
            if isinstance(outputs, Mapping)
            else outputs
        )
        if rows is not None:
            list(self._scorers.values())[dataloader_idx].add(batch, rows)

    def _finish(self, model: LightningModule, split: str) -> None:
        scorers, self._scorers = self._scorers, {}
        for suffix, scorer in scorers.items():
            for metric, score in scorer.compute().items():
                name = f"{split}_{metric}{suffix}"
                self.scores[name] = score
                if metric in scorer.signatures:
                    self.signatures[name] = scorer.signatures[metric]
                # Every rank has the same score, which a mean could round.
                model.log(name, score, prog_bar=True, sync_dist=True, reduce_fx="max")
            if scorer.outputs:
                self.outputs[split + suffix] = scorer.outputs

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, "val")

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, "test")

    def on_predict_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, "predict")

    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _collect

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._finish(pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(pl_module, "test")

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(pl_module, "predict")
