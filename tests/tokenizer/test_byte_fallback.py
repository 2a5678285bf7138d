from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from seqdm.tokenizer.encoders.tokenizer_json import JsonEncoder
from tests.support import WORDS, cache_entries, make_module, module_of, random_pairs, rows_of

BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


def saved_bpe(byte_pieces, specials=()):
    tokens = ["<unk>", "<s>", "</s>", *byte_pieces, *sorted(set("▁\t".join(WORDS))), "ka"]
    vocab = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, [("k", "a")], unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *specials, "<sep>"])
    tokenizer.save("given.json")
    return tokenizer


def module_with(pairs):
    return module_of(pairs, tokenization={"pretrained": "given.json", "decoder_start_id": 1})


@pytest.mark.parametrize(
    ("missing", "specials"),
    [(["<0x24>"], []), (["<0x09>"], []), (["<0x82>"], []), ([], BYTE_PIECES)],
    ids=["ascii", "a token of its own", "within a character", "special"],
)
def test_rows_have_the_librarys_ids_whatever_the_byte_pieces(missing, specials):
    tokenizer = saved_bpe([piece for piece in BYTE_PIECES if piece not in missing], specials)
    # Enough text for a quick encoder, with the rare characters in rows that it is not checked on.
    pairs = [(f"{source} {row}", target) for row, (source, target) in enumerate(random_pairs(6000))]
    for row, character in enumerate("$\t€", 1001):
        pairs[row] = (f"ka{character}" + "ka" * 30, pairs[row][1])
    sources = [source[:-1] for source, _, _ in rows_of(module_with(pairs).loader())]
    assert sources == [tokenizer.encode(source).ids for source, _ in pairs]


def test_byte_pieces_that_are_marked_special_are_decoded():
    saved_bpe(BYTE_PIECES, BYTE_PIECES)
    module = module_with([("kan", "5 € <sep>")] * 2 + random_pairs(500))
    labels = rows_of(module.loader())[0][2]
    assert module.decode([labels]) == ["5 € <sep>"]


def test_an_entry_from_an_inexact_encoder_serves_only_without_its_text(monkeypatch, caplog):
    saved_bpe([piece for piece in BYTE_PIECES if piece != "<0x24>"], [])
    options = {
        "tokenization": module_with(random_pairs(20)).hparams["tokenization"],
        "cache_dir": "cache",
    }
    with monkeypatch.context() as patch:
        patch.setattr(JsonEncoder, "has_irregular_byte_pieces", False)
        make_module(**options).prepare_data()
    Path("train.de").rename("away.de")
    Path("train.en").rename("away.en")
    assert rows_of(make_module(**options).loader()) and "may have lost rare" in caplog.text
    assert rows_of(make_module("away", **options).loader()) and len(cache_entries("corpora")) == 2
