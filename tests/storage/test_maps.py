"""A process has only so many memory maps, and each direction under a prompt has many files."""

from pathlib import Path

import psutil
import pytest

from seqdm import SeqdmError
from seqdm.encode import store
from tests.support import kept, make_module, module_of, random_pairs, write_pairs


def test_small_directions_hold_no_maps_and_no_open_files():
    langs = ["de", "en", "fr"]
    for seed, lang in enumerate(langs):
        write_pairs("train", random_pairs(2, seed), [lang])
    module = make_module(
        source_lang=langs,
        target_lang=langs,
        corpus_defaults={"prompt": "Into {target_lang}: {source}\n"},
        batching={"layout": "decoder_only"},
    )
    assert len(kept(module)) == 12
    process, corpora = psutil.Process(), Path("cache/corpora").resolve()
    assert corpora.exists()
    held = [*process.memory_maps(), *process.open_files()]
    assert not [item.path for item in held if Path(item.path).is_relative_to(corpora)]


def test_running_out_of_maps_is_an_error_with_a_remedy(monkeypatch):
    monkeypatch.setattr(store, "_most_maps", lambda: 0)
    with pytest.raises(SeqdmError, match=r"memory maps.*vm\.max_map_count"):
        module_of(random_pairs(9_000)).setup()
