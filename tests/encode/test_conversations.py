"""No token spans the start of an answer, whatever the answer starts with."""

import pyarrow as pa
import pytest

from seqdm import Corpus, TranslationDataModule
from tests.chat_templates import small_smol
from tests.support import rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect")
TEXTS = ["Ein Hund", "\n\nA dog", "Zwölf Kinder", "12 children", "Katze", "\n\n猫 is a cat"]
TURNS = [
    {"role": role, "content": text}
    for role, text in zip(["user", "assistant"] * 3, TEXTS, strict=True)
]


def chat_module(**arguments):
    return TranslationDataModule(
        tokenization={"pretrained": small_smol(), "chat_template": True},
        batching={"layout": "decoder_only"},
        **arguments,
    )


def conversations(turns, copies=1):
    return Corpus(pa.table({"messages": [turns] * copies}), messages="messages")


@pytest.mark.parametrize("copies", [1, 8], ids=["rendered", "filled in"])
def test_each_prompt_for_generation_ends_where_its_labels_begin(copies):
    module = chat_module(train=conversations(TURNS, copies))
    [batch] = module.loader()
    row, has_loss = batch.target_ids[0].tolist(), (batch.labels[0] != -100).tolist()
    starts = [at + 1 for at in range(1, len(row)) if has_loss[at] and not has_loss[at - 1]]
    asked = module.collate([{"messages": TURNS[:count]} for count in (1, 3, 5)])
    assert [row[:start] for start in starts] == [prompt for prompt, _, _ in rows_of([asked])]
    [(_, evaluated, _)] = rows_of(chat_module(val=conversations(TURNS)).loader("val"))
    assert evaluated == row


def test_one_exchange_has_the_row_of_a_pair():
    table = pa.table({"de": TEXTS[:1], "en": TEXTS[1:2]})
    pair = chat_module(train=table, source_lang="de", target_lang="en")
    assert rows_of(chat_module(train=conversations(TURNS[:2])).loader()) == rows_of(pair.loader())
