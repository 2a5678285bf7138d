"""Use a module's template outside its splits: for `collate`, and for the exported tokenizer."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.batches.batch import Batch, to_batch
from seqdm.batches.collator import Collator
from seqdm.batches.layout import layout_of
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SplitCorpus
from seqdm.errors import SeqdmError
from seqdm.planning.dealing import BatchSpec
from seqdm.prepared.compiling import compile_template, language_code
from seqdm.prepared.data import PreparedData
from seqdm.prepared.stored_rows import StoredRows
from seqdm.settings import Settings
from seqdm.tokenization import export
from seqdm.validation import check_names

_LANGS = ("source_lang", "target_lang")
_LIKE_INPUT = ("predict", "test", "val", "train")
_FRAMING = (*_LANGS, "tag", "prompt")


def collate(data: PreparedData, inputs: Any, options: dict[str, Any]) -> Batch:
    check_names("collate", options, _FRAMING)
    corpus = input_corpus(data.settings, options)
    _warn_of_guessed_language(data, corpus, options)
    prepared = data.in_memory(_as_chunk(inputs, corpus), corpus)
    layout, count = layout_of(data.settings.batching, corpus), len(prepared)
    collator = Collator(layout, data.vocabulary.pad_id, [])
    [fields] = collator.collate(
        StoredRows([prepared]), [BatchSpec(np.arange(count), count, 0, 0, 0.0)]
    )
    return to_batch(fields)


def save_tokenizer(data: PreparedData, folder: Path) -> None:
    """The export frames a text as a source is framed. A tag, prefix or suffix is the caller's."""
    vocabulary = data.vocabulary
    framing = export.Framing(vocabulary.source_head, vocabulary.tail, {})
    if _listed(data.settings) or vocabulary.code_position:
        corpus = input_corpus(data.settings, {"tag": None})
        suffix = None if vocabulary.source_suffix is None else ""
        template = compile_template(
            corpus, replace(vocabulary, source_suffix=suffix), data.settings
        )
        side, codes = next(iter(corpus.langs)), {}
        if vocabulary.code_position:
            langs = {"src_lang": str(corpus.source_lang), "tgt_lang": corpus.target_lang}
            codes = {name: language_code(vocabulary, lang) for name, lang in langs.items()}
        head, tail = template.frame.heads[side], template.frame.tails[side]
        framing = export.Framing(head, tail, codes, template.wording.answer_space)
    export.save(vocabulary, folder.expanduser(), framing)


def input_corpus(settings: Settings, options: dict[str, Any]) -> SplitCorpus:
    """A predict corpus that is framed as the module's corpora are, as far as they agree."""
    corpora, defaults = _in_languages(settings, options), settings.corpus_defaults or {}
    shared = {name: defaults[name] for name in _FRAMING if name in defaults}
    for name in _FRAMING:
        values = {getattr(corpus, name) for corpus in corpora}
        if len(values) == 1:
            shared[name] = values.pop()
        elif values and name in _LANGS:
            shared.setdefault(name, getattr(settings, name) or getattr(corpora[0], name))
    given = {"data": "texts", **shared, **options}
    splits: dict[str, Any] = dict.fromkeys(("train", "val", "test", "val_share", "corpus_defaults"))
    return replace(settings, **splits, predict=given).corpora("predict")[0]


def _in_languages(settings: Settings, options: dict[str, Any]) -> list[SplitCorpus]:
    """The corpora whose tag and prompt suit the languages in `options`. Without any, all do."""
    wanted = {name: options[name] for name in _LANGS if name in options}
    splits = [settings.corpora(split) for split in _LIKE_INPUT]
    for corpora in splits:
        if some := [one for one in corpora if wanted.items() <= vars(one).items()]:
            return some
    return [corpus for corpora in splits for corpus in corpora]


def _listed(settings: Settings) -> list[SplitCorpus]:
    """The corpora of the split that is most like input for prediction."""
    return next(filter(None, map(settings.corpora, _LIKE_INPUT)), [])


def _warn_of_guessed_language(
    data: PreparedData, corpus: SplitCorpus, options: dict[str, Any]
) -> None:
    """Warn if the corpora disagree on a language that nothing names and that changes the ids."""

    def framing(**changes: Any) -> Any:
        template = compile_template(replace(corpus, **changes), data.vocabulary, data.settings)
        return template.wording, template.frame

    for name in _LANGS:
        others = {getattr(one, name) for one in _listed(data.settings)} - {getattr(corpus, name)}
        guessed = others and name not in options and not getattr(data.settings, name)
        if guessed and framing(**{name: min(others)}) != framing():
            warnings.warn(
                f"The corpora have several values of {name}, and collate takes the first, "
                f"{getattr(corpus, name)!r}. Name the one that you mean: collate(..., {name}=...).",
                stacklevel=4,
            )


def _as_chunk(inputs: Any, corpus: SplitCorpus) -> Chunk:
    """Each input is a source, or a dict of it and the prompt's columns."""
    listed = (
        list(inputs)
        if hasattr(inputs, "__iter__") and not isinstance(inputs, str | Mapping)
        else []
    )
    rows = [item if isinstance(item, Mapping) else {"source": item} for item in listed]
    if not rows or not all(isinstance(row.get("source"), str) for row in rows):
        raise SeqdmError(
            "collate takes a list of strings, or of dicts with a string under 'source', with at "
            "least one."
        )
    for name in (name for name in _FRAMING if name not in corpus.prompt_columns.values()):
        if any(row.get(name) not in (None, getattr(corpus, name)) for row in rows):
            raise SeqdmError(
                f"A batch has one {name}. Take it out of the dicts, and give it as "
                f"collate(..., {name}=...)."
            )
    names = dict.fromkeys(corpus.langs, "source") | corpus.prompt_columns
    columns = {key: _column(rows, name) for key, name in names.items()}
    return Chunk(columns, np.arange(len(rows)) + 1, file_name="collate's input")


def _column(rows: list[Mapping[str, Any]], name: str) -> pa.Array:
    """Numbers and None become text as they do in a table."""
    for at, row in enumerate(rows):
        if name not in row:
            raise SeqdmError(
                f"The prompt has {{{name}}}, which collate's input {at} lacks. Give dicts, as in "
                f"collate([{{'source': ..., {name!r}: ...}}])."
            )
    try:
        cells = [pa.scalar(row[name]).cast(pa.large_string()) for row in rows]
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise SeqdmError(f"collate's {name!r} must be valid text or a number: {error}") from None
    for row, cell in zip(rows, cells, strict=True):
        if isinstance(value := row[name], bool | float) and str(value) != cell.as_py():
            raise SeqdmError(
                f"collate's {name!r} is {value!r}, which text files spell as {str(value)!r} "
                f"and typed tables as {cell.as_py()!r}. Give the string that training had."
            )
    return pa.array(cells, pa.large_string()).fill_null("")
