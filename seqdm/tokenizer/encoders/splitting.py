"""Where a tokenizer.json parts its text into words."""

import re
from typing import Any

from tokenizers import Regex, pre_tokenizers

# The rule of OpenAI's o200k, to the letter: gigatoken takes no pattern of one's own.
_LEAD, _CLITIC = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
MARKS_PATTERN = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CLITIC}|{_LEAD}{_UPPER}+{_LOWER}*{_CLITIC}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# These look at no more than one character with its marks, or trim the text's ends.
_LOCAL_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip"),
    *("Nmt", "Precompiled", "BertNormalizer"),
}
_LOCAL_REPLACEMENTS = [{"Regex": " {2,}"}, {"String": "``"}, {"String": "''"}]


def word_splitter(keep_marks: bool) -> pre_tokenizers.PreTokenizer:
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not keep_marks)
    if not keep_marks:
        return to_bytes
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(MARKS_PATTERN), "isolated"), to_bytes]
    )


def splitters(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The steps of its pre-tokenizer, in order."""
    return _steps(config["pre_tokenizer"], "pretokenizers")


def normalizers(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The steps of its normalizer, in order."""
    return _steps(config["normalizer"], "normalizers")


def parts_at_spaces(config: dict[str, Any]) -> bool:
    """Whether all its steps are known to treat the words between single spaces each by itself."""
    steps = splitters(config)
    return (
        bool(steps)
        and _splits_at_spaces(steps[0])
        and all(map(_is_local, normalizers(config)))
        and not config["model"].get("dropout")
        and not (config["truncation"] or config["padding"])
        and not any(re.search(r"\s", token["content"]) for token in config["added_tokens"])
    )


def space_mark(config: dict[str, Any]) -> str | None:
    """What a space becomes, at the start of the next word's first token."""
    match splitters(config):
        case [{"type": "Metaspace"}]:
            return "▁"
        case [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "prepend_scheme": "always"} as last,
        ]:
            return last["replacement"]
        case [{"type": "ByteLevel"}] | [{"behavior": "Isolated"}, {"type": "ByteLevel"}]:
            return "Ġ"
    return None


def _steps(step: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        return [inner for part in step[key] for inner in _steps(part, key)]
    return [step] if step else []


def _splits_at_spaces(step: dict[str, Any]) -> bool:
    match step:
        case {"type": "WhitespaceSplit" | "Whitespace" | "BertPreTokenizer"}:
            return True
        case {"type": "Metaspace", "split": True, "replacement": "▁"}:
            return True
        case {"type": "ByteLevel", "use_regex": True}:
            return True
        case {"type": "Split", "behavior": "Removed", "invert": False}:
            return step["pattern"] == {"String": " "}
        case {"type": "Split", "behavior": "Isolated", "invert": False}:
            return step["pattern"] == {"Regex": MARKS_PATTERN}
    return False


def _is_local(step: dict[str, Any]) -> bool:
    if step["type"] == "Replace":
        return step["pattern"] in _LOCAL_REPLACEMENTS
    return step["type"] in _LOCAL_NORMALIZERS
