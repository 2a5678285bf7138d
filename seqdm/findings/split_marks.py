"""A trained tokenizer that ends a word at every combining mark, in text that has many."""

from collections.abc import Iterator

from seqdm.findings.examination import Inspector, Sample
from seqdm.findings.finding import Finding
from seqdm.tokenizer.training import NOTABLE_SHARE, share_of_marks, splits_at_marks


def find(examined: Inspector, sample: Sample) -> Iterator[Finding]:
    options = examined.settings.tokenization
    chosen = options.keep_marks is not None or (options.pretrained and not options.checkpoint)
    if chosen or examined.corpus.spec.split != "train":
        return
    for side, texts in sample.texts.items():
        # Twice the share at which training keeps the marks, so that a borderline case is quiet.
        if splits_at_marks(examined.vocabulary, side) and share_of_marks(texts) > 2 * NOTABLE_SHARE:
            yield Finding(
                kind="split_marks",
                what=f"the tokenizer splits the {side}'s words at every combining mark.",
                remedy="Saved weights need this one. For a new model, train one that keeps words "
                "whole, with Tokenization(keep_marks=True).",
                examples=sample.rows[:1].tolist(),
            )
