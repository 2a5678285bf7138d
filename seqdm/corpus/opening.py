"""Open a split's texts, so that a language's text which several directions use is opened once.

Such a direction's Text has `parts`, which tell where each of its sides comes from.
"""

import contextlib
import glob
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from seqdm.cache.notes import Notes
from seqdm.corpus import stated_direction
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.digests import open_text
from seqdm.corpus.formats.tables import table_suffix
from seqdm.corpus.languages import code_of
from seqdm.corpus.locating import locate
from seqdm.corpus.options import SIDES
from seqdm.corpus.split_corpus import OneSide, SplitCorpus
from seqdm.corpus.text import Text, TextPart
from seqdm.errors import MissingInputError
from seqdm.hashing import digest_value

_OTHER_SIDE = dict(zip(SIDES, reversed(SIDES), strict=True))
_READING = ("header", "delimiter", "quoting", "bad_rows", "inline_codes", "max_line_bytes")


def open_texts(corpora: list[SplitCorpus], notes: Notes) -> list[Text]:
    keys = [_language_keys(corpus) for corpus in corpora]
    uses = Counter(chain.from_iterable({tuple(one.values()) for one in keys}))
    languages, texts = _Languages(notes), list[Text]()
    for corpus, own in zip(corpora, keys, strict=True):
        with corpus.naming_direction():
            if corpus.is_reverse:
                texts.append(reverse_of(texts[-1], corpus))
            elif not any(uses[key] > 1 for key in own.values()):
                texts.append(open_text(corpus, notes))
            elif _is_read_by_language(corpus):
                texts.append(_of_two_languages(corpus, languages.parts(corpus, own)))
            else:
                texts.append(languages.with_shared_sides(open_text(corpus, notes), own))
    return texts


def origins_of(text: Text) -> dict[str, TextPart]:
    """For each side, the text that was opened for it, and the side that it is there."""
    if text.is_shared:
        return text.parts
    return {side: TextPart(text, side) for side in text.corpus.langs}


def distinct_origins(texts: Iterable[Text]) -> list[Text]:
    parts = (part for text in texts for part in origins_of(text).values())
    return list({id(part.text): part.text for part in parts}.values())


def _language_keys(corpus: SplitCorpus) -> dict[str, Any]:
    """What decides each side's text, or nothing if the sides cannot be read apart."""
    has_more = corpus.named or corpus.has_documents or corpus.messages
    if len(corpus.langs) < 2 or has_more or corpus.is_reverse:
        return {}
    if corpus.data is None and corpus.source == corpus.target:  # that is one table
        return {}
    data = corpus.data if isinstance(corpus.data, str | None) else id(corpus.data)
    options = data, *(getattr(corpus, name) for name in _READING)
    return {
        side: (
            lang,
            getattr(corpus, side),
            getattr(corpus, f"{side}_column"),
            corpus.encoding_of(side),
            *options,
        )
        for side, lang in corpus.langs.items()
    }


def _is_read_by_language(corpus: SplitCorpus) -> bool:
    """Whether its sides are sure to be what their languages have alone, before it is looked at."""
    if corpus.data is None:
        return corpus.declared
    # In a table `en` may be the column both of en-US and of en-GB, which only their pair can see.
    source, target = map(code_of, corpus.langs.values())
    return corpus.by_language and (source is None or source != target)


class _Languages:
    """The languages' texts that are open. Each is read as a target, whichever side it stands on."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._texts = notes, dict[Any, Text]()

    def parts(self, corpus: SplitCorpus, keys: dict[str, Any]) -> dict[str, TextPart]:
        for side, key in keys.items():
            if key not in self._texts:
                self._texts[key] = open_text(_one_language(corpus, side), self._notes)
        return {side: TextPart(self._texts[key], "target") for side, key in keys.items()}

    def with_shared_sides(self, text: Text, keys: dict[str, Any]) -> Text:
        """A text that is opened whole keeps its digest, and shares sides that are whole lines."""
        patterns = filter(None, (text.corpus.source, text.corpus.target))
        is_lines = text.form == list(SIDES) or not text.readers
        if is_lines and not any(map(table_suffix, patterns)):
            with contextlib.suppress(MissingInputError):
                return replace(text, parts=self.parts(text.corpus, keys))
        return text


def _one_language(corpus: SplitCorpus, side: str) -> OneSide:
    return corpus.one_side(
        "target",
        target=getattr(corpus, side),
        target_lang=corpus.langs[side],
        target_column=getattr(corpus, f"{side}_column"),
        encoding=corpus.encoding_of(side),
        **dict.fromkeys(("source", "source_lang", "source_column")),
    )


def _of_two_languages(corpus: SplitCorpus, parts: dict[str, TextPart]) -> Text:
    """A direction's text, for which no file need be looked at until its pairs are read."""
    source, target = (part.text for part in parts.values())
    is_at_hand = bool(source.readers and target.readers)
    patterns = (one for one in (corpus.data, corpus.source, corpus.target) if isinstance(one, str))
    if is_at_hand and any(map(glob.has_magic, patterns)):
        locate(corpus)  # which checks that the two languages' files pair up
    names, files = source.names, source.files
    if names != target.names:
        names = [" | ".join(both) for both in zip(source.names, target.names, strict=True)]
        files = [*chain(*zip(source.files, target.files, strict=False))]
    return Text(
        corpus,
        names,
        [partial(_read_whole, corpus, at) for at in range(len(names)) if is_at_hand],
        files,
        table=source.table,
        digest=digest_value([source.digest, target.digest]),
        stamps=source.stamps | target.stamps,
        parts=parts,
    )


def _read_whole(corpus: SplitCorpus, reader: int) -> Iterator[Chunk]:
    return locate(corpus).readers[reader]()


def reverse_of(text: Text, corpus: SplitCorpus) -> Text:
    def read(reader: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
        for chunk in reader():
            stated_direction.check_rows(chunk, text.corpus)
            yield chunk.renamed(_on_other_side)

    return replace(
        text,
        corpus=corpus,
        readers=[partial(read, reader) for reader in text.readers],
        digest=digest_value([text.digest, "reversed"]),
        parts={side: origins_of(text)[other] for side, other in _OTHER_SIDE.items()},
    )


def _on_other_side(key: str) -> str:
    """A side takes its factors along. The prompt's columns and the extra ones stay."""
    side, dot, rest = key.partition(".")
    return _OTHER_SIDE[side] + dot + rest if not rest or rest.isdigit() else key
