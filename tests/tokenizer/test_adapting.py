"""Other toolkits' lists, new tokens, and taking a tokenizer elsewhere."""

import json
import shutil
from pathlib import Path

import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from tests.extras import transformers
from tests.harness import fit
from tests.support import INPUTS, make_module, module_of, prepared, random_pairs, write_pairs
from tests.tokenizer.test_loading import only_batch

PAIRS = random_pairs(60)


@pytest.mark.parametrize(
    ("name", "source", "inputs", "labels"),
    [
        ("fairseq_dict.txt", [4, 5, 3, 2], [2, 7, 8], [7, 8, 2]),
        ("marian_vocab.yml", [2, 3, 1, 0], [0, 5, 6], [5, 6, 0]),
        ("joey_vocab.txt", [4, 5, 0, 3], [2, 7, 8], [7, 8, 3]),
        ("vocab_nbsp.txt", [2, 4, 6, 3, 1], [2, 8, 9], [8, 9, 1]),
        ("spm.vocab", [1, 3, 4, 0, 2], [1, 5, 6], [5, 6, 2]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*are unk")
def test_a_list_keeps_its_toolkits_ids_and_framing(name, source, inputs, labels):
    Path("spm.vocab").write_text("<unk>\t0\n<s>\t0\n</s>\t0\nder\t-1\nHund\t-2\nthe\t-3\ndog\t-4\n")
    options = {"kind": "word", "vocab_file": name if name == "spm.vocab" else INPUTS / name}
    batch = only_batch(module_of([("der Hund bellt", "the dog")], tokenization=options))
    found = (batch.source_ids, batch.target_ids, batch.labels)
    assert [ids.tolist() for ids in found] == [[source], [inputs], [labels]]


def test_yaml_words_stay_words():
    Path("v.yml").write_text('</s>: 0\n<unk>: 1\nno: 2\n007: 3\n",": 4\nnull: 5\n')
    module = make_module(None, tokenization={"kind": "word", "vocab_file": "v.yml"})
    assert module.encode(["no 007 , null"]) == [[2, 3, 4, 5]]


@pytest.mark.parametrize("kind", ["bpe", "unigram", "word", "char"])
def test_normalizing_makes_equal_texts_equal(kind):
    pairs, texts = [("ﬁne Ａ cafe\u0301", "x")] * 3, ["ﬁne Ａ cafe\u0301", "fine A café"]  # noqa: RUF001
    module = module_of(pairs, tokenization={"kind": kind, "normalize": "NFKC"})
    assert module.decode(module.encode(texts)) == texts[1:] * 2


@pytest.mark.parametrize("tokenization", [{"vocab_size": 330}, {"kind": "word", "joint": False}])
def test_a_checkpoint_takes_a_new_tag_and_keeps_its_ids(tokenization):
    write_pairs("train", PAIRS)
    old = fit("old", {"tokenization": tokenization}, trainer={"max_steps": 1})
    old.save_checkpoint("avg.pt")
    tagged, before = Corpus("train", tag="<bt>"), only_batch(old.datamodule)
    with pytest.raises(SeqdmError, match=r"add_tokens=\['<bt>'\]"):
        make_module(tagged, tokenization={"pretrained": "avg.pt"}).prepare_data()
    new = make_module(tagged, tokenization={"pretrained": "avg.pt", "add_tokens": ["<bt>"]})
    size, sources = old.datamodule.source_vocab_size, [source for source, _ in PAIRS]
    assert new.source_vocab_size == size + 1
    assert new.encode(sources, side="source") == old.datamodule.encode(sources, side="source")
    assert set(only_batch(new).source_ids[:, 1].tolist()) == {size}
    assert only_batch(new).num_labels == before.num_labels


def test_a_trained_tokenizer_beside_a_models_config_starts_once(recwarn):
    module_of(PAIRS).prepare_data()
    Path("model").mkdir()
    shutil.copy(next(Path("cache").glob("tokenizers/*/tokenizer.json")), "model")
    for config in ({}, {"decoder_start_token_id": 0}):
        Path("model/config.json").write_text(json.dumps(config))
        batch = only_batch(make_module(tokenization={"pretrained": "model"}))
        assert batch.target_ids.equal(only_batch(make_module()).target_ids)
    assert not [item for item in recwarn if "decoder_start_id" in str(item.message)]
    with pytest.raises(SeqdmError, match="decoder_start_id=999"):
        make_module(tokenization={"decoder_start_id": 999}).prepare_data()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_bos": False, "source_prefix": ""},
        {"kind": "char"},
        {"kind": "word", "joint": False},
    ],
)
def test_a_saved_tokenizer_loads_in_both_libraries(options):
    module, sources = module_of(PAIRS, tokenization=options), ["kan lost", "mixo"]
    module.save_tokenizer("saved")
    again = make_module(tokenization={"pretrained": "saved"})
    assert prepared(again).vocabulary.fingerprint == prepared(module).vocabulary.fingerprint
    theirs = transformers.AutoTokenizer.from_pretrained(
        "saved/source" if "joint" in options else "saved"
    )
    padded, ours = theirs(sources, padding=True, return_tensors="pt"), module.collate(sources)
    inputs = {key: ids.tolist() for key, ids in ours.hf_inputs(generate=True).items()}
    assert inputs.pop("decoder_start_token_id") == module.bos_id
    assert {key: ids.tolist() for key, ids in padded.items()} == inputs


def test_an_export_that_was_changed_is_not_mistaken_for_the_old_one():
    module_of(PAIRS).save_tokenizer("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    theirs.add_tokens(["brandnew"])
    theirs.save_pretrained("saved")
    with pytest.raises(SeqdmError, match=r"has changed.*Delete the seqdm\.json"):
        make_module(tokenization={"pretrained": "saved"}).prepare_data()


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
def test_collate_gives_predicts_rows_in_order_and_writes_nothing(layout):
    texts = ["kan lost mixo rin", "", "<eos> x"]
    Path("new.txt").write_text("\n".join(texts))
    train, predict = (
        Corpus(data, tag="<2en>") for data in (write_pairs("train", PAIRS), "new.txt")
    )
    module = make_module(train, predict=predict, batching={"layout": layout})
    [expected] = module.loader("predict")
    before, batch = sorted(Path("cache").rglob("*")), module.collate(texts)
    order = expected.indices.argsort()
    for name in ("source_ids", "source_padding_mask", "target_ids", "labels", "indices"):
        assert getattr(batch, name).equal(getattr(expected, name)[order]), name
    assert sorted(Path("cache").rglob("*")) == before
    for wrong in ("text", [], [None], [1]):
        with pytest.raises(SeqdmError, match="list of strings"):
            module.collate(wrong)


def test_what_is_no_tokenizer_gets_a_short_message():
    Path("weights.pt").write_bytes(b"\x80\x02junk")
    for given in ("weights.pt", list(range(9999))):
        with pytest.raises(SeqdmError) as raised:
            TranslationDataModule(tokenization={"pretrained": given}).prepare_data()
        assert len(str(raised.value)) < 350
