import bz2
import contextlib
import csv
import gzip
import json
import lzma
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import datasets
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqdm import Corpus, SeqdmError
from seqdm.corpus.formats import READERS
from seqdm.corpus.formats.arrow import read_tables
from seqdm.corpus.locating import locate
from seqdm.options.spec import CorpusSpec
from tests.support import (
    INPUTS,
    damaged,
    dropped_lines,
    make_module,
    served,
    train_report,
    write_pairs,
)

CLEAN = {0: ("a b", "x"), 1: ("c", "y z")}
pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped", "ignore:.*inline codes")


def table(name, text, **options):
    Path(name).write_bytes(text.encode())
    return make_module(Corpus(name, **options))


def test_tsv_cells_are_literal():
    module = table("t.tsv", '"Hi\tHallo\nNA\tnull\n007\t1.50\n')
    assert list(served(module).values()) == [('"Hi', "Hallo"), ("NA", "null"), ("007", "1.50")]


@pytest.mark.parametrize("row", ["p\tq\tr", "p"])
@pytest.mark.parametrize("line", [1, 3])
def test_a_row_of_the_wrong_width_is_an_error_or_a_counted_drop(row, line):
    rows = ["a b\tx", "c\ty z"]
    rows.insert(line - 1, row)
    with pytest.raises(SeqdmError, match=rf"t\.tsv, line {line} has \d cells where 2"):
        table("t.tsv", "\n".join(rows)).prepare_data()
    module = table("t.tsv", "\n".join(rows), bad_rows="drop")
    assert list(served(module).values()) == list(CLEAN.values())
    assert dropped_lines(module) == {"malformed": [line]}


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "|"])
@pytest.mark.parametrize(
    "text",
    [
        "a b#x\nc#y z\n",
        "de#en\na b#x\nc#y z",
        "My corpus\n\nde#en\na b#x\nc#y z\n",
        "My corpus#\nde#en\na b#x\nc#y z\n",
        "\ufeffEn# DE \r\nx#a b\r\ny z#c\r\n",
        "id#en#score#de\n1#x#0.5#a b\n2#y z#1#c\n",
        "\nde#en\n\na b#x\n \nc#y z\n\n",
        "source#target\na b#x\nc#y z\n",
    ],
)
def test_table_layouts_give_the_clean_result(text, delimiter):
    name = "t.tsv" if delimiter == "\t" else "t.csv"
    assert served(table(name, text.replace("#", delimiter))) == CLEAN


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("1\ta\tx\n", "'1', 'a', 'x'"),
        ("de\ten\tDE\na\tx\tb\n", "'de', 'en', 'DE'"),
        ("de\tfr\na\tx\n", "'de', 'fr'"),
    ],
)
def test_ambiguous_columns_are_listed(text, listed):
    with pytest.raises(SeqdmError, match=listed):
        table("t.tsv", text).prepare_data()


def test_columns_can_be_chosen_by_name_or_number():
    text = "n\tEnglish\tGerman\n1\tx\ta b\n2\ty z\tc\n"
    assert served(table("t.tsv", text, source_column="German", target_column="English")) == CLEAN
    assert served(table("t.tsv", text, source_column=2, target_column=1, header=True)) == CLEAN


def test_pairs_above_a_header_are_never_passed_over():
    text = "a\tx\nde\ten\n"
    with pytest.raises(SeqdmError, match="line 2 looks like a header"):
        table("t.tsv", text).prepare_data()
    assert len(served(table("t.tsv", text, header=False))) == 2


@pytest.mark.parametrize("text", ["a b\tx\nc\ty\n", "a b\nc\n", "en\tde\nx\ta b\ny\tc\n"])
def test_predict_reads_a_tables_source_alone(text):
    Path("new.tsv").write_text(text)
    module = make_module(write_pairs("t", [("a", "b")]), predict="new.tsv")
    assert served(module, "predict") == {0: ("a b", ""), 1: ("c", "")}


def test_a_quoted_tsv_is_not_read_with_its_quotes():
    text = '"de"\t"en"\n"a b"\t"x"\n"c"\t"y z"\n'
    with pytest.raises(SeqdmError, match="header in quotes"):
        table("t.tsv", text, quoting=False).prepare_data()
    assert served(table("t.csv", text)) == served(table("t.tsv", text)) == CLEAN


def test_csv_quoting_keeps_line_numbers_true():
    module = table("t.csv", 'Title\nde,en\n"a, b","x\n""y"""\n\nc,\n')
    assert served(module) == {0: ("a, b", 'x\n"y"')}
    assert dropped_lines(module) == {"empty": [6]}
    assert train_report(module)["skipped_rows"] == 2
    with pytest.raises(SeqdmError, match=r"t\.csv, line 3 is not valid CSV"):
        table("t.csv", 'de,en\na,x\n"b,y\nc,z\n').prepare_data()
    with pytest.raises(SeqdmError, match="delimiter"):
        table("t.csv", "a,b;x\nc,d;y\n").prepare_data()


def test_jsonl_counts_null_and_missing_sides_as_empty():
    module = table("t.jsonl", '{"de":"a","en":null}\n\n{"de":"b"}\n{"en":"x","de":"c","n":[1]}\n')
    assert served(module) == {2: ("c", "x")}
    assert dropped_lines(module) == {"empty": [1, 3]}


@pytest.mark.parametrize(
    "line", ['{"de": "b", "en"', '["b"]', '{"de": 7, "en": "y"}', '{"de":"\\ud800"}', "{}{}"]
)
@pytest.mark.parametrize("before", [1, 1500])
def test_broken_json_names_its_line(line, before):
    with pytest.raises(SeqdmError, match=rf"t\.jsonl, line {before + 1}\b"):
        table("t.jsonl", '{"de": "a", "en": "x"}\n' * before + line).prepare_data()


@pytest.mark.parametrize("line", ['{"de": "b", "en"', '["b"]', "null", '{"de": 7, "en": "y"}'])
@pytest.mark.parametrize("at", [0, 1])
def test_a_bad_line_of_json_can_be_dropped(line, at):
    lines = ['{"de": "a b", "en": "x"}', '{"de": "c", "en": "y z"}']
    lines.insert(at, line)
    module = table("t.jsonl", "\n".join(lines), bad_rows="drop")
    assert list(served(module).values()) == list(CLEAN.values())
    assert dropped_lines(module) == {"malformed": [at + 1]}


def test_a_json_array_may_hold_what_python_writes():
    assert served(make_module(INPUTS / "nan.json")) == {0: ("Tür", "Door"), 1: ("Wand", "Wall")}


def test_line_breaks_in_a_quoted_tsv_lead_to_the_quoting_option():
    path = INPUTS / "pandas_newline.tsv"
    with pytest.raises(SeqdmError, match=r"line 3 has 1 cells.*quoting=True"):
        make_module(path).prepare_data()
    assert served(make_module(Corpus(path, quoting=True)))[1] == ("Eins\nzwei", "One\ntwo")


def test_a_data_frame_is_a_table():
    columns = {"en": ["x", None, "y z"], 7: [1, "mixed", {}], "de": ["a b", "e", "c"]}
    frame = pandas.DataFrame(columns, index=[9, 5, 1])
    assert served(make_module(frame)) == {0: CLEAN[0], 2: CLEAN[1]}
    with pytest.raises(SeqdmError, match="Column '7' of the train DataFrame is not all text"):
        make_module(Corpus(frame, source_column="7")).prepare_data()


def test_bad_parquet_is_named():
    pq.write_table(pa.table({"de": ["a"], "en": [1]}), "t.parquet")
    with pytest.raises(SeqdmError, match=r"'en' of t\.parquet holds int64"):
        make_module("t.parquet").prepare_data()
    Path("t.parquet").write_bytes(Path("t.parquet").read_bytes()[:-20])
    with pytest.raises(SeqdmError, match=r"Cannot read t\.parquet"):
        make_module("t.parquet").prepare_data()


def tmx(pairs, prologue=""):
    units = "".join(
        f'<tu>\n<tuv xml:lang="en-US"><seg>{escape(target)}</seg></tuv>'
        f'<tuv xml:lang="DE-DE"><note>n</note><seg>{escape(source)}</seg></tuv></tu>\n'
        for source, target in pairs
    )
    return f'<?xml version="1.0"?>{prologue}\n<tmx><header/><body>\n{units}</body></tmx>'


def test_tmx_keeps_the_text_of_inline_tags_and_not_their_codes():
    inline = '<bpt i="1">&lt;b></bpt>a<ept i="1">&lt;/b></ept> <hi>b</hi><ph>{1}</ph> &amp;'
    text = tmx([("@", "x"), ("c", "")], '<!DOCTYPE tmx SYSTEM "absent.dtd">').replace("@", inline)
    module = table("t.tmx", text)
    assert served(module) == {0: ("a b{1} &", "x")}
    assert dropped_lines(module) == {"empty": [5]}


@pytest.mark.parametrize(
    ("prologue", "text", "message"),
    [
        ('<!DOCTYPE tmx [<!ENTITY e "boo">]>', "&e;", "line 1 has the entity 'e'"),
        ('<!DOCTYPE tmx [<!ENTITY e SYSTEM "secret">]>', "&e;", "line 1 has the entity 'e'"),
        ('<!DOCTYPE tmx SYSTEM "secret">', "&e;", "line 4 has the entity 'e'"),
        ("", "a & b", "line 4 is not valid XML"),
        ("", "a</seg><seg>b", "line 3 has two texts in 'de-de'"),
    ],
)
def test_bad_tmx_names_its_line(prologue, text, message):
    Path("secret").write_text('<!ENTITY e "boo">')
    with pytest.raises(SeqdmError, match=message):
        table("t.tmx", tmx([("@", "x")], prologue).replace("@", text)).prepare_data()


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ('{"de": "b", "en"', r"t\.json is not valid JSON: .*line 3 column"),
        ('{"de": "b"}] []', r"t\.json is not valid JSON: Extra data: line 3"),
        ('{"de": "\\ud800 "}', r"t\.json, line 3.* is not text"),
        ('{"de": "\\udc00"}', r"t\.json, line 3.* is not text"),
    ],
)
def test_a_broken_json_array_names_the_place(item, message):
    with pytest.raises(SeqdmError, match=message):
        table("t.json", "[" + '{"de": "a", "en": "\\\\ud800"},\n' * 2 + item + "]").prepare_data()


def test_an_array_numbers_its_objects_and_drops_only_the_bad_ones():
    records = [{"de": f"a {number}", "en": "x", "unused": "\ud83d"} for number in range(400)]
    records[320]["en"], records[321] = "\ud83d", 7
    module = table("t.json", json.dumps(records), bad_rows="drop")
    assert dropped_lines(module) == {"malformed": [321, 322]}
    assert served(module)[399] == ("a 399", "x")


@pytest.mark.parametrize("half", ["\ud83d", "\ud83d x", "\ude00"])
def test_half_a_surrogate_pair_in_a_line_of_json_is_named(half):
    line = json.dumps({"de": "a", "en": "x", "title": half})
    with pytest.raises(SeqdmError, match=r"t\.jsonl, line 1 .* half a surrogate pair"):
        table("t.jsonl", line).prepare_data()


def test_long_csv_cells_are_read_without_changing_the_limit_of_the_process():
    limit = csv.field_size_limit()
    cell = "word " * 100_000
    assert len(cell) > limit
    Path("t.csv").write_text(f'de,en\n"{cell}",x\n')
    # The profiler sees the limit at every call, as another thread could.
    limits = set()
    sys.setprofile(lambda *_: limits.add(csv.field_size_limit()))
    try:
        [chunk] = chunks_of("t.csv")
    finally:
        sys.setprofile(None)
    assert chunk.columns["source"].to_pylist() == [cell]
    assert limits == {limit}


def test_a_csv_cell_may_be_as_long_as_max_line_bytes_whatever_the_process_allows():
    cell = "word\n" * 400_000
    text = f'de,en,unused\na,x,"{cell}"\n'
    before = csv.field_size_limit(10)
    try:
        with pytest.raises(SeqdmError, match=r"t\.csv, line 2 .* larger than field limit"):
            table("t.csv", text, max_line_bytes=len(cell) - 1).prepare_data()
        assert served(table("t.csv", text, max_line_bytes=len(cell))) == {0: ("a", "x")}
        assert csv.field_size_limit() == 10
    finally:
        csv.field_size_limit(before)


def test_a_new_format_needs_only_a_reader_and_its_entry(monkeypatch):
    def read_feather(path, spec):
        data = pa.ipc.open_file(path).read_all()
        return read_tables([data], data.schema, spec, str(path))

    monkeypatch.setitem(READERS, ".feather", read_feather)
    data = pa.table({"en": ["x", "y z"], "de": ["a b", "c"]})
    with pa.ipc.new_file("t.feather", data.schema) as file:
        file.write_table(data)
    Path("t.en").write_text("x\ny z\n")
    assert served(make_module("t.feather")) == CLEAN
    assert served(make_module(Corpus(source="t.feather", target="t.en"))) == CLEAN


def test_a_huge_row_is_refused_early():
    row = '"a\nb",' * 200_000
    with pytest.raises(SeqdmError, match=r"row at t\.csv, line 2 is longer than the limit"):
        table("t.csv", f"de,en\n{row}", max_line_bytes=1000).prepare_data()


def test_parquet_is_unpacked_a_little_at_a_time():
    cells = pa.DictionaryArray.from_arrays([0] * 1000, ["word " * 20_000])
    table = pa.table({"de": cells, "en": cells})
    pq.write_table(table, "t.parquet", compression="none", store_schema=False)
    sizes = [chunk.columns["source"].nbytes for chunk in chunks_of("t.parquet")]
    assert max(sizes) < sum(sizes) / 7


def chunks_of(data, **options):
    langs = {"source_lang": "de", "target_lang": "en"}
    return locate(
        CorpusSpec(data, split="val", name="name", direction="de-en", **langs, **options)
    ).chunks()


SEEDS = {
    "t.tsv": b"de\ten\na\tx\n",
    "t.csv": b'de, en\n"a", "x"\n,\n',
    "t.jsonl": b'{"translation": {"de": "a", "en": "x"}}\n',
    "t.json": b'[{"de": "a", "en": "\\ud83d\\ude00", "n": 1e5}]',
    "t.tmx": tmx([("a", "x")]).encode(),
    "t.parquet": b"PAR1\x15\x00PAR1",
    "t.tsv.gz": gzip.compress(b"a\tx\n", mtime=0),
    "t.tsv.bz2": bz2.compress(b"a\tx\n"),
    "t.tsv.xz": lzma.compress(b"a\tx\n"),
    "t.tsv.zst": pa.compress(b"a\tx\n", "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=150)
@given(data=st.data(), header=st.none() | st.booleans(), quoting=st.none() | st.booleans())
def test_any_bytes_give_pairs_or_an_error(name, data, header, quoting):
    Path(name).write_bytes(data.draw(damaged(SEEDS[name])))
    with contextlib.suppress(SeqdmError):
        for chunk in chunks_of(name, header=header, quoting=quoting):
            for column in chunk.columns.values():
                column.validate(full=True)
                assert len(column) == len(chunk)


def write(form, pairs):
    flat = [{"de": source, "en": target} for source, target in pairs]
    records = [{"translation": record} for record in flat] if "nested" in form else flat
    if form == "aligned":
        return write_pairs("t", pairs)
    if form == "dataset":
        return datasets.Dataset.from_list(records)
    if form.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(records), form)
    elif form.endswith("csv"):
        with Path(form).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("de", "en"), *pairs])
    elif form.endswith(".json"):
        Path(form).write_text(json.dumps(records, indent=1))
    elif form.endswith("tmx"):
        Path(form).write_text(tmx(pairs), "utf-16")
    elif "tsv" in form:
        text = "".join(f"{source}\t{target}\n" for source, target in [("de", "en"), *pairs])
        Path(form).write_bytes(gzip.compress(text.encode()))
    else:
        lines = [json.dumps(record, ensure_ascii="nested" in form) for record in records]
        Path(form).write_bytes("\n".join(lines).encode())
    return form


FORMS = ["aligned", "t.tsv.gz", "t.csv", "t.jsonl", "nested.jsonl", "t.parquet", "nested.parquet"]
FORMS += ["t.json", "nested.json", "t.tmx"]
texts = st.text(st.characters(codec="utf-8") | st.sampled_from('",;\t\n\r \\|'), max_size=40)


@pytest.mark.parametrize("form", [*FORMS, "dataset"])
@given(pairs=st.lists(st.tuples(texts, texts), min_size=1, max_size=25))
def test_any_pairs_read_back_the_same(form, pairs, small_shards):
    # What the formats cannot express.
    controls = "".join(map(chr, [*range(9), *range(11, 32), 0xFFFE, 0xFFFF]))
    unsaid = {"aligned": "\n\r\ufeff", "t.tsv.gz": "\n\r\t", "t.tmx": controls}
    for character in unsaid.get(form, ""):
        pairs = [tuple(text.replace(character, "") for text in pair) for pair in pairs]
    langs = {"source_lang": "de", "target_lang": "en"}
    text = locate(
        CorpusSpec(write(form, pairs), split="train", name="name", direction="de-en", **langs)
    )
    read = [
        pair
        for chunk in text.chunks()
        for pair in zip(*(texts.to_pylist() for texts in chunk.columns.values()), strict=True)
    ]
    assert read == pairs
