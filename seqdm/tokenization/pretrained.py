"""Load a Hugging Face tokenizer with its own special ids and framing, without transformers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from seqdm.errors import MissingInputError, SeqdmError
from seqdm.tokenization.build import assemble, template
from seqdm.tokenization.options import ROLES, Tokenization
from seqdm.tokenization.vocabulary import Vocabulary, find_roles

_CONFIGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
_CODE_POSITIONS = {"NllbTokenizer": "first", "MBart50Tokenizer": "first", "MBartTokenizer": "last"}


def load_pretrained(options: Tokenization) -> Vocabulary:
    path, config_paths = _find(str(options.pretrained))
    try:
        tokenizer = Tokenizer.from_file(str(path))
        config: dict[str, Any] = {}
        for config_path in config_paths:
            config |= json.loads(config_path.read_bytes())
    except Exception as error:  # tokenizers raises no narrower type
        raise SeqdmError(
            f"Cannot load the tokenizer {options.pretrained}: {error}. It must be a tokenizer.json "
            "as `tokenizers` saves it; for a word list, use Tokenization(vocab_file=...)."
        ) from None
    # Lengths are the filters' and the batches' business, and each text is encoded once.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        raise SeqdmError(
            f"{path} has BPE dropout, but seqdm encodes each text once. Set its dropout to null."
        )
    roles = _roles(tokenizer, config) | (options.special_roles or {})
    tokenizer.add_special_tokens(_not_yet_special(tokenizer, roles))
    vocabulary = assemble(
        {"joint": tokenizer}, roles, options, config.get("decoder_start_token_id")
    )
    position = _CODE_POSITIONS.get(str(config.get("tokenizer_class")).removesuffix("Fast"))
    return replace(vocabulary, code_position=position)


def _roles(tokenizer: Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    """From the weakest evidence to the strongest: template, usual names, ids, stated names."""
    head, tail = template(tokenizer)
    ends = (("bos", head[:1]), ("eos", tail[-1:]))
    roles = {role: tokenizer.id_to_token(ids[0]) for role, ids in ends if ids}
    ids = tokenizer.get_vocab()
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    roles |= find_roles(added or sorted(ids, key=ids.get), None)
    if getattr(tokenizer.model, "unk_token", None) in ids:
        roles["unk"] = tokenizer.model.unk_token
    for role in ROLES:
        number, name = config.get(f"{role}_token_id"), config.get(f"{role}_token")
        if isinstance(number, int) and number >= 0 and tokenizer.id_to_token(number):
            roles[role] = tokenizer.id_to_token(number)
        name = name.get("content") if isinstance(name, dict) else name
        if name in ids:
            roles[role] = name
    return roles


def _not_yet_special(tokenizer: Tokenizer, roles: dict[str, str]) -> list[str]:
    added = tokenizer.get_added_tokens_decoder().values()
    special = {token.content for token in added if token.special}
    known = (token for token in roles.values() if tokenizer.token_to_id(token) is not None)
    return sorted(set(known) - special)


def _find(name: str) -> tuple[Path, list[Path]]:
    """The tokenizer.json, and the configuration files that belong to it."""
    path = Path(name).expanduser()
    if path.is_dir():
        path /= "tokenizer.json"
    if path.is_file():
        beside = [path.with_name(config) for config in _CONFIGS if path.name == "tokenizer.json"]
        return path, [config for config in beside if config.is_file()]
    if path.suffix == ".json" or path.is_absolute() or name.startswith("."):
        raise MissingInputError(
            f"Found no tokenizer at {path}. Check Tokenization(pretrained=...)."
        )
    return _download(name)


def _download(name: str) -> tuple[Path, list[Path]]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repo, _, revision = name.removeprefix("hf://").partition("@")
    found = []
    for file in ("tokenizer.json", *_CONFIGS):
        try:
            found.append(Path(hf_hub_download(repo, file, revision=revision or None)))
        except Exception as error:  # the hub client and its HTTP library share no base type
            if not (found and isinstance(error, EntryNotFoundError)):
                raise MissingInputError(
                    f"{name} is no local path, and its {file} cannot be had from the hub: {error} "
                    "Check the name, or save the tokenizer to a folder and name that."
                ) from None
    return found[0], found[1:]
