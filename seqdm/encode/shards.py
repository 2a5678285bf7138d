"""Encode one chunk into its share of each file. Any process can, as it needs nothing else."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqdm.corpus.chunk import Chunk, is_blank
from seqdm.encode.pairs import Encoded
from seqdm.encode.store import EMPTY, MALFORMED, SPANS
from seqdm.encode.template import Template
from seqdm.encode.wording import Columns
from seqdm.errors import SeqdmError, narrow_down
from seqdm.hashing import hash_texts, scramble
from seqdm.options.prompts import with_text
from seqdm.options.spec import MESSAGES, REJECTED, CorpusSpec, side_of
from seqdm.ragged import bytes_and_offsets
from seqdm.tokenizer.chat import RefusedError
from seqdm.tokenizer.factors import check_factors, encode_factors, factor_keys

Shard = dict[str, np.ndarray]


@dataclass(frozen=True)
class Contents:
    """What a store is to hold of each pair of a corpus."""

    spec: CorpusSpec
    template: Template
    keeps_text: bool

    def __post_init__(self) -> None:
        check_factors(self.template.vocabulary, self.spec)


class Task(NamedTuple):
    chunk: Chunk
    start: int = 0  # its first pair's number in the store
    last: tuple[int, int] = (-1, -1)  # the file and line of the pair before that


def encode_shard(contents: Contents, task: Task) -> Shard:
    chunk, corpus, wording = task.chunk, contents.spec, contents.template.wording
    fields = [*corpus.langs, *corpus.prompt_columns]
    hashes = {side: hash_texts(chunk.columns[side]) for side in corpus.langs}
    if corpus.messages:  # many end alike, so a conversation is told by all its turns
        hashes["source"] = hash_texts(chunk.columns[MESSAGES])
    encoded = _encoded(contents, chunk, hashes)
    shard: Shard = {}
    empty = np.zeros(len(chunk), bool)
    for key, (ids, lengths) in encoded.sides.items():
        empty |= is_blank(chunk.columns[key]) | (lengths == 0)
        size = contents.template.vocabulary.encoder(side_of(key)).size
        shard[f"{key}.ids"], shard[f"{key}.offsets"] = ids.astype(_id_type(size)), lengths
    for side in corpus.langs:
        shard |= {f"{side}.hashes": hashes[side]} | _factors(contents, chunk, side)
    if encoded.spans is not None:
        shard[f"{SPANS}.ids"], shard[f"{SPANS}.offsets"] = encoded.spans
    if wording.max_tokens:
        shard["truncated"] = encoded.truncated.astype(np.uint8)
    if wording.continued:
        shard["apart"] = encoded.apart.astype(np.uint8)
    if telling := [*corpus.prompt_columns, *corpus.rejected_column]:
        shard["columns.hashes"] = _column_hashes(chunk, telling)
    texts = [*fields, *corpus.further_references] if contents.keeps_text else []
    texts += [*corpus.rejected_column, *corpus.lines_columns]
    for key in texts:
        shard[f"{key}.text"], offsets = bytes_and_offsets(chunk.columns[key])
        shard[f"{key}.text_ends"] = np.diff(offsets)
    if corpus.extras:
        columns = [_numbers(chunk, key, name, empty) for key, name in corpus.extras.items()]
        shard["extras"] = np.stack(columns, axis=1)
    if corpus.documents and chunk.documents is not None:
        shard["documents"] = chunk.documents
    if chunk.row_ids is not None:
        shard["row_ids"] = chunk.row_ids
    if chunk.lost_codes is not None:
        shard["lost_codes"] = np.minimum(chunk.lost_codes, 255).astype(np.uint8)
    shard["flags"] = np.where(empty, EMPTY, 0).astype(np.uint8)
    if chunk.malformed is not None:
        shard["flags"][chunk.malformed] = MALFORMED
    return shard | {"places": _places(*task)}


def _encoded(contents: Contents, chunk: Chunk, hashes: dict[str, np.ndarray]) -> Encoded:
    """The ids of each side, and of any worse translation."""
    corpus, template = contents.spec, contents.template
    keys = [*corpus.langs, *corpus.prompt_columns, *([MESSAGES] if corpus.messages else [])]
    columns = {key: chunk.columns[key] for key in keys}
    if "source" in hashes:
        columns |= template.choices(hashes["source"])
    encoded = _encode_or_locate(template, columns, chunk)
    if not corpus.rejected:
        return encoded
    worse = _encode_or_locate(template, columns | {"target": chunk.columns[REJECTED]}, chunk)
    sides = encoded.sides | {REJECTED: worse.sides["target"]}
    return Encoded(sides, encoded.truncated | worse.truncated, encoded.apart | worse.apart)


def _encode_or_locate(template: Template, columns: Columns, chunk: Chunk) -> Encoded:
    """Encode the columns. If the chat template refuses a pair, the error names its line."""

    def encode(rows: slice) -> Encoded:
        return template.encode({key: column[rows] for key, column in columns.items()})

    try:
        return template.encode(columns)
    except RefusedError as error:
        rows, cause = narrow_down(encode, len(chunk), error)
        raise SeqdmError(f"{chunk.place(rows.start)}: {cause}") from None


def _factors(contents: Contents, chunk: Chunk, side: str) -> Shard:
    vocabulary = contents.template.vocabulary
    if not (keys := factor_keys(vocabulary, side)):
        return {}
    # Factors go with no prompt, so any literal text is a prefix.
    prefix = with_text(contents.template.wording.parts(side), "")
    marked = vocabulary.encoder(side).with_control_tokens(prefix)
    labels = encode_factors(chunk, side, marked, vocabulary, contents.spec)
    size = max(len(vocabulary.factors[key]) for key in keys)
    return {f"{side}.factors": labels.astype(_id_type(size))}


def _column_hashes(chunk: Chunk, keys: list[str]) -> np.ndarray:
    """One hash for each pair, of its prompt's columns and any worse translation."""
    hashes = np.zeros(len(chunk), np.uint64)
    for key in keys:
        hashes = scramble(hashes) ^ hash_texts(chunk.columns[key])
    return hashes


def _numbers(chunk: Chunk, key: str, name: str, empty: np.ndarray) -> np.ndarray:
    """An extra column's values. Only an empty pair may lack one."""
    values = np.zeros(len(chunk))
    for row, cell in enumerate(chunk.columns[key].to_pylist()):
        try:
            values[row] = 0 if empty[row] and not cell else float(cell)
        except ValueError:
            raise SeqdmError(
                f"{chunk.place(row)}: the extra column {name!r} holds {cell!r:.60}. Make it a "
                "number, with a point for decimals."
            ) from None
    return values


def _id_type(size: int) -> type:
    return np.uint16 if size <= 1 << 16 else np.uint32


def _places(chunk: Chunk, start: int, last: tuple[int, int]) -> np.ndarray:
    """The pair, file and line wherever a pair's line does not follow on from the one before."""
    previous = last[1] if last[0] == chunk.file else -1
    jumps = np.flatnonzero(np.diff(chunk.lines, prepend=previous) != 1)
    columns = [start + jumps, np.full(len(jumps), chunk.file), chunk.lines[jumps]]
    return np.stack(columns, axis=1).astype(np.int64)
