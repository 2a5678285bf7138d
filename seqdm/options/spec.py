"""A corpus as a split has it: one direction, with all that follows from its options."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from seqdm.errors import SeqdmError
from seqdm.options import prompts
from seqdm.options.corpus import TABLE_OPTIONS, Corpus, as_list
from seqdm.options.groups import Augmentation, Batching
from seqdm.options.validation import changed_fields

# The keys in a Chunk of each conversation as JSON, and of each worse translation.
MESSAGES, REJECTED = "source.messages", "target.rejected"
# The tokens that stand for hidden spans, by the kind of denoising.
MARKS = {"bart": ["<mask>"], "t5": [f"<extra_id_{number}>" for number in range(100)]}


def side_of(key: str) -> str:
    """The side that a Chunk's column belongs to."""
    return key.partition(".")[0]


def lines_key(key: str) -> str:
    """The key of the column that has the lines or turns which the column `key` is made of."""
    return f"{key}.lines"


@dataclass(frozen=True, kw_only=True)
class CorpusSpec(Corpus):
    """One direction of a Corpus in its split, with the languages and name that it has there."""

    split: str
    name: str
    source_lang: str | None = None
    target_lang: str
    lang: str | None = None  # monolingual text has it as its target_lang too
    prompt: str | None = None  # the first, if several were given
    other_prompts: list[str] | None = None
    augmentation: Augmentation = Augmentation()  # its own or the module's, in training only
    direction: str  # such as `de-en`, or the language of one-sided text
    declared: bool = False  # whether lists of languages, fields or `both_directions` gave it
    is_reverse: bool = False  # whether its text is that of the corpus before it, reversed
    by_language: bool = False  # whether only a language's name can tell which text is meant

    def __post_init__(self) -> None:
        """Skip the checks. The Corpus has passed them, and a generated name need not."""

    @property
    def langs(self) -> dict[str, str]:
        """The language of each side that is read. One-sided text counts as a target."""
        if self.source_lang is None:
            return {"target": self.target_lang}
        if self.split == "predict":
            return {"source": self.source_lang}
        return {"source": self.source_lang, "target": self.target_lang}

    @contextmanager
    def naming_direction(self) -> Iterator[None]:
        """Let an error name the direction, of which a declaration may have thousands."""
        try:
            yield
        except SeqdmError as error:
            start = f"In the {self.split} direction {self.direction}: "
            if not self.declared or str(error).startswith(start):
                raise
            raise type(error)(start + str(error)) from error.__cause__

    @property
    def factors(self) -> dict[str, str]:
        """The file or column of each factor, keyed as `source.0`, `source.1`, `target.0`..."""
        return {
            f"{side}.{number}": origin
            for side in self.langs
            for number, origin in enumerate(getattr(self, f"{side}_factors") or [])
        }

    @property
    def further_references(self) -> dict[str, str]:
        return {f"target.reference.{at}": name for at, name in enumerate(self.references or [])}

    @property
    def sides_are_translations(self) -> bool:
        """Whether checks may expect the two sides to match in length and in their languages."""
        return len(self.langs) == 2 and not self.messages

    @property
    def rejected_column(self) -> dict[str, str]:
        return {REJECTED: self.rejected} if self.rejected else {}

    @property
    def further_targets(self) -> dict[str, str]:
        """The file or column of each translation beside the target, by its key in a Chunk."""
        return self.further_references | self.rejected_column

    @property
    def lines_columns(self) -> list[str]:
        """The keys of the columns that keep a pair's lines or turns apart, for the checks."""
        joined = [*self.langs, *self.further_targets] if self.join else []
        return list(map(lines_key, ["source"] if self.messages else joined))

    @property
    def prompt_columns(self) -> dict[str, str]:
        """The table's name for each column that the prompt holds, by its key in a Chunk."""
        used = prompts.fields_in(tuple(chain(*self.all_parts)))
        return {field.key: field.column for field in used if field.column}

    @property
    def table_columns(self) -> dict[str, str]:
        """The prompt's columns that are read. With `context`, that column is made instead."""
        made = None if self.context is None else prompts.CONTEXT.key
        return {key: name for key, name in self.prompt_columns.items() if key != made}

    @property
    def document_ids(self) -> dict[str, str]:
        """The file or column of `documents`, by its key in a Chunk."""
        side = "source" if self.source_lang and not self.messages else "target"
        return {f"{side}.document": self.documents} if self.documents else {}

    @property
    def has_documents(self) -> bool:
        return bool(self.documents or self.join) or self.context is not None

    @property
    def extras(self) -> dict[str, str]:
        return {f"target.column.{name}": name for name in self.extra_columns or []}

    @property
    def named(self) -> dict[str, str]:
        """Every file or column that is read beside the sides. A key starts with its side."""
        columns = self.table_columns | self.extras
        return self.factors | self.further_targets | columns | self.document_ids

    @property
    def never_joined_blank(self) -> list[str]:
        """The sides on which a blank line stays alone, so that training drops and counts it.

        Evaluation goes by the source alone, so that test and predict join the same lines.
        """
        return (
            [*self.langs, *self.rejected_column] if self.split == "train" else list(self.langs)[:1]
        )

    def encoding_of(self, column: str) -> str:
        if isinstance(self.encoding, str):
            return self.encoding
        return self.encoding.get(self.langs[side_of(column)], "utf-8")

    def sole_encoding(self, path: object) -> str:
        if not isinstance(self.encoding, str):
            raise SeqdmError(f"{path} is one file: give Corpus(encoding=...) one encoding.")
        return self.encoding

    @property
    def table_options(self) -> list[str]:
        """The names of the table options that are set."""
        return [name for name in TABLE_OPTIONS if getattr(self, name) is not None]

    def one_side(self, side: str, **changes: Any) -> "OneSide":
        values: dict[str, Any] = changed_fields(self) | changes | {"side": side}
        return OneSide(**values)

    def fill_languages(self, text: str) -> str:
        return prompts.fill_languages(text, self.source_lang or self.lang, self.target_lang)

    def tags(self, option: str = "tag") -> dict[str, str]:
        """Each token of `tag` or of `target_tag` as it is written, and with its fields filled."""
        return {tag: self.fill_languages(tag) for tag in as_list(getattr(self, option))}

    @property
    def all_tags(self) -> dict[str, str]:
        return self.tags() | self.tags("target_tag")

    @property
    def marks(self) -> list[str]:
        """The tokens that its denoising needs."""
        return MARKS[self.denoise] if self.denoise else []

    @cached_property
    def prompt_parts(self) -> prompts.Parts:
        return prompts.parse_prompt(self.prompt or "{source}", self.source_lang, self.target_lang)

    @cached_property
    def system_parts(self) -> prompts.Parts | None:
        if self.system is None:
            return None
        return prompts.parse_prompt(self.system, self.source_lang, self.target_lang)

    @cached_property
    def with_each_prompt(self) -> list["CorpusSpec"]:
        """The corpus once for each prompt that its split uses."""
        if self.split != "train" or not self.other_prompts:
            return [self]
        listed = [self.prompt, *self.other_prompts]
        return [replace(self, prompt=prompt, other_prompts=None) for prompt in listed]

    @property
    def all_parts(self) -> list[prompts.Parts]:
        """The parsed system message, and then each parsed prompt."""
        return [self.system_parts or (), *(one.prompt_parts for one in self.with_each_prompt)]


@dataclass(frozen=True, kw_only=True)
class OneSide(CorpusSpec):
    """The share of a corpus that is read or stored for one of its sides."""

    side: str
    has_columns: bool = True  # whether it is the side's own text, which further columns go with

    @property
    def langs(self) -> dict[str, str]:
        return {self.side: getattr(self, f"{self.side}_lang")}

    @property
    def named(self) -> dict[str, str]:
        columns = self.table_columns | self.extras | self.document_ids if self.has_columns else {}
        return {key: name for key, name in columns.items() if key.startswith(self.side)}

    def sole_encoding(self, path: object) -> str:
        return self.encoding_of(self.side)


def is_mixed(train: list[CorpusSpec], batching: Batching) -> bool:
    """Return True if epochs are drawn by quota, and False if each holds every pair once."""
    is_weighted = any(spec.weight is not None for spec in train)
    return is_weighted or bool(batching.temperature or batching.epoch_size)
