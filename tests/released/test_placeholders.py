"""A TMX file's placeholders stay in its text, also where seqdm 0.3 prepared it without them."""

from pathlib import Path

import pytest

from tests.corpus.test_tmx import english_to_german, memory
from tests.released.record_0_3 import make_module
from tests.released.test_0_3 import entry_stamps, unpack, unpack_cache
from tests.support import served

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_only_a_placeholder_that_is_no_markup_stays():
    texts = ["{0}", "%1$s", "{{name}}"]
    markup = ["&lt;br/&gt;", "&amp;nbsp;", r"{\b", "}", ""]
    units = ([("en", f"Delete <ph>{code}</ph> files"), ("de", "x")] for code in texts + markup)
    sources = [source for source, _ in served(english_to_german(memory(*units))).values()]
    assert sources == [f"Delete {text} files" for text in texts + [""] * len(markup)]


def test_an_entry_without_its_placeholders_serves_only_until_the_text_is_there():
    def has_placeholders():
        return {source.endswith("%s") for source, _ in served(make_module("lost_codes")).values()}

    unpack_cache("lost_codes")
    before = entry_stamps()
    assert has_placeholders() == {False} and entry_stamps() == before
    unpack("text/")
    assert has_placeholders() == {True}
    Path("train.tmx").unlink()
    assert has_placeholders() == {True}
