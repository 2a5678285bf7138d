"""Denoising hides whole characters, where a tokenizer spells one with several tokens."""

import random
from pathlib import Path

import pytest

from seqdm import Corpus, TranslationDataModule
from tests.support import rows_of, train_pieces

LETTERS = "ሰላምለዓገርสวัดีครบü🙂ab "


def module(kind, tokenization, **arguments):
    draw = random.Random(0)
    lines = ["ም" + "".join(draw.choices(LETTERS, k=length)) + "ም" for length in range(80)]
    lines += ["ส" * length for length in range(1, 9)] + ["ab ba ab ba"]
    Path("text.am").write_text("\n".join(lines), "utf-8")
    train_pieces("bytes.model", ["ab ba abba"] * 9, 264, byte_fallback=True)
    corpus = Corpus("text.am", lang="am", denoise=kind)
    return TranslationDataModule(train=corpus, tokenization=tokenization, **arguments)


@pytest.mark.parametrize(
    ("kind", "tokenization"),
    [
        ("bart", {"vocab_size": 275}),
        ("t5", {"vocab_size": 375}),
        ("bart", {"pretrained": "bytes.model", "add_tokens": ["<mask>"]}),
    ],
)
def test_no_character_is_cut_and_the_planned_lengths_hold(kind, tokenization):
    dm = module(kind, tokenization)
    [planned], epochs = dm.report()["splits"]["train"], []
    for epoch in range(3):
        loader = dm.loader()
        loader.set_epoch(epoch)
        epochs.append(rows := rows_of(loader))
        sources, labels = [row[0] for row in rows], [row[2] for row in rows]
        assert "\ufffd" not in "".join(dm.decode(sources) + dm.decode(labels))
        assert sum(map(len, sources)) == planned["source"]["tokens"]
        assert sum(map(len, labels)) == planned["target"]["tokens"]
    assert sum(first != second for first, second in zip(*epochs[:2], strict=True)) > 60


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_truncated_texts_still_fit(kind):
    dm = module(kind, {"vocab_size": 375}, filters={"max_length": 30, "truncate": True})
    rows = rows_of(dm.loader())
    assert len(rows) == 89 and max(len(side) for row in rows for side in row) <= 30
