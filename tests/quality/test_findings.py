import gzip
import warnings

import pyarrow as pa
import pytest
from lightning.pytorch import Trainer

from seqdm import Corpus, SeqdmError
from seqdm.quality import checks
from seqdm.quality.inspector import Finding, Inspector
from tests.harness import QUIET, Model
from tests.quality.test_alignment import found
from tests.support import (
    INPUTS,
    dropped_lines,
    make_module,
    module_of,
    random_pairs,
    train_report,
    write_pairs,
)

PAIRS = random_pairs(200)
COPIES = [(pair[0], pair[at % 20 != 5]) for at, pair in enumerate(PAIRS)]


def test_clean_text_has_no_finding():
    pairs = [*PAIRS, ("groß“ à… São", "«É» Привет, 猫 №")]
    report = module_of(pairs).report()
    assert report["findings"] == []
    assert str(report).startswith("No findings.")


def test_copies_are_found_and_can_be_dropped():
    [finding] = found(module_of(COPIES), "copies")
    assert (finding["first_line"], finding["last_line"], finding["serious"]) == (6, 186, True)
    assert "10 of 200 pairs" in finding["message"] and "drop_copies" in finding["message"]
    module = make_module(filters={"drop_copies": True})
    assert dropped_lines(module) == {"copy": [6, 26, 46, 66, 86]}
    assert train_report(module)["kept"] == 190


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("schläft", "cp1252"),
        ("it\u2019s", "latin-1"),
        ("собака", "cp1251"),
        ("猫が好き", "latin-1"),
    ],
)
@pytest.mark.parametrize("tokenization", [{}, {"kind": "word", "vocab_size": 50}])
def test_mojibake_is_found_in_either_side(text, encoding, tokenization):
    garbled = f"kan {text.encode().decode(encoding)} lost"
    pairs = [*PAIRS[:7], ("kan lost", garbled), ("a\ufffdb", "x"), *PAIRS]
    [finding] = found(module_of(pairs, tokenization=tokenization), "mojibake")
    assert (finding["first_line"], finding["last_line"]) == (8, 9)
    assert finding["examples"][0]["target"] == garbled


def test_csv_quoting_in_a_tsv_stops():
    with pytest.raises(SeqdmError, match=r"line 2: 1 of 2 pairs.*Corpus\(quoting=True\)"):
        make_module(INPUTS / "pandas_quoted.tsv").prepare_data()
    for quoting in (True, False):
        assert not make_module(Corpus(INPUTS / "pandas_quoted.tsv", quoting=quoting)).report()[
            "findings"
        ]


def test_unknown_tokens_come_with_what_is_lost():
    options = {"source_lang": "en", "target_lang": "cs"}
    module = make_module(
        INPUTS / "cs", tokenization={"pretrained": "google-t5/t5-small"}, **options
    )
    with pytest.raises(
        SeqdmError, match=r"target tokens \(\d+\.\d%\) are unk.*lost: í ý č ň ř š ť ů ž"
    ):
        module.prepare_data()
    val = write_pairs("val", [("kan Hund Hund Katze", "KAN")])
    with pytest.warns(UserWarning, match=r"val\.de.*3 of 4 source.*words lost: Hund Katze\."):
        module_of(PAIRS, val=val, tokenization={"kind": "word"}).prepare_data()


def test_evaluation_pairs_in_training_are_named_by_their_own_lines():
    fresh = random_pairs(30, seed=5, longest=40)[:9]
    test = write_pairs("test", [*fresh[:3], PAIRS[50], *fresh[3:], PAIRS[2]])
    finding, *others = module_of(PAIRS, test=test, filters={"drop_overlap": False}).report()[
        "findings"
    ]
    assert not any(other["serious"] for other in others)  # the same pairs, as leaks
    assert (finding["kind"], finding["split"], finding["serious"]) == ("overlap", "test", True)
    assert [example["line"] for example in finding["examples"]] == [4, 11]
    assert not make_module(test=test, filters={"drop_overlap": True}).report()["findings"]


def test_each_serious_finding_warns_once_and_a_warm_start_checks_nothing(monkeypatch):
    def warned(work):
        with warnings.catch_warnings(record=True, action="always") as given:
            work()
        return [str(one.message)[:5] for one in given if "copies the source" in str(one.message)]

    write_pairs("train", COPIES)
    data = {"val": write_pairs("val", [("a", "a")]), "test": write_pairs("test", [("b", "b")])}
    assert warned(make_module(**data).prepare_data) == ["train", "val.d", "test."]
    monkeypatch.delattr(Inspector, "sample")
    trainer = Trainer(max_epochs=2, **QUIET)
    assert warned(lambda: trainer.fit(Model(), make_module(**data))) == ["train", "val.d", "test."]
    assert warned(lambda: trainer.test(Model(), make_module(**data), verbose=False)) == ["test."]
    assert warned(make_module(**data).loader) == ["train", "val.d", "test."]
    assert warned(lambda: make_module(**data).loader(rank=1, world_size=2)) == []


@pytest.fixture
def captions(public_data):
    def lines(lang):
        text = gzip.decompress((public_data / f"multi30k/val.{lang}.gz").read_bytes())
        return text.decode().splitlines()[:200]

    return {lang: lines(lang) for lang in ("de", "en", "fr")}


@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_swapped_and_foreign_pairs_are_found_and_dropped(captions):
    pairs = list(zip(captions["de"], captions["en"], strict=True))
    pairs[10:20] = [pair[::-1] for pair in pairs[10:20]]
    pairs[50] = (captions["de"][50], captions["fr"][50])
    assert not module_of(pairs).report()["findings"]
    module = make_module(val="train", filters={"check_language": True})
    lines = [
        (item["split"], item["kind"], item["first_line"], item["last_line"], item["serious"])
        for item in module.report()["findings"]
        if item["kind"] not in ("overlap", "leak")
    ]
    assert lines == [
        ("val", "swapped_sides", 11, 20, True),
        ("train", "swapped_sides", 11, 20, False),
        ("train", "wrong_language", 51, 51, False),
        ("val", "wrong_language", 51, 51, False),
    ]
    assert train_report(module)["dropped"]["language"]["count"] == 11


def test_a_wholly_swapped_corpus_stops_and_an_unknown_language_is_named(captions):
    pairs, options = (
        list(zip(captions["en"], captions["de"], strict=True)),
        {"check_language": True},
    )
    with pytest.raises(SeqdmError, match="the sides are swapped"):
        module_of(pairs, filters=options).prepare_data()
    write_pairs("t", pairs, ("src", "German"))
    module = make_module("t", source_lang="src", target_lang="German", filters=options)
    assert [item["kind"] for item in module.report()["findings"]] == ["unchecked_language"]


def test_dialogue_is_not_taken_for_csv_quoting():
    module = make_module(INPUTS / "dialogue.tsv", source_lang="en", target_lang="zh")
    assert module.report()["findings"] == []


def test_entities_and_east_asian_mojibake_are_found():
    findings = make_module(INPUTS / "entities.tsv").report()["findings"]
    assert {(item["kind"], item["serious"]) for item in findings} == {
        ("html_entities", True),
        ("mojibake", True),
    }
    assert not module_of([("R&D; AT&T", "Q&A; &c.")]).report()["findings"]


@pytest.mark.parametrize(
    ("text", "written", "read"),
    [
        ("안녕하세요 여러분", "euc-kr", "latin-1"),
        ("今天天气很好", "gbk", "cp1252"),
        ("これはねこです", "shift-jis", "cp1252"),
        ("It\u2019s here", "utf-8", "gbk"),
        ("これはねこです", "utf-8", "cp932"),
    ],
)
def test_each_east_asian_code_page_is_recognized(text, written, read):
    assert found(module_of([("ja", text.encode(written).decode(read, "ignore"))]), "mojibake")


def test_a_column_of_numbers_under_a_languages_name_is_found():
    table = pa.table({"de": [f"{at / 7:.2f}" for at in range(50)], "en": ["some text"] * 50})
    [finding] = found(make_module(table), "numbers")
    assert finding["serious"] and "source_column" in finding["message"]


def test_mojibake_is_found_before_a_normal_form_hides_it():
    module = module_of([("f\u00c3\u00bcr", "for")], tokenization={"normalize": "NFKC"})
    assert found(module, "mojibake")


def test_an_expected_finding_is_listed_and_never_serious():
    pairs = [(source, source) for source, _ in random_pairs(30)]
    corpus = {"data": write_pairs("train", pairs), "expected_findings": ["copies"]}
    with warnings.catch_warnings(action="error"):
        module = make_module(corpus)
        module.prepare_data()
    assert [(one["kind"], one["serious"]) for one in module.report()["findings"]] == [
        ("copies", False)
    ]
    assert found(make_module(), "copies")[0]["serious"]
    with pytest.raises(SeqdmError, match="Did you mean 'copies'"):
        make_module(corpus | {"expected_findings": ["copys"]}).prepare_data()


def test_an_unk_that_is_also_the_eos_is_no_loss(recwarn):
    tokenization = {"pretrained": "distilbert/distilgpt2"}
    options = {"corpus_defaults": {"prompt": "{source}<|endoftext|>"}}
    options["batching"] = {"layout": "decoder_only"}
    module = make_module(write_pairs("t", random_pairs(30)), tokenization=tokenization, **options)
    assert not module.report()["findings"]
    assert not [one for one in recwarn if "unk" in str(one.message)]


def test_a_new_line_in_the_table_of_checks_is_all_that_a_finding_needs(monkeypatch):
    def check_size(inspector, sample):
        yield Finding(kind="small", what=f"{len(sample.rows)} pairs are few.", remedy="Add some.")

    assert module_of(PAIRS).report()["findings"] == []  # which the cache now holds
    monkeypatch.setitem(checks.CHECKS, check_size, ["small"])
    report = make_module(Corpus("train", expected_findings=["small"])).report()
    assert [(entry["kind"], entry["serious"]) for entry in report["findings"]] == [("small", False)]
    assert "200 pairs are few. Add some." in str(report)
