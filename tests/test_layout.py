import ast

import pytest

from tests.conftest import ROOT

LAYERS = ["sandbox", "envs", "agents", "trainers", "cli"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    above = tuple(f"turngym.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                assert not any((prefix + alias.name).startswith(above) for alias in node.names), path
