"""The Python examples of the docs."""

import re
from pathlib import Path

from tests.support import ROOT, random_pairs, write_pairs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", Path(page).read_text("utf-8"), re.S | re.M)


def write_data():
    """The files that the examples name."""
    Path("data").mkdir()
    for seed, (split, count) in enumerate({"train": 180, "val": 7, "test": 5}.items()):
        lines = [(de, en, en.title()) for de, en in random_pairs(count, seed, longest=8)]
        write_pairs(f"data/{split}", lines, ("de", "en", "fr"))


def run_blocks(blocks):
    names = {"__name__": "example"}
    for block in blocks:
        exec(block, names)
    return names
