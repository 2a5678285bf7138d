"""Load word vocabularies written by OpenSeq2Seq or Sockeye, keeping their ids."""

import json
from collections import Counter
from pathlib import Path

from seqdm.corpus.lines import read_lines
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.tokenization.build import add_framing, assemble, lookup_tokenizer
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.vocabulary import Vocabulary, find_roles

_OPENSEQ2SEQ_SPECIALS = ["<PAD>", "</S>", "<S>", "<UNK>"]


def load_vocab_files(options: Tokenization) -> Vocabulary:
    files = {"joint": options.vocab_file}
    if options.target_vocab_file is not None:
        files = {"source": options.vocab_file, "target": options.target_vocab_file}
    tokenizers = {}
    for key, name in files.items():
        ids = _read(Path(str(name)).expanduser())
        roles = find_roles(sorted(ids, key=ids.__getitem__), options.special_roles)
        tokenizers[key] = lookup_tokenizer(ids, roles.get("unk"), options)
        add_framing(tokenizers[key], [token for token in roles.values() if token in ids], roles)
    return assemble(tokenizers, roles, options)


def _read(path: Path) -> dict[str, int]:
    if not path.is_file():
        raise MissingInputError(f"Found no vocabulary file {path}. Check the path.")
    lines = [line for block in read_lines(path, "utf-8", 1 << 28) for line in block.to_pylist()]
    return _sockeye(lines, path) if ".json" in path.suffixes else _openseq2seq(lines, path)


def _sockeye(lines: list[str], path: Path) -> dict[str, int]:
    try:
        ids = json.loads("\n".join(lines))
    except ValueError as error:
        raise SeqdmError(f"{path} is not valid JSON: {error}. Mend it there.") from None
    if not isinstance(ids, dict) or not all(type(at) is int and at >= 0 for at in ids.values()):
        raise SeqdmError(
            f"{path} must map each token to a whole number. For a tokenizer.json, use "
            "Tokenization(pretrained=...)."
        )
    if shared := [at for at, count in Counter(ids.values()).items() if count > 1]:
        raise SeqdmError(f"{path} gives id {shared[0]} to several tokens. Give each its own.")
    return ids


def _openseq2seq(lines: list[str], path: Path) -> dict[str, int]:
    entries = [(at, line.partition("\t")[0]) for at, line in enumerate(lines, 1) if line.strip()]
    listed = [token for _, token in entries[:4]] == _OPENSEQ2SEQ_SPECIALS
    ids = {} if listed else {token: at for at, token in enumerate(_OPENSEQ2SEQ_SPECIALS)}
    for line, token in entries:
        if token in ids:
            raise SeqdmError(
                f"{path}, line {line}: {token!r} already has id {ids[token]}. List each token "
                f"once, and either start with {' '.join(_OPENSEQ2SEQ_SPECIALS)} or leave them out."
            )
        ids[token] = len(ids)
    return ids
