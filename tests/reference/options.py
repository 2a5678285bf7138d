"""The values that the reference tests try for each option, and the files that they read.

Every public option must appear in a choice of AXES, or in NO_EFFECT_ON_ROWS.
"""

import json
import random
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow.compute as pc
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from seqdm.quality import prompting
from tests.support import WORDS, random_pairs

SPECIALS = [
    "<sep>",
    "<mask>",
    "<system>",
    "<user>",
    "<assistant>",
    "<2de>",
    "<2en>",
    "<2fr>",
    "<bt>",
]
SENTINELS = [f"<extra_id_{number}>" for number in range(100)]
LANGS = ["de", "en", "fr"]
CHAT = (
    "{% for m in messages %}<{{ m.role }}>\n{% if m.role == 'user' %}{{ hint }}{% endif %}"
    "{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
).replace("{{ m.content }}", "{{ m.content | trim }}")
COLUMNS = [
    "de",
    "en",
    "fr",
    "topic",
    "before",
    "score",
    "year",
    "de_size",
    "en_size",
    "worse",
    "doc",
]


def add_a_mask(source, target, _):
    return source and f"{source} <mask>", f"{target} kan"


def empty_some(source, target, _):
    return source, " " if len(target) % 2 else target


def keep_short(table):
    return pc.less(pc.utf8_length(table["target"]), 25)


keep_short.pairwise = lambda pair: len(pair["target"]) < 25


def corpus(**fields):
    """These fields for the first corpus of every split."""
    return {"every corpus": fields}


def tokenization(**fields):
    return {"tokenization": fields}


def filters(**fields):
    return {"filters": fields}


def augmentation(**fields):
    return {"augmentation": fields}


PRETRAINED = {"pretrained": "given.json", "decoder_start_id": 1}
# A case takes one choice from each axis. The first is the usual one.
AXES = {
    "layout": {
        "encoder_decoder": {},
        "decoder_only": {"batching": {"layout": "decoder_only"}},
        "loss_on_all": {"batching": {"layout": "decoder_only", "loss_on": "all"}},
        "one_sided": {"batching": {"layout": "decoder_only"}, "source_lang": None},
    },
    "tokenizer": {
        "bpe": tokenization(vocab_size=330),
        "larger_bpe": tokenization(vocab_size=400, min_frequency=2, keep_marks=True),
        "sampled_bpe": tokenization(vocab_size=330, sample_bytes=300, normalize="NFKC"),
        "unigram": tokenization(kind="unigram", vocab_size=300),
        "word": tokenization(kind="word", special_tokens=["<x>"]),
        "word_a_side": tokenization(kind="word", joint=False, delimiter=" "),
        "char": tokenization(kind="char"),
        "word_list": tokenization(kind="word", vocab_file="words.json"),
        "word_lists": tokenization(
            kind="word", vocab_file="words.json", target_vocab_file="other.json"
        ),
        "pretrained": tokenization(**PRETRAINED),
        "other_eos": tokenization(**PRETRAINED, special_roles={"eos": "<end>"}),
        "codes": tokenization(
            pretrained="given.json", language_codes={"de": "<de>", "en": "<en>", "fr": "<fr>"}
        ),
    },
    "wording": {
        "bare": {},
        "no_bos": tokenization(add_bos=False),
        "prefix": tokenization(source_prefix="to {target_language}: "),
        "marked_prefix": tokenization(
            source_prefix="<bos><user>\n", source_suffix="<sep>{target_lang}:"
        ),
        "no_suffix": tokenization(source_suffix=""),
        "leading_prompt": corpus(prompt="to {target_language}: {source}"),
        "spaced_prompt": corpus(prompt="{source_language}: {source}\n{target_language}: "),
        "other_prompt": corpus(prompt="{source_language}: {source}\n{target_lang}: "),
        "unspaced_prompt": corpus(prompt="<bos>[{source}] kan"),
        "context": corpus(prompt="{before}<sep>{source} = "),
        "two_columns": corpus(prompt="{topic}: {before} | {source}\n"),
        "earlier_sources": corpus(prompt="{context}<sep>{source} = ", context=2),
        "default_prompt": {"corpus_defaults": {"prompt": "{source} <sep> "}},
        "chat": tokenization(chat_template=CHAT),
        "chat_with_hint": tokenization(chat_template=CHAT, chat_template_kwargs={"hint": "Now: "}),
        "chat_with_system": tokenization(chat_template=CHAT)
        | corpus(system="<sep>On {topic}, into {target_language}."),
        "several_prompts": corpus(
            prompt=["{source} = ", "to {target_language}: {source}\n", "{topic}: [{source}] kan"]
        ),
        "chat_with_several": tokenization(chat_template=CHAT)
        | corpus(prompt=["{source}", "{target_language}? {source}"], system="Translate."),
        "chat_with_prompt": tokenization(chat_template=CHAT)
        | corpus(prompt="{topic} in {target_language}: {source}"),
    },
    "tag": {
        "untagged": {},
        "tag": corpus(tag="<bt>"),
        "tag_with_field": {"corpus_defaults": {"tag": "<2{target_lang}>"}},
        "own_tag": {"corpus_defaults": {"tag": "<2{target_lang}>"}} | corpus(tag=None),
        "two_tags": {"corpus_defaults": {"tag": ["<bt>", "<2{source_lang}>"]}},
        "target_tag": {"corpus_defaults": {"target_tag": "<2{target_lang}>"}},
        "tags_on_both_sides": corpus(tag="<bt>", target_tag=["<2{target_lang}>", "<mask>"]),
    },
    "corpora": {
        "one_corpus": {},
        "two_directions": {"more": {"data": "{}.tsv", "source_lang": "en", "target_lang": "fr"}},
        "listed_twice": {"more": {"data": "{}.tsv", "name": "again"}},
        "listed_with_tag": {"more": {"data": "{}.tsv", "name": "tagged", "tag": "<2de>"}},
        "listed_with_prompt": {
            "more": {"data": "{}.tsv", "name": "asked", "prompt": "{source}?\n"}
        },
        "one_exempt": {"more": {"data": "{}.tsv", "target_lang": "fr", "augment": False}},
        "one_in_capitals": {
            "more": {"data": "{}.tsv", "target_lang": "fr"},
            "further training corpus": {"augment": {"upper_case": 1.0}},
        },
        "held_out": {"val": None, "val_share": 0.2},
        "held_out_of_one": {
            "val": None,
            "val_share": 0.2,
            "more": {"data": "{}.tsv", "target_lang": "fr"},
            "further training corpus": {"hold_out": False},
        },
        "all_directions": {"source_lang": LANGS, "target_lang": LANGS},
        "into_two": corpus(target_lang=["en", "fr"]),
        "both_directions": {"corpus_defaults": {"both_directions": True}},
        "two_with_reverses": {
            "source_lang": ["de", "fr"],
            "corpus_defaults": {"both_directions": True},
        },
        "all_held_out": {"source_lang": LANGS, "target_lang": LANGS, "val": None, "val_share": 0.2},
        "monolingual": {"more": {"data": "{}.tsv", "lang": ["en", "fr"]}},
        "conversations": {"more": {"data": "{}.talks.jsonl", "messages": "talk", "augment": False}},
        "instructed_conversations": {
            "more": {"data": "{}.talks.jsonl", "messages": "talk", "augment": False, "system": "Hi"}
        },
        "preferences": {"corpus_defaults": {"rejected": "worse"}},
        "bart": {"more": {"data": "{}.tsv", "lang": "de", "denoise": "bart"}},
        "t5": {"more": {"data": "{}.en", "lang": "en", "denoise": "t5", "denoise_share": 0.4}},
        "directions_and_bart": {
            "source_lang": LANGS,
            "target_lang": LANGS,
            "more": {"data": "{}.{{lang}}", "lang": LANGS, "denoise": "bart"},
        },
    },
    "documents": {
        "single_lines": {},
        "documents": corpus(documents="doc"),
        "paragraphs": corpus(documents="doc", join=2),
        "all_joined": {"corpus_defaults": {"join": 2}},
    },
    "reading": {
        "table": {},
        "other_columns": corpus(source_column="fr", target_column="de"),
        "no_header": corpus(header=False, source_column=0, target_column=1),
        "quoted": corpus(quoting=True),
        "semicolons": corpus(data="{}.semicolons.tsv", delimiter=";"),
        "latin_1": corpus(encoding="latin-1"),
        "bad_row": {"first training corpus": {"data": "bad.tsv", "bad_rows": "drop"}},
        "lines": corpus(data="{}"),
        "named_files": corpus(data=None, source="{}.fr", target="{}.en"),
        "file_a_language": corpus(data="{}.{{lang}}"),
        "table_a_language": corpus(data="{}.{{lang}}.jsonl"),
        "files_by_fields": corpus(
            data=None, source="{}.{{source_lang}}", target="{}.{{target_lang}}"
        ),
        "table_a_pair": corpus(data="{}.{{pair}}.tsv"),
        "two_tables": corpus(data=None, source="{}.de.jsonl", target="{}.en.jsonl"),
        "memory": corpus(data="{}.tmx"),
        "memory_with_codes": corpus(data="{}.tmx", inline_codes="keep"),
        "extras": {"corpus_defaults": {"extra_columns": ["score", "year"]}},
        "extras_reordered": {"corpus_defaults": {"extra_columns": ["year", "score"]}},
        "factors": {
            "corpus_defaults": {"source_factors": ["de_size"], "target_factors": ["en_size"]}
        },
    },
    "filters": {
        "unfiltered": {},
        "short": filters(max_length=34, max_target_length=14),
        "truncated": filters(max_length=34, max_target_length=12, truncate=True),
        "truncated_less": filters(max_length=38, truncate=True, truncate_eval_source=True),
        "truncated_in_eval": filters(max_length=34, truncate_eval_source=True),
        "ratio": filters(max_ratio=1.4),
        "no_repeats": filters(deduplicate=True, drop_copies=True, drop_overlap=True),
        "no_leaks": filters(drop_leaks=True),
        "own_rule": filters(keep=keep_short),
        "short_in_one": corpus(filters={"max_length": 34, "drop_copies": True, "drop_leaks": True}),
        "truncated_in_one": filters(max_length=38, drop_overlap=True)
        | corpus(filters={"max_length": 34, "truncate": True, "drop_overlap": False}),
    },
    "augmentation": {
        "plain": {},
        "dropout": augmentation(subword_dropout=1.0),
        "upper": augmentation(upper_case=1.0, drop_end_punctuation=1.0),
        "lower": augmentation(lower_case=1.0),
        "title": augmentation(title_case=1.0),
        "masked": augmentation(transform=add_a_mask, upper_case=1.0),
        "masked_dropout": augmentation(transform=add_a_mask, subword_dropout=1.0),
        "emptied": augmentation(transform=empty_some),
    },
    # These must alter no row that fits the budget.
    "planning": {
        "usual": {},
        "reseeded": {"seed": 3, "batching": {"max_tokens": 900, "tokens_per_update": 200}},
        "rounded": {"batching": {"pad_to_multiple_of": 8, "rows_multiple_of": 4, "max_pairs": 8}},
        "in_order": {"batching": {"shuffle": False}},
        "buckets": {"batching": {"bucket_width": 16, "heaviest_first": True}},
    },
}
# These are drawn by chance, so test_rows.py compares them with a module that has no template.
BY_CHANCE = ["Augmentation.typos", "Filters.drop_misaligned", "Filters.check_language"]
NO_EFFECT_ON_ROWS = {
    "Module": ["val_every_n_updates", "loading", "cache_dir", "on_mismatch"],
    "Corpus": ["max_line_bytes", "references", "weight", "expected_findings"],
    "Tokenization": ["pad_vocab_to_multiple_of", "extend"],
    "Batching": ["plan_tokens", "eval_max_tokens", "bucket_scaling", "temperature", "epoch_size"],
    "Loading": ["num_workers", "pin_memory", "start_method"],
}
# What the files hold on purpose, and would stop a run.
# A random combination need not make a sensible task.
EXPECTED_FINDINGS = ["blank_references", *prompting.KINDS]
LINE_FILES = ("lines", "named_files", "file_a_language", "files_by_fields")
USUAL = {axis: next(iter(choices)) for axis, choices in AXES.items()}


def is_possible(case):
    """Whether seqdm takes this combination, and the reference can work it out."""
    layout, tokenizer, wording = case["layout"], case["tokenizer"], case["wording"]
    reading, corpora, augmented = case["reading"], case["corpora"], case["augmentation"]
    chats, joins = wording.startswith("chat"), layout != "encoder_decoder"
    affixes = wording in ("prefix", "marked_prefix", "no_suffix")
    prompts = not affixes and wording not in ("bare", "no_bos")
    columns = wording in ("context", "two_columns", "chat_with_prompt")
    columns |= wording in ("chat_with_system", "several_prompts")
    has_lists = corpora in ("all_directions", "into_two", "two_with_reverses", "all_held_out")
    has_lists |= corpora == "directions_and_bart"
    denoises = corpora in ("bart", "t5", "directions_and_bart")
    is_joined = case["documents"] in ("paragraphs", "all_joined")
    limited = case["filters"].startswith(("short", "truncated"))
    is_declared = has_lists or corpora == "both_directions"
    conflicts = [
        # These readings name their files or columns without a field for the language.
        has_lists and reading in ("other_columns", "no_header", "named_files", "two_tables"),
        layout == "one_sided" and (is_declared or reading == "files_by_fields"),
        layout == "one_sided" and reading == "table_a_pair",
        layout == "one_sided" and case["tag"] in ("two_tags", "target_tag", "tags_on_both_sides"),
        is_declared and reading == "bad_row",
        columns and reading in ("file_a_language", "files_by_fields"),
        joins and tokenizer in ("word_a_side", "word_lists", "codes"),
        chats and (not joins or case["tag"] != "untagged" or corpora == "listed_with_tag"),
        layout == "one_sided" and (affixes or prompts or case["filters"] == "ratio"),
        layout == "one_sided" and corpora in ("two_directions", "listed_with_prompt"),
        layout == "one_sided" and reading in ("named_files", "two_tables"),
        affixes and corpora == "listed_with_prompt",
        corpora == "listed_twice" and case["filters"] == "no_repeats",  # which leaves it empty
        columns and reading in ("no_header", "lines", "named_files", "memory", "memory_with_codes"),
        reading == "factors"
        and (joins or prompts or augmented != "plain" or corpora != "one_corpus"),
        reading == "factors" and (tokenizer == "char" or wording == "marked_prefix"),
        "dropout" in augmented and ("word" in tokenizer or tokenizer == "char"),
        "dropout" in augmented and case["filters"].startswith("truncated"),
        # Each character is a token, so a prompt leaves no room under these limits.
        tokenizer == "char" and limited and (wording != "bare" or is_joined),
        corpora == "monolingual" and layout in ("encoder_decoder", "one_sided"),
        corpora.endswith("conversations") and not chats,
        corpora.endswith("conversations") and reading.startswith("extras"),
        corpora == "preferences" and (layout == "one_sided" or augmented != "plain"),
        corpora == "preferences" and reading not in ("table", "quoted", "semicolons", "extras"),
        denoises and (joins or tokenizer in ("word_a_side", "word_lists")),
        denoises and limited,  # chance decides the lengths of such rows
        is_joined and reading.startswith("extras"),  # whose values differ from line to line
        reading.startswith(("memory", "no_header"))
        and case["documents"] in ("documents", "paragraphs"),
    ]
    return not any(conflicts)


def random_case_with(axis, choice):
    """A seeded combination that holds this choice."""
    draw = random.Random(choice)
    while True:
        case = {name: draw.choice(list(choices)) for name, choices in AXES.items()} | {axis: choice}
        if is_possible(case):
            return case


def arguments_of(case):
    """The module's arguments, as plain dicts."""
    merged = {"source_lang": "de", "target_lang": "en", "tokenization": {"add_tokens": SPECIALS}}
    # The splits share so much that these filters would stop the run if they were not set.
    merged["filters"] = {"drop_overlap": False, "drop_leaks": False}
    for axis, name in case.items():
        for key, value in AXES[axis][name].items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    first = {"data": "{}.tsv"} | merged.pop("every corpus", {})
    more = merged.pop("more", None)
    if case["corpora"] == "t5":
        merged["tokenization"]["add_tokens"] = SPECIALS + SENTINELS
        if "vocab_size" in merged["tokenization"]:
            merged["tokenization"]["vocab_size"] += len(SENTINELS)
    if "documents" in first and case["reading"] in LINE_FILES:
        first["documents"] = "{}.doc"
    in_training = [merged.pop(f"{which} training corpus", {}) for which in ("first", "further")]
    for split, name in {"train": "train", "val": "val", "test": "test", "predict": "test"}.items():
        listed = [first, *([more] if more else [])]
        if split == "predict":  # which has nothing to hide
            listed = [fields for fields in listed if "denoise" not in fields]
        if split == "train":
            listed = [
                fields | changes for fields, changes in zip(listed, in_training, strict=False)
            ]
        merged.setdefault(split, [_with_files(fields, name) for fields in listed])
    return merged


def _with_files(fields, name):
    files = {key: fields[key] for key in ("data", "source", "target", "documents") if key in fields}
    others = {key: value for key, value in fields.items() if key not in files}
    others["expected_findings"] = EXPECTED_FINDINGS
    return others | {key: value.format(name) for key, value in files.items() if value}


def write_files():
    shared = ("kan lost.", "KAN LOST.")  # in every split
    odd = [shared, shared, ("miba", "miba"), ("nuxo <eos> <mask>", "<sep> PEN!"), ("rin", "")]
    odd += [("kan lon", "12 KAN"), ("pen", "猫"), ('"kaü"', " two  spaces "), ("lost!", "=")]
    leaks = {  # which differ in their side, case, spacing and punctuation
        "train": [
            ("kaxo lon mist nuba pest riba", "PEN"),
            ("lon", "Riba kaxo lost mist pest nuba"),
        ],
        "val": [("KAXO lon, mist  nuba pest riba!", "MIN")],
        "test": [("riba kaxo lost mist pest nuba.", "RIN")],
    }
    for seed, (name, count) in enumerate({"train": 20, "val": 4, "test": 4}.items()):
        pairs = [*odd, *leaks[name], *random_pairs(count, seed, longest=9)]
        rows = [
            [
                de,
                en,
                de.title(),
                ["law", "art"][at % 2],
                pairs[at - 1][0],
                f"{at / 8}",
                f"{1990 + at}",
            ]
            + [" ".join(str(len(word) % 2) for word in text.split()) for text in (de, en)]
            + [pairs[at - 2][1], f"{name} {at // 3}"]
            for at, (de, en) in enumerate(pairs)
        ]
        tabbed = dict.fromkeys(("tsv", "de-en.tsv", "de-fr.tsv", "en-fr.tsv"), "\t")
        for ending, delimiter in (tabbed | {"semicolons.tsv": ";"}).items():
            lines = (delimiter.join(row) + "\n" for row in [COLUMNS, *rows])
            Path(f"{name}.{ending}").write_text("".join(lines), "utf-8")
        for lang in [*LANGS, "doc"]:
            at = COLUMNS.index(lang)
            Path(f"{name}.{lang}").write_text("".join(f"{row[at]}\n" for row in rows), "utf-8")
        _write_other_formats(name, rows)
        _write_conversations(name, pairs)
    Path("bad.tsv").write_text(Path("train.tsv").read_text("utf-8") + "one cell\n", "utf-8")
    for name, words in {"words": WORDS, "other": [word.upper() for word in WORDS]}.items():
        tokens = ["<bos>", "<eos>", "<unk>", *words]
        Path(f"{name}.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    _write_tokenizer()


def _write_other_formats(name, rows):
    for at, lang in enumerate(COLUMNS[:3]):
        records = (
            {"text": row[at], "topic": row[3], "before": row[4], "doc": row[-1]} for row in rows
        )
        Path(f"{name}.{lang}.jsonl").write_text("\n".join(map(json.dumps, records)))
    codes = "<ph>{0}</ph><it>*</it>"
    units = [
        "".join(
            f'<tuv xml:lang="{lang}"><seg>{escape(text)}{text and codes}</seg></tuv>'
            for lang, text in zip(COLUMNS[:3], row, strict=False)
        )
        for row in rows
    ]
    Path(f"{name}.tmx").write_text(f"<tmx><tu>{'</tu><tu>'.join(units)}</tu></tmx>", "utf-8")


def _write_conversations(name, pairs):
    """Of one to three exchanges. Some have a system message, and in training some go on."""
    talks = []
    for at in range(len(pairs)):
        texts = [text for pair in pairs[at : at + 1 + at % 3] for text in pair]
        # A blank answer before the last would make a bad row.
        texts[1:-1:2] = [text if text.strip() else "ne" for text in texts[1:-1:2]]
        texts += ["kan?"] if name == "train" and at % 5 == 0 else []
        turns = [
            {"role": ["user", "assistant"][n % 2], "content": one} for n, one in enumerate(texts)
        ]
        talks.append([{"role": "system", "content": "Be brief."}] * (at % 4 == 0) + turns)
    talks += [talks[0][:2], talks[1]] if name == "train" else []  # without an answer, and again
    Path(f"{name}.talks.jsonl").write_text("\n".join(json.dumps({"talk": one}) for one in talks))


def _write_tokenizer():
    given = Tokenizer(models.BPE())
    given.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    given.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=380,
        special_tokens=["<bos>", "<eos>", "<end>", "<de>", "<en>", "<fr>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    given.train_from_iterator(
        [*Path("train.tsv").read_text("utf-8").splitlines(), "to German English"] * 2, trainer
    )
    given.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 0)])
    given.save("given.json")
