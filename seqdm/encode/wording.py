"""The text around a pair's own, and how a chunk of pairs is put into it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from seqdm.options.prompts import SOURCE, TARGET, Field, Parts, fields_in, merged, with_text
from seqdm.ragged import concatenated
from seqdm.storage.keys import Key, prompt_key
from seqdm.tokenizer.chat import QUESTION, SYSTEM, Chat, guarded, unguarded
from seqdm.tokenizer.encoders.encoder import Encoder

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True, kw_only=True)
class Wording:
    """All that decides a corpus's stored ids, beside its text and its tokenizer."""

    source: Parts = (SOURCE,)  # under a chat template, the user's message
    chat: Chat | None = None
    system: Parts | None = None
    # For whole conversations, which of their answers have a loss.
    answers: Literal["", "all", "last"] = ""
    has_context: bool = False  # whether {context} holds earlier sources, and is no table's column
    continued: bool = False  # whether the target is encoded as the rest of the source's text
    answer_space: str = ""  # the white space at the prompt's end, which is the answer's
    max_tokens: tuple[
        tuple[str, int], ...
    ] = ()  # the most tokens of each side that is cut in its text
    others: tuple["Wording", ...] = ()  # the further prompts, among which each source has one

    @cached_property
    def key(self) -> Key:
        """Its part of a store's cache key."""
        return prompt_key(
            source=self.source,
            system=self.system,
            chat=self.chat.identity if self.chat else None,
            answers=self.answers,
            has_context=self.has_context,
            continued=self.continued,
            answer_space=self.answer_space,
            max_tokens=self.max_tokens,
            others=[other.key for other in self.others],
        )

    @property
    def is_plain(self) -> bool:
        return self == PLAIN

    @cached_property
    def ends_with_text(self) -> bool:
        """Whether each side is its own text, after at most a literal prefix.

        Such a side can be cut as it is served, and its text can be told from its ids.
        """
        *before, last = self.source
        is_prefixed = last == SOURCE and not fields_in(tuple(before))
        return is_prefixed and replace(self, source=(SOURCE,)).is_plain

    @property
    def columns(self) -> list[Field]:
        """The table's columns that the prompt holds, in their order."""
        return [field for field in fields_in((*(self.system or ()), *self.source)) if field.column]

    def parts(self, side: str) -> Parts:
        """A side's whole text. Under a chat template, that of a pair which it only copies."""
        if side == "target":
            opening, closing = (
                (self.chat.turns.opening, self.chat.turns.closing) if self.chat else ("", "")
            )
            return merged([self.answer_space, opening, TARGET, closing])
        parts = list(self.source)
        if self.chat:
            messages = {QUESTION: self.source, SYSTEM: self.system or ()}
            pieces = re.split(f"({QUESTION}|{SYSTEM})", self.chat.turns.prompt)
            parts = [part for piece in pieces for part in messages.get(piece, [piece])]
        *start, last = merged(parts)
        return merged(
            [*start, last.removesuffix(self.answer_space) if isinstance(last, str) else last]
        )

    def around(self, side: str) -> tuple[Parts, Parts]:
        """What stands before a side's own text, and what after it."""
        parts = self.parts(side)
        at = parts.index(Field(side))  # any repetition counts as surrounding the first
        return parts[:at], parts[at + 1 :]

    def render(self, columns: Columns, encoder: Encoder) -> dict[str, pa.Array]:
        """The whole text of each side that `columns` has, ready to be encoded."""
        sides = [side for side in ("source", "target") if side in columns]
        texts = {side: render_parts(self.parts(side), columns, encoder) for side in sides}
        if self.chat and len(rows := self._rows_for_jinja(self.chat, columns)):
            some = {key: column.take(rows) for key, column in columns.items()}
            rendered = self._render_chat(self.chat, some, encoder)
            texts = {side: with_texts(texts[side], rows, rendered[side]) for side in sides}
        return texts

    def as_prompt(self, asked: str) -> str:
        """A chat template's prompt for generation, up to where training's answers begin."""
        assert self.chat
        return asked.removesuffix(self.answer_space + self.chat.turns.generation_only)

    def as_answer(self, text: str) -> str:
        return with_text(self.parts("target"), text)

    def system_messages(self, columns: Columns, encoder: Encoder) -> list[str]:
        parts = self.system or ()
        if fields_in(parts):
            return _guarded_texts(parts, columns, encoder)
        return [with_text(parts, "")] * len(columns["source"])

    def _rows_for_jinja(self, chat: Chat, columns: Columns) -> np.ndarray:
        """The pairs with a message that the template may do more than copy."""
        messages = [self.source]
        if self.system is not None:
            messages.append(self.system or ("",))
        if "target" in columns:
            messages.append((TARGET,))
        found = np.zeros(len(columns["source"]), bool)
        for parts in messages:
            pieces = [columns[part.key] if isinstance(part, Field) else part for part in parts]
            texts = concatenated(*pieces) if fields_in(parts) else pa.array(pieces)
            found |= chat.pair_sensitivity.affects(texts)
        return np.flatnonzero(found)

    def _render_chat(self, chat: Chat, columns: Columns, encoder: Encoder) -> dict[str, pa.Array]:
        questions = _guarded_texts(self.source, columns, encoder)
        asked = list(zip(questions, self.system_messages(columns, encoder), strict=True))
        prompts = [
            self.as_prompt(chat.render(question, None, system)) for question, system in asked
        ]
        if "target" not in columns:
            return {"source": marked(prompts, encoder)}
        targets, answers = _guarded_texts((TARGET,), columns, encoder), []
        for (question, system), prompt, target in zip(asked, prompts, targets, strict=True):
            whole = chat.render(question, target, system)
            if not whole.startswith(prompt):  # the prompt must not depend on the answer
                whole = prompt + self.as_answer(target)
            answers.append(whole[len(prompt) :])
        return {"source": marked(prompts, encoder), "target": marked(answers, encoder)}


PLAIN = Wording()


def render_parts(parts: Parts, columns: Columns, encoder: Encoder) -> pa.Array:
    """One text for each pair. Without any field in `parts`, a single text stands for all."""
    if not fields_in(parts):
        return marked(["".join(map(str, parts))], encoder)
    pieces = [
        columns[part.key] if isinstance(part, Field) else encoder.with_control_tokens(part)
        for part in parts
    ]
    if len(pieces) == 1:
        return pieces[0]
    texts = concatenated(*pieces)
    # A special token that is still spelled out is either the corpus's text, or is made of a
    # literal and a field together, as in `<{domain}>`. Only the second kind counts.
    if len(rows := encoder.rows_with_specials(texts)):
        some = {key: column.take(rows) for key, column in columns.items()}
        texts = with_texts(texts, rows, marked(_guarded_texts(parts, some, encoder), encoder))
    return texts


def with_texts(texts: pa.Array, rows: np.ndarray, new: pa.Array) -> pa.Array:
    """A copy in which `new` takes the place of these rows."""
    order = np.arange(len(texts))
    order[rows] = len(texts) + np.arange(len(rows))
    return pa.concat_arrays([texts, new]).take(order)


def _guarded_texts(parts: Parts, columns: Columns, encoder: Encoder) -> list[str]:
    """Each pair's text, with the special tokens in its fields broken up so that they stay text."""
    by_field = {}
    for field in fields_in(parts):
        texts = columns[field.key].to_pylist()
        for row in encoder.rows_with_specials(columns[field.key]).tolist():
            texts[row] = guarded(texts[row], encoder)
        by_field[field] = pa.array(texts, pa.large_string())
    pieces = (by_field[part] if isinstance(part, Field) else part for part in parts)
    return concatenated(*pieces).to_pylist()


def marked(texts: list[str], encoder: Encoder) -> pa.Array:
    """The texts as they are encoded, with their special tokens as control tokens."""
    ready = (unguarded(encoder.with_control_tokens(text)) for text in texts)
    return pa.array(ready, pa.large_string())
