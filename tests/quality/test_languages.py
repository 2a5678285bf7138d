import gzip
from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from seqdm.quality import languages
from tests.support import make_module, module_of, random_pairs, write_pairs

ANIMALS = {"Der Hund": "The dog", "Die Katze": "The cat", "Das Pferd": "The horse"}
ACTIONS = {
    "schläft den ganzen Tag vor dem Haus.": "sleeps in front of the house all day.",
    "läuft mit den Kindern über die Wiese.": "runs across the meadow with the children.",
    "hat seit gestern nichts gefressen.": "has not eaten anything since yesterday.",
    "wartet auf uns.": "is waiting for us.",
}
PAIRS = [
    (f"{tier} {handlung}", f"{animal} {action}")
    for tier, animal in ANIMALS.items()
    for handlung, action in ACTIONS.items()
]
SWAPPED = [pair[::-1] for pair in PAIRS]


def language_findings(module):
    kinds = (finding["kind"] for finding in module.report()["findings"])
    return [kind for kind in kinds if kind in languages.KINDS]


def test_a_table_whose_header_is_the_wrong_way_round_stops():
    rows = [("en", "de"), *PAIRS]
    Path("train.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    with pytest.raises(SeqdmError, match=r"train\.tsv: the sides are swapped.*'swapped_sides'"):
        make_module("train.tsv").prepare_data()
    make_module(Corpus("train.tsv", expected_findings=["swapped_sides"])).prepare_data()


@pytest.mark.parametrize("split", ["val", "test"])
def test_swapped_sides_stop_in_an_evaluation_split(split):
    module = module_of(random_pairs(50), **{split: write_pairs(split, SWAPPED)})
    with pytest.raises(SeqdmError, match="the sides are swapped"):
        module.loader(split)


def test_a_side_in_another_language_stops_though_its_text_has_passed_under_its_own_name():
    write_pairs("train", PAIRS)
    corpus = Corpus(source="train.de", target="train.en")
    make_module(corpus).prepare_data()
    with pytest.raises(
        SeqdmError, match="source is named 'fr', and a sample of it reads as German"
    ):
        make_module(corpus, source_lang="fr").prepare_data()


@pytest.mark.parametrize("check_language", [False, True])
def test_a_swap_is_reported_once(check_language):
    module = module_of(SWAPPED, filters={"check_language": check_language})
    assert language_findings(module) == ["swapped_sides"]


@pytest.mark.parametrize(
    ("pairs", "langs"),
    [
        (random_pairs(200), ("de", "en")),
        (random_pairs(12, longest=60), ("de", "en")),
        (SWAPPED[:3], ("de", "en")),
        (SWAPPED[:1] * 100, ("de", "en")),
        (PAIRS[:6] + SWAPPED[6:], ("de", "en")),
        (PAIRS, ("gsw", "en")),
        (PAIRS, ("hi-Latn", "en")),
        (PAIRS, ("mt", "pe")),
        ([(german, german.lower()) for german, _ in PAIRS], ("de", "de-CH")),
    ],
)
def test_doubtful_evidence_is_no_finding(pairs, langs):
    prefix = write_pairs("train", pairs, langs)
    assert not language_findings(make_module(prefix, source_lang=langs[0], target_lang=langs[1]))


def test_a_warm_start_does_not_load_the_identifier(monkeypatch):
    module_of(PAIRS).prepare_data()
    monkeypatch.delattr(languages, "_identifier")
    assert not language_findings(make_module())


@pytest.mark.parametrize(
    ("langs", "is_told_apart"),
    [
        (("hrv", "srp-Latn"), False),
        (("msa", "ind"), False),
        (("amh", "tir"), False),
        (("ces", "slk"), True),
        (("eng", "bod"), True),
        (("fij", "eng"), True),
    ],
)
def test_close_languages_and_those_that_py3langid_lacks(public_data, langs, is_told_apart):
    files = (public_data / f"ntrex100/news.{lang}.gz" for lang in langs)
    sides = [gzip.decompress(file.read_bytes()).decode().split("\n")[:200] for file in files]
    pairs, names = (
        list(zip(*sides, strict=True)),
        {"source_lang": langs[0], "target_lang": langs[1]},
    )
    assert not language_findings(make_module(write_pairs("right", pairs, langs), **names))
    swapped = make_module(write_pairs("swapped", pairs, langs[::-1]), **names)
    assert language_findings(swapped) == (["swapped_sides"] if is_told_apart else [])
