"""Gather one corpus's outputs from every rank in input order, score them and write them out."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.batch.batch import Batch
from seqdm.batch.outputs import output_texts, plain_texts
from seqdm.errors import MOST_LISTED, SeqdmError, log
from seqdm.evaluation.files import contents_of, write_files
from seqdm.evaluation.metrics import Metrics, MetricSpecs, usual_tokenizer
from seqdm.evaluation.results import Result, results_of
from seqdm.serve.loader import Loader
from seqdm.tokenizer.decoding import bare_answer


class Scorer:
    """Scores a model's outputs in any loop. Every rank adds its own, and then calls `compute`.

    `loader` is from `dm.loader`, for val, test or predict. Evaluator describes the other arguments.

    Attributes:
        outputs: After `compute`, the texts in input order.
        losses: After `compute`, each pair's summed loss in input order, if the steps gave any.
        labels: After `compute`, the number of labels that those losses are summed over.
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
        self._split, self._rank = loader.split, loader.rank
        [self._corpus] = loader.split.corpora
        self._name = f"{self._split.name}.{self._corpus.name}"
        self._folder = None if output_dir is None else Path(output_dir).expanduser()
        # The outputs for "t5" are the hidden spans, for which the text is no reference.
        if self._split.name == "predict" or self._corpus.spec.denoise == "t5":
            self._metrics = Metrics((), bleu_tokenizer)
        else:
            count = len(self._corpus)
            some = self._corpus.store.texts("target", np.arange(0, count, 1 + count // 200))
            usual = usual_tokenizer(self._corpus.spec.target_lang, some)
            self._metrics = Metrics(metrics, bleu_tokenizer, usual)
        self._postprocess = postprocess
        self.signatures = self._metrics.signatures
        self._seen: dict[int, Result] = {}
        self.outputs: list[str] = []
        self.losses: list[float] = []
        self.labels = 0
        self._files: dict[str, str] = {}
        is_one_of_many = loader.loaders_in_split > MOST_LISTED
        self._logs = self._rank.index == 0 and not is_one_of_many

    def add(self, batch: Batch, outputs: Any) -> None:
        """`outputs` is what a step returns to the Evaluator. Filler rows count among the rows."""
        # One-sided text is scored whole, since its start is no prompt that an answer follows.
        as_texts = output_texts if self._corpus.spec.source_lang else plain_texts
        results = results_of(
            outputs, batch, lambda rows: as_texts(rows, batch, self._split.vocabulary)
        )
        for index, result in zip(batch.indices.tolist(), results, strict=True):
            if index >= 0 and (result.texts or result.loss is not None):
                texts = (
                    list(map(self._postprocess, result.texts))
                    if self._postprocess
                    else result.texts
                )
                self._seen[index] = result._replace(texts=texts)

    def compute(self) -> dict[str, float]:
        """Each metric's score, the same on every rank. It then starts afresh."""
        if self._rank.world_size > 1 and not self._rank.spans_group:
            raise SeqdmError(
                f"The outputs of {self._rank.world_size} ranks can be gathered only in a process "
                "group of that size. Start one, or score with a loader for one device."
            )
        shares, self._seen = self._rank.gather(self._seen), {}
        found = {index: result for share in shares for index, result in share.items()}
        store = self._corpus.store
        numbers = enumerate(store.numbers(np.arange(len(store))).tolist())
        results = {row: found[number] for row, number in numbers if number in found}
        self._files = {}
        scores = self._score_outputs(results) | self._score_losses(results)
        if self._rank.index == 0 and self._folder is not None and results:
            self._write(self._folder, results, scores)
        return scores

    def save(self, folder: str | Path) -> None:
        """Write the files that the last `compute` wrote into another folder too."""
        if self._files:
            write_files(Path(folder).expanduser(), self._name, self._files)

    def _score_outputs(self, results: dict[int, Result]) -> dict[str, float]:
        rows = [row for row, result in results.items() if result.texts]
        self.outputs = [results[row].texts[0] for row in rows]
        if not rows or self._split.name == "predict":
            return {}
        store = self._corpus.store
        references = [[texts[row] for row in rows] for texts in self._references()]
        sources = store.texts("source", np.array(rows)) if "source" in store.sides else None
        scores = self._metrics.score(self.outputs, references, sources)
        for metric, signature in self.signatures.items() if self._logs else ():
            log.info("%s: %s = %.2f (%s)", self._name, metric, scores[metric], signature)
        return scores

    def _score_losses(self, results: dict[int, Result]) -> dict[str, float]:
        """The mean loss of a label."""
        self.losses = [one.loss for one in results.values() if one.loss is not None]
        self.labels = sum(one.labels for one in results.values() if one.loss is not None)
        return {"loss": math.fsum(self.losses) / self.labels} if self.labels else {}

    def _references(self) -> list[list[str]]:
        """The target counts once, even if it is listed among the further ones."""
        store = self._corpus.store
        target, *further = map(store.texts, ["target", *self._corpus.spec.further_references])
        if self._corpus.spec.messages:  # an answer may hold thoughts, which outputs lose too
            target = [bare_answer(self._split.vocabulary, text) for text in target]
        return [target, *(texts for texts in further if texts != target)]

    def _write(self, folder: Path, results: dict[int, Result], scores: dict[str, float]) -> None:
        done = min(len(given) for given in (self.outputs, self.losses) if given)
        if done < len(self._corpus):
            warnings.warn(
                f"{folder / self._name}.txt is not written: only {done} of "
                f"{len(self._corpus)} inputs were run, so its lines would not match them. Remove "
                "any limit on the batches.",
                stacklevel=3,
            )
            return
        indices = self._corpus.store.numbers(np.array(list(results))).tolist()
        self._files = contents_of(list(results.values()), indices, scores, self.signatures)
        write_files(folder, self._name, self._files)
