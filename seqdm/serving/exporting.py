"""Work out how the exported tokenizer must frame a text, so that it gives a source's ids."""

import warnings
from dataclasses import replace
from pathlib import Path

from seqdm.batches.layout import with_trained_layout
from seqdm.prepared.compiling import compile_template, language_code
from seqdm.prepared.data import PreparedData
from seqdm.serving.collating import input_corpora, like_input
from seqdm.settings import Settings
from seqdm.tokenization import export
from seqdm.tokenization.vocabulary import Vocabulary

_ENDS_OF_TEXT = ["Word", "Word.", "Word?"]


def save_tokenizer(data: PreparedData, folder: Path) -> None:
    """The export frames a text as a source is framed. A tag, prefix or suffix is the caller's."""
    vocabulary, settings = data.vocabulary, data.settings
    listed = like_input(settings, {})
    prompts = [corpus.prompt for corpus in listed]
    if not listed:
        prompts = vocabulary.cues.get("prompt", [(settings.corpus_defaults or {}).get("prompt")])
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
    template = compile_template(corpus, replace(vocabulary, source_suffix=suffix), settings)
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
