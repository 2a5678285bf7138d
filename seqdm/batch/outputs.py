"""Turn what a model gives for a batch into one text for each row, to compare with references."""

from typing import Any

import numpy as np

from seqdm.batch.batch import Batch
from seqdm.batch.rows import StoredRows
from seqdm.encode.corpus import EncodedCorpus
from seqdm.errors import SeqdmError
from seqdm.tokenizer.decoding import bare_answer, decode, decode_answers
from seqdm.tokenizer.vocabulary import Vocabulary


def output_texts(outputs: Any, batch: Batch, vocabulary: Vocabulary) -> list[str]:
    """Return a text for each row's ids or string, without the prompt if it begins with that."""
    rows = _checked_rows(outputs, batch)
    if not batch.decoder_only:
        return plain_texts(rows, batch, vocabulary)
    rows = _without_prompts(rows, batch, vocabulary)
    if isinstance(rows[0], str):
        return [bare_answer(vocabulary, text) for text in rows]
    return decode_answers(vocabulary, rows)


def plain_texts(outputs: Any, batch: Batch, vocabulary: Vocabulary) -> list[str]:
    """Return a text for each row's ids or string, without looking for a prompt in it."""
    rows = _checked_rows(outputs, batch)
    return rows if isinstance(rows[0], str) else decode(vocabulary, rows, "target")


def has_references(corpus: EncodedCorpus) -> bool:
    """Return True if outputs can be scored. Those for "t5" are the hidden spans, not the text."""
    return corpus.spec.split in ("val", "test") and corpus.spec.denoise != "t5"


def references_of(corpus: EncodedCorpus) -> list[list[str]]:
    """Return each set of references. The target counts once, even if it is listed again."""
    target, *further = map(corpus.store.texts, ["target", *corpus.spec.further_references])
    if corpus.spec.messages:  # outputs lose their reasoning, so references do too
        target = [bare_answer(corpus.template.vocabulary, text) for text in target]
    return [target, *(texts for texts in further if texts != target)]


def lossy_labels(corpus: EncodedCorpus) -> list[str]:
    """Return the outputs of a perfect model, or [] if they have all their references' words."""
    if not has_references(corpus):
        return []
    template = corpus.template
    rows = StoredRows([corpus], framed=False).take(np.arange(len(corpus)))["target"].tolist()
    if template.limits.joins_sides and corpus.spec.source_lang:
        labels = decode_answers(template.vocabulary, rows)
    else:
        labels = decode(template.vocabulary, rows, "target")
    pairs = zip(labels, references_of(corpus)[0], strict=True)
    return [] if all(label.split() == text.split() for label, text in pairs) else labels


def is_one_for_each_row(outputs: Any, batch: Batch) -> bool:
    """Return True if the outputs are ids or a string for each of the batch's rows."""
    rows = _as_rows(outputs)
    return isinstance(rows, list) and len(rows) == len(batch) and all(map(_is_output, rows))


def _as_rows(outputs: Any) -> Any:
    """Return tensors, arrays and sequences of them as lists, and anything else as it is."""
    rows = getattr(outputs, "sequences", outputs)  # as transformers' generate may return them
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    if isinstance(rows, list | tuple):
        return [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    return rows


def _checked_rows(outputs: Any, batch: Batch) -> list[Any]:
    rows: list[Any] = _as_rows(outputs)
    if not is_one_for_each_row(rows, batch):
        raise SeqdmError(
            f"Give one output for each of the batch's {len(batch)} rows, filler rows included: ids "
            "of shape (rows, length), or a list of strings. Of an n-best list, give the best, or "
            "a dict of all as 'outputs' with their 'scores'."
        )
    return rows


def _is_output(row: Any) -> bool:
    if isinstance(row, list | tuple):
        return all(hasattr(token, "__index__") for token in row[:1])
    return isinstance(row, str)


def _without_prompts(rows: list[Any], batch: Batch, vocabulary: Vocabulary) -> list[Any]:
    """Return the rows without their prompts, which may have kept or lost their padding.

    Prompts are taken off only if all rows begin with theirs, since a single translation may well
    repeat its source.
    """
    padded, pad_counts = batch.source_ids.tolist(), batch.source_padding_mask.sum(1).tolist()
    unpadded = [ids[count:] for ids, count in zip(padded, pad_counts, strict=True)]
    forms: list[Any] = [padded, unpadded]
    if isinstance(rows[0], str):
        forms = [vocabulary.encoder("source").decode(unpadded)]
    real_rows = (batch.indices >= 0).nonzero().flatten().tolist()
    for prompts in forms:
        if all(_continues(rows[index], prompts[index]) for index in real_rows):
            return [row[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]
    return rows


def _continues(row: Any, prompt: Any) -> bool:
    return len(row) > len(prompt) and list(row[: len(prompt)]) == list(prompt)
