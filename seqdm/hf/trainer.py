"""A subclass of transformers' Trainer that takes its batches and its scores from a module."""

import copy
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.trainer_utils import PredictionOutput, get_last_checkpoint

from seqdm.batch.batch import Batch
from seqdm.datamodule import TranslationDataModule, access_to
from seqdm.errors import SeqdmError
from seqdm.evaluation.corpora import SplitScorer
from seqdm.evaluation.metrics import Metrics, MetricSpecs
from seqdm.hf import checks
from seqdm.hf.generating import generation_inputs, generation_options
from seqdm.hf.loggers import SettingsAmongArguments
from seqdm.report.summary import announce
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import Rank

STATE_FILE = "seqdm_state.json"  # a module's state, as a Lightning checkpoint holds it


class Trainer(transformers.Trainer):
    """Trains a transformers or peft model on a module's updates, with their exact gradient.

    Args:
        model: A causal model for the decoder-only layout, or else an encoder-decoder one.
        args: With `Seq2SeqTrainingArguments(predict_with_generate=True)`, outputs are scored too.
        data: The module, which takes the place of data sets, collator and tokenizer.
        metrics: As for the `Evaluator`, and so are `bleu_tokenizer` and `postprocess`. Giving
            any turns generation on.
        options: transformers' other arguments, such as `callbacks` and `optimizers`.
    """

    model: Any

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *,
        data: TranslationDataModule,
        metrics: MetricSpecs | None = None,
        bleu_tokenizer: str | None = None,
        postprocess: Callable[[str], str] | None = None,
        **options: Any,
    ) -> None:
        args = copy.copy(args or transformers.TrainingArguments())
        self._settings = access_to(data).settings
        checks.check_version(transformers.__version__)
        checks.check_arguments(args, options, self._settings)
        checks.check_devices(model, args)
        self._generates = bool(metrics or getattr(args, "predict_with_generate", False))
        if not self._generates and "loss" not in (args.metric_for_best_model or "loss"):
            raise SeqdmError(
                f"metric_for_best_model={args.metric_for_best_model!r} needs outputs to score. Use "
                "Seq2SeqTrainingArguments(predict_with_generate=True)."
            )
        metrics = metrics or ("bleu", "exact_match")
        Metrics(metrics, bleu_tokenizer)  # a mistake should not wait for the first evaluation
        self.data, self._given_accumulation = data, args.gradient_accumulation_steps
        self._scoring: dict[str, Any] = {
            "metrics": metrics,
            "bleu_tokenizer": bleu_tokenizer,
            "postprocess": postprocess,
        }
        self._loader: Loader | None = None
        if args.eval_strategy != "no" and not self._settings.has("val"):
            raise SeqdmError(
                "eval_strategy needs a val split. Give the module `val` or `val_share`."
            )
        options["eval_dataset"] = "val"
        super().__init__(model, args, **options)
        settings_first = SettingsAmongArguments(self._settings.arguments())
        self.callback_handler.callbacks.insert(0, settings_first)
        checks.check_back_end(self)
        checks.check_model(self.model, data.vocab_size, self._settings)
        self._set_stop_ids()

    def batch_loss(self, model: Any, batch: Batch) -> Tensor:
        """Override this for another loss. It must be scaled by `loss_scale` or `pair_scale`."""
        if batch.rejected is not None:
            raise SeqdmError(
                "The usual loss ignores `rejected`. Override batch_loss, as examples/cpo.py does."
            )
        return batch.loss(self.logits(model, batch), self.args.label_smoothing_factor)

    @staticmethod
    def logits(model: Any, batch: Batch) -> Tensor:
        """The model's scores for each of the batch's labels."""
        inputs = {name: one for name, one in batch.hf_inputs().items() if name != "labels"}
        return model(**inputs, use_cache=False).logits

    # Training

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        folder = self._checkpoint(resume_from_checkpoint)
        self._loader = loader = self._loader_from(folder)
        self.args.gradient_accumulation_steps = loader.accumulation
        try:
            return super().train(str(folder) if folder else None, *args, **options)
        finally:
            loader.close()

    def save_model(self, output_dir: Any = None, *args: Any, **options: Any) -> None:
        """The tokenizer and the position in the data are saved with the model."""
        super().save_model(output_dir, *args, **options)
        if self.args.should_save:
            folder = Path(output_dir or str(self.args.output_dir))
            self.data.save_tokenizer(folder)
            run = self._loader.state_dict() if self._loader else None
            state = TranslationDataModule.state_dict(self.data) | {"run": run}
            (folder / STATE_FILE).write_text(json.dumps(state))

    def _checkpoint(self, given: Any) -> Path | None:
        folder = given
        if given is True:
            runs = str(self.args.output_dir)
            if not (folder := Path(runs).is_dir() and get_last_checkpoint(runs)):
                raise SeqdmError(f"{runs} holds no checkpoint. Remove resume_from_checkpoint.")
        if folder and not Path(folder, STATE_FILE).is_file():
            raise SeqdmError(
                f"{folder} has no {STATE_FILE}, so its place in the data is unknown. Load its "
                "weights into the model, and train without resume_from_checkpoint."
            )
        return Path(folder) if folder else None

    def _loader_from(self, checkpoint: Path | None) -> Loader:
        rank, spelling = Rank.find(None, None), "gradient_accumulation_steps={}"
        loader = access_to(self.data).train_loader(rank, self._given_accumulation, spelling)
        if checkpoint:
            state = json.loads((checkpoint / STATE_FILE).read_bytes())
            rank.agree(lambda: loader.resume(state), lambda _: loader.describe())
            if loader.run_state().position.finished:
                loader.set_epoch(loader.epoch + 1)
            self._set_stop_ids()  # the checkpoint's tokenizer may be in use now
        if rank.index == 0:
            announce(loader)
        return loader

    def _set_stop_ids(self) -> None:
        """They are saved with the model, so that it stops where it was taught to."""
        ids = {"eos_token_id": self.data.stop_ids, "pad_token_id": self.data.pad_id}
        self.model.generation_config.update(**ids)

    # What transformers' loop asks for

    def get_train_dataloader(self) -> Any:
        return self._loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader  # which stands at the next update already

    def num_examples(self, dataloader: Any) -> int:
        return dataloader.planner.pairs

    def _init_training_state(self, *args: Any, **options: Any) -> tuple[int, int]:
        """The epoch and the batch to go on from. transformers would derive both from its step."""
        super()._init_training_state(*args, **options)
        assert self._loader is not None
        position = self._loader.run_state().position
        return position.epoch, position.updates * self._loader.accumulation

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: Any
    ) -> tuple[list[Any], None]:
        """Without a count of labels, the loop divides each loss by the accumulation."""
        batches = (batch.to(device) for batch in islice(epoch_iterator, num_batches))
        return [batch.hf_inputs() | {"batch": batch} for batch in batches], None

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Tensor:
        return self.batch_loss(model, inputs["batch"])

    # Evaluation

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **generation: Any,
    ) -> dict[str, float]:
        """Score the split that `eval_dataset` names, or val. `generation` goes to `generate`."""
        scores, _ = self._score(eval_dataset or "val", metric_key_prefix, generation)
        self.log(scores)
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, scores
        )
        return scores

    def predict(
        self,
        test_dataset: Any = "test",
        ignore_keys: Any = None,
        metric_key_prefix: str = "test",
        **generation: Any,
    ) -> PredictionOutput:
        """`predictions` has the texts in input order or, for several corpora, a dict of them."""
        scores, texts = self._score(test_dataset, metric_key_prefix, generation)
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, scores)
        return PredictionOutput(texts, None, scores)

    @torch.no_grad()
    def _score(
        self, split: Any, prefix: str, generation: dict[str, Any]
    ) -> tuple[dict[str, float], Any]:
        if not isinstance(split, str) or split not in ("val", "test", "predict"):
            raise SeqdmError("In place of a data set, name the split 'val', 'test' or 'predict'.")
        scorer = SplitScorer(
            self.data.loader(split), output_dir=self.args.output_dir, **self._scoring
        )
        model, was_training = self.model, self.model.training
        model.eval()
        for suffix, loader in scorer.loaders.items():
            for batch in (batch.to(self.args.device) for batch in loader):
                with self.accelerator.autocast():
                    scorer.scorers[suffix].add(batch, self._results(batch, loader, generation))
            loader.close()
        model.train(was_training)
        scores = {f"{prefix}_{name}": score for name, score in scorer.compute().items()}
        texts = {suffix.removeprefix("/"): one.outputs for suffix, one in scorer.scorers.items()}
        return scores, texts.get("", texts)

    def _results(self, batch: Batch, loader: Loader, generation: dict[str, Any]) -> dict[str, Any]:
        results, is_labelled = {}, loader.split.name != "predict"
        if is_labelled:
            results["losses"] = batch.row_losses(self.logits(self.model, batch))
        generates = self._generates or generation or not is_labelled
        if generates and batch.source_ids.size(1):  # monolingual text has no prompt
            options = generation_options(self.model, self.args, generation, loader.split)
            inputs = generation_inputs(batch, loader.split)
            results["outputs"] = self.model.generate(**inputs, **options)
        return results
