"""The long form of a split."""

import codecs
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

from seqdm.augmentation.options import Augmentation
from seqdm.corpus import prompts
from seqdm.errors import SeqdmError
from seqdm.validation import (
    as_group,
    changed_fields,
    check_count,
    check_fields,
    given_arguments,
    notes_arguments,
)

SIDES = ("source", "target")
TABLE_OPTIONS = ("source_column", "target_column", "header", "delimiter", "quoting")
Langs = str | list[str] | None
# The options of a Corpus that have a meaning only for pairs, or only for monolingual text.
FOR_PAIRS = (
    *("source", "source_column", "source_lang", "target_lang", "both_directions"),
    *("source_factors", "target_factors", "prompt", "system", "references", "context"),
    *("messages", "rejected"),
)
FOR_MONOLINGUAL = ("denoise", "denoise_share")
# Those that have no meaning for conversations.
NOT_FOR_MESSAGES = (
    *("source", "target", "source_column", "target_column", "both_directions", "prompt"),
    *("source_factors", "target_factors", "tag", "target_tag", "context", "join", "rejected"),
)
# The keys in a Chunk of each conversation as JSON, and of each worse translation.
MESSAGES, REJECTED = "source.messages", "target.rejected"
# The tokens that stand for hidden spans, by the kind of denoising.
MARKS = {"bart": ["<mask>"], "t5": [f"<extra_id_{number}>" for number in range(100)]}


@notes_arguments
@dataclass(frozen=True)
class Corpus:
    """One body of parallel or monolingual text, and how to read it.

    Args:
        data: A prefix of line-aligned files, a table, a glob of either, a data set folder,
            `hf://owner/name[/config][@revision][:split]`, a `datasets.Dataset`, an Arrow table
            or a pandas DataFrame. A name may hold {source_lang}, {target_lang} and {pair}, or
            {lang} if each language has a file or config of its own.
        source: The source's file, glob or data set, with `target`, instead of `data`. A table
            gives its text column.
        target: The same for the target, row by row.
        source_column: A table's source column, by name or 0-based number. Default: the language.
        target_column: A table's target column.
        header: Whether a TSV or CSV file names its columns. Default: look for the names.
        delimiter: Default: tab, or in a .csv file comma, semicolon, tab or bar, whichever fits.
        quoting: Whether cells may stand in quotes. Default: in a .csv file only.
        encoding: The files' encoding, or one for each language. A byte-order mark overrides it.
        bad_rows: What a training row that cannot be read gives: an error, or a counted drop.
        inline_codes: Whether TMX's codes, such as `<ph>{0}</ph>`, stay as their native text.
        max_line_bytes: The longest line that is read. A longer one is an error.
        source_factors: Files, or a table's columns, with one label for each source word.
        target_factors: The same for the target.
        source_lang: This corpus's source language, if it differs from the module's. With a list
            on either side, it stands for one corpus for each pair of different languages.
        target_lang: This corpus's target language or languages, if they differ from the module's.
        both_directions: Whether each direction is followed by its reverse, from the same text.
        lang: The language of monolingual text, or a list for one corpus in each. It is given in
            place of source_lang and target_lang, and takes no prompt or chat template.
        denoise: How monolingual text trains an encoder-decoder model. Spans of its source are
            hidden, and the target is the whole text for "bart", or the spans for "t5".
        denoise_share: The share of the tokens to hide. Default: 0.3 for "bart", 0.15 for "t5".
        documents: A file or a column with each line's document id. Default: all is one document.
        context: How many earlier sources of its document a pair has in the prompt's {context}.
        join: The most neighbouring lines of a document that become one pair.
        tag: A special token put before each source, such as `<2{target_lang}>`, or a list of them.
        target_tag: The same, put before each target. Generation is given it, and goes on from it.
        prompt: The text that stands for each source. It holds {source}, and may hold
            {source_language}, {target_language}, {source_lang}, {target_lang} and table columns.
            With a list, a training source always gets the same one. Evaluation uses the first.
        system: Under a chat template, a system message before each source, with a prompt's fields.
        messages: A table's column of conversations, which are lists of `role` and `content`.
        rejected: A file or a column with a worse translation of each source, for `batch.rejected`.
        references: For scoring, further files or columns of translations beside the target.
        weight: This corpus's share of an epoch's pairs, relative to the other weights, or a dict
            from the epoch at which each weight begins.
        augment: Whether the module's `Augmentation` applies to it, or one of its own instead.
        extra_columns: A table's columns of numbers, for `batch.extras` and `Filters(keep=...)`.
        expected_findings: Kinds of finding that are normal here. They are listed, never serious.
        name: The name in reports, metrics and output files. Default: the language pair.
    """

    data: Any = None
    _: KW_ONLY
    source: str | None = None
    target: str | None = None
    source_column: str | int | None = None
    target_column: str | int | None = None
    header: bool | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    encoding: str | dict[str, str] = "utf-8"
    bad_rows: Literal["error", "drop"] = "error"
    inline_codes: Literal["drop", "keep"] = "drop"
    max_line_bytes: int = 1 << 20
    source_factors: list[str] | None = None
    target_factors: list[str] | None = None
    source_lang: Langs = None
    target_lang: Langs = None
    both_directions: bool = False
    lang: Langs = None
    denoise: Literal["bart", "t5"] | None = None
    denoise_share: float | None = None
    documents: str | None = None
    context: int | None = None
    join: int | None = None
    tag: str | list[str] | None = None
    target_tag: str | list[str] | None = None
    prompt: str | list[str] | None = None
    system: str | None = None
    messages: str | None = None
    rejected: str | None = None
    references: list[str] | None = None
    weight: float | dict[int, float] | None = None
    augment: bool | Augmentation = True
    extra_columns: list[str] | None = None
    expected_findings: list[str] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.weight, Mapping):
            object.__setattr__(self, "weight", _schedule(self.weight))
        if isinstance(self.augment, Mapping):
            object.__setattr__(self, "augment", as_group(Augmentation, self.augment))
        check_fields(
            self,
            positive=["max_line_bytes", "join", *([] if self.scheduled else ["weight"])],
            unchecked=["augment"] if isinstance(self.augment, Augmentation) else [],
        )
        check_languages(self, "Corpus")
        self._check_kind()
        if self.context is not None:
            check_count("context", self.context, 0)
        if (self.data is None) == (self.source is None and self.target is None):
            raise SeqdmError("Give a Corpus either `data`, or `source` and `target` files.")
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]', self.delimiter):
            raise SeqdmError(
                f"Corpus(delimiter={self.delimiter!r}) must be one character, and no quote or "
                "line end."
            )
        self._check_prompts()
        if self.data is None and self.target is None and self.references:
            object.__setattr__(self, "target", self.references[0])
        if self.name is not None and (not self.name or set(self.name) & set("/\\\0")):
            raise SeqdmError(f"Corpus(name={self.name!r}) names output files: use no slash in it.")
        for name in self.encoding.values() if isinstance(self.encoding, dict) else [self.encoding]:
            try:
                codecs.lookup(name)
                "".encode(name)
            except LookupError:
                raise SeqdmError(
                    f"Corpus(encoding={name!r}) is no text encoding. Try 'cp1252' or 'latin-1'."
                ) from None

    def _check_prompts(self) -> None:
        if self.prompt == []:
            raise SeqdmError("Corpus(prompt=[]) lists no prompt. Give one, or None.")
        for prompt in [self.prompt] if isinstance(self.prompt, str) else self.prompt or []:
            if not prompts.has_source(prompt):
                raise SeqdmError(
                    f"Corpus(prompt={prompt!r}) must say where {{source}} goes, in single braces."
                )
        if self.system is not None and prompts.has_source(self.system):
            raise SeqdmError("The source is the user's message. Move {source} into the prompt.")

    def _check_kind(self) -> None:
        given = changed_fields(self)
        if self.messages and (names := [name for name in NOT_FOR_MESSAGES if name in given]):
            raise SeqdmError(
                f"Corpus(messages=...) holds whole conversations, so remove `{names[0]}`."
            )
        if self.lang and (names := [name for name in FOR_PAIRS if name in given]):
            raise SeqdmError(
                f"Corpus(lang=...) is monolingual text, so remove `{names[0]}`. Its file goes into "
                "`data`, and a table's column into `target_column`."
            )
        if not self.lang and (names := [name for name in FOR_MONOLINGUAL if name in given]):
            raise SeqdmError(f"`{names[0]}` is for monolingual text. Give Corpus(lang=...) too.")
        if self.denoise_share is not None and not 0 < self.denoise_share < 1:
            raise SeqdmError(f"Corpus(denoise_share={self.denoise_share}) must be between 0 and 1.")

    def own_values(self, defaults: Iterable[str]) -> dict[str, Any]:
        """The fields that differ from the usual values, and those of `defaults` that were given."""
        chosen = given_arguments(self) & set(defaults)
        return changed_fields(self) | {name: getattr(self, name) for name in chosen}

    @property
    def scheduled(self) -> bool:
        return isinstance(self.weight, dict)

    def weight_in(self, epoch: int) -> float:
        if isinstance(self.weight, dict):
            return self.weight[max(start for start in self.weight if start <= epoch)]
        return self.weight or 1.0


def side_of(key: str) -> str:
    """The side that a Chunk's column belongs to."""
    return key.partition(".")[0]


def lines_key(key: str) -> str:
    """The key of the column that has the lines or turns which the column `key` is made of."""
    return f"{key}.lines"


def as_list(value: str | list[str] | None) -> list[str]:
    """An option that takes one string or several."""
    return value if isinstance(value, list) else [value] if value else []


def check_languages(group: Any, owner: str) -> None:
    for name in ("source_lang", "target_lang", "lang"):
        langs = getattr(group, name, None)
        if isinstance(langs, list) and not (langs and len({*langs} - {""}) == len(langs)):
            raise SeqdmError(f"{owner}({name}={langs!r:.200}) must name each language once.")


def _schedule(given: Mapping[Any, Any]) -> dict[int, float]:
    try:
        weights = {int(str(epoch)): float(weight) for epoch, weight in given.items()}
    except (TypeError, ValueError):
        weights = {}
    if min(weights, default=None) != 0 or not all(0 <= one < math.inf for one in weights.values()):
        raise SeqdmError(
            f"Corpus(weight={given!r}) must give weights of 0 or more by epoch, from epoch 0 on, "
            "as in {0: 1, 4: 0}."
        )
    return weights


@dataclass(frozen=True, kw_only=True)
class SplitCorpus(Corpus):
    """One direction of a Corpus in its split, with the languages and name that it has there."""

    split: str
    name: str
    source_lang: str | None = None
    target_lang: str
    lang: str | None = None  # monolingual text has it as its target_lang too
    prompt: str | None = None  # the first, if several were given
    other_prompts: list[str] | None = None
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
    def reading(self) -> dict[str, object]:
        """The settings that decide which text comes out of given bytes."""
        names = (
            *TABLE_OPTIONS,
            "encoding",
            "bad_rows",
            "inline_codes",
            "join",
            "context",
            "messages",
        )
        changed = changed_fields(self)
        reading = {"langs": self.langs} | {name: changed[name] for name in names if name in changed}
        return reading | {"never blank": self.never_joined_blank} if self.join else reading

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
    def with_each_prompt(self) -> list["SplitCorpus"]:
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
class OneSide(SplitCorpus):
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


def as_corpora(split: Any) -> list[Corpus]:
    """Turn any accepted form of a split into a list of corpora."""
    if split is None:
        return []
    items = split if isinstance(split, list | tuple) else [split]
    return [as_group(Corpus, item) if _is_long_form(item) else Corpus(item) for item in items]


def _is_long_form(item: Any) -> bool:
    # A DatasetDict is a Mapping too.
    return isinstance(item, Corpus) or (isinstance(item, Mapping) and not hasattr(item, "map"))
