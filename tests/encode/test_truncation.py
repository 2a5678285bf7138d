"""Under `truncate`, a decoder-only row is cut to what the budget takes."""

import pyarrow as pa
import pytest

from seqdm import Corpus, TranslationDataModule
from tests.reference.options import CHAT, SPECIALS
from tests.support import WORDS, rows_of, train_report

ROW = 96
# The words of each source and target. The first two pairs fit.
SIZES = [(3, 4), (55, 2), (200, 4), (4, 200), (200, 200), (60, 70)]
WORDINGS = {
    "plain": ({}, {}),
    "prefix": ({}, {"source_prefix": "kan lon min nun pen rin kan lon min nun: "}),
    "prompt": ({"prompt": "kan lon min nun pen rin: {source}\nkaxo: "}, {}),
    "several prompts": ({"prompt": ["kan lon min: {source} =", "{source} pen rin ="]}, {}),
    "chat": ({}, {"chat_template": CHAT}),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect")


def words(count, start=0):
    return " ".join(WORDS[(start + index) % len(WORDS)] for index in range(count))


def decoder_only(corpus, tokenization, max_tokens=ROW):
    return TranslationDataModule(
        train=corpus,
        source_lang="de",
        target_lang="en",
        tokenization={"vocab_size": 500, "add_tokens": SPECIALS} | tokenization,
        filters={"max_length": max_tokens, "truncate": True},
        batching={"layout": "decoder_only", "max_tokens": max_tokens},
    )


def table():
    return pa.table(
        {
            "de": [words(source) for source, _ in SIZES],
            "en": [words(target, 7) for _, target in SIZES],
            "worse": [words(source, 11) for source, _ in SIZES],
        }
    )


def sides(module):
    return [(row[: -len(labels)], labels) for _, row, labels in rows_of(module.loader())]


@pytest.mark.parametrize("wording", WORDINGS)
def test_the_longer_side_of_a_row_gives_way(wording):
    fields, tokenization = WORDINGS[wording]
    module = decoder_only(Corpus(table(), **fields), tokenization)
    cut, whole = sides(module), sides(decoder_only(Corpus(table(), **fields), tokenization, 4000))
    assert cut[:2] == whole[:2]
    assert cut[2][1] == whole[2][1] and cut[3][0] == whole[3][0]
    for (source, target), (whole_source, whole_target) in zip(cut[2:], whole[2:], strict=True):
        assert ROW - 4 <= len(source) + len(target) <= ROW
        assert (source[:4], source[-1]) == (whole_source[:4], whole_source[-1])
        assert target[-1] == whole_target[-1]
    assert min(map(len, cut[4] + cut[5])) > ROW // 3
    assert train_report(module)["truncated"] == 4


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_source_leaves_room_for_its_rejected_target(wording):
    fields, tokenization = WORDINGS[wording]
    batches = list(
        decoder_only(Corpus(table(), rejected="worse", **fields), tokenization, 2 * ROW).loader()
    )
    chosen, rejected = rows_of(batches), rows_of(batch.rejected for batch in batches)
    assert len(chosen) == len(SIZES)
    for (_, row, labels), (_, worse_row, worse_labels) in zip(chosen, rejected, strict=True):
        assert row[: -len(labels)] == worse_row[: -len(worse_labels)]
        assert max(len(row), len(worse_row)) <= ROW


def test_a_conversation_loses_early_exchanges_until_its_row_fits():
    texts = [words(20), words(20, 3), words(20, 6), words(40, 9)]
    roles = ["user", "assistant"] * 2
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    corpus = Corpus(pa.table({"talk": [turns, turns[2:]]}), messages="talk")
    module = decoder_only(corpus, {"chat_template": CHAT})
    long, short = rows_of(module.loader())
    assert long == short
    assert train_report(module)["truncated"] == 1
