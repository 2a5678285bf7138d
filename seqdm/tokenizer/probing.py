"""Load an exported folder with transformers, and compare its ids with training's."""

import contextlib
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from seqdm.errors import SeqdmError
from seqdm.hashing import digest_value
from seqdm.tokenizer.loading.files import files_in
from seqdm.tokenizer.vocabulary import Vocabulary

# Tokenizers differ in how they split digits, line breaks, contractions and other scripts.
_TEXTS = ("It's 1234, isn't it? (Grüße!)", "Steps:\n\n1. Open", "Привет 猫 हिन्दी")
# Loading takes seconds, and a run saves the same tokenizer at every checkpoint.
_differences: dict[str, str | None] = {}


class Framing(NamedTuple):
    """What transformers is to put around a text."""

    head: list[int]
    tail: list[int]
    codes: dict[str, int]  # under `src_lang` and `tgt_lang`, if the tokenizer has language codes
    answer_leading_space: str  # the white space at a prompt's end, which training gave the answer
    target_head: list[int]  # the decoder's first ids, if there is an encoder
    system_messages: list[dict[str, Any]]  # as in a Vocabulary


def first_difference(folder: Path, vocabulary: Vocabulary, framing: Framing) -> str | None:
    """Return how AutoTokenizer departs from training, or None if it does not or is absent."""
    files = files_in(folder)
    configs = (
        files.read_json("tokenizer_config.json"),
        files.read_json("config.json").get("model_type"),
    )
    key = digest_value([vocabulary.fingerprint, framing, configs])
    if key not in _differences and find_spec("transformers"):
        try:
            with warnings.catch_warnings(action="ignore"):
                _differences[key] = next(_compare(folder, vocabulary, framing), None)
        except Exception as error:  # transformers raises no narrower type
            return f"fails on it with {error!r}"
    return _differences.get(key)


def _compare(folder: Path, vocabulary: Vocabulary, framing: Framing) -> Iterator[str]:
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    system = next((item["text"] for item in framing.system_messages if item["text"]), None)
    encoder, chat = vocabulary.encoder("source"), vocabulary.chat
    for text in _TEXTS:
        # A vocabulary without unk, or a template, may refuse a text. Training then had none such.
        with contextlib.suppress(SeqdmError):
            if chat:
                own = chat.with_system if system else chat
                turns = own.with_roles([text], system or "")
                theirs = tokenizer.apply_chat_template(turns, add_generation_prompt=True)[
                    "input_ids"
                ]
                ending = framing.answer_leading_space + own.markup.generation_only
                prompt = own.render([text], system or "").removesuffix(ending)
                [ours] = encoder.encode_list([encoder.with_control_tokens(prompt)])
            else:
                ours = [*framing.head, *encoder.encode_list([text])[0], *framing.tail]
                theirs = tokenizer(text)["input_ids"]
            if theirs != ours:
                yield f"gives {theirs} for {text!r}, where training had {ours}"
