"""The copies of an up-sampled pair are far apart in the order of serving."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqdm import Corpus
from seqdm.plan.mixing import Mixture
from tests.plan.test_planner import make_planner, random_lengths
from tests.support import indices, make_module, random_pairs, write_pairs


def planner_of(sizes, quotas, seed=0, **options):
    corpora = np.split(np.arange(sum(sizes), dtype=np.uint32), np.cumsum(sizes)[:-1])
    mixture = Mixture(corpora, quotas)
    return make_planner(random_lengths(sum(sizes), seed), 1, seed, mixture, **options), corpora


def planned_batches(planner, epochs=3):
    for plan in map(planner.plan, range(epochs)):
        yield from (plan.order[plan.bounds[at] : plan.bounds[at + 1]] for at in plan.served)


def largest_lead(batches, corpora):
    """By how many copies any pair has ever been ahead of another of its corpus."""
    counts, lead = np.zeros(sum(map(len, corpora)), int), 0
    for batch in batches:
        assert len(set(batch.tolist())) == len(batch)
        counts[batch] += 1
        lead = max(lead, *(np.ptp(counts[corpus]) for corpus in corpora))
    return lead


@given(
    size=st.integers(40, 300),
    passes=st.floats(1.1, 9),
    seed=st.integers(0, 99),
    options=st.sampled_from([{}, {"bucket_width": 20}, {"rows_multiple_of": 4}]),
)
def test_a_small_corpus_is_used_up_before_a_pair_comes_again(size, passes, seed, options):
    quotas = [1500, int(size * passes)]
    planner, corpora = planner_of([1500, size], quotas, seed, max_tokens=200, **options)
    assert largest_lead(planned_batches(planner), corpora) == 1


@given(sizes=st.lists(st.integers(30, 400), min_size=2, max_size=25), seed=st.integers(0, 99))
def test_among_many_corpora_no_pair_is_more_than_a_round_ahead(sizes, seed):
    planner, corpora = planner_of(sizes, [190] * len(sizes), seed, max_tokens=200)
    counts, repeats = np.zeros(sum(sizes), int), 0
    for batch in planned_batches(planner):
        np.add.at(counts, batch, 1)
        repeats += len(batch) - len(set(batch.tolist()))
        assert max(np.ptp(counts[corpus]) for corpus in corpora) <= 2
    assert repeats < 0.01 * counts.sum()
    assert all(np.ptp(counts[corpus]) <= 1 for corpus in corpora)


def test_a_corpus_smaller_than_a_batch_does_not_shrink_the_batches_without_end():
    planner, _ = planner_of([5], [5000], max_tokens=2000)
    whole, _ = planner_of([5], [5000], max_tokens=2000, version=2)
    assert planner.updates <= 3 * whole.updates
    spread, sorted_whole = (
        np.mean([len(set(batch.tolist())) for batch in planned_batches(one)])
        for one in (planner, whole)
    )
    assert spread > 2 * sorted_whole


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        (1, {}),
        ({0: 0, 1: 1}, {}),
        (1, {"batching": {"tokens_per_update": 900}}),
        (1, {"batching": {"bucket_width": 16}}),
        (1, {"augmentation": {"subword_dropout": 0.2}}),
        (1, {"augmentation": {"typos": 0.2}, "batching": {"heaviest_first": True}}),
    ],
)
@pytest.mark.filterwarnings("ignore:An epoch's")
def test_no_batch_holds_a_pair_twice(weight, options, monkeypatch):
    monkeypatch.setattr("seqdm.plan.windows.WINDOW_PAIRS", 700)
    train = [
        write_pairs("large", random_pairs(1850)),
        Corpus(write_pairs("small", random_pairs(150, seed=1)), weight=weight),
    ]
    batching = {"max_tokens": 300} | options.get("batching", {})
    loader = make_module(train, **options | {"batching": batching}).loader()
    loader.set_epoch(1 if isinstance(weight, dict) else 0)
    served = []
    for update in loader.updates():
        for batch in update:
            small = batch.indices[batch.corpus_ids == 1].tolist()
            assert len(set(small)) == len(small)
            served += small
    assert len(served) == 1000 and set(Counter(served).values()) == {6, 7}
    assert all(len(set(served[start : start + 300])) == 150 for start in range(0, 700, 50))


def test_a_small_direction_beside_multi30k(public_data, public_cache):
    large, small = (
        Corpus(public_data / f"multi30k/{name}", target_lang=lang)
        for name, lang in (("train", "de"), ("val", "fr"))
    )
    loader = make_module(
        [large, small],
        source_lang="en",
        corpus_defaults={"tag": "<2{target_lang}>"},
        tokenization={"vocab_size": 3000},
        batching={"max_tokens": 1000, "temperature": 5},
        cache_dir=public_cache,
    ).loader()
    padding = []
    for batch in loader:
        rows = batch.indices[batch.corpus_ids == 1]
        assert len(rows.unique()) == len(rows)
        padding += [
            batch.source_padding_mask.numpy().ravel(),
            batch.target_padding_mask.numpy().ravel(),
        ]
    assert np.concatenate(padding).mean() < 0.08


def test_a_schedule_costs_what_its_stages_need_and_a_resumed_run_keeps_that():
    def loader(weight):
        small = Corpus(write_pairs("small", random_pairs(20, seed=1)), weight=weight)
        train = [Corpus(write_pairs("large", random_pairs(1850)), weight=99), small]
        return make_module(train, batching={"max_tokens": 1000}).loader()

    mild, steep = loader({0: 1, 5: 0}), loader({0: 1, 5: 99})
    assert len(mild) < 1.25 * len(loader(1)) < len(steep)
    steep.set_epoch(5)
    small = [batch.indices[batch.corpus_ids == 1] for batch in steep]
    assert all(len(rows.unique()) == len(rows) for rows in small)

    next(mild.updates())
    steep.load_state_dict(mild.state_dict())
    assert indices(steep) == indices(mild)
