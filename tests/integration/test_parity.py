"""Ids, labels and decoder inputs are those of each family's own library."""

import gzip
import warnings
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from lightning.pytorch import Trainer

from seqdm import Corpus, SeqdmError, TranslationDataModule
from tests.extras import transformers
from tests.harness import QUIET, Model
from tests.integration.families import CODES, FAMILIES, build
from tests.support import SMOL, make_module, prepared, rows_of, train_pieces

PROMPT = "Translate {source_language} to {target_language}: {source}"
WIDE = {"filters": {"max_length": 4000}}
pytestmark = [
    pytest.mark.xdist_group("parity"),
    pytest.mark.filterwarnings("ignore:.*seqdm inspect", "ignore:.*sacremoses"),
]


@pytest.fixture(scope="module")
def news(public_data):
    files = {
        lang: public_data / f"ntrex/news.{lang}" for lang in ("eng", "deu", "jpn", "arb", "hin")
    }
    return {lang: path.read_text("utf-8").split("\n")[:-1] for lang, path in files.items()}


@pytest.fixture(scope="module")
def text(public_data, news):
    """Half of Multi30k's validation set and of ntrex, with a source in each of its scripts."""
    de, en = (
        gzip.decompress((public_data / f"multi30k/val.{lang}.gz").read_bytes())
        .decode()
        .splitlines()
        for lang in ("de", "en")
    )
    others = [line for lang in ("jpn", "arb", "hin") for line in news[lang][:100]]
    sources, targets = de + news["deu"] + others, en + news["eng"] + news["eng"][:100] * 3
    return {"de": sources[::2], "en": targets[::2]}


@pytest.fixture(scope="module")
def made(text, tmp_path_factory):
    built = {}

    def make(family):
        if family not in built:
            work = tmp_path_factory.mktemp(family)
            built[family] = build(family, work, text["de"][:1400], text["en"][:1400])
        return built[family]

    return make


def expected_rows(family, tokenizer, config, text):
    if family == "llama":
        sources, targets = (tokenizer(text[lang])["input_ids"] for lang in ("de", "en"))
        eos = [tokenizer.eos_token_id]
        return [[a + eos, b, b[1:] + eos] for a, b in zip(sources, targets, strict=True)]
    encoded, rows = tokenizer(text["de"], text_target=text["en"]), []
    for source, labels in zip(encoded["input_ids"], encoded["labels"], strict=True):
        given = torch.tensor([labels]), tokenizer.pad_token_id
        if family.startswith("mbart"):
            inputs = transformers.models.mbart.modeling_mbart.shift_tokens_right(*given)
        else:
            inputs = transformers.models.bart.modeling_bart.shift_tokens_right(
                *given, config.decoder_start_token_id
            )
        rows.append([source, inputs[0].tolist(), labels])
    return rows


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("without_stops")
def test_every_way_to_give_a_tokenizer(family, made, text):
    tokenizer, config = made(family)
    tokenizer.save_pretrained("alone")
    tokenizer.save_pretrained("whole")
    config.save_pretrained("whole")
    expected = expected_rows(family, tokenizer, config, text)

    def module(pretrained, step=10, **options):
        options |= {"language_codes": CODES[family]} if family in CODES else {}
        val = pa.table({lang: lines[::step] for lang, lines in text.items()})
        return make_module(None, val=val, tokenization={"pretrained": pretrained, **options})

    for given, step in (("whole", 1), ("alone", 10), (tokenizer, 10)):
        with warnings.catch_warnings(record=True, action="always") as warned:
            rows = rows_of(module(given, step).loader("val"))
        unsure = any("decoder_start_id" in str(item.message) for item in warned)
        assert unsure == (family == "llama" or (family == "bart" and given == "alone"))
        if unsure and family == "bart":
            rows = rows_of(module(given, decoder_start_id=2).loader("val"))
        assert rows == expected[::step]

    ours = module("whole")
    assert ours.decode([labels for _, _, labels in expected[:3]]) == text["en"][:3]
    ours.save_tokenizer("saved")
    assert rows_of(module("saved").loader("val")) == expected[::10]
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    padded = theirs(text["de"][:50], padding=True, padding_side="right")
    assert padded["input_ids"] == ours.collate(text["de"][:50]).source_ids.tolist()


def test_mbart_25_is_known_by_its_model_type(made, text):
    tokenizer, config = made("mbart25")
    tokenizer.save_pretrained("model")
    config.save_pretrained("model")
    Path("model/tokenizer_config.json").unlink()
    some = {lang: lines[:20] for lang, lines in text.items()}
    options = {"pretrained": "model", "language_codes": CODES["mbart25"]}
    module = make_module(None, val=pa.table(some), tokenization=options)
    assert rows_of(module.loader("val")) == expected_rows("mbart25", tokenizer, config, some)
    with pytest.raises(SeqdmError, match="language_codes"):
        make_module(None, val=pa.table(some), tokenization={"pretrained": "model"}).loader("val")


def test_an_object_travels_in_a_checkpoint_and_takes_a_new_tag(made, text):
    tokenizer, _ = made("marian")
    table = pa.table({lang: [">>eng<< " + lines[0], *lines[1:9]] for lang, lines in text.items()})
    options = {"pretrained": tokenizer, "add_tokens": ["<new>"]}
    module = make_module(Corpus(table, tag="<new>"), tokenization=options)
    trainer = Trainer(max_steps=1, **QUIET)
    trainer.fit(Model(vocab_size=module.vocab_size), module)
    trainer.save_checkpoint("saved.ckpt")
    again = TranslationDataModule.load_from_checkpoint("saved.ckpt", weights_only=True)
    source = table["de"][0].as_py()
    ids = [len(tokenizer), *tokenizer(source)["input_ids"]]
    assert again.collate([source], tag="<new>").source_ids.tolist() == [ids]
    assert not {0, len(tokenizer)} & set(again.encode(["a </s> <new>"], side="source")[0])


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("family", ["smol", "llama"])
def test_a_prompted_row_is_the_whole_texts_ids(family, chat, made, text):
    tokenizer = (
        made(family)[0] if family == "llama" else transformers.AutoTokenizer.from_pretrained(SMOL)
    )
    prompt = PROMPT if chat else PROMPT + "\n{target_language}: "
    corpus = Corpus(pa.table(text), prompt=prompt)
    options = {"pretrained": SMOL if family == "smol" else tokenizer, "chat_template": chat}
    module = make_module(
        corpus, predict=corpus, tokenization=options, batching={"layout": "decoder_only"}, **WIDE
    )
    rows, prompts = rows_of(module.loader()), rows_of(module.loader("predict"))
    assert len(rows) == len(text["de"])
    for source, target, (_, row, labels), (start, _, _) in zip(
        *text.values(), rows, prompts, strict=True
    ):
        question = f"Translate German to English: {source}"
        if chat:
            turns = [
                {"role": "user", "content": question},
                {"role": "assistant", "content": target},
            ]
            assert row == tokenizer.apply_chat_template(turns)["input_ids"]
            assert (
                start
                == tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True)["input_ids"]
            )
        else:
            whole = tokenizer(f"{question}\nEnglish: {target}")["input_ids"]
            assert row == [*whole, tokenizer.eos_token_id]
        assert row[: len(start)] == start and row[-len(labels) :] == labels
        assert module.decode([labels])[0].split() == target.split()


@pytest.mark.parametrize("name", ["spiece.model", "sentencepiece.bpe.model", "own"])
@pytest.mark.usefixtures("without_stops")
def test_sentencepiece_ids_are_the_librarys(name, news):
    from huggingface_hub import hf_hub_download
    from sentencepiece import SentencePieceProcessor

    repos = {
        "spiece.model": "google-t5/t5-small",
        "sentencepiece.bpe.model": "FacebookAI/xlm-roberta-base",
    }
    path = hf_hub_download(repos[name], name) if name in repos else "own.model"
    library = (
        SentencePieceProcessor(path)
        if name in repos
        else train_pieces(path, news["eng"], byte_fallback=True)
    )
    lines = [line for lang in news.values() for line in lang]
    options = {"pretrained": path, "decoder_start_id": 0}
    module = make_module(None, val=pa.table({"de": lines, "en": lines}), tokenization=options)
    expected = library.encode(lines)
    assert [source[:-1] for source, _, _ in rows_of(module.loader("val"))] == expected
    assert module.decode(expected[:50]) == [
        library.decode([at for at in row if at != library.unk_id()]) for row in expected[:50]
    ]
    assert prepared(module).vocabulary.target_head == [0]


@pytest.mark.usefixtures("without_stops")
def test_a_sentencepiece_model_with_a_fairseq_dictionary(news):
    library = train_pieces("spm.model", news["eng"])
    pieces = library.encode(news["eng"][:100], out_type=str)
    listed = sorted({piece for row in pieces[:50] for piece in row})
    Path("dict.txt").write_text("".join(f"{piece} 1\n" for piece in listed), "utf-8")
    table = pa.table(dict.fromkeys(("de", "en"), news["eng"][:100]))
    module = make_module(
        None, val=table, tokenization={"pretrained": "spm.model", "vocab_file": "dict.txt"}
    )
    ids = [[listed.index(piece) + 4 if piece in listed else 3 for piece in row] for row in pieces]
    assert rows_of(module.loader("val")) == [[[*row, 2], [2, *row], [*row, 2]] for row in ids]
