"""`Tokenization(extend=...)` adds entries for new text, and leaves the old ids as they are."""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from lightning.pytorch import Trainer
from tokenizers import Tokenizer, models

from seqdm import SeqdmError, Tokenization
from tests.extras import transformers
from tests.harness import QUIET, Model, assert_goes_on, fit, result
from tests.integration.families import CODES, HUB, build
from tests.support import (
    SMOL,
    cache_entries,
    make_module,
    module_of,
    prepared,
    random_pairs,
    train_pieces,
    write_pairs,
)

pytestmark = pytest.mark.filterwarnings("ignore:The tokenizer's files do not tell")

OLD = random_pairs(200)
TO_GEORGIAN = {code: code - ord("a") + ord("ა") for code in range(ord("a"), ord("z") + 1)}
NEW = [(source, source.lower().translate(TO_GEORGIAN)) for source, _ in random_pairs(200, seed=1)]
ANY_LANGUAGE = {"expected_findings": ["wrong_language"]}
OLD_TEXTS, NEW_TEXTS = [source for source, _ in OLD], [target for _, target in NEW]


def lines_of(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def own_tokenizer(**options):
    """Save a tokenizer that is trained on OLD to the folder "old", and return its module."""
    module = make_module(write_pairs("old", OLD), tokenization={"vocab_size": 400} | options)
    module.save_tokenizer("old")
    return module


def extended(pretrained="old", pairs=NEW, extend=60, **options):
    options |= {"pretrained": pretrained, "extend": extend}
    return module_of(pairs, tokenization=options, corpus_defaults=ANY_LANGUAGE)


def ids_of(module, side="target"):
    return prepared(module).vocabulary.encoder(side).ids


def tokens_in(module, texts):
    return sum(map(len, module.encode(texts)))


def shortcuts_of(module):
    return [shortcut.name for shortcut in prepared(module).vocabulary.encoder("target").shortcuts()]


def assert_is_standard(module, texts):
    """The export and the quick encoders give the library's ids."""
    expected = module.encode(texts)
    module.save_tokenizer("saved")
    exported = transformers.AutoTokenizer.from_pretrained("saved")
    assert exported(texts, add_special_tokens=False).input_ids == expected
    encoder = prepared(module).vocabulary.encoder("target")
    assert exported.get_vocab().items() >= encoder.added.items()
    for shortcut in encoder.shortcuts():
        encoded, left_out = shortcut.encode(pa.array(texts, pa.large_string()))
        served = [row for row in range(len(texts)) if row not in left_out]
        rows = encoded.tolist()
        assert [rows[row] for row in served] == [expected[row] for row in served], shortcut.name


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize("options", [{}, {"add_tokens": ["<a>"], "pad_vocab_to_multiple_of": 64}])
def test_new_entries_follow_all_old_ids(kind, options):
    old, new = own_tokenizer(kind=kind, **options), extended(add_tokens=["<b>"])
    assert ids_of(new).items() > ids_of(old).items()
    assert old.vocab_size + 1 < new.vocab_size <= old.vocab_size + 60 + 1
    assert ids_of(new)["<b>"] == new.vocab_size - 1
    used = {token for row in new.encode(NEW_TEXTS) for token in row} - {*ids_of(old).values()}
    assert min(used) >= old.vocab_size
    assert new.encode(OLD_TEXTS) == old.encode(OLD_TEXTS)
    assert tokens_in(new, NEW_TEXTS) < tokens_in(old, NEW_TEXTS) / 2
    assert new.decode(new.encode(NEW_TEXTS)) == NEW_TEXTS
    assert_is_standard(new, OLD_TEXTS + NEW_TEXTS)


def test_of_two_vocabularies_only_the_one_with_new_text_grows():
    old, new = own_tokenizer(joint=False), extended()
    assert ids_of(new, "source") == ids_of(old, "source")
    assert new.target_vocab_size == old.target_vocab_size + 60


@pytest.mark.parametrize("family", ["nllb", "mbart50", "llama"])
def test_a_family_keeps_its_codes_and_gains_its_missing_characters(family):
    tokenizer, _ = build(family, Path("work"), *map(list, zip(*OLD, strict=True)))
    tokenizer.add_tokens(["COVID"])
    codes = {"language_codes": CODES[family]} if family in CODES else {}
    new = extended(tokenizer, **codes)
    assert ids_of(new).items() > tokenizer.get_vocab().items()
    assert new.encode(OLD_TEXTS) == tokenizer(OLD_TEXTS, add_special_tokens=False).input_ids
    assert new.decode(new.encode(NEW_TEXTS)) == NEW_TEXTS
    assert tokens_in(new, NEW_TEXTS) < len("".join(NEW_TEXTS)) * 0.7
    assert_is_standard(new, [*OLD_TEXTS, *NEW_TEXTS, "kan COVID"])
    assert new.state_dict()["tokenization"]["pretrained"] == "an object"

    few = ids_of(extended(tokenizer, extend=3, **codes)).keys() - tokenizer.get_vocab().keys()
    assert [len(token) for token in few] == [1, 1, 1]


def test_gaps_and_ignore_merges():
    own_tokenizer()
    config = json.loads(Path("old/tokenizer.json").read_text("utf-8"))
    config["model"]["vocab"]["far"] = 999
    config["model"]["ignore_merges"] = True
    Path("gaps.json").write_text(json.dumps(config))
    new = extended("gaps.json", add_tokens=["<b>"])
    assert (ids_of(new)["far"], ids_of(new)["<b>"]) == (999, 1060)
    assert_is_standard(new, OLD_TEXTS + NEW_TEXTS)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_it_is_repeatable_and_cached(kind):
    own_tokenizer(kind=kind)
    first, entries = prepared(extended()).vocabulary, cache_entries("tokenizers")
    assert prepared(extended()).vocabulary == first
    assert cache_entries("tokenizers") == entries
    shutil.rmtree("cache")
    assert prepared(extended()).vocabulary == first
    own_tokenizer(kind=kind, add_tokens=["<a>"])
    assert "<a>" in ids_of(extended())


def test_held_out_pairs_are_not_learned_from():
    tokenizer, _ = build("nllb", Path("work"), *map(list, zip(*OLD, strict=True)))
    pairs = [(f"{source} {row}", chr(0x4E00 + row)) for row, (source, _) in enumerate(NEW)]
    options = {"pretrained": tokenizer, "extend": 500, "language_codes": CODES["nllb"]}
    module = module_of(pairs, tokenization=options, val_share=0.1)
    [held_out] = prepared(module).held_rows
    unknown = [row for row, (_, target) in enumerate(pairs) if target not in ids_of(module)]
    assert unknown == held_out.tolist() != []


def test_a_checkpoint_resumes_and_evaluates_without_being_extended_again():
    fit("old", {"train": write_pairs("old", OLD)}, trainer={"max_steps": 1}).save_checkpoint(
        "a.ckpt"
    )
    options = {"pretrained": "a.ckpt", "extend": 60}
    data = {"train": write_pairs("train", NEW), "tokenization": options}
    data |= {"batching": {"max_pairs": 50}, "corpus_defaults": ANY_LANGUAGE}
    ids = ids_of(fit("whole", data, every=3).datamodule)
    # Even where the run has since overwritten the checkpoint that it began with.
    shutil.copy("whole-saved/step=3.ckpt", "a.ckpt")
    assert ids_of(fit("resumed", data, resume="a.ckpt").datamodule) == ids
    assert_goes_on(result("resumed"), result("whole"), 3)

    module = make_module(None, test=write_pairs("test", OLD[:5]), tokenization=options)
    Trainer(**QUIET).test(Model(), module, ckpt_path="a.ckpt", verbose=False)
    assert ids_of(module) == ids


@pytest.mark.parametrize("kind", ["word", "char", "WordPiece", "SentencePiece"])
def test_other_kinds_are_refused_by_name(kind):
    pretrained = {"WordPiece": "pieces.json", "SentencePiece": "spm.model"}.get(kind, "old")
    if kind == "WordPiece":
        Tokenizer(models.WordPiece({"[UNK]": 0, "</s>": 1})).save(pretrained)
    elif kind == "SentencePiece":
        train_pieces(pretrained, OLD_TEXTS)
    else:
        own_tokenizer(kind=kind)
    with pytest.raises(SeqdmError, match=f"needs a BPE or unigram.*is a {kind}"):
        extended(pretrained).prepare_data()


def test_it_needs_pretrained_and_a_positive_number():
    with pytest.raises(SeqdmError, match=r"Remove extend.*pretrained"):
        Tokenization(extend=10)
    with pytest.raises(SeqdmError, match="extend"):
        Tokenization(pretrained="old", extend=0)


def test_the_findings_name_it():
    own_tokenizer()
    with pytest.warns(UserWarning, match=r"for each character.*extend="):
        extended(extend=None).loader()
    tokenizer, _ = build("nllb", Path("work"), *map(list, zip(*OLD, strict=True)))
    with pytest.raises(SeqdmError, match=r"are unk.*extend="):
        extended(tokenizer, extend=None, language_codes=CODES["nllb"]).loader()


# Kannada's and Burmese's limits are 15% above what 2,000 entries take that are trained afresh.
@pytest.mark.parametrize(
    ("name", "language", "most_tokens", "least_unchanged"),
    [
        (SMOL, "kan", 106, 0.99),
        (SMOL, "mya", 115, 0.99),
        (HUB["t5"], "rus", 50, 0.99),
        (HUB["t5"], "zul", 45, 0.98),
        ("FacebookAI/xlm-roberta-base", "bod", 40, 0.99),
    ],
)
def test_a_published_tokenizer_takes_on_a_language(
    public_data, name, language, most_tokens, least_unchanged
):
    english = lines_of(public_data / "ntrex100/news.eng.gz")
    lines = lines_of(public_data / f"ntrex100/news.{language}.gz")
    old = make_module(None, tokenization={"pretrained": name})
    new = extended(name, list(zip(english, lines, strict=True))[:1500], extend=2000)
    assert new.vocab_size <= old.vocab_size + 2000

    held_out = lines[1500:]
    tokens = [token for row in new.encode(held_out) for token in row]
    assert len(tokens) < most_tokens * len(held_out)
    assert tokens.count(prepared(new).vocabulary.unk_id) < len(tokens) / 1000

    multi30k = lines_of(public_data / "multi30k/train.en.gz")
    unchanged = sum(map(list.__eq__, old.encode(multi30k), new.encode(multi30k)))
    assert unchanged >= least_unchanged * len(multi30k)
    assert shortcuts_of(new) == shortcuts_of(old) != []
    assert_is_standard(new, held_out + english[1500:])
