"""With `val_share`, neither the model nor its tokenizer has seen what is validated on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer

from seqdm import Corpus, SeqdmError
from seqdm.quality.hold_out import _components
from tests.harness import QUIET, Model, assert_goes_on, fit, result, run
from tests.support import make_module, random_pairs, served, train_report, write_pairs

DATA = {"val_share": 0.1, "batching": {"max_tokens": 160}}


@pytest.fixture
def path():
    write_pairs("train", random_pairs(120))
    fit("first", DATA | {"seed": 5}, trainer={"max_epochs": 1}).save_checkpoint("saved.ckpt")
    return "saved.ckpt"


def trained_on(name):
    return {index for pairs in result(name)["updates"].values() for _, index in pairs}


def validate(path, **data):
    module = make_module(**DATA | data)
    Trainer(**QUIET).validate(Model(), module, ckpt_path=path, verbose=False)
    return set(served(module, "val"))


def test_validating_under_another_seed_uses_the_checkpoints_pairs(path):
    assert validate(path, seed=0) == set(range(120)) - trained_on("first")
    assert set(served(make_module(**DATA), "val")) & trained_on("first")


def test_a_checkpoint_as_the_tokenizer_brings_its_pairs(path):
    module = make_module(**DATA, tokenization={"pretrained": path})
    assert set(served(module, "val")) == set(range(120)) - trained_on("first")
    assert set(served(module)) == trained_on("first")


def test_a_model_sized_by_another_draws_tokenizer_is_told_the_remedy():
    def fit_sized(tokenization, seed, path=None):
        module = make_module(**DATA, tokenization=tokenization, seed=seed, on_mismatch="new_epoch")
        trainer = Trainer(max_steps=2 if path else 1, **QUIET)
        trainer.fit(Model(vocab_size=module.vocab_size), module, ckpt_path=path)
        return trainer

    write_pairs(
        "train",
        [(" ".join(f"w{n}x{k}" for k in range(n % 9 + 1)), f"word v{n}") for n in range(50)],
    )
    fit_sized({"kind": "word"}, 0).save_checkpoint("saved.ckpt")
    with pytest.raises(RuntimeError, match=r"Tokenization\(pretrained='.*saved.ckpt'\)"):
        fit_sized({"kind": "word"}, 1, "saved.ckpt")
    with pytest.warns(UserWarning, match="fresh epoch"):
        assert fit_sized({"pretrained": "saved.ckpt"}, 1, "saved.ckpt").global_step == 2


def test_a_fresh_epoch_under_another_seed_keeps_them_and_so_do_its_checkpoints(path):
    options = {"trainer": {"max_epochs": 3}, "every": 1}
    with pytest.warns(UserWarning, match="fresh epoch.*seed is 5"):
        second = run("second", DATA | {"on_mismatch": "new_epoch"}, resume=path, **options)
    assert trained_on("second") == trained_on("first")
    later = f"second-saved/step={(step := min(second['updates']) + 2)}.ckpt"
    assert not validate(later, seed=9) & trained_on("first")
    assert_goes_on(run("third", DATA, resume=later, trainer={"max_epochs": 3}), second, step)


def test_a_larger_share_is_refused_and_a_smaller_one_is_safe(path, recwarn):
    with pytest.raises(SeqdmError, match=r"val_share=0\.2 would validate on pairs.*val_share=0\.1"):
        validate(path, val_share=0.2)
    assert not validate(path, val_share=0.05) & trained_on("first")
    assert not [item for item in recwarn if "trained on" in str(item.message)]
    fit("all", {}, trainer={"max_epochs": 1}).save_checkpoint("all.ckpt")
    with pytest.raises(SeqdmError, match="with val_share=None"):
        validate("all.ckpt")


def test_other_text_gives_a_warning(path):
    with pytest.warns(UserWarning, match="may hold out pairs that were trained on"):
        validate(path, train=write_pairs("grown", random_pairs(150)))


def test_a_loop_must_load_the_modules_state_first():
    write_pairs("train", random_pairs(120))
    first = make_module(**DATA, seed=5)
    state, second = first.loader().state_dict(), make_module(**DATA, on_mismatch="new_epoch")
    with pytest.raises(SeqdmError, match=r"a run with .*dm\.state_dict"):
        second.loader().load_state_dict(state)
    second.load_state_dict(first.state_dict())
    with pytest.warns(UserWarning, match="fresh epoch"):
        second.loader().load_state_dict(state)
    assert served(second, "val") == served(first, "val")


def sentences(count, seed):
    return list(
        dict.fromkeys(source for source, _ in random_pairs(3 * count, seed, 20) if len(source) > 30)
    )[:count]


@pytest.mark.parametrize("targets", [5, 11])
@pytest.mark.parametrize("langs", [("de", "en"), ("en", "de")], ids=["forward", "reversed"])
def test_a_sentence_with_several_translations_is_held_out_whole(targets, langs):
    pairs = [(text, f"{text.upper()} {n}") for text in sentences(200, 0) for n in range(targets)]
    boilerplate = [("Vielen Dank für Ihre Nachricht.", text) for text in sentences(150, 1)]
    module = make_module(write_pairs("train", pairs + boilerplate, langs), val_share=0.05)
    train, val = (
        {(pairs + boilerplate)[row][0] for row in served(module, split)}
        for split in ("train", "val")
    )
    # As a target, boilerplate may stand beside a source that is held out.
    assert train & val <= ({boilerplate[0][0]} if langs[0] == "en" else set())
    assert boilerplate[0][0] in train
    drops = train_report(module)["dropped"]
    assert drops.keys() == {"held_out"}
    assert drops["held_out"]["count"] / len(pairs + boilerplate) == pytest.approx(0.05, abs=0.005)


def test_the_tokenizer_has_not_seen_val():
    pairs = [(f"nur{n} eins", f"only{n} one") for n in range(100)]
    module = make_module(write_pairs("train", pairs), val_share=0.1, tokenization={"kind": "word"})
    [val] = module.report()["splits"]["val"]
    assert val["read"] == val["source"]["unknown"] == val["target"]["unknown"] == 10


def test_the_draw_goes_by_the_folded_sentence():
    pairs = [(f"{source}.", f"{target}.") for source, target in random_pairs(200)]
    before = served(make_module(write_pairs("train", pairs), val_share=0.1), "val").keys()
    spaced = [
        (source.replace(".", " .").title(), target.replace(".", " .")) for source, target in pairs
    ]
    assert served(make_module(write_pairs("train", spaced), val_share=0.1), "val").keys() == before


def test_a_corpus_can_be_kept_out_of_it():
    real, synthetic = (
        write_pairs("real", random_pairs(100)),
        write_pairs("made", random_pairs(100, 1)),
    )
    train = [Corpus(synthetic, hold_out=False, name="made"), Corpus(real, name="real")]
    splits = make_module(train, val_share=0.1).report()["splits"]
    assert [corpus["name"] for corpus in splits["val"]] == ["real"]
    assert ["held_out" in corpus["dropped"] for corpus in splits["train"]] == [False, True]
    with pytest.raises(SeqdmError, match="nothing to take"):
        make_module(train[:1], val_share=0.1)


def test_sources_that_are_a_few_labels_still_give_a_share():
    pairs = [("gut" if n % 2 else "schlecht", text) for n, text in enumerate(sentences(200, 0))]
    assert len(served(make_module(write_pairs("train", pairs), val_share=0.1), "val")) == 20


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_a_group_is_all_that_is_connected(edges):
    expected = list(range(30))
    for first, second in edges:
        joined = {expected[first], expected[second]}
        expected = [min(joined) if root in joined else root for root in expected]
    first, second = np.array(edges, np.int64).reshape(-1, 2).T
    assert _components(first, second, 30).tolist() == expected


def test_a_smaller_share_is_a_part_of_a_larger_one():
    targets = sentences(50, 1)
    pairs = [(source, targets[row % 50]) for row, source in enumerate(sentences(600, 0))]
    small, large = (
        set(served(make_module(write_pairs("train", pairs), val_share=share), "val"))
        for share in (0.01, 0.1)
    )
    assert small < large


def test_a_corpus_that_would_be_held_out_whole_is_named():
    train = [write_pairs("train", random_pairs(100)), write_pairs("tiny", [("kan", "PEN")])]
    with pytest.raises(SeqdmError, match=r"every pair of tiny\.de.*hold_out=False"):
        make_module(train, val_share=0.02).prepare_data()
