"""The configs in the pages about routes are valid, and do what the pages say."""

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


@pytest.mark.parametrize("page", ["routes.md", "scripts.md", "gateways.md", "payloads.md", "sinks.md"])
def test_each_config_is_valid(tmp_path, capsys, page):
    (tmp_path / "meters.py").write_text(*blocks("scripts.md", "python"))
    configs = [block for block in blocks(page) if re.match("routes:|streams:|bridges:", block)]
    assert configs
    for config in configs:
        (tmp_path / "headrace.yaml").write_text(config)
        check(tmp_path / "headrace.yaml")
    assert "warning" not in capsys.readouterr().err


def test_the_sample_test_passes(tmp_path, capsys):
    config, *_, tests = blocks("routes.md")
    (tmp_path / "headrace.yaml").write_text(config)
    (tmp_path / "tests.yaml").write_text(tests)
    route_tests.test(tmp_path / "tests.yaml")
    assert "1 passed" in capsys.readouterr().out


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
    table = re.search(r"(?s)\| Of \| Functions \|.*?\n\n", (DOCS / "scripts.md").read_text(encoding="utf-8"))
    assert set(re.findall(r"`(\w+)`", table[0])) == {each.name for each in BUILTINS}
