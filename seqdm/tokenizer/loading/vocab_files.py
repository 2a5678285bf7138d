"""Load other toolkits' vocabularies, keeping their ids and their framing."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from seqdm.corpus.files import read_lines
from seqdm.errors import MissingInputError, SeqdmError
from seqdm.options.groups import Tokenization
from seqdm.tokenizer.assembly import add_framing, assemble, lookup_tokenizer
from seqdm.tokenizer.vocabulary import Vocabulary, find_roles

_OPENSEQ2SEQ_SPECIALS = ["<PAD>", "</S>", "<S>", "<UNK>"]
_FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_FAIRSEQ_LINE = re.compile(r"([^\t]+) \d+( #fairseq:overwrite)?")
_JOEYNMT_SPECIALS = ["<unk>", "<pad>", "<s>", "</s>"]
_MAX_IDS = 1 << 26


class Listing(NamedTuple):
    """The content of a vocabulary file."""

    ids: dict[str, int]
    toolkit: str = ""  # named only if its framing is not bos, text, eos

    def roles(self, options: Tokenization) -> dict[str, str]:
        """Return the tokens that serve as bos, eos, pad and unk."""
        return find_roles(sorted(self.ids, key=self.ids.__getitem__), options.special_roles)

    def frame(self, vocabulary: Vocabulary) -> Vocabulary:
        """Return the vocabulary with the framing of the toolkit that wrote the file."""
        if not self.toolkit:
            return vocabulary
        start = [vocabulary.eos_id] if self.toolkit == "fairseq" else vocabulary.target_head
        return replace(vocabulary, source_head=[], target_head=start)


def read_listings(options: Tokenization) -> dict[str, Listing]:
    """Read the vocabulary files that the options name, under "joint" or under each side."""
    files = {"joint": options.vocab_file}
    if options.target_vocab_file is not None:
        files = {"source": options.vocab_file, "target": options.target_vocab_file}
    return {key: read_listing(Path(str(name)).expanduser()) for key, name in files.items()}


def load_vocab_files(options: Tokenization) -> Vocabulary:
    """Return a word or character Vocabulary with the ids of the files that the options name."""
    tokenizers = {}
    for key, listing in read_listings(options).items():
        roles = listing.roles(options)
        tokenizers[key] = lookup_tokenizer(listing.ids, roles.get("unk"), options)
        specials = [token for token in roles.values() if token in listing.ids]
        add_framing(tokenizers[key], specials, roles)
    return listing.frame(assemble(tokenizers, roles, options))


def read_listing(path: Path) -> Listing:
    """Read a vocabulary file. Its suffix and its first lines show which toolkit wrote it."""
    if not path.is_file():
        raise MissingInputError(f"Found no vocabulary file {path}. Check the path.")
    lines = [line for block in read_lines(path, "utf-8", 1 << 28) for line in block.to_pylist()]
    if {".json", ".yml", ".yaml"} & set(path.suffixes):
        return Listing(_parse_mapping("\n".join(lines), path))
    entries = [(number, line) for number, line in enumerate(lines, 1) if line]
    matches = [(number, _FAIRSEQ_LINE.fullmatch(line)) for number, line in entries]
    if entries and all(match for _, match in matches):
        tokens = [(number, match[1], bool(match[2])) for number, match in matches if match]
        return Listing(_numbered(_FAIRSEQ_SPECIALS, tokens, path), "fairseq")
    tokens = [(number, line.partition("\t")[0], False) for number, line in entries]
    first = [token for _, token, _ in tokens[:5]]
    # A list that does not start with its own special tokens is OpenSeq2Seq's, which adds them.
    specials = [] if "eos" in find_roles(first, None) else _OPENSEQ2SEQ_SPECIALS
    toolkit = "joeynmt" if first[:4] == _JOEYNMT_SPECIALS else ""
    return Listing(_numbered(specials, tokens, path), toolkit)


def _parse_mapping(text: str, path: Path) -> dict[str, int]:
    """Parse Sockeye's JSON, or Marian's YAML, in which `no` and `007` must stay words."""
    kind = "JSON" if ".json" in path.suffixes else "YAML"
    try:
        if kind == "JSON":
            ids: Any = json.loads(text)
        else:
            ids = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            ids = {token: int(number) for token, number in ids.items()}
        "".join(ids).encode()  # which fails on a lone surrogate
    except (ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())[:200]
        raise SeqdmError(f"{path} is no valid {kind} vocabulary: {problem}. Mend it.") from None
    numbers = ids.values() if isinstance(ids, dict) else [None]
    if not all(type(number) is int and 0 <= number < _MAX_IDS for number in numbers):
        raise SeqdmError(
            f"{path} must map each token to a whole number. For a tokenizer.json, use "
            "Tokenization(pretrained=...)."
        )
    if shared := [token_id for token_id, count in Counter(ids.values()).items() if count > 1]:
        raise SeqdmError(f"{path} gives id {shared[0]} to several tokens. Give each its own.")
    return ids


def _numbered(
    specials: list[str], tokens: list[tuple[int, str, bool]], path: Path
) -> dict[str, int]:
    """Number the tokens after `specials`. Each has its line number, and whether it may repeat."""
    ids = {token: token_id for token_id, token in enumerate(specials)}
    for token_id, (line, token, may_repeat) in enumerate(tokens, len(specials)):
        if token in ids and not may_repeat:
            raise SeqdmError(
                f"{path}, line {line}: {token!r} already has id {ids[token]}. List each token "
                "once, and the special ones either at the start or not at all."
            )
        ids[token] = token_id
    return ids
