"""The values of extra columns are part of what a resume compares."""

import pyarrow as pa
import pytest

from seqdm import Corpus, SeqdmError
from tests.support import make_module, random_pairs


def loader_with(score, **options):
    sources, targets = zip(*random_pairs(30), strict=True)
    table = pa.table({"de": sources, "en": targets, "score": [score] * 30})
    return make_module(Corpus(table, extra_columns=["score"], **options)).loader()


@pytest.mark.parametrize("options", [{}, {"both_directions": True, "tag": "<2{target_lang}>"}])
def test_other_values_in_an_extra_column_are_a_mismatch(options):
    state = loader_with(0.5, **options).state_dict()
    loader_with(0.5, **options).load_state_dict(state)
    with pytest.raises(SeqdmError, match=r"extra_columns is .* in the checkpoint"):
        loader_with(0.25, **options).load_state_dict(state)
