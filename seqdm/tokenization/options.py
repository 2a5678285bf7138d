"""The tokenizer's settings."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from seqdm.errors import SeqdmError
from seqdm.validation import changed_fields, check_fields, check_names

ROLES = ("bos", "eos", "pad", "unk")
SHARDED_STATE = "meta.pt"  # in the folder of a sharded checkpoint, all that is not a tensor
_TRAINING = {
    "vocab_size",
    "min_frequency",
    "special_tokens",
    "sample_bytes",
    "keep_marks",
    "normalize",
}

if TYPE_CHECKING:
    Pretrained: TypeAlias = Any
else:
    Pretrained = str | None  # all that a config file can hold


@dataclass(frozen=True, kw_only=True)
class Tokenization:
    """How text becomes ids. A change prepares the data again.

    Args:
        kind: The tokenizer to train. `bpe` and `unigram` work on bytes and lose nothing.
        vocab_size: The most entries to train, special tokens included.
        min_frequency: How often a word, character or BPE merge must occur to get an entry.
        joint: One vocabulary for both sides, or one a side.
        special_tokens: Tokens that take ids 0, 1, 2... A list that names no end-of-sequence
            token follows the default ones instead.
        special_roles: The token for `bos`, `eos`, `pad` or `unk`, where its name does not say.
        delimiter: What separates words for `kind="word"`. Default: any whitespace.
        sample_bytes: The most text, drawn from the whole corpus, that trains `bpe` or `unigram`.
        keep_marks: Whether `bpe` and `unigram` keep combining marks inside words. Default: if
            they are over 1% of the characters on any side of any corpus.
        normalize: The Unicode form that a trained tokenizer first gives its text.
        pretrained: A tokenizer.json, a SentencePiece model, a folder, a hub name, a seqdm
            checkpoint, or a tokenizer of transformers or tokenizers. It is used as it is.
        vocab_file: Another toolkit's word or character vocabulary, or with a SentencePiece model
            its pieces' dictionary.
        target_vocab_file: The target's vocabulary, if it has its own.
        pad_vocab_to_multiple_of: Round the reported vocabulary size up, with ids never used.
        add_bos: Whether a source or prompt starts with the tokenizer's start token.
        source_prefix: Text before each source. It may hold a prompt's language fields.
        source_suffix: Text after each source. In a decoder-only row it replaces the eos there.
        language_codes: Each language's code token, for NLLB-style pretrained tokenizers.
        decoder_start_id: The decoder's first input, where the tokenizer's files do not tell it.
        add_tokens: Further special tokens, such as new tags. They follow all existing ids.
        chat_template: Make each pair a user's message and its answer, by the tokenizer's own
            template or by this Jinja text.
        chat_template_kwargs: Variables for that template, such as `enable_thinking`. Under
            `strftime_now`, a date such as "2025-08-05" is what the template takes for today.
    """

    kind: Literal["bpe", "unigram", "word", "char"] = "bpe"
    vocab_size: int = 37000
    min_frequency: int = 1
    joint: bool = True
    special_tokens: list[str] | None = None
    special_roles: dict[str, str] | None = None
    delimiter: str | None = None
    sample_bytes: int = 64 << 20
    keep_marks: bool | None = None
    normalize: Literal["NFC", "NFKC"] | None = None
    pretrained: Pretrained = None
    vocab_file: str | None = None
    target_vocab_file: str | None = None
    pad_vocab_to_multiple_of: int = 1
    add_bos: bool = True
    source_prefix: str = ""
    source_suffix: str | None = None
    language_codes: dict[str, str] | None = None
    decoder_start_id: int | None = None
    add_tokens: list[str] | None = None
    chat_template: bool | str = False
    chat_template_kwargs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        sizes = ("vocab_size", "min_frequency", "sample_bytes", "pad_vocab_to_multiple_of")
        check_fields(self, positive=sizes, unchecked=["pretrained"] if self.is_object else [])
        check_names("Tokenization(special_roles=...)", self.special_roles or {}, ROLES)
        if self.pretrained is not None:
            unused = {"kind", "joint", "delimiter"}
            unused |= set() if self.is_sentencepiece else {"vocab_file", "target_vocab_file"}
            self._refuse(_TRAINING | unused, "a pretrained tokenizer is used as it is")
        else:
            self._refuse({"language_codes"}, "it needs `pretrained`; otherwise use Corpus(tag=...)")
        if self.vocab_file is not None:
            self._refuse(_TRAINING | {"joint"}, "a vocabulary file is used as it is")
            if self.kind not in ("word", "char") and not self.is_sentencepiece:
                raise SeqdmError("Tokenization(vocab_file=...) needs kind='word' or kind='char'.")
        else:
            self._refuse({"target_vocab_file"}, "it needs `vocab_file` for the source")
        if self.kind != "word":
            self._refuse({"delimiter"}, "it needs kind='word'")
        if self.kind == "unigram":
            self._refuse({"min_frequency"}, "unigram training has no such threshold")
        if self.kind in ("word", "char"):
            self._refuse({"sample_bytes"}, "words and characters are counted over the whole corpus")
            self._refuse({"keep_marks"}, "words and characters are never split at marks")
        if self.delimiter == "":
            raise SeqdmError("Tokenization(delimiter='') splits nothing. Use kind='char' instead.")
        if self.chat_template:
            self._refuse({"source_prefix", "source_suffix", "add_bos"}, "the template frames a row")
        try:
            json.dumps(self.chat_template_kwargs, sort_keys=True)
        except TypeError as error:
            raise SeqdmError(
                f"Tokenization(chat_template_kwargs=...) goes into checkpoints, so it takes plain "
                f"values only: {error}. Give a date as a string, in YAML in quotes."
            ) from None
        for name in ("special_tokens", "add_tokens"):
            tokens = getattr(self, name) or []
            if len(set(tokens)) < len(tokens) or any(len(token) < 2 for token in tokens):
                raise SeqdmError(
                    f"Tokenization({name}={tokens}) must be distinct and each at least two "
                    "characters long, so that none is also a character of the text."
                )

    @property
    def is_object(self) -> bool:
        return any(hasattr(self.pretrained, name) for name in ("save_pretrained", "to_str"))

    @property
    def is_sentencepiece(self) -> bool:
        return isinstance(self.pretrained, str) and self.pretrained.endswith((".model", ".spm"))

    @property
    def checkpoint(self) -> str | None:
        """The path in `pretrained`, if that is a checkpoint."""
        if not isinstance(name := self.pretrained, str):
            return None
        path = Path(name).expanduser()
        saved_by_torch = name.endswith((".ckpt", ".pt", ".pth")) or zipfile.is_zipfile(path)
        return name if saved_by_torch or (path / SHARDED_STATE).is_file() else None

    def _refuse(self, names: set[str], reason: str) -> None:
        if given := sorted(names & changed_fields(self).keys()):
            raise SeqdmError(f"Remove {', '.join(given)} from Tokenization: {reason}.")
