"""Print pip constraints that hold each requirement of pyproject.toml at its lower bound.

With the names of extras, it holds only theirs: transformers needs newer versions of some others.
"""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]

project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]
for line in extras or project["dependencies"]:
    if not (bound := re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", line)):
        sys.exit(f"pyproject.toml must give the lower bound first in {line!r}.")
    if bound[1] != "torch":
        print(f"{bound[1]}=={bound[2]}")
# torch stays as it is tested, since another version means gigabytes.
print(re.search(r"^torch==.*", (ROOT / "constraints.txt").read_text("utf-8"), re.M)[0])
