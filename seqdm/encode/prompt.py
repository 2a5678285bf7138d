"""The prompt format: the text that surrounds a pair, and how pairs are rendered into it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from seqdm.characters import SYSTEM_PLACEHOLDER, USER_PLACEHOLDER, split_at_placeholders
from seqdm.corpus.conversations import Conversation
from seqdm.encode.truncation import RowLimit
from seqdm.options.corpus import SIDES
from seqdm.options.prompts import SOURCE, TARGET, Field, Parts, fields_in, merged, with_text
from seqdm.options.spec import MESSAGES
from seqdm.ragged import concatenated
from seqdm.storage.keys import Key, prompt_key
from seqdm.tokenizer.chat import Chat, RefusedError, escape_specials, unescape_specials
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.turns import render_checked

# The texts of some pairs, under the keys that a Chunk's columns have.
Columns = Mapping[str, pa.Array]


@dataclass(frozen=True, kw_only=True)
class PromptFormat:
    """The prefix, prompt or chat template that is tokenized together with each pair.

    With the corpus's text and the tokenizer, it decides the ids that are stored.
    """

    source: Parts = (SOURCE,)  # under a chat template, the user's message
    chat: Chat | None = None
    system: Parts | None = None
    # Which answers of a conversation have a loss. It is empty for a corpus of pairs.
    answers_with_loss: Literal["", "all", "last"] = ""
    has_context: bool = False  # whether {context} holds earlier sources, and is no table's column
    # Whether the prompt and the target are tokenized as one text, as a decoder-only model sees it.
    target_is_completion: bool = False
    # The white space that is moved from the prompt's end to the answer, as part of its first token.
    answer_leading_space: str = ""
    # The most tokens of each side that is truncated as text, before it is stored.
    max_tokens: tuple[tuple[str, int], ...] = ()
    row_limit: RowLimit | None = None  # of both those sides together
    # The corpus's further prompts. Each pair gets this one or one of those.
    alternatives: tuple["PromptFormat", ...] = ()

    @cached_property
    def key(self) -> Key:
        """Its part of a store's cache key."""
        row = (("row", self.row_limit.max_tokens),) if self.row_limit else ()
        return prompt_key(
            source=self.source,
            system=self.system,
            chat=self.chat.identity if self.chat else None,
            answers=self.answers_with_loss,
            has_context=self.has_context,
            target_is_completion=self.target_is_completion,
            answer_leading_space=self.answer_leading_space,
            max_tokens=self.max_tokens + row,
            others=[alternative.key for alternative in self.alternatives],
        )

    @property
    def is_plain(self) -> bool:
        """True if each side is tokenized with nothing around it."""
        return self == PLAIN

    @cached_property
    def ends_with_text(self) -> bool:
        """True if each side is its own text, after at most a literal prefix.

        Such a side can be truncated as it is served, and its text can be recovered from its ids.
        """
        *before, last = self.source
        is_prefixed = last == SOURCE and not fields_in(tuple(before))
        return is_prefixed and replace(self, source=(SOURCE,)).is_plain

    @property
    def columns(self) -> list[Field]:
        """The table's columns that the system message and the prompt hold, in their order."""
        return [field for field in fields_in((*(self.system or ()), *self.source)) if field.column]

    def input_key(self, side: str) -> str:
        """Return the key of the column that a side is rendered from."""
        return MESSAGES if self.answers_with_loss and side == "source" else side

    def parts(self, side: str) -> Parts:
        """Return a side's literal text and fields, including a chat template's usual markup."""
        if side == "target":
            opening = self.chat.markup.opening if self.chat else ""
            closing = self.chat.markup.closing if self.chat else ""
            return merged([self.answer_leading_space, opening, TARGET, closing])
        parts = list(self.source)
        if self.chat:
            messages = {USER_PLACEHOLDER: self.source, SYSTEM_PLACEHOLDER: self.system or ()}
            pieces = split_at_placeholders(self.chat.markup.prompt, messages)
            parts = [part for piece in pieces for part in messages.get(piece, [piece])]
        *start, last = merged(parts)
        if isinstance(last, str):
            last = last.removesuffix(self.answer_leading_space)
        return merged([*start, last])

    def around(self, side: str) -> tuple[Parts, Parts]:
        """Return the parts before a side's own text, and those after it."""
        parts = self.parts(side)
        index = parts.index(Field(side))  # any repetition counts as surrounding the first
        return parts[:index], parts[index + 1 :]

    def keys_around(self, side: str) -> list[str]:
        """Return the keys of the fields that stand around a side's own text."""
        before, after = self.around(side)
        return [field.key for field in fields_in(before + after)]

    def render(self, columns: Columns, encoder: Encoder) -> dict[str, pa.Array]:
        """Return the whole text of each side that `columns` has, ready to be encoded."""
        sides = [side for side in SIDES if side in columns]
        texts = {side: render_parts(self.parts(side), columns, encoder) for side in sides}
        if self.chat and len(rows := self._rows_needing_jinja(self.chat, columns)):
            rendered = self._render_with_jinja(self.chat, take_rows(columns, rows), encoder)
            texts = {side: replace_rows(texts[side], rows, rendered[side]) for side in sides}
        return texts

    def prompt_of(self, turns: Conversation) -> str:
        """Return the prompt for an answer to these turns, up to where training's answers begin.

        Like `completion_of`, it raises a ValueError if the chat template fails on them.
        """
        assert self.chat
        text = render_checked(self.chat, turns, add_generation_prompt=True)
        return text.removesuffix(self.answer_leading_space + self.chat.markup.generation_only)

    def completion_of(self, turns: Conversation, prompt: str) -> str:
        """Return the text of the last turn, with its markup, as it follows that prompt."""
        assert self.chat
        text = render_checked(self.chat, turns, add_generation_prompt=False)
        if text.startswith(prompt):
            return text[len(prompt) :]
        if turns[-1].get("tool_calls"):
            raise ValueError("it does not write the last call after its prompt for generation")
        # The prompt must not depend on the answer, so that gets the usual markup.
        return with_text(self.parts("target"), turns[-1]["content"])

    def system_messages(self, columns: Columns, encoder: Encoder) -> list[str]:
        """Return each row's system message."""
        parts = self.system or ()
        if fields_in(parts):
            return _render_escaped(parts, columns, encoder)
        return [with_text(parts, "")] * len(columns["source"])

    def _rows_needing_jinja(self, chat: Chat, columns: Columns) -> np.ndarray:
        """Return the rows with a message that the chat template may do more than copy."""
        messages = [self.source]
        if self.system is not None:
            messages.append(self.system or ("",))
        if "target" in columns:
            messages.append((TARGET,))
        affected = np.zeros(len(columns["source"]), bool)
        for parts in messages:
            pieces = [columns[part.key] if isinstance(part, Field) else part for part in parts]
            texts = concatenated(*pieces) if fields_in(parts) else pa.array(pieces)
            affected |= chat.pair_sensitivity.affects(texts)
        return np.flatnonzero(affected)

    def _render_with_jinja(
        self, chat: Chat, columns: Columns, encoder: Encoder
    ) -> dict[str, pa.Array]:
        """Return what `render` does, by rendering each pair as a conversation of two turns."""
        sides = {"source": self.source, "target": (TARGET,)}
        messages = [
            _render_escaped(sides[side], columns, encoder) for side in SIDES if side in columns
        ]
        texts: dict[str, list[str]] = {side: [] for side in SIDES if side in columns}
        for system, *pair in zip(self.system_messages(columns, encoder), *messages, strict=True):
            try:
                texts["source"].append(prompt := self.prompt_of(chat.with_roles(pair[:1], system)))
                if "target" in columns:
                    texts["target"].append(
                        self.completion_of(chat.with_roles(pair, system), prompt)
                    )
            except ValueError as error:
                message = unescape_specials(pair[0])
                raise RefusedError(
                    f"The chat template refuses the pair whose message is {message!r:.200}: "
                    f"{str(error).rstrip('.')}"
                ) from None
        return {side: ready_to_encode(texts[side], encoder) for side in texts}


PLAIN = PromptFormat()


def render_parts(parts: Parts, columns: Columns, encoder: Encoder) -> pa.Array:
    """Return each pair's text, ready to be encoded. Parts without a field give one text for all."""
    if not fields_in(parts):
        return ready_to_encode([with_text(parts, "")], encoder)
    pieces = [
        columns[part.key] if isinstance(part, Field) else encoder.with_control_tokens(part)
        for part in parts
    ]
    if len(pieces) == 1:
        return pieces[0]
    texts = concatenated(*pieces)
    # A special token that is still spelled out is either the corpus's text, or is made of a
    # literal and a field together, as in `<{domain}>`. Only the second kind becomes its id.
    if len(rows := encoder.rows_with_specials(texts)):
        escaped = _render_escaped(parts, take_rows(columns, rows), encoder)
        texts = replace_rows(texts, rows, ready_to_encode(escaped, encoder))
    return texts


def _render_escaped(parts: Parts, columns: Columns, encoder: Encoder) -> list[str]:
    """Return each pair's text, with the special tokens in its fields escaped."""
    by_field = {}
    for field in fields_in(parts):
        texts = columns[field.key].to_pylist()
        for row in encoder.rows_with_specials(columns[field.key]).tolist():
            texts[row] = escape_specials(texts[row], encoder)
        by_field[field] = pa.array(texts, pa.large_string())
    pieces = (by_field[part] if isinstance(part, Field) else part for part in parts)
    return concatenated(*pieces).to_pylist()


def ready_to_encode(texts: list[str], encoder: Encoder) -> pa.Array:
    """Return the texts with special tokens as control tokens, and escaped ones as plain text."""
    ready = (unescape_specials(encoder.with_control_tokens(text)) for text in texts)
    return pa.array(ready, pa.large_string())


def take_rows(columns: Columns, rows: np.ndarray) -> dict[str, pa.Array]:
    """Return these rows of each column."""
    return {key: column.take(rows) for key, column in columns.items()}


def replace_rows(texts: pa.Array, rows: np.ndarray, new: pa.Array) -> pa.Array:
    """Return a copy in which `new` takes the place of these rows."""
    order = np.arange(len(texts))
    order[rows] = len(texts) + np.arange(len(rows))
    return pa.concat_arrays([texts, new]).take(order)
