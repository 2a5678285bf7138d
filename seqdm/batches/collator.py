"""From a BatchSpec to the fields of a Batch: gather, then collate."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from seqdm.batches.decoder_only import DecoderOnly
from seqdm.batches.encoder_decoder import EncoderDecoder
from seqdm.batches.layout import Layout
from seqdm.batches.pairs import Gatherer
from seqdm.corpus.options import SIDES, SplitCorpus
from seqdm.planning.dealing import BatchSpec
from seqdm.planning.options import Batching
from seqdm.prepared.corpus import PreparedCorpus
from seqdm.tokenization.factors import factor_keys
from seqdm.tokenization.vocabulary import Vocabulary

_BATCHES_AT_ONCE = 100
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
        self._gatherer = Gatherer(corpora, layout.factor_counts)

    def __getitem__(self, spec: BatchSpec) -> dict[str, Any]:
        return next(self.collate([spec]))

    def collate(self, specs: Iterable[BatchSpec]) -> Iterator[dict[str, Any]]:
        specs = iter(specs)
        while some := list(islice(specs, _BATCHES_AT_ONCE)):
            gathered = self._gatherer.gather([spec.pairs for spec in some if len(spec.pairs)])
            for spec in some:
                pairs = next(gathered) if len(spec.pairs) else None
                fields = self._layout.collate(pairs, spec)
                if self._extras:
                    values = np.zeros((len(self._extras), spec.rows), np.float32)
                    values[:, : len(spec.pairs)] = pairs.extras.T if pairs else 0
                    fields["extras"] = dict(zip(self._extras, values, strict=True))
                yield fields
