"""The text of one language in a TMX unit, with or without its inline codes."""

import regex

from seqdm.characters import SYLLABIC, UNSPACED_ALPHABETS

# These mark up a stretch of text, which may be part of a word.
_FORMATTING = {"bpt", "ept", "it"}
# These stand by themselves, for a line break, an image or a variable.
_PLACEHOLDERS = {"ph", "ut"}
# The two characters around a placeholder, where they would run two words together.
_GLUED = regex.compile(rf"(?!.?[{SYLLABIC}{UNSPACED_ALPHABETS}])[\w.,;:!?)]\w")


class Segment:
    def __init__(self, lang: str, keeps_codes: bool) -> None:
        self.lang, self._keeps_codes = lang, keeps_codes
        self.lost_codes = 0
        self._pieces: list[str] = []
        self._depth = 0  # how many codes are open
        self._pieces_before_code = 0
        self._after_placeholder = False

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def open(self, tag: str) -> None:
        if tag in _FORMATTING or tag in _PLACEHOLDERS:
            if not self._depth:
                self._pieces_before_code = len(self._pieces)
            self._depth += 1

    def write(self, text: str) -> None:
        if self._depth and not self._keeps_codes:
            return
        follows = self._after_placeholder and self._pieces
        if follows and _GLUED.match(self._pieces[-1][-1] + text[0]):
            text = f" {text}"
        self._pieces.append(text)
        self._after_placeholder = False

    def close(self, tag: str) -> None:
        if tag in _FORMATTING or tag in _PLACEHOLDERS:
            self._depth -= 1
            if not self._depth and len(self._pieces) == self._pieces_before_code:
                self.lost_codes += 1
                self._after_placeholder |= tag in _PLACEHOLDERS
