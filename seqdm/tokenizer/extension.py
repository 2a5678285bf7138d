"""Extend a pretrained BPE or unigram tokenizer with entries that are learned from new text.

Characters without an id come first. The other entries join neighbouring tokens, as BPE training
would if it went on from the old segmentation. They are learned only from the texts that the
tokenizer covers poorly, so that the languages which it knows keep their ids.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic_core import from_json, to_json
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from seqdm.errors import SeqdmError, log
from seqdm.options.corpus import SIDES
from seqdm.options.groups import Tokenization
from seqdm.tokenizer.encoders.encoder import HIDDEN_START, Encoder
from seqdm.tokenizer.encoders.gigatoken import BYTE_PIECES
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from seqdm.tokenizer.training import Reading, affordable_share, sample_readings, thin
from seqdm.tokenizer.vocabulary import Vocabulary

Pieces = tuple[str, ...]  # a word as tokens

# A text is poorly covered if entries for its commonest pairs would save this share of its tokens.
_COMMONEST_PAIRS, _POOR_FROM_SAVING = 100, 0.15
_MEASURED_ROWS = 2000
# A unigram piece must be this many times as common in the new text as in the well-covered text.
_MIN_CONTRAST = 100
# Llama's tokenizers do not split a text into words, and yet no entry should span two.
_WORD = re.compile("▁*[^▁]+|▁+")
# In training, each token is one character from here on. None of those is a space.
_FIRST_SYMBOL = 0x10000


class _Text(NamedTuple):
    """The sample of one column, and what is measured on some of its rows."""

    rows: pa.ChunkedArray
    words: Counter[str]
    saving: float


def extend_vocabulary(
    vocabulary: Vocabulary, readings: Sequence[Reading], options: Tokenization
) -> Vocabulary:
    """Return the vocabulary with up to `options.extend` more entries in each of its tokenizers."""
    assert options.extend is not None
    sides = {key: set(SIDES) if key == "joint" else {key} for key in vocabulary.tokenizers}
    encoders = {key: _extendable(vocabulary.encoder(min(sides[key]))) for key in sides}
    tables = sample_readings(readings, options.sample_bytes)
    texts = {
        key: [
            _measure(encoder, table[column])
            for table, reading in zip(tables, readings, strict=True)
            for column in reading.columns_for(sides[key])
        ]
        for key, encoder in encoders.items()
    }
    # Where no text is covered poorly, as in a known script, the worst of them are learned from.
    best_saving = max(text.saving for key in texts for text in texts[key])
    poor_from = min(_POOR_FROM_SAVING, 0.75 * best_saving)

    stored, sizes = dict(vocabulary.tokenizers), dict(vocabulary.sizes)
    for key, encoder in encoders.items():
        samples = [text.rows for text in texts[key] if text.saving >= poor_from]
        if (share := affordable_share(samples, options)) < 1:
            samples = thin(samples, share)
        words = sum((_count_words(encoder, rows) for rows in samples), Counter[str]())
        covered = [text.words for text in texts[key] if text.saving < poor_from]
        model = _extended_model(encoder, sizes[key], words, sum(covered, Counter()), options.extend)
        added = len(model["vocab"]) - sizes[key]
        log.info("The %s vocabulary has %d new entries, from id %d on", key, added, sizes[key])
        if added:
            stored[key] = to_json(encoder.config | {"model": model}).decode()
            sizes[key] += added
    return replace(vocabulary, tokenizers=stored, sizes=sizes)


def _extendable(encoder: Encoder) -> JsonEncoder:
    """Return the encoder if its kind can be extended, and else refuse it by name."""
    if not isinstance(encoder, JsonEncoder):
        kind = "a SentencePiece model, as Marian's and M2M100's are"
    elif (model := encoder.config["model"])["type"] not in ("BPE", "Unigram"):
        kind = "a word vocabulary" if encoder.whole_words else f"a {model['type']} model"
    elif model["type"] == "BPE" and not model["merges"]:
        kind = "a character vocabulary, or one of bytes as ByT5's is"
    elif model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        kind = "a BPE with a continuing_subword_prefix or an end_of_word_suffix"
    else:
        return encoder
    raise SeqdmError(
        "Tokenization(extend=...) needs a BPE or unigram tokenizer.json, and the pretrained "
        f"tokenizer is {kind}. Remove `extend`, or start from another tokenizer."
    )


# Which texts need new entries


def _measure(encoder: JsonEncoder, rows: pa.ChunkedArray) -> _Text:
    """Estimate the share of a text's tokens that a few new entries would save or make known."""
    words = _count_words(encoder, rows[:: len(rows) // _MEASURED_ROWS + 1])
    pairs, tokens = Counter[Pieces](), 0
    for pieces, count in _segment(encoder, encoder.literal.model, words).items():
        tokens += count * len(pieces)
        for pair in pairwise(pieces):
            pairs[pair] += count
    # A pair's first occurrence does not count, or every short text would seem poorly covered.
    saved = sum(count - 1 for _, count in pairs.most_common(_COMMONEST_PAIRS))
    unknown = _unknown_characters(encoder, words).total()
    return _Text(rows, words, (saved + unknown) / max(tokens + unknown, 1))


def _count_words(encoder: JsonEncoder, rows: pa.ChunkedArray) -> Counter[str]:
    """Count the words as the tokenizer's model is given them: normalized, and perhaps as bytes."""
    normalizer, splitter = encoder.literal.normalizer, encoder.literal.pre_tokenizer
    words = Counter[str]()
    for row in rows.to_pylist():
        text = normalizer.normalize_str(row) if normalizer else row
        parts = [part for part, _ in splitter.pre_tokenize_str(text)] if splitter else [text]
        words.update(word for part in parts for word in _WORD.findall(part))
    return words


def _unknown_characters(encoder: JsonEncoder, words: Counter[str]) -> Counter[str]:
    characters = Counter[str]()
    for word, count in words.items():
        for character in word:
            if character not in encoder.ids:
                characters[character] += count
    return characters


def _segment(encoder: JsonEncoder, model: models.Model, words: Counter[str]) -> Counter[Pieces]:
    """Count the words' runs of tokens. Unk and fallback bytes join nothing, so they end a run."""
    unk_id = encoder.config["model"].get("unk_id")
    barriers = {unk_id, *encoder.added.values(), *map(encoder.token_id, BYTE_PIECES)}
    runs = Counter[Pieces]()
    for word, count in words.items():
        for is_barrier, tokens in groupby(model.tokenize(word), lambda token: token.id in barriers):
            if not is_barrier:
                runs[tuple(token.value for token in tokens)] += count
    return runs


# The new entries


def _extended_model(
    encoder: JsonEncoder, size: int, words: Counter[str], covered: Counter[str], limit: int
) -> dict[str, Any]:
    """Return the "model" of the tokenizer.json, with up to `limit` entries from id `size` on.

    `words` are those of the poorly covered texts, and `covered` those of the others.
    """
    unknown = _unknown_characters(encoder, words + covered)
    characters = sorted(unknown, key=lambda character: (-unknown[character], character))[:limit]
    model = _with_entries(_with_every_id(encoder, size), characters)
    # Names, numbers and punctuation that the well-covered texts have too are left as they are.
    runs = _segment(encoder, _loaded(model), words - covered)
    merges = _learn_merges(runs, encoder, limit - len(characters))
    pieces = ["".join(pair) for pair in merges]
    if model["type"] == "BPE":
        return _with_entries(model, pieces) | {"merges": [*model["merges"], *merges]}

    # A piece's score is the logarithm of its share of the tokens, as an old piece's is. Higher
    # scores can win against any old segmentation, so pieces that the other texts use are dropped.
    shares = _token_shares(encoder, _with_entries(model, pieces), words)
    scored = _with_entries(_with_every_id(encoder, size), characters + pieces, shares)
    elsewhere = _token_shares(encoder, scored, covered)
    kept = [
        piece for piece in pieces if shares.get(piece, 0) >= _MIN_CONTRAST * elsewhere.get(piece, 0)
    ]
    return _with_entries(_with_every_id(encoder, size), characters + kept, shares)


def _learn_merges(runs: Counter[Pieces], encoder: JsonEncoder, limit: int) -> list[list[str]]:
    """Return up to `limit` merges, best first. Each makes a token that the encoder lacks."""
    tokens = sorted({token for run in runs for token in run})
    symbols = {token: chr(point) for point, token in enumerate(tokens, _FIRST_SYMBOL)}

    def texts() -> Iterator[str]:
        for run, count in runs.items():
            yield f"{''.join(symbols[token] for token in run)} " * count

    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    # Some merges are passed over below, so more are learned than can be kept.
    size = len(tokens) + 2 * min(limit, sum(map(len, runs)))
    learner.train_from_iterator(
        texts(), trainers.BpeTrainer(vocab_size=size, min_frequency=2, show_progress=False)
    )

    merges: list[list[str]] = []
    spellings, usable = dict(enumerate(tokens, _FIRST_SYMBOL)), set(tokens)
    for pair in from_json(learner.to_str())["model"]["merges"]:
        left, right = (part.translate(spellings) for part in pair)
        is_new = left + right not in usable and left + right not in encoder.ids
        if is_new and left in usable and right in usable:
            merges.append([left, right])
            usable.add(left + right)
    return merges[:limit]


def _token_shares(
    encoder: JsonEncoder, model: dict[str, Any], words: Counter[str]
) -> dict[str, float]:
    counts = Counter[str]()
    for run, count in _segment(encoder, _loaded(model), words).items():
        for token in run:
            counts[token] += count
    total = counts.total()
    return {token: count / total for token, count in counts.items()}


# The "model" of a tokenizer.json


def _with_every_id(encoder: JsonEncoder, size: int) -> dict[str, Any]:
    """Return the model with an entry for each id below `size`.

    `tokenizers` numbers an added token that the model lacks after the model's entries, so new ones
    would move it. An id without a token, as in a padded size, gets one that no text spells.
    """
    model = encoder.config["model"]
    token_of = {token_id: token for token, token_id in encoder.ids.items()}
    tokens = [token_of.get(index, f"{HIDDEN_START}unused-{index}") for index in range(size)]
    if model["type"] == "BPE":
        return model | {"vocab": {token: token_id for token_id, token in enumerate(tokens)}}
    return _with_entries(model, tokens[len(model["vocab"]) :])


def _with_entries(
    model: dict[str, Any], tokens: Iterable[str], shares: dict[str, float] | None = None
) -> dict[str, Any]:
    """Return the model with these tokens appended. `shares` gives unigram pieces their scores."""
    vocab = model["vocab"]
    if model["type"] == "BPE":
        ids = {token: token_id for token_id, token in enumerate(tokens, len(vocab))}
        return model | {"vocab": vocab | ids}
    # No score goes below the lowest one, from which unk's is derived.
    lowest = min(score for _, score in vocab)
    scores = {token: round(math.log(share), 4) for token, share in (shares or {}).items()}
    pieces = [[token, max(scores.get(token, lowest), lowest)] for token in tokens]
    return model | {"vocab": [*vocab, *pieces]}


def _loaded(model: dict[str, Any]) -> models.Model:
    return Tokenizer.from_buffer(to_json({"model": model})).model
