"""The parts of a text that a translation copies exactly, and that noise must leave alone."""

import re

# It stands for such a part while noise is applied. Being no letter, it is never changed.
_STAND_IN = "\uf8f4"
_REST_OF_URL = r"""[^\s<>"]*[\w/=#]"""
_BRANCH = r"\{(?:[^{}]|\{[^{}]{0,200}\}){0,500}\}"
_KINDS = [
    rf"(?<![a-z0-9+.-])(?:[a-z][a-z0-9+.-]*://|www\.){_REST_OF_URL}",
    rf"(?<![\w.-])[\w-]+(?:\.[\w-]+)*\.[a-z]{{2,}}/{_REST_OF_URL}",  # a URL without its scheme
    r"(?<![\w.+-])[\w.+-]*@\w[\w-]*(?:\.[\w-]+)*",  # an address, or a handle
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?l{0,2}[sdifuxXegcr@](?![^\W\d])",  # printf's
    rf"\{{\s*\w+\s*,\s*(?:plural|select\w*)\s*,(?:[^{{}}]|{_BRANCH}){{0,2000}}\}}",  # ICU's choices
    r"(?<![^\s(\"']):[A-Za-z_]\w+|\[\[[^\[\]]{1,80}\]\]|\$\(\w+\)",  # :name, [[name]], $(name)
    r"(?<![^\s(\"'])(?:[~.]{0,2}(?:/[\w.-]*\w){2,}|[A-Za-z]:(?:\\[\w.-]*\w)+)",  # a file's path
    r"%[A-Za-z_]\w*%|(?<!\w)\$[A-Za-z_]\w*|[$%]?\{\{?[^{}]{0,80}\}\}?",  # other placeholders
    r"</?[A-Za-z|][^<>]{0,500}>|&#?\w{2,30};|\\[nrt]|`[^`\s][^`]{0,200}`",  # markup and code
    _STAND_IN,
]
_VERBATIM = re.compile("|".join(_KINDS))
_HINT = re.compile(rf"[/@%${{<&\\`{_STAND_IN}]|www\.|:\w|\[\[")  # which is far quicker to look for


def set_aside(text: str) -> tuple[str, list[str]]:
    """The text with a stand-in for each verbatim part, and those parts."""
    if not _HINT.search(text):
        return text, []
    return _VERBATIM.sub(_STAND_IN, text), _VERBATIM.findall(text)


def put_back(text: str, parts: list[str]) -> str:
    first, *pieces = text.split(_STAND_IN)
    return first + "".join(part + piece for part, piece in zip(parts, pieces, strict=True))
