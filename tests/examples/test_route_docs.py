"""The configs in the manual are valid, and do what the pages say."""

import re
from pathlib import Path

import pytest

from headrace.cli import route_tests
from headrace.cli.check import check
from headrace.routes.scripts.rhai.library.table import BUILTINS
from tests.support.routes import Simulated, update

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language="yaml"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", [path.name for path in sorted(DOCS.glob("*.md")) if "```yaml" in path.read_text(encoding="utf-8")]
)
def test_each_config_is_valid_and_each_test_passes(tmp_path, capsys, page):
    (tmp_path / "meters.py").write_text(*blocks("scripts.md", "python"))
    for block in blocks(page):
        if re.search(r"(?m)\A |fromEnv|cert:|preload:", block):
            continue  # a fragment, or it needs the reader's own files and variables
        named = re.match(r"# (\S+\.yaml)\b", block)
        path = tmp_path / (named[1] if named else "sample.yaml")
        path.write_text(block)
        if path.name.endswith(".test.yaml"):
            route_tests.test(path)
            assert "1 passed" in capsys.readouterr().out
        else:
            check(path)
            assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("topic", "payload", "name", "attributes"),
    [
        ("any", update(1, device="p1"), "p1", ["flow"]),
        ("plant/oven", {"t": 21.5, "h": 40}, "plant:oven", ["t", "h"]),
        ("plant/oven/t", 21.5, "plant:oven", ["t"]),
    ],
)
def test_the_default_twin_mapping(topic, payload, name, attributes):
    (output,) = Simulated(target="twin", subscribe=["#"]).send(payload, topic=topic).take()
    assert (output["entity"]["id"], list(output["entity"])[2:]) == (f"urn:ngsi-ld:Device:{name}", attributes)


def test_the_list_of_rhai_functions_is_whole():
    page = (DOCS / "script-reference.md").read_text(encoding="utf-8")
    table = re.search(r"(?s)\| Of \| Functions \|.*?\n\n", page)
    assert set(re.findall(r"`(\w+)`", table[0])) == {each.name for each in BUILTINS}
