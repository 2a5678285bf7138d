import json
import os
import shutil
from pathlib import Path

import datasets
import pytest

from seqdm import SeqdmError
from tests.support import cache_entries, make_module, random_pairs, served

PAIRS = random_pairs(20)
CARD = """---
configs:
- config_name: de-en
  data_files:
  - {split: train, path: de-en/train.jsonl}
  - {split: validation, path: de-en/validation.jsonl}
- config_name: fr-en
  data_files:
  - {split: train, path: fr-en/train.jsonl}
---
"""


KEEP_ALL = {"filters": {"drop_overlap": False}}


def records(pairs):
    return [{"translation": {"de": source, "en": target}} for source, target in pairs]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """`datasets` takes a folder named owner/name for the hub repository of that name."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for name, pairs in {
        "de-en/train": PAIRS,
        "de-en/validation": PAIRS[:3],
        "fr-en/train": [],
    }.items():
        path = Path(f"owner/name/{name}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(json.dumps, records(pairs))))
    Path("owner/name/README.md").write_text(CARD)


def test_configs_and_splits_of_a_repository(repository):
    name = "hf://owner/name/de-en"
    module = make_module(name, val=name, test=f"{name}@main:train[:5]", **KEEP_ALL)
    assert list(served(module).values()) == PAIRS
    assert list(served(module, "val").values()) == PAIRS[:3]
    assert list(served(module, "test").values()) == PAIRS[:5]


@pytest.mark.parametrize("name", ["hf://datasets/owner/name/de-en", "owner/name/de-en"])
def test_the_hubs_own_spelling_and_a_local_clone(repository, name):
    module = make_module(name, val=name, test=f"{name}:validation", **KEEP_ALL)
    assert list(served(module).values()) == PAIRS
    assert list(served(module, "val").values()) == list(served(module, "test").values())
    assert len(served(module, "val")) == 3


def test_offline_a_revision_is_itself_or_an_error(repository, tmp_path, monkeypatch):
    """The two libraries' caches, as they stand after loading v1 and then main."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    for revision, commit, count in (("v1", "1" * 40, 5), ("main", "2" * 40, 20)):
        lines = map(json.dumps, records(PAIRS[:count]))
        Path("owner/name/de-en/train.jsonl").write_text("\n".join(lines))
        builder = datasets.load_dataset_builder("owner/name", "de-en")
        builder.download_and_prepare()
        shutil.copytree(builder.cache_dir, folder := f"datasets/far___name/de-en/0.0.0/{commit}")
        os.utime(folder, (count, count))
        shutil.rmtree(builder.cache_dir)
        hub = Path("hub/datasets--far--name")
        for path, text in {f"refs/{revision}": commit, f"snapshots/{commit}/README.md": ""}.items():
            (hub / path).parent.mkdir(parents=True, exist_ok=True)
            (hub / path).write_text(text)
    for revision, count in (("@v1", 5), ("@" + "1" * 40, 5), ("@main", 20), ("", 20)):
        assert len(served(make_module(f"hf://far/name/de-en{revision}"))) == count
    with pytest.raises(SeqdmError, match="revision v2 is not among those cached"):
        make_module("hf://far/name/de-en@v2").prepare_data()


def test_a_filter_that_reads_changing_values_is_not_trusted():
    datasets.Dataset.from_list(records(PAIRS)).save_to_disk("saved")
    for rows in ([0, 1], [2, 3, 4]):
        options = {"with_indices": True, "keep_in_memory": True, "new_fingerprint": "same"}
        data = datasets.load_from_disk("saved").filter(lambda _, at: at in rows, **options)  # noqa: B023
        assert list(served(make_module(data)).values()) == [PAIRS[at] for at in rows]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://owner/name", "Config name is missing"),
        ("hf://owner/name/cs-en", "de-en"),
        ("hf://owner/name/de-en:dev", "validation"),
        ("hf://owner/absent", "Cannot reach hf://owner/absent"),
        ("hf://name", "not of the form"),
    ],
)
def test_wrong_names_say_what_there_is(repository, name, message):
    with pytest.raises(SeqdmError, match=message):
        make_module(name).prepare_data()


def test_saved_folders_and_selections():
    data = datasets.Dataset.from_list(records(PAIRS))
    datasets.DatasetDict(train=data, validation=data.select([4, 2])).save_to_disk("saved")
    picked = datasets.load_from_disk("saved")["train"].select([9, 1])
    module = make_module("saved", val=Path("saved"), test="saved:train", predict=picked, **KEEP_ALL)
    assert list(served(module).values()) == list(served(module, "test").values()) == PAIRS
    assert list(served(module, "val").values()) == [PAIRS[4], PAIRS[2]]
    assert [pair[0] for pair in served(module, "predict").values()] == [PAIRS[9][0], PAIRS[1][0]]


def test_a_data_set_is_known_by_its_text():
    make_module(datasets.Dataset.from_list(records(PAIRS))).prepare_data()
    before = cache_entries("corpora")
    sources, targets = map(list, zip(*PAIRS, strict=True))
    make_module(datasets.Dataset.from_dict({"de": sources, "en": targets})).prepare_data()
    assert cache_entries("corpora") == before
    changed = datasets.Dataset.from_dict({"de": sources, "en": [*targets[:-1], "new"]})
    assert served(make_module(changed))[19][1] == "new"


def test_streaming_data_sets_are_refused():
    stream = datasets.Dataset.from_list(records(PAIRS)).to_iterable_dataset()
    with pytest.raises(SeqdmError, match="without streaming"):
        make_module(stream).prepare_data()


def test_a_config_for_each_side_and_a_config_that_names_the_direction(repository):
    configs = {
        "deu_Latn": [{"text": source} for source, _ in PAIRS],
        "eng_Latn": [{"text": target} for _, target in PAIRS],
        "de-en_GB": [{"source": source, "target": target} for source, target in PAIRS],
    }
    for name, rows in configs.items():
        Path(f"owner/name/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    listed = (f"- {{config_name: {name}, data_files: {name}.jsonl}}\n" for name in configs)
    Path("owner/name/README.md").write_text(f"---\nconfigs:\n{''.join(listed)}---\n")
    sides = {"source": "hf://owner/name/deu_Latn", "target": "hf://owner/name/eng_Latn:train"}
    for corpus in (sides, "hf://owner/name/de-en_GB"):
        assert list(served(make_module(corpus)).values()) == PAIRS
    with pytest.raises(SeqdmError, match="config 'de-en_GB', but it is read as en to de"):
        make_module("hf://owner/name/de-en_GB", source_lang="en", target_lang="de").prepare_data()
