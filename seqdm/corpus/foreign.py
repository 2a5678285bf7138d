"""Name the files that users take for parallel text, and that are something else."""

import re
from pathlib import Path

import filetype

from seqdm.errors import SeqdmError

_UNPACK = "Unpack it, and point at the files inside."
_EXPORT = "Save its sheet as CSV in UTF-8."
_BINARY = {
    **{kind: (f"a {kind} archive", _UNPACK) for kind in ("tar", "zip", "7z", "rar")},
    **{kind: (f"a spreadsheet ({kind})", _EXPORT) for kind in ("xlsx", "xls", "ods")},
    **{kind: (f"a document ({kind})", "Export it as text.") for kind in ("docx", "odt", "pdf")},
}
_POINTER = rb"version https://git-lfs\.github\.com/spec/v1\s+oid "
_PROLOGUE = rb"\s*(<\?xml\s[^>]*>\s*)?(<!DOCTYPE[^>]*>\s*)?"
_TO_TMX = "Convert it to TMX or CSV, as Translate Toolkit does."
_EXTRACT = "Extract its text into two files with one segment a line."
_TEXT = [
    (
        rb"(#.*\n|\s)*+(msgctxt .*\n)?msgid \".*\n(\".*\n)*msg(str|id_plural)",
        "a gettext .po file",
        _TO_TMX,
    ),
    (_PROLOGUE + rb"<xliff[\s>]", "an XLIFF file", _TO_TMX),
    (_PROLOGUE + rb"<(src|ref|tst)set[\s>]", "an SGML test set", _EXTRACT),
]
_XML = [
    (_PROLOGUE + rb"<tmx[\s>]", "a TMX file", "Name it .tmx, and give it as the split."),
    (rb"\s*(<\?xml\s[^>]*>\s*<|<!DOCTYPE\s|<(mteval|dataset)[\s>])", "an XML file", _EXTRACT),
]


def refuse_binary(path: Path, head: bytes) -> None:
    """Refuse a binary file or a Git LFS pointer, given its first decompressed bytes."""
    # filetype would take a line with the right letters in the right place for a tar or a PDF.
    if (
        re.search(rb"[\0-\x08\x80-\xff]", head)
        and (kind := filetype.guess_extension(head)) in _BINARY
    ):
        raise _error(path, *_BINARY[kind])
    if re.match(_POINTER, head):
        raise _error(path, "a Git LFS pointer", "Fetch the real file with `git lfs pull`.")
    if head.startswith(b"PAR1\x15"):
        raise _error(path, "a Parquet file", "Name it .parquet.")


def refuse_markup(path: Path, head: bytes, *, allow_xml: bool) -> None:
    """Refuse a file in a known markup format, given the start of its text in UTF-8."""
    for pattern, what, remedy in _TEXT if allow_xml else _TEXT + _XML:
        if re.match(pattern, head[:8192]):
            raise _error(path, what, remedy)


def refuse_stream(path: Path) -> None:
    if path.is_fifo() or path.is_char_device():
        raise _error(path, "a pipe or device", "The text is read twice, so save it to a file.")


def _error(path: Path, what: str, remedy: str) -> SeqdmError:
    return SeqdmError(f"{path} is {what}, which cannot be read here. {remedy}")
