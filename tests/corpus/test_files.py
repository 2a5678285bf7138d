"""Plain files of lines: their ends, encodings and compressions, and files that are not text."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError
from tests.support import INPUTS, dropped_lines, make_module, random_pairs, served, write_pairs

CLEAN = {0: ("für", "x"), 1: ("c", "y")}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


def files(source, target, **options):
    Path("t.de").write_bytes(source)
    Path("t.en").write_bytes(target)
    return Corpus("t", **options)


def test_only_lf_ends_a_line():
    module = make_module(files(b"a\rb\nc\n", b"x\ny\r\n"))
    assert served(module) == {0: ("a\rb", "x"), 1: ("c", "y")}


@pytest.mark.parametrize("odd", ["\u2028", "\u2029", "\x85", "\f", "\v", "\0", "\t", "\x1c"])
def test_other_separators_stay_in_their_line(odd):
    module = make_module(files(f"a{odd}b\nc\n".encode(), b"x\ny\n"))
    assert served(module) == {0: (f"a{odd}b", "x"), 1: ("c", "y")}


@pytest.mark.parametrize("text", [b"a\rb\r", b"a\rb", b"a\rb\rc\n", b"some words\r" * 500_000])
def test_cr_only_line_ends_are_named(text):
    with pytest.raises(SeqdmError, match=r"t\.de has CR-only line ends"):
        make_module(files(text, text)).prepare_data()


@pytest.mark.parametrize(
    "source",
    [
        "für\nc\n".encode("utf-8-sig"),
        "für\r\nc\r\n".encode("utf-16"),
        "\ufefffür\nc\n".encode("utf-16-be"),
        "für\nc\n".encode("utf-32"),
        "für\nc".encode(),
        "für\nc\n\n \n\r\n".encode(),
    ],
)
def test_marks_and_file_ends_give_the_clean_result(source):
    assert served(make_module(files(source, b"x\ny\n"))) == CLEAN


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compressed_files_of_several_members(ending):
    compress = COMPRESSORS[ending]
    Path(f"t.de.{ending}").write_bytes(compress("für\n".encode()) + compress(b"c\n"))
    Path("t.en").write_bytes(b"x\ny\n")
    assert served(make_module("t")) == CLEAN


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_compressed_file_under_a_plain_name_gets_the_suffix_that_reads_it(ending, encoding):
    corpus = files(COMPRESSORS[ending]("für\nc\n".encode(encoding)), b"x\ny\n", encoding=encoding)
    with pytest.raises(SeqdmError, match=rf"t\.de is an? \w+ file.*its name with \.{ending}\.$"):
        make_module(corpus).prepare_data()
    Path("t.de").rename(f"t.de.{ending}")
    assert served(make_module(corpus)) == CLEAN


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_plain_file_under_a_compressed_name_is_told_to_change_it(ending):
    Path("t.de").write_bytes("für\nc\n".encode())
    Path(f"t.en.{ending}").write_bytes(b"BZh x\ny\n")
    with pytest.raises(SeqdmError, match=rf"Cannot read t\.en\.{ending}.*correct its suffix"):
        make_module("t").prepare_data()
    Path(f"t.en.{ending}").rename("t.en")
    assert served(make_module("t")) == {0: ("für", "BZh x"), 1: ("c", "y")}


def test_padding_between_xz_streams_loses_nothing():
    streams = lzma.compress("für\n".encode()) + bytes(8) + lzma.compress(b"c\n")
    Path("t.de.xz").write_bytes(streams)
    Path("t.en").write_bytes(b"x\ny\n")
    assert served(make_module("t")) == CLEAN


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("at", [0, 14])
def test_a_damaged_second_stream_is_an_error(ending, at):
    second = bytearray(COMPRESSORS[ending](b"c" * 99 + b"\n"))
    second[at] ^= 0x55
    source = COMPRESSORS[ending](b"a\n") + second[: None if ending != "zst" else -1]
    Path(f"t.de.{ending}").write_bytes(source)
    Path("t.en").write_bytes(b"x\n")
    with pytest.raises(SeqdmError, match=r"Cannot read t\.de"):
        make_module("t").prepare_data()


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_truncated_archive_is_named(ending):
    write_pairs("t", random_pairs(300))
    packed = COMPRESSORS[ending](Path("t.de").read_bytes())
    Path("t.de").unlink()
    Path(f"t.de.{ending}").write_bytes(packed[:-9])
    with pytest.raises(SeqdmError, match=rf"Cannot read t\.de\.{ending}"):
        make_module("t").prepare_data()


def test_an_empty_side_is_dropped_from_training_only():
    corpus = files(b"a\n\nc\n", b"x\ny\nz\n")
    module = make_module(corpus, val=corpus, predict="t.de")
    assert served(module) == {0: ("a", "x"), 2: ("c", "z")}
    assert dropped_lines(module) == {"empty": [2]}
    assert served(module, "val") == {0: ("a", "x"), 1: ("", "y"), 2: ("c", "z")}
    assert served(module, "predict") == {0: ("a", ""), 1: ("", ""), 2: ("c", "")}


@pytest.mark.parametrize(("source", "target"), [(3, 2), (2, 3), (900, 400)])
def test_unequal_line_counts_give_both_names_and_counts(source, target, small_shards):
    with pytest.raises(SeqdmError, match=rf"t\.de has {source} lines, t\.en has {target} lines"):
        make_module(files(b"a\n" * source, b"x\n" * target)).prepare_data()


@pytest.mark.parametrize(("encoding", "text"), [("latin-1", "für"), ("cp1252", "„5 €“")])
def test_other_encodings_need_the_option(encoding, text, small_shards):
    source, target = ("a\n" * 300 + f"{text}\n").encode(encoding), "é\n".encode() * 301
    with pytest.raises(SeqdmError, match=r"t\.de, line 301: .*Corpus\(encoding="):
        make_module(files(source, target)).prepare_data()
    module = make_module(files(source, target, encoding={"de": encoding}))
    assert served(module)[300] == (text, "é")


def test_utf16_without_a_mark_is_not_misread():
    source = "some words\nmore words".encode("utf-16-le")
    with pytest.raises(SeqdmError, match="looks like UTF-16"):
        make_module(files(source, b"x\ny\n")).prepare_data()


def test_missing_and_empty_files_are_named():
    with pytest.raises(SeqdmError, match=r"Tried t\.de, t\.de\.gz.*t\.en\.zst"):
        make_module("t").prepare_data()
    with pytest.raises(SeqdmError, match=r"t\.en is empty"):
        make_module(files(b"a\n", b"")).prepare_data()
    with pytest.raises(SeqdmError, match=r"Tried other\.txt"):
        make_module(Corpus(source="t.de", target="other.txt")).prepare_data()


def test_a_huge_line_is_refused_in_bounded_memory():
    corpus = files(b"a\n", b"x\ny\n")
    with Path("t.de").open("ab") as file:
        file.writelines(b"b" * 1_000_000 for _ in range(200))
    module = make_module(corpus)
    tracemalloc.start()
    with pytest.raises(SeqdmError, match=r"t\.de, line 2 is longer than the limit of 1 MiB"):
        module.prepare_data()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    Path("t.de").unlink()
    assert peak < 50e6


def test_ntrex_gives_the_same_ids_with_crlf_and_lf(public_data):
    for lang in ("deu", "eng"):
        data = (public_data / f"ntrex/news.{lang}").read_bytes()
        assert b"\r\n" in data
        Path(f"lf.{lang}").write_bytes(data.replace(b"\r\n", b"\n"))
    langs = {"source_lang": "deu", "target_lang": "eng", "tokenization": {"vocab_size": 2000}}
    crlf, lf = (make_module(prefix, **langs) for prefix in (public_data / "ntrex/news", "lf"))
    for one, other in zip(crlf.train_dataloader(), lf.train_dataloader(), strict=True):
        assert one.source_ids.equal(other.source_ids) and one.labels.equal(other.labels)


def archive(kind):
    data = io.BytesIO()
    if kind == "tar":
        with tarfile.open(fileobj=data, mode="w") as file:
            file.addfile(tarfile.TarInfo("a.de"))
    else:
        with zipfile.ZipFile(data, "w") as file:
            for name in ["[Content_Types].xml", "xl/workbook.xml"] if kind == "xlsx" else ["a"]:
                file.writestr(name, "text")
    return data.getvalue()


FOREIGN = {
    "Git LFS pointer.*git lfs pull": (INPUTS / "lfs.de").read_bytes(),
    "SGML test set": (INPUTS / "test.de.sgm").read_bytes(),
    "an XML file": '<?xml version="1.0"?>\n<doc>a</doc>'.encode("utf-16"),
    "XLIFF file.*TMX": b'<?xml version="1.0"?>\n<xliff version="1.2"></xliff>',
    r"\.po file": b'# title\n\nmsgid ""\nmsgstr ""\n',
    "gettext": b'msgid "a file"\nmsgid_plural "files"\nmsgstr[0] "Datei"\n',
    "tar archive.*Unpack": archive("tar"),
    "zip archive": archive("zip"),
    "spreadsheet.*CSV": archive("xlsx"),
    r"spreadsheet \(xls\)": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
    r"document \(pdf\)": b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n1 0 obj\n",
    "gzip file.*Unpack": gzip.compress(b"a\n"),
}


@pytest.mark.parametrize("message", FOREIGN)
@pytest.mark.parametrize("data", ["t", "t.tsv", "t.json", "t.bin"])
def test_a_foreign_file_is_named_for_what_it_is(message, data):
    for name in ("t.de", "t.en", "t.tsv", "t.json", "t.bin"):
        Path(name).write_bytes(FOREIGN[message])
    with pytest.raises(SeqdmError, match=message):
        make_module(data).prepare_data()


def test_a_compressed_tar_is_named_as_an_archive():
    Path("t.tar.gz").write_bytes(gzip.compress(archive("tar")))
    with pytest.raises(SeqdmError, match=r"tar archive.*Unpack"):
        make_module("t.tar.gz").prepare_data()


def test_text_that_resembles_one_is_read():
    pairs = [("<b>fett</b>", "msgid is a word"), ("version 2", "%PDF")]
    assert list(served(make_module(write_pairs("t", pairs))).values()) == pairs


def test_a_pipe_is_refused_unopened():
    os.mkfifo("pipe")
    for data in ("pipe", Corpus(source="pipe", target="pipe")):
        with pytest.raises(SeqdmError, match="pipe is a pipe"):
            make_module(data).prepare_data()


def test_every_stream_of_an_archive_is_read():
    Path("t.tsv.xz").write_bytes(lzma.compress(b"a\tx\n") + bytes(8) + lzma.compress(b"b\ty\n"))
    assert len(served(make_module("t.tsv.xz"))) == 2
    for name, compress in (("t.tsv.xz", lzma.compress), ("t.tsv.bz2", bz2.compress)):
        Path(name).write_bytes(compress(b"a\tx\n") + b"?" + compress(b"b\ty\n")[1:])
        with pytest.raises(SeqdmError, match=f"Cannot read {name}"):
            make_module(name).prepare_data()
