"""A file or a data set for each side."""

import csv
import json
from itertools import chain
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqdm import Corpus, Scorer, SeqdmError
from tests.support import dropped_lines, make_module, random_pairs, served

PAIRS = random_pairs(40)
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def write(name, texts, column="text"):
    records = [{"id": at, column: text, "topic": "news"} for at, text in enumerate(texts)]
    form = name.partition(".")[2]
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), name)
    elif form == "saved":
        datasets.Dataset.from_list(records).save_to_disk(name)
    elif form == "json":
        Path(name).write_text(json.dumps(records, indent=1))
    else:
        rows = [records[0], *(record.values() for record in records)]
        lines = {
            "jsonl": map(json.dumps, records),
            "tsv": ("\t".join(map(str, row)) for row in rows),
            "csv": (";".join(map(str, row)) for row in rows),
        }.get(form, texts)
        Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return name


FORMS = ["jsonl", "json", "parquet", "tsv", "csv", "saved", "txt"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", [0, 1])
def test_each_sides_text_column_is_aligned_by_row(form, step, small_shards):
    other = FORMS[FORMS.index(form) - step]
    corpus = Corpus(source=write(f"deu.{form}", SOURCES), target=write(f"eng.{other}", TARGETS))
    module = make_module(corpus, predict=Corpus(source=corpus.source))
    assert list(served(module).values()) == PAIRS
    assert [source for source, _ in served(module, "predict").values()] == SOURCES


def test_unequal_tables_and_unknown_columns_are_errors():
    source = write("deu.jsonl", SOURCES)
    with pytest.raises(SeqdmError, match=r"deu\.jsonl has 40 lines, eng\.parquet has 39"):
        make_module(Corpus(source=source, target=write("eng.parquet", TARGETS[1:]))).prepare_data()
    files = {"source": source, "target": write("eng.jsonl", TARGETS, "body")}
    with pytest.raises(SeqdmError, match=r"eng\.jsonl has no column.*'id', 'body', 'topic'"):
        make_module(Corpus(**files)).prepare_data()
    assert list(served(make_module(Corpus(**files, target_column="body"))).values()) == PAIRS
    Path("eng.tsv").write_text("".join(f"{at}\t{text}\n" for at, text in enumerate(TARGETS)))
    with pytest.raises(SeqdmError, match=r"eng\.tsv has no header.*Its columns are \['0'"):
        make_module(Corpus(source=source, target="eng.tsv")).prepare_data()


def test_whole_lines_stay_whole_whatever_the_suffix():
    Path("a.csv").write_text("Ja, gut\nNein\n")
    Path("b.jsonl").write_text('{"intent": "yes"}\n{"intent": "no"}\n')
    Path("b.json").write_text("[Music] Yes\nNo\n")
    assert served(make_module(Corpus(source="a.csv", target="b.json")))[0] == (
        "Ja, gut",
        "[Music] Yes",
    )
    Path("a.csv").rename("a.txt")
    corpus = Corpus(source="a.txt", target="b.jsonl", expected_findings=["table_as_lines"])
    pairs = served(make_module(corpus))
    assert pairs[1] == ("Nein", '{"intent": "no"}')


@pytest.mark.filterwarnings("ignore:.*also occur")
def test_columns_references_and_bad_rows_go_with_two_tables():
    files = {"source": write("deu.jsonl", SOURCES), "target": write("eng.jsonl", TARGETS)}
    val = Corpus(**files, references=[write("other.parquet", SOURCES)])
    lines = Path("eng.jsonl").read_text().splitlines()
    Path("bad.jsonl").write_text("\n".join([lines[0], "{", *lines[2:]]))
    train = Corpus(source="deu.jsonl", target="bad.jsonl", bad_rows="drop", extra_columns=["id"])
    module = make_module(train, val=val, corpus_defaults={"prompt": "{topic}: {source}"})
    assert served(module)[2] == (f"news: {SOURCES[2]}", TARGETS[2])
    assert dropped_lines(module) == {"malformed": [2]}
    assert all((batch.extras["id"] == batch.indices).all() for batch in module.loader())
    scorer = Scorer(loader := module.loader("val"), metrics=["exact_match"])
    for batch in loader:
        scorer.add(batch, [SOURCES[at] for at in batch.indices])
    assert scorer.compute() == {"exact_match": 100}


def write_records(name, records):
    Path(name).write_text("".join(f"{json.dumps(one) if one else ''}\n" for one in records))
    return name


def test_tables_whose_ids_or_languages_disagree_are_refused():
    german = [{"id": at, "iso_639_3": "deu", "text": text} for at, text in enumerate(SOURCES)]
    english = [{"id": at, "iso_639_3": "eng", "text": text} for at, text in enumerate(TARGETS)]
    files = {"source": write_records("a.jsonl", german), "target": "b.jsonl"}
    write_records("b.jsonl", [*english[:5], english[6], english[5], *english[7:]])
    with pytest.raises(SeqdmError, match=r"a\.jsonl, line 6 has the id '5', and b\.jsonl"):
        make_module(Corpus(**files)).prepare_data()
    assert len(served(make_module(Corpus(**files, target_column="text")))) == 40
    write_records("b.jsonl", english)
    with pytest.raises(SeqdmError, match="line 1 is 'eng' to 'deu', but it is read as de"):
        make_module(Corpus(source="b.jsonl", target="a.jsonl")).prepare_data()


def test_blank_lines_in_different_places_are_refused():
    german, english = ([{"text": text} for text in side] for side in (SOURCES, TARGETS))
    files = {"source": write_records("a.jsonl", [*german[:3], None, *german[4:]])}
    files["target"] = write_records("b.jsonl", [*english[:9], None, *english[10:]])
    with pytest.raises(SeqdmError, match="blank lines in different places, from line 4 on"):
        make_module(Corpus(**files)).prepare_data()


def test_a_numbered_table_is_not_read_as_whole_lines():
    Path("a.csv").write_text("id,foo\n" + "".join(f"{at},{x}\n" for at, x in enumerate(SOURCES)))
    with pytest.raises(SeqdmError, match=r"a\.csv has no header that names its text"):
        make_module(Corpus(source="a.csv", target=write("b.txt", ["x", *TARGETS]))).prepare_data()


@pytest.mark.parametrize("title", ["sep=,\n", "Exported texts\n\n"])
def test_tables_under_a_title_are_not_taken_for_plain_lines(title):
    Path("de.csv").write_text(f"{title}id,text\n1,Haus\n2,Hund\n")
    Path("en.csv").write_text(f"{title}id,text\n1,house\n2,dog\n")
    module = make_module(Corpus(source="de.csv", target="en.csv"))
    assert served(module) == {0: ("Haus", "house"), 1: ("Hund", "dog")}


@pytest.mark.parametrize("fault", ["order", "far blanks", "first blank"])
def test_tables_are_compared_over_their_whole_length(fault, small_shards):
    ids = [{"id": at} if fault == "order" else {} for at in range(300)]
    de, en = ([json.dumps(one | {"text": f"kan {at}"}) for at, one in enumerate(ids)] for _ in "12")
    if fault == "order":
        en.reverse()
    else:
        de[5 if fault == "far blanks" else 0] = en[290] = ""
    Path("de.jsonl").write_text("\n".join(de))
    Path("en.jsonl").write_text("\n".join(en))
    with pytest.raises(SeqdmError, match=r"has the id|blank lines in different places"):
        make_module(Corpus(source="de.jsonl", target="en.jsonl")).setup()


QUOTED = [("Ja, gut.", 'Yes, "fine".'), ("Nein.", "No."), ("So, so.", "Well, well.")]


def write_columns(names, delimiter=",", suffix="csv"):
    for side, lang in enumerate(["de", "en"]):
        with Path(f"{lang}.{suffix}").open("w", newline="") as file:
            rows = [*([names[side]] for _ in names[:1]), *([pair[side]] for pair in QUOTED)]
            csv.writer(file, delimiter=delimiter).writerows(rows)
    return {"source": f"de.{suffix}", "target": f"en.{suffix}"}


@pytest.mark.parametrize("names", [("German", "English"), ("deu", "text_en")])
def test_a_single_column_under_its_languages_name_is_a_table(names):
    assert list(served(make_module(Corpus(**write_columns(names)))).values()) == QUOTED
    with pytest.raises(SeqdmError, match="column"):
        make_module(Corpus(**write_columns(names[::-1]))).setup()


@pytest.mark.parametrize("form", [((), ",", "csv"), (("text", "text"), "\t", "tsv")])
def test_quotes_that_a_sides_file_keeps_are_reported(form):
    files = write_columns(*form)
    with pytest.raises(SeqdmError, match="quoting=True"):
        make_module(Corpus(**files)).loader()
    assert list(served(make_module(Corpus(**files, quoting=True))).values()) == QUOTED


def test_tables_with_ids_can_be_read_in_both_directions():
    files = {"source": write("deu.jsonl", SOURCES), "target": write("eng.jsonl", TARGETS)}
    corpus = Corpus(**files, both_directions=True, tag="<2{target_lang}>", join=2)
    corpus_ids = [batch.corpus_ids.tolist() for batch in make_module(corpus).loader()]
    assert sorted(chain(*corpus_ids)) == [0] * 20 + [1] * 20
