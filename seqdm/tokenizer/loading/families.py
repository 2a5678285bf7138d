"""Load the tokenizers that have no tokenizer.json: SentencePiece, Marian, M2M100 and ByT5."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.groups import ROLES, Tokenization
from seqdm.tokenizer.assembly import add_framing, assemble, assemble_stored
from seqdm.tokenizer.encoders.sentencepiece import load_processor, stored_form
from seqdm.tokenizer.loading.files import TokenizerFiles, token_name
from seqdm.tokenizer.loading.vocab_files import Listing, read_listing, read_listings
from seqdm.tokenizer.vocabulary import Vocabulary, find_roles

# The language codes take the ids after the vocabulary's in this order, which a folder may not list.
_M2M100_LANGUAGES = {
    "m2m100": (
        "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd "
        "gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg "
        "mk ml mn mr ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw "
        "ta th tl tn tr uk ur uz vi wo xh yi yo zh zu "
    ),
    "wmt21": "en ha is ja cs ru zh de",
}


def load_sentencepiece(options: Tokenization) -> Vocabulary:
    """Load a SentencePiece model. A source is framed as its text and then eos."""
    path = Path(options.pretrained).expanduser()
    if not path.is_file():
        raise MissingInputError(f"Found no model at {path}. Check Tokenization(pretrained=...).")
    model = load_processor(path.read_bytes(), path)
    if options.vocab_file:
        listings = read_listings(options)
        *_, listing = listings.values()
        vocabs = {key: listings[key].ids for key in listings}
        paths = dict.fromkeys(vocabs, path)
        return listing.frame(_assemble(paths, vocabs, listing.roles(options)))
    ids = {model.id_to_piece(index): index for index in range(len(model))}
    role_ids = {role: getattr(model, f"{role}_id")() for role in ROLES}
    roles = {role: model.id_to_piece(index) for role, index in role_ids.items() if index >= 0}
    controls = [token for token, index in ids.items() if model.is_control(index)]
    roles = find_roles(controls, roles | (options.special_roles or {}))
    return _assemble({"joint": path}, {"joint": ids}, roles, controls)


def load_marian(files: TokenizerFiles, options: Tokenization) -> Vocabulary:
    """Load a MarianTokenizer: a SentencePiece model for each side, and one or two dictionaries."""
    source = read_listing(files.get("vocab.json")).ids
    separate = files.config.get("separate_vocabs")
    target = read_listing(files.get("target_vocab.json")).ids if separate else source
    added = _added_tokens(files)
    vocabs = {"source": source | added, "target": target | added}
    paths = {side: files.get(f"{side}.spm") for side in vocabs}
    if not separate and len({path.read_bytes() for path in paths.values()}) == 1:
        paths, vocabs = {"joint": paths["source"]}, {"joint": vocabs["source"]}
    roles, added_by_kind = _roles(files, source, options), _split_added(files, added)
    return _assemble(paths, vocabs, roles, leading_codes=True, **added_by_kind)


def load_m2m100(files: TokenizerFiles, options: Tokenization) -> Vocabulary:
    """Load an M2M100Tokenizer: one SentencePiece model, a dictionary and language codes."""
    ids, config = read_listing(files.get("vocab.json")).ids, files.config
    languages = _M2M100_LANGUAGES.get(config.get("language_codes", "m2m100"), "")
    codes = [f"__{lang}__" for lang in languages.split()]
    added = _added_tokens(files) | {code: token_id for token_id, code in enumerate(codes, len(ids))}
    for token, token_id in added.items():
        if token not in codes and 0 <= token_id - len(ids) < len(codes):
            raise SeqdmError(
                f"In {files.name}, the added token {token!r} has the id of the language code "
                f"{codes[token_id - len(ids)]}. List the codes in the tokenizer's "
                "additional_special_tokens, as the published M2M100 does, and then add the token."
            )
    paths, roles = {"joint": files.get("sentencepiece.bpe.model")}, _roles(files, ids, options)
    return _assemble(paths, {"joint": added | ids}, roles, **_split_added(files, added, codes))


def load_byt5(files: TokenizerFiles, options: Tokenization) -> Vocabulary:
    """Build ByT5's tokenizer, in which a byte's id is its value plus 3, as a tokenizer.json."""
    roles = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"}
    # The byte-level alphabet keeps the printable bytes' code points, and moves the others up.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    moved = iter(letter for letter in alphabet if ord(letter) > 255)
    letters = [chr(byte) if chr(byte) in alphabet else next(moved) for byte in range(256)]
    ids = {token: token_id for token_id, token in enumerate([*roles.values(), *letters])}
    sentinels = {f"<extra_id_{index}>": len(ids) + index for index in range(125)}
    listed = _added_tokens(files).items()
    added = {token: token_id for token, token_id in listed if token_id >= len(ids)} or sentinels
    tokenizer = Tokenizer(models.BPE(ids | added, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    add_framing(tokenizer, [*roles.values(), *added], roles)
    return assemble({"joint": tokenizer}, roles | (options.special_roles or {}), options)


def _added_tokens(files: TokenizerFiles) -> dict[str, int]:
    """Return the id of each added token, from both places where transformers saves them."""
    records = files.config.get("added_tokens_decoder", {})
    in_config = {token_name(record): int(token_id) for token_id, record in records.items()}
    return files.read_json("added_tokens.json") | in_config


def _split_added(
    files: TokenizerFiles, added: dict[str, int], codes: Sequence[str] = ()
) -> dict[str, Any]:
    """Sort the added tokens into special and plain ones, as keyword arguments for `_assemble`."""
    config = files.config
    records = {
        token_name(record): record for record in config.get("added_tokens_decoder", {}).values()
    }
    special_lists = (config.get(f"{kind}_special_tokens") or [] for kind in ("additional", "extra"))
    declared_special = {*codes, *map(token_name, chain(*special_lists))}
    declared_special |= {
        token_name(value) for key, value in config.items() if key.endswith("_token")
    }
    plain = {
        token: {"single_word": bool(records.get(token, {}).get("single_word"))}
        for token in added
        if token not in declared_special and not records.get(token, {}).get("special")
    }
    controls = [token for token in added if token not in plain]
    return {"controls": controls, "plain_added": plain} if plain else {"controls": controls}


def _roles(files: TokenizerFiles, ids: dict[str, int], options: Tokenization) -> dict[str, str]:
    """Return each role's token. The later wins of: usual names, the config, the options."""
    stated = {role: token_name(files.config.get(f"{role}_token")) for role in ROLES}
    known = {role: name for role, name in stated.items() if name in ids}
    return Listing(ids).roles(options) | known | (options.special_roles or {})


def _assemble(
    paths: dict[str, Path],
    vocabs: dict[str, dict[str, int]],
    roles: dict[str, str],
    controls: list[str] | None = None,
    **more: Any,
) -> Vocabulary:
    """Return the Vocabulary of these SentencePiece models. `more` goes to `stored_form`."""
    if "unk" not in roles:
        raise SeqdmError("The dictionary has no <unk>. Name it in Tokenization(special_roles=...).")
    specials = list(dict.fromkeys([*roles.values(), *(controls or [])]))
    stored = {}
    for key, path in paths.items():
        model = path.read_bytes()
        load_processor(model, path)  # so that a damaged file is named now
        stored[key] = stored_form(model, vocabs[key], specials, unk=roles["unk"], **more)
    return assemble_stored(stored, vocabs, roles, [], [])
