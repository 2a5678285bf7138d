"""A corpus's Template: the one place that turns a pair's text into a row's ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.batches.frames import Frame
from seqdm.corpus.prompts import Field, Parts, fields_in, with_text
from seqdm.prepared.denoising import Denoising
from seqdm.prepared.truncation import find_labels, shortened
from seqdm.prepared.wording import Columns, Wording, render_parts, with_texts
from seqdm.ragged import Ragged, concatenated
from seqdm.tokenization.encoders.encoder import hidden_name
from seqdm.tokenization.vocabulary import Vocabulary


class Encoded(NamedTuple):
    sides: dict[str, Ragged]
    truncated: np.ndarray  # (pairs,), True where a text was shortened
    apart: np.ndarray  # (pairs,), True where an answer could not be encoded with its prompt


@dataclass(frozen=True, eq=False)
class Template:
    """Turns a corpus's pairs into ids. `compiling.py` builds it from the options."""

    vocabulary: Vocabulary
    wording: Wording  # decides the ids that are stored
    frame: Frame  # decides the ids that are put around those as they are served
    room: dict[str, int]  # the most stored tokens of each side that is truncated
    denoising: Denoising | None = None  # makes both sides of a row from a monolingual text

    def encode(self, columns: Columns) -> Encoded:
        """The ids of each side that `columns` has. A side that is too long may stay so."""
        encoded, columns = self._encode_whole(columns), dict(columns)
        labels = find_labels(columns, self.wording) if self.wording.room else {}
        while self.wording.room:
            lengths = {side: ids.lengths for side, ids in encoded.sides.items()}
            rows, shorter = shortened(columns, labels, lengths, self.wording, self.vocabulary)
            if not len(rows):
                break
            columns = {key: with_texts(columns[key], rows, shorter[key]) for key in columns}
            again = self._encode_whole(shorter)
            for side, ids in again.sides.items():
                encoded.sides[side] = encoded.sides[side].with_rows(rows, ids)
            encoded.truncated[rows], encoded.apart[rows] = True, again.apart
        return encoded

    def margins(self, side: str, columns: Columns | None = None) -> tuple[np.ndarray, np.ndarray]:
        """How many stored tokens stand before and after the side's own text.

        Each array has one count for all pairs or, given the prompt's `columns`, one for each pair.
        A token that joins the text to what surrounds it counts as surrounding it.
        """
        if not (columns and side == "source" and list(columns) == self.keys_around):
            return self._literal_margins[side]
        return self._measure(side, *self._around(side), columns)

    @property
    def keys_around(self) -> list[str]:
        """The keys of the columns that `margins` needs for a source."""
        before, after = self._around("source")
        return [field.key for field in fields_in((*before, *after))]

    def literal_tokens(self, side: str) -> int:
        """How many of a side's stored tokens are the literal text around its own."""
        return np.add(*self.margins(side)).item()

    def literal_ids(self, side: str) -> list[int]:
        """The stored ids of a side whose fields are all empty."""
        encoder = self.vocabulary.encoder(side)
        text = with_text(self.wording.parts(side), "")
        return encoder.encode_list([encoder.with_control_tokens(text)])[0] if text else []

    def own_texts(self, side: str, rows: list[list[int]]) -> list[str]:
        """Decode stored ids, and take the literal text off both ends. Any columns stay."""
        encoder = self.vocabulary.encoder(side)
        literals = [encoder.with_control_tokens(with_text(one, "")) for one in self._around(side)]
        texts = encoder.decode(rows)
        if not any(literals):
            return texts
        before, after = (text.strip() for text in encoder.decode(encoder.encode_list(literals)))
        return [text.strip().removeprefix(before).removesuffix(after).strip() for text in texts]

    def _encode_whole(self, columns: Columns) -> Encoded:
        texts = self.wording.render(columns, self.vocabulary.encoder("source"))
        answers = texts.pop("target", None) if self.wording.continued else None
        sides = {side: self.vocabulary.encoder(side).encode(one) for side, one in texts.items()}
        truncated, apart = np.zeros((2, len(next(iter(texts.values())))), bool)
        if answers is not None:
            sides["target"], apart = self._continue(texts["source"], sides["source"], answers)
        return Encoded(sides, truncated, apart)

    def _continue(
        self, prompts: pa.Array, prompt_ids: Ragged, answers: pa.Array
    ) -> tuple[Ragged, np.ndarray]:
        """The ids that follow the prompt's when it and the answer are encoded as one text.

        A prompt's ids never depend on the answer. So where a token would span the join, the answer
        is encoded apart. The second result tells where.
        """
        encoder, unk = self.vocabulary.encoder("target"), self.vocabulary.unk_id
        whole = encoder.encode(concatenated(prompts, answers))
        apart = ~whole.starts_with(prompt_ids)
        if unk is not None and len(prompt_ids.values):  # one unk may hide a token that spans it
            apart |= prompt_ids.values[prompt_ids.offsets[1:] - 1] == unk
        ids = whole.without_first(np.minimum(prompt_ids.lengths, whole.lengths))
        if len(rows := np.flatnonzero(apart)):
            # After a control token, a text is not taken for the start of a sentence.
            after_token = concatenated(hidden_name(self.vocabulary.eos_id), answers.take(rows))
            ids = ids.with_rows(rows, encoder.encode(after_token).without_first(1))
        return ids, apart

    def _around(self, side: str) -> tuple[Parts, Parts]:
        parts = self.wording.parts(side)
        at = parts.index(Field(side))  # any repetition counts as surrounding the first
        return parts[:at], parts[at + 1 :]

    @cached_property
    def _literal_margins(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        margins = {}
        for side in ("source", "target"):
            before, after = ((with_text(parts, ""),) for parts in self._around(side))
            margins[side] = self._measure(side, before, after, {})
        return margins

    def _measure(
        self, side: str, before: Parts, after: Parts, columns: Columns
    ) -> tuple[np.ndarray, np.ndarray]:
        encoder = self.vocabulary.encoder(side)

        def count(texts: pa.Array) -> np.ndarray:
            if not pc.sum(pc.binary_length(texts)).as_py():  # which spares loading the tokenizer
                return np.zeros(len(texts), np.int64)
            return encoder.encode(texts).lengths

        # A space before the text belongs to its first word.
        leading = count(pc.utf8_rtrim(render_parts(before, columns, encoder), " "))
        ending = render_parts(after, columns, encoder)
        if not count(ending).any():
            return leading, np.zeros(1, np.int64)
        # The ending is measured after a digit and after a letter, since it may join one of them.
        trailing = [
            count(concatenated(last, ending)) - len(encoder.encode_list([last])[0]) for last in "0A"
        ]
        return leading, np.maximum(*trailing)
