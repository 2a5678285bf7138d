"""The cache while things change around it."""

import json
import shutil
from pathlib import Path

import pytest
from lightning.pytorch import Callback, Trainer

from seqdm import Corpus, SeqdmError
from seqdm.cli import main
from seqdm.encode import writer
from tests.harness import QUIET, Model
from tests.support import INPUTS, cache_entries, make_module, module_of, random_pairs, served


def test_verify_finds_a_flipped_bit_in_a_large_file(monkeypatch, capsys):
    monkeypatch.setattr("seqdm.storage.cache._CHECKSUM_UP_TO", 100)
    clean = served(module_of(random_pairs(50)))
    assert main(["cache", "verify"]) == 0
    [path] = Path("cache").glob("corpora/*/source.ids")
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    assert served(make_module()) != clean
    assert main(["cache", "verify"]) == 1
    assert path.parent.name in capsys.readouterr().err
    assert served(make_module()) == clean


@pytest.mark.parametrize("loading", [{}, {"num_workers": 1, "start_method": "spawn"}])
def test_a_run_outlives_its_cache(loading):
    class Remove(Callback):
        def on_train_batch_end(self, *_):
            assert main(["cache", "remove", "--all"]) == 0

    module, model = module_of(random_pairs(30), val="train", loading=loading), Model()
    Trainer(max_epochs=2, num_sanity_val_steps=0, callbacks=[Remove()], **QUIET).fit(model, module)
    assert model.val_loss > 0 and not cache_entries("corpora")


def test_a_corpus_deleted_during_preparation_is_named(monkeypatch, small_shards):
    module, encode = module_of(random_pairs(200)), writer.encode_shard
    monkeypatch.setattr(
        writer, "encode_shard", lambda *given: Path("train.de").unlink(True) or encode(*given)
    )
    with pytest.raises(SeqdmError, match=r"^train\.de went away"):
        module.prepare_data()


def test_a_checkpoints_cache_dir_can_be_overridden():
    trainer = Trainer(max_steps=1, **QUIET)
    trainer.fit(Model(), module := module_of(random_pairs(30), cache_dir="theirs"))
    trainer.save_checkpoint("saved.ckpt")
    shutil.rmtree("theirs")
    assert served(type(module).load_from_checkpoint("saved.ckpt", cache_dir=None))
    assert cache_entries("corpora") and not Path("theirs").exists()


def test_what_the_first_release_misread_is_prepared_again(monkeypatch):
    name = shutil.copy(INPUTS / "header_reversed.csv", "t.csv")
    options = {"cache_dir": "cache", "tokenization": {"kind": "word"}}
    with monkeypatch.context() as patch:
        # Its reading and its manifests, under the keys that it gave to no options.
        patch.setattr("seqdm.corpus.opening.reading_key", lambda spec: {"langs": spec.langs})
        assert served(make_module(Corpus(name, header=False), **options))[0][0] == "English"
    [path] = Path("cache").glob("corpora/*/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"reader": None}))

    for _ in ("with the text", "without it"):
        module = make_module(name, **options)
        assert served(module)[0] == ("der Hund schläft", "the dog sleeps")
        assert module.decode(module.encode(["English dog"])) == ["dog"]
        Path(name).unlink(missing_ok=True)
