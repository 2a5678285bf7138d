"""The same conversations in each layout give the same rows, under ten published chat templates."""

import json
from pathlib import Path

import pytest

from seqdm import Corpus, TranslationDataModule
from tests.chat_templates import CONTROL, END_OF_TURN, small_smol
from tests.extras import transformers
from tests.integration.test_conversations import TALKS
from tests.support import rows_of

SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt"}
WORSE = {"role": "assistant", "content": "No idea."}
pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect", "ignore:The chat template")


def as_sharegpt(turns):
    return [{"from": SHAREGPT_ROLES[turn["role"]], "value": turn["content"]} for turn in turns]


def as_alpaca(turns):
    texts = [turn["content"] for turn in turns]
    system = texts.pop(0) if turns[0]["role"] == "system" else ""
    history = [texts[start : start + 2] for start in range(0, len(texts) - 2, 2)]
    return {"system": system, "history": history, "instruction": texts[-2], "output": texts[-1]}


def in_parts(turn):
    return turn | {"content": [{"type": "text", "text": turn["content"]}]}


LAYOUTS = {
    "messages": lambda turns: {"messages": turns},
    "parts": lambda turns: {"messages": list(map(in_parts, turns))},
    "sharegpt": lambda turns: {"conversations": as_sharegpt(turns)},
    "alpaca": as_alpaca,
    "completion": lambda turns: {"prompt": turns[:-1], "completion": turns[-1:]},
}
PREFERENCES = {
    "prompt": lambda turns: {"prompt": turns[:-1], "chosen": turns[-1:], "rejected": [WORSE]},
    "whole": lambda turns: {"chosen": turns, "rejected": [*turns[:-1], WORSE]},
    "sharegpt": lambda turns: {
        "conversations": as_sharegpt(turns[:-1]),
        "chosen": as_sharegpt(turns)[-1],
        "rejected": as_sharegpt([WORSE])[0],
    },
    "alpaca": lambda turns: (
        {key.replace("output", "chosen"): value for key, value in as_alpaca(turns).items()}
        | {"rejected": WORSE["content"]}
    ),
}


def batches_of(layout, template):
    Path("talks.jsonl").write_text("\n".join(json.dumps(layout(turns)) for turns in TALKS))
    tokenization = {"pretrained": small_smol(), "chat_template": template}
    module = TranslationDataModule(
        train=Corpus("talks.jsonl", expected_findings=["no_stop_id"]),  # GLM-4.5's has none
        tokenization=tokenization | {"add_tokens": sorted(set(CONTROL.findall(template)))},
    )
    if not Path("saved").exists():
        module.save_tokenizer("saved")
    return list(module.loader())


@pytest.mark.parametrize("name", END_OF_TURN)
def test_every_layout_gives_the_ids_of_apply_chat_template_and_the_same_labels(name, public_data):
    template = (public_data / f"chat_templates/{name}.jinja").read_text("utf-8")
    first, *others = (rows_of(batches_of(layout, template)) for layout in LAYOUTS.values())
    theirs = transformers.AutoTokenizer.from_pretrained("saved")
    expected = [theirs.apply_chat_template(turns)["input_ids"] for turns in TALKS]
    assert [row for _, row, _ in first] == expected
    assert all(rows == first for rows in others)

    preferred = [batches_of(layout, template) for layout in PREFERENCES.values()]
    better, *others = map(rows_of, preferred)
    worse, *other_worse = (rows_of(batch.rejected for batch in each) for each in preferred)
    assert [row for _, row, _ in better] == expected and all(rows == better for rows in others)
    expected = [theirs.apply_chat_template([*turns[:-1], WORSE])["input_ids"] for turns in TALKS]
    assert [row for _, row, _ in worse] == expected and all(rows == worse for rows in other_worse)
