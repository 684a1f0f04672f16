"""When a reading becomes the current value, what it leaves alone, and the limits that it obeys."""

import time
from datetime import datetime

import httpx
import pytest

from tests.support.endpoint import Endpoint, subscribe
from tests.support.routes import START_MS, Client, route, update
from tests.support.server import run_headrace, wait_until
from tests.support.tenant import NULL, done, prop, rel

YEAR_2036_MS = 2_082_758_400_000
MAPPING = {"type": "Pump", "id": "urn:x:{topic[2]}"}
CONFIG = {"routes": [route("pumps", target="twin", twin=MAPPING)]}


def now_ms():
    return int(time.time() * 1000)


class Site:
    def __init__(self, server, name):
        self.server, self.name, self.id = server, name, f"urn:x:{name}"

    def request(self, method, path, **options):
        return httpx.request(method, f"{self.server.url}/ngsi-ld/v1{path}", timeout=60, **options)

    def post(self, path, **options):
        return self.request("POST", path, **options)

    def publish(self, *payloads):
        with Client(self.server.mqtt_port) as client:
            client.publish(f"in/pumps/{self.name}", *payloads)

    def twin(self):
        return self.request("GET", f"/entities/{self.id}").raise_for_status().json()

    def edit(self, method, path="", **options):
        done(self.request(method, f"/entities/{self.id}{path}", **options))

    def totals(self, name="flow"):
        params = {"format": "aggregatedValues", "aggrMethods": "totalCount,sum", "attrs": name}
        found = self.request("GET", f"/temporal/entities/{self.id}", params=params).json()[name]
        return found["totalCount"][0][0], found["sum"][0][0]

    def dead_letters(self):
        with Client(self.server.mqtt_port) as client:
            return client.stats("pumps")["deadLetters"]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture
def site(server, request):
    return Site(server, str(abs(hash(request.node.name))))


def test_a_time_in_the_future_shields_no_value_and_is_reported(site, server):
    with Endpoint() as endpoint:
        site.publish(update(21, at_ms=YEAR_2036_MS))
        subscribe(site, endpoint.url, entities=[{"type": "Pump", "id": site.id}], q="flow>90")
        site.publish(update(80, at_ms=now_ms()), update(99, at_ms=now_ms()), update(1, at_ms=START_MS))
        assert site.twin()["flow"]["value"] == endpoint.entity()["flow"]["value"] == 99
    assert httpx.get(f"{server.url}/api/v1/overview").json()["twins"]["readingsInFuture"] >= 1
    assert "readings_in_future_total" in httpx.get(f"{server.url}/metrics").text
    assert "dated in the future" in server.log()
    assert "dated in the future" in " ".join(run_headrace("status", "--url", server.url).stdout.split())


def test_nor_does_one_that_was_written_over_http(site):
    site.post(
        "/entities", json={"id": site.id, "type": "Pump", "flow": prop(21, observedAt="2036-01-01T00:00:00Z")}
    )
    site.publish(update(99, at_ms=now_ms()))
    assert site.twin()["flow"]["value"] == 99


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_backlog_is_ranked_by_arrival_also_across_a_restart(start_server, end):
    server = start_server(CONFIG)
    site = Site(server, "1")
    with Client(server.mqtt_port) as client:
        site.publish(update(0, at_ms=START_MS))
        client.command("pause", route="pumps")
        began_ms = now_ms()
        site.publish(update(21, at_ms=YEAR_2036_MS))
        observed_ms = now_ms()
        time.sleep(1)
        client.command("resume", route="pumps")
        wait_until(lambda: site.twin()["flow"]["value"] == 21)
    getattr(server, end)()
    server.start()
    site.publish(update(5, at_ms=began_ms - 6000))
    assert site.twin()["flow"]["value"] == 21
    site.publish(update(99, at_ms=observed_ms - 4900))  # within the clocks' tolerance of that arrival only
    assert site.twin()["flow"]["value"] == 99


def test_a_reading_with_only_a_quality_invents_no_sample(site):
    site.publish(update(21.5, at_ms=START_MS), update(None, quality="BAD", at_ms=START_MS + 60_000))
    site.publish(update(7, at_ms=START_MS + 30_000))  # late: the sensor has failed since
    flow = site.twin()["flow"]
    assert (flow["value"], flow["quality"]["value"]) == (21.5, "BAD")
    assert datetime.fromisoformat(flow["observedAt"]).timestamp() * 1000 == START_MS
    assert site.totals() == (2, 28.5)
    site.publish({"flow": 3})
    assert "quality" not in site.twin()["flow"]


@pytest.mark.parametrize("how", ["attribute", "merge", "whole"])
def test_what_an_update_adds_outlasts_readings_and_doubles_no_sample(site, how):
    site.publish(update(10, at_ms=START_MS))
    added = {"unitCode": "MQH", "hiLimit": prop(90)}
    if how == "attribute":
        site.edit("PATCH", "/attrs/flow", json=added)
    elif how == "merge":
        site.edit("PATCH", json={"flow": {"type": "Property"} | added})
    else:
        site.edit("PATCH", "/attrs", json={"flow": site.twin()["flow"] | added})
    site.publish(update(20, at_ms=START_MS + 1000))
    flow = site.twin()["flow"]
    assert (flow["value"], flow["unitCode"], flow["hiLimit"]) == (20, "MQH", prop(90))
    assert site.totals() == (2, 30)


@pytest.mark.parametrize(
    "attribute", [prop(25), prop({"k": 1}), rel("urn:x:other")], ids=["plain", "object", "link"]
)
@pytest.mark.parametrize("sub", [prop(0.5), rel("urn:x:gauge")], ids=["property", "relationship"])
def test_merging_a_sub_attribute_leaves_the_value(site, attribute, sub):
    site.post("/entities", json={"id": site.id, "type": "Pump", "t": attribute})
    site.edit("PATCH", json={"t": {"accuracy": sub}})
    assert site.twin()["t"] == attribute | {"accuracy": sub}


def test_a_concise_merge_adds_and_deletes_sub_attributes_but_still_merges_into_an_object(site):
    site.post(
        "/entities", json={"id": site.id, "type": "Pump", "t": 25, "setup": {"a": {"value": 1}, "b": 2}}
    )
    site.edit("PATCH", json={"t": {"low": {"value": 1}, "high": {"value": 2}}})
    site.edit("PATCH", json={"t": {"low": NULL}, "setup": {"a": {"value": 3}, "b": NULL}})
    twin = site.twin()
    assert (twin["t"], twin["setup"]) == (prop(25, high=prop(2)), prop({"a": {"value": 3}}))


def test_readings_cannot_grow_a_twin_past_what_a_request_could(site):
    before = site.dead_letters()
    site.publish(*({f"a{number}": "x" * 500_000} for number in range(12)))
    assert (len(site.twin()) - 2, site.dead_letters() - before) == (8, 4)
    site.edit("PATCH", "/attrs", json={"a0": prop(1)})
    site.edit("DELETE", "/attrs/a1")
    site.edit("DELETE")


def test_a_message_that_would_pass_the_limit_of_attributes_writes_nothing(site):
    before = site.dead_letters()
    site.publish({f"a{number}": 0 for number in range(10_000)}, {"a0": 42, "new": 1}, {"a1": 7})
    twin = site.twin()
    assert (twin["a0"]["value"], twin["a1"]["value"], "new" in twin) == (0, 7, False)
    assert (site.totals("a0"), site.dead_letters() - before) == ((1, 0), 1)


def test_a_condition_is_tested_as_it_stood_when_the_watched_attribute_changed(site):
    site.publish({"running": False, "flow": 0})
    with Endpoint() as endpoint:
        conditions = {"q": "running==true", "watchedAttributes": ["flow"]}
        subscribe(site, endpoint.url, entities=[{"type": "Pump", "id": site.id}], **conditions)
        steps = [("flow", 1), ("running", True), ("flow", 2), ("flow", 3), ("running", False), ("flow", 4)]
        site.publish(*({name: value} for name, value in [*steps, ("running", True), ("flow", 5)]))
        heard = endpoint.entities(3)
    assert [(each["flow"]["value"], each["running"]["value"]) for each in heard] == [
        (n, True) for n in (2, 3, 5)
    ]
