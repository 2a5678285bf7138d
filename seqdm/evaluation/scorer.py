"""Gather one corpus's outputs from every rank in input order, score them and write them out."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.batches.batch import Batch
from seqdm.batches.outputs import output_texts, plain_texts
from seqdm.errors import SeqdmError, log
from seqdm.evaluation.metrics import Metrics, MetricSpecs, usual_tokenizer
from seqdm.serving.loader import Loader

FORMAT = 1  # of the scores' file


class Scorer:
    """Scores a model's outputs in any loop. Every rank adds its own, and then calls `compute`.

    `loader` is from `dm.loader`, for val, test or predict. Evaluator describes the other arguments.

    Attributes:
        outputs: After `compute`, the texts in input order.
        signatures: After `compute`, sacrebleu's for each of its metrics.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        output_dir: str | Path | None = None,
        metrics: MetricSpecs = ("bleu", "exact_match"),
        bleu_tokenizer: str | None = None,
        postprocess: Callable[[str], str] | None = None,
    ) -> None:
        if not isinstance(loader, Loader) or loader.split.training:
            raise SeqdmError(
                "Give Scorer one loader of val, test or predict. Where a split has several "
                "corpora, make a Scorer for each loader of the dict."
            )
        self._split, self._place = loader.split, loader.place
        [self._corpus] = loader.split.corpora
        self._folder = None if output_dir is None else Path(output_dir).expanduser()
        if self._split.name == "predict":
            self._metrics = Metrics((), bleu_tokenizer)
        else:
            count = len(self._corpus)
            some = self._corpus.store.texts("target", np.arange(0, count, 1 + count // 200))
            usual = usual_tokenizer(self._corpus.options.target_lang, some)
            self._metrics = Metrics(metrics, bleu_tokenizer, usual)
        self._postprocess = postprocess
        self.signatures = self._metrics.signatures
        self._seen: dict[int, str] = {}
        self.outputs: list[str] = []

    def add(self, batch: Batch, outputs: Any) -> None:
        """`outputs` has token ids or a string for each row of the batch, filler rows included."""
        # One-sided text is scored whole, since its start is no prompt that an answer follows.
        as_texts = output_texts if self._corpus.options.source_lang else plain_texts
        texts = as_texts(outputs, batch, self._split.vocabulary)
        for index, text in zip(batch.indices.tolist(), texts, strict=True):
            if index >= 0:
                self._seen[index] = self._postprocess(text) if self._postprocess else text

    def compute(self) -> dict[str, float]:
        """Each metric's score, the same on every rank. It then starts afresh."""
        if self._place.world_size > 1 and not self._place.spans_group:
            raise SeqdmError(
                f"The outputs of {self._place.world_size} ranks can be gathered only in a process "
                "group of that size. Start one, or score with a loader for one device."
            )
        shares, self._seen = self._place.gather(self._seen), {}
        found = {index: text for share in shares for index, text in share.items()}
        store = self._corpus.store
        numbers = store.numbers(np.arange(len(store))).tolist()
        rows = [row for row, number in enumerate(numbers) if number in found]
        self.outputs = [found[numbers[row]] for row in rows]
        if not rows:
            return {}
        scores = {}
        if self._split.name != "predict":
            references = [[texts[row] for row in rows] for texts in self._references()]
            scores = self._metrics.score(self.outputs, references)
        if self._place.rank == 0:
            name = f"{self._split.name}.{self._corpus.name}"
            for metric, signature in self.signatures.items():
                log.info("%s: %s = %.2f (%s)", name, metric, scores[metric], signature)
            if self._folder is not None:
                self._write(self._folder / f"{name}.txt", scores)
        return scores

    def _references(self) -> list[list[str]]:
        """The target counts once, even if it is listed among the further ones."""
        store = self._corpus.store
        target, *further = map(store.texts, ["target", *self._corpus.options.further_references])
        return [target, *(texts for texts in further if texts != target)]

    def _write(self, path: Path, scores: dict[str, float]) -> None:
        if len(self.outputs) < len(self._corpus):
            warnings.warn(
                f"{path} is not written: only {len(self.outputs)} of {len(self._corpus)} inputs "
                "were run, so its lines would not match them. Remove any limit on the batches.",
                stacklevel=3,
            )
            return
        lines = [text.replace("\n", " ").replace("\r", " ") for text in self.outputs]
        if changed := sum(map(str.__ne__, lines, self.outputs)):
            log.info("%s: line breaks in %d outputs are written as spaces", path, changed)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes("".join(f"{line}\n" for line in lines).encode())
            if scores:
                record = {"format": FORMAT, "scores": scores, "signatures": self.signatures}
                path.with_suffix(".scores.json").write_text(json.dumps(record, indent=1))
        except OSError as error:
            raise SeqdmError(f"Cannot write {path}: {error}. Choose another output_dir.") from None
