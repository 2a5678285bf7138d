"""With no option set, real text that a pretrained model can take is kept."""

import gzip

import pyarrow as pa
import pytest

from seqdm import Corpus, TranslationDataModule
from tests.support import SMOL, train_report


def news(public_data, lang):
    return (
        gzip.decompress((public_data / f"ntrex100/news.{lang}.gz").read_bytes())
        .decode()
        .splitlines()
    )


def kept_share(train, **languages):
    tokenization = {"pretrained": SMOL, "chat_template": True}
    module = TranslationDataModule(
        train=train, **languages, tokenization=tokenization, batching={"layout": "decoder_only"}
    )
    module.prepare_data()
    report = train_report(module)
    return report["kept"] / report["read"]


@pytest.mark.parametrize(
    ("lang", "join"), [("mya", None), ("kan", None), ("ben", None), ("deu", 8)]
)
def test_costly_scripts_and_joined_lines(public_data, lang, join):
    corpus = Corpus(f"{public_data}/ntrex100/news", join=join)
    assert kept_share(corpus, source_lang="eng", target_lang=lang) == 1


def test_conversations_of_three_exchanges(public_data):
    turns = [
        {"role": role, "content": text}
        for pair in zip(news(public_data, "eng"), news(public_data, "deu"), strict=True)
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    table = pa.table({"messages": [turns[start : start + 6] for start in range(0, 3000, 6)]})
    assert kept_share(Corpus(table, messages="messages")) == 1
