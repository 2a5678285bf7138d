"""How much of a monolingual text is hidden from the encoder, and so how long its row is.

That depends on the text's length and line alone, so an epoch is planned before any span is chosen.
`augmentation/denoiser.py` chooses the spans.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from seqdm.errors import SeqdmError
from seqdm.hashing import chances
from seqdm.options.spec import CorpusSpec
from seqdm.tokenizer.vocabulary import Vocabulary

# The papers' shares of hidden tokens. Both have spans of 3 tokens on average.
_USUAL_SHARES = {"bart": 0.3, "t5": 0.15}
_MEAN_SPAN = 3
_OTHER_SPELLING = {"<mask>": "[MASK]"}


@dataclass(frozen=True)
class Denoising:
    kind: str
    share: float
    marks: tuple[int, ...]  # the id of the mask token, or those of the sentinels

    @property
    def has_sentinels(self) -> bool:
        return self.kind == "t5"

    def counts(self, lengths: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many of each text's tokens are hidden, and in how many spans.

        Each line rounds up or down by a chance of its own, so that the means are right.
        """
        return self._rounded(lengths, chances(numbers, 0), chances(numbers, 1))

    def lengths(self, lengths: np.ndarray, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """The tokens on each side of the rows that texts of these lengths become."""
        return self._sides(lengths, *self.counts(lengths, numbers))

    def longest_text(self, max_tokens: dict[str, int]) -> int:
        """The most tokens that a text may have for both sides of its row to fit, on any line."""
        down_and_up = np.array([0, 1 - 1e-9])

        def overflows(length: int) -> bool:
            lengths = np.full(2, length)
            sides = self._sides(lengths, *self._rounded(lengths, down_and_up, down_and_up[1:]))
            return any(sides[side].max() > max_tokens[side] for side in sides)

        return max(bisect_left(range(1, sum(max_tokens.values())), True, key=overflows), 1)

    def _rounded(
        self, lengths: np.ndarray, for_tokens: np.ndarray, for_spans: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A text has at least one token hidden and, unless that is its only one, one left."""
        hidden = np.minimum((lengths * self.share + for_tokens).astype(np.int64), lengths - 1)
        hidden = np.minimum(np.maximum(hidden, 1), lengths)
        spans = np.maximum((hidden / _MEAN_SPAN + for_spans).astype(np.int64), 1)
        # A token stays between any two spans, and the last sentinel ends the target.
        most = np.minimum(lengths - hidden + 1, hidden)
        if self.has_sentinels:
            most = np.minimum(most, len(self.marks) - 1)
        return hidden, np.minimum(spans, most)

    def _sides(
        self, lengths: np.ndarray, hidden: np.ndarray, spans: np.ndarray
    ) -> dict[str, np.ndarray]:
        target = hidden + spans + 1 if self.has_sentinels else lengths
        return {"source": lengths - hidden + spans, "target": target}


def denoising_of(corpus: CorpusSpec, vocabulary: Vocabulary) -> Denoising | None:
    if not corpus.denoise:
        return None
    known, marks = vocabulary.encoder("source").ids, corpus.marks
    spelled = [mark if mark in known else _OTHER_SPELLING.get(mark, mark) for mark in marks]
    if missing := [mark for mark, token in zip(marks, spelled, strict=True) if token not in known]:
        listed = marks if len(marks) == 1 else f"[f'<extra_id_{{n}}>' for n in range({len(marks)})]"
        raise SeqdmError(
            f"The tokenizer has no token {missing[0]!r}, which denoise={corpus.denoise!r} needs. "
            f"Set Tokenization(add_tokens={listed}), and grow the model's embeddings."
        )
    share = corpus.denoise_share or _USUAL_SHARES[corpus.denoise]
    return Denoising(corpus.denoise, share, tuple(known[token] for token in spelled))
