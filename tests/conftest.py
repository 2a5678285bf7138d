import os
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in its own folder, with its own caches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQDM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("SEQDM_TEST_DATA"):
        pytest.skip("SEQDM_TEST_DATA is not set")
    return Path(os.environ["SEQDM_TEST_DATA"])


@pytest.fixture(scope="session")
def public_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("public_cache")


@pytest.fixture
def without_stops(monkeypatch):
    """For tests of something else, whose text is odd on purpose."""
    monkeypatch.setattr("seqdm.pipeline.stop_for", lambda findings: None)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("seqdm.corpus.files.BLOCK_BYTES", 256)
    monkeypatch.setattr("seqdm.encode.store.BLOCK_PAIRS", 37)


def pytest_collection_finish(session):
    """What needs torch is done here, so that xdist starts its workers without importing it."""
    advice = "lightning.fabric.utilities.warnings.PossibleUserWarning"
    session.config.addinivalue_line("filterwarnings", f"ignore::{advice}")
    import_module("torch").set_num_threads(1)
    import_module("tests.overheads")
