"""What would fail only in a compiled wheel, checked on the source."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"


def classes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_a_compiled_class_allows_the_subclasses_that_uncompiled_modules_make():
    lines = (ROOT / "compiled-modules.txt").read_text().splitlines()
    compiled = {SOURCE / "headrace" / line for line in lines if line.endswith(".py")}
    trees = {path: ast.parse(path.read_bytes()) for path in (SOURCE / "headrace").rglob("*.py")}
    closed = {
        (".".join(path.relative_to(SOURCE).with_suffix("").parts), node.name)
        for path in compiled
        for node in classes(trees[path])
        if "allow_interpreted_subclasses=True" not in "".join(map(ast.unparse, node.decorator_list))
    }
    faults = []
    for path in trees.keys() - compiled:
        imported = {
            alias.asname or alias.name: (node.module, alias.name)
            for node in ast.walk(trees[path])
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        faults += [
            f"{path.relative_to(SOURCE)}: {node.name}"
            for node in classes(trees[path])
            if any(imported.get(ast.unparse(base).partition("[")[0]) in closed for base in node.bases)
        ]
    assert closed
    assert faults == []
