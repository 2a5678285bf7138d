"""Skip a test where a package of an extra is not installed."""

from importlib.util import find_spec

import pytest


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")
