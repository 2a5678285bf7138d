"""Guarantee 8: a source has the same ids everywhere, and generation starts where a loss did."""

import shutil

import pyarrow as pa
import pytest

from seqdm import TranslationDataModule
from tests.chat_templates import small_smol
from tests.extras import transformers
from tests.integration.families import build
from tests.support import rows_of, train_pieces

SCRIPTS = ("eng", "deu", "jpn", "arb", "hin")
PROMPT = "{source_language}: {source}\n{target_language}: "
TRAINED = {
    "bpe": {"vocab_size": 1500},
    "unigram": {"kind": "unigram", "vocab_size": 900},
    "word": {"kind": "word"},
    "char": {"kind": "char"},
}
PRETRAINED = {
    "t5": {"pretrained": "google-t5/t5-small"},
    "gpt2": {"pretrained": "distilbert/distilgpt2"},
    "smol": {"pretrained": "smol"},
    "llama": {"pretrained": "llama"},
    "sentencepiece": {"pretrained": "own.model"},
}
FORMS = {
    "bare": ("encoder_decoder", None),
    "prompt": ("encoder_decoder", PROMPT),
    "joined": ("decoder_only", None),
    "joined_prompt": ("decoder_only", PROMPT),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*seqdm inspect", "ignore:.*decoder_start_id", "ignore:.*sacremoses"
)


@pytest.fixture(scope="module")
def text(public_data):
    """Each script is followed by the next one. Some answers start with a digit or a mark."""
    files = [public_data / f"ntrex/news.{lang}" for lang in SCRIPTS]
    lines = [path.read_text("utf-8").splitlines()[:40] for path in files]
    sources = [line for script in lines for line in script]
    targets = [line for script in [*lines[1:], lines[0]] for line in script]
    starts = ["", "", "", "1", '"', " ", "\n", ":"]
    return sources, [starts[at % len(starts)] + line for at, line in enumerate(targets)]


@pytest.mark.parametrize("tokenizer", [*TRAINED, *PRETRAINED])
@pytest.mark.usefixtures("without_stops")
def test_a_source_has_one_encoding(tokenizer, text, tmp_path):
    sources, targets = text
    if tokenizer == "smol":
        shutil.copytree(small_smol(), "smol")
    if tokenizer == "llama":
        build("llama", tmp_path / "work", sources[:80], targets[:40])[0].save_pretrained("llama")
    if tokenizer == "sentencepiece":
        train_pieces("own.model", sources + targets, 1200)
    table = pa.table({"de": sources, "en": targets})
    for form, (layout, prompt) in FORMS.items():
        module = TranslationDataModule(
            source_lang="de",
            target_lang="en",
            **dict.fromkeys(("train", "val", "test", "predict"), table),
            corpus_defaults={"prompt": prompt},
            tokenization=(TRAINED | PRETRAINED)[tokenizer],
            batching={"layout": layout, "max_tokens": 8000},
            filters={"max_length": 4000},
        )
        predicted = rows_of(module.loader("predict"))
        ids = [source for source, _, _ in predicted]
        assert len(ids) == len(sources)
        assert rows_of([module.collate(sources)]) == predicted
        for split in ("train", "val", "test"):
            rows = rows_of(module.loader(split))
            if layout == "decoder_only":  # the first label is the id after the prompt's last
                assert [row[: -len(labels)] for _, row, labels in rows] == ids, (form, split)
                assert all(row[-len(labels) :] == labels for _, row, labels in rows)
            else:
                starts = [
                    (start, row[: len(start)])
                    for (_, start, _), (_, row, _) in zip(predicted, rows, strict=True)
                ]
                assert all(start == row for start, row in starts)
            if split != "train" or layout == "encoder_decoder":
                assert [source for source, _, _ in rows] == ids, (form, split)
        module.save_tokenizer(form)
        assert exported_ids(form, sources, prompt, layout, tokenizer) == ids, form


def exported_ids(folder, sources, prompt, layout, tokenizer):
    """As the docs tell a user of transformers: write the prompt, without its last space."""
    if prompt:
        prompt = prompt.rstrip(" ") if layout == "decoder_only" and tokenizer != "char" else prompt
        languages = {"source_language": "German", "target_language": "English"}
        sources = [prompt.format(source=source, **languages) for source in sources]
    return transformers.AutoTokenizer.from_pretrained(folder)(sources)["input_ids"]
