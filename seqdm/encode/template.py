"""A corpus's Template: the one place that turns a pair's text into a row's ids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.encode.denoising import Denoising
from seqdm.encode.frame import Frame
from seqdm.encode.pairs import Encoded, encode_conversations, encode_pairs
from seqdm.encode.wording import Columns, Wording, render_parts
from seqdm.hashing import scramble
from seqdm.options.prompts import Parts, fields_in, with_text
from seqdm.ragged import concatenated, stack
from seqdm.tokenizer.vocabulary import Vocabulary

# Among the columns, the number of each pair's prompt. `Template.choices` gives it.
CHOICE = "prompt"


@dataclass(frozen=True, eq=False)
class Template:
    """Turns a corpus's pairs into ids. `compiling.py` builds it from the options."""

    vocabulary: Vocabulary
    wording: Wording  # decides the ids that are stored
    frame: Frame  # decides the ids that are put around those as they are served
    max_tokens: dict[str, int]  # the most stored tokens of each side that is truncated
    denoising: Denoising | None = None  # makes both sides of a row from a monolingual text

    def encode(self, columns: Columns) -> Encoded:
        """The ids of each side that `columns` has. A side that is too long may stay so."""
        if self.wording.answers:
            return encode_conversations(columns, self.wording, self.vocabulary)
        if self.wording.others:
            return self._encode_by_choice(columns)
        return encode_pairs(columns, self.wording, self.vocabulary)

    def choices(self, source_hashes: np.ndarray) -> dict[str, pa.Array]:
        """The column that gives each pair its prompt, if there are several. Its source decides."""
        if not self.wording.others:
            return {}
        return {CHOICE: pa.array(scramble(source_hashes) % np.uint64(len(self.variants)))}

    @cached_property
    def variants(self) -> list["Template"]:
        """A template for each of its prompts."""
        wordings = [replace(self.wording, others=()), *self.wording.others]
        return [replace(self, wording=wording) for wording in wordings]

    def margins(self, side: str, columns: Columns | None = None) -> tuple[np.ndarray, np.ndarray]:
        """How many stored tokens stand before and after the side's own text.

        Each array has one count for all pairs or, given the prompt's `columns`, one for each pair.
        A token that joins the text to what surrounds it counts as surrounding it.
        """
        if columns and CHOICE in columns:
            before, after = np.zeros((2, len(columns[CHOICE])), np.int64)
            for variant, rows, some in self._by_choice(columns):
                before[rows], after[rows] = variant.margins(side, some)
            return before, after
        needed = {field.key for field in fields_in(tuple(chain(*self.wording.around(side))))}
        if not (columns and needed and needed <= columns.keys()):
            return self._literal_margins[side]
        return self._measure(side, *self.wording.around(side), columns)

    @property
    def keys_around(self) -> list[str]:
        """The keys of the columns that `margins` needs for a source."""
        parts = (
            part for variant in self.variants for part in chain(*variant.wording.around("source"))
        )
        return [field.key for field in fields_in(tuple(parts))]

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
        literals = [
            encoder.with_control_tokens(with_text(one, "")) for one in self.wording.around(side)
        ]
        texts = encoder.decode(rows)
        if not any(literals):
            return texts
        before, after = (text.strip() for text in encoder.decode(encoder.encode_list(literals)))
        return [text.strip().removeprefix(before).removesuffix(after).strip() for text in texts]

    def _by_choice(self, columns: Columns) -> Iterator[tuple["Template", np.ndarray, Columns]]:
        """Each prompt's template that is chosen, the rows that have it, and their columns."""
        choices = np.asarray(columns[CHOICE])
        for number in np.unique(choices).tolist():
            rows = np.flatnonzero(choices == number)
            some = {key: one.take(rows) for key, one in columns.items() if key != CHOICE}
            yield self.variants[number], rows, some

    def _encode_by_choice(self, columns: Columns) -> Encoded:
        groups = list(self._by_choice(columns))
        parts = [variant.encode(some) for variant, _, some in groups]
        order = np.concatenate([rows for _, rows, _ in groups]).argsort()
        return Encoded(
            {
                side: stack([one.sides[side] for one in parts]).take(order)
                for side in parts[0].sides
            },
            np.concatenate([one.truncated for one in parts])[order],
            np.concatenate([one.apart for one in parts])[order],
        )

    @cached_property
    def _literal_margins(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        margins = {}
        for side in ("source", "target"):
            before, after = ((with_text(parts, ""),) for parts in self.wording.around(side))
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
