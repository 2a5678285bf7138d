from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from seqdm import SeqdmError
from seqdm.corpus.chunk import Chunk
from seqdm.tokenizer.training import sample_pairs
from tests.support import make_module, module_of, random_pairs, served, train_report, write_pairs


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
