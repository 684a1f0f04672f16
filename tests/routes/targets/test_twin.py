"""The `twin` target: published over MQTT, and read back over NGSI-LD."""

from urllib.parse import quote

import httpx
import pytest

from tests.support.routes import LARGE_INTEGER, START_MS, Client, Simulated, route, update

UPLINK = {
    "id": "urn:ngsi-ld:{body.kind}:{body.eui}",
    "type": "{body.kind}",
    "namespace": "{topic[2]}",
    "observedAt": "body.time",
    "properties": {"temperature": {"value": "data.t", "unit": "CEL"}, "battery": "data.b"},
    "units": {"battery": "VLT"},
    "location": {"latitude": "gps.lat", "longitude": "gps.lon"},
    "relationships": {"gateway": "urn:ngsi-ld:Gateway:{body.via}"},
}
CONFIG = {
    "routes": [
        route("pumps", target="twin", twin={"type": "Pump", "id": "urn:ngsi-ld:Pump:{identity.device}"}),
        route("any", target="twin"),
        route("uplinks", target="twin", twin=UPLINK),
    ]
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture
def client(server):
    with Client(server.mqtt_port) as client:
        yield client


def url_of(server, entity_id, kind="entities"):
    return f"{server.url}/ngsi-ld/v1/{kind}/{quote(entity_id, safe='')}"


def fetch(server, entity_id, kind="entities", **headers):
    return httpx.get(url_of(server, entity_id, kind), headers=headers).raise_for_status().json()


def test_each_sample_is_history_and_only_the_newest_is_current(server, client):
    client.publish("in/pumps", update(1, LARGE_INTEGER, at_ms=START_MS), update(3, at_ms=START_MS - 1000))
    twin = fetch(server, "urn:ngsi-ld:Pump:pump-1")
    assert (twin["type"], twin["flow"]["value"], twin["flow"]["quality"]["value"]) == (
        "Pump",
        LARGE_INTEGER,
        "GOOD",
    )
    assert twin["flow"]["observedAt"].startswith("2023-11-14T22:14:00")
    history = fetch(server, twin["id"], "temporal/entities")["flow"]
    assert sorted(each["value"] for each in history) == [1, 3, LARGE_INTEGER]


def test_any_device_and_signal_get_legal_names(server, client):
    client.publish("in/pumps", update(1, signal="ns=4;s=Gate.Level", device="Pump 7/é"))
    twin = fetch(server, "urn:ngsi-ld:Pump:Pump%207%2F%C3%A9")
    [attribute] = [each for each in twin.values() if isinstance(each, dict)]
    assert attribute["signalId"]["value"] == "ns=4;s=Gate.Level"


def test_sample_without_a_value_changes_only_the_quality(server, client):
    client.publish("in/pumps", update(5, device="dying"), update(None, quality="STALE", device="dying"))
    flow = fetch(server, "urn:ngsi-ld:Pump:dying")["flow"]
    assert (flow["value"], flow["quality"]["value"]) == (5, "STALE")


def test_flat_and_bare_payloads_need_no_mapping(server, client):
    client.publish("in/any/room", {"humidity": 40, "open": False, "nothing": None})
    client.publish("in/any/room/temperature", 21.5)
    twin = fetch(server, "urn:ngsi-ld:Device:in:any:room")
    values = {name: each["value"] for name, each in twin.items() if isinstance(each, dict)}
    assert values == {"humidity": 40, "open": False, "temperature": 21.5}


def test_full_mapping(server, client):
    uplink = {
        "kind": "Probe",
        "eui": "70b3",
        "time": START_MS,
        "data": {"t": 4.5, "b": 3.1, "x": 0},
        "via": "g1",
    }
    client.publish("in/uplinks/farm", uplink | {"gps": {"lat": 52.5, "lon": "13.4"}})
    tenant = {"NGSILD-Tenant": "farm"}
    twin = fetch(server, "urn:ngsi-ld:Probe:70b3", **tenant)
    assert twin.keys() == {"id", "type", "temperature", "battery", "location", "gateway"}
    assert (twin["type"], twin["temperature"]["unitCode"], twin["battery"]["unitCode"]) == (
        "Probe",
        "CEL",
        "VLT",
    )
    assert twin["temperature"]["observedAt"].startswith("2023-11-14T22:14:00")
    assert twin["location"]["value"] == {"type": "Point", "coordinates": [13.4, 52.5]}
    assert twin["gateway"] == {"type": "Relationship", "object": "urn:ngsi-ld:Gateway:g1"}

    client.publish("in/uplinks/farm", uplink)
    history = fetch(server, twin["id"], "temporal/entities", **tenant)
    assert (len(history["temperature"]), isinstance(history["gateway"], dict) or len(history["gateway"])) == (
        2,
        1,
    )

    httpx.delete(url_of(server, twin["id"]), headers=tenant).raise_for_status()
    client.publish("in/uplinks/farm", uplink)
    assert fetch(server, twin["id"], **tenant)["gateway"] == twin["gateway"]


@pytest.mark.parametrize(
    "fault", [{"eui": None}, {"time": "noon"}, {"gps": {"lat": 1, "lon": "east"}}, {"kind": "no good"}]
)
def test_a_message_that_cannot_be_written_whole_writes_nothing(server, client, fault):
    before = client.stats("uplinks")["deadLetters"]
    client.publish(
        "in/uplinks/default", {"kind": "Probe", "eui": "bad", "data": {"t": 1}, "via": "g1", **fault}
    )
    assert client.stats("uplinks")["deadLetters"] == before + 1
    assert httpx.get(url_of(server, "urn:ngsi-ld:Probe:bad")).status_code == 404


def entity_of(payload, topic="in/r", **twin):
    return (
        Simulated(target="twin", twin=twin, subscribe=["#"]).send(payload, topic=topic).outputs[0]["entity"]
    )


def test_members_that_the_mapping_uses_are_not_properties_too():
    entity = entity_of({"urn": "urn:x:a/b", "ts": START_MS, "level": 2}, id="{urn}", observedAt="ts")
    assert (entity.keys(), entity["id"]) == ({"id", "type", "level"}, "urn:x:a/b")


def test_attribute_value_quality_and_unit_by_path():
    mapping = {
        "attribute": "{id}",
        "value": "v",
        "quality": "q",
        "unit": "{u}",
        "datasetId": "urn:x:{topic[1]}",
    }
    entity = entity_of({"id": "speed", "v": {"a": 1}, "q": True, "u": "RPM"}, **mapping)
    assert (
        entity["speed"].items()
        >= {"value": {"a": 1}, "quality": "GOOD", "unitCode": "RPM", "datasetId": "urn:x:r"}.items()
    )


def test_unified_namespace_topic_names_the_device():
    assert entity_of(1, "ecv1/gate-2/c/i/data/level").keys() == {"id", "type", "level"}
    assert entity_of(1, "ecv1/gate-2/c/i/data/level")["id"] == "urn:ngsi-ld:Device:gate-2"


def test_window_is_observed_at_its_end():
    twin = {"properties": {"{body.signal.id}Peak": "agg.max"}}
    run = Simulated({"aggregate": {"window": "60s", "fn": ["avg", "max"]}}, target="twin", twin=twin)
    run.send(update(1, 5)).flush()
    peak = run.outputs[0]["entity"]["flowPeak"]
    assert (peak["value"], peak["observedAt"][:19]) == (5, "2023-11-14T22:15:00")
