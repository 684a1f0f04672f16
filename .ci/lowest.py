"""Prints pip constraints that hold each of the product's dependencies at its lower bound."""

import re
import tomllib
from pathlib import Path

DEVELOPMENT_EXTRAS = {"all", "benchmarks", "lint", "test"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [each for name, each in project["optional-dependencies"].items() if name not in DEVELOPMENT_EXTRAS]
for requirement in sum(extras, project["dependencies"]):
    bound = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
    if bound is None:
        raise SystemExit(f"{requirement} has no lower bound")
    print(f"{bound[1]}=={bound[2]}")
