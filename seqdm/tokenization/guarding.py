"""Keep a special token that a corpus spells out as text, while the text around it is rendered."""

from collections.abc import Callable
from typing import Any

from seqdm.tokenization.encoders.encoder import Encoder

# It is put between the characters of such a token, and is taken out before the text is encoded.
BREAK = "\uf8f2seqdm\uf8f2"


def guarded(value: Any, encoder: Encoder) -> Any:
    """A text or a conversation, with the special tokens in it broken up."""
    pattern = encoder.special_pattern
    return _each_text(value, lambda text: pattern.sub(lambda found: BREAK.join(found[0]), text))


def unguarded(value: Any) -> Any:
    return _each_text(value, lambda text: text.replace(BREAK, ""))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
