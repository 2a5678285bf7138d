import csv
from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import make_module, module_of, random_pairs, write_pairs

PAIRS = random_pairs(200)
T5 = {"pretrained": "google-t5/t5-small"}


def test_a_tokenizer_that_lacks_the_targets_script_stops():
    pairs = [("The dog is asleep.", "狗在睡觉。"), ("Where is the station?", "车站在哪里")]
    options = {"source_lang": "en", "target_lang": "zh", "tokenization": T5}
    prefix = write_pairs("train", pairs, ("en", "zh"))
    with pytest.raises(SeqdmError, match=r"target tokens .* are unk.*lost: 在.*'unknown_tokens'"):
        make_module(prefix, **options).prepare_data()
    make_module(Corpus(prefix, expected_findings=["unknown_tokens"]), **options).prepare_data()


@pytest.mark.parametrize("kind", ["word", "char"])
def test_unk_in_a_trained_list_of_words_or_characters_only_warns(kind):
    val = write_pairs("val", [("kan Hund Hund Katze", "KAN")])
    with pytest.warns(UserWarning, match="are unk"):
        module_of(PAIRS, val=val, tokenization={"kind": kind}).loader("val")


def test_a_few_blank_references_only_warn():
    pairs = [*random_pairs(39, seed=1, longest=30), ("kan lost", "")]
    with pytest.warns(UserWarning, match="1 of 40 .* no reference"):
        module_of(PAIRS, val=write_pairs("val", pairs)).loader("val")


@pytest.mark.parametrize("split", ["val", "test"])
def test_blank_references_stop(split):
    pairs = random_pairs(40, seed=1, longest=30)
    pairs[::4] = [(source, "") for source, _ in pairs[::4]]
    prefix = write_pairs(split, pairs)
    with pytest.raises(SeqdmError, match=r"lines 1 to 37: 10 of 40 .* no reference"):
        module_of(PAIRS, **{split: prefix}).loader(split)
    module_of(PAIRS, **{split: Corpus(prefix, expected_findings=["blank_references"])}).loader(
        split
    )


def test_a_tsv_with_csvs_quoting_stops_until_quoting_is_set():
    with Path("train.tsv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([("de", "en"), ('kan "lon"', "KAN"), *PAIRS])
    with pytest.raises(SeqdmError, match=r"CSV's quoting.*quoting=True"):
        make_module("train.tsv").prepare_data()
    for quoting in (True, False):
        make_module(Corpus("train.tsv", quoting=quoting)).prepare_data()


def test_a_side_of_ids_stops():
    pairs = [(f"doc-{row}", target) for row, (_, target) in enumerate(PAIRS)]
    with pytest.raises(SeqdmError, match=r"a number as their source.*'numbers'"):
        module_of(pairs).prepare_data()
    make_module(Corpus("train", expected_findings=["numbers"])).prepare_data()


@pytest.mark.parametrize("lang", ["de", "fr"])
def test_t5_goes_on_with_the_languages_that_it_covers(public_data, lang):
    options = {"source_lang": "en", "target_lang": lang, "tokenization": T5}
    make_module(str(public_data / "multi30k/val"), **options).prepare_data()
