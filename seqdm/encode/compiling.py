"""Compile all the options that surround a corpus's text into its Template, by one set of rules.

The language fields are filled in, and special tokens count, wherever the text is the settings'.
"""

import warnings
from dataclasses import replace

from seqdm.encode.denoising import denoising_of
from seqdm.encode.frame import Frame, decoder_only_frame, encoder_decoder_frame, one_sided_frame
from seqdm.encode.template import Template
from seqdm.encode.wording import PLAIN, Wording
from seqdm.errors import SeqdmError
from seqdm.options.corpus import SIDES, as_list
from seqdm.options.groups import Batching, Filters
from seqdm.options.prompts import SOURCE, merged, shared_length, with_text
from seqdm.options.spec import CorpusSpec
from seqdm.tokenizer.vocabulary import Vocabulary

_SOME_TEXT = "A"  # stands in the fields while a template's own tokens are looked at


def compile_template(
    corpus: CorpusSpec, vocabulary: Vocabulary, batching: Batching, filters: Filters
) -> Template:
    templates = [
        _with_one_prompt(one, vocabulary, batching, filters) for one in corpus.with_each_prompt
    ]
    first = templates[0]
    if len(templates) == 1:
        return first
    if any(template.frame != first.frame for template in templates):
        raise SeqdmError(f"Start all the prompts of {corpus.name} with the bos, or none of them.")
    own, *others = (
        replace(one.wording, max_tokens=tuple(one.max_tokens.items())) for one in templates
    )
    return replace(first, wording=replace(own, others=tuple(others)))


def _with_one_prompt(
    corpus: CorpusSpec, vocabulary: Vocabulary, batching: Batching, filters: Filters
) -> Template:
    _check_layout(corpus, vocabulary, batching)
    prompted = bool(corpus.prompt or vocabulary.chat) and not corpus.lang
    wording, suffix = PLAIN, None
    _check_chat(corpus, vocabulary)
    _check_affixes(corpus, vocabulary)
    if prompted:
        wording = _prompted(corpus, vocabulary)
    elif not corpus.lang:
        wording = Wording(source=merged([corpus.fill_languages(vocabulary.source_prefix), SOURCE]))
        suffix = _suffix_ids(corpus, vocabulary)
    sides, tags = _own_frame(corpus, vocabulary, wording), _target_tag_ids(corpus, vocabulary)
    labelled = corpus.split != "predict"
    if batching.has_encoder:
        frame = encoder_decoder_frame(sides, suffix, tags, labelled=labelled)
    elif corpus.source_lang is None:
        frame = one_sided_frame(sides, tags, labelled=labelled)
    else:
        frame = decoder_only_frame(sides, suffix, tags, labelled=labelled, prompted=prompted)
    if frame.continued:
        wording = replace(wording, continued=True, answer_space=_answers_space(wording, vocabulary))
    uncut = Template(vocabulary, wording, frame, {}, denoising_of(corpus, vocabulary))
    max_tokens = _room_of_cut_sides(corpus, uncut, filters)
    if not wording.ends_with_text:
        wording = replace(wording, max_tokens=tuple(max_tokens.items()))
    return replace(uncut, wording=wording, max_tokens=max_tokens)


def max_text_tokens(frame: Frame, filters: Filters) -> dict[str, int]:
    """How many stored tokens fit on each side."""
    max_tokens = {side: filters.limit(side) - frame.extra(side) for side in SIDES}
    for side in SIDES:
        if max_tokens[side] < 1:
            raise SeqdmError(
                f"Filters(max_length={filters.limit(side)}) leaves no room for text beside the "
                f"{side}'s {frame.extra(side)} special tokens. Raise it."
            )
    return max_tokens


def _prompted(corpus: CorpusSpec, vocabulary: Vocabulary) -> Wording:
    chat = vocabulary.chat
    wording = Wording(
        source=corpus.prompt_parts,
        chat=chat.with_system if chat and corpus.system is not None else chat,
        system=corpus.system_parts,
        has_context=corpus.context is not None,
    )
    if not corpus.messages:
        return wording
    return replace(wording, answers="all" if corpus.split == "train" else "last")


def _check_layout(spec: CorpusSpec, vocabulary: Vocabulary, batching: Batching) -> None:
    """Refuse a vocabulary that the layout cannot serve."""
    is_joint = "joint" in vocabulary.tokenizers
    if batching.has_encoder:
        if vocabulary.chat_template:
            raise SeqdmError("A chat template needs Batching(layout='decoder_only').")
        if spec.denoise and (not is_joint or vocabulary.factors):
            raise SeqdmError("Denoising needs one joint vocabulary for both sides, and no factors.")
    elif vocabulary.code_position or not is_joint:
        raise SeqdmError(
            "Language codes, and a tokenizer a side, need Batching(layout='encoder_decoder')."
        )
    elif spec.prompt and spec.prompt_parts[-1] == SOURCE and not vocabulary.chat:
        warnings.warn(
            "The prompt ends with {source}, so the target follows it with nothing between "
            "them. End it with a cue such as '\\n{target_language}: '.",
            stacklevel=2,
        )


def _check_chat(corpus: CorpusSpec, vocabulary: Vocabulary) -> None:
    if corpus.lang:
        return
    if not vocabulary.chat and (corpus.messages or corpus.system is not None):
        raise SeqdmError(
            f"The {corpus.split} corpus {corpus.name} has `messages` or `system`, which need a "
            "chat template. Set Tokenization(chat_template=True) for a model's own."
        )
    if vocabulary.chat and not corpus.source_lang:
        raise SeqdmError(
            "A chat template needs a source_lang. For text without it, give Corpus(lang=...)."
        )
    if vocabulary.chat and corpus.all_tags:
        raise SeqdmError("A chat template takes no tag or target_tag. Put that into the prompt.")
    if vocabulary.chat and (vocabulary.source_prefix or vocabulary.source_suffix is not None):
        raise SeqdmError(
            "The tokenizer has a chat template, which takes no source_prefix or source_suffix. "
            "Put that text into Corpus(prompt=...)."
        )


def _check_affixes(spec: CorpusSpec, vocabulary: Vocabulary) -> None:
    """Refuse a prompt beside the prefix or suffix that an export or a checkpoint brings along."""
    if spec.prompt and (vocabulary.source_prefix or vocabulary.source_suffix is not None):
        raise SeqdmError(
            f"The tokenizer was saved with source_prefix={vocabulary.source_prefix!r} and "
            f"source_suffix={vocabulary.source_suffix!r}, and the {spec.split} corpus {spec.name} "
            "has a prompt, which takes neither. Remove the prompt. Or, to train with it in their "
            "place, give Tokenization(pretrained=...) the tokenizer.json of an export, and not its "
            "folder or a checkpoint."
        )


def _own_frame(corpus: CorpusSpec, vocabulary: Vocabulary, wording: Wording) -> Frame:
    """The special ids that each side would have by itself: bos or a language code, tag and eos."""
    heads = {"source": vocabulary.source_head, "target": vocabulary.target_head}
    tails = {"source": vocabulary.tail, "target": vocabulary.tail}
    if vocabulary.code_position is not None:
        eos = vocabulary.eos_id
        source, target = (
            language_code(vocabulary, str(lang))
            for lang in (corpus.source_lang or corpus.lang, corpus.target_lang)
        )
        if vocabulary.code_position == "first":
            heads = {"source": [source], "target": [eos, target]}
            tails = {"source": [eos], "target": [eos]}
        else:
            heads = {"source": [], "target": [target]}
            tails = {"source": [eos, source], "target": [eos, target]}
    if wording.chat:
        heads["source"], tails["target"] = [], []  # the chat template writes its own
    elif (
        isinstance(start := wording.source[0], str)
        and _ids(vocabulary, start)[:1] == heads["source"]
    ):
        heads["source"] = []  # the text has the bos already
    if corpus.tag:
        heads["source"] = [*heads["source"], *_tag_ids(corpus, vocabulary)]
    return Frame(heads, tails)


def language_code(vocabulary: Vocabulary, lang: str) -> int:
    token = vocabulary.language_codes.get(lang, lang)
    specials = vocabulary.encoder("source").specials
    found = specials.get(token, specials.get(f"__{token}__"))  # M2M100's spelling
    if found is None:
        raise SeqdmError(
            f"The tokenizer has no language code {token!r} for {lang!r}. Name it, as in "
            "Tokenization(language_codes={'de': 'deu_Latn'})."
        )
    return found


def _tag_ids(corpus: CorpusSpec, vocabulary: Vocabulary) -> list[int]:
    tags = map(corpus.fill_languages, as_list(corpus.tag))
    return [vocabulary.token_id(tag, "source", f"the tag of {corpus.name}") for tag in tags]


def _target_tag_ids(corpus: CorpusSpec, vocabulary: Vocabulary) -> list[int]:
    tags = list(map(corpus.fill_languages, as_list(corpus.target_tag)))
    ids = [vocabulary.token_id(tag, "target", f"the target_tag of {corpus.name}") for tag in tags]
    if plain := [tag for tag in tags if tag not in vocabulary.encoder("target").specials]:
        raise SeqdmError(
            f"The target_tag {plain[0]!r} is an ordinary token, so it would stay in decoded "
            "outputs. Use a special token, such as one from Tokenization(add_tokens=...)."
        )
    return ids


def _suffix_ids(corpus: CorpusSpec, vocabulary: Vocabulary) -> list[int] | None:
    suffix = vocabulary.source_suffix
    return None if suffix is None else _ids(vocabulary, corpus.fill_languages(suffix))


def _answers_space(wording: Wording, vocabulary: Vocabulary) -> str:
    """The white space at a prompt's end that goes to the answer, whatever the answer is.

    A space belongs to the word after it. Line breaks stay with the prompt, unless they are split
    in another way once text follows them.
    """
    prompt, answer = (with_text(wording.parts(side), _SOME_TEXT) for side in SIDES)
    alone = _ids(vocabulary, prompt)
    shared = alone[: shared_length(alone, _ids(vocabulary, prompt + answer))]
    kept = prompt if vocabulary.encoder("source").single_characters else prompt.rstrip(" ")
    while kept[-1].isspace() and (ids := _ids(vocabulary, kept)) != shared[: len(ids)]:
        kept = kept[:-1]
    return prompt[len(kept) :]


def _room_of_cut_sides(corpus: CorpusSpec, uncut: Template, filters: Filters) -> dict[str, int]:
    """The most tokens of each truncated side. A source is cut only if some of its text can stay."""
    training = corpus.split == "train"
    has_source = corpus.source_lang or corpus.denoise
    if not (filters.truncate if training else filters.truncate_eval_source and has_source):
        return {}
    max_tokens, literal_tokens = (
        max_text_tokens(uncut.frame, filters),
        uncut.literal_tokens("source"),
    )
    if uncut.denoising:  # its text is stored as a target, and is cut before any of it is hidden
        return {"target": uncut.denoising.longest_text(max_tokens)}
    if training:
        return (
            max_tokens
            if max_tokens["source"] > literal_tokens
            else {"target": max_tokens["target"]}
        )
    if max_tokens["source"] <= literal_tokens:
        raise SeqdmError(
            f"Filters(max_length={filters.max_length}) leaves no room for a source beside the "
            f"{literal_tokens} tokens of its prompt. Raise it."
        )
    return {"source": max_tokens["source"]}


def _ids(vocabulary: Vocabulary, text: str) -> list[int]:
    encoder = vocabulary.encoder("source")
    return encoder.encode_list([encoder.with_control_tokens(text)])[0]
