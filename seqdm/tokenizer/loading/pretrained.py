"""Load a pretrained tokenizer with its own special ids and framing, without transformers."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from tokenizers import Tokenizer, pre_tokenizers

from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.groups import ROLES, Tokenization
from seqdm.storage.cache import Memo
from seqdm.tokenizer import export
from seqdm.tokenizer.assembly import assemble, own_framing
from seqdm.tokenizer.loading import families
from seqdm.tokenizer.loading.files import Files, open_files
from seqdm.tokenizer.vocabulary import Vocabulary, find_roles

# By a tokenizer's class or a model's type, in lower case and without punctuation.
_STARTS = dict.fromkeys(("t5", "mt5", "umt5", "longt5", "byt5", "marian", "pegasus"), "pad")
_STARTS |= dict.fromkeys(("bart", "led"), "eos")
_CODE_POSITIONS = dict.fromkeys(("nllb", "nllbmoe", "m2m100", "mbart50"), "first")
_CODE_POSITIONS |= {"mbart": "last"}
_LANGUAGE_CODE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")
_NOT_EXPORTED = (
    "added_tokens_decoder",
    "chat_template",
    "auto_map",
    "is_local",
    "local_files_only",
)


class Loaded(NamedTuple):
    vocabulary: Vocabulary
    start_is_known: bool = True


def load_pretrained(options: Tokenization, memo: Memo) -> Loaded:
    if options.is_sentencepiece:
        return Loaded(families.load_sentencepiece(options), options.vocab_file is not None)
    with open_files(options.pretrained, memo) as files:
        if exported := export.load_exported(files):
            return Loaded(exported)
        vocabulary = _load(files, options)
        vocabulary = replace(
            vocabulary,
            generation_stop_ids=_stop_ids(vocabulary, files),
            positions=_positions(files),
            own_config=_own_config(files),
            own_chat_template=_chat_template(files),
        )
        return _with_start(vocabulary, files, options)


def _load(files: Files, options: Tokenization) -> Vocabulary:
    if files.find("tokenizer.json"):
        return _load_json(files, options)
    if files.find("source.spm"):
        return families.load_marian(files, options)
    if _family(files) == "m2m100" and files.find("vocab.json"):
        return families.load_m2m100(files, options)
    if _family(files) == "byt5":
        return families.load_byt5(files, options)
    raise (SeqdmError if files.config else MissingInputError)(
        f"Found no tokenizer.json, and no Marian, M2M100 or ByT5 files, at {files.name}. Check the "
        "name and the connection, or give pretrained=AutoTokenizer.from_pretrained(...) itself."
    )


def _stop_ids(vocabulary: Vocabulary, files: Files) -> list[int]:
    """The ids, other than eos, at which the model's own generation stops."""
    stated = files.read_json("generation_config.json").get("eos_token_id")
    known = range(vocabulary.size("target"))
    listed = stated if isinstance(stated, list) else [stated]
    return [at for at in listed if isinstance(at, int) and at in known and at != vocabulary.eos_id]


def _positions(files: Files) -> int | None:
    """How many positions the model has embeddings for. T5's are relative, and have no limit."""
    if _family(files).endswith("t5"):
        return None
    for name in ("max_position_embeddings", "n_positions", "model_max_length"):
        # transformers writes a huge number for "no limit".
        if isinstance(value := files.config.get(name), int) and 0 < value < 1 << 30:
            return value
    return None


def _own_config(files: Files) -> dict[str, Any]:
    """The tokenizer's settings, without those that an export writes afresh or that name paths."""
    config = files.read_json("special_tokens_map.json") | files.read_json("tokenizer_config.json")
    return {
        key: value
        for key, value in config.items()
        if key not in _NOT_EXPORTED and not key.endswith(("_file", "_path"))
    }


def _family(files: Files) -> str:
    """The model family, by the tokenizer's class if that tells it, or by the model's type."""
    stated = [str(files.config.get(key)).lower() for key in ("tokenizer_class", "model_type")]
    names = (re.sub("tokenizer(fast)?$|[-_]", "", name) for name in stated)
    return next((name for name in names if name in _STARTS | _CODE_POSITIONS), "")


def _with_start(vocabulary: Vocabulary, files: Files, options: Tokenization) -> Loaded:
    family, head, start = _family(files), vocabulary.source_head, options.decoder_start_id
    position = _code_position(vocabulary, files, family)
    if start is None:
        start = files.config.get("decoder_start_token_id")
    if start is None and not position:
        start = getattr(vocabulary, f"{_STARTS[family]}_id") if family in _STARTS else None
    if start is not None:
        # Only BART's labels start with bos even where its decoder does too.
        repeats = head[:1] == [start] and _STARTS.get(family) != "eos"
        vocabulary = replace(vocabulary, target_head=head if repeats else [start, *head])
    known = start is not None or bool(position) or export.is_trained_here(vocabulary)
    return Loaded(replace(vocabulary, code_position=position), known)


def _code_position(vocabulary: Vocabulary, files: Files, family: str) -> str | None:
    if files.config.get("legacy_behaviour"):
        raise SeqdmError(
            f"{files.name} has legacy_behaviour=True, which frames text as no NLLB model was "
            "trained. Save the tokenizer again without it."
        )
    ends = {"first": vocabulary.source_head[:1], "last": vocabulary.tail[-1:]}
    specials = vocabulary.encoder("source").specials.items()
    codes = {number for token, number in specials if _LANGUAGE_CODE.fullmatch(token)}
    shown = next((position for position, ids in ends.items() if codes & set(ids)), None)
    # mBART-25 and mBART-50 share a model type, so without a class the template decides.
    undecided = (
        family == "mbart" and "mbart" not in str(files.config.get("tokenizer_class")).lower()
    )
    return (undecided and shown) or _CODE_POSITIONS.get(family) or shown


def _chat_template(files: Files) -> str | None:
    if path := files.find("chat_template.jinja"):
        return path.read_text("utf-8")
    found = files.config.get("chat_template")
    if isinstance(found, list):
        return {item["name"]: item["template"] for item in found}.get("default")
    return found


def _load_json(files: Files, options: Tokenization) -> Vocabulary:
    path = files.get("tokenizer.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises no narrower type
        raise SeqdmError(
            f"Cannot load the tokenizer {files.name}: {error}. It must be a tokenizer.json as "
            "`tokenizers` saves it, or a SentencePiece file named .model; for a word list, use "
            "Tokenization(vocab_file=...)."
        ) from None
    # Lengths are the filters' and the batches' business, and each text is encoded once.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        raise SeqdmError(
            f"{path} has BPE dropout, which has no seed. Set its dropout to null, and use "
            "Augmentation(subword_dropout=...)."
        )
    _rebuild_old_llama(tokenizer, files.config)
    roles = _roles(tokenizer, files.config) | (options.special_roles or {})
    tokenizer.add_special_tokens(_not_yet_special(tokenizer, roles))
    return assemble({"joint": tokenizer}, roles, options)


def _rebuild_old_llama(tokenizer: Tokenizer, config: dict[str, Any]) -> None:
    """Mark spaces as transformers' LlamaTokenizer does, whatever an older tokenizer.json says.

    The older form puts a space after every special token, and so into every chat row.
    """
    is_llama = str(config.get("tokenizer_class")).startswith("LlamaTokenizer")
    if not is_llama or tokenizer.pre_tokenizer is not None or tokenizer.normalizer is None:
        return
    scheme = "always" if config.get("legacy") else "first"
    if config.get("add_prefix_space") is False:
        scheme = "never"
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)


def _roles(tokenizer: Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    """Each role's token. Later evidence wins: framing, usual names, stated ids, stated names."""
    head, tail = own_framing(tokenizer)
    ends = (("bos", head[:1]), ("eos", tail[-1:]))
    roles = {role: tokenizer.id_to_token(ids[0]) for role, ids in ends if ids}
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    roles |= find_roles(added or sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id), None)

    def has(token: object) -> bool:
        return isinstance(token, str) and tokenizer.token_to_id(token) is not None

    if has(getattr(tokenizer.model, "unk_token", None)):
        roles["unk"] = tokenizer.model.unk_token
    for role in ROLES:
        number, name = config.get(f"{role}_token_id"), config.get(f"{role}_token")
        if isinstance(number, int) and number >= 0 and tokenizer.id_to_token(number):
            roles[role] = tokenizer.id_to_token(number)
        name = families.token_name(name)
        if has(name):
            roles[role] = name
    return roles


def _not_yet_special(tokenizer: Tokenizer, roles: dict[str, str]) -> list[str]:
    added = tokenizer.get_added_tokens_decoder().values()
    special = {token.content for token in added if token.special}
    known = (token for token in roles.values() if tokenizer.token_to_id(token) is not None)
    return sorted(set(known) - special)
