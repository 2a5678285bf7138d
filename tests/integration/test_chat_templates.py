"""Ten published chat templates, on a part of SmolLM2's tokenizer with their control tokens."""

import warnings

import pyarrow as pa
import pytest
import torch

from seqdm import Scorer, TranslationDataModule
from tests.chat_templates import CONTROL, END_OF_TURN, small_smol
from tests.extras import transformers
from tests.support import rows_of

WARNINGS = {"deepseekv3": "ends a prompt for generation with '<think>"}
PAIRS = {
    "de": ["Ein Hund läuft über die Wiese.", "Zwölf Kinder spielen draußen.", "Das ist eine Katze"],
    "en": [
        "A dog runs across the meadow.",
        "12 children are playing outside.",
        "猫 is what a cat is",
    ],
}
pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect", "ignore:The chat template")


def chat_module(public_data, name, more_tokens=(), **variables):
    template = (public_data / f"chat_templates/{name}.jinja").read_text("utf-8")
    tokens = sorted({*CONTROL.findall(template), *more_tokens})
    options = {"pretrained": small_smol(), "chat_template": template, "add_tokens": tokens}
    return TranslationDataModule(
        source_lang="de",
        target_lang="en",
        val=pa.table(PAIRS),
        tokenization=options | {"chat_template_kwargs": variables or None},
        batching={"layout": "decoder_only", "rows_multiple_of": 4},
    )


def generated(batch, answers, rest):
    """What `generate` would give: the padded prompts, each answer, and then more ids."""
    rows = [
        prompt + answers[index] + rest if index >= 0 else prompt
        for prompt, index in zip(batch.source_ids.tolist(), batch.indices.tolist(), strict=True)
    ]
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, batch.pad_id)


def assert_only_the_answers_come_out(module, answers):
    [batch] = loader = module.loader("val")
    outputs = generated(batch, answers, [*module.stop_ids[-1:], *module.encode(["and on"])[0]])
    texts = dict(zip(batch.indices.tolist(), module.decode(outputs, prompts=batch), strict=True))
    assert [texts[index] for index in range(3)] == PAIRS["en"]
    scorer = Scorer(loader)
    for given in (outputs, batch.labels):
        scorer.add(batch, given)
        assert scorer.compute() == pytest.approx({"bleu": 100, "exact_match": 100})


@pytest.mark.parametrize("name", END_OF_TURN)
def test_rows_are_transformers_and_only_the_answers_are_decoded(name, public_data):
    module = chat_module(public_data, name)
    with warnings.catch_warnings(record=True, action="always") as warned:
        rows = rows_of(module.loader("val"))
    messages = [str(item.message) for item in warned]
    assert [WARNINGS[name] in text for text in messages] == ([True] if name in WARNINGS else [])

    module.save_tokenizer("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    for source, target, (prompt, row, labels) in zip(*PAIRS.values(), rows, strict=True):
        turns = [{"role": "user", "content": source}, {"role": "assistant", "content": target}]
        assert row == theirs.apply_chat_template(turns)["input_ids"] == prompt + labels
        asked = theirs.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False)
        assert (
            asked.removesuffix("<think>\n" if name == "deepseekv3" else "").rstrip()
            == theirs.decode(prompt).rstrip()
        )
    assert [prompt for prompt, _, _ in rows_of([module.collate(PAIRS["de"])])] == [
        one[0] for one in rows
    ]
    assert theirs.convert_ids_to_tokens(module.stop_ids) == ["<|im_end|>", *END_OF_TURN[name]]
    assert_only_the_answers_come_out(module, [labels for _, _, labels in rows])


@pytest.mark.parametrize("tokens", [[], ["<think>", "</think>"]], ids=["as text", "as tokens"])
def test_a_models_own_thoughts_are_not_scored(tokens, public_data):
    module = chat_module(public_data, "qwen3", tokens)
    module.save_tokenizer("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    answers = theirs([f"<think>\nLet me see.\n</think>\n\n{text}" for text in PAIRS["en"]])
    assert_only_the_answers_come_out(module, answers["input_ids"])


@pytest.mark.parametrize(
    ("name", "variables", "shown"),
    [
        ("qwen3", {"enable_thinking": False}, "assistant\n<think>\n\n</think>"),
        ("gptoss", {}, "Current date: 2025-01-01"),
        ("gptoss", {"strftime_now": "2024-02-29"}, "Current date: 2024-02-29"),
        ("llama3_2", {}, "Today Date: 26 Jul 2024"),
        ("llama3_2", {"strftime_now": "2024-02-29"}, "Today Date: 29 Feb 2024"),
    ],
)
def test_variables_and_a_fixed_date_reach_the_template_and_its_export(
    name, variables, shown, public_data
):
    module = chat_module(public_data, name, **variables)
    module.save_tokenizer("saved")
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    assert shown in theirs.decode(module.collate(["Ja"]).source_ids[0])
    turn = [{"role": "user", "content": "Ja"}]
    assert shown in theirs.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
