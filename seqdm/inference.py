"""Frame new text as training's was framed: for `collate`, and in an exported tokenizer."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqdm.batch.batch import Batch, to_batch
from seqdm.batch.collator import Collator
from seqdm.batch.layout import layout_of, with_trained_layout
from seqdm.batch.rows import StoredRows
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.conversations import as_json, with_turns
from seqdm.encode.compiling import compile_template, language_code
from seqdm.encode.storing import encode_in_memory
from seqdm.errors import SeqdmError
from seqdm.options.corpus import FOR_PAIRS
from seqdm.options.settings import Settings
from seqdm.options.spec import CorpusSpec
from seqdm.options.validation import check_names
from seqdm.plan.dealing import BatchSpec
from seqdm.quality.prompting import check_encoded
from seqdm.tokenizer import export
from seqdm.tokenizer.vocabulary import Vocabulary

_LANGS = ("source_lang", "target_lang", "lang")
_LIKE_INPUT = ("predict", "test", "val", "train")
_FRAMING = (*_LANGS, "tag", "target_tag", "prompt", "system")


def collate(
    settings: Settings, vocabulary: Vocabulary, inputs: Any, options: dict[str, Any]
) -> Batch:
    check_names("collate", options, _FRAMING)
    rows = _as_dicts(inputs)
    if "messages" in rows[0]:
        options = {"messages": "messages", "prompt": None} | options
    corpus, *others = input_corpora(settings, options)
    if others:
        raise SeqdmError("A batch has one direction. Give collate one source_lang and target_lang.")
    _warn_of_guessed_language(settings, vocabulary, corpus, options)
    chunk = _as_chunk(rows, corpus)
    template = compile_template(corpus, vocabulary, settings.batching, settings.filters)
    prepared = encode_in_memory(chunk, corpus, template)
    check_encoded([prepared], settings.batching, settings.filters)
    layout, count = layout_of(settings.batching, corpus), len(prepared)
    collator = Collator(layout, vocabulary.pad_id, [], prepared.frame.given)
    [fields] = collator.collate(
        StoredRows([prepared]), [BatchSpec(np.arange(count), count, 0, 0, 0.0)]
    )
    return to_batch(fields)


def input_corpora(settings: Settings, options: dict[str, Any]) -> list[CorpusSpec]:
    """A predict corpus that is framed as the module's corpora are, as far as they agree.

    There are several only if lists of languages leave the direction open.
    """
    corpora, defaults = like_input(settings, options), settings.corpus_defaults or {}
    shared = {name: defaults[name] for name in _FRAMING if name in defaults}
    for name in _FRAMING:
        values = [getattr(corpus, name) for corpus in corpora]
        if values and values.count(values[0]) == len(values):
            shared[name] = values[0]
        elif values and name in _LANGS:
            usual = shared.get(name) or getattr(settings, name, None)
            shared[name] = usual if isinstance(usual, str) else values[0]
    given = {"data": "texts"} | _of_one_kind(shared, options, corpora)
    splits: dict[str, Any] = dict.fromkeys(("train", "val", "test", "val_share", "corpus_defaults"))
    return replace(settings, **splits, predict=given).corpora("predict")


def _of_one_kind(
    shared: dict[str, Any], options: dict[str, Any], corpora: list[CorpusSpec]
) -> dict[str, Any]:
    """The fields of a corpus of pairs or of monolingual text. `options` win over `shared`."""
    if not options.get("lang"):
        if not (lang := shared.get("lang")):
            return shared | options
        # The module has only monolingual text. For a model that denoises, the input is a source.
        if corpora[0].denoise or options.get("source_lang"):
            return shared | {"lang": None, "source_lang": lang} | options
        options = options | {"lang": options.get("target_lang") or lang, "target_lang": None}
    return {name: value for name, value in shared.items() if name not in FOR_PAIRS} | options


def like_input(settings: Settings, options: dict[str, Any]) -> list[CorpusSpec]:
    """The corpora whose tag and prompt suit the languages in `options`. Without any, all do.

    Monolingual corpora count only if `lang` is among the options, or if there are no others.
    The same is true of conversations and `messages`.
    """
    wanted = {name: options[name] for name in _LANGS if options.get(name)}
    listed = [corpus for split in _LIKE_INPUT for corpus in settings.corpora(split)]
    listed = [one for one in listed if bool(one.lang) == ("lang" in wanted)] or listed
    listed = [one for one in listed if bool(one.messages) == ("messages" in options)] or listed
    suited = [one for one in listed if wanted.items() <= vars(one).items()]
    return [one for one in suited if one.split == suited[0].split] or listed


def _warn_of_guessed_language(
    settings: Settings, vocabulary: Vocabulary, corpus: CorpusSpec, options: dict[str, Any]
) -> None:
    """Warn if the corpora disagree on a language that nothing names and that changes the ids."""

    def framing(**changes: Any) -> Any:
        template = compile_template(
            replace(corpus, **changes),
            vocabulary,
            settings.batching,
            settings.filters,
        )
        return template.wording, template.frame

    for name in ("source_lang", "target_lang") if not options.get("lang") else ():
        others = {getattr(one, name) for one in like_input(settings, options)}
        others -= {getattr(corpus, name), None}
        is_named = name in options or isinstance(getattr(settings, name), str)
        if others and not is_named and framing(**{name: min(others)}) != framing():
            warnings.warn(
                f"The corpora have several values of {name}, and collate takes the first, "
                f"{getattr(corpus, name)!r}. Name the one that you mean: collate(..., {name}=...).",
                stacklevel=4,
            )


def _as_dicts(inputs: Any) -> list[Mapping[str, Any]]:
    """Each input is a source, or a dict of it or of a conversation and the prompt's columns."""
    is_list = hasattr(inputs, "__iter__") and not isinstance(inputs, str | Mapping)
    rows = [
        one if isinstance(one, Mapping) else {"source": one} for one in (inputs if is_list else ())
    ]
    if any("source" in row and "messages" in row for row in rows):
        raise SeqdmError(
            "collate's dicts have both 'source' and 'messages'. Leave out one of them."
        )
    are_sources = all(isinstance(row.get("source"), str) for row in rows)
    if not rows or not (are_sources or all("messages" in row for row in rows)):
        raise SeqdmError(
            "collate takes a list of strings, or of dicts with a string under 'source', or of "
            "dicts with a conversation under 'messages', with at least one."
        )
    return rows


def _as_chunk(rows: list[Mapping[str, Any]], corpus: CorpusSpec) -> Chunk:
    # A column called `lang` is common in tables, and is not meant as an option.
    columns_only = ("lang", *corpus.prompt_columns.values())
    for name in (name for name in _FRAMING if name not in columns_only):
        if any(row.get(name) not in (None, getattr(corpus, name)) for row in rows):
            raise SeqdmError(
                f"A batch has one {name}. Take it out of the dicts, and give it as "
                f"collate(..., {name}=...)."
            )
    columns = {key: _column(rows, name) for key, name in corpus.prompt_columns.items()}
    chunk = Chunk(columns, np.arange(len(rows)) + 1, file_name="collate's input")
    if corpus.messages:
        columns["target"] = pa.array([as_json(row["messages"]) for row in rows], pa.large_string())
        return with_turns(chunk, corpus)
    columns |= dict.fromkeys(corpus.langs, _column(rows, "source"))
    return chunk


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


_ENDS_OF_TEXT = ["Word", "Word.", "Word?"]


def save_tokenizer(settings: Settings, vocabulary: Vocabulary, folder: Path) -> None:
    """The export frames a text as a source is framed. A tag, prefix or suffix is the caller's."""
    listed = like_input(settings, {})
    prompts = [corpus.prompt for corpus in listed]
    if not listed:
        prompts = vocabulary.prompting.get(
            "prompt", [(settings.corpus_defaults or {}).get("prompt")]
        )
        settings = _as_in_training(settings, vocabulary)
    first, *others = (_framing(vocabulary, settings, prompt) for prompt in dict.fromkeys(prompts))
    if other := next((one for one in others if one[:2] != first[:2]), None):
        warnings.warn(
            f"The exported tokenizer puts {first.head} before a text and {first.tail} after it, "
            f"as the first corpus does. Another has {other.head} and {other.tail}: for its "
            "sources, set add_special_tokens=False and add those ids yourself.",
            stacklevel=3,
        )
    _check_suffix(vocabulary)
    export.save(vocabulary, folder.expanduser(), first)


def _as_in_training(settings: Settings, vocabulary: Vocabulary) -> Settings:
    """A module without corpora has only its vocabulary's word for what a source looked like."""
    settings = replace(settings, batching=with_trained_layout(settings.batching, vocabulary))
    if vocabulary.code_position:
        return settings
    return replace(settings, source_lang="en", target_lang="en")  # any are framed alike


def _framing(vocabulary: Vocabulary, settings: Settings, prompt: str | None) -> export.Framing:
    corpus, *_ = input_corpora(settings, {"tag": None, "target_tag": None, "prompt": prompt})
    suffix = None if vocabulary.source_suffix is None else ""
    template = compile_template(
        corpus, replace(vocabulary, source_suffix=suffix), settings.batching, settings.filters
    )
    side, codes = next(iter(corpus.langs)), {}
    if vocabulary.code_position:
        langs = {"src_lang": str(corpus.source_lang), "tgt_lang": corpus.target_lang}
        codes = {name: language_code(vocabulary, lang) for name, lang in langs.items()}
    head, tail = template.frame.heads[side], template.frame.tails[side]
    return export.Framing(head, tail, codes, template.wording.answer_space)


def _check_suffix(vocabulary: Vocabulary) -> None:
    """A suffix is encoded by itself, which a caller cannot always match by joining the strings."""
    if not (suffix := vocabulary.source_suffix):
        return
    encoder = vocabulary.encoder("source")
    marked = encoder.with_control_tokens(suffix)
    [own], apart = encoder.encode_list([marked]), encoder.encode_list(_ENDS_OF_TEXT)
    joined = encoder.encode_list([text + marked for text in _ENDS_OF_TEXT])
    if joined != [ids + own for ids in apart]:
        warnings.warn(
            f"A text with {suffix!r} appended may get other ids than in training, where the "
            "source_suffix was encoded by itself. Encode it apart and join the ids, or train "
            "with Corpus(prompt=...), which is encoded whole.",
            stacklevel=4,
        )
