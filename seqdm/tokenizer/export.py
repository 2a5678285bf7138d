"""Write a folder that transformers and seqdm both load, and read it back.

A pretrained tokenizer keeps its own class and config. Only what seqdm has changed is changed there.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, pre_tokenizers, processors

from seqdm.errors import SeqdmError, log, warn
from seqdm.tokenizer.assembly import framing_of
from seqdm.tokenizer.encoders.sentencepiece import PieceEncoder
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenizer.loading.files import EXPORT_FILE, TokenizerFiles
from seqdm.tokenizer.vocabulary import Vocabulary

FORMAT = 1
# Left in a folder by another tokenizer, each of these would override what is saved beside it.
_OVERRIDING = (
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates",
)
_GENERIC_CLASS = "PreTrainedTokenizerFast"
# Most of transformers' classes frame a text in their own way. These do as tokenizer.json says.
_FRAMES_AS_SAVED = re.compile("Llama|GPT2")
_FRAMES_WITH_CODES = re.compile("Nllb|MBart")


class Framing(NamedTuple):
    """What transformers is to put around a text."""

    head: list[int]
    tail: list[int]
    codes: dict[str, int]  # under `src_lang` and `tgt_lang`, if the tokenizer has language codes
    answer_leading_space: str = (
        ""  # the white space at a chat prompt's end, which training gave the answer
    )


def is_trained_by_seqdm(vocabulary: Vocabulary) -> bool:
    """Return True if the post-processor names its tokens by role, as only `add_framing` does."""
    return all('{"SpecialToken":{"id":"eos"' in text for text in vocabulary.tokenizers.values())


def save(vocabulary: Vocabulary, folder: Path, framing: Framing) -> None:
    """Write transformers' files, and seqdm's own with the whole Vocabulary."""
    if isinstance(vocabulary.encoder("source"), PieceEncoder):
        folders = {folder: _piece_files(vocabulary, framing)}
    elif "joint" in vocabulary.tokenizers:
        folders = {folder: _json_files(vocabulary, "source", framing)}
    else:
        sides = vocabulary.tokenizers
        folders = {folder / side: _json_files(vocabulary, side, framing) for side in sides}
    chat = vocabulary.chat
    template = (
        chat.exported(framing.answer_leading_space) if chat else vocabulary.pretrained_chat_template
    )
    top_files = folders.setdefault(folder, {})
    top_files[EXPORT_FILE] = _as_json({"format": FORMAT, "vocabulary": vocabulary.state()})
    if template:
        top_files["chat_template.jinja"] = template.encode()
    try:
        for path, files in folders.items():
            _write(path, files)
    except OSError as error:
        raise SeqdmError(f"Cannot write to {folder}: {error}. Choose another folder.") from None


def load_exported(files: TokenizerFiles) -> Vocabulary | None:
    """Return the Vocabulary that `save` wrote among these files, or None if it wrote none."""
    if not (record := files.read_json(EXPORT_FILE)):
        return None
    if record.get("format") != FORMAT:
        raise SeqdmError(
            f"{EXPORT_FILE} of {files.name} has format version {record.get('format')}, and this "
            f"seqdm reads version {FORMAT}. Upgrade seqdm."
        )
    vocabulary = Vocabulary.from_state(record["vocabulary"])
    path = files.find("tokenizer.json")
    if path and Tokenizer.from_file(str(path)).get_vocab() != vocabulary.encoder("source").ids:
        raise SeqdmError(
            f"tokenizer.json of {files.name} has changed since seqdm saved it. Delete the "
            f"{EXPORT_FILE} beside it, to use it as it is."
        )
    return vocabulary


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in (folder / name for name in _OVERRIDING if name not in files):
        if path.exists():
            log.warning("%s is another tokenizer's, so it is renamed to %s.old", path, path.name)
            path.replace(f"{path}.old")
    for name, data in files.items():
        (folder / name).write_bytes(data)


def _json_files(vocabulary: Vocabulary, side: str, framing: Framing) -> dict[str, bytes]:
    """Return the contents of a side's tokenizer.json and tokenizer_config.json, by name."""
    encoder = vocabulary.encoder(side)
    assert isinstance(encoder, JsonEncoder)
    tokenizer = Tokenizer.from_str(encoder.standard.to_str())
    head, tail = framing.head, framing.tail
    config = _config(vocabulary, side, framing)
    config["added_tokens_decoder"] = {
        token["id"]: {key: value for key, value in token.items() if key != "id"}
        for token in encoder.config["added_tokens"]
    }
    saved_class = config.setdefault("tokenizer_class", _GENERIC_CLASS)
    # GPT-2's class splits words as GPT-2 does, whatever further steps tokenizer.json has.
    splits_plainly = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)
    if saved_class.startswith("GPT2") and not splits_plainly:
        config["tokenizer_class"] = _GENERIC_CLASS
    if framing_of(tokenizer) != (head, tail):
        tokenizer.post_processor = _post_processor(tokenizer, head, tail)
        can_frame = _FRAMES_WITH_CODES if framing.codes else _FRAMES_AS_SAVED
        if not can_frame.match(saved_class):
            config["tokenizer_class"] = _GENERIC_CLASS
        for name, ids in {"add_bos_token": head, "add_eos_token": tail}.items():
            if name in config:
                config[name] = bool(ids)
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": _as_json(config),
    }


def _post_processor(tokenizer: Tokenizer, head: list[int], tail: list[int]) -> Any:
    """Return a post-processor that puts these ids before and after a text."""
    names = {token_id: f"token{token_id}" for token_id in head + tail}
    return processors.TemplateProcessing(
        single=[*map(names.get, head), "$A", *map(names.get, tail)],
        special_tokens=[
            {"id": name, "ids": [token_id], "tokens": [tokenizer.id_to_token(token_id)]}
            for token_id, name in names.items()
        ],
    )


def _piece_files(vocabulary: Vocabulary, framing: Framing) -> dict[str, bytes]:
    """Return M2M100's files if there are language codes, or else Marian's, which fit any ids."""
    source, target = vocabulary.encoder("source"), vocabulary.encoder("target")
    assert isinstance(source, PieceEncoder) and isinstance(target, PieceEncoder)
    config = _config(vocabulary, "source", framing)
    config["added_tokens_decoder"] = {
        token_id: {"content": token, "special": token in source.specials}
        | source.plain_added.get(token, {})
        for token, token_id in source.added.items()
    }
    if framing.codes:
        first_code = min(
            token_id for token, token_id in source.specials.items() if token.startswith("__")
        )
        config |= {name: config[name].strip("_") for name in framing.codes}
        config["tokenizer_class"] = "M2M100Tokenizer"
        config["language_codes"] = "m2m100" if "__af__" in source.specials else "wmt21"
        ids = {token: token_id for token, token_id in source.ids.items() if token_id < first_code}
        files = {"sentencepiece.bpe.model": source.model, "vocab.json": _as_json(ids)}
    else:
        _warn_unless_marian_framing(vocabulary, framing)
        config |= {
            "tokenizer_class": "MarianTokenizer",
            "separate_vocabs": source.ids != target.ids,
        }
        files = {"source.spm": source.model, "target.spm": target.model}
        files["vocab.json"] = _as_json(source.ids)
        if config["separate_vocabs"]:
            files["target_vocab.json"] = _as_json(target.ids)
    return files | {"tokenizer_config.json": _as_json(config)}


def _warn_unless_marian_framing(vocabulary: Vocabulary, framing: Framing) -> None:
    if not vocabulary.chat and (framing.head, framing.tail) != ([], [vocabulary.eos_id]):
        warn(
            "transformers loads a SentencePiece model as a MarianTokenizer, which frames a text "
            f"with eos alone. Training's sources had the ids {framing.head} before them and "
            f"{framing.tail} after: call it with add_special_tokens=False, and add those yourself.",
            stacklevel=6,
        )


def _config(vocabulary: Vocabulary, side: str, framing: Framing) -> dict[str, Any]:
    """Return the part of tokenizer_config.json that is the same for every class."""
    defaults = {
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    token_of = {token_id: token for token, token_id in vocabulary.encoder(side).specials.items()}
    languages = {key: token_of[code] for key, code in framing.codes.items() if code in token_of}
    return defaults | vocabulary.pretrained_config | vocabulary.role_tokens(side) | languages


def _as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode()
