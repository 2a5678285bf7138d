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
from seqdm.evaluation.metrics import Metrics, MetricSpecs
from seqdm.evaluation.scorer import SplitScorer
from seqdm.hf import checks
from seqdm.report.summary import announce
from seqdm.serve.loader import Loader
from seqdm.serve.ranks import Rank
from seqdm.serve.split import Split

STATE_FILE = "seqdm_state.json"  # a module's state, as a Lightning checkpoint holds it
# Seq2SeqTrainingArguments' fields, and the option of `generate` that each sets. `max_length` would
# count a causal model's padded prompt, and so depend on the batch.
_GENERATE_OPTIONS = {"generation_max_length": "max_new_tokens", "generation_num_beams": "num_beams"}
_USUAL_OUTPUT_TOKENS = 256  # allowed even where the texts are short
# Tokens of a translation for each of its source, if the tokenizer spells it byte by byte.
_MAX_GROWTH = 24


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
        self.data = data
        self._given_accumulation = args.gradient_accumulation_steps  # `train` overwrites it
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
        options["eval_dataset"] = "val"  # transformers refuses an eval_strategy without one
        super().__init__(model, args, **options)
        self.callback_handler.callbacks.insert(0, _LogSettings(self._settings.arguments()))
        checks.check_back_end(self)
        checks.check_model(self.model, data.vocab_size, self._settings)
        self._own_stop_ids = self.model.generation_config.eos_token_id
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
        """Return the model's logits for the batch's labels, of shape (B, T, vocabulary)."""
        inputs = {name: tensor for name, tensor in batch.hf_inputs().items() if name != "labels"}
        return model(**inputs, use_cache=False).logits

    # Training

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """Train on the module's updates, from the start or from a checkpoint's position."""
        folder = self._find_checkpoint(resume_from_checkpoint)
        self._loader = loader = self._train_loader(folder)
        if loader.split.defaults.stops:
            checks.check_stop_is_learned(
                self.model, self._own_stop_ids, loader.split, self._settings
            )
        self.args.gradient_accumulation_steps = loader.accumulation
        try:
            return super().train(str(folder) if folder else None, *args, **options)
        finally:
            loader.close()

    def save_model(self, output_dir: Any = None, *args: Any, **options: Any) -> None:
        """Save the model, and with it the tokenizer and the position in the data."""
        super().save_model(output_dir, *args, **options)
        if self.args.should_save:
            folder = Path(output_dir or str(self.args.output_dir))
            self.data.save_tokenizer(folder)
            run = self._loader.state_dict() if self._loader else None
            state = TranslationDataModule.state_dict(self.data) | {"run": run}
            (folder / STATE_FILE).write_text(json.dumps(state))

    def _find_checkpoint(self, resume_from_checkpoint: Any) -> Path | None:
        """Return the folder to resume from, if any. True stands for the last in `output_dir`."""
        folder = resume_from_checkpoint
        if resume_from_checkpoint is True:
            runs = str(self.args.output_dir)
            folder = get_last_checkpoint(runs) if Path(runs).is_dir() else None
            if not folder:
                raise SeqdmError(f"{runs} holds no checkpoint. Remove resume_from_checkpoint.")
        if not folder:
            return None
        if not Path(folder, STATE_FILE).is_file():
            raise SeqdmError(
                f"{folder} has no {STATE_FILE}, so its place in the data is unknown. Load its "
                "weights into the model, and train without resume_from_checkpoint."
            )
        return Path(folder)

    def _train_loader(self, checkpoint: Path | None) -> Loader:
        """Return this rank's loader, at the update that comes next. All ranks must call this."""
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
        """Put the stop ids in the model's saved config, so that it stops where it was taught to."""
        ids = {"eos_token_id": self.data.stop_ids, "pad_token_id": self.data.pad_id}
        self.model.generation_config.update(**ids)

    # What transformers' loop asks for

    def get_train_dataloader(self) -> Any:
        return self._loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader  # it is at the next update already, so there is nothing to skip

    def num_examples(self, dataloader: Any) -> int:
        return dataloader.planner.pairs

    def _init_training_state(self, *args: Any, **options: Any) -> tuple[int, int]:
        """Return the epoch and batch to go on from, by the loader and not by the global step."""
        super()._init_training_state(*args, **options)
        assert self._loader is not None
        position = self._loader.run_state().position
        return position.epoch, position.updates * self._loader.accumulation

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: Any
    ) -> tuple[list[Any], None]:
        """Return an update's batches, and no count of labels.

        Without one, the loop divides each loss by the accumulation, as `Batch.loss` expects.
        """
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
        """Score a split, and return its texts in input order. Several corpora give a dict."""
        scores, texts = self._score(test_dataset, metric_key_prefix, generation)
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, scores)
        return PredictionOutput(texts, None, scores)

    @torch.no_grad()
    def _score(
        self, split: Any, prefix: str, generation: dict[str, Any]
    ) -> tuple[dict[str, float], Any]:
        """Run the model over a split, and return the scores and the generated texts."""
        if not isinstance(split, str) or split not in ("val", "test", "predict"):
            raise SeqdmError("In place of a data set, name the split 'val', 'test' or 'predict'.")
        scorer = SplitScorer(
            self.data.loader(split), output_dir=self.args.output_dir, **self._scoring
        )
        model, was_training = self.model, self.model.training
        model.eval()
        for suffix, loader in scorer.loaders.items():
            for batch in loader:
                batch = batch.to(self.args.device)
                with self.accelerator.autocast():
                    results = self._evaluation_step(batch, loader.split, generation)
                    scorer.scorers[suffix].add(batch, results)
            loader.close()
            scorer.finish(scorer.scorers[suffix])
        model.train(was_training)
        scores = {f"{prefix}_{name}": score for name, score in scorer.compute().items()}
        texts = {
            suffix.removeprefix("/"): corpus_scorer.outputs
            for suffix, corpus_scorer in scorer.scorers.items()
        }
        return scores, texts.get("", texts)  # a split's only corpus has no suffix

    def _evaluation_step(
        self, batch: Batch, split: Split, generation: dict[str, Any]
    ) -> dict[str, Any]:
        """Return a batch's losses and generated outputs, as a Scorer takes them."""
        results = {}
        has_labels = split.name != "predict"
        if has_labels:
            results["losses"] = batch.row_losses(self.logits(self.model, batch))
        generates = self._generates or generation or not has_labels
        if generates and batch.source_ids.size(1):  # monolingual text has no prompt
            options = _generation_options(self.args, generation, split)
            if not options.keys() & {"max_length", "max_new_tokens"}:  # it would stop after 20
                options["max_new_tokens"] = _max_new_tokens(self.model, batch, split)
            results["outputs"] = self.model.generate(**_generation_inputs(batch, split), **options)
        return results


def _generation_inputs(batch: Batch, split: Split) -> dict[str, Tensor]:
    """Return the tensors for `generate`.

    A decoder is given all that comes before a target's text, such as its language's code.
    """
    inputs = batch.hf_inputs(generate=True)
    head = split.corpora[0].frame.heads["target"]
    if len(head) > 1 and not batch.decoder_only:
        inputs["decoder_input_ids"] = batch.target_ids[:, : len(head)]
    return inputs


def _generation_options(args: Any, given: dict[str, Any], split: Split) -> dict[str, Any]:
    """Return the options for `generate`. `given` wins over `args`, and that over the model's."""
    vocabulary = split.vocabulary
    options = {"eos_token_id": list(vocabulary.stop_ids), "pad_token_id": vocabulary.pad_id}
    if config := getattr(args, "generation_config", None):
        if isinstance(config, str | Path):
            config = transformers.GenerationConfig.from_pretrained(config)
        options |= config.to_diff_dict()
        options.pop("transformers_version", None)
    for argument, name in _GENERATE_OPTIONS.items():
        if (value := getattr(args, argument, None)) is not None:
            options[name] = value
    options |= given

    if "max_length" in given:  # a `max_new_tokens` from elsewhere would overrule it
        options["max_new_tokens"] = given.get("max_new_tokens")
    return options


def _max_new_tokens(model: Any, batch: Batch, split: Split) -> int:
    """Return the model's own limit or else the split's, within the positions that are left."""
    limit = model.generation_config.max_new_tokens or _output_limit(split)
    config = model.config.get_text_config(decoder=True)
    if not (positions := getattr(config, "max_position_embeddings", None)):
        return limit
    head = split.corpora[0].frame.heads["target"]
    used = int(batch.source_lengths.max()) if batch.decoder_only else len(head)
    return max(min(limit, positions - used), 1)


def _output_limit(split: Split) -> int:
    """Return at least twice the longest reference or, in predict, the longest input.

    As far as training's limit goes, it is more: what any translation of an input may need.
    """
    [corpus] = split.corpora
    has_references = split.name != "predict"
    side = "target" if has_references else corpus.sides[0]
    longest = int(corpus.widths(side, slice(0, len(corpus))).max())
    generous = max(_USUAL_OUTPUT_TOKENS, 0 if has_references else _MAX_GROWTH * longest)
    return max(2 * longest, min(generous, split.limits.target))


class _LogSettings(transformers.TrainerCallback):
    """Gives the module's settings to the loggers, under the key `seqdm`.

    transformers' loggers all log `args.to_dict()` when training begins. This extends that method
    for just that moment, so it must be the first callback.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        args.to_dict = lambda: type(args).to_dict(args) | {"seqdm": self._settings}

    def on_epoch_begin(self, args: Any, *_: Any, **__: Any) -> None:
        vars(args).pop("to_dict", None)  # checkpoints save `args`, and could not save a lambda

    on_train_end = on_epoch_begin
