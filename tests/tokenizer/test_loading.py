import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from seqdm import SeqdmError
from tests.support import damaged, make_module, module_of, random_pairs, served, write_pairs


def only_batch(module):
    [batch] = module.train_dataloader()
    return batch


@pytest.mark.parametrize("start", ["", "<PAD>\n</S>\n<S>\n<UNK>\n"])
def test_openseq2seq_vocabularies_keep_their_ids(start):
    Path("de.vocab").write_text(start + "der\t120\n\nhund\t7\n")
    Path("en.vocab").write_text(start + "dog\nthe\n")
    options = {"kind": "word", "vocab_file": "de.vocab", "target_vocab_file": Path("en.vocab")}
    module = module_of([("der hund bellt", "the dog")], tokenization=options)
    assert (module.pad_id, module.eos_id, module.bos_id) == (0, 1, 2)
    batch = only_batch(module)
    assert batch.source_ids.tolist() == [[2, 4, 5, 3, 1]]
    assert (batch.target_ids.tolist(), batch.labels.tolist()) == ([[2, 5, 4]], [[5, 4, 1]])
    assert (batch.source_lengths.tolist(), batch.target_lengths.tolist()) == ([5], [3])
    unstarted = make_module(tokenization=options | {"add_bos": False})
    assert only_batch(unstarted).source_ids.tolist() == [[4, 5, 3, 1]]


def test_sockeye_vocabularies_keep_their_ids():
    ids = {"<pad>": 0, "<unk>": 1, "<s>": 2, "</s>": 3, "b": 4, "a": 9}
    Path("vocab.src.0.json").write_text(json.dumps(ids, indent=4))
    module = module_of(
        [("a c", "b")], tokenization={"kind": "word", "vocab_file": "vocab.src.0.json"}
    )
    assert (only_batch(module).source_ids.tolist(), module.vocab_size) == ([[2, 9, 1, 3]], 10)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("v.txt", "a\nb\na\n", r"v\.txt, line 3: 'a' already has id 4"),
        ("v.json", '{"a": 1, "b": 1}', "id 1 to several"),
        ("v.json", '{"a": 0}', "which token ends a sequence"),
    ],
)
def test_bad_vocabularies_are_named(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(SeqdmError, match=message):
        module_of([("a", "b")], tokenization={"kind": "word", "vocab_file": name}).prepare_data()


def save_multilingual(tokenizer_class):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "hund", "dog", "deu_Latn", "eng_Latn"]
    tokenizer = Tokenizer(models.WordLevel(dict(zip(tokens, range(8), strict=True)), "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(tokens[:4] + tokens[6:])
    tokenizer.post_processor = processors.TemplateProcessing(
        "eng_Latn $A </s>", special_tokens=[("eng_Latn", 7), ("</s>", 2)]
    )
    tokenizer.enable_truncation(2)
    Path("model").mkdir()
    tokenizer.save("model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer_class}))


@pytest.mark.parametrize(
    ("tokenizer_class", "source", "inputs", "labels"),
    [
        ("NllbTokenizer", [6, 4, 4, 4, 2], [2, 7, 5], [7, 5, 2]),
        ("MBartTokenizer", [4, 4, 4, 2, 6], [7, 5, 2], [5, 2, 7]),
    ],
)
def test_language_codes_frame_both_sides(tokenizer_class, source, inputs, labels):
    save_multilingual(tokenizer_class)
    codes = {"de": "deu_Latn", "en": "eng_Latn"}
    options = {"pretrained": "model", "language_codes": codes}
    module = module_of([("hund hund hund", "dog")], tokenization=options)
    batch = only_batch(module)
    assert batch.source_ids.tolist() == [source]
    assert (batch.target_ids.tolist(), batch.labels.tolist()) == ([inputs], [labels])
    assert module.decode([[inputs[0], *labels]]) == ["dog"]
    with pytest.raises(SeqdmError, match="no language code 'de'"):
        make_module(tokenization={"pretrained": "model"}).prepare_data()


def test_another_tokenizer_at_the_same_path_is_noticed():
    pairs, sizes = random_pairs(40), []
    write_pairs("train", pairs)
    for size in (270, 330):
        make_module(tokenization={"vocab_size": size}, cache_dir=f"c{size}").prepare_data()
        [trained] = Path(f"c{size}").glob("tokenizers/*/tokenizer.json")
        Path("mine.json").write_bytes(trained.read_bytes())
        module = make_module(tokenization={"pretrained": "mine.json"})
        assert list(served(module).values()) == pairs
        sizes.append(module.vocab_size)
    assert sizes == [270, 330]


def test_special_tokens_count_in_a_prompt_but_not_in_the_text():
    options = {
        "vocab_size": 270,
        "special_tokens": ["<task>"],
        "source_prefix": "<task>to {target_lang}: ",
        "source_suffix": "<task>",
    }
    module = module_of([("<task> a", "b")], tokenization=options)
    text = module.encode(["to en: <task> a"])[0]
    assert only_batch(module).source_ids.tolist() == [[0, 3, *text, 3, 1]]


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("words.txt", b"<PAD>\n</S>\n<S>\n<UNK>\na\t3\n"),
        ("words.json", b'{"<pad>": 0, "<unk>": 1, "</s>": 2, "a": 3}'),
        ("dict.txt", b"a 3\nb 2 #fairseq:overwrite\n"),
        ("words.yml", b'</s>: 0\n<unk>: 1\n"a": 2\n'),
    ],
)
@settings(max_examples=150)
@given(data=st.data())
def test_any_bytes_give_a_vocabulary_or_an_error(name, seed, data):
    Path(name).write_bytes(data.draw(damaged(seed)))
    with contextlib.suppress(SeqdmError):
        module = make_module(None, tokenization={"kind": "word", "vocab_file": name})
        assert all(token < module.vocab_size for token in module.encode(["a b"])[0])
