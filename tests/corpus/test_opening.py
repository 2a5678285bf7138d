"""A declaration means exactly the list of corpora that it stands for."""

import json
import logging
from itertools import permutations
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqdm import Corpus, SeqdmError, TranslationDataModule
from seqdm.cli import main
from tests.support import cache_entries, random_pairs, write_pairs

LANGS = ["de", "en", "fr"]
ROWS = [(de, en, f"le {de}") for de, en in random_pairs(40)]
TEXTS = dict(zip(LANGS, map(list, zip(*ROWS, strict=True)), strict=True))
TAGGED = {"corpus_defaults": {"tag": "<2{target_lang}>"}, "batching": {"max_tokens": 200}}


def every_direction(train, **arguments):
    usual = {"source_lang": LANGS, "target_lang": LANGS, "tokenization": {"vocab_size": 330}}
    return TranslationDataModule(train=train, **usual | TAGGED | arguments)


def updates(module):
    fields = ("corpus_ids", "indices", "source_ids", "labels")
    return [[getattr(batch, name).tolist() for name in fields] for batch in module.loader()]


def names(module, split="train"):
    return [corpus["name"] for corpus in module.report()["splits"][split]]


def write_repository(configs):
    """A data set repository with one file of records for each config."""
    card = ["---", "configs:"]
    for name, records in configs.items():
        Path(f"owner/name/{name}").mkdir(parents=True)
        Path(f"owner/name/{name}/train.jsonl").write_text("\n".join(map(json.dumps, records)))
        card += [f"- config_name: {name}", f"  data_files: {name}/train.jsonl"]
    Path("owner/name/README.md").write_text("\n".join([*card, "---", ""]))


def write_form(form):
    if form == "t.parquet":
        pq.write_table(pa.table(TEXTS), form)
    elif form == "t.tmx":
        variants = (
            "".join(f'<tuv xml:lang="{lang}"><seg>{text}</seg></tuv>' for lang, text in one)
            for one in (zip(LANGS, row, strict=True) for row in ROWS)
        )
        Path(form).write_text(f"<tmx><tu>{'</tu><tu>'.join(variants)}</tu></tmx>", "utf-8")
    elif form == "hf://owner/name/{pair}":  # as opus-100 and wmt have it
        write_repository(
            {
                f"{one}-{other}": [
                    {"translation": {one: TEXTS[one][at], other: TEXTS[other][at]}}
                    for at in range(len(ROWS))
                ]
                for one, other in permutations(LANGS, 2)
                if one < other
            }
        )
    elif form == "hf://owner/name/{lang}":  # as FLORES+ has it
        write_repository(
            {
                lang: [{"id": at, "text": text} for at, text in enumerate(texts)]
                for lang, texts in TEXTS.items()
            }
        )


@pytest.mark.parametrize(
    "form",
    ["t", "t.{lang}", "t.parquet", "t.tmx", "hf://owner/name/{pair}", "hf://owner/name/{lang}"],
)
def test_a_declaration_gives_the_updates_of_its_list(form, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    write_pairs("t", ROWS, LANGS)
    write_form(form)
    declared = every_direction(form)
    declared.save_tokenizer("tokenizer")
    by_hand = []
    for at, (source, target) in enumerate(permutations(LANGS, 2)):
        pairs = list(zip(TEXTS[source], TEXTS[target], strict=True))
        files = write_pairs(f"own{at}", pairs, (source, target))
        by_hand.append(Corpus(files, source_lang=source, target_lang=target))
    listed = TranslationDataModule(
        train=by_hand, tokenization={"pretrained": "tokenizer"}, **TAGGED
    )
    assert (
        names(declared) == names(listed) == ["de-en", "de-fr", "en-de", "en-fr", "fr-de", "fr-en"]
    )
    assert updates(declared) == updates(listed)
    listed.loader().load_state_dict(declared.loader().state_dict())


def test_each_language_is_stored_once_and_nothing_again_from_a_warm_cache():
    write_pairs("t", ROWS, LANGS)
    first = updates(every_direction("t"))
    assert len(before := cache_entries("corpora")) == 3
    assert updates(every_direction("t")) == first and cache_entries("corpora") == before


def test_a_named_cache_stands_in_for_the_languages_files():
    write_pairs("t", ROWS, LANGS)
    first = updates(every_direction("t", cache_dir="named"))
    for lang in LANGS:
        Path(f"t.{lang}").unlink()
    assert updates(every_direction("t", cache_dir="named")) == first


def test_a_reverse_follows_its_direction_unless_it_is_listed():
    write_pairs("t", ROWS, LANGS)
    both = Corpus("t", source_lang="en", target_lang=["de", "fr"], both_directions=True)
    assert names(every_direction(both)) == ["en-de", "de-en", "en-fr", "fr-en"]
    again = Corpus("t", source_lang="de", target_lang="en")
    assert names(every_direction([both, again])) == ["en-de", "en-fr", "fr-en", "de-en"]
    assert len(names(every_direction(Corpus("t", both_directions=True)))) == 6


def test_what_is_missing_is_named_with_its_direction():
    write_pairs("t", ROWS, LANGS[:2])
    with pytest.raises(SeqdmError, match=r"train direction de-fr: .*t\.fr"):
        every_direction("t").prepare_data()
    pq.write_table(pa.table(TEXTS).drop_columns("fr"), "t.parquet")
    with pytest.raises(SeqdmError, match=r"train direction de-fr: .*no column 'fr'"):
        every_direction("t.parquet").prepare_data()
    Path("t.fr").write_text("one line\n")
    with pytest.raises(SeqdmError, match="train direction de-fr: The files are not aligned"):
        every_direction("t").prepare_data()


def test_generation_is_given_the_target_tag_and_decoding_takes_it_off():
    tags = {"target_tag": ["<{target_lang}>", "<news>"]}
    module = every_direction(write_pairs("t", ROWS, LANGS), val="t", corpus_defaults=tags)
    batch = next(iter(module.loader("val")["de-fr"]))
    given = batch.hf_inputs(generate=True)["decoder_input_ids"]
    assert given.tolist() == batch.target_ids[:, :3].tolist()
    asked = module.collate(["kan"], source_lang="de", target_lang="fr")
    assert asked.target_ids.tolist() == given[:1].tolist()
    assert module.decode(batch.labels) == [TEXTS["fr"][at] for at in batch.indices]


def test_a_weight_multiplies_the_share_that_the_temperature_gives():
    large, small = write_pairs("large", random_pairs(90)), write_pairs("small", random_pairs(10, 1))
    module = TranslationDataModule(
        source_lang="de",
        target_lang="en",
        train=[large, Corpus(small, weight={0: 1, 1: 3}, name="small")],
        batching={"temperature": 2},
    )
    stages = module.report()["plan"]["stages"]
    assert [list(stage["pairs"].values()) for stage in stages] == [[75, 25], [50, 50]]


def test_hundreds_of_directions_are_summed_up_and_a_line_shift_is_still_found(caplog, capsys):
    langs = [f"l{at}" for at in range(12)]
    texts = [source for source, _ in random_pairs(300, longest=30)]
    shifted = [*texts[:100], *texts[101:200], texts[100], *texts[200:]]
    for lang in langs:
        lines = shifted if lang == "l7" else texts
        Path(f"t.{lang}").write_text("".join(f"{lang} {line}\n" for line in lines), "utf-8")
    module = every_direction(
        "t", source_lang=langs, target_lang=langs, filters={"drop_misaligned": False}
    )
    with caplog.at_level(logging.INFO, "seqdm"), pytest.warns(UserWarning, match=r"t\.l7.*step"):
        module.loader()
    assert "132 corpora in 12 languages" in caplog.text and len(caplog.records) < 8

    listed = f"[{','.join(langs)}]"
    flags = ["--source_lang", listed, "--target_lang", listed, "--train", "t"]
    assert main(["inspect", *flags, "--html", "page.html"]) == 0
    assert len(capsys.readouterr().out.splitlines()) < 175
    assert Path("page.html").stat().st_size < 200_000


def write_tables(**changed):
    for lang in LANGS:
        records = [json.dumps({"id": at, "text": text}) for at, text in enumerate(TEXTS[lang])]
        Path(f"t.{lang}.jsonl").write_text("\n".join(changed.get(lang, list)(records)))


def test_tables_whose_ids_are_in_another_order_are_refused():
    write_tables(fr=lambda rows: [rows[1], rows[0], *rows[2:]])
    with pytest.raises(SeqdmError, match=r"de-fr: .*not aligned.*line 1 has the id"):
        every_direction("t.{lang}.jsonl").setup()


def test_tables_that_are_blank_in_different_places_are_refused():
    for at, lang in enumerate(LANGS):
        records = [json.dumps({"text": text}) for text in TEXTS[lang]]
        records[5 + at] = ""
        Path(f"t.{lang}.jsonl").write_text("\n".join(records))
    with pytest.raises(SeqdmError, match="blank lines in different places"):
        every_direction("t.{lang}.jsonl").setup()


def test_a_reverse_is_kept_beside_other_columns_of_its_table():
    pq.write_table(pa.table(TEXTS), "t.parquet")
    other = Corpus("t.parquet", source_lang="en", target_lang="de", source_column="fr")
    train = [Corpus("t.parquet", both_directions=True), other]
    module = every_direction(train, source_lang="de", target_lang="en")
    assert names(module) == ["de-en", "en-de", "en-de-2"]


def test_a_hand_written_lists_tokenizer_does_not_serve_a_declaration():
    write_pairs("train", ROWS, LANGS)
    listed = [Corpus("train", source_lang=a, target_lang=b) for a, b in permutations(LANGS, 2)]
    every_direction(listed).setup()
    every_direction("train").setup()
    assert len(cache_entries("tokenizers")) == 2


def test_one_file_of_references_for_several_languages_is_refused():
    write_pairs("train", ROWS, LANGS)
    with pytest.raises(SeqdmError, match="would serve 3 target languages"):
        every_direction("train", val=Corpus("train", references=["train.en"])).setup()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("blind_spot", ["gap", "excuse"])
def test_a_shift_is_found_where_the_english_directions_cannot_tell(blind_spot):
    rows = [[de, en, f"le {de}"] for de, en in random_pairs(900, longest=30)]
    for at in range(300, 600):
        rows[at][2] = rows[at + 1][2]
        rows[at][1] *= blind_spot != "gap"
    write_pairs("train", rows, LANGS)
    expected = ["line_shift"] if blind_spot == "excuse" else None
    train = [
        Corpus("train", source_lang="en", expected_findings=expected),
        Corpus("train", source_lang=["de", "fr"], target_lang=["de", "fr"]),
    ]
    findings = every_direction(train).report()["findings"]
    assert [one["corpus"] for one in findings if one["kind"] == "line_shift" and one["serious"]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_shift_in_val_is_found_where_the_english_is_blank():
    rows = [[de, en, f"le {de}"] for de, en in random_pairs(900, longest=30)]
    for at in range(300, 600):
        rows[at][1:] = "", rows[at + 1][2]
    write_pairs("train", ROWS, LANGS)
    write_pairs("val", rows, LANGS)
    findings = every_direction("train", val="val").report()["findings"]
    assert [one["corpus"] for one in findings if one["kind"] == "line_shift" and one["serious"]]


def test_each_direction_with_blank_references_is_reported():
    write_pairs("train", ROWS, LANGS)
    write_pairs(
        "val", [(de, en, "" if at == 3 else fr) for at, (de, en, fr) in enumerate(ROWS)], LANGS
    )
    findings = every_direction("train", val="val").report()["findings"]
    blank = [one for one in findings if one["kind"] == "blank_references" and one["serious"]]
    assert [one["corpus"] for one in blank] == ["de-fr", "en-fr"]
