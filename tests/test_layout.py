"""What the import contracts in pyproject.toml cannot say."""

import ast
from pathlib import Path

from tada.recipe import TASKS

ROOT = Path(__file__).parents[1]


def test_only_a_tasks_folder_tests_its_name():
    names, found = set(TASKS.names()), []
    for folder in ("shared", "client", "server", "sim"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Compare | ast.MatchValue):
                    values = {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}
                    found += [f"{path}:{node.lineno}" for _ in values & names - {path.parent.name}]
    assert {"classification", "nuclei"} <= names
    assert not found
