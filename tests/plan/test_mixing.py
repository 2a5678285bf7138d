import re
from collections import Counter

import pytest

from seqdm import Corpus, SeqdmError
from tests.harness import assert_goes_on, run
from tests.support import make_module, random_pairs, write_pairs


@pytest.fixture(autouse=True)
def corpora():
    write_pairs("real", random_pairs(30))
    write_pairs("back", random_pairs(70, seed=1, longest=30))


def data_with(weight):
    train = [Corpus("real", name="real"), Corpus("back", name="back", weight=weight)]
    return {
        "train": train,
        "batching": {"max_tokens": 200, "tokens_per_update": 300, "epoch_size": 40},
    }


pytestmark = pytest.mark.filterwarnings("ignore:An epoch's")


def test_each_stage_has_its_mix_and_a_corpus_is_used_up_before_it_repeats():
    module = make_module(**data_with({"0": 3, 2: 0, 3: 1}))
    loader, seen = module.loader(), Counter()
    for expected in [30, 30, 0, 20, 20]:
        batches = list(loader)
        pairs = [
            pair
            for batch in batches
            for pair in zip(batch.corpus_ids.tolist(), batch.indices.tolist(), strict=True)
        ]
        assert (len(batches), len(pairs), sum(owner for owner, _ in pairs)) == (
            len(loader),
            40,
            expected,
        )
        seen.update(pairs)
        for owner, size in enumerate((30, 70)):
            times = [seen[owner, index] for index in range(size)]
            assert max(times) - min(times) <= 1
    report = module.report()
    assert report["plan"]["stages"][1] == {"epoch": 2, "pairs": {"real": 40, "back": 0}}
    assert "40 real, 0 back" in str(report)


def test_a_schedule_may_change_in_epochs_that_have_not_begun():
    options = {"trainer": {"max_epochs": 3}}
    first = run("first", data_with({0: 0, 5: 1}), every=1, **options)
    step = len(first["updates"]) // 3 + 1
    path, changed = f"first-saved/step={step}.ckpt", data_with({0: 0, 2: 9})
    assert_goes_on(
        run("rest", changed, resume=path, **options), run("whole", changed, **options), step
    )
    with pytest.raises(SeqdmError, match="stages of the schedule"):
        run("rest", data_with({0: 0, 1: 9}), resume=path, **options)


@pytest.mark.parametrize("weight", [{}, {1: 1}, {0: -1}, {0: 1, 1.5: 1}, {0: "x"}])
def test_a_bad_schedule_is_refused(weight):
    with pytest.raises(SeqdmError, match="from epoch 0 on"):
        Corpus("real", weight=weight)


def test_a_stage_without_any_corpus_is_refused_before_training():
    with pytest.raises(SeqdmError, match="weight 0 from epoch 4 on"):
        make_module(Corpus("real", weight={0: 1, 4: 0})).loader()


def test_a_stage_that_changes_the_size_of_updates_is_announced():
    data = data_with({0: 0, 3: 19})
    with pytest.warns(UserWarning, match=r"tokens_per_update=300\b.*From epoch 3 on") as warned:
        loader = make_module(**data).loader()
    loader.set_epoch(3)
    sizes = [sum(batch.num_labels for batch in update) for update in loader.updates()]
    announced = int(re.search(r"about (\d+)", str(warned[-1].message))[1])
    assert announced == pytest.approx(sum(sizes) / len(sizes), rel=0.15) and announced > 400
