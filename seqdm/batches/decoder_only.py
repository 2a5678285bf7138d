"""Source and target joined in one row, with left-padded prompts beside it for generation."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from seqdm.batches.frames import Frame
from seqdm.batches.layout import Layout
from seqdm.batches.padding import IGNORE, pad
from seqdm.batches.rows import SPANS, Rows
from seqdm.corpus.prompts import SOURCE
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.planning.shapes import Bucket, make_buckets
from seqdm.planning.sorting import Lengths
from seqdm.ragged import Ragged, columns_before, join
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary


class DecoderOnly(Layout):
    has_encoder = False

    def check_options(self, corpus: SplitCorpus, tokenization: Tokenization) -> None:
        if not tokenization.joint or tokenization.target_vocab_file:
            raise SeqdmError("A decoder-only row needs one joint vocabulary, not one a side.")
        if corpus.denoise:
            raise SeqdmError(
                "`denoise` needs Batching(layout='encoder_decoder'). Remove it: a decoder-only "
                "model learns monolingual text as it is."
            )
        if corpus.factors:
            raise SeqdmError("Factors need Batching(layout='encoder_decoder').")

    def check_vocabulary(self, corpus: SplitCorpus, vocabulary: Vocabulary) -> None:
        if vocabulary.code_position or "joint" not in vocabulary.tokenizers:
            raise SeqdmError(
                "Language codes, and a tokenizer a side, need Batching(layout='encoder_decoder')."
            )
        if corpus.prompt and corpus.prompt_parts[-1] == SOURCE and not vocabulary.chat:
            warnings.warn(
                "The prompt ends with {source}, so the target follows it with nothing between "
                "them. End it with a cue such as '\\n{target_language}: '.",
                stacklevel=2,
            )

    def frame(self, own: Frame, suffix: list[int] | None, *, prompted: bool) -> Frame:
        end = own.tails["target"] if self.labelled else []
        if self.one_sided:
            return Frame(
                {"source": [], "target": own.heads["source"]}, {"source": [], "target": end}
            )
        # A prompt or a suffix tells where the target begins. Without either, the eos does.
        between = own.tails["source"] if suffix is None else suffix
        heads = {"source": own.heads["source"], "target": []}
        return Frame(
            heads, {"source": [] if prompted else between, "target": end}, continued=prompted
        )

    def with_target_tags(self, frame: Frame, tags: list[int]) -> Frame:
        if self.one_sided:
            return replace(frame, heads=frame.heads | {"target": [*frame.heads["target"], *tags]})
        return replace(frame, tails=frame.tails | {"source": [*frame.tails["source"], *tags]})

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        row = np.maximum(source + target, 1)
        labels = row - 1 - self._first_label(source) if self.labelled else np.zeros_like(row)
        return Lengths(np.zeros_like(row), row, labels)

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        return make_buckets(0, target if self.one_sided else source + target, width)

    def arrange(self, rows: Rows) -> Rows:
        return rows.with_columns({"joined": join([rows["source"], rows["target"]])})

    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        steps = self._width(rows["joined"].longest, least[1])
        ids, mask = pad(rows["joined"], steps, pad_id)
        # A column's label is the id after it, so neither padding nor a row's last id has one.
        ignored = np.ones(mask.shape, bool)
        if self.labelled:
            ignored[:, :-1] = mask[:, 1:]
            ignored |= columns_before(self._first_label(rows["source"].lengths), steps)
            if SPANS in rows.columns and self.batching.loss_on != "all":
                _label_answers(ignored, rows[SPANS])
        labels = np.empty(ids.shape, np.int64)
        labels[:, :-1] = ids[:, 1:]
        labels[ignored] = IGNORE
        mask[:, 0] = False  # attention over a row that is all padding would give NaN
        prompts, prompt_mask = self._prompts(rows, least[0], pad_id)
        return {
            "source_ids": prompts,
            "target_ids": ids,
            "labels": labels,
            "source_padding_mask": prompt_mask,
            "target_padding_mask": mask,
            "num_labels": ignored.size - int(np.count_nonzero(ignored)),
            "decoder_only": True,
        }

    def _first_label(self, source: np.ndarray) -> np.ndarray:
        """The first column whose next token counts in the loss."""
        if self.batching.loss_on == "all":
            return np.zeros_like(source)
        return np.maximum(source - 1, 0)

    def _prompts(self, rows: Rows, least: int, pad_id: int) -> tuple[np.ndarray, np.ndarray]:
        """What a model goes on from: the source or, in predict, one-sided text itself."""
        if self.training or (self.one_sided and self.labelled):
            return np.zeros((len(rows), 0), np.int64), np.zeros((len(rows), 0), bool)
        prompts = rows["target" if self.one_sided else "source"]
        ids, mask = pad(prompts, self._width(prompts.longest, least), pad_id, left=True)
        mask[:, -1] = False
        return ids, mask


def _label_answers(ignored: np.ndarray, spans: Ragged) -> None:
    """In each row that is a conversation, give a label to the answers' tokens and no others."""
    ignored[spans.lengths > 0] = True
    rows = np.repeat(np.arange(len(ignored)), spans.lengths // 2).tolist()
    for row, (start, stop) in zip(rows, spans.values.reshape(-1, 2).tolist(), strict=True):
        ignored[row, start - 1 : stop - 1] = False


LAYOUT = DecoderOnly
