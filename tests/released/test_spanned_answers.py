"""Up to 0.3, a conversation's answer could start inside a token. Such an entry is not served."""

import json
from pathlib import Path

import numpy as np
import pytest

from seqdm import Corpus
from seqdm.encode import conversations
from seqdm.ragged import Ragged
from seqdm.storage.cache import MANIFEST, read_record, write_record
from tests.encode.test_conversations import TURNS, chat_module
from tests.support import cache_entries, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect")


def rows(**options):
    return rows_of(
        chat_module(train=Corpus("talks.jsonl", messages="messages"), **options).loader()
    )


def without_recorded_keys():
    for path in Path("cache/corpora").glob(f"*/{MANIFEST}"):
        manifest = read_record(path)
        del manifest["key"]
        write_record(path, manifest)


def rows_as_0_3_stored_them(monkeypatch):
    """It gave the loss to the token that spans the start."""

    def without_cuts(*arguments):
        spans, is_spanned = bytes_to_tokens(*arguments)
        return Ragged(spans.values - is_spanned, spans.lengths), np.zeros_like(is_spanned)

    bytes_to_tokens = conversations._bytes_to_tokens
    with monkeypatch.context() as patch:
        patch.setattr(conversations, "_bytes_to_tokens", without_cuts)
        stored = rows()
    without_recorded_keys()
    return stored


@pytest.mark.parametrize(("turns", "is_spanned"), [(TURNS, True), (TURNS[2:4], False)])
def test_only_an_entry_with_such_an_answer_is_prepared_again(turns, is_spanned, monkeypatch):
    Path("talks.jsonl").write_text(json.dumps({"messages": turns}))
    right = rows(cache_dir="fresh")
    assert (rows_as_0_3_stored_them(monkeypatch) != right) == is_spanned
    assert rows() == right
    assert len(cache_entries("corpora")) == 1 + is_spanned
