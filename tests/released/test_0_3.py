"""What users stored with seqdm 0.3 still opens, its runs go on, and new runs store the same."""

import json
import tarfile
from functools import cache
from pathlib import Path

import pytest
import torch

from seqdm import SeqdmError, ToyArithmeticDataModule, TranslationDataModule
from tests.optional import needs
from tests.released.record_0_2 import WRONG
from tests.released.record_0_3 import (
    EARLIER,
    ENTRY_KINDS,
    EXPORTED,
    HF_MODES,
    MODES,
    RANKED_MODES,
    STORED,
    TOYS,
    ScheduledWitness,
    digests_of,
    entry_names,
    evaluation_digests,
    fit,
    held_in_memory,
    hf_trainer,
    loader_in_second_epoch,
    make_module,
    module_state_in,
    next_updates,
    restore_earlier,
    train_loader,
)

RECORDED = json.loads((STORED / "0.3.0/expected.json").read_bytes())
EXPECTED = RECORDED["modes"]
LATER_KEYS = {
    "spellings",
    "full_names",
    "system_messages",
    "has_bare_sources",
    "tokenization",
    "defaults version",
    "digest of extra_columns",
    "by sentence",
}
# The rows of that mode lacked their placeholders.
EACH_MODE = pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "lost_codes"])
# One mode for each part of what a checkpoint holds.
SELECTED_MODES = pytest.mark.parametrize(
    "mode",
    [
        "bpe",
        "own_accumulation",
        "val_every_n_updates",
        "inherited",
        "declared",
        "buckets",
        "denoised_schedule",
        "conversations",
        "factors",
    ],
)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def weights_only(monkeypatch):
    """Lightning and transformers, too, load nothing but plain values and tensors."""
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")


@pytest.fixture(autouse=True)
def asked_without_its_prompt(request):
    """That mode evaluates without training's prompt, which stops all but its stored run."""
    if "denoised_schedule" in request.node.name:
        request.getfixturevalue("without_stops")


@pytest.fixture
def masking_as_0_3(monkeypatch):
    """No setting lets a new run's spans end inside a character."""
    monkeypatch.setattr("seqdm.pipeline.masking_whole_characters", lambda template: template)


@cache
def stored_files():
    with tarfile.open(STORED / "0.3.0/files.tar.xz") as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@cache
def stored_states():
    return json.loads(stored_files()["states.json"])


def unpack(*prefixes):
    """Write the files whose names start so. The text goes into the working folder itself."""
    for name, content in stored_files().items():
        if name.startswith(prefixes):
            path = Path(name.removeprefix("text/"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def unpack_cache(mode):
    """The notes, and those entries that the mode needed."""
    unpack("cache/notes/", *(f"cache/{entry}/" for entry in EXPECTED[mode]["entries"]))
    unpack("text/earlier.ckpt")  # the cache keeps no copy of a checkpoint's tokenizer


def unpack_checkpoint(name):
    unpack(path := f"checkpoints/{name}.ckpt")
    return path


def entry_stamps():
    """These change if an entry is added, or if any of its files is written again."""
    paths = (path for kind in ENTRY_KINDS for path in Path("cache", kind).rglob("*"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_checkpoint_goes_on(mode, module):
    model, _ = fit(mode, module, EXPECTED[mode]["max_steps"], unpack_checkpoint(mode))
    assert model.digests() == EXPECTED[mode]["fit"]


def assert_serves_the_same(mode, module, loader):
    assert next_updates(loader) == EXPECTED[mode]["loader"]
    assert evaluation_digests(module, mode) == EXPECTED[mode]["evaluation"]
    module.teardown()


def assert_state_goes_on(mode):
    states, module = stored_states()[mode], make_module(mode)
    module.load_state_dict(states["module"])
    loader = train_loader(module, mode)
    loader.load_state_dict(states["loader"])
    assert_serves_the_same(mode, module, loader)


def stored_folder(prefix):
    files = stored_files().items()
    return {
        name.removeprefix(prefix): content for name, content in files if name.startswith(prefix)
    }


def files_in(folder):
    paths = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def with_its_defaults(mode):
    """A module for a new run, with the settings that give the behaviour of 0.3."""
    filters = {
        "max_length": 256,
        "drop_overlap": False,
        "drop_leaks": False,
        "drop_misaligned": False,
    }
    return make_module(mode, filters=filters | MODES[mode].get("filters", {}))


def is_drawn_otherwise(mode):
    """No setting gives a new run the pairs that 0.3 held out, or its draw of a mixed epoch."""
    return "val_share" in MODES[mode] or make_module(mode)._settings.is_mixed


def as_of_0_3(state):
    """A state without the keys that have been added since."""
    if not isinstance(state, dict):
        return state
    kept = {key: as_of_0_3(value) for key, value in state.items() if key not in LATER_KEYS}
    if "cues" in kept:
        cues = {key: values for key, values in kept.pop("cues").items() if " " not in key}
        kept |= {"cues": cues} if cues else {}
    return kept


def parsed(files):
    """JSON files count by their values. Manifests have since come to record their key too."""
    values = {
        name: json.loads(content) if name.endswith(".json") else content
        for name, content in files.items()
    }
    values.get("manifest.json", {}).pop("key", None)
    values.get("manifest.json", {}).pop("reader", None)
    values.get("seqdm.json", {}).get("vocabulary", {}).pop("spellings", None)
    values.get("seqdm.json", {}).get("vocabulary", {}).pop("full_names", None)
    return values


@EACH_MODE
def test_its_cache_serves_a_checkpoint_and_a_state_and_nothing_is_built(mode):
    unpack_cache(mode)
    before = entry_stamps()
    assert_checkpoint_goes_on(mode, make_module(mode))
    unpack("text/")
    assert_state_goes_on(mode)
    assert entry_stamps() == before


@SELECTED_MODES
def test_a_state_goes_on_from_the_cache_alone_and_a_checkpoint_beside_the_text(mode):
    unpack_cache(mode)
    before = entry_stamps()
    assert_state_goes_on(mode)
    unpack("text/")
    assert_checkpoint_goes_on(mode, make_module(mode))
    assert entry_stamps() == before or is_drawn_otherwise(mode)


@SELECTED_MODES
def test_a_state_goes_on_from_the_text_alone(mode):
    unpack("text/")
    assert_state_goes_on(mode)


@EACH_MODE
@pytest.mark.usefixtures("masking_as_0_3")
def test_the_text_alone_serves_a_checkpoint_and_gives_the_same_entries_and_states(mode):
    unpack("text/")
    assert_checkpoint_goes_on(mode, make_module(mode))
    if is_drawn_otherwise(mode):
        return

    module = with_its_defaults(mode)
    loader = loader_in_second_epoch(module, mode)
    states = {"module": module.state_dict(), "loader": loader.state_dict()}
    assert as_of_0_3(json.loads(json.dumps(states))) == stored_states()[mode]
    assert_serves_the_same(mode, module, loader)

    assert set(entry_names()) >= set(EXPECTED[mode]["entries"])
    for entry in EXPECTED[mode]["entries"]:
        assert parsed(files_in(f"cache/{entry}")) == parsed(stored_folder(f"cache/{entry}/"))


@EACH_MODE
def test_a_checkpoint_has_the_same_arguments_and_gives_its_module(mode):
    unpack_cache(mode)
    checkpoint = unpack_checkpoint(mode)
    arguments = torch.load(checkpoint, weights_only=True)["datamodule_hyper_parameters"]
    assert dict(make_module(mode).hparams) == arguments
    module = TranslationDataModule.load_from_checkpoint(checkpoint, **held_in_memory(mode))
    assert digests_of(module, "val") == EXPECTED[mode]["evaluation"]["val"]


@SELECTED_MODES
def test_the_module_that_a_checkpoint_gives_goes_on_with_its_run(mode):
    unpack("text/")
    module = TranslationDataModule.load_from_checkpoint(unpack_checkpoint(mode))
    assert_checkpoint_goes_on(mode, module)


@pytest.mark.parametrize(
    "mode", [mode for mode in SELECTED_MODES.args[1] if not is_drawn_otherwise(mode)]
)
@pytest.mark.usefixtures("masking_as_0_3")
def test_a_new_run_writes_the_same_state_into_its_checkpoint(mode):
    unpack("text/")
    _, trainer = fit(mode, with_its_defaults(mode), EXPECTED[mode]["step"])
    trainer.save_checkpoint("new.ckpt")
    assert as_of_0_3(module_state_in("new.ckpt")) == module_state_in(unpack_checkpoint(mode))


@pytest.mark.parametrize("moment", RECORDED["moments"])
def test_a_checkpoint_from_another_moment_goes_on(moment):
    unpack("text/")
    checkpoint = unpack_checkpoint(f"moments/{moment}")
    model, _ = fit("bpe", make_module("bpe"), checkpoint=checkpoint, model_class=ScheduledWitness)
    assert model.digests() == RECORDED["moments"][moment]


@pytest.mark.parametrize("mode", RANKED_MODES)
def test_a_state_from_two_ranks_goes_on_with_two_and_with_one(mode):
    unpack("text/")
    state = json.loads(stored_files()["ranks.json"])[mode]
    for rank, expected in enumerate(RECORDED["ranks"][mode]):
        loader = make_module(mode).loader(rank=rank, world_size=2)
        loader.load_state_dict(state)
        assert next_updates(loader) == expected
    loader = make_module(mode).loader()
    loader.load_state_dict(state)
    assert next_updates(loader) == EXPECTED[mode]["loader"]


@pytest.mark.parametrize("toy", TOYS)
def test_a_checkpoint_of_the_toy_module_goes_on(toy):
    checkpoint = unpack_checkpoint(f"toys/{toy}")
    module = ToyArithmeticDataModule.load_from_checkpoint(checkpoint)
    model, _ = fit(toy, module, checkpoint=checkpoint)
    assert model.digests() == RECORDED["toys"][toy]["fit"]
    assert entry_names() == RECORDED["toys"][toy]["entries"]


def test_a_loaded_checkpoint_decides_the_held_out_pairs_whatever_the_seed():
    unpack("text/")
    module = TranslationDataModule.load_from_checkpoint(unpack_checkpoint("held_out"), seed=6)
    expected = EXPECTED["held_out"]["evaluation"]["val"]
    assert digests_of(module, "val") == EXPECTED["inherited"]["evaluation"]["val"] == expected
    assert digests_of(make_module("held_out", seed=6), "val") != expected


@pytest.mark.parametrize("run", RECORDED["resumed"])
@pytest.mark.parametrize("with_cache", [False, True], ids=["text", "cache+text"])
def test_a_run_that_an_earlier_release_began_goes_on(run, with_cache):
    (release, mode), checkpoint, changes = run.split("/"), unpack_checkpoint(run), {}
    restore_earlier(release, with_cache)
    if mode == "noise" and not with_cache:
        # 0.3 trains another tokenizer on this text, and allows for that only in 0.2's checkpoints.
        changes = {"tokenization": {"pretrained": checkpoint}}
    model, _ = fit(mode, EARLIER[release][0].make_module(mode, **changes), checkpoint=checkpoint)
    assert model.digests() == RECORDED["resumed"][run]


@pytest.mark.parametrize(
    "run", [run for run in RECORDED["resumed"] if run.removeprefix("0.2.0/") not in WRONG]
)
def test_resuming_an_earlier_releases_checkpoint_writes_the_same_state(run):
    (release, mode), checkpoint = run.split("/"), unpack_checkpoint(run)
    restore_earlier(release, with_cache=True)
    step = torch.load(checkpoint, weights_only=True)["global_step"]
    _, trainer = fit(mode, EARLIER[release][0].make_module(mode), step, STORED / f"{run}.ckpt")
    trainer.save_checkpoint("new.ckpt")
    # Beside a run, the record of the last training is never read.
    unread = {"trained_with": None}
    assert as_of_0_3(module_state_in("new.ckpt")) | unread == module_state_in(checkpoint) | unread


@needs("transformers")
@pytest.mark.parametrize("mode", HF_MODES)
@pytest.mark.parametrize("part", ["cache", "text"])
def test_a_checkpoint_of_transformers_trainer_goes_on(mode, part):
    if part == "cache":
        unpack_cache(mode)
    else:
        unpack("text/")
    unpack(f"hf/{mode}/")
    trainer, updates = hf_trainer(mode, save_strategy="no")
    trainer.train(f"hf/{mode}")
    assert updates == RECORDED["hf"][mode] == EXPECTED[mode]["fit"]["updates"]


@needs("transformers")
@pytest.mark.parametrize("mode", [mode for mode in HF_MODES if not is_drawn_otherwise(mode)])
def test_transformers_trainer_saves_the_same_state(mode):
    unpack("text/")
    step = EXPECTED[mode]["step"]
    hf_trainer(mode, max_steps=step)[0].train()
    saved = Path(f"runs/checkpoint-{step}/seqdm_state.json").read_bytes()
    assert as_of_0_3(json.loads(saved)) == json.loads(stored_files()[f"hf/{mode}/seqdm_state.json"])


@pytest.mark.parametrize("mode", EXPORTED)
def test_an_exported_tokenizer_gives_the_same_ids(mode):
    unpack("text/", f"exported/{mode}/")
    module = make_module(mode, tokenization={"pretrained": f"exported/{mode}"})
    drawn = {"val": None} if is_drawn_otherwise(mode) else {}
    assert evaluation_digests(module, mode) | drawn == EXPECTED[mode]["evaluation"] | drawn


@pytest.mark.parametrize("mode", [mode for mode in EXPORTED if not is_drawn_otherwise(mode)])
def test_a_new_export_has_all_that_its_export_had(mode):
    unpack("text/")
    make_module(mode).save_tokenizer("new")
    new = parsed(files_in("new"))
    for name, old in parsed(stored_folder(f"exported/{mode}/")).items():
        if name == "seqdm.json":
            assert old["vocabulary"].items() <= new[name]["vocabulary"].items()
        elif name.endswith("tokenizer_config.json"):
            assert old.items() <= new[name].items()
        else:  # a chat template starts with the system message
            assert old == new[name] or (name.endswith(".jinja") and new[name].endswith(old))


def test_its_val_is_not_stopped_once_its_state_is_loaded():
    unpack("text/")
    Path("blank.de").write_text("eins\nzwei\n")
    Path("blank.en").write_text("one\n\n")
    module = make_module("bpe", val="blank")
    with pytest.raises(SeqdmError, match="blank_references"):
        module.loader("val")
    module.load_state_dict(stored_states()["bpe"]["module"])
    assert sum(map(len, module.loader("val"))) == 2


def test_its_draw_takes_nothing_from_a_corpus_that_is_kept_out():
    unpack("text/")
    module = make_module("held_out", train=["train", {"data": "val", "hold_out": False}], test=None)
    module.load_state_dict(stored_states()["held_out"]["module"])
    assert not isinstance(module.loader("val"), dict)
