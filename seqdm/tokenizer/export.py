"""Write a folder that transformers and seqdm both load, and read it back.

A pretrained tokenizer keeps its own class and config. Only what seqdm has changed is changed there.
"""

import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, pre_tokenizers, processors

from seqdm.errors import SeqdmError, log
from seqdm.options.groups import ROLES
from seqdm.tokenizer.assembly import own_framing
from seqdm.tokenizer.encoders.encoder import Encoder
from seqdm.tokenizer.encoders.sentencepiece import PieceEncoder
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenizer.loading.files import Files
from seqdm.tokenizer.vocabulary import Vocabulary

_OWN_FILE, FORMAT = "seqdm.json", 1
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
    answer_space: str = ""  # the white space at a chat prompt's end, which training gave the answer


def is_trained_here(vocabulary: Vocabulary) -> bool:
    """Whether seqdm trained it. Only seqdm names a post-processor's tokens by their roles."""
    return all('{"SpecialToken":{"id":"eos"' in text for text in vocabulary.tokenizers.values())


def save(vocabulary: Vocabulary, folder: Path, framing: Framing) -> None:
    if isinstance(vocabulary.encoder("source"), PieceEncoder):
        folders = {folder: _piece_files(vocabulary, framing)}
    elif "joint" in vocabulary.tokenizers:
        folders = {folder: _json_files(vocabulary, "source", framing)}
    else:
        sides = vocabulary.tokenizers
        folders = {folder / side: _json_files(vocabulary, side, framing) for side in sides}
    chat = vocabulary.chat
    template = chat.exported(framing.answer_space) if chat else vocabulary.own_chat_template
    own = folders.setdefault(folder, {})
    own[_OWN_FILE] = _as_json({"format": FORMAT, "vocabulary": vocabulary.state()})
    if template:
        own["chat_template.jinja"] = template.encode()
    try:
        for place, files in folders.items():
            _write(place, files)
    except OSError as error:
        raise SeqdmError(f"Cannot write to {folder}: {error}. Choose another folder.") from None


def load_exported(files: Files) -> Vocabulary | None:
    if not (record := files.read_json(_OWN_FILE)):
        return None
    if record.get("format") != FORMAT:
        raise SeqdmError(
            f"{_OWN_FILE} of {files.name} has format version {record.get('format')}, and this "
            f"seqdm reads version {FORMAT}. Upgrade seqdm."
        )
    vocabulary = Vocabulary.from_state(record["vocabulary"])
    path = files.find("tokenizer.json")
    if path and Tokenizer.from_file(str(path)).get_vocab() != vocabulary.encoder("source").ids:
        raise SeqdmError(
            f"tokenizer.json of {files.name} has changed since seqdm saved it. Delete the "
            f"{_OWN_FILE} beside it, to use it as it is."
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
    encoder = vocabulary.encoder(side)
    assert isinstance(encoder, JsonEncoder)
    tokenizer = Tokenizer.from_str(encoder.standard.to_str())
    head, tail = framing.head, framing.tail
    config = _config(vocabulary, encoder, framing)
    config["added_tokens_decoder"] = {
        token["id"]: {key: value for key, value in token.items() if key != "id"}
        for token in encoder.config["added_tokens"]
    }
    own_class = config.setdefault("tokenizer_class", _GENERIC_CLASS)
    # GPT-2's class splits words as GPT-2 does, whatever further steps tokenizer.json has.
    splits_plainly = isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel)
    if own_class.startswith("GPT2") and not splits_plainly:
        config["tokenizer_class"] = _GENERIC_CLASS
    if own_framing(tokenizer) != (head, tail):
        names = {f"token{at}": at for at in head + tail}
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*(f"token{at}" for at in head), "$A", *(f"token{at}" for at in tail)],
            special_tokens=[
                {"id": name, "ids": [at], "tokens": [tokenizer.id_to_token(at)]}
                for name, at in names.items()
            ],
        )
        can_frame = _FRAMES_WITH_CODES if framing.codes else _FRAMES_AS_SAVED
        if not can_frame.match(own_class):
            config["tokenizer_class"] = _GENERIC_CLASS
        for name, ids in {"add_bos_token": head, "add_eos_token": tail}.items():
            if name in config:
                config[name] = bool(ids)
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": _as_json(config),
    }


def _piece_files(vocabulary: Vocabulary, framing: Framing) -> dict[str, bytes]:
    """The files of a Marian tokenizer, which takes any dictionary, or with codes of an M2M100."""
    source, target = vocabulary.encoder("source"), vocabulary.encoder("target")
    assert isinstance(source, PieceEncoder) and isinstance(target, PieceEncoder)
    config = _config(vocabulary, source, framing)
    config["added_tokens_decoder"] = {
        at: {"content": token, "special": token in source.specials}
        | source.plain_added.get(token, {})
        for token, at in source.added.items()
    }
    if framing.codes:
        first = min(at for token, at in source.specials.items() if token.startswith("__"))
        config |= {name: config[name].strip("_") for name in framing.codes}
        config["tokenizer_class"] = "M2M100Tokenizer"
        config["language_codes"] = "m2m100" if "__af__" in source.specials else "wmt21"
        ids = {token: at for token, at in source.ids.items() if at < first}
        files = {"sentencepiece.bpe.model": source.model, "vocab.json": _as_json(ids)}
    else:
        _check_marian_framing(vocabulary, framing)
        config |= {
            "tokenizer_class": "MarianTokenizer",
            "separate_vocabs": source.ids != target.ids,
        }
        files = {"source.spm": source.model, "target.spm": target.model}
        files["vocab.json"] = _as_json(source.ids)
        if config["separate_vocabs"]:
            files["target_vocab.json"] = _as_json(target.ids)
    return files | {"tokenizer_config.json": _as_json(config)}


def _check_marian_framing(vocabulary: Vocabulary, framing: Framing) -> None:
    if not vocabulary.chat and (framing.head, framing.tail) != ([], [vocabulary.eos_id]):
        warnings.warn(
            "transformers loads a SentencePiece model as a MarianTokenizer, which frames a text "
            f"with eos alone. Training's sources had the ids {framing.head} before them and "
            f"{framing.tail} after: call it with add_special_tokens=False, and add those yourself.",
            stacklevel=6,
        )


def _config(vocabulary: Vocabulary, encoder: Encoder, framing: Framing) -> dict[str, Any]:
    names = {number: token for token, number in encoder.specials.items()}
    numbers = {f"{role}_token": getattr(vocabulary, f"{role}_id") for role in ROLES} | framing.codes
    usual = {
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    tokens = {key: names[at] for key, at in numbers.items() if at in names}
    return usual | vocabulary.own_config | tokens


def _as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode()
