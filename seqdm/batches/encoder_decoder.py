"""The source in one row, and the target in another as the decoder's input and its labels."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from seqdm.batches.frames import Frame
from seqdm.batches.layout import Layout
from seqdm.batches.padding import IGNORE, pad
from seqdm.batches.rows import Rows
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.planning.shapes import Bucket, make_buckets
from seqdm.planning.sorting import Lengths
from seqdm.ragged import Ragged
from seqdm.tokenization.factors import PAD
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary


class EncoderDecoder(Layout):
    has_encoder = True

    def check_options(self, corpus: SplitCorpus, tokenization: Tokenization) -> None:
        if self.one_sided and not corpus.lang:
            raise SeqdmError(
                "Give source_lang, to the module or to each Corpus. For monolingual text, give "
                "Corpus(lang=...)."
            )
        if corpus.lang and not self.labelled:
            raise SeqdmError(
                f"Nothing is hidden in predict. Give its corpus {corpus.name} source_lang and "
                "target_lang in place of `lang`. They may be the same language."
            )
        if corpus.lang and not corpus.denoise:
            raise SeqdmError(
                f"An encoder needs a source for the monolingual {corpus.split} corpus "
                f"{corpus.name}. Give it denoise='bart' or denoise='t5', or set "
                "Batching(layout='decoder_only')."
            )

    def check_vocabulary(self, corpus: SplitCorpus, vocabulary: Vocabulary) -> None:
        if vocabulary.chat_template:
            raise SeqdmError("A chat template needs Batching(layout='decoder_only').")
        if corpus.denoise and ("joint" not in vocabulary.tokenizers or vocabulary.factors):
            raise SeqdmError("Denoising needs one joint vocabulary for both sides, and no factors.")

    @staticmethod
    def check_unknown_start(vocabulary: Vocabulary) -> None:
        warnings.warn(
            "The tokenizer's files do not tell which id starts the decoder, so it is "
            f"{vocabulary.target_head[0]}. A pretrained model needs its own: set Tokenization("
            "decoder_start_id=model.config.decoder_start_token_id).",
            stacklevel=2,
        )

    def frame(self, own: Frame, suffix: list[int] | None, *, prompted: bool) -> Frame:
        tails = {
            "source": [*(suffix or []), *own.tails["source"]],
            "target": own.tails["target"] if self.labelled else [],
        }
        return Frame(own.heads, tails, shifted=self.labelled)

    def with_target_tags(self, frame: Frame, tags: list[int]) -> Frame:
        head = [*frame.heads["target"], *tags]
        return replace(frame, heads=frame.heads | {"target": head}, given=len(head))

    @property
    def labels_fill_target(self) -> bool:
        return self.labelled

    def extents(self, source: np.ndarray, target: np.ndarray) -> Lengths:
        return Lengths(source, target, target if self.labelled else np.zeros_like(target))

    def buckets(self, source: int, target: int, width: int, lengths: Lengths) -> list[Bucket]:
        if not (self.batching.bucket_scaling and self.labelled):
            return make_buckets(source, target, width)
        ratios = lengths.target / np.maximum(lengths.source, 1).astype(np.float32)
        mean = float(ratios.sum(dtype=np.float64)) / int(np.count_nonzero(lengths.source))
        return make_buckets(source, target, width, mean)

    def pad(self, rows: Rows, least: Bucket, pad_id: int) -> dict[str, Any]:
        columns = self._width(rows["source"].longest, least[0])
        longest = rows["target"].longest
        steps = self._width(longest - 1 if self.labelled else longest, least[1])
        source_ids, source_mask = pad(rows["source"], columns, pad_id)
        target_ids, labels, target_mask = self._decoder_arrays(rows["target"], steps, pad_id)
        labelled_cells = target_mask.size - int(np.count_nonzero(target_mask))
        # Attention over a row that is all padding would give NaN.
        source_mask[:, 0] = target_mask[:, 0] = False
        fields = {
            "source_ids": source_ids,
            "target_ids": target_ids,
            "labels": labels,
            "source_padding_mask": source_mask,
            "target_padding_mask": target_mask,
            "num_labels": labelled_cells if self.labelled else 0,
        }
        if factors := rows.columns.get("source.factors"):
            fields["source_factors"], _ = pad(factors, columns, PAD)
        if factors := rows.columns.get("target.factors"):
            inputs, labels, _ = self._decoder_arrays(factors, steps, PAD)
            fields |= {"target_factors": inputs, "factor_labels": labels}
        return fields

    def _decoder_arrays(
        self, target: Ragged, steps: int, fill: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The decoder's input, its labels, and the mask of their padding."""
        if not self.labelled:
            inputs, mask = pad(target, steps, fill)
            return inputs, np.full_like(inputs, IGNORE), mask
        whole, whole_mask = pad(target, steps + 1, IGNORE)
        inputs, mask = whole[:, :-1].copy(), whole_mask[:, 1:].copy()
        inputs[mask] = fill
        return inputs, whole[:, 1:].copy(), mask


LAYOUT = EncoderDecoder
