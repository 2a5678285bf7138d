"""One module through many calls, while its files are rewritten."""

import copy
import gc
import multiprocessing
import pickle
import random
import tempfile
from pathlib import Path

import pytest
from lightning.pytorch import Callback, Trainer

from seqdm import Corpus, SeqdmError
from tests.harness import QUIET, Model
from tests.processes import Forked
from tests.support import make_module, random_pairs, served, write_pairs

SPLITS = ("train", "val", "test", "predict")
CALLS = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}
pytestmark = pytest.mark.filterwarnings("ignore:.*also occur", "ignore:.*seqdm inspect")


def rewrite(split, seed):
    """Each seed has its own words, so that a tokenizer trained on them would differ."""
    letters = "".join(random.Random(seed).sample("abcdefghijklmnopqrstuvwxyz", 8))
    table = str.maketrans("kalominu", letters)
    pairs = [(de.translate(table), en) for de, en in random_pairs(8 + seed % 7, seed)]
    write_pairs(split, pairs)
    return [source for source, _ in pairs]


class Reader(Callback):
    """Notes the sources' ids, by the kind of step that they came in."""

    def __init__(self):
        self.rows = {split: {} for split in SPLITS}

    def _note(self, split, batch):
        self.rows[split].update(zip(batch.indices.tolist(), batch.source_ids.tolist(), strict=True))

    def on_train_batch_start(self, trainer, model, batch, *_):
        self._note("train", batch)

    def on_validation_batch_start(self, trainer, model, batch, *_):
        self._note("val", batch)

    def on_test_batch_start(self, trainer, model, batch, *_):
        self._note("test", batch)

    def on_predict_batch_start(self, trainer, model, batch, *_):
        self._note("predict", batch)


@pytest.mark.parametrize("seed", range(6))
def test_any_sequence_serves_the_text_on_disk_under_the_models_vocabulary(seed):
    draw, model, reader = random.Random(seed), Model(), Reader()
    on_disk = {split: rewrite(split, at) for at, split in enumerate(SPLITS)}
    module, original = make_module(**{split: split for split in SPLITS}), None
    trainer = Trainer(
        max_epochs=0, callbacks=[reader], num_sanity_val_steps=0, inference_mode=False, **QUIET
    )
    for _ in range(30):
        step, split = draw.choice([*CALLS, "loader", "copy", *["rewrite"] * 3]), draw.choice(SPLITS)
        reader.rows = {name: {} for name in SPLITS}
        if step == "rewrite":
            on_disk[split] = rewrite(split, draw.randrange(1000))
            continue
        if step == "copy":
            module = draw.choice([copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])(
                module
            )
            continue
        if step == "loader":
            for batch in module.loader(split):
                reader._note(split, batch)
        else:
            split = CALLS[step]
            trainer.fit_loop.max_epochs = trainer.current_epoch + 1
            getattr(trainer, step)(model, datamodule=module)
        if original is None:  # the vocabulary of the first batches, which the model now has
            module.save_tokenizer("original")
            original = make_module(None, tokenization={"pretrained": "original"})
        for name in [split, "val"] if step == "fit" else [split]:
            rows = [ids for _, ids in sorted(reader.rows[name].items())]
            assert original.decode(rows, side="source") == on_disk[name], (step, name)


def test_until_it_is_in_use_a_tokenizer_follows_the_text():
    rewrite("train", 0)
    (module := make_module()).report()
    rewrite("train", 1)
    module.prepare_data()
    assert module.state_dict() == make_module().state_dict()


def fit_in_forked_ranks():
    module, model = make_module(), Model()
    Trainer(max_epochs=1, devices=2, strategy="ddp_fork", **QUIET).fit(model, module)
    expected = make_module().state_dict()["vocabulary"]
    rewrite("train", 1)
    assert module.state_dict()["vocabulary"] == expected != make_module().state_dict()["vocabulary"]


def test_a_module_keeps_the_tokenizer_that_its_copies_trained_with():
    rewrite("train", 0)
    status, output = Forked(fit_in_forked_ranks).wait()
    assert not status, output


def use_in_a_forked_child():
    tempfile.tempdir = None  # so that TMPDIR is read
    module = make_module()
    child = multiprocessing.get_context("fork").Process(target=getattr, args=(module, "vocab_size"))
    child.start()
    child.join()
    assert len(list(Path(tempfile.gettempdir()).glob("seqdm-*"))) == 1
    del module, child
    gc.collect()


def test_a_module_that_is_first_used_in_a_child_leaves_nothing_behind(tmp_path):
    rewrite("train", 0)
    assert make_module().vocab_size
    (temporary := tmp_path / "temporary").mkdir()
    before = sorted(Path("cache").rglob("*"))
    status, output = Forked(use_in_a_forked_child, env={"TMPDIR": str(temporary)}).wait()
    assert not status, output
    assert sorted(Path("cache").rglob("*")) == before and not list(temporary.iterdir())


def test_text_that_changes_within_a_fit_or_an_epoch_is_refused():
    class Rewriter(Callback):
        def on_train_epoch_end(self, trainer, model):
            rewrite("train", max(trainer.current_epoch, 0))

    rewrite("train", 0)
    trainer = Trainer(reload_dataloaders_every_n_epochs=1, callbacks=[Rewriter()], **QUIET)
    with pytest.raises(SeqdmError, match=r"has changed during fit.*once for each text"):
        trainer.fit(Model(), make_module())
    assert trainer.current_epoch == 2

    module, trainer = make_module(batching={"max_pairs": 2}), Trainer(max_steps=1, **QUIET)
    trainer.fit(model := Model(), module)
    rewrite("train", 5)
    trainer.fit_loop.epoch_loop.max_steps = 9
    with pytest.raises(SeqdmError, match=r"stopped within an epoch.*new Trainer"):
        trainer.fit(model, module)


def test_held_out_pairs_of_rewritten_text_give_a_warning():
    rewrite("train", 0)
    module = make_module(val_share=0.3)
    Trainer(max_epochs=1, **QUIET).fit(Model(), module)
    Path("train.de").write_text(Path("train.de").read_text("utf-8").upper(), "utf-8")
    with pytest.warns(UserWarning, match="may hold out pairs that were trained on"):
        assert all(source.isupper() for source, _ in served(module, "val").values())


@pytest.mark.parametrize("on_mismatch", ["error", "new_epoch"])
@pytest.mark.parametrize("added", [None, ["<bt>"]])
def test_resuming_with_a_new_tag_gives_the_whole_way_at_once(on_mismatch, added):
    write_pairs("train", random_pairs(40))
    size, trainer = (module := make_module()).vocab_size, Trainer(max_epochs=1, **QUIET)
    trainer.fit(Model(vocab_size=size), module)
    trainer.save_checkpoint("old.ckpt")
    train = ["train", Corpus("train", tag="<bt>")]
    options = {"vocab_size": 330, "add_tokens": added}
    module = make_module(train, tokenization=options, on_mismatch=on_mismatch)
    with pytest.raises(SeqdmError, match=r"lacks \['<bt>'\].*add_tokens.*grow.*without ckpt_path"):
        Trainer(max_epochs=2, **QUIET).fit(Model(vocab_size=size), module, ckpt_path="old.ckpt")

    module = make_module(train, tokenization={"pretrained": "old.ckpt", "add_tokens": ["<bt>"]})
    Trainer(max_epochs=1, **QUIET).fit(Model(vocab_size=module.vocab_size), module)
    assert module.vocab_size == size + 1


def test_setting_a_split_afterwards_is_refused():
    module = make_module(write_pairs("train", random_pairs(5)))
    with pytest.raises(SeqdmError, match=r"dm\.train would change nothing"):
        module.train = "other"


def test_a_run_that_went_on_with_other_text_resumes_exactly_from_then_on():
    def fit(steps, checkpoint=None, **options):
        module, trainer = (
            make_module(batching={"max_tokens": 100}, **options),
            Trainer(max_steps=steps, **QUIET),
        )
        trainer.fit(Model(), module, ckpt_path=checkpoint)
        trainer.save_checkpoint(f"{steps}.ckpt")
        return module.state_dict()

    rewrite("train", 0)
    first = fit(1)
    rewrite("train", 1)
    with pytest.warns(UserWarning, match="from a fresh epoch"):
        assert fit(2, "1.ckpt", on_mismatch="new_epoch")["run"]["updates"] == 1
    last = fit(3, "2.ckpt")
    assert (last["run"]["epoch"], last["run"]["updates"]) == (1, 2)
    assert last["vocabulary"] == first["vocabulary"]
