"""Open a split's texts, so that a language's text which several directions use is opened once.

Such a direction's Text has `parts`, which tell where each of its sides comes from."""

import contextlib
import glob
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import xxhash

from seqdm.corpus import stated_direction
from seqdm.corpus.chunk import Chunk
from seqdm.corpus.formats.tables import table_suffix
from seqdm.corpus.locating import is_data_frame, locate
from seqdm.corpus.raw import RawCorpus, RawSide, stamp
from seqdm.errors import MissingInputError, SeqdmError, log
from seqdm.hashing import digest_file, digest_value, hash_texts
from seqdm.options.corpus import SIDES
from seqdm.options.languages import code_of
from seqdm.options.spec import CorpusSpec, OneSide
from seqdm.storage.cache import Memo
from seqdm.storage.keys import named_corpus_key, reading_key

_OTHER_SIDE = dict(zip(SIDES, reversed(SIDES), strict=True))
_READING = ("header", "delimiter", "quoting", "bad_rows", "inline_codes", "max_line_bytes")


def open_corpora(corpora: list[CorpusSpec], memo: Memo) -> list[RawCorpus]:
    keys = [_language_keys(corpus) for corpus in corpora]
    uses = Counter(chain.from_iterable({tuple(one.values()) for one in keys}))
    languages, texts = _Languages(memo), list[RawCorpus]()
    for corpus, own in zip(corpora, keys, strict=True):
        with corpus.naming_direction():
            if corpus.is_reverse:
                texts.append(reverse_of(texts[-1], corpus))
            elif not any(uses[key] > 1 for key in own.values()):
                texts.append(open_corpus(corpus, memo))
            elif _is_read_by_language(corpus):
                texts.append(_of_two_languages(corpus, languages.parts(corpus, own)))
            else:
                texts.append(languages.with_shared_sides(open_corpus(corpus, memo), own))
    return texts


def origins_of(text: RawCorpus) -> dict[str, RawSide]:
    """For each side, the text that was opened for it, and the side that it is there."""
    if text.is_shared:
        return text.parts
    return {side: RawSide(text, side) for side in text.spec.langs}


def distinct_origins(texts: Iterable[RawCorpus]) -> list[RawCorpus]:
    parts = (part for text in texts for part in origins_of(text).values())
    return list({id(part.text): part.text for part in parts}.values())


def _language_keys(corpus: CorpusSpec) -> dict[str, Any]:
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


def _is_read_by_language(corpus: CorpusSpec) -> bool:
    """Whether its sides are sure to be what their languages have alone, before it is looked at."""
    if corpus.data is None:
        return corpus.declared
    # In a table `en` may be the column both of en-US and of en-GB, which only their pair can see.
    source, target = map(code_of, corpus.langs.values())
    return corpus.by_language and (source is None or source != target)


class _Languages:
    """The languages' texts that are open. Each is read as a target, whichever side it stands on."""

    def __init__(self, memo: Memo) -> None:
        self._notes, self._texts = memo, dict[Any, RawCorpus]()

    def parts(self, corpus: CorpusSpec, keys: dict[str, Any]) -> dict[str, RawSide]:
        for side, key in keys.items():
            if key not in self._texts:
                self._texts[key] = open_corpus(_one_language(corpus, side), self._notes)
        return {side: RawSide(self._texts[key], "target") for side, key in keys.items()}

    def with_shared_sides(self, text: RawCorpus, keys: dict[str, Any]) -> RawCorpus:
        """A text that is opened whole keeps its digest, and shares sides that are whole lines."""
        patterns = filter(None, (text.spec.source, text.spec.target))
        is_lines = text.form == list(SIDES) or not text.readers
        if is_lines and not any(map(table_suffix, patterns)):
            with contextlib.suppress(MissingInputError):
                return replace(text, parts=self.parts(text.spec, keys))
        return text


def _one_language(corpus: CorpusSpec, side: str) -> OneSide:
    return corpus.one_side(
        "target",
        target=getattr(corpus, side),
        target_lang=corpus.langs[side],
        target_column=getattr(corpus, f"{side}_column"),
        encoding=corpus.encoding_of(side),
        **dict.fromkeys(("source", "source_lang", "source_column")),
    )


def _of_two_languages(corpus: CorpusSpec, parts: dict[str, RawSide]) -> RawCorpus:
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
    return RawCorpus(
        corpus,
        names,
        [partial(_read_whole, corpus, at) for at in range(len(names)) if is_at_hand],
        files,
        table=source.table,
        digest=digest_value([source.digest, target.digest]),
        stamps=source.stamps | target.stamps,
        parts=parts,
    )


def _read_whole(corpus: CorpusSpec, reader: int) -> Iterator[Chunk]:
    return locate(corpus).readers[reader]()


def reverse_of(text: RawCorpus, corpus: CorpusSpec) -> RawCorpus:
    def read(reader: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
        for chunk in reader():
            stated_direction.check_rows(chunk, text.spec)
            yield chunk.renamed(_on_other_side)

    return replace(
        text,
        spec=corpus,
        readers=[partial(read, reader) for reader in text.readers],
        digest=digest_value([text.digest, "reversed"]),
        parts={side: origins_of(text)[other] for side, other in _OTHER_SIDE.items()},
    )


def _on_other_side(key: str) -> str:
    """A side takes its factors along. The prompt's columns and the extra ones stay."""
    side, dot, rest = key.partition(".")
    return _OTHER_SIDE[side] + dot + rest if not rest or rest.isdigit() else key


def open_corpus(corpus: CorpusSpec, memo: Memo) -> RawCorpus:
    note = named_corpus_key(corpus)
    try:
        text = locate(corpus)
    except MissingInputError:
        known = memo.recall(note) if memo.stand_in else None
        if known is None:
            raise
        log.warning("%s is absent: using the data prepared from it", known["names"][0])
        return RawCorpus(corpus, known["names"], readers=[], digest=known["digest"])

    stamps = {path: _settled_stamp(path) for path in text.files + text.backing}
    if text.files:
        content = [
            memo.digest(["file", str(path.resolve())], stamps[path], partial(_digest_file, path))
            for path in text.files
        ]
    elif text.backing:
        key = ["dataset", text.version, list(map(str, stamps)), reading_key(corpus), corpus.named]
        content = [memo.digest(key, list(stamps.values()), partial(_digest_chunks, text))]
    else:
        content = [_digest_chunks(text)]
    digest = digest_value([content, text.form, reading_key(corpus)])
    if isinstance(corpus.data, str | None):
        memo.remember(note, {"digest": digest, "names": text.names})
    return replace(text, digest=digest, stamps=stamps)


def has_changed(text: RawCorpus, memo: Memo) -> bool:
    """Whether its corpus holds other text now, or can no longer be opened."""
    data = text.spec.data
    is_path = data is None or (isinstance(data, str) and "://" not in data)
    # Arrow's tables and the hub's downloads stay as they are.
    if not (is_path or is_data_frame(data)):
        return False
    try:
        return open_corpus(text.spec, memo).digest != (text.digest_when_opened or text.digest)
    except SeqdmError:
        return True


def _digest_file(path: Path) -> str:
    try:
        return digest_file(path)
    except OSError as error:
        raise SeqdmError(f"Cannot read {path}: {error}. Check its permissions.") from None


def _digest_chunks(text: RawCorpus) -> str:
    digests: dict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
    for chunk in text.as_read():
        for key, texts in chunk.columns.items():
            digests[key].update(hash_texts(texts).data)
    return digest_value({key: digest.hexdigest() for key, digest in digests.items()})


def _settled_stamp(path: Path) -> list[int]:
    """Wait out the file system's clock tick, within which a further write would leave no trace."""
    changed = stamp(path)[2]
    tick = 2.0 if changed % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, changed / 1e9 + tick - time.time())))
    return stamp(path)
