"""Turn whatever a step returns into one text for each row."""

from typing import Any

from seqdm.batches.batch import Batch
from seqdm.errors import SeqdmError
from seqdm.tokenization.vocabulary import Vocabulary


def as_texts(outputs: Any, batch: Batch, vocabulary: Vocabulary, *, answers: bool) -> list[str]:
    """If the rows are `answers` to prompts, they may still begin with those."""
    rows = outputs.tolist() if hasattr(outputs, "tolist") else outputs
    if isinstance(rows, list | tuple):
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if not (isinstance(rows, list) and len(rows) == len(batch) and all(map(_is_output, rows))):
        raise SeqdmError(
            f"Scoring needs one output for each of the batch's {len(batch)} rows, filler rows "
            "included: ids of shape (rows, length), or a list of strings. Of an n-best list, give "
            "the best."
        )
    if answers:
        rows = _without_prompts(rows, batch, vocabulary)
    return rows if isinstance(rows[0], str) else vocabulary.decode(rows, "target")


def _is_output(row: Any) -> bool:
    if isinstance(row, list | tuple):
        return all(hasattr(token, "__index__") for token in row[:1])
    return isinstance(row, str)


def _without_prompts(rows: list[Any], batch: Batch, vocabulary: Vocabulary) -> list[Any]:
    """Only if every row begins with its own, since one answer may well repeat its source."""
    padded, gaps = batch.source_ids.tolist(), batch.source_padding_mask.sum(1).tolist()
    bare = [row[gap:] for row, gap in zip(padded, gaps, strict=True)]
    forms: list[Any] = [padded, bare]
    if isinstance(rows[0], str):
        forms = [vocabulary.encoder("source").decode(bare)]
    real = (batch.indices >= 0).tolist()
    for prompts in forms:
        pairs = list(zip(rows, prompts, strict=True))
        if all(
            len(row) > len(prompt) and list(row[: len(prompt)]) == list(prompt)
            for (row, prompt), counts in zip(pairs, real, strict=True)
            if counts
        ):
            return [row[len(prompt) :] for row, prompt in pairs]
    return rows
