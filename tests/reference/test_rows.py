"""seqdm serves the reference's rows, over combinations of options and from any cache."""

import contextlib
import dataclasses
import inspect
import json
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqdm
from seqdm import TranslationDataModule
from tests.reference.documents import DOCUMENT
from tests.reference.options import (
    AXES,
    BY_CHANCE,
    NO_EFFECT_ON_ROWS,
    USUAL,
    arguments_of,
    is_possible,
    random_case_with,
    write_files,
)
from tests.reference.program import Reference, overlaps, read, shares_a_sentence
from tests.support import random_pairs, write_pairs

SPLITS = ("train", "val", "test", "predict")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("reference")):
        write_files()
    return folder


@pytest.fixture(autouse=True)
def in_folder(own_folder, folder, monkeypatch):
    monkeypatch.chdir(folder)


def reference_of(module, arguments, folder):
    module.save_tokenizer(folder)
    files = {side: folder / side / "tokenizer.json" for side in ("source", "target")}
    return Reference(
        arguments,
        {side: one if one.exists() else folder / "tokenizer.json" for side, one in files.items()},
    )


class Row(NamedTuple):
    source: list | None  # None where a batch does not tell where a joined row's target begins
    target: list
    extras: dict
    factors: dict
    labels: list
    rejected: list | None


def rows_in(batch, module, split):
    """Each real row of a batch, by its corpus's place and its index."""
    for at, key in enumerate(zip(batch.corpus_ids.tolist(), batch.indices.tolist(), strict=True)):
        if key[1] >= 0:
            extras = {
                name: values[at].item()
                for name, values in batch.extras.items()
                if not values[at].isnan()
            }
            source, target = sides_of(batch, at, module, split)
            labels, rejected = labels_of(batch, at), None
            if batch.rejected is not None:
                same_source, rejected = sides_of(batch.rejected, at, module, split)
                assert same_source == source and batch.rejected.labels.shape == batch.labels.shape
            yield key, Row(source, target, extras, factors_of(batch, at, module), labels, rejected)


def unpadded(values, padding_mask, at):
    return values.numpy()[at][~padding_mask.numpy()[at]].tolist()


def labels_of(batch, at):
    return [label for label in batch.labels[at].tolist() if label != -100]


def sides_of(batch, at, module, split):
    """A row's source and target with all their special ids, after a check of its labels."""
    source = unpadded(batch.source_ids, batch.source_padding_mask, at)
    inputs = unpadded(batch.target_ids, batch.target_padding_mask, at)
    labels = labels_of(batch, at)
    if not batch.decoder_only:
        assert labels[:-1] == ([] if split == "predict" else inputs[1:])
        return source, inputs + labels[-1:]
    if split == "predict":
        assert (source, labels) == (inputs, [])
        return None, inputs
    assert source == inputs[: len(source)]
    assert all(
        label in (-100, after)
        for label, after in zip(batch.labels[at].tolist(), inputs[1:], strict=False)
    )
    if (batch.labels[at][len(inputs) - 1 - len(labels) : len(inputs) - 1] == -100).any():
        return None, inputs  # a conversation, whose answers lie apart
    if module.hparams["batching"].get("loss_on") == "all" or not module.hparams["source_lang"]:
        assert len(labels) == len(inputs) - 1
        return None, inputs
    if not source and labels == inputs[1:]:  # monolingual text, which has no prompt
        return inputs[:1], labels
    assert split == "train" or source + labels == inputs
    return inputs[: -len(labels)], labels


def factors_of(batch, at, module):
    ids = {}
    if batch.source_factors is not None:
        ids["source"] = unpadded(batch.source_factors, batch.source_padding_mask, at)
    if batch.target_factors is not None and batch.num_labels:
        later = unpadded(batch.factor_labels, batch.target_padding_mask, at)
        ids["target"] = [batch.target_factors[at][0].tolist(), *later]
    return {
        side: [list(map(list.__getitem__, module.factor_vocabs(side), labels)) for labels in rows]
        for side, rows in ids.items()
    }


def served(module, split):
    loaders, rows = module.loader(split), {}
    for loader in loaders.values() if isinstance(loaders, dict) else [loaders]:
        for batch in loader:
            for (corpus, index), row in rows_in(batch, module, split):
                assert rows.setdefault((corpus, index), row) is row
        loader.close()
    return rows


def assert_allowed(row, allowed, key):
    if allowed.hiding:
        allowed.hiding.check(row.source, row.target)
    elif allowed.labels:
        forms = [(one, other) for one in allowed.sources for other in allowed.targets]
        rows = [(one + other, allowed.labels(one, other)) for one, other in forms]
        assert ((row.source or []) + row.target, row.labels) in rows, key
    elif row.source is None:
        assert row.labels in ([], row.target[1:]), key
        joined = [one + other for one in allowed.sources for other in allowed.targets]
        is_blank = joined == [[]] and len(row.target) == 1  # a row without ids shows one pad
        assert row.target in joined or is_blank, key
    else:
        assert row.source in allowed.sources, key
        assert row.target in allowed.targets, key
    assert (row.rejected is None) == (allowed.rejected is None), key
    if allowed.rejected:
        starts = allowed.sources if row.source is None else [[]]
        assert row.rejected in [start + one for start in starts for one in allowed.rejected], key
    assert (row.extras, row.factors) == (allowed.extras, allowed.factors), key


def assert_as_reference(module, arguments, folder):
    reference = reference_of(module, arguments, folder)
    rows = {split: served(module, split) for split in SPLITS}
    expected = {split: reference.rows(split) for split in SPLITS}
    if "val_share" in arguments:  # chance picks the pairs, and training must lack them
        corpora = reference.corpora("train")
        pairs = list(map(read, corpora))
        held_out = [pairs[at][index] for at, index in rows["val"]]
        assert {at for at, _ in rows["val"]} == {
            at for at, corpus in enumerate(corpora) if corpus.get("hold_out", True)
        }
        for at, index in rows["val"]:
            expected["val"][at, index] = reference.row(corpora[at], pairs[at][index], "val")
        documents = {(at, pairs[at][index][DOCUMENT]) for at, index in rows["val"]}
        for at, index in list(expected["train"]):
            pair, is_held = pairs[at][index], (at, index) in rows["val"]
            assert is_held or not pair[DOCUMENT] or (at, pair[DOCUMENT]) not in documents
            if is_held or overlaps(pair, held_out) or shares_a_sentence(pair, held_out):
                del expected["train"][at, index]
    for split in SPLITS:
        assert sorted(rows[split]) == sorted(expected[split]), split
        for key, row in rows[split].items():
            assert_allowed(row, expected[split][key], (split, key))
    for corpus in reference.corpora("predict"):
        assert_collates(module, reference, corpus)


def assert_collates(module, reference, corpus):
    if corpus.get("source_factors"):
        return  # strings have no factors
    pairs = read(corpus)
    inputs = [pair | {"source": pair.get("source", pair["target"])} for pair in pairs]
    names = ("source_lang", "target_lang", "tag", "target_tag", "prompt", "system")
    framing = {name: corpus.get(name) for name in names}
    if "messages" in corpus:
        inputs = [{"messages": json.loads(pair["talk"])} for pair in pairs]
    if corpus.get("lang"):
        framing = {name: corpus.get(name) for name in ("tag", "target_tag")}
        framing["lang"] = corpus["target_lang"]
    batch = module.collate(inputs, **framing)
    for (key, row), pair in zip(rows_in(batch, module, "predict"), pairs, strict=True):
        assert_allowed(row, reference.row(corpus, pair, "predict"), ("collate", key))


@pytest.mark.parametrize(("axis", "choice"), [(axis, one) for axis in AXES for one in AXES[axis]])
def test_each_choice_among_random_others_gives_the_references_rows(axis, choice, tmp_path):
    print(case := random_case_with(axis, choice))
    arguments = arguments_of(case)
    assert_as_reference(TranslationDataModule(**arguments), arguments, tmp_path)


@pytest.mark.parametrize("truncate", [True, False])
@pytest.mark.parametrize(
    ("wording", "corpora"),
    [
        ("bare", "monolingual"),
        ("prefix", "both_directions"),
        ("prefix", "preferences"),
        ("context", "one_corpus"),
        ("several_prompts", "preferences"),
        ("chat", "conversations"),
    ],
)
def test_a_joined_row_is_cut_to_the_budget_or_dropped(wording, corpora, truncate, tmp_path):
    case = USUAL | {"layout": "decoder_only", "wording": wording, "corpora": corpora}
    arguments = arguments_of(case)
    arguments["batching"]["max_tokens"] = 64 if corpora == "preferences" else 32
    arguments["filters"]["truncate"] = truncate
    for corpus in arguments["train"]:
        corpus["expected_findings"] = [*corpus["expected_findings"], "too_long"]
    assert_as_reference(TranslationDataModule(**arguments), arguments, tmp_path)


@pytest.mark.parametrize("val_is_train", [False, True])
@pytest.mark.parametrize("filters", [{}, {"drop_overlap": False}, {"drop_leaks": False}])
def test_filters_that_are_not_set_keep_val_and_test_out(filters, val_is_train, tmp_path):
    train, sentence = random_pairs(200, longest=30), "kaxo lon mist nuba pest riba"
    train += [(sentence, "pen"), ("kan", "lon"), (f"{sentence} min", "rin")]
    scored = random_pairs(200, seed=1, longest=30)
    splits = {
        "train": train,
        "val": train if val_is_train else [*scored, (f"{sentence} min", "rin")],
        "test": [*scored, ("min", sentence.upper()), ("lon", "kan")],
    }
    arguments = arguments_of(USUAL) | {"filters": filters, "predict": None}
    for split, pairs in splits.items():
        write_pairs(tmp_path / split, pairs)
        arguments[split] = [{"data": str(tmp_path / split)}]
    module = TranslationDataModule(**arguments)
    expected = reference_of(module, arguments, tmp_path).rows("train")
    assert sorted(served(module, "train")) == sorted(expected)
    assert len(expected) > 190


# Each of these has its options changed one at a time.
STARTS = {
    "usual": USUAL | {"corpora": "listed_with_tag", "filters": "no_repeats"},
    "prompted": USUAL
    | {"layout": "decoder_only", "wording": "spaced_prompt", "filters": "truncated"},
    "chat": USUAL | {"layout": "decoder_only", "wording": "chat", "tokenizer": "pretrained"},
}


@pytest.mark.parametrize("axis", [axis for axis in AXES if axis != "planning"])
@pytest.mark.parametrize("start", STARTS)
def test_a_warm_cache_gives_what_a_fresh_one_does(start, axis, tmp_path):
    """The warm cache holds what every earlier choice on the axis has prepared."""
    for choice in AXES[axis]:
        if is_possible(case := STARTS[start] | {axis: choice}):
            arguments = arguments_of(case)
            warm, fresh = (
                TranslationDataModule(**arguments, cache_dir=tmp_path / name)
                for name in ("warm", choice)
            )
            for split in ("train", "val"):
                assert served(warm, split) == served(fresh, split), (choice, split)
            assert warm.vocab_size == fresh.vocab_size


@pytest.mark.parametrize("wording", ["marked_prefix", "context", "chat_with_prompt"])
@pytest.mark.parametrize("option", ["drop_misaligned", "check_language"])
def test_what_chance_or_an_estimate_decides_does_not_depend_on_the_template(
    option, wording, tmp_path
):
    """Typos and the filters for line shifts and languages see a pair's own text alone."""
    pairs = random_pairs(400, longest=30)
    de, en = (list(side) for side in zip(*pairs, strict=True))
    en[150:250] = en[151:250] + en[150:151]
    table = pa.table({"de": de, "en": en, "topic": ["law"] * 400, "before": ["", *de[:-1]]})
    pq.write_table(table, tmp_path / "long.parquet")

    def module(wording):
        case = USUAL | {"layout": "decoder_only", "wording": wording}
        arguments = arguments_of(case) | dict.fromkeys(SPLITS[1:])
        arguments["train"][0]["data"] = str(tmp_path / "long.parquet")
        arguments["filters"] = {"max_length": 999, "drop_misaligned": False} | {option: True}
        return TranslationDataModule(**arguments, augmentation={"typos": 1}), arguments

    (plain, _), (worded, arguments) = module("bare"), module(wording)
    plain_rows, rows = served(plain, "train"), served(worded, "train")
    assert sorted(rows) == sorted(plain_rows) and 20 < len(rows) < 320
    reference = reference_of(worded, arguments, tmp_path)
    [corpus] = reference.corpora("train")
    for key, row in rows.items():
        [mistyped] = plain.decode([plain_rows[key].source])
        pair = table.slice(key[1], 1).to_pylist()[0] | {"source": mistyped, "target": en[key[1]]}
        assert mistyped != de[key[1]]
        assert_allowed(row, reference.row(corpus, pair, "train"), key)


def test_every_public_option_is_tried_or_known_to_alter_no_row():
    groups = {
        "tokenization": "Tokenization",
        "filters": "Filters",
        "batching": "Batching",
        "augmentation": "Augmentation",
    }
    covered = {
        *BY_CHANCE,
        *(f"{kind}.{name}" for kind, names in NO_EFFECT_ON_ROWS.items() for name in names),
    }
    for axis, choices in AXES.items():
        for choice in choices:
            for name, value in arguments_of(USUAL | {axis: choice}).items():
                covered.add(f"Module.{name}")
                if name in groups:
                    covered |= {f"{groups[name]}.{field}" for field in value}
                elif name in ("train", "corpus_defaults"):
                    covered |= {
                        f"Corpus.{field}"
                        for one in (value if name == "train" else [value])
                        for field in one
                    }
    public = {f"Module.{name}" for name in inspect.signature(TranslationDataModule).parameters}
    for name in seqdm.__all__:
        if dataclasses.is_dataclass(kind := getattr(seqdm, name)) and name != "Batch":
            public |= {f"{name}.{field.name}" for field in dataclasses.fields(kind)}
    assert covered == public
