import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from headrace.config.reference import json_schema, reference_page
from tests.support.server import run_headrace

ROOT = Path(__file__).parents[2]


def test_reference_page_is_current():
    remedy = "run: headrace config reference > docs/config.md"
    assert (ROOT / "docs" / "config.md").read_text() == reference_page(), remedy


def test_starter_fits_the_schema_and_is_not_overwritten(tmp_path):
    assert run_headrace("init", cwd=tmp_path).returncode == 0
    schema = json.loads(run_headrace("config", "schema").stdout)
    jsonschema.validate(yaml.safe_load((tmp_path / "headrace.yaml").read_text()), schema)
    again = run_headrace("init", cwd=tmp_path)
    assert (again.returncode, "--force" in again.stderr) == (1, True)


@pytest.mark.parametrize(
    ("document", "is_valid"),
    [
        ({"mqtt": "0.0.0.0:1883", "amqp": False, "streams": None}, True),
        ({"bridges": [{"name": "up", "host": "h", "password": {"fromEnv": "P"}}]}, True),
        ({"bridges": [{"name": "up", "host": "h", "password": {"fromMars": "P"}}]}, False),
        ({"routes": [{"id": "r", "subscribe": ["a"], "pipeline": [{"fliter": {}}]}]}, False),
    ],
)
def test_schema_knows_the_short_forms(document, is_valid):
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(document) == is_valid


def test_log_as_json_and_back_on_reload(start_server):
    server = start_server({"logging": {"format": "json"}})
    assert server.reload({"logging": {"format": "json"}})
    line = json.loads(server.log().splitlines()[-1])
    assert (line["level"], line["message"], line["time"][-1]) == ("info", "the config was reloaded", "Z")
    assert server.reload({})
    assert server.log().endswith("Z INFO headrace: the config was reloaded\n")
