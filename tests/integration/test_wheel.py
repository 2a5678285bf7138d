import shutil
import zipfile
from pathlib import Path

import seqdm
from tests.support import ROOT, run_python

# Runs the script with the unpacked wheel ahead of the checkout, and shows which was imported.
TRAIN = """
import runpy, sys
sys.path.insert(0, "installed")
import seqdm
print("imported from", seqdm.__file__)
sys.argv = "train_toy.py fit --config numbers.yaml --trainer.fast_dev_run 3".split()
runpy.run_path("train_toy.py", run_name="__main__")
"""


def test_the_wheel_is_whole_and_trains_outside_the_checkout():
    shutil.copytree(ROOT / "seqdm", "source/seqdm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    expected = {path.relative_to("source") for path in Path("source/seqdm").rglob("*")}
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", "source")
    [wheel] = Path("dist").iterdir()
    assert wheel.name.startswith(f"seqdm-{seqdm.__version__}-")
    assert f"## {seqdm.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    zipfile.ZipFile(wheel).extractall("installed")
    assert {
        path.relative_to("installed") for path in Path("installed/seqdm").rglob("*")
    } == expected

    shutil.copy(ROOT / "train_toy.py", ".")
    shutil.copy(ROOT / "configs/numbers.yaml", ".")
    output = run_python("-c", TRAIN)
    assert f"imported from {Path('installed').resolve()}" in output
    assert "`max_steps=3` reached" in output
