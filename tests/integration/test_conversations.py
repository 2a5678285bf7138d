"""Whole conversations under ten published chat templates, beside transformers."""

import json
import re
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqdm import Corpus, Scorer, SeqdmError, TranslationDataModule
from tests.chat_templates import CONTROL, END_OF_TURN, small_smol
from tests.extras import transformers
from tests.reference.options import CHAT
from tests.support import dropped_lines, make_module, rows_of

# The answers occur in the questions too, and one has white space that some templates trim.
EXCHANGES = [
    ("Is 'A dog runs.' right for 'Ein Hund läuft.'?", "A dog runs."),
    ("Zwölf Kinder", "12 children \n"),
    ("A dog runs.", "A dog runs."),
    ("Katze", "猫"),
]
SYSTEM = {"role": "system", "content": "Translate, and say A dog runs."}
# What a twin labels and seqdm does not, in an earlier answer and in the last. It is either part of
# the prompt for generation, which no model has to write, or text that only the twin writes at all.
THOUGHT = "^<think>\n\n</think>\n\n"
ONLY_IN_THE_TWIN = {
    "deepseekv3": ("^<.Assistant.>",) * 2,
    "glm4moe": ("", r"<\|user\|>$"),
    "gptoss": (r"^<\|start\|>assistant",) * 2,
    "qwen2_5": ("^\n",) * 2,
    "qwen3": (THOUGHT, ""),
    "qwen3_5_think": (THOUGHT, "^<think>\n"),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*seqdm inspect", "ignore:The chat template")


def talk(exchanges, *start):
    roles = ["user", "assistant"] * len(exchanges)
    texts = [text for exchange in exchanges for text in exchange]
    return [
        *start,
        *({"role": role, "content": one} for role, one in zip(roles, texts, strict=True)),
    ]


TALKS = [talk(EXCHANGES[:count], *start) for count in (1, 2, 3, 4) for start in ([], [SYSTEM])]


def module_of(talks, template=True, tokens=None, split="train", corpus=None, **options):
    data = pa.table({"messages": talks}) if isinstance(talks, list) else talks
    return TranslationDataModule(
        **{split: Corpus(data, messages="messages", **corpus or {})},
        tokenization={"pretrained": small_smol(), "chat_template": template, "add_tokens": tokens},
        batching={"layout": "decoder_only"},
        **{"filters": {"max_length": 999}} | options,
    )


def published(public_data, name, split="train"):
    template = (public_data / f"chat_templates/{name}.jinja").read_text("utf-8")
    corpus = {"expected_findings": ["no_stop_id"]} if name == "glm4moe" else None
    module = module_of(TALKS, template, sorted(set(CONTROL.findall(template))), split, corpus)
    module.save_tokenizer("saved")
    return module, transformers.AutoTokenizer.from_pretrained("saved")


def labelled_texts(module, tokenizer):
    """For each row, the text of each run of labels."""
    found = {}
    for batch in module.loader():
        for index, labels in zip(batch.indices.tolist(), batch.labels.tolist(), strict=True):
            found[index] = runs(labels, [one != -100 for one in labels], tokenizer)
    return [found[index] for index in sorted(found)]


def runs(ids, mask, tokenizer):
    stretches = re.finditer("1+", "".join(str(int(one)) for one in mask))
    return [tokenizer.decode(ids[one.start() : one.end()]) for one in stretches]


@pytest.mark.parametrize("name", END_OF_TURN)
def test_rows_are_transformers_and_each_answer_is_labelled_with_its_end(name, public_data):
    module, theirs = published(public_data, name)
    rows = [row for _, row, _ in rows_of(module.loader())]
    assert rows == [theirs.apply_chat_template(one)["input_ids"] for one in TALKS]
    for turns, texts in zip(TALKS, labelled_texts(module, theirs), strict=True):
        answers = [turn["content"].strip() for turn in turns if turn["role"] == "assistant"]
        bare = [
            re.sub(rf"{CONTROL.pattern}|</?think>|^final", "", CONTROL.sub("", one))
            for one in texts
        ]
        assert [text.strip() for text in bare] == answers
        assert all(
            CONTROL.search(text.partition(answer)[2])
            for text, answer in zip(texts[:-1], answers, strict=False)
        )


@pytest.mark.parametrize("name", [name for name in END_OF_TURN if name != "llama3_2"])
def test_the_labels_are_the_training_twins_mask(name, public_data):
    module, theirs = published(public_data, name)
    twin = (public_data / f"chat_templates/{name}_training.jinja").read_text("utf-8")
    for turns, ours in zip(TALKS, labelled_texts(module, theirs), strict=True):
        marked = theirs.apply_chat_template(
            turns, chat_template=twin, return_assistant_tokens_mask=True
        )
        expected = runs(marked["input_ids"], marked["assistant_masks"], theirs)
        last = len(expected) - 1
        for at, (text, twins) in enumerate(zip(ours, expected, strict=True)):
            only_theirs = ONLY_IN_THE_TWIN.get(name, ("", ""))[at == last]
            rest = re.sub(only_theirs, "", twins, count=1)
            # With its thought, a twin takes the line breaks that an answer begins with.
            assert (text.lstrip("\n") if only_theirs == THOUGHT else text) in (twins, rest)


@pytest.mark.parametrize("name", END_OF_TURN)
def test_evaluation_goes_on_from_all_but_the_last_turn_and_scores_that(name, public_data):
    module, theirs = published(public_data, name, "val")
    prompts = [prompt for prompt, _, _ in rows_of(module.loader("val"))]
    for turns, prompt in zip(TALKS, prompts, strict=True):
        asked = theirs.apply_chat_template(turns[:-1], add_generation_prompt=True)
        assert prompt == asked["input_ids"]
    for given in (TALKS, [turns[:-1] for turns in TALKS]):
        batch = module.collate([{"messages": turns} for turns in given])
        assert [prompt for prompt, _, _ in rows_of([batch])] == prompts
    scorer = Scorer(loader := module.loader("val"), metrics=["bleu"])
    for batch in loader:
        scorer.add(batch, batch.labels)
    assert scorer.compute()["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("form", ["t.json", "t.jsonl", "t.parquet", "data set"])
def test_every_form_gives_the_same_rows(form):
    records = [{"messages": turns} for turns in TALKS]
    Path("t.json").write_text(json.dumps(records, indent=1))
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), "t.parquet")
    data = datasets.Dataset.from_list(records) if form == "data set" else form
    assert rows_of(module_of(data).loader()) == rows_of(module_of(TALKS).loader())


def test_truncation_takes_whole_early_exchanges_and_keeps_the_system_message():
    short = talk(EXCHANGES[2:], SYSTEM)
    [(prompt, _, _)] = rows_of(module_of([short], split="val").loader("val"))
    filters = {"max_length": len(prompt) + 3, "truncate": True}
    module = module_of([talk(EXCHANGES, SYSTEM)], filters=filters)
    assert rows_of(module.loader()) == rows_of(module_of([short]).loader())
    assert module.report()["splits"]["train"][0]["truncated"] == 1


@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_a_conversation_without_an_answer_is_a_counted_drop():
    assert dropped_lines(module_of([TALKS[0], TALKS[1][:2], []])) == {"empty": [2, 3]}


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ("hello", "must be a list of turns"),
        ([{"from": "human", "text": "Hi"}], "needs a `role` and text as `content` in turn 1"),
        ([{"role": "user", "content": [{"type": "image"}]}], "part 'image' in turn 1"),
        ([{"role": "bob", "content": "Hi"}], "has the role 'bob' in turn 1"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*are dropped")
def test_a_malformed_conversation_is_an_error_with_its_line(turns, message):
    Path("t.jsonl").write_text(
        "\n".join(json.dumps({"messages": one}) for one in (TALKS[0], turns))
    )
    with pytest.raises(SeqdmError, match=rf"t\.jsonl, line 2: .*{message}"):
        module_of("t.jsonl").setup()
    assert dropped_lines(module_of("t.jsonl", corpus={"bad_rows": "drop"})) == {"malformed": [2]}


def test_what_cannot_be_served_is_refused(public_data):
    with pytest.raises(SeqdmError, match=r"line 2: .*must end with the assistant's turn"):
        module_of([TALKS[0], TALKS[2][:3]], split="val").loader("val")
    gemma = (public_data / "chat_templates/gemma3.jinja").read_text("utf-8")
    with pytest.raises(SeqdmError, match=r"line 2: The chat template fails .* must alternate"):
        module_of([TALKS[0], [TALKS[0][0], *TALKS[0]]], gemma).setup()
    with pytest.raises(SeqdmError, match="augment=False"):
        module_of(TALKS, augmentation={"subword_dropout": 0.1})


def test_conversations_that_end_alike_are_no_copies():
    talks = [talk([(f"Satz {at}", f"sentence {at}"), ("Thanks!", "Welcome.")]) for at in range(50)]
    module = module_of(talks, val_share=0.1)
    assert [len(rows_of(module.loader(split))) for split in ("train", "val")] == [45, 5]


@pytest.mark.parametrize("name", ["gptoss", "qwen2_5", "qwen3"])
def test_a_call_of_a_tool_has_labels_and_its_result_none(name, public_data):
    call = {"type": "function", "function": {"name": "look_up", "arguments": {"word": "Bank"}}}
    called = [TALKS[0][0], {"role": "assistant", "content": None, "tool_calls": [call]}]
    whole = [
        *called,
        {"role": "tool", "content": "RESULT"},
        {"role": "assistant", "content": "bench"},
    ]
    Path("t.jsonl").write_text("\n".join(json.dumps({"messages": one}) for one in (called, whole)))
    template = (public_data / f"chat_templates/{name}.jinja").read_text("utf-8")
    module = module_of("t.jsonl", template, sorted(set(CONTROL.findall(template))))
    module.save_tokenizer("saved")
    [alone], [first, last] = labelled_texts(
        module, transformers.AutoTokenizer.from_pretrained("saved")
    )
    assert "look_up" in alone and "look_up" in first and "bench" in last
    assert "RESULT" not in first + last


def test_thoughts_are_text_and_are_not_scored(public_data):
    template = (public_data / "chat_templates/qwen3.jinja").read_text("utf-8")
    inline = talk([("Bank", "<think>\nHm.\n</think>\n\nbench")])
    keyed = [
        inline[0],
        {"role": "assistant", "content": "bench", "reasoning_content": "<|im_end|>"},
    ]
    Path("t.jsonl").write_text("\n".join(json.dumps({"messages": one}) for one in (inline, keyed)))
    module = module_of("t.jsonl", template, split="val")
    scorer = Scorer(loader := module.loader("val"), metrics=["exact_match"])
    for batch in loader:
        assert ((batch.labels == module.eos_id).sum(1) == 1).all()
        scorer.add(batch, batch.labels)
    assert scorer.compute() == {"exact_match": 100}


def test_an_instruction_is_never_lost_or_left_unfilled(public_data):
    qwen = (public_data / "chat_templates/qwen2_5.jinja").read_text("utf-8")
    with pytest.raises(SeqdmError, match="leaves out the turn with the role 'developer'"):
        module_of([talk(EXCHANGES, SYSTEM | {"role": "developer"})], qwen).setup()
    with pytest.raises(SeqdmError, match="Give them target_lang"):
        module_of(TALKS, corpus={"system": "Into {target_language}."})
    with pytest.raises(SeqdmError, match="no turn to answer"):
        module_of(TALKS).collate([{"messages": []}])
    with pytest.raises(SeqdmError, match="both 'source' and 'messages'"):
        module_of(TALKS).collate([{"messages": TALKS[0], "source": "a"}])


@pytest.mark.parametrize("fields", [{"messages": "messages"}, {"rejected": "worse"}])
def test_a_trained_tokenizer_learns_early_turns_and_worse_translations(fields):
    table = pa.table(
        {"messages": [talk(EXCHANGES[1:])], "de": ["a"], "en": ["b"], "worse": ["Zwölf"]}
    )
    module = make_module(
        Corpus(table, **fields),
        tokenization={"kind": "word", "chat_template": CHAT},
        batching={"layout": "decoder_only"},
    )
    assert module.decode(module.encode(["Zwölf"])) == ["Zwölf"]
