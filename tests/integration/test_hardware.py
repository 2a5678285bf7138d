"""One run on 2 devices at 600 tokens, then 1 at 200, then 3 at 900, changing in mid-epoch."""

import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from tests.harness import Model, assert_goes_on, result, run, run_on
from tests.processes import on_ranks
from tests.support import make_module, random_pairs, write_pairs

# Devices, budget and the last update. An epoch has 7 updates.
LEGS = [(2, 600, 4), (1, 200, 10), (3, 900, 14)]


def data_at(max_tokens, **batching):
    batching |= {"max_tokens": max_tokens, "tokens_per_update": 2120}
    return {"val": "val", "val_every_n_updates": 3, "batching": batching}


@pytest.fixture
def whole():
    write_pairs("train", random_pairs(400, longest=40))
    write_pairs("val", random_pairs(5, seed=1))
    whole = run("whole", data_at(600))
    assert (len(whole["updates"]), whole["validations"]) == (14, [3, 6, 9, 12])
    assert whole["largest"] > 400
    return whole


def test_under_the_trainer(whole):
    path, updates, validations = None, {}, []
    for devices, budget, stop in LEGS:
        options = {"data": data_at(budget), "trainer": {"max_steps": stop}, "every": 1}
        run_on(devices, [{"name": f"leg{stop}", "resume": path, **options}])
        leg, path = result(f"leg{stop}"), f"leg{stop}-saved/step={stop}.ckpt"
        assert leg["largest"] <= budget
        updates, validations = updates | leg["updates"], validations + leg["validations"]
    assert_goes_on(leg | {"updates": updates}, whole, 0)
    assert validations == whole["validations"]


def run_leg(budget, stop):
    dist.init_process_group("gloo")
    model, loader = Model(), make_module(**data_at(budget)).loader()
    optimizer, step, validations = model.configure_optimizers(), 0, []
    if Path("saved.pt").exists():
        weights, state, step, validations = torch.load("saved.pt")
        model.load_state_dict(weights)
        loader.load_state_dict(state)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    while step < stop:
        for update in loader.updates():
            for batch in update:
                assert len(batch) * max(batch.source_ids.size(1), batch.labels.size(1)) <= budget
                logits, labels = wrapped(batch).flatten(0, 1), batch.labels.flatten()
                loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
                (loss * batch.loss_scale / len(update)).backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            validations += [step] * loader.validation_due
            if step == stop:
                break
    dist.barrier()
    if os.environ["RANK"] == "0":
        torch.save([model.state_dict(), loader.state_dict(), step, validations], "saved.pt")


def test_through_the_loader(whole):
    for devices, budget, stop in LEGS:
        on_ranks(devices, run_leg, budget, stop)
    model, (weights, _, _, validations) = Model(), torch.load("saved.pt")
    model.load_state_dict(weights)
    assert (model.weights() - whole["weights"]).abs().max() < 1e-9
    assert validations == whole["validations"]


def test_a_fresh_run_on_a_small_device_gets_a_large_ones_updates(whole):
    small = run("small", data_at(200, plan_tokens=600))
    assert_goes_on(small, whole, 0)
    assert small["largest"] <= 200
    assert small["validations"] == whole["validations"]
    assert run("other", data_at(200))["updates"] != whole["updates"]
