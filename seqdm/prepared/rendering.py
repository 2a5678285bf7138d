"""From a chunk's texts to each side's ids: as they are, after a prefix, or within a prompt."""

from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SIDES, SplitCorpus
from seqdm.tokenization.chat import Chat
from seqdm.tokenization.ragged import Encoded
from seqdm.tokenization.vocabulary import Vocabulary

# Put into a corpus's literal `<eos>` while the prompt's own control tokens are marked.
_BREAK = "\uf8f2seqdm\uf8f2"
# In predict it stands for the answer, to find where a prompt's tokens end in training.
_SOME_ANSWER = "A"


class Rendered(NamedTuple):
    sides: dict[str, Encoded]
    truncated: np.ndarray | None = None


class Rendering:
    """Each side by itself, with `source_prefix` before the source."""

    def __init__(self, vocabulary: Vocabulary, corpus: SplitCorpus) -> None:
        self.vocabulary, self.corpus = vocabulary, corpus
        self.prefix = corpus.fill_languages(vocabulary.source_prefix)

    @property
    def key(self) -> dict[str, Any]:
        """All that decides the ids, beside the text and the tokenizer."""
        return {"prefix": self.prefix}

    def marked_prefix(self, side: str) -> str:
        encoder = self.vocabulary.encoder(side)
        return encoder.with_control_tokens(self.prefix) if side == "source" else ""

    def encode(self, chunk: Chunk) -> Rendered:
        sides = {}
        for side in self.corpus.langs:
            texts = chunk.columns[side]
            if prefix := self.marked_prefix(side):
                # As text, since a space at the prefix's end belongs to the first word's token.
                start, nothing = (pa.scalar(text, pa.large_string()) for text in (prefix, ""))
                texts = pc.binary_join_element_wise(start, texts, nothing)
            sides[side] = self.vocabulary.encoder(side).encode(texts)
        return Rendered(sides)


class Prompting(Rendering):
    """A decoder-only row is encoded as one text, and then parted where the answer begins.

    Truncation shortens a text and renders it again, so that the prompt around it stays whole.
    """

    def __init__(
        self, vocabulary: Vocabulary, corpus: SplitCorpus, joined: bool, room: dict[str, int]
    ) -> None:
        super().__init__(vocabulary, corpus)
        self.prefix, self._joined, self._room = "", joined, room
        self._encoder = vocabulary.encoder("source")

    @property
    def key(self) -> dict[str, Any]:
        template, labelled = self.vocabulary.chat_template, "target" in self.corpus.langs
        filled = self.corpus.fill_prompt("{source}")
        return {
            "prompt": [self.corpus.prompt, filled, template, self._joined, labelled, self._room]
        }

    @cached_property
    def _chat(self) -> Chat | None:
        template = self.vocabulary.chat_template
        return Chat(template, self.vocabulary) if template else None

    def overhead(self) -> list[int]:
        """The ids of the prompt alone."""
        return self._encode([{"source": "", "target": _SOME_ANSWER}])["source"][0]

    def encode(self, chunk: Chunk) -> Rendered:
        pairs = pa.table(chunk.columns).to_pylist()
        rows, truncated = self._encode(pairs), np.zeros(len(pairs), np.uint8)
        for side, room in self._room.items():
            for at in [at for at, ids in enumerate(rows[side]) if len(ids) > room]:
                if fitted := self._shortened(pairs[at], side, room):
                    truncated[at] = 1
                    for name in rows:
                        [rows[name][at]] = fitted[name]
        sides = {side: _flat(rows[side]) for side in self.corpus.langs}
        return Rendered(sides, truncated if self._room else None)

    def _shortened(self, pair: dict[str, str], side: str, room: int) -> dict[str, Any] | None:
        """With the longest start of that side that fits, if any does."""
        text, low, high, best = pair[side], 0, len(pair[side]), None
        while low + 1 < high:
            middle = (low + high) // 2
            rows = self._encode([pair | {side: text[:middle]}])
            if len(rows[side][0]) <= room:
                low, best = middle, rows
            else:
                high = middle
        pair[side] = text[:low] or text
        return best

    def _encode(self, pairs: list[dict[str, str]]) -> dict[str, list[list[int]]]:
        columns = self.corpus.prompt_columns.items()
        questions = [
            self.corpus.fill_prompt(
                self._guarded(pair["source"]),
                {name: self._guarded(pair.get(key, "")) for key, name in columns},
            )
            for pair in pairs
        ]
        answers = [pair.get("target", _SOME_ANSWER) for pair in pairs]
        if not self._joined:
            targets = self.vocabulary.encoder("target").encode_list(answers)
            return {"source": self._ids(questions), "target": targets}
        turns = list(zip(questions, map(self._guarded, answers), strict=True))
        if chat := self._chat:
            wholes = self._ids([chat.render(*turn) for turn in turns])
            starts = self._ids([chat.render(question, None) for question in questions])
        else:
            wholes, starts = self._ids(list(map("".join, turns))), self._ids(questions)
        parted = (_parted(whole, start) for whole, start in zip(wholes, starts, strict=True))
        return dict(zip(SIDES, map(list, zip(*parted, strict=True)), strict=True))

    def _guarded(self, text: str) -> str:
        pattern = self._encoder.special_pattern
        return pattern.sub(lambda found: _BREAK.join(found[0]), text)

    def _ids(self, texts: list[str]) -> list[list[int]]:
        marked = [self._encoder.with_control_tokens(text).replace(_BREAK, "") for text in texts]
        ids, lengths = self._encoder.encode(pa.array(marked, pa.large_string()))
        return [row.tolist() for row in np.split(ids, np.cumsum(lengths)[:-1])]


def _parted(whole: list[int], start: list[int]) -> tuple[list[int], list[int]]:
    """A token that spans the join, as a space and the first word do, is the answer's."""
    shared = len(start)
    while whole[:shared] != start[:shared]:
        shared -= 1
    return whole[:shared], whole[shared:]


def _flat(rows: list[list[int]]) -> Encoded:
    return np.fromiter(chain.from_iterable(rows), np.uint32), np.array(list(map(len, rows)))
