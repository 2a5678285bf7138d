"""Where nothing limits an output, it has room for the references, within the model's positions."""

import pytest

from tests.integration.test_hf_trainer import trainer_of
from tests.support import module_of, random_pairs, write_pairs

WORDS = {"kind": "word"}


def limits_given(module, split, layout="encoder_decoder"):
    """Each batch's input columns, and the most new tokens that `generate` is allowed."""
    trainer, calls = trainer_of(module, layout, predict_with_generate=True), []

    def generate(input_ids, max_new_tokens, **_):
        calls.append((input_ids.size(1), max_new_tokens))
        return input_ids

    trainer.model.generate = generate
    trainer.predict(split)
    return calls


@pytest.mark.parametrize(
    ("words", "max_length", "expected"), [(5, None, 256), (300, None, 602), (300, 40, 602)]
)
def test_the_longest_reference_fits_twice_whatever_trainings_limit(words, max_length, expected):
    test = write_pairs("test", [("kan", " ".join(["KAN"] * words))])
    filters = {"max_length": max_length}
    module = module_of(random_pairs(30), test=test, tokenization=WORDS, filters=filters)
    assert limits_given(module, "test") == [(3, expected)]


def test_predict_goes_by_the_sources():
    write_pairs("new", [(" ".join(["kan"] * 18), "")])
    module = module_of(random_pairs(30), predict="new.de", tokenization=WORDS)
    assert limits_given(module, "predict") == [(20, 480)]


@pytest.mark.parametrize("layout", ["encoder_decoder", "decoder_only"])
def test_an_output_stays_within_the_models_positions(layout):
    test = write_pairs("test", [(" ".join(["kan"] * 200), " ".join(["KAN"] * 600))])
    module = module_of(random_pairs(30), test=test, tokenization=WORDS, batching={"layout": layout})
    [(prompt, limit)] = limits_given(module, "test", layout)
    assert limit == 1024 - (prompt if layout == "decoder_only" else 1)
