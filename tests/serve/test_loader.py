import json
import shutil
from itertools import islice
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from seqdm import Batch, SeqdmError, TranslationDataModule
from tests.harness import QUIET, Model, fit
from tests.processes import live_workers
from tests.support import indices, make_module, random_pairs, write_pairs

# 3 updates of 2 batches an epoch.
BATCHING = {"max_tokens": 160, "tokens_per_update": 236}


@pytest.fixture(autouse=True)
def corpus():
    write_pairs("train", random_pairs(60))


def make_loader(place=None, **arguments):
    return make_module(**{"batching": BATCHING} | arguments).loader(**place or {})


def pairs_of(update):
    return sorted(index for batch in indices(update) for index in batch if index >= 0)


def rest_of(loader, epochs=2):
    updates = []
    for epoch in range(loader.epoch, epochs):
        loader.set_epoch(epoch)
        updates += map(pairs_of, loader.updates())
    return updates


@pytest.mark.parametrize("world_size", [1, 3])
def test_every_state_goes_on_with_the_next_update_on_any_number_of_ranks(world_size):
    whole, loader, states = rest_of(make_loader()), make_loader(), []
    for _ in range(2):
        states += [(3 * loader.epoch, loader.state_dict())]
        for done, _ in enumerate(loader.updates(), 3 * loader.epoch + 1):
            states.append((done, loader.state_dict()))
    assert (len(whole), loader.accumulation, loader.epoch) == (6, 2, 2)
    for done, state in states:
        shares = []
        for rank in range(world_size):
            resumed = make_loader({"rank": rank, "world_size": world_size})
            resumed.load_state_dict(json.loads(json.dumps(state)))
            assert resumed.state_dict() == state
            shares.append(rest_of(resumed))
        updates = zip(*shares, strict=True)
        assert [
            sorted(index for share in update for index in share) for update in updates
        ] == whole[done:]


@pytest.mark.parametrize("method", ["loader", "train_dataloader"])
@pytest.mark.parametrize(("batching", "first"), [({"max_tokens": 160}, 3), (BATCHING, 2)])
def test_a_state_after_three_batches_goes_on_with_the_unfinished_update(method, batching, first):
    loader, resumed = (getattr(make_module(batching=batching), method)() for _ in range(2))
    whole = indices(resumed)
    list(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    assert indices(resumed) == whole[first:]


def test_a_peek_loses_nothing_and_a_break_repeats_nothing():
    whole, loader = rest_of(make_loader(), 1), make_loader()
    list(islice(loader, 3))
    assert [pairs_of(next(loader.updates())) for _ in range(3)] == whole


def test_only_the_new_loader_moves_on_by_itself():
    module = make_module(batching=BATCHING, val="train")
    old, new, val = module.train_dataloader(), module.loader(), module.loader("val")
    assert indices(old) == indices(old) == indices(new)
    old.set_epoch(1)
    assert indices(old) == indices(new)
    old.load_state_dict({"epoch": 3})  # as seqdm 0.1 saved it
    assert (old.epoch, old.state_dict()["fingerprint"]["plan version"]) == (3, 1)
    assert indices(val) == indices(val) and val.epoch == 0


@pytest.mark.filterwarnings("ignore:An epoch's")
def test_a_state_of_other_settings_is_refused_or_starts_a_fresh_epoch():
    loader = make_loader()
    next(loader.updates())
    state = loader.state_dict()
    with pytest.raises(SeqdmError, match="seed is 0 in the checkpoint and 1 now"):
        make_loader(seed=1).load_state_dict(state)
    other = make_loader(seed=1, on_mismatch="new_epoch")
    with pytest.warns(UserWarning, match="fresh epoch"):
        other.load_state_dict(state)
    assert (other.epoch, len(list(other.updates()))) == (1, 3)
    other = make_loader(tokenization={"vocab_size": 300}, on_mismatch="new_epoch")
    with pytest.raises(SeqdmError, match=r"another tokenizer.*dm\.state_dict"):
        other.load_state_dict(state)
    with pytest.raises(SeqdmError, match="format version 2"):
        loader.load_state_dict(state | {"format": 2})
    with pytest.raises(SeqdmError, match="not from a seqdm loader"):
        loader.load_state_dict({"epoch": 1, "model": {}})


def test_a_loops_own_accumulation():
    loader = make_loader({"accumulation": 3}, batching={"max_tokens": 160})
    for update in loader.updates():
        labels = sum(batch.num_labels for batch in update)
        assert [batch.loss_scale for batch in update] == [3 / labels] * 3
    with pytest.raises(SeqdmError, match=r"accumulation=3\) conflicts.*needs 2"):
        make_loader({"accumulation": 3})


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"rank": 2, "world_size": 2}, "below world_size=2"),
        ({"world_size": 2}, "Give `rank` too"),
        ({"rank": 1}, "Give both"),
        ({"rank": 0, "world_size": 0}, "1 or more"),
        ({"split": "dev"}, "no option 'dev'"),
    ],
)
def test_an_impossible_place_is_refused(place, message):
    with pytest.raises(SeqdmError, match=message):
        make_loader(place)


def test_evaluation_serves_each_pair_once_over_the_ranks():
    module = make_module(val="train", batching=BATCHING)
    loaders = [module.loader("val", rank=rank, world_size=4) for rank in range(4)]
    assert sorted(index for loader in loaders for index in pairs_of(loader)) == list(range(60))
    assert len({len(list(loader)) for loader in loaders}) == 1


def test_evaluation_has_trainings_buckets_whatever_comes_first():
    def shapes(module):
        return [batch.source_ids.shape + batch.labels.shape for batch in module.val_dataloader()]

    write_pairs("val", [(source, f"{target} {target}") for source, target in random_pairs(30, 1)])
    data = {"val": "val", "batching": {"max_tokens": 300, "bucket_width": 8}}
    module = make_module(**data)
    expected = shapes(module)
    module.train_dataloader()
    assert shapes(module) == expected
    torch.save({"data": module.state_dict()}, "own.ckpt")
    fit("run", data).save_checkpoint("run.ckpt")
    [path] = Path("cache").glob("tokenizers/*/tokenizer.json")
    shutil.copy(path, "given.json")
    shutil.rmtree("cache")
    for path in Path().glob("train.*"):
        path.unlink()

    assert shapes(make_module(None, **data, tokenization={"pretrained": "given.json"})) != expected
    for name in ("run.ckpt", "own.ckpt"):
        assert shapes(make_module(**data, tokenization={"pretrained": name})) == expected
    assert shapes(TranslationDataModule.load_from_checkpoint("run.ckpt")) == expected
    module = make_module(**data)
    Trainer(**QUIET).validate(Model(), module, ckpt_path="run.ckpt", verbose=False)
    assert shapes(module) == expected


def test_a_look_at_a_batch_leaves_cuda_unstarted(monkeypatch):
    """Pinning would start it, and ddp_notebook could then not fork."""
    pinned = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(Batch, "pin_memory", lambda batch: pinned.append(batch) or batch)
    next(iter(make_module().train_dataloader()))
    assert not pinned
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert [next(iter(make_module().train_dataloader()))] == pinned


def test_only_a_splits_sole_loader_keeps_idle_workers():
    module = make_module(val=["train", "train"], test="train", loading={"num_workers": 1})
    several, sole = module.loader("val"), module.loader("test")
    assert all(list(loader) for loader in several.values())
    assert not live_workers()
    assert list(sole)
    assert len(live_workers()) == 1
    module.teardown()


@pytest.mark.filterwarnings("ignore:An epoch's")
def test_validation_is_due_by_the_updates_of_the_whole_run():
    loader = make_loader(val_every_n_updates=4)
    due = [loader.validation_due for _ in range(3) for _ in loader.updates()]
    assert len(due) == 9 and [index for index, now in enumerate(due, 1) if now] == [4, 8]


def test_a_modules_state_is_no_loaders():
    module = make_module(on_mismatch="new_epoch")
    with pytest.raises(SeqdmError, match=r"Give it to dm\.load_state_dict"):
        module.loader().load_state_dict(module.state_dict())


def test_a_loader_keeps_its_tokenizer_when_the_module_loads_another():
    module = make_module()
    loader = module.loader()
    expected = indices(loader)
    module.load_state_dict(make_module(tokenization={"kind": "char"}).state_dict())
    loader.load_state_dict(loader.state_dict() | {"epoch": 0})
    assert indices(loader) == expected
