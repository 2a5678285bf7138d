"""An update is at least as fair a sample of the epoch as batches drawn at random would be."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqdm.plan.mixing import Mixture
from seqdm.plan.shapes import Lengths
from tests.plan.test_planner import make_planner, random_lengths
from tests.support import make_module

SIZE = 6000


def two_corpora(seed, decoder_only):
    """The second has targets far longer than its sources, as another script gives."""
    lengths = random_lengths(2 * SIZE, seed)
    source, target = lengths.source, lengths.target
    target[SIZE:] = (target[SIZE:] * 3).clip(max=40)
    if decoder_only:
        return Lengths(np.zeros_like(source), (source + target + 1) // 2, (target + 1) // 2)
    return lengths


def spreads(sums, groups):
    """Over the updates: of tokens, of mean length and of the second corpus's share."""
    labels, pairs, columns, second = sums[:, groups].sum(axis=2)
    return np.std([labels, columns / pairs, second / labels], axis=1)


def excess(planner):
    """How far each spread is above a random grouping's, in that grouping's standard errors."""
    plan, lengths = planner.plan(1), planner.lengths
    second = lengths.labels * (np.arange(2 * SIZE) >= SIZE)
    values = np.stack([lengths.labels, np.ones(2 * SIZE), lengths.source + lengths.target, second])
    sums = np.add.reduceat(values[:, plan.order], plan.bounds[:-1], axis=1)
    groups, random = plan.served.reshape(planner.updates, -1), np.random.RandomState(0)
    drawn = [
        spreads(sums, random.permutation(groups.size).reshape(groups.shape)) for _ in range(100)
    ]
    return (spreads(sums, groups) - np.mean(drawn, 0)) / (np.std(drawn, 0) + 1e-6)


@given(
    seed=st.integers(0, 1000),
    decoder_only=st.booleans(),
    quotas=st.none() | st.tuples(st.integers(1000, 9000), st.integers(1000, 9000)),
    slots=st.integers(2, 16),
    options=st.fixed_dictionaries(
        {"max_tokens": st.integers(160, 600)},
        optional={
            "tokens_per_update": st.integers(500, 3000),
            "max_pairs": st.sampled_from([8, 32]),
            "bucket_width": st.sampled_from([5, 10]),
        },
    ),
)
def test_no_spread_is_above_a_random_groupings(seed, decoder_only, quotas, slots, options):
    corpora = np.split(np.arange(2 * SIZE, dtype=np.uint32), 2)
    pairs = quotas and Mixture(corpora, list(quotas))
    planner = make_planner(two_corpora(seed, decoder_only), slots, seed, pairs, **options)
    assert excess(planner).max() < 4


def test_that_measure_finds_version_1_unfair():
    planner = make_planner(two_corpora(0, False), 8, version=1, max_tokens=300, max_pairs=8)
    assert excess(planner).min() > 4


@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_few_updates_hold_one_script_alone(public_data, public_cache):
    corpora = [{"data": public_data / "ntrex/news", "target_lang": lang} for lang in ("deu", "hin")]
    batching = {"max_tokens": 1024, "tokens_per_update": 6000}
    # Split at marks, Hindi's lengths are far from German's.
    options = {
        "corpus_defaults": {"expected_findings": ["untold_language"]},
        "tokenization": {"keep_marks": False},
        "batching": batching,
        "cache_dir": public_cache,
    }
    loader, shares = make_module(corpora, source_lang="eng", **options).loader(), []
    for _ in range(5):
        for update in loader.updates():
            shares.append(np.concatenate([batch.corpus_ids for batch in update]).mean())
    assert np.mean(np.abs(np.array(shares) - 0.5) > 0.45) <= 0.06


def test_no_update_holds_one_length_alone(public_data, public_cache):
    options = {"tokenization": {}, "batching": {"max_pairs": 32}, "cache_dir": public_cache}
    loader = make_module(public_data / "multi30k/train", **options).loader(accumulation=8)
    for update in loader.updates():
        widths = [max(batch.source_ids.size(1), batch.labels.size(1)) for batch in update]
        assert max(widths) > 1.5 * min(widths)
