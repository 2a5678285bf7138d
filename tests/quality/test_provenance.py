"""Files that may have been put together wrongly stop a run, unless that is expected."""

from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import INPUTS, kept, make_module, random_pairs, write_pairs

pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


def assert_stops(kind, message, split="train", **options):
    def module(**more):
        train = write_pairs("other", [("kan", "x")])
        return make_module(**{"train": train, split: Corpus(**options, **more)})

    for _ in ("cold", "warm"):
        with pytest.raises(SeqdmError, match=f"{message}.*expected_findings=..{kind}"):
            module().loader(split)
    assert kind in [finding["kind"] for finding in module().report()["findings"]]
    assert list(module(expected_findings=[kind]).loader(split))


def write_folders(**folders):
    for folder, names in folders.items():
        Path(folder).mkdir()
        for name in names.split():
            Path(folder, name).write_text(f"{folder}/{name}\n")


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("train", {"target": "odd/*"}),
        ("train", {"target": "en/*", "source_factors": ["odd/*"]}),
        ("val", {"target": "en/*", "references": ["odd/*"]}),
    ],
)
def test_globs_whose_names_do_not_pair_stop(split, options):
    write_folders(de="a b", en="a b", odd="x y")
    assert_stops("unpaired_files", "de/a with odd/x", split, source="de/*", **options)


@pytest.mark.parametrize(
    ("sources", "targets"),
    [
        ("a.de.txt", "a.en.txt"),
        ("train.src", "train.tgt"),
        ("news_deu_1 web_deu_2", "news_eng_1 web_eng_2"),
        ("1 2 10", "01 02 10"),
    ],
)
def test_names_may_differ_in_what_tells_their_side(sources, targets):
    write_folders(de=sources, en=targets)
    assert kept(make_module(Corpus(source="de/*", target="en/*")))


@pytest.mark.parametrize("options", [{"data": "d/*"}, {"source": "d/*.de", "target": "d/*.en"}])
def test_a_glob_does_not_take_test_files_into_training(options):
    Path("d").mkdir()
    pairs = random_pairs(200)
    write_pairs("d/train", pairs)
    write_pairs("d/test", [("eins", "one"), ("zwei", "two")])
    assert_stops("evaluation_files", r"d/test\.en, lines 1 to 2: 2 of 202", **options)
    assert len(kept(make_module(Corpus(**options), test="d/test"))) == len(pairs)


@pytest.mark.parametrize("options", [{"join": 4}, {"context": 1, "prompt": "{context} {source}"}])
def test_a_document_id_for_each_line_stops(options):
    options = options | {"data": write_pairs("t", random_pairs(60)), "documents": "t.ids"}
    Path("t.ids").write_text("".join(f"doc{line // 2}\n" for line in range(60)))
    assert kept(make_module(Corpus(**options)))
    Path("t.ids").write_text("".join(f"doc{line}\n" for line in range(60)))
    assert_stops("document_ids", "Every line has another id", **options)


def test_rows_that_are_read_as_whole_lines_stop():
    Path("a.txt").write_text("Ja\nNein\n")
    Path("b.jsonl").write_text('{"intent": "yes"}\n{"intent": "no"}\n')
    assert_stops("table_as_lines", "with its JSON", source="a.txt", target="b.jsonl")
    Path("b.txt").write_text("1\tyes\n2\tno\n")
    assert_stops("table_as_lines", "its cells", source="a.txt", target="b.txt", target_column=1)


def test_bad_rows_that_are_pieces_of_quoted_cells_stop():
    assert_stops("quoting", "quoting=True", data=INPUTS / "pandas_newline.tsv", bad_rows="drop")
