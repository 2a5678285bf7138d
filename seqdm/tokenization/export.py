"""Write a folder that transformers and seqdm both load, and read it back."""

import json
import warnings
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from seqdm.errors import SeqdmError
from seqdm.tokenization.assembly import own_framing
from seqdm.tokenization.encoders.encoder import Encoder
from seqdm.tokenization.encoders.sentencepiece import PieceEncoder
from seqdm.tokenization.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenization.loading.files import Files
from seqdm.tokenization.options import ROLES
from seqdm.tokenization.vocabulary import Vocabulary

_OWN_FILE, FORMAT = "seqdm.json", 1


def is_trained_here(vocabulary: Vocabulary) -> bool:
    """Whether seqdm trained it. Only seqdm names a post-processor's tokens by their roles."""
    return all('{"SpecialToken":{"id":"eos"' in text for text in vocabulary.tokenizers.values())


def save(vocabulary: Vocabulary, folder: Path, head: list[int], tail: list[int]) -> None:
    """`head` and `tail` are what transformers is to put around a text."""
    encoders = {side: vocabulary.encoder(side) for side in ("source", "target")}
    files: dict[str, bytes] = {}
    if isinstance(encoders["source"], PieceEncoder):
        files = _piece_files(vocabulary, encoders, head)
        if (
            not vocabulary.code_position
            and not vocabulary.chat
            and (head, tail) != ([], [vocabulary.eos_id])
        ):
            warnings.warn(
                "transformers loads a SentencePiece model as a MarianTokenizer, which frames a "
                f"text with eos alone. Training's sources had the ids {head} before them and "
                f"{tail} after: call it with add_special_tokens=False, and add those yourself.",
                stacklevel=4,
            )
    else:
        for key in vocabulary.tokenizers:
            encoder, inside = (
                encoders.get(key, encoders["source"]),
                "" if key == "joint" else f"{key}/",
            )
            found = _json_files(vocabulary, encoder, head, tail).items()
            files |= {inside + name: data for name, data in found}
    files[_OWN_FILE] = _as_json({"format": FORMAT, "vocabulary": vocabulary.state()})
    try:
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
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
    vocabulary = Vocabulary(**record["vocabulary"])
    path = files.find("tokenizer.json")
    if path and Tokenizer.from_file(str(path)).get_vocab() != vocabulary.encoder("source").ids:
        raise SeqdmError(
            f"tokenizer.json of {files.name} has changed since seqdm saved it. Delete the "
            f"{_OWN_FILE} beside it, to use it as it is."
        )
    return vocabulary


def _json_files(
    vocabulary: Vocabulary, encoder: Encoder, head: list[int], tail: list[int]
) -> dict[str, bytes]:
    assert isinstance(encoder, JsonEncoder)
    tokenizer = Tokenizer.from_str(encoder.standard.to_str())
    if own_framing(tokenizer) != (head, tail):
        names = {f"token{at}": at for at in head + tail}
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*(f"token{at}" for at in head), "$A", *(f"token{at}" for at in tail)],
            special_tokens=[
                {"id": name, "ids": [at], "tokens": [tokenizer.id_to_token(at)]}
                for name, at in names.items()
            ],
        )
    config = _config(vocabulary, encoder) | {"tokenizer_class": "PreTrainedTokenizerFast"}
    return {
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": _as_json(config),
    }


def _piece_files(
    vocabulary: Vocabulary, encoders: dict[str, Any], head: list[int]
) -> dict[str, bytes]:
    """The files of a Marian tokenizer, which takes any dictionary, or with codes of an M2M100."""
    source, target = encoders.values()
    config = _config(vocabulary, source)
    if vocabulary.code_position:
        code = next(token for token, at in source.specials.items() if [at] == head)
        first = min(at for token, at in source.specials.items() if token.startswith("__"))
        added = {token: at for token, at in source.specials.items() if at >= first}
        config |= {"tokenizer_class": "M2M100Tokenizer", "src_lang": code.strip("_")}
        config["language_codes"] = "m2m100" if "__af__" in added else "wmt21"
        config["added_tokens_decoder"] = {
            at: {"content": token, "special": True} for token, at in added.items()
        }
        ids = {token: at for token, at in source.ids.items() if at < first}
        files = {"sentencepiece.bpe.model": source.model, "vocab.json": _as_json(ids)}
    else:
        config |= {
            "tokenizer_class": "MarianTokenizer",
            "separate_vocabs": source.ids != target.ids,
        }
        files = {"source.spm": source.model, "target.spm": target.model}
        files["vocab.json"] = _as_json(source.ids)
        if config["separate_vocabs"]:
            files["target_vocab.json"] = _as_json(target.ids)
    return files | {"tokenizer_config.json": _as_json(config)}


def _config(vocabulary: Vocabulary, encoder: Encoder) -> dict[str, Any]:
    names = {number: token for token, number in encoder.specials.items()}
    roles = {f"{role}_token": names.get(getattr(vocabulary, f"{role}_id")) for role in ROLES}
    config = roles | {"chat_template": vocabulary.chat and vocabulary.chat.exported}
    return {key: value for key, value in config.items() if value} | {
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def _as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode()
