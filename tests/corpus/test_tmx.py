import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings

from seqdm import Corpus, SeqdmError
from tests.corpus.test_tables import chunks_of, table, tmx
from tests.quality.test_alignment import found
from tests.support import INPUTS, damaged, dropped_lines, make_module, served

pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped", "ignore:.*inline codes")


def english_to_german(data, **options):
    return make_module(Corpus(data, **options), source_lang="en", target_lang="de")


def memory(*units):
    """Each unit is a list of (language, segment), and stands on a line of its own from line 2."""
    rows = (
        "".join(f'<tuv xml:lang="{lang}"><seg>{text}</seg></tuv>' for lang, text in unit)
        for unit in units
    )
    body = "".join(f"<tu>{row}</tu>\n" for row in rows)
    Path("t.tmx").write_text(f"<tmx><body>\n{body}</body></tmx>", "utf-8")
    return "t.tmx"


def test_inline_codes_are_counted_or_kept():
    module = english_to_german(INPUTS / "ph_glue.tmx")
    assert served(module) == {
        0: ("First line second line", "Erste Zeile zweite Zeile"),
        1: ("Delete {0} files", "{0} Dateien löschen"),
    }
    [finding] = found(module, "inline_codes")
    assert finding["serious"] and "1 of 2 pairs (50.0%) have lost 2 inline" in finding["message"]
    module = english_to_german(INPUTS / "ph_glue.tmx", inline_codes="keep")
    assert served(module)[1] == ("Delete {0} files", "{0} Dateien löschen")
    assert not found(module, "inline_codes")


@pytest.mark.parametrize(
    ("segment", "dropped", "kept"),
    [
        ("<bpt>[</bpt>W<ept>]</ept>ord", "Word", "[W]ord"),
        ("One.<ph/>Two", "One. Two", "One. Two"),
        ("(<ph>&lt;i/></ph>)", "()", "(<i/>)"),
        ("一行<ph>&lt;br></ph>二行", "一行二行", "一行<br>二行"),
        ("a<ph>&lt;<sub>b</sub>></ph>c", "a c", "a<b>c"),
    ],
)
def test_only_a_placeholder_between_words_leaves_a_space(segment, dropped, kept):
    path = memory([("en", segment), ("de", "x")])
    for mode, text in {"drop": dropped, "keep": kept}.items():
        assert served(english_to_german(path, inline_codes=mode)) == {0: (text, "x")}


def test_languages_are_matched_in_each_unit():
    late = [[("en-US", "b"), ("de", "y")], [("en-GB", "c"), ("DE-AT", "z")]]
    late += [[("en-US", "no"), ("en", "d"), ("de", "w")]]
    module = english_to_german(memory(*[[("en", "a"), ("fr", "x")]] * 1001, *late))
    assert served(module) == {1001: ("b", "y"), 1002: ("c", "z"), 1003: ("d", "w")}
    with pytest.raises(SeqdmError, match=r"has no column 'de'.*\['en', 'fr'\]"):
        english_to_german(memory([("en", "a"), ("fr", "x")])).prepare_data()
    both = memory([("en-US", "a"), ("en-GB", "b"), ("de", "x")])
    with pytest.raises(SeqdmError, match="line 2 has two texts in 'en-us' and 'en-gb'"):
        english_to_german(both).prepare_data()
    for column in ("en-GB", 1):
        assert served(english_to_german(both, source_column=column)) == {0: ("b", "x")}


def test_a_language_that_is_not_read_may_occur_twice():
    assert list(served(english_to_german(INPUTS / "two_fr.tmx")).values()) == [
        ("Door", "Tür"),
        ("Wall", "Wand"),
    ]


def test_a_declared_encoding_counts_unless_the_file_is_utf_8():
    Path("converted.tmx").write_text((INPUTS / "l1.tmx").read_text("latin-1"), "utf-8")
    for path in (INPUTS / "l1.tmx", "converted.tmx"):
        assert served(english_to_german(path)) == {0: ("Door", "Tür")}


@pytest.mark.parametrize("bad", ["&#xB;", "\x0b", "a & b", "<b>", "&nbsp;", "</seg><seg>"])
def test_a_bad_unit_is_an_error_or_a_counted_drop(bad, small_shards):
    units = [[("en", bad if at % 4 == 3 else f"e{at}"), ("de", f"d{at}")] for at in range(12)]
    with pytest.raises(SeqdmError, match=r"t\.tmx, line 5\b.*bad_rows='drop'"):
        english_to_german(memory(*units)).prepare_data()
    module = english_to_german("t.tmx", bad_rows="drop")
    assert served(module) == {at: (f"e{at}", f"d{at}") for at in range(12) if at % 4 != 3}
    assert dropped_lines(module) == {"malformed": [5, 9, 13]}


def test_a_file_that_is_cut_short_is_never_a_mere_drop():
    assert len(served(english_to_german(INPUTS / "ctl.tmx", bad_rows="drop"))) == 2
    with pytest.raises(SeqdmError, match="cut short"):
        table("t.tmx", tmx([("a", "x")] * 3)[:-40], bad_rows="drop").prepare_data()


@settings(max_examples=150)
@given(data=damaged(tmx([("a", "x"), ("b", "y")]).encode()))
def test_any_bytes_give_pairs_or_an_error_when_bad_units_are_dropped(data):
    Path("t.tmx").write_bytes(data)
    with contextlib.suppress(SeqdmError):
        for chunk in chunks_of("t.tmx", bad_rows="drop"):
            assert {len(chunk.malformed), *map(len, chunk.columns.values())} == {len(chunk)}
