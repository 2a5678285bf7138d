from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from seqdm import Corpus, SeqdmError
from tests.support import dropped_lines, make_module, random_pairs, served

PAIRS = random_pairs(40)
pytestmark = pytest.mark.filterwarnings("ignore:.*are dropped")


@pytest.fixture
def corpus(small_shards):
    rows = (f"{source}\t{target}\t{at / 4}\n" for at, (source, target) in enumerate(PAIRS))
    Path("t.tsv").write_text("de\ten\tscore\n" + "".join(rows))
    return Corpus("t.tsv", extra_columns=["score"])


@pytest.mark.parametrize(
    "options", [{}, {"augmentation": {"typos": 1}}, {"loading": {"num_workers": 1}}]
)
def test_extras_follow_their_rows(corpus, options):
    table = pa.table({"de": ["a", "b"], "en": ["x", "y"], "score": [100, 101]})
    corpora = [corpus, Corpus(table, extra_columns=["score"])]
    module = make_module(corpora, batching={"max_tokens": 200, "rows_multiple_of": 4}, **options)
    for batch in module.loader():
        places = zip(batch.corpus_ids.tolist(), batch.indices.tolist(), strict=True)
        expected = [{0: at / 4, 1: 100 + at, -1: 0}[owner] for owner, at in places]
        assert batch.to("cpu").extras["score"].tolist() == expected
    module.teardown()


def test_keep_sees_text_and_columns_and_is_never_stale(corpus):
    least = []

    def keep(table):
        assert set(
            zip(table["source"].to_pylist(), table["target"].to_pylist(), strict=True)
        ) <= set(PAIRS)
        return pc.greater_equal(table["score"], least[-1])

    for score in (0.5, 1):
        least.append(score)
        module = make_module(corpus, filters={"keep": keep}, cache_dir="cache")
        assert dropped_lines(module) == {"keep": list(range(2, 2 + int(4 * score)))}
    Path("t.tsv").unlink()
    assert list(served(make_module(corpus, filters={"keep": keep}, cache_dir="cache"))) == list(
        range(4, 40)
    )


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (
            lambda table: [1 / (score - 5) > 0 for score in table["score"].to_pylist()],
            "line 22: Zero",
        ),
        (lambda table: [True], "True or False for each"),
    ],
)
def test_a_failing_keep_names_the_line(corpus, keep, message):
    with pytest.raises(SeqdmError, match=message):
        make_module(corpus, filters={"keep": keep}).prepare_data()


def test_a_cell_that_is_no_number_is_named():
    Path("t.tsv").write_text("de\ten\tscore\na\tx\t1\nb\ty\t0,5\n")
    with pytest.raises(SeqdmError, match=r"line 3: the extra column 'score' holds '0,5'"):
        make_module(Corpus("t.tsv", extra_columns=["score"])).prepare_data()


def test_reordered_columns_keep_their_values():
    Path("t.csv").write_text("de,en,score,year\na,x,0.5,1999\n")
    for names in (["score", "year"], ["year", "score"]):
        [batch] = make_module({"data": "t.csv", "extra_columns": names}).loader()
        assert {name: one.item() for name, one in batch.extras.items()} == {
            "score": 0.5,
            "year": 1999,
        }
