"""From a BatchSpec to the fields of a Batch: gather, then collate."""

from typing import Any

import numpy as np

from seqdm.batches.decoder_only import DecoderOnly
from seqdm.batches.encoder_decoder import EncoderDecoder
from seqdm.batches.layout import Layout
from seqdm.batches.pairs import Gatherer, Pairs
from seqdm.corpus.options import SIDES, SplitCorpus
from seqdm.planning.dealing import BatchSpec
from seqdm.planning.options import Batching
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.tokenization.factors import factor_keys
from seqdm.tokenization.vocabulary import Vocabulary

_LAYOUTS: dict[str, type[Layout]] = {"encoder_decoder": EncoderDecoder, "decoder_only": DecoderOnly}


def make_layout(batching: Batching, vocabulary: Vocabulary, corpus: SplitCorpus) -> Layout:
    return _LAYOUTS[batching.layout](
        batching=batching,
        pad_id=vocabulary.pad_id,
        factor_counts={side: len(factor_keys(vocabulary, side)) for side in SIDES},
        training=corpus.split == "train",
        labelled=corpus.split != "predict",
        one_sided=corpus.source_lang is None,
    )


class Collator:
    """It holds no plan and nothing for each pair, so workers stay small."""

    def __init__(self, corpora: list[PreparedCorpus], layout: Layout) -> None:
        self._layout, self._extras = layout, list(corpora[0].options.extras.values())
        self._starts = np.cumsum(list(map(len, corpora)))  # of the second corpus, and so on
        self._gatherers = [
            Gatherer(at, corpus.store, corpus.frame, corpus.room, layout.factor_counts)
            for at, corpus in enumerate(corpora)
        ]

    def __getitem__(self, spec: BatchSpec) -> dict[str, Any]:
        groups = self.gather(spec.pairs)
        fields = self._layout.collate(groups, spec)
        if self._extras:
            filler = np.zeros((spec.rows - len(spec.pairs), len(self._extras)))
            values = np.concatenate(
                [*(one.extras for one in groups if one.extras is not None), filler]
            )
            fields["extras"] = dict(
                zip(self._extras, values.T.astype(np.float32, "C"), strict=True)
            )
        return fields

    def gather(self, numbers: np.ndarray) -> list[Pairs]:
        """One group for each corpus that has any of the pairs, which are numbered through all."""
        numbers = numbers.astype(np.int64)
        if len(self._gatherers) == 1:
            return [self._gatherers[0].gather(numbers)] if len(numbers) else []
        owners = self._starts.searchsorted(numbers, "right")
        numbers, groups, start = numbers.take(owners.argsort(kind="stable")), [], 0
        for at, count in enumerate(np.bincount(owners).tolist()):
            if count:
                rows = numbers[start : start + count]
                groups.append(
                    self._gatherers[at].gather(rows - self._starts[at - 1] if at else rows)
                )
                start += count
        return groups
