"""The tables that spell out the stored formats must name every option that belongs in them."""

from dataclasses import fields

from seqdm import Augmentation, Batching, Tokenization
from seqdm.storage import keys, state
from seqdm.tokenizer.vocabulary import _ATTRIBUTE_OF_KEY, Vocabulary


def names_of(group):
    return {field.name for field in fields(group)}


def test_each_option_of_tokenization_is_in_one_table():
    tables = keys.TOKENIZER_OPTIONS, keys.AFFIX_OPTIONS, keys.LATER_OPTIONS
    assert sorted(name for table in tables for name in table) == sorted(names_of(Tokenization))


def test_a_runs_fingerprint_covers_batching_and_augmentation():
    assert names_of(Batching) - set(state.BATCHING_OPTIONS) == {"plan_tokens", "eval_max_tokens"}
    assert names_of(Augmentation) - set(state.AUGMENTATION_RATES) == {"transform"}


def test_a_vocabularys_state_has_a_key_for_each_field():
    stored = {*state.VOCABULARY_KEYS, *state.OPTIONAL_VOCABULARY_KEYS, *state.VOCABULARY_REMARKS}
    assert {_ATTRIBUTE_OF_KEY.get(key, key) for key in stored} == names_of(Vocabulary)
