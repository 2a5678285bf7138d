import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from tests.support import (
    kept,
    make_module,
    module_of,
    prepared,
    random_pairs,
    rows_of,
    served,
    write_pairs,
)

DECODER = {"layout": "decoder_only"}
BOTH = {"source_prefix": "do: ", "source_suffix": " ="}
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
    with pytest.raises(SeqdmError, match=r"9 too_long.*count a prompt"):
        module_of(
            random_pairs(9),
            tokenization={"kind": "word", "source_prefix": "a b c d "},
            filters=filters,
        ).prepare_data()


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


def test_a_prompts_last_space_is_the_answers_whatever_the_answer():
    pairs = [("kan", "kan lon"), ("lon", "12"), ("min", "猫")] * 3
    write_pairs("train", pairs)
    prompt = {"prompt": "{source}\n{target_language}: "}
    module = make_module(test="train", predict="train", corpus_defaults=prompt, batching=DECODER)
    prompts = [f"<bos>{source}\nEnglish:" for source, _ in pairs]
    assert spelled(module, "test", 0) == spelled(module, "predict", 0) == prompts
    assert spelled(module, "train", 2) == [f" {target}<eos>" for _, target in pairs]
    [batch] = module.loader("test")
    assert sorted(module.decode(batch.labels, prompts=batch)) == sorted(
        target for _, target in pairs
    )


def test_a_cached_chat_template_gets_the_new_eos():
    module_of([("a", "b")], tokenization={"special_tokens": ["<end>"]}).save_tokenizer("saved")
    Path("saved/seqdm.json").unlink()
    for eos in ("<eos>", "<end>"):
        options = {"pretrained": "saved", "chat_template": CHAT, "special_roles": {"eos": eos}}
        module = make_module(tokenization=options, batching=DECODER)
        assert spelled(module) == [f"<user>a{eos}<assistant>b{eos}"]


@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_the_ratio_counts_the_pairs_own_text_under_any_template():
    write_pairs("train", [(source, target[::2]) for source, target in random_pairs(300)])
    start, trained = (
        "<user>\nput into English: ",
        CHATTING | {"chat_template": False, "vocab_size": 330},
    )
    forms = [
        {"tokenization": trained},
        {"tokenization": trained | {"source_prefix": start}},
        {"tokenization": trained, "corpus_defaults": {"prompt": start + "{source}"}},
        {
            "tokenization": trained,
            "corpus_defaults": {"prompt": start + "{source} = "},
            "batching": DECODER,
        },
        {"tokenization": trained | {"chat_template": CHAT}, "batching": DECODER},
    ]
    first, *others = (kept(make_module(filters={"max_ratio": 1.5}, **form)) for form in forms)
    assert 50 < len(first) < 250 and all(other == first for other in others)


def test_duplicates_are_pairs_that_would_give_the_same_row():
    table = pa.table({"de": ["a"] * 3, "en": ["x"] * 3, "topic": ["law", "art", "law"]})
    forms = [
        {"prompt": "{topic}: {source}"},
        {"prompt": "A: {source}"},
        {"prompt": "B: {source}"},
        {"tag": "<t>"},
        {"tag": "<u>"},
    ]
    train = [Corpus(table, name=str(at), **form) for at, form in enumerate(forms)]
    with pytest.warns(UserWarning, match="duplicate"):
        found = kept(make_module(train, filters={"deduplicate": True}))
    assert found == [(0, 0), (0, 1), (1, 0), (2, 0), (3, 0), (4, 0)]


def test_a_context_column_is_no_line_shift(public_data):
    de, en = (
        (public_data / f"ntrex/news.{lang}").read_text("utf-8").splitlines()
        for lang in ("deu", "eng")
    )
    table = pa.table({"de": de, "en": en, "ctx": ["", *de[:-1]]})
    module = make_module(
        Corpus(table, prompt="{ctx}<sep>{source}"),
        tokenization={"vocab_size": 2000, "add_tokens": ["<sep>"]},
        filters={"drop_misaligned": True, "max_length": 999},
    )
    assert not [
        one for one in module.report()["findings"] if one["serious"] or one["kind"] == "line_shift"
    ]
    assert len(kept(module)) == 1997


@pytest.mark.parametrize("split", ["train", "val"])
def test_columns_give_way_first_and_from_their_start(split):
    table = pa.table(
        {"de": ["a b", "a b c d e f g", "a"], "en": ["x"] * 3, "ctx": ["c d e f", "c d", "g"]}
    )
    filters = {"max_length": 8, "truncate": True, "truncate_eval_source": True}
    corpus = Corpus(table, prompt="{ctx} | {source} =")
    module = make_module(corpus, val=corpus, tokenization={"kind": "word"}, filters=filters)
    expected = ["e f | a b =", "| a b c d =", "g | a ="]
    assert spelled(module, split, 0) == [f"<bos> {text} <eos>" for text in expected]


def test_a_source_that_cannot_be_cut_to_fit_is_named():
    write_pairs("val", [("a", "x"), ("猫", "y")])
    filters = {"max_length": 6, "truncate_eval_source": True}
    module = module_of([("a", "x")], val=Corpus("val", prompt="[{source}]"), filters=filters)
    with pytest.raises(SeqdmError, match=r"val\.de \| val\.en, line 2 cannot be cut"):
        module.prepare_data()


def test_a_tags_fields_are_filled_and_collate_guesses_no_language():
    write_pairs("train", [("a", "b")])
    train = [Corpus("train", source_lang=a, target_lang=b) for a, b in (("de", "en"), ("en", "de"))]
    module = TranslationDataModule(train=train, corpus_defaults={"tag": "<2{target_lang}>"})
    encoder = prepared(module).vocabulary.encoder("source")
    [batch] = module.loader()
    assert encoder.decode(batch.source_ids.tolist(), keep_specials=True) == [
        "<bos><2en>a<eos>",
        "<bos><2de>b<eos>",
    ]
    assert module.collate(["b"], target_lang="de").source_ids.equal(batch.source_ids[1:])
    with pytest.raises(SeqdmError, match="several values of target_lang"):
        module.collate(["a"])


def test_a_token_that_a_literal_and_a_column_spell_together_counts():
    table = pa.table({"de": ["<law> a"], "en": ["x"], "domain": ["law"]})
    module = make_module(
        Corpus(table, prompt="<{domain}>{source}"), tokenization={"special_tokens": ["<law>"]}
    )
    with pytest.warns(UserWarning, match=r"spell out a special token \(<law>\).*Corpus\(prompt="):
        [(source, _, _)] = rows_of(module.loader())
    assert source == [0, 3, *module.encode(["<law> a"])[0], 1]


def test_collate_takes_a_prompts_columns_from_dicts():
    table = pa.table({"de": ["a", "b"], "en": ["x", "y"], "year": [1999, None]})
    corpus = Corpus(table, prompt="{year}: {source}")
    module = make_module(corpus, predict=corpus)
    inputs = [{"source": "a", "year": 1999}, {"source": "b", "year": None}]
    assert rows_of([module.collate(inputs)]) == rows_of(module.loader("predict"))
    with pytest.raises(SeqdmError, match=r"has \{year\}, which collate's input 1 lacks"):
        module.collate([inputs[0], "b"])


def test_stop_ids_hold_those_of_the_generation_config():
    options = {"special_tokens": ["<end>"]}
    module_of([("a", "b")], tokenization=options).save_tokenizer("model")
    Path("model/seqdm.json").unlink()
    Path("model/generation_config.json").write_text('{"eos_token_id": [3, 1]}')
    module = make_module(tokenization={"pretrained": "model"})
    [[a], [b]] = module.encode(["a", "b"])
    assert (module.stop_ids, module.decode([[a, 3, b]])) == ([1, 3], ["a"])
    module.save_tokenizer("again")
    assert make_module(tokenization={"pretrained": "again"}).stop_ids == [1, 3]


def test_another_prompt_or_limit_is_never_served_from_the_cache():
    write_pairs("train", [("a b c d", "x")])
    Path("words.txt").write_text("a\nb\nc\nd\nx\n!\n?\n")
    for end, limit, expected in (
        ("!", 9, "a b c d !"),
        ("?", 9, "a b c d ?"),
        ("?", 5, "a b ?"),
        ("?", 4, "a ?"),
    ):
        module = make_module(
            Corpus("train", prompt=f"{{source}} {end}"),
            tokenization={"kind": "word", "vocab_file": "words.txt"},
            filters={"max_length": limit, "truncate": True},
        )
        assert list(served(module).values()) == [(expected, "x")]


def test_truncation_spares_a_label():
    table = pa.table({"de": ["a b " * 30], "en": ["x"], "domain": ["law"], "before": ["c d"]})
    module = make_module(
        Corpus(table, prompt="<{domain}>{before}|{domain}: {source}"),
        tokenization={"vocab_size": 259, "add_tokens": ["<law>"]},
        filters={"max_length": 14, "truncate": True},
    )
    assert spelled(module, field=0) == ["<bos><law>|law: a b a<eos>"]


def test_a_generated_name_is_never_another_corpuss():
    prefix = write_pairs("train", [("a", "x")])
    corpora = [Corpus(prefix, tag="<a>"), Corpus(prefix, tag="<b>")]
    module = make_module(val=[*corpora, Corpus(prefix, tag="<c>", name="de-en-2")])
    module = make_module(module.hparams["val"], val=module.hparams["val"])
    loaders = module.loader("val")
    assert list(loaders) == ["de-en", "de-en-3", "de-en-2"]
    assert len({rows_of(loader)[0][0][1] for loader in loaders.values()}) == 3


def test_a_checkpoints_chat_template_does_not_cancel_a_prefix():
    state = module_of([("a", "x")], tokenization=CHATTING, batching=DECODER).state_dict()
    module = make_module(tokenization={"source_prefix": "do: "}, batching=DECODER)
    module.load_state_dict(state)
    with pytest.raises(SeqdmError, match="chat template, which takes no source_prefix"):
        module.loader()


@pytest.mark.parametrize("batching", [{}, DECODER])
@pytest.mark.parametrize("affixes", [{"source_prefix": "do: "}, {"source_suffix": " ="}, BOTH])
def test_a_prompt_does_not_cancel_an_exports_affixes(affixes, batching):
    train = write_pairs("train", [("a", "x")])
    make_module(train, tokenization=affixes, batching=batching).save_tokenizer("export")

    def with_prompt(**tokenization):
        corpus = Corpus(train, prompt="[{source}]")
        return make_module(corpus, tokenization=tokenization, batching=batching)

    for pretrained in ("export", "export/tokenizer.json"):
        with pytest.raises(SeqdmError, match=r"saved with source_prefix.*without its seqdm\.json"):
            with_prompt(pretrained=pretrained).loader()

    # The message's remedy gives the rows of a tokenizer that never had the affixes.
    shutil.copytree("export", "copy", ignore=shutil.ignore_patterns("seqdm.json"))
    module = with_prompt(pretrained="copy")
    assert spelled(module) == ["<bos>[a]x<eos>" if batching else "<bos>x"]
    assert rows_of(module.loader()) == rows_of(with_prompt().loader())


def test_a_source_in_doubled_braces_is_no_field():
    with pytest.raises(SeqdmError, match="in single braces"):
        Corpus("train", prompt="Translate {{source}}")


def test_collate_takes_the_tag_of_the_corpora_in_its_languages():
    prefix = write_pairs("train", [("a", "x")])
    forward = Corpus(prefix, tag="<2en>")
    backward = Corpus(prefix, source_lang="en", target_lang="de", tag="<2de>")
    module = make_module([forward, backward], val=forward)
    ids = module.collate(["x"], source_lang="en", target_lang="de").source_ids[0].tolist()
    assert ids[1] == prepared(module).vocabulary.encoder("source").ids["<2de>"]


def test_dropout_leaves_the_text_between_two_sources_whole():
    corpus = Corpus(write_pairs("train", [("kan kan", "x")]), prompt="{source} kan kan | {source}")
    [(plain, _, _)] = rows_of(make_module(corpus).loader())
    [(split, _, _)] = rows_of(make_module(corpus, augmentation={"subword_dropout": 1}).loader())
    assert len(split) == len(plain) + len("kan kan") - 2 and split[8:] == plain[3:]
