"""A sentence of val or test in training, on any side and in any spelling."""

import re
import unicodedata
from pathlib import Path

import pytest

from seqdm import Corpus, TranslationDataModule
from tests.support import dropped_lines, kept, make_module, random_pairs, served, write_pairs

SCRIPTS = ["eng", "deu", "jpn", "arb", "hin"]
RESPELLINGS = [
    lambda text: text,
    str.upper,
    lambda text: f"  {text.replace(' ', chr(0xA0))} ",
    lambda text: "".join(one for one in text if unicodedata.category(one)[0] != "P") + "…",
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: re.sub("[!-~]", lambda found: chr(ord(found[0]) + 0xFEE0), text),  # full width
]
SENTENCE = "The committee will meet again in spring."
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def leaks(module):
    return [one for one in module.report()["findings"] if one["kind"] == "leak"]


def news(public_data, lang):
    return (public_data / f"ntrex/news.{lang}").read_text("utf-8").splitlines()


@pytest.mark.parametrize(("lang", "kind"), [*((lang, "bpe") for lang in SCRIPTS), ("jpn", "word")])
@pytest.mark.usefixtures("without_stops")
def test_planted_leaks_are_all_found_and_no_others(lang, kind, public_data):
    other = SCRIPTS[SCRIPTS.index(lang) - 1]
    pairs = list(zip(news(public_data, lang), news(public_data, other), strict=True))
    documents = (public_data / "ntrex100/documents.txt").read_text().splitlines()
    cut = documents.index(documents[1500])
    train, test = pairs[:cut], pairs[cut:]
    options = {
        "train": "train",
        "test": write_pairs("test", test),
        "tokenization": {"kind": kind, "vocab_size": 2000},
        "filters": {"drop_leaks": True, "max_length": 2000, "drop_misaligned": False},
    }
    write_pairs("train", train)
    dropped = set(range(cut)) - {index for _, index in kept(make_module(**options))}
    in_test = {text for pair in test for text in pair}
    assert all(in_test & {text.strip("“") for text in train[at]} for at in dropped)

    long = [source for source, _ in test if len(source) > 50]
    for at, respell in enumerate(RESPELLINGS):
        train += [(respell(long[2 * at]), "new"), ("new", respell(long[2 * at + 1]))]
    write_pairs("train", train)
    assert {index for _, index in kept(make_module(**options))} == set(range(cut)) - dropped


def test_a_leak_is_reported_with_both_places_and_dropped_unless_refused():
    write_pairs("train", [*random_pairs(30), (SENTENCE.upper(), "neu"), ("Yes.", "Ja.")])
    test = write_pairs("test", [("YES", "ja"), ("alt", SENTENCE)])
    with pytest.warns(UserWarning, match=r"line 31 does with test de-en \(.*line 2\).*drop_leaks"):
        (module := make_module(test=test, filters={"drop_leaks": False})).prepare_data()
    [finding] = leaks(module)
    assert (finding["first_line"], finding["last_line"], finding["serious"]) == (31, 31, True)
    module = make_module(test=test)
    assert dropped_lines(module) == {"leak": [31]}
    assert not leaks(module)[0]["serious"]


@pytest.mark.parametrize(
    ("text", "counts"),
    [("a" * 20 + "!", False), ("a" * 21, True), ("猫" * 10, False), ("猫" * 11, True)],
)
def test_the_rule_for_stock_phrases(text, counts):
    write_pairs("train", [*random_pairs(30), (text, "neu")])
    assert bool(leaks(make_module(val=write_pairs("val", [("alt", text)])))) == counts


def test_a_prompt_hides_no_leak_and_makes_none():
    write_pairs("train", [*random_pairs(30), (SENTENCE, "neu")])
    val = write_pairs("val", [("alt", SENTENCE.lower()), ("kan", "x")])
    prompt = {"prompt": "Please translate this into {target_language}: {source}\n"}
    module = make_module(val=val, corpus_defaults=prompt, filters={"drop_leaks": True})
    assert dropped_lines(module) == {"leak": [31]}


@pytest.mark.usefixtures("without_stops")
def test_val_share_holds_a_sentence_out_of_every_direction_and_corpus():
    rows = [[f"{lang} {at} {SENTENCE}" for lang in ("de", "en", "fr")] for at in range(100)]
    write_pairs("all", rows, ("de", "en", "fr"))
    write_pairs(
        "more", [(f"cs {at}", en.lower()) for at, (_, en, _) in enumerate(rows)], ("cs", "en")
    )
    langs = ["de", "en", "fr"]
    module = TranslationDataModule(
        train=[
            Corpus("all", source_lang=langs, target_lang=langs),
            Corpus("more", source_lang="cs", target_lang="en"),
        ],
        corpus_defaults={"tag": "<2{target_lang}>"},
        val_share=0.1,
        tokenization={"vocab_size": 330},
    )

    def sentences(loaders):
        sides = (
            ids for one in loaders for batch in one for ids in (batch.source_ids, batch.labels)
        )
        return {text.lower() for ids in sides for text in module.decode(ids)}

    held_out = sentences(module.loader("val").values())
    assert len(held_out) >= 40 and not held_out & sentences([module.loader()])
    assert len(kept(module)) >= 7 * 80


def test_a_changed_test_set_is_searched_again():
    write_pairs("train", [*random_pairs(30), (SENTENCE, "neu")])
    module = make_module(test=write_pairs("test", [("a", "b")]), filters={"drop_leaks": True})
    assert len(served(module)) == 31
    Path("test.en").write_text(SENTENCE)
    assert len(served(module)) == 30


def test_a_further_reference_counts():
    write_pairs("train", [*random_pairs(30), ("neu", SENTENCE)])
    write_pairs("test", [("kan", "lost")])
    Path("second.en").write_text(f"{SENTENCE}\n")
    test = Corpus("test", references=["second.en"])
    assert dropped_lines(make_module(test=test, filters={"drop_leaks": True}))["leak"] == [31]


@pytest.mark.parametrize(
    ("train", "test", "lines"),
    [
        ({"join": 3}, {}, [10]),
        ({}, {"join": 2}, [11]),
        ({"context": 2, "prompt": "{context} | {source}"}, {}, [11, 12, 13]),
        ({"lang": "de", "denoise": "bart"}, {}, [11]),
    ],
)
def test_a_sentence_is_found_in_paragraphs_contexts_and_monolingual_text(train, test, lines):
    pairs = random_pairs(30)
    pairs[10] = SENTENCE, "neu"
    write_pairs("train", pairs)
    write_pairs("test", [("kan", "lost"), ("mi", SENTENCE.lower())])
    module = make_module(
        Corpus("train", **train), test=Corpus("test", **test), filters={"drop_leaks": True}
    )
    assert dropped_lines(module)["leak"] == lines


def test_val_share_leaves_training_the_answers_that_many_pairs_have():
    labels = [SENTENCE, "The committee has nothing more to say."]
    pairs = [(f"{source} {at}", labels[at % 2]) for at, (source, _) in enumerate(random_pairs(200))]
    write_pairs("train", pairs)
    write_pairs(
        "other", [(f"le {source}", label) for source, label in pairs[::-1][:-1]], ("fr", "en")
    )
    module = make_module(["train", Corpus("other", source_lang="fr")], val_share=0.1)
    assert [one["kept"] for one in module.report()["splits"]["train"]] == [180, 179]


def test_val_share_keeps_a_short_pair_out_of_every_corpus():
    pairs = [(f"{at} + 1", f"{at + 1}") for at in range(100)]
    write_pairs("train", pairs)
    write_pairs("more", pairs[::-1][:50] + [(f"{at} + 0", f"{at}") for at in range(200, 400)])
    module = make_module(
        ["train", "more"], val_share=0.2, corpus_defaults={"expected_findings": ["numbers"]}
    )
    held = {
        text
        for loader in module.loader("val").values()
        for batch in loader
        for text in module.decode(batch.source_ids, side="source")
    }
    for batch in module.loader():
        assert not held & set(module.decode(batch.source_ids, side="source"))
