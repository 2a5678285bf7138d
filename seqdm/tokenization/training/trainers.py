"""Train a tokenizer on the training corpora."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from seqdm.corpus.chunk import Chunk
from seqdm.corpus.options import SIDES
from seqdm.corpus.prompts import with_text
from seqdm.corpus.split_corpus import SplitCorpus
from seqdm.errors import SeqdmError, log
from seqdm.tokenization.assembly import add_framing, assemble, lookup_tokenizer
from seqdm.tokenization.encoders.splitting import word_splitter
from seqdm.tokenization.marks import NOTABLE_SHARE, share_of_marks
from seqdm.tokenization.options import Tokenization
from seqdm.tokenization.training.counting import rank_characters, rank_words
from seqdm.tokenization.training.sample import sample_pairs, thinned, unspaced_bytes
from seqdm.tokenization.vocabulary import Vocabulary, find_roles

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
    readings: Sequence[Reading], corpora: Sequence[SplitCorpus], options: Tokenization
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


def _prompt_tokens(corpora: Sequence[SplitCorpus], options: Tokenization) -> list[str]:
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
