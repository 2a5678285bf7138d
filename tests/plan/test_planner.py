from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqdm import Batching
from seqdm.migrate.orders import rules_of_version
from seqdm.plan.mixing import Mixture
from seqdm.plan.planner import ROUNDS_VERSION, Planner, PlanRules
from seqdm.plan.shapes import Lengths, Shapes, make_buckets, round_up
from seqdm.plan.sharding import Sharder
from seqdm.report.statistics import plan_statistics
from seqdm.serve.epoch import RowsInMemory, Window


def random_lengths(count, seed=0, longest=40):
    random = np.random.RandomState(seed)
    source = random.lognormal(np.log(longest / 8), 0.6, count)
    sides = [source + 2, source * random.lognormal(0, 0.2, count) + 1]
    source, target = (side.clip(1, longest).astype(np.uint32) for side in sides)
    return Lengths(source, target, target)


def make_planner(lengths, slots=1, seed=0, pairs=None, version=4, **options):
    batching = Batching(**options)
    buckets = make_buckets(40, 40, batching.bucket_width, 0.8) if batching.bucket_width else ()
    pairs = np.arange(len(lengths.source), dtype=np.uint32) if pairs is None else pairs
    rules = PlanRules(batching.plan_tokens or batching.max_tokens, ROUNDS_VERSION)
    rules = rules_of_version(version, rules)
    pairs = pairs if isinstance(pairs, Mixture) else pairs.copy
    return Planner(lengths, pairs, Shapes(batching, tuple(buckets)), rules, seed=seed, slots=slots)


def updates_of(planner, ranks, epoch=0):
    dealer = Sharder(planner.plan(epoch), ranks, planner.accumulation(ranks))
    return [dealer.update(update) for update in range(planner.updates)]


def statistics(planner, ranks):
    one_corpus = RowsInMemory(None, np.array([0, len(planner.lengths.target)]))
    return plan_statistics(
        planner, ranks, 1, [Window(0, planner.plan(0), one_corpus, planner.lengths)]
    )


def pairs_in(update):
    return sorted(pair for specs in update for spec in specs for pair in spec.pairs.tolist())


def width_of(spec, planner):
    lengths = planner.lengths
    longest = max(
        lengths.source[spec.pairs].max(initial=1), lengths.target[spec.pairs].max(initial=1)
    )
    return max(round_up(int(longest), planner.shapes.batching.pad_to_multiple_of), *spec[2:4])


options = st.fixed_dictionaries(
    {"max_tokens": st.integers(160, 900)},
    optional={
        "pad_to_multiple_of": st.sampled_from([4, 8]),
        "rows_multiple_of": st.sampled_from([2, 4]),
        "max_pairs": st.sampled_from([4, 16]),
    },
)
modes = st.sampled_from([{}, {"shuffle": False}, {"bucket_width": 10}, {"heaviest_first": True}])
counts = st.integers(1, 12) | st.integers(1, 600)


@settings(max_examples=250)
@given(
    count=counts,
    ranks=st.integers(1, 64),
    accumulation=st.integers(1, 3),
    tokens=st.none() | st.integers(1, 3000),
    options=options,
    mode=modes,
    evaluation=st.booleans(),
)
def test_budget_coverage_and_equal_counts(
    count, ranks, accumulation, tokens, options, mode, evaluation
):
    lengths, seed = random_lengths(count, count), None if evaluation else 3
    planner = make_planner(
        lengths, ranks * accumulation, seed, tokens_per_update=tokens, **options, **mode
    )
    each = planner.accumulation(ranks)
    for epoch in range(2):
        updates = updates_of(planner, ranks, epoch)
        assert sorted(pair for update in updates for pair in pairs_in(update)) == list(range(count))
        for update in updates:
            assert [len(specs) for specs in update] == [each] * ranks
            specs, labels = (
                [spec for specs in update for spec in specs],
                lengths.labels[pairs_in(update)],
            )
            empty = sum(not len(spec.pairs) for spec in specs)
            assert empty == max(0, len(specs) - len(labels))
            for spec in specs:
                assert spec.rows * width_of(spec, planner) <= options["max_tokens"]
                assert len(spec.pairs) <= spec.rows <= options.get("max_pairs", 900)
                assert spec.rows % options.get("rows_multiple_of", 1) == 0
                assert spec.loss_scale == ranks * each / labels.sum()


@given(count=counts, ranks=st.integers(2, 64), tokens=st.integers(20, 3000), options=options)
def test_updates_do_not_depend_on_the_ranks(count, ranks, tokens, options):
    lengths = random_lengths(count)
    single, many = (
        make_planner(lengths, n, tokens_per_update=tokens, **options) for n in (1, ranks)
    )
    assert list(map(pairs_in, updates_of(single, 1, 5))) == list(
        map(pairs_in, updates_of(many, ranks, 5))
    )


@settings(max_examples=250)
@given(
    count=counts,
    ranks=st.integers(1, 9),
    tokens=st.integers(20, 3000),
    budget=st.integers(160, 1200),
    options=options,
    mode=modes,
    version=st.sampled_from([1, 2]),
    mixed=st.booleans(),
)
def test_updates_are_cut_to_fit_any_budget(
    count, ranks, tokens, budget, options, mode, version, mixed
):
    lengths, options = random_lengths(count, count), options | mode | {"version": version}
    if mixed and "shuffle" not in mode:
        options["pairs"] = Mixture([np.arange(count, dtype=np.uint32)], [count // 2 + 1])
    planned = make_planner(lengths, tokens_per_update=tokens, **options)
    options |= {"plan_tokens": options["max_tokens"], "max_tokens": budget}
    fitted = make_planner(lengths, tokens_per_update=tokens, **options)
    for epoch in range(2):
        updates, rows = updates_of(fitted, ranks, epoch), {}
        assert list(map(pairs_in, updates)) == list(map(pairs_in, updates_of(planned, 1, epoch)))
        for update in updates:
            assert [len(specs) for specs in update] == [fitted.accumulation(ranks)] * ranks
            for spec in (spec for specs in update for spec in specs):
                assert spec.rows * width_of(spec, fitted) <= budget
                assert len(spec.pairs) <= spec.rows <= options.get("max_pairs", 1200)
                assert spec.rows % options.get("rows_multiple_of", 1) == 0
                if "bucket_width" in mode:
                    assert rows.setdefault((spec.source, spec.target), spec.rows) == spec.rows


@given(start=st.integers(0, 40), rank=st.integers(0, 1))
def test_a_late_start_gives_the_remaining_batches(start, rank):
    plan = make_planner(random_lengths(500), 6, max_tokens=80).plan(1)
    whole, rest = (
        [spec.pairs.tolist() for spec in Sharder(plan, 2, 3).specs(rank, first)]
        for first in (0, start)
    )
    assert rest == whole[start:]


@pytest.fixture(scope="module")
def large():
    return random_lengths(400_000, longest=200)


@pytest.mark.parametrize("tokens", [1000, 10_000, 25_000, 230_000])
def test_the_mean_update_is_on_target(large, tokens):
    plan = statistics(make_planner(large, tokens_per_update=tokens), 1)
    assert plan["tokens_per_update"]["mean"] == pytest.approx(tokens, rel=0.05)


@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
@pytest.mark.parametrize("tokens", [None, 28_500])  # 8 batches an update
def test_ranks_seldom_idle(large, ranks, tokens):
    planner = make_planner(large, ranks, tokens_per_update=tokens)
    assert statistics(planner, ranks)["rank_idle"] <= 0.12


def test_an_update_mixes_lengths(large):
    planner = make_planner(large, 8)
    widths = [[width_of(spec, planner) for spec in update[0]] for update in updates_of(planner, 1)]
    assert np.median([max(update) / min(update) for update in widths]) > 2


def test_membership_and_order_change_with_epoch_and_seed():
    def batches(seed, epoch):
        planner = make_planner(random_lengths(3000), seed=seed, max_tokens=100)
        return [tuple(pairs_in(update)) for update in updates_of(planner, 1, epoch)]

    assert batches(0, 1) == batches(0, 1)
    for other in (batches(0, 0), batches(1, 0), batches(1, 1)):
        assert len(set(other) & set(batches(0, 1))) < len(other) / 4
        assert list(map(len, other)) != list(map(len, batches(0, 1)))


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (1, [[[1], [3]], [[0, 9, 5, 11], [2, 10, 6]], [[8], [4, 7]]]),
        (2, [[[0, 9, 5, 11], [1]], [[2, 10, 6], [3]], [[4, 7], [8]]]),
    ],
)
def test_the_order_is_pinned(version, expected):
    """Checkpoints depend on it. A change needs a new plan version, with this one still served."""
    lengths = np.array([3, 5, 3, 9, 5, 3, 4, 5, 9, 3, 4, 3], np.uint16)
    planner = make_planner(Lengths(lengths, lengths, lengths), 2, 7, version=version, max_tokens=12)
    updates = [[spec.pairs.tolist() for spec in update[0]] for update in updates_of(planner, 1, 2)]
    assert updates == expected


def test_a_mixtures_draws_are_pinned():
    mixture = Mixture([np.arange(6), np.arange(6, 10)], [4, 3])
    draw_whole = rules_of_version(3, PlanRules(12, ROUNDS_VERSION)).draw_whole
    assert [draw_whole(mixture, 7, epoch).tolist() for epoch in (0, 1)] == [
        [2, 0, 5, 3, 6, 8, 7],
        [4, 1, 2, 0, 9, 8, 6],
    ]


def test_the_rounds_are_pinned():
    lengths = np.array([3, 5, 3, 9, 5, 3, 4, 5, 9, 3, 4, 3], np.uint16)
    mixture = Mixture([np.arange(9), np.arange(9, 12)], [5, 7])
    planner = make_planner(Lengths(lengths, lengths, lengths), 2, 7, mixture, max_tokens=18)
    updates = [[spec.pairs.tolist() for spec in update[0]] for update in updates_of(planner, 1, 2)]
    assert updates == [[[9], [5]], [[9], [10]], [[11], [8]], [[2], [7]], [[11], [10]], [[9], [6]]]


def test_very_long_pairs_sort_without_a_table():
    planner = make_planner(random_lengths(300, longest=50_000), max_tokens=60_000)
    plan = planner.plan(0)
    widths = np.maximum(planner.lengths.source, planner.lengths.target)[plan.order]
    assert sorted(plan.order) == list(range(300))
    assert (np.diff(widths.astype(int)) >= 0).all()


@pytest.mark.parametrize("slots", [1, 4])
def test_heaviest_batches_come_first_on_request(slots):
    plan, usual = (
        make_planner(random_lengths(5000), slots, max_tokens=300, heaviest_first=first).plan(0)
        for first in (True, False)
    )
    assert sorted(map(sorted, plan.served.reshape(-1, slots).tolist())) == sorted(
        map(sorted, usual.served.reshape(-1, slots).tolist())
    )
    rows, first = np.diff(plan.bounds), plan.served[: 3 * slots]
    for cost in (plan.source + plan.target, plan.source**2 + plan.target**2, plan.target):
        assert (rows * cost)[first].max() == (rows * cost).max()


@given(
    sizes=st.lists(st.tuples(st.integers(1, 300), st.integers(1, 700)), min_size=1, max_size=3),
    options=options,
    buckets=st.booleans(),
    tokens=st.none() | st.integers(50, 2000),
)
@example(
    sizes=[(121, 240)],
    options={"max_tokens": 160, "rows_multiple_of": 2},
    buckets=False,
    tokens=None,
)
def test_a_mixture_uses_each_corpus_up_before_repeating(sizes, options, buckets, tokens):
    ends = np.cumsum([size for size, _ in sizes])
    corpora = np.split(np.arange(ends[-1], dtype=np.uint32), ends[:-1])
    mixture = Mixture(corpora, [quota for _, quota in sizes])
    options = options | {"bucket_width": 10 if buckets else None, "tokens_per_update": tokens}
    planner, seen = make_planner(random_lengths(ends[-1]), 2, pairs=mixture, **options), Counter()
    for epoch in range(4):
        for update in updates_of(planner, 2, epoch):
            seen.update(pairs_in(update))
            specs = [spec for specs in update for spec in specs]
            assert all(
                spec.rows * width_of(spec, planner) <= options["max_tokens"] for spec in specs
            )
        for pairs, quota in zip(corpora, mixture.quotas, strict=True):
            times = [seen[pair] for pair in pairs.tolist()]
            assert sum(times) == quota * (epoch + 1)
            assert max(times) - min(times) <= 1
