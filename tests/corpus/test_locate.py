"""Files that do not belong together, or are not text."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError
from tests.support import INPUTS, make_module, served, write_pairs


def test_globs_name_the_files_without_a_partner():
    corpus = Corpus(source=INPUTS / "shards/*.de", target=INPUTS / "shards/*.en")
    with pytest.raises(SeqdmError, match=r"shards/a\.de, .*shards/c\.en would each get"):
        make_module(corpus).prepare_data()


@pytest.mark.parametrize(
    ("sources", "targets", "warns"),
    [("1.de 2.de", "1.en 2.en", False), ("a.de.txt", "a.en.txt", True), ("a b", "x y", True)],
)
def test_globs_that_cannot_be_matched_by_name_give_a_warning(sources, targets, warns, recwarn):
    for folder, names in (("de", sources), ("en", targets)):
        Path(folder).mkdir()
        for name in names.split():
            Path(folder, name).write_text(f"{name}\n")
    assert served(make_module(Corpus(source="de/*", target="en/*")))
    assert any("Pairing de/" in str(item.message) for item in recwarn) == warns


def test_a_glob_that_takes_test_files_into_training_gives_a_warning():
    for name in ("train-00", "test-00"):
        Path(f"{name}.tsv").write_text("a\tx\n")
    with pytest.warns(UserWarning, match=r"puts test-00\.tsv into training"):
        make_module("*.tsv").prepare_data()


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
