"""After `save_tokenizer`, plain transformers gives training's ids by the calls of its users."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, normalizers

from seqdm import SeqdmError
from tests.chat_templates import small_smol
from tests.extras import transformers
from tests.integration.families import CODES, FAMILIES, build
from tests.integration.test_chat_templates import END_OF_TURN, PAIRS, chat_module
from tests.support import SMOL, make_module, rows_of

DECODER = {"layout": "decoder_only"}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*seqdm inspect", "ignore:.*sacremoses", "ignore:The chat template"
)


@pytest.fixture(scope="module")
def text(public_data):
    files = {"de": "deu", "en": "eng"}
    return {
        lang: (public_data / f"ntrex/news.{code}").read_text("utf-8").splitlines()[:200]
        for lang, code in files.items()
    }


def saved_model(family, text, added=()):
    tokenizer, config = build(family, Path("work"), text["de"], text["en"])
    tokenizer.add_tokens(list(added))
    tokenizer.model_max_length = 64
    for part in (tokenizer, config):
        part.save_pretrained("model")
    return transformers.AutoTokenizer.from_pretrained("model")


def module_with(pretrained, text, family="", **options):
    codes = {"language_codes": CODES[family]} if family in CODES else {}
    tokenization = {"pretrained": pretrained} | codes | options.pop("tokenization", {})
    return make_module(None, val=pa.table(text), tokenization=tokenization, **options)


def sources_of(module):
    return [source for source, _, _ in rows_of(module.loader("val"))]


def exported(module):
    module.save_tokenizer("saved")
    return transformers.AutoTokenizer.from_pretrained("saved")


def given_to_the_model(tokenizer, inputs):
    """The ids with which a text-generation pipeline starts its model."""
    sizes = {"n_embd": 4, "n_head": 1, "n_layer": 1, "vocab_size": len(tokenizer)}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer)
    [output] = pipeline(inputs, max_new_tokens=1, return_tensors=True)
    return output["generated_token_ids"][:-1]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.filterwarnings("ignore:.*decoder_start_id", "ignore:.* positions")
def test_an_export_keeps_the_class_and_the_config(family, text):
    original = saved_model(family, text)
    module = module_with("model", text, family, tokenization={"add_tokens": ["<new>"]})
    theirs = exported(module)
    assert type(theirs) is type(original)
    assert theirs(text["de"])["input_ids"] == sources_of(module)
    assert len(theirs(" ".join(text["de"]), truncation=True)["input_ids"]) == 64
    assert len(original) in theirs("<new> Ja")["input_ids"]
    if family in CODES:
        labels = [labels for _, _, labels in rows_of(module.loader("val"))]
        assert theirs(text_target=text["en"])["input_ids"] == labels
        theirs.src_lang = CODES[family]["en"]
        reverse = module.collate(["Yes"], source_lang="en", target_lang="de")
        assert theirs("Yes")["input_ids"] == reverse.source_ids[0].tolist()


def test_an_export_starts_with_the_modules_language(text):
    saved_model("nllb", text)
    module = module_with("model", text, "nllb", source_lang="en", target_lang="de")
    assert exported(module)(text["en"])["input_ids"] == sources_of(module)


@pytest.mark.parametrize("family", ["smol", "llama", "t5"])
@pytest.mark.parametrize("prompt", [None, "German: {source}\nEnglish:"])
@pytest.mark.filterwarnings("ignore:.* positions")
def test_a_decoder_only_prompt_gets_no_id_that_training_lacked(family, prompt, text):
    pretrained = SMOL if family == "smol" else saved_model(family, text)
    module = module_with(pretrained, text, corpus_defaults={"prompt": prompt}, batching=DECODER)
    theirs, expected = exported(module), sources_of(module)
    texts = [(prompt or "{source}").format(source=source) for source in text["de"]]
    assert theirs(texts)["input_ids"] == expected
    assert given_to_the_model(theirs, texts[0]) == expected[0]


@pytest.mark.parametrize("name", [*END_OF_TURN, "llama"])
@pytest.mark.filterwarnings("ignore:.* positions")
def test_every_call_gives_a_chat_prompts_ids(name, public_data, text):
    Path("saved").mkdir()
    Path("saved/chat_template.jinja").write_text("another model's")
    Path("saved/special_tokens_map.json").write_text('{"eos_token": "another"}')
    if name == "llama":
        options = {"tokenization": {"chat_template": True}, "batching": DECODER}
        module = module_with(saved_model(name, text), PAIRS, **options)
    else:
        module = chat_module(public_data, name)
    theirs, expected = exported(module), sources_of(module)[0]
    assert (
        theirs.eos_token_id == module.eos_id and Path("saved/special_tokens_map.json.old").exists()
    )
    turn = [{"role": "user", "content": PAIRS["de"][0]}]
    rendered = theirs.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    assert theirs.apply_chat_template(turn, add_generation_prompt=True)["input_ids"] == expected
    assert theirs(rendered)["input_ids"] == given_to_the_model(theirs, turn) == expected


@pytest.mark.parametrize("family", ["marian", "m2m100"])
@pytest.mark.filterwarnings("ignore:.* positions")
def test_words_that_were_added_with_transformers_count(family, text):
    tokenizer = saved_model(family, text, ["COVID", "COVID-Test"])
    pairs = {"de": ["Der COVID-Test bei COVID", "vorCOVID"], "en": ["The COVID test", "no COVID"]}
    expected = tokenizer(pairs["de"], text_target=pairs["en"])
    assert len(tokenizer) - 1 in expected["input_ids"][0]
    for pretrained in ("model", tokenizer):
        module = module_with(pretrained, pairs, family)
        assert (
            sources_of(module)
            == expected["input_ids"]
            == exported(module)(pairs["de"])["input_ids"]
        )
        assert [row[2] for row in rows_of(module.loader("val"))] == expected["labels"]
        assert module.decode(expected["labels"]) == pairs["en"]


def test_a_word_with_the_id_of_a_language_code_is_refused(text):
    saved_model("m2m100", text)
    tokenizer = transformers.M2M100Tokenizer.from_pretrained("work/bare")
    tokenizer.add_tokens(["COVID"])
    with pytest.raises(SeqdmError, match="'COVID' has the id of the language code __af__"):
        module_with(tokenizer, text).loader("val")


@pytest.mark.parametrize("legacy", [False, True])
def test_an_old_llama_file_gives_transformers_rows(legacy, text):
    saved_model("llama", text)
    old = Tokenizer.from_file("model/tokenizer.json")
    old.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    Path("model/tokenizer.json").write_text(
        json.dumps(json.loads(old.to_str()) | {"pre_tokenizer": None})
    )
    config = Path("model/tokenizer_config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"legacy": legacy}))
    theirs = transformers.AutoTokenizer.from_pretrained("model")
    module = module_with("model", text, tokenization={"chat_template": True}, batching=DECODER)
    for *pair, (_, row, _) in zip(*text.values(), rows_of(module.loader("val")), strict=True):
        turns = [
            {"role": role, "content": one}
            for role, one in zip(("user", "assistant"), pair, strict=True)
        ]
        assert row == theirs.apply_chat_template(turns)["input_ids"]


def test_a_row_beyond_the_models_positions_is_dropped(recwarn):
    table = pa.table({"de": ["ja " * 1500, "ja"], "en": ["yes", "yes"]})
    options = {"tokenization": {"pretrained": "facebook/bart-large-cnn"}}
    with pytest.warns(UserWarning, match=r"1 of the 2 pairs.*too_long"):
        make_module(table, filters={"max_length": 2048}, **options).loader()
    make_module(table, filters={"max_length": 1024, "truncate": True}, **options).loader()
    t5 = {"pretrained": "google-t5/t5-small"}
    make_module(table, filters={"max_length": 4000}, tokenization=t5).loader()
    assert not [one for one in recwarn if "positions" in str(one.message)]


@pytest.mark.parametrize("chat", [False, True])
def test_a_module_without_corpora_exports_the_framing_of_training(chat, text):
    options = {"tokenization": {"chat_template": chat}, "batching": DECODER}
    if not chat:
        options["corpus_defaults"] = {"prompt": "German: {source}\nEnglish:"}
    tokenization = {"pretrained": small_smol()} | options.pop("tokenization")
    trained = make_module(pa.table(text), tokenization=tokenization, **options)
    expected = exported(trained)("Ja")["input_ids"]
    bare = make_module(None, tokenization={"pretrained": "saved"})
    bare.save_tokenizer("again")
    assert transformers.AutoTokenizer.from_pretrained("again")("Ja")["input_ids"] == expected
    if not chat:
        assert bare.collate(["Ja"]).source_ids.equal(trained.collate(["Ja"]).source_ids)


def test_what_an_export_cannot_frame_gives_a_warning(text):
    prompted = {"data": pa.table(text), "prompt": "{source} ="}
    with pytest.warns(UserWarning, match="as the first corpus does"):
        make_module([prompted, pa.table(text)], batching=DECODER).save_tokenizer("one")
    suffix = {"kind": "word", "source_suffix": "s"}
    with pytest.warns(UserWarning, match="source_suffix was encoded by itself"):
        make_module(pa.table(text), tokenization=suffix).save_tokenizer("two")
