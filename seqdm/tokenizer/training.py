"""Train a tokenizer on the training corpora."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from seqdm.characters import SYLLABIC, UNSPACED_ALPHABETS
from seqdm.corpus.chunk import Chunk
from seqdm.errors import SeqdmError, log
from seqdm.hashing import scramble
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Tokenization
from seqdm.options.prompts import with_text
from seqdm.options.spec import CorpusSpec
from seqdm.tokenizer.assembly import add_framing, assemble, lookup_tokenizer
from seqdm.tokenizer.encoders.splitting import word_splitter
from seqdm.tokenizer.vocabulary import Vocabulary, find_roles

_DEFAULT_SPECIALS = ["<bos>", "<eos>", "<pad>"]
_CHAR_SPECIALS = ["[BOS]", "[EOS]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
# Without spaces nearly every run is a new word, and training needs about 100 bytes for each byte
# of those. So this share of `sample_bytes`, or of its default if that is more, may be unspaced.
_UNSPACED_SHARE = 0.08


class Reading(NamedTuple):
    """A text to train on, and for each of its sides the sides of training that it stands on."""

    chunks: Callable[[], Iterator[Chunk]]
    uses: dict[str, set[str]]


def train_vocabulary(
    readings: Sequence[Reading], corpora: Sequence[CorpusSpec], options: Tokenization
) -> Vocabulary:
    tags = sorted({tag for corpus in corpora for tag in corpus.all_tags.values()})
    marks = [mark for corpus in corpora for mark in corpus.marks]
    specials, roles = _special_tokens(options, [*tags, *marks])
    on_bytes = options.kind in ("bpe", "unigram")
    least = len(specials) + (256 if on_bytes else 1)
    if options.vocab_size < least:
        raise SeqdmError(
            f"Tokenization(vocab_size={options.vocab_size}) is too small for {len(specials)} "
            f"special tokens and {'all 256 bytes' if on_bytes else 'any text'}. "
            f"Set it to at least {least}."
        )
    sides = [side for side in SIDES if any(side in corpus.langs for corpus in corpora)]
    groups = {"joint": set(sides)} if options.joint else {side: {side} for side in sides}
    samples = list(_samples(readings, options.sample_bytes)) if on_bytes else []
    tokenizers, any_thinned = {}, False
    for key, group in groups.items():
        wanted = [[side for side, uses in one.uses.items() if uses & group] for one in readings]
        if on_bytes:
            whole = [one[side] for one, own in zip(samples, wanted, strict=True) for side in own]
            sample = _affordable(whole, options)
            any_thinned |= sample is not whole
            tokenizer = _train_subwords(sample, specials, options)
        else:
            columns = _columns(readings, wanted)
            rank = rank_words if options.kind == "word" else rank_characters
            # A prompt's words come first, so that no size limit turns them into unk.
            prompts = _prompt_tokens(corpora, options) if "source" in group else []
            tokens = list(dict.fromkeys([*specials, *prompts, *rank(columns, options)]))
            ids = {token: at for at, token in enumerate(tokens[: options.vocab_size])}
            tokenizer = _normalizing(lookup_tokenizer(ids, roles["unk"], options), options)
        add_framing(tokenizer, specials, roles)
        tokenizers[key] = tokenizer
    return replace(assemble(tokenizers, roles, options), thinned=any_thinned)


def _samples(readings: Sequence[Reading], sample_bytes: int) -> Iterator[pa.Table]:
    """Each side of each text gets an equal share of the bytes."""
    sides = sum(len(one.uses) for one in readings)
    for chunks, uses in readings:
        yield sample_pairs(chunks(), list(uses), sample_bytes * len(uses) // sides)


def _columns(readings: Sequence[Reading], sides: list[list[str]]) -> Iterator[pa.Array]:
    for reading, wanted in zip(readings, sides, strict=True):
        for chunk in reading.chunks() if wanted else ():
            yield from (chunk.columns[side] for side in wanted)


def _affordable(samples: list[pa.ChunkedArray], options: Tokenization) -> list[pa.ChunkedArray]:
    """Thin all samples alike if need be, so that each language keeps its share of the entries."""
    allowed = _UNSPACED_SHARE * max(options.sample_bytes, Tokenization.sample_bytes)
    if (unspaced := sum(map(unspaced_bytes, samples))) <= allowed:
        return samples
    message = "Using %.0f%% of the sample, as its text has few spaces. More sample_bytes use more"
    log.info(message, 100 * allowed / unspaced)
    return [thinned(sample, allowed / unspaced) for sample in samples]


def _special_tokens(options: Tokenization, tags: list[str]) -> tuple[list[str], dict[str, str]]:
    specials = [*(options.special_tokens or []), *(options.special_roles or {}).values()]
    if "eos" not in find_roles(specials, options.special_roles):
        specials = (_CHAR_SPECIALS if options.kind == "char" else _DEFAULT_SPECIALS) + specials
    needs_unk = options.kind in ("word", "char")
    if needs_unk and "unk" not in find_roles(specials, options.special_roles):
        specials.append("<unk>")
    if any(len(tag) < 2 for tag in tags):
        raise SeqdmError("A Corpus(tag=...) needs at least two characters, as in '<2de>'.")
    return list(dict.fromkeys(specials + tags)), find_roles(specials, options.special_roles)


def _normalizing(tokenizer: Tokenizer, options: Tokenization) -> Tokenizer:
    if options.normalize:
        tokenizer.normalizer = getattr(normalizers, options.normalize)()
    return tokenizer


def _batches(columns: Iterable[pa.Array]) -> Iterator[list[str]]:
    for column in columns:
        for start in range(0, len(column), 1000):
            yield column[start : start + 1000].to_pylist()


def _train_subwords(
    samples: list[pa.ChunkedArray], specials: list[str], options: Tokenization
) -> Tokenizer:
    keep_marks = options.keep_marks
    if keep_marks is None and (keep_marks := max(map(share_of_marks, samples)) > NOTABLE_SHARE):
        log.info("Keeping combining marks inside words. keep_marks=False splits words at them")
    settings = {
        "vocab_size": options.vocab_size,
        "special_tokens": specials,
        # Without the full alphabet, bytes unseen in training would silently vanish.
        "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(),
        "show_progress": sys.stderr.isatty(),
    }
    if options.kind == "bpe":
        tokenizer = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(min_frequency=options.min_frequency, **settings)
    else:
        tokenizer, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(**settings)
    _normalizing(tokenizer, options).pre_tokenizer = word_splitter(bool(keep_marks))
    tokenizer.decoder = decoders.ByteLevel()
    columns = (part for sample in samples for part in sample.chunks)
    tokenizer.train_from_iterator(_batches(columns), trainer)
    return tokenizer if options.kind == "bpe" else _settled(tokenizer, len(specials))


def _settled(tokenizer: Tokenizer, specials: int) -> Tokenizer:
    """Remove the run-to-run noise in a unigram model's scores and order, so that nodes agree."""
    config = json.loads(tokenizer.to_str())
    pieces = config["model"]["vocab"]
    # Bytes that training never needed get the lowest score plus steps of 1e-4, in hash order.
    floor = min(score for _, score in pieces) + 257e-4
    learned = [
        [piece, round(floor if len(piece) == 1 and score < floor else score, 4)]
        for piece, score in pieces[specials:]
    ]
    pieces[specials:] = sorted(learned, key=lambda item: (-item[1], item[0]))
    return Tokenizer.from_str(json.dumps(config))


def _prompt_tokens(corpora: Sequence[CorpusSpec], options: Tokenization) -> list[str]:
    prompts = [
        corpus.fill_languages(prompt)
        for corpus in corpora
        for prompt in (options.source_prefix, options.source_suffix or "")
    ]
    prompts += [
        with_text(parts, " ")
        for corpus in corpora
        if corpus.prompt or corpus.system
        for parts in corpus.all_parts
    ]
    if options.kind == "char":
        return list(chain.from_iterable(prompts))
    return [word for prompt in prompts for word in prompt.split(options.delimiter) if word]


# BPE training is quadratic in a word's length, so one huge line could stall it.
_MAX_CHARACTERS = 10_000
# Runs of the scripts that are written without spaces, longer than their words are once segmented.
_UNSPACED = f"[{SYLLABIC}ー]{{6,}}|[{UNSPACED_ALPHABETS}]{{14,}}"
_MEASURED_ROWS = 5000


def sample_pairs(chunks: Iterable[Chunk], sides: list[str], max_bytes: int) -> pa.Table:
    """The pairs with the lowest scrambled numbers that fit, however the corpus is chunked."""
    pieces: list[pa.Table] = []
    threshold, seen, held = np.uint64(2**64 - 1), 0, 0
    for chunk in chunks:
        priority = scramble(np.arange(seen, seen + len(chunk)))
        seen += len(chunk)
        rows = np.flatnonzero(priority <= threshold)
        texts = {side: _clipped(chunk.columns[side].take(rows)) for side in sides}
        size = sum(pc.binary_length(column).to_numpy() + 1 for column in texts.values())
        pieces.append(pa.table({**texts, "priority": priority[rows], "size": size}))
        held += int(np.sum(size))
        if held > 2 * max_bytes:
            pieces, held = [_fitting(pieces, max_bytes)], max_bytes
            threshold = np.uint64(pc.max(pieces[0]["priority"]).as_py())
    return _fitting(pieces, max_bytes).select(sides)


def unspaced_bytes(texts: pa.ChunkedArray) -> float:
    """How many bytes lie in long runs without spaces, estimated from a sample of the texts."""
    some = texts[:: len(texts) // _MEASURED_ROWS + 1]
    searched = beyond_latin(some)
    rest = pc.replace_substring_regex(searched, _UNSPACED, "")
    removed = pc.subtract(pc.binary_length(searched), pc.binary_length(rest))
    return pc.sum(removed, min_count=0).as_py() / len(some) * len(texts)


def thinned(texts: pa.ChunkedArray, share: float) -> pa.ChunkedArray:
    return texts.filter(scramble(np.arange(len(texts)), 1) < share * 2.0**64)


def _clipped(texts: pa.Array) -> pa.Array:
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= _MAX_CHARACTERS:
        return texts
    return pc.utf8_slice_codeunits(texts, 0, _MAX_CHARACTERS)


def _fitting(pieces: list[pa.Table], max_bytes: int) -> pa.Table:
    """The pairs of lowest priority up to the one that passes the limit, in corpus order."""
    table = pa.concat_tables(pieces)
    order = np.argsort(table["priority"].to_numpy())
    count = np.searchsorted(np.cumsum(table["size"].to_numpy()[order]), max_bytes) + 1
    keep = np.zeros(len(table), bool)
    keep[order[:count]] = True
    return table.filter(keep)


# Unicode's White_Space, at which `tokenizers` splits.
_WHITESPACE = r"[\t-\r\x85\pZ]"
_MERGE_FROM = 1 << 20


def rank_words(columns: Iterable[pa.Array], options: Tokenization) -> list[str]:
    counted: list[pa.Table] = []
    for texts in columns:
        words = pc.split_pattern(_normalized(texts, options), options.delimiter or " ").values
        counted.append(pa.Table.from_struct_array(pc.value_counts(words)))
        if sum(map(len, counted[1:])) > max(len(counted[0]), _MERGE_FROM):
            counted = [_summed(pa.concat_tables(counted))]
    table = _summed(pa.concat_tables(counted))
    if not options.delimiter:  # the rarer kinds of space are looked for in distinct words alone
        parts = pc.split_pattern_regex(table["values"].combine_chunks(), _WHITESPACE)
        counts = table["counts"].take(pc.list_parent_indices(parts))
        table = _summed(pa.table({"values": parts.values, "counts": counts}))
    table = table.filter((pc.field("counts") >= options.min_frequency) & (pc.field("values") != ""))
    ranked = table.sort_by([("counts", "descending"), ("values", "ascending")])
    return ranked["values"][: options.vocab_size].to_pylist()


def rank_characters(columns: Iterable[pa.Array], options: Tokenization) -> list[str]:
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for texts in columns:
        text = "".join(_normalized(texts, options).to_pylist())
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), "<u4"))
        counts[: len(found)] += found
    frequent = np.flatnonzero(counts >= options.min_frequency)
    return [chr(point) for point in frequent[np.argsort(-counts[frequent], kind="stable")]]


def _normalized(texts: pa.Array, options: Tokenization) -> pa.Array:
    if not options.normalize:
        return texts
    normalize = getattr(normalizers, options.normalize)().normalize_str
    return pa.array(map(normalize, texts.to_pylist()), pa.large_string())


def _summed(table: pa.Table) -> pa.Table:
    totals = table.group_by("values", use_threads=False).aggregate([("counts", "sum")])
    return pa.table({"values": totals["values"], "counts": totals["counts_sum"]})


# Above this share of the characters, marks are kept. News has 28% in Hindi and 0.6% in Arabic.
NOTABLE_SHARE = 0.01
_ROWS = 5000


def share_of_marks(texts: pa.Array | pa.ChunkedArray) -> float:
    """The share of the characters that are marks after a letter, in a sample of the texts."""
    some = texts[:: len(texts) // _ROWS + 1]
    marks = pc.sum(pc.count_substring_regex(beyond_latin(some), r"\pL\pM")).as_py()
    return marks / pc.sum(pc.utf8_length(some)).as_py() if marks else 0.0


def beyond_latin(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The texts with a character from U+0300 on, where the combining marks begin.

    Arrow takes milliseconds to compile a pattern with Unicode's classes, again for each chunk,
    unless there is no text to search.
    """
    return texts.filter(pc.match_substring_regex(texts, r"[^\x00-\x{2FF}]"))
