"""The one rule for columns, on files as users have them."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqdm import Corpus, SeqdmError
from tests.corpus.test_tables import CLEAN, table
from tests.support import INPUTS, make_module, served, write_pairs

ANIMALS = [("der Hund schläft", "the dog sleeps"), ("die Katze frisst", "the cat eats")]
pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


def pairs(module, split="train"):
    return list(served(module, split).values())


def predicted(data, **options):
    module = make_module(write_pairs("t", [("a", "b")]), predict=data, **options)
    return [source for source, _ in pairs(module, "predict")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("header_reversed.csv", {}),
        ("header_reversed.csv", {"header": True}),
        ("header_locale.tsv", {}),
        ("header_locale.tsv", {"header": True}),
        ("array.json", {}),
        ("array_pretty.json", {}),
        ("pairs.txt", {"delimiter": "\t"}),
        ("pairs.txt", {"source_column": 0, "target_column": 1}),
        ("lang_columns.tsv", {"source_column": 2, "target_column": 3}),
    ],
)
def test_sides_land_where_they_belong(name, options):
    assert pairs(make_module(Corpus(INPUTS / name, **options)))[:2] == ANIMALS


@pytest.mark.parametrize(
    "header",
    ["eng#deu", "Englisch#Deutsch", "text_en#text_de", "eng_Latn#deu_Latn", "English (US)#GER"],
)
def test_a_language_goes_by_any_code_or_name(header):
    text = f"source#{header}\nweb#x#a b\nweb#y z#c\n"
    assert served(table("t.tsv", text.replace("#", "\t"))) == CLEAN


@pytest.mark.parametrize(
    "first", ["ja#yes", "der#the", "Englisch#English", "Deutsch ist schwer#German is hard"]
)
def test_a_word_list_keeps_its_first_pair(first):
    rows = [first.split("#"), ["a", "x"], ["Deutsch", "English"]]
    module = table("t.tsv", "\n".join(map("\t".join, rows)))
    assert pairs(module) == list(map(tuple, rows))


@pytest.mark.parametrize("form", ["jsonl", "parquet", "table"])
def test_indonesian_is_not_the_row_numbers(form):
    data = INPUTS / "indonesian.jsonl"
    records = pa.Table.from_pylist(list(map(json.loads, data.read_text().splitlines())))
    pq.write_table(records, "t.parquet")
    data = {"jsonl": data, "parquet": "t.parquet", "table": records}[form]
    module = make_module(data, predict=data, source_lang="id")
    assert pairs(module)[0] == ("anjing itu tidur", "the dog sleeps")
    assert pairs(module, "predict")[1] == ("kucing itu makan", "")


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "parquet"])
def test_a_flat_id_column_counts_only_if_it_holds_text(suffix):
    def module(cell):
        record = {"id": cell, "en": "dog", "note": "-"}
        Path("t.tsv").write_text(f"id\ten\tnote\n{cell}\tdog\t-\n")
        Path("t.jsonl").write_text(json.dumps(record))
        pq.write_table(pa.Table.from_pylist([record]), "t.parquet")
        return make_module(f"t.{suffix}", source_lang="id")

    assert pairs(module("anjing")) == [("anjing", "dog")]
    with pytest.raises(SeqdmError, match=r"numbers and not text in 'id'.*'id', 'en', 'note'"):
        module("17").prepare_data()


@pytest.mark.parametrize(
    ("name", "options", "listed"),
    [
        ("lang_columns.tsv", {"source_lang": "deu", "target_lang": "eng"}, "'deu', 'eng', 'der"),
        ("lang_columns.tsv", {}, "'deu', 'eng', 'der"),
        ("header_other.tsv", {}, "'fr', 'es'"),
        ("header_other.tsv", {"header": True}, "'fr', 'es'"),
    ],
)
def test_a_layout_in_doubt_lists_the_columns(name, options, listed):
    with pytest.raises(SeqdmError, match=f"Its columns are .{listed}"):
        make_module(Corpus(INPUTS / name, **options)).prepare_data()


def test_regions_must_not_be_guessed():
    text = "de\ten-US\ten-GB\na b\tx\t-\nc\ty z\t-\n"
    with pytest.raises(SeqdmError, match="ambiguous columns for 'en'"):
        table("t.tsv", text).prepare_data()
    assert served(table("t.tsv", text, target_lang="en_US")) == CLEAN


@pytest.mark.parametrize(
    ("name", "options", "sentences"),
    [
        ("words.tsv", {"header": False}, ["Datei", "Bearbeiten", "Text", "Hilfe"]),
        ("commas.csv", {"delimiter": "\t"}, ["Ja, gern.", "Nein, danke."]),
    ],
)
def test_predict_gets_whole_sentences_or_stops(name, options, sentences):
    with pytest.raises(SeqdmError, match="Its columns are"):
        predicted(INPUTS / f"predict_{name}")
    assert predicted(Corpus(INPUTS / f"predict_{name}", **options)) == sentences


def test_predict_takes_the_sentences_beside_ids_or_stops():
    assert predicted(INPUTS / "predict_ids.tsv") == ["Ja, gern.", "Nein, danke."]
    Path("t.tsv").write_text((INPUTS / "predict_ids.tsv").read_text().replace("sentence", "Satz"))
    with pytest.raises(SeqdmError, match="Its columns are"):
        predicted("t.tsv")


def test_quoting_and_spaces():
    quoted = make_module(Corpus(INPUTS / "pandas_quoted.tsv", quoting=True))
    assert pairs(quoted)[0] == ('er sagt "ja"', 'he says "yes"')
    assert pairs(make_module(INPUTS / "space_quote.csv")) == [("Ja.", "Yes.")]
    assert pairs(table("t.csv", 'de,en\n"a", "x, y"\n')) == [("a", "x, y")]
    assert pairs(table("t.csv", 'de, en\na, x\nb,"y"\n')) == [("a", "x"), ("b", "y")]
    assert pairs(table("t.csv", "de,en\na, x\n")) == [("a", " x")]
    assert pairs(table("t.csv", '"a,x"\n', quoting=False)) == [('"a', 'x"')]


def test_bare_delimiters_at_the_end_are_no_pairs(small_shards):
    Path("val.csv").write_text("de;en\na;x\n;\nb;y\n" + ";\n" * 300 + " ; ;\n")
    module = make_module(write_pairs("t", [("a", "b")]), val="val.csv")
    assert pairs(module, "val") == [("a", "x"), ("", ""), ("b", "y")]
    assert module.report()["splits"]["val"][0]["skipped_rows"] == 301


def test_one_file_as_both_sides():
    name = str(INPUTS / "pairs.txt")
    assert pairs(make_module(Corpus(source=name, target=name))) == ANIMALS
    Path("copy.txt").write_text("a b\n")
    with pytest.raises(SeqdmError, match=r"one file.*delimiter"):
        make_module("copy.txt").prepare_data()
    assert pairs(make_module(Corpus(source="copy.txt", target="copy.txt"))) == [("a b", "a b")]


def test_a_header_is_no_pair_when_columns_are_chosen_by_number():
    corpus = Corpus(INPUTS / "numbered_header.csv", source_column=1, target_column=2)
    module = make_module(corpus, predict=corpus, source_lang="en", target_lang="de")
    assert served(module)[0] == ("Save the file", "Datei speichern")
    assert len(served(module)) == len(served(module, "predict")) == 2
    numbers = {"source_column": 1, "target_column": 2}
    assert served(table("t.tsv", "1\ta b\tx\n2\tc\ty z\n", **numbers)) == CLEAN
    assert len(served(table("t.tsv", "n\tDeutsch\tGerman\nv\tgehen\tgo\n", **numbers))) == 2
    with pytest.raises(SeqdmError, match=r"'Nr' above a column of numbers.*header=True"):
        table("t.tsv", "Nr\tAlt\tNeu\n1\ta b\tx\n", **numbers).prepare_data()


def test_source_and_target_columns_must_be_in_the_direction_that_the_table_states():
    path, pair = INPUTS / "direction.jsonl", ("See you soon!", "Bis bald!")
    assert served(make_module(path, source_lang="en", target_lang="deu_Latn"))[1] == pair
    for splits in ({"train": path}, {"train": write_pairs("t", [pair]), "predict": path}):
        with pytest.raises(SeqdmError, match="line 1 is en-de_DE, and no row is de-en"):
            make_module(**splits).prepare_data()
    reverse = Corpus(path, source_column="target", target_column="source")
    assert served(make_module(reverse))[1] == pair[::-1]


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
@pytest.mark.parametrize(
    ("column", "right", "wrong"),
    [("src_lang", "German", "fr"), ("langpair", "deu_Latn-eng_Latn", "de_DE-zh-TW")],
)
def test_every_rows_direction_is_checked(column, right, wrong, suffix):
    rows = [[column, "src", "tgt"], [right, "a", "x"], [wrong, "b", "y"]]
    Path("t.tsv").write_text("\n".join(map("\t".join, rows)))
    pq.write_table(pa.table({name: cells for name, *cells in zip(*rows, strict=True)}), "t.parquet")
    assert served(make_module(f"t.{suffix}")) == {0: ("a", "x")}


@pytest.mark.parametrize(
    "header", ["Source Text,Target Text", "src_sentence,tgt_sentence", "0,1", "source,target"]
)
def test_usual_headers_are_no_pairs(header):
    assert served(table("t.csv", f"{header}\na b,x\nc,y z\n")) == CLEAN


def test_a_lone_source_column_may_tell_where_a_pair_is_from():
    text = "source,source_text,target_text\nweb,a b,x\nbook,c,y z\n"
    assert served(table("t.csv", text)) == CLEAN


def test_labels_with_languages_are_in_doubt():
    with pytest.raises(SeqdmError, match="Its columns are"):
        table("t.csv", "Source (en-US),Target (de-DE)\na b,x\nc,y z\n").prepare_data()


@pytest.mark.parametrize("stated", ["ende", "en to de", "en→de", "en|de", "en_US->de_DE"])
def test_a_direction_may_be_stated_in_many_ways(stated):
    with pytest.raises(SeqdmError, match=r"line 2 is en.*-de"):
        table("t.tsv", f"Language Pair\tsource\ttarget\n{stated}\ta\tb\n").prepare_data()
