"""The Grafana files may name only metrics, labels, requests and columns that exist."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from headrace.api.management.figures import METRICS, PREFIX
from tests.support.routes import START_MS, route, update

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"routes": [route("r", target="twin", twin={"type": "Pump", "id": "urn:p"})]})


def dashboard(name):
    return json.loads((ROOT / "dashboards" / f"{name}.json").read_text())


def test_server_dashboard_names_served_metrics_and_their_labels(server):
    families = text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text)
    served = {family.name + ("_total" if family.type == "counter" else "") for family in families}
    targets = [target for panel in dashboard("server")["panels"] for target in panel["targets"]]
    assert len(targets) > 20
    for target in targets:
        [name] = re.findall(r"headrace_\w+", target["expr"])
        assert name in served
        assert ("rate(" in target["expr"]) == name.endswith("_total")
        grouped = set(re.findall(r"\w+", "".join(re.findall(r"by \((.*?)\)", target["expr"]))))
        assert grouped <= {"instance", *METRICS[name.removeprefix(PREFIX)].labels}
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) == grouped


def test_history_dashboard_gets_the_columns_that_it_selects(server, api):
    api.publish("in/r", json.dumps(update(1.5, at_ms=START_MS)))
    values = {
        "type": "Pump",
        "entity": "urn:p",
        "attribute": "flow",
        "__from": START_MS,
        "__to": START_MS + 1,
    }
    board = dashboard("twin-history")
    queries = [each["query"]["infinityQuery"] for each in board["templating"]["list"][1:]]
    for query in [*queries, *(target for panel in board["panels"] for target in panel["targets"])]:
        url = re.sub(r"\$\{(\w+).*?\}", lambda found: quote(str(values[found[1]]), safe=""), query["url"])
        answer = httpx.get(server.url + url).raise_for_status().json()
        [row] = answer[query["root_selector"]] if query["root_selector"] else answer
        assert all(row[column["selector"]] for column in query["columns"])


def test_manual_lists_every_metric_and_resource(api):
    page = (ROOT / "docs" / "metrics.md").read_text()
    assert [name for name in METRICS if f"`{name}`" not in page] == []
    page = (ROOT / "docs" / "management-api.md").read_text()
    paths = [path.removeprefix("/api/v1") for path in api.spec["paths"]]
    assert [path for path in paths if f"{path}`" not in page] == []
