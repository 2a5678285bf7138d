"""Odd text, and a comparison of a shortcut with the tokenizer's own library on every row of it."""

import random

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models, trainers

from seqdm.tokenizer.encoders.encoder import hidden_name
from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from tests.support import WORDS, make_module, prepared

ODD = [
    *" \t\n\v\f\r\x00\x04\x1c\x7f\x85\xa0\xad\xb4\xa8\u0301\u0600\u1680\u180e\u2009\u200b\u200d",
    *"\u2028\u202f\u3000\ufe0f\ufeff\ufffd\U0001f1e9\U000e0001",
    *"▁.'`/-1²½٣Ⅷ①İΣßﬁ…日本ｶﾞ가ᄀ\u1161हिำ🙂",
    *("  ", "'s", "'ll", "'LL", "''", "2024", "</s>", "<mask>", "<unk>", "<0xFF>", "<new>"),
    *(">>fr<<", "PPP", "ooooo", "x" * 70, hidden_name(1)),
]


def odd_lines(count, odd_share=0.15):
    draw = random.Random(0)

    def word():
        parts = draw.choices(WORDS, k=draw.randint(0, 2))
        while not parts or draw.random() < odd_share:
            parts.insert(draw.randint(0, len(parts)), draw.choice(ODD))
        return "".join(parts)

    return ["", " ", *(" ".join(word() for _ in range(draw.randint(1, 5))) for _ in range(count))]


def lines_to_train_on(count):
    """Odd lines that a file can hold, and from which no control token's name is learned."""
    return [line for line in odd_lines(count) if "\n" not in line and hidden_name(1) not in line]


def every_character():
    """The planes that hold characters, without the private ones, with old and new ones mixed."""
    points = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    random.Random(0).shuffle(points)
    return list(map(chr, points))


def shortcut_of(encoder, kind):
    return next((one for one in encoder.shortcuts() if isinstance(one, kind)), None)


def check_exact(encoder, kind, lines, least_share):
    """Without the spot checks, which would hide a fault by giving way."""
    shortcut, texts = shortcut_of(encoder, kind), pa.array(lines, pa.large_string())
    for some in (texts, texts[-2000:]):  # the second time from its memory, and from a slice
        ids, left = shortcut.encode(some)
        taken = np.setdiff1d(np.arange(len(some)), left)
        assert len(taken) / len(some) >= least_share
        asked = some.take(taken).to_pylist()
        compared = zip(asked, ids.take(taken).tolist(), encoder.encode_list(asked), strict=True)
        wrong = [line for line, ours, theirs in compared if ours != theirs]
        assert not wrong, f"{len(wrong)} rows, such as {sorted(wrong, key=len)[:20]!a}"


def encoder_of(**tokenization):
    options = {"tokenization": {"decoder_start_id": 0, **tokenization}}
    return prepared(make_module(None, **options)).vocabulary.encoder("source")


def trained(splitter, normalizer=None, added=(), **model):
    """A small BPE tokenizer with these steps."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", **model))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>", "</s>"])
    tokenizer.train_from_iterator(lines_to_train_on(1000), trainer)
    tokenizer.add_tokens(list(added))
    return JsonEncoder(tokenizer.to_str())
