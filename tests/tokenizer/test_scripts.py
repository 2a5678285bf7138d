import pyarrow as pa
import pyarrow.compute as pc

from seqdm.tokenizer.training import beyond_latin
from tests.tokenizer.odd_text import every_character

SOUGHT = r"[\pM\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


def test_no_text_with_a_mark_or_an_unspaced_script_is_passed_over():
    texts = pa.array([f"a{one}" for one in every_character()])
    kept = beyond_latin(texts)
    in_all, in_kept = (pc.sum(pc.match_substring_regex(one, SOUGHT)) for one in (texts, kept))
    assert in_all == in_kept and in_all.as_py() > 90_000


def test_latin_text_is_passed_over():
    texts = pa.chunked_array([["", "plain"], ["Größe, příliš", "e\u0301"]])
    assert beyond_latin(texts).to_pylist() == ["e\u0301"]
