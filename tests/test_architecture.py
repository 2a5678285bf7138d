"""The rules of docs/architecture.md."""

import ast

import pytest

from tests.support import ROOT, run_python

LAYERS = [
    "errors",
    "functions",
    "hashing",
    "validation",
    "records",
    "sharing",
    "corpus",
    "tokenization",
    "augmentation",
    "planning",
    "prepared",
    "batches",
    "serving",
    "report",
    "trainer",
    "datamodule",
    "evaluation",
    "cli",
    "toy",
    "__main__",
]
FILES = [path for path in (ROOT / "seqdm").rglob("*.py") if path != ROOT / "seqdm/__init__.py"]


def nodes(kind):
    for path in FILES:
        layer = path.relative_to(ROOT / "seqdm").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, kind):
                yield path, layer, node


def test_imports_run_one_way():
    for path, layer, node in nodes(ast.ImportFrom):
        if node.module.startswith("seqdm."):
            assert LAYERS.index(node.module.split(".")[1]) <= LAYERS.index(layer), path


def test_no_object_calls_anothers_private_method():
    for path, _, node in nodes(ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr.startswith("_"):
            public = node.func.attr.endswith("__") or node.func.attr in ("_replace", "_asdict")
            assert public or ast.unparse(node.func.value) in ("self", "super()"), (
                path,
                node.lineno,
            )


@pytest.mark.parametrize(
    ("layers", "absent"), [(["planning"], "torch"), (["batches", "serving"], "lightning")]
)
def test_what_a_layer_does_without(layers, absent):
    names = [
        f"seqdm.{path.parent.name}.{path.stem}" for path in FILES if path.parent.name in layers
    ]
    script = f"import sys, {', '.join(names)}; print({absent!r} in sys.modules)"
    assert run_python("-c", script).split()[-1] == "False"
