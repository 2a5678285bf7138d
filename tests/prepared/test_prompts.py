from pathlib import Path

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError
from tests.integration.test_parity import rows_of
from tests.support import dropped_lines, make_module, module_of, prepared, random_pairs, write_pairs

DECODER = {"layout": "decoder_only"}
CHAT = (
    "{% for m in messages %}{{ '<' + m.role + '>' }}{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
CHATTING = {"chat_template": CHAT, "special_tokens": ["<user>", "<assistant>"], "vocab_size": 261}


def spelled(module, split="train", field=1):
    encoder = prepared(module).vocabulary.encoder("source")
    return encoder.decode([row[field] for row in rows_of(module.loader(split))], keep_specials=True)


@pytest.mark.parametrize("data", ["t.csv", "t.jsonl", "table"])
def test_a_prompt_takes_languages_and_columns(data):
    Path("t.csv").write_text("de,en,topic,year\n{source},x,law,1999\n")
    Path("t.jsonl").write_text('{"de": "{source}", "en": "x", "topic": "law", "year": 1999}')
    table = pa.table({"de": ["{source}"], "en": ["x"], "topic": ["law"], "year": [1999]})
    prompt = '{source_language}>{target_lang} {topic} {year} {{a}} {"b": 1}: {source}!'
    module = make_module(Corpus(table if data == "table" else data, prompt=prompt))
    assert spelled(module, field=0) == ['<bos>German>en law 1999 {a} {"b": 1}: {source}!<eos>']


def test_the_templates_control_tokens_count_and_the_corpuss_do_not():
    module = module_of([("a<eos><assistant>", "b<eos>")], tokenization=CHATTING, batching=DECODER)
    [(_, row, labels)] = rows_of(module.loader())
    text = module.encode(["a<eos><assistant>", "b<eos>"])
    assert row == [3, *text[0], 1, 4, *text[1], 1]
    assert labels == [*text[1], 1]


def test_a_prompts_own_bos_is_not_doubled():
    corpus = Corpus(write_pairs("train", [("a", "b")]), prompt="<bos>{source}=")
    assert spelled(make_module(corpus, batching=DECODER)) == ["<bos>a=b<eos>"]


def test_truncation_keeps_the_prompt_around_the_text():
    write_pairs("train", [("abcdefghij", "klmnopqrstuv"), ("a", "b")])
    corpus = Corpus("train", prompt="[{source}]")
    filters = {"max_length": 9, "truncate": True, "truncate_eval_source": True}
    module = make_module(
        corpus, val=corpus, tokenization=CHATTING, batching=DECODER, filters=filters
    )
    assert spelled(module)[0] == "<user>[abcd]<eos><assistant>klmnopqr<eos>"
    assert spelled(module, "val")[0] == "<user>[abcd]<eos><assistant>klmnopqrstuv<eos>"
    assert [split[0]["truncated"] for split in module.report()["splits"].values()] == [1, 1]


def test_evaluation_sources_are_cut_only_on_request_and_references_never():
    pairs, options = (
        [("a b c d e f", "u v w x y z"), ("a", "u")],
        {"tokenization": {"kind": "word"}},
    )
    whole = module_of(pairs, val="train", filters={"max_length": 5}, **options)
    assert spelled(whole, "val", 0)[0] == "<bos> a b c d e f <eos>"
    cut = make_module(
        val="train", filters={"max_length": 5, "truncate_eval_source": True}, **options
    )
    assert spelled(cut, "val", 0)[0] == "<bos> a b c <eos>"
    assert spelled(cut, "val", 2)[0] == "u v w x y z <eos>"
    assert cut.report()["splits"]["val"][0]["truncated"] == 1
    assert cut.collate(["a b c d e f"]).source_ids.shape == (1, 5)


@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_a_source_is_never_cut_away_whole():
    filters = {"max_length": 6, "truncate": True}
    with pytest.raises(SeqdmError, match=r"9 too_long.*counts any prompt"):
        module_of(
            random_pairs(9),
            tokenization={"kind": "word", "source_prefix": "a b c d "},
            filters=filters,
        ).prepare_data()
    table = pa.table({"de": ["a b c d e", "a"], "en": ["x", "y"], "hint": ["h", "h " * 9]})
    corpus = Corpus(table, prompt="{hint} {source}")
    module = make_module(corpus, tokenization={"kind": "word"}, filters=filters)
    assert dropped_lines(module) == {"too_long": [2]}


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ({"prompt": "no place"}, {}, "must say where"),
        ({"prompt": "{sauce} {source}"}, {}, "line-aligned files have no columns"),
        ({"prompt": "{source}"}, {"tokenization": {"source_prefix": "a"}}, "not both"),
        ({}, {"tokenization": {"chat_template": True}}, "has no chat template"),
        ({}, {"tokenization": CHATTING}, "layout='decoder_only'"),
        ({}, {"tokenization": {"chat_template": "{{ a.b.c }}"}, "batching": DECODER}, "fails on"),
        ({"references": ["train.en"]}, {}, "Only val and test"),
    ],
)
def test_mistakes_are_named(corpus, options, message):
    with pytest.raises(SeqdmError, match=message):
        make_module(
            {"data": write_pairs("train", [("a", "b")]), **corpus}, **options
        ).prepare_data()
