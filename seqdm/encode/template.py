"""The Template, which turns a pair's text into a row's ids, and the parts that it is made of.

    row's source:   <bos> <2de>   Translate: Good morning   <eos>
                    frame's head  prompt format and text    frame's tail

The prompt format is tokenized together with the text, and those ids are stored. The frame's special
ids are added as rows are served, so one store serves any tags, language codes and layout.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.encode.conversations import encode_conversations
from seqdm.encode.pairs import Encoded, encode_pairs
from seqdm.encode.prompt import Columns, PromptFormat, render_parts, take_rows
from seqdm.encode.stretches import has_split_character, stretches_of
from seqdm.encode.truncation import RowLimit
from seqdm.hashing import chances, scramble
from seqdm.options.corpus import SIDES
from seqdm.options.limits import Limits
from seqdm.options.prompts import Parts, with_text
from seqdm.ragged import Ragged, concatenated, stack
from seqdm.tokenizer.vocabulary import Vocabulary

# The key of the column that has the number of each pair's prompt. `Template.choices` makes it.
_CHOICE = "prompt"


@dataclass(frozen=True, eq=False)
class Template:
    """All that turns a corpus's pairs into rows of ids. `compile_template` builds it."""

    vocabulary: Vocabulary
    prompt_format: PromptFormat  # the text around a pair, whose ids are stored with it
    frame: "Frame"  # the special ids around those, which are added as rows are served
    limits: Limits  # of a training row
    max_tokens: dict[str, int]  # the most stored tokens of each side that is truncated
    denoising: "Denoising | None" = None  # makes both sides of a row from a monolingual text
    row_limit: RowLimit | None = None  # of both sides together, if they are truncated to one
    chat_name: str = "the chat template"  # what an error calls the chat template

    def encode(self, columns: Columns) -> Encoded:
        """Return the ids of each side that `columns` has. A side may still be too long."""
        if self.prompt_format.answers_with_loss:
            return encode_conversations(columns, self.prompt_format, self.vocabulary)
        if self.prompt_format.alternatives:
            return self._encode_by_choice(columns)
        return encode_pairs(columns, self.prompt_format, self.vocabulary)

    def choices(self, source_hashes: np.ndarray) -> dict[str, pa.Array]:
        """Return the column that picks each pair's prompt by its source, if there are several."""
        if not self.prompt_format.alternatives:
            return {}
        return {_CHOICE: pa.array(scramble(source_hashes) % np.uint64(len(self.variants)))}

    @cached_property
    def variants(self) -> list["Template"]:
        """A template for each of the corpus's prompts."""
        formats = [replace(self.prompt_format, alternatives=()), *self.prompt_format.alternatives]
        return [replace(self, prompt_format=prompt_format) for prompt_format in formats]

    def prompt_lengths(
        self, side: str, columns: Columns | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how many of a side's stored tokens are the prompt's, before and after its text.

        Each array has one count for all pairs or, given the prompt's `columns`, one for each pair.
        A token that spans both the prompt and the text counts as the prompt's.
        """
        if columns and _CHOICE in columns:
            before, after = np.zeros((2, len(columns[_CHOICE])), np.int64)
            for variant, rows, chosen_columns in self._group_by_choice(columns):
                before[rows], after[rows] = variant.prompt_lengths(side, chosen_columns)
            return before, after
        needed = set(self.prompt_format.keys_around(side))
        if not (columns and needed and needed <= columns.keys()):
            return self._literal_lengths[side]
        return self._measure(side, *self.prompt_format.around(side), columns)

    @property
    def prompt_keys(self) -> list[str]:
        """The keys of the columns that `prompt_lengths` needs for a source."""
        formats = [self.prompt_format, *self.prompt_format.alternatives]
        keys = (key for prompt_format in formats for key in prompt_format.keys_around("source"))
        return list(dict.fromkeys(keys))

    def literal_tokens(self, side: str) -> int:
        """Return how many of a side's stored tokens are the prompt's literal text."""
        before, after = self.prompt_lengths(side)
        return (before + after).item()

    def literal_ids(self, side: str) -> list[int]:
        """Return the stored ids of a side whose fields are all empty."""
        text = with_text(self.prompt_format.parts(side), "")
        return encode_literal(text, self.vocabulary, side) if text else []

    def own_texts(self, side: str, rows: list[list[int]]) -> list[str]:
        """Decode stored ids, and take the prompt's literal text off both ends. Any columns stay."""
        encoder = self.vocabulary.encoder(side)
        literals = [
            encoder.with_control_tokens(with_text(parts, ""))
            for parts in self.prompt_format.around(side)
        ]
        texts = encoder.decode(rows)
        if not any(literals):
            return texts
        before, after = (text.strip() for text in encoder.decode(encoder.encode_list(literals)))
        return [text.strip().removeprefix(before).removesuffix(after).strip() for text in texts]

    def _group_by_choice(
        self, columns: Columns
    ) -> Iterator[tuple["Template", np.ndarray, Columns]]:
        """Yield the template of each prompt that is chosen, its rows, and their columns."""
        texts = dict(columns)
        choices = np.asarray(texts.pop(_CHOICE))
        for number in np.unique(choices).tolist():
            rows = np.flatnonzero(choices == number)
            yield self.variants[number], rows, take_rows(texts, rows)

    def _encode_by_choice(self, columns: Columns) -> Encoded:
        parts, part_rows = [], []
        for variant, rows, chosen_columns in self._group_by_choice(columns):
            parts.append(variant.encode(chosen_columns))
            part_rows.append(rows)
        order = np.concatenate(part_rows).argsort()
        sides = {side: stack([part.sides[side] for part in parts]) for side in parts[0].sides}
        return Encoded(
            {side: ids.take(order) for side, ids in sides.items()},
            np.concatenate([part.truncated for part in parts])[order],
            np.concatenate([part.encoded_separately for part in parts])[order],
        )

    @cached_property
    def _literal_lengths(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each side's `prompt_lengths` when the prompt's columns are empty."""
        lengths = {}
        for side in SIDES:
            before, after = (with_text(parts, "") for parts in self.prompt_format.around(side))
            lengths[side] = self._measure(side, (before,), (after,), {})
        return lengths

    def _measure(
        self, side: str, before: Parts, after: Parts, columns: Columns
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the token counts of the parts before a text, and of those after it."""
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


def encode_literal(text: str, vocabulary: Vocabulary, side: str = "source") -> list[int]:
    """Return the ids of text from the options, in which a special token becomes its id."""
    encoder = vocabulary.encoder(side)
    return encoder.encode_list([encoder.with_control_tokens(text)])[0]


@dataclass(frozen=True)
class Frame:
    """The special ids around each side, such as bos, language codes, tags and eos.

    A served side is its head, then its stored tokens, then its tail.
    """

    heads: dict[str, list[int]]
    tails: dict[str, list[int]]
    # Whether the target is shifted for teacher forcing. The decoder's input then lacks its last id
    # and the labels lack its first, so it takes one column less than it has ids.
    shifted: bool = False
    given: int = 1  # how many of the target's first ids a decoder is given when it generates

    def extra(self, side: str) -> int:
        """Return how many columns of a batch the special ids take."""
        count = len(self.heads[side]) + len(self.tails[side])
        return count - 1 if side == "target" and self.shifted else count

    def around(self, side: str, rows: Ragged) -> Ragged:
        """Return each row between that side's head and tail."""
        head, tail = self.heads[side], self.tails[side]
        return surrounded(rows.values, rows.starts, rows.lengths, head, tail)


NO_FRAME = Frame({"source": [], "target": []}, {"source": [], "target": []})
# For each position of a head or a tail, one id for all rows, or an array with one for each.
Ids = Sequence[int | np.ndarray]


def surrounded(
    values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, head: Ids, tail: Ids
) -> Ragged:
    """Return a copy of these slices of `values`, each between a head and a tail."""
    # Each slice is copied with some of its neighbours' values, which are then overwritten.
    rows = Ragged.gather(values, starts - len(head), lengths + len(head) + len(tail))
    largest = (ids if isinstance(ids, int) else ids.max(initial=0) for ids in (0, *head, *tail))
    if max(largest) > np.iinfo(values.dtype).max:
        rows = Ragged(rows.values.astype(np.uint32), rows.lengths)
    offsets = rows.offsets
    for position, ids in enumerate(head):
        rows.values[offsets[:-1] + position] = ids
    for position, ids in enumerate(tail):
        rows.values[offsets[1:] - len(tail) + position] = ids
    return rows


_MEAN_SPAN = 3  # tokens, in both BART's paper and T5's


@dataclass(frozen=True)
class Denoising:
    """How much of a monolingual text is masked, and so how long the sides of its row are.

    That depends only on the text and its line number, so an epoch can be planned before
    `augment/denoiser.py` chooses any span. A cache key holds this class's repr: keep its names.
    """

    kind: str  # "bart" or "t5"
    share: float  # of the tokens that are masked
    marks: tuple[int, ...]  # the id of the mask token, or those of the sentinels
    # True for each id before which no span may begin or end, if there are any such.
    is_inside: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def has_sentinels(self) -> bool:
        return self.kind == "t5"

    def counts(self, lengths: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how many of each text's tokens are masked, and in how many spans.

        Each text rounds up or down at random, by its line's number, so that the means are right.
        """
        return self._rounded_counts(lengths, chances(numbers, 0), chances(numbers, 1))

    def lengths(
        self, lengths: np.ndarray, numbers: np.ndarray, ids: np.ndarray, starts: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the tokens on each side of the rows that the texts at `starts` in `ids` become."""
        masked, spans = self.counts(lengths, numbers)
        if self.is_inside is not None:
            texts = Ragged.gather(ids, starts, lengths)
            if len(rows := np.flatnonzero(has_split_character(texts, self.is_inside))):
                split = stretches_of(texts.take(rows), self.is_inside, masked[rows], spans[rows])
                masked[rows], spans[rows] = split.masked, split.spans
        return self._side_lengths(lengths, masked, spans)

    def longest_text(self, max_tokens: dict[str, int]) -> int:
        """Return the most tokens that a text may have for both sides to fit, however it rounds."""
        down_and_up = np.array([0, 1 - 1e-9])

        def overflows(length: int) -> bool:
            lengths = np.full(2, length)
            masked, spans = self._rounded_counts(lengths, down_and_up, down_and_up[1:])
            sides = self._side_lengths(lengths, masked, spans)
            return any(sides[side].max() > max_tokens[side] for side in sides)

        return max(bisect_left(range(1, sum(max_tokens.values())), True, key=overflows), 1)

    def _rounded_counts(
        self, lengths: np.ndarray, token_draws: np.ndarray, span_draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `counts`, each rounded down after its draw from [0, 1) is added."""
        # At least one token is masked and, unless that is the only one, at least one is left.
        masked = np.minimum((lengths * self.share + token_draws).astype(np.int64), lengths - 1)
        masked = np.minimum(np.maximum(masked, 1), lengths)
        spans = np.maximum((masked / _MEAN_SPAN + span_draws).astype(np.int64), 1)
        # A token stays between any two spans, and the last sentinel ends the target.
        max_spans = np.minimum(lengths - masked + 1, masked)
        if self.has_sentinels:
            max_spans = np.minimum(max_spans, len(self.marks) - 1)
        return masked, np.minimum(spans, max_spans)

    def _side_lengths(
        self, lengths: np.ndarray, masked: np.ndarray, spans: np.ndarray
    ) -> dict[str, np.ndarray]:
        target = masked + spans + 1 if self.has_sentinels else lengths
        return {"source": lengths - masked + spans, "target": target}
