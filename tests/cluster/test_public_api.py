"""rltui runs on several releases of Ray, which holds only while it keeps to Ray's public API."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRIVATE_PATH = re.compile(r"\bray(\.\w+)*\.(_[a-z]|experimental|worker\b)|global_worker|internal_kv")


def private_uses(source):
    found = [match[0] for match in PRIVATE_PATH.finditer(source)]
    if re.search(r"(?m)^\s*(import|from) ray\b", source):
        for node in ast.walk(ast.parse(source)):  # names imported, and hidden options such as `_temp_dir=`
            name = node.name if isinstance(node, ast.alias) else getattr(node, "arg", None)
            if isinstance(node, ast.alias | ast.keyword) and name and name.startswith("_"):
                found.append(name)
    return found


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private.node import Node",
        "from ray import _raylet",
        "importlib.import_module('ray._raylet')",
        "ray.util._thing()",
        "import ray\nray.init(_temp_dir='/tmp')",
    ],
)
def test_a_private_use_would_be_noticed(source):
    assert private_uses(source)


def test_the_source_has_none():
    sources = {path: path.read_text() for top in ("app", "engine") for path in (ROOT / top).rglob("*.py")}
    assert any("ray.init(" in source for source in sources.values())
    assert {path: uses for path, source in sources.items() if (uses := private_uses(source))} == {}
