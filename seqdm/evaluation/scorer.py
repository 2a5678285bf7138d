"""Gather one corpus's outputs from every rank in input order, score them and write them out."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqdm.batches.batch import Batch
from seqdm.errors import SeqdmError, log
from seqdm.evaluation.metrics import Metrics
from seqdm.serving.loader import Loader


class Scorer:
    """Scores a model's outputs in any loop. Every rank adds its own, and then calls `compute`.

    Args:
        loader: From `dm.loader`, for val, test or predict.
        output_dir: A folder for `SPLIT.NAME.txt`, with one line for each input line.
        metrics: Any of "bleu", "chrf" and "exact_match", computed against the raw references.
        bleu_tokenizer: sacrebleu's tokenizer for BLEU, such as "zh" or "char".

    Attributes:
        outputs: After `compute`, the texts in input order.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        output_dir: str | Path | None = None,
        metrics: Sequence[str] = ("bleu", "exact_match"),
        bleu_tokenizer: str = "13a",
    ) -> None:
        if not isinstance(loader, Loader) or loader.split.training:
            raise SeqdmError(
                "Give Scorer one loader of val, test or predict. Where a split has several "
                "corpora, make a Scorer for each loader of the dict."
            )
        self._split, self._place = loader.split, loader.place
        [self._corpus] = loader.split.corpora
        self._folder = None if output_dir is None else Path(output_dir).expanduser()
        self._metrics = Metrics(metrics, bleu_tokenizer)
        self._seen: dict[int, str] = {}
        self.outputs: list[str] = []

    def add(self, batch: Batch, outputs: Any) -> None:
        """`outputs` has token ids or a string for each row of the batch, filler rows included."""
        if getattr(outputs, "ndim", 1) == 0 or len(outputs) != len(batch):
            raise SeqdmError(
                f"Scoring needs one output for each of the batch's {len(batch)} rows, filler "
                "rows included. Give ids of shape (rows, length) or a list of strings."
            )
        if not isinstance(outputs[0], str):
            outputs = self._split.vocabulary.decode(outputs, "target")
        pairs = zip(batch.indices.tolist(), outputs, strict=True)
        self._seen.update((index, text) for index, text in pairs if index >= 0)

    def compute(self) -> dict[str, float]:
        """Each metric from 0 to 100, the same on every rank. It then starts afresh."""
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
        if self._folder is not None and self._place.rank == 0:
            self._write(self._folder / f"{self._split.name}.{self._corpus.name}.txt")
        if self._split.name == "predict":
            return {}
        references = store.texts("target")
        return self._metrics.score(self.outputs, [references[row] for row in rows])

    def _write(self, path: Path) -> None:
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
        except OSError as error:
            raise SeqdmError(f"Cannot write {path}: {error}. Choose another output_dir.") from None
