"""Importing this skips a test module where transformers is not installed."""

import pytest

transformers = pytest.importorskip("transformers")
