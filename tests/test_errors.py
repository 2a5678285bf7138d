"""What a message quotes cannot act on the terminal."""

import logging
import sys
from pathlib import Path

import pytest

from seqdm import SeqdmError
from tests.support import make_module, random_pairs, write_pairs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such names")
NAME, SHOWN = "a\x1b[2J", r"a\x1b[2J"


def test_an_escape_code_in_a_files_name_is_shown_as_text(caplog, recwarn):
    with pytest.raises(SeqdmError) as error:
        make_module(NAME).prepare_data()
    write_pairs(NAME, [(source, f"{target} &amp;") for source, target in random_pairs(30)])
    Path(f"{NAME}.tsv").write_text("kan\tx\n")
    with caplog.at_level(logging.INFO, "seqdm"):
        make_module(NAME, test=f"{NAME}.tsv").prepare_data()
    warned = " ".join(str(warning.message) for warning in recwarn)
    for text in (str(error.value), warned, " ".join(caplog.messages)):
        assert SHOWN in text and "\x1b" not in text
