import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from seqdm import SeqdmError
from seqdm.corpus.chunk import Chunk
from seqdm.options.groups import Tokenization
from seqdm.tokenizer.training import beyond_latin, rank_words, sample_pairs, unspaced_bytes
from tests.harness import assert_goes_on, run
from tests.support import (
    INPUTS,
    make_module,
    module_of,
    prepared,
    random_pairs,
    served,
    train_report,
    write_pairs,
)
from tests.tokenizer.odd_text import every_character, odd_lines

WORD = "किताबें"
SHARE = "seqdm.tokenizer.training._UNSPACED_SHARE"
SOUGHT = r"[\pM\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def lossless(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lossless")
    train = write_pairs(folder / "train", [*random_pairs(200), ("<eos> <pad>", "<bos>")] * 3)
    tokenization = {"kind": request.param, "vocab_size": 330, "special_tokens": ["KAN"]}
    return make_module(train, tokenization=tokenization, cache_dir=folder / "cache")


fragments = st.text() | st.sampled_from(["<eos>", "<pad>", "<bos>", "KAN", " ", "🙂", "日本"])


@given(parts=st.lists(fragments, max_size=5))
def test_any_text_decodes_back_and_holds_no_control_id(lossless, parts):
    ids = lossless.encode(["".join(parts)])
    assert lossless.decode(ids) == ["".join(parts)]
    assert min(ids[0], default=4) >= 4


def test_ntrex_decodes_back_with_a_multi30k_tokenizer(public_data, public_cache):
    train = public_data / "multi30k/train"
    module = make_module(train, tokenization={"vocab_size": 8000}, cache_dir=public_cache)
    paths = sorted((public_data / "ntrex").iterdir())
    lines = [line for path in paths for line in path.read_bytes().decode().split("\r\n")[:-1]]
    assert len(lines) == 5 * 1997
    assert module.decode(module.encode(lines)) == lines


def test_the_saved_tokenizer_is_standard_and_frames_text():
    module = module_of(random_pairs(50), tokenization={})
    assert (module.bos_id, module.eos_id, module.pad_id) == (0, 1, 2)
    [path] = Path("cache").glob("tokenizers/*/tokenizer.json")
    saved = Tokenizer.from_file(str(path))
    assert [saved.id_to_token(at) for at in range(3)] == ["<bos>", "<eos>", "<pad>"]
    assert saved.encode("kan lost").ids == [0, *module.encode(["kan lost"])[0], 1]
    assert module.vocab_size == saved.get_vocab_size() < 37000


@pytest.mark.parametrize("kind", ["bpe", "unigram", "word", "char"])
def test_two_caches_train_the_same_tokenizer(kind):
    for cache in ("one", "two"):
        options = {"kind": kind, "vocab_size": 300}
        module_of(random_pairs(300), tokenization=options, cache_dir=cache).prepare_data()
    one, two = Path().glob("*/tokenizers/*/tokenizer.json")
    assert one.read_bytes() == two.read_bytes()


def test_characters_follow_the_default_specials_by_frequency():
    options = {"kind": "char", "min_frequency": 2}
    module = module_of([("bbbb", "aaa"), ("cc", "d")], tokenization=options)
    assert (module.bos_id, module.eos_id, module.pad_id, module.vocab_size) == (0, 1, 4, 10)
    assert module.encode(["bacd?"]) == [[7, 8, 9, 2, 2]]
    assert train_report(module)["target"]["unknown"] == 1
    assert make_module(tokenization={"kind": "char", "vocab_size": 8}).encode(["ba"]) == [[7, 2]]


def test_special_tokens_can_be_replaced_or_added():
    write_pairs("train", [("a a", "b")])
    replaced = {"special_tokens": ["[PAD]", "END", "[UNK]"], "special_roles": {"eos": "END"}}
    module = make_module(tokenization={"kind": "word", **replaced})
    assert (module.pad_id, module.eos_id, module.bos_id) == (0, 1, None)
    assert module.encode(["a b END"]) == [[3, 4, 2]]
    added = make_module(tokenization={"kind": "word", "special_tokens": ["<mask>"]})
    assert (added.eos_id, added.encode(["a <eos>"])) == (1, [[5, 4]])


def test_one_vocabulary_a_side_padded_to_a_multiple():
    pairs = [("a|b c|d|e|f", "x"), ("a", "x|y")]
    options = {"kind": "word", "joint": False, "delimiter": "|", "pad_vocab_to_multiple_of": 8}
    module = module_of(pairs, tokenization=options)
    assert (module.source_vocab_size, module.target_vocab_size, module.vocab_size) == (16, 8, 16)
    assert module.encode(["a|x"], side="source") == [[4, 3]]
    assert list(served(module).values()) == pairs
    assert module.decode([[4, 7]]) == ["x"]


def test_a_vocabulary_too_small_for_the_bytes_is_refused():
    with pytest.raises(SeqdmError, match="at least 259"):
        module_of([("a", "b")], tokenization={"vocab_size": 100}).prepare_data()


def test_the_sample_is_bounded_spread_and_blind_to_chunking():
    texts = pa.array([f"{number:09}" for number in range(20_000)], pa.large_string())

    def sample(size):
        pieces = (texts[start : start + size] for start in range(0, len(texts), size))
        chunks = (Chunk({"target": piece}, np.arange(len(piece))) for piece in pieces)
        return list(map(int, sample_pairs(chunks, ["target"], 10_000)["target"].to_pylist()))

    assert sample(77) == sample(20_000)
    assert len(sample(77)) == 1000
    assert np.bincount(np.array(sample(77)) // 2000).min() > 70


def test_a_word_with_marks_is_one_token_unless_asked_otherwise(recwarn):
    def tokens(**options):
        langs = {"source_lang": "en", "target_lang": "hi"}
        module = make_module(INPUTS / "marks", tokenization=options, **langs)
        module.prepare_data()
        ids = module.encode([WORD])
        assert module.decode(ids) == [WORD]
        return len(ids[0])

    assert (tokens(), tokens(keep_marks=False)) == (1, 6)
    assert not [item for item in recwarn if "combining mark" in str(item.message)]


def test_a_few_marks_change_nothing():
    pairs = [*random_pairs(300), ("cafe\u0301 ❤️", WORD)]
    default, split = (module_of(pairs, tokenization=given) for given in ({}, {"keep_marks": False}))
    assert prepared(default).vocabulary.tokenizers == prepared(split).vocabulary.tokenizers


@pytest.mark.parametrize(("kind", "most"), [("bpe", 36), ("unigram", 46)])
def test_held_out_hindi_is_short_exact_and_fast(kind, most, public_data):
    eng, hin = (
        Path(public_data, f"ntrex/news.{lang}").read_text("utf-8").splitlines()
        for lang in ("eng", "hin")
    )
    pairs = list(zip(eng, hin, strict=True))
    module = module_of(pairs[:1500], tokenization={"kind": kind, "vocab_size": 8000})
    ids = module.encode(hin[1500:])
    assert sum(map(len, ids)) / len(ids) <= most
    assert module.decode(ids) == hin[1500:]
    if kind == "bpe":
        encoder = prepared(module).vocabulary.encoder("target")
        (fast, _), _ = next(encoder.shortcuts()).encode(pa.array(hin[1500:], pa.large_string()))
        assert fast.tolist() == [token for row in ids for token in row]


def japanese(between=""):
    draw = random.Random(0)
    words = ["".join(draw.choices("日本語のテキストを読む", k=3)) for _ in range(40)]
    return [(between.join(draw.choices(words, k=6)), target) for _, target in random_pairs(600)]


def tokenizers(pairs, cache, **options):
    module = module_of(pairs, cache_dir=cache, tokenization={"vocab_size": 400, **options})
    return prepared(module).vocabulary.tokenizers


@pytest.mark.parametrize(
    ("text", "unspaced"),
    [
        ("これは日本語のテキストです", True),
        ("ภาษาไทยเขียนโดยไม่เว้นวรรคระหว่างคำ", True),
        ("これ は 日本語 の テキスト です", False),
        ("ภาษา ไทย เขียน โดย ไม่ เว้นวรรค ระหว่าง คำ", False),
        ("പ്രവർത്തിച്ചുകൊണ്ടിരിക്കുകയായിരുന്നു", False),
        ("https://example.org/Donaudampfschifffahrtsgesellschaft", False),
    ],
)
def test_what_counts_as_unspaced(text, unspaced):
    assert unspaced_bytes(pa.chunked_array([[text] * 3])) == 3 * len(text.encode()) * unspaced


def test_only_a_tokenizer_of_unspaced_text_changes(monkeypatch):
    whole, spaced = tokenizers(japanese(), "a", joint=False), tokenizers(japanese(" "), "a")
    monkeypatch.setattr(SHARE, 1e-4)
    thin = tokenizers(japanese(), "b", joint=False)
    assert thin["source"] != whole["source"]
    assert thin["target"] == whole["target"]
    assert tokenizers(japanese(" "), "b") == spaced
    assert tokenizers(japanese(), "a", joint=False) == whole  # a cache keeps what it has


@pytest.mark.usefixtures("without_stops")
def test_a_checkpoint_keeps_a_tokenizer_of_the_whole_sample(monkeypatch):
    write_pairs("train", japanese())
    whole = run("whole", {"cache_dir": "a"}, every=3)
    monkeypatch.setattr(SHARE, 1e-4)
    resumed = run("resumed", {"cache_dir": "b"}, resume="whole-saved/step=3.ckpt")
    assert_goes_on(resumed, whole, 3)


def test_no_text_with_a_mark_or_an_unspaced_script_is_passed_over():
    texts = pa.array([f"a{one}" for one in every_character()])
    kept = beyond_latin(texts)
    in_all, in_kept = (pc.sum(pc.match_substring_regex(one, SOUGHT)) for one in (texts, kept))
    assert in_all == in_kept and in_all.as_py() > 90_000


def test_latin_text_is_passed_over():
    texts = pa.chunked_array([["", "plain"], ["Größe, příliš", "e\u0301"]])
    assert beyond_latin(texts).to_pylist() == ["e\u0301"]


@pytest.mark.parametrize("delimiter", [None, " ", "an"])
@pytest.mark.parametrize("least", [1, 3])
def test_words_are_ranked_as_tokenizers_ranks_them(delimiter, least, monkeypatch):
    monkeypatch.setattr("seqdm.tokenizer.training._MERGE_FROM", 10)
    lines = [*odd_lines(3000), *(f"a{chr(point)}b" for point in range(0x3100))]
    tokenizer = Tokenizer(models.WordLevel())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = (
        pre_tokenizers.Split(delimiter, "removed")
        if delimiter
        else pre_tokenizers.WhitespaceSplit()
    )
    trainer = trainers.WordLevelTrainer(vocab_size=2000, min_frequency=least)
    tokenizer.train_from_iterator(lines, trainer)
    options = Tokenization(
        kind="word", vocab_size=2000, min_frequency=least, delimiter=delimiter, normalize="NFC"
    )
    texts = pa.array(lines, pa.large_string())
    columns = [texts[start : start + 500] for start in range(0, len(texts), 500)]
    assert rank_words(columns, options) == sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
