"""A model must be told what is wanted of it, and be asked as it was trained."""

import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from seqdm.quality.prompting import KINDS
from tests.support import random_pairs, write_pairs

TAG = "<2{target_lang}>"
DECODER = {"layout": "decoder_only"}
WORDS = {"kind": "word"}
ONE_TO_MANY = {"target_lang": ["de", "fr"]}
MANY_TO_ONE = {"source_lang": ["de", "fr"], "target_lang": "en"}


@pytest.fixture(autouse=True)
def texts(own_folder):
    for seed, prefix in enumerate(["train", "more", "val"]):
        rows = [(en, de, f"le {en}", de, f"{de} so") for en, de in random_pairs(30, seed)]
        write_pairs(prefix, rows, ["en", "de", "fr", "deu", "ref2"])


def module(defaults=None, **arguments):
    usual = {"source_lang": "en", "target_lang": "de", "train": "train"}
    usual["tokenization"] = {"vocab_size": 330}
    return TranslationDataModule(corpus_defaults=defaults, **usual | arguments)


def serious(dm):
    """Whether each kind of serious finding about prompting stops."""
    findings = [item for item in dm.report()["findings"] if item["serious"]]
    return {item["kind"]: item["stops"] for item in findings if item["kind"] in KINDS}


def into_de(prefix="more", **options):
    return Corpus(prefix, target_lang="de", **options)


@pytest.mark.parametrize(
    ("kinds", "defaults", "arguments"),
    [
        (["untold_language"], {}, ONE_TO_MANY),
        (["untold_language"], {"tag": "<t>"}, ONE_TO_MANY),
        (["untold_language"], {"prompt": ["{target_lang}: {source}", "{source}"]}, ONE_TO_MANY),
        (["untold_language"], {"context": 1, "prompt": "{context} | {source}"}, ONE_TO_MANY),
        (["untold_language"], {}, {"test": Corpus("val", **ONE_TO_MANY)}),
        (
            ["untold_language"],
            {"tag": TAG},
            ONE_TO_MANY | {"train": ["train", into_de(tag="<bt>")]},
        ),
        (["untold_language", "fixed_language"], {"tag": "<2de>"}, ONE_TO_MANY),
        (["fixed_language"], {"tag": "<2de>", "both_directions": True}, {}),
        (["fixed_language"], {"prompt": "German into English: {source}"}, MANY_TO_ONE),
        (
            ["same_text"],
            {"tag": TAG},
            ONE_TO_MANY | {"train": Corpus(source="train.en", target="train.de")},
        ),
        (
            ["same_text"],
            {"tag": TAG},
            {"train": ["train", Corpus(source="train.en", target="train.de", target_lang="fr")]},
        ),
        (["two_spellings"], {"tag": TAG}, {"train": ["train", Corpus("more", target_lang="deu")]}),
        (
            ["two_spellings"],
            {"prompt": "{target_lang}: {source}"},
            {"test": Corpus("val", target_lang="deu")},
        ),
        (["unfilled_field"], {"tag": "<{topic}>"}, {}),
        (
            ["unknown_in_prompt"],
            {},
            {"val": Corpus("val", prompt="Please {source}"), "tokenization": WORDS},
        ),
        (["missing_prompt"], {}, {"train": Corpus("train", tag=TAG), "val": "val"}),
        (["missing_prompt"], {}, {"train": Corpus("train", prompt="a {source}"), "predict": "val"}),
    ],
)
def test_a_fault_stops_unless_it_is_expected(kinds, defaults, arguments):
    assert serious(module(defaults, **arguments)) == dict.fromkeys(kinds, True)
    with pytest.raises(SeqdmError, match=rf"expected_findings=\['{kinds[0]}'\]"):
        module(defaults, **arguments).prepare_data()
    module(defaults | {"expected_findings": kinds}, **arguments).prepare_data()


@pytest.mark.parametrize(
    ("defaults", "arguments"),
    [
        ({}, MANY_TO_ONE),
        ({"prompt": "Into English: {source}"}, MANY_TO_ONE),
        ({}, {"train": [Corpus("train", both_directions=True), into_de(tag="<bt>")]}),
        ({"tag": TAG}, {"train": ["train", into_de(tag="<bt>")]}),
        ({"tag": TAG}, ONE_TO_MANY | {"train": ["train", into_de(tag=["<2de>", "<bt>"])]}),
        ({"target_tag": TAG}, ONE_TO_MANY | {"train": ["train", into_de(tag="<bt>")]}),
        ({}, {"train": [into_de(tag="<a>"), Corpus("train", target_lang="fr", tag="<b>")]}),
        ({}, {"train": ["train", Corpus("more", target_lang="deu")]}),
        ({}, {"train": ["train", Corpus(source="more.de", target="more.de")]}),
        ({"prompt": "Into {target_language}: {source}"}, ONE_TO_MANY | {"tokenization": WORDS}),
        ({"prompt": "Translate: {source}", "target_tag": TAG}, {"batching": DECODER}),
    ],
)
def test_a_model_that_can_tell_what_is_wanted_is_no_finding(defaults, arguments):
    assert serious(module(defaults, **arguments)) == {}


def test_what_may_be_intended_only_warns():
    assert serious(module(target_lang=["de", "ref2"])) == {"untold_language": False}
    either_way = {"prompt": "German or English: {source}", "both_directions": True}
    assert serious(module(either_way)) == {"fixed_language": False}


def test_collate_guesses_no_language_even_if_val_has_only_one():
    dm = module({"tag": TAG}, **ONE_TO_MANY, val=into_de("val"))
    with pytest.raises(SeqdmError, match="several values of target_lang"):
        dm.collate(["kan"])
    dm.collate(["kan"], target_lang="fr")
    module({"tag": TAG}, **MANY_TO_ONE).collate(["kan"])


def test_evaluation_in_another_layout_than_trainings_stops():
    module({"tag": TAG}, batching=DECODER).save_tokenizer("saved")
    saved = {"train": None, "tokenization": {"pretrained": "saved"}}
    with pytest.raises(SeqdmError, match="layout='decoder_only'"):
        module(**saved, test="val", batching={"layout": "encoder_decoder"}).loader("test")


def test_a_prompt_without_a_separator_only_warns():
    assert serious(module({"prompt": "Translate: {source}"}, batching=DECODER)) == {
        "no_separator": False
    }
