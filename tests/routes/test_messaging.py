"""What routes take from the bus and put on it, through a real MQTT client."""

import json

import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.routes import LARGE_INTEGER, Client, decoded, envelope, route, update

FLEET = "ecv1/+/+/+/data/#"
WINDOW = {"window": "1000d", "fn": ["avg", "max", "min", "count", "last"]}
CONFIG = {
    "device": "gw/1",
    "hierarchy": ["area", "device"],
    "identity": {"area": "north"},
    "tags": {"site": "weir", "line": "a+b"},
    "routes": [
        route("plain"),
        route("text", {"project": {"copy": {"state": "body"}}}, decode="text"),
        route("echo", subscribe=["loop/#"], target="local"),
        route("fleet", subscribe=[FLEET], publish={"topic": "ecv1/{ThingName}/{ComponentName}/x/data/again"}),
        route("overlap", subscribe=["both/#", "both/+", "$share/group/both/a"]),
        route("fanned", subscribe=["both/#"]),
        route(
            "named", subscribe=["{site}/{area}/#"], publish={"topic": "out/{line}/{ComponentFullName}/{no}"}
        ),
        route("dynamic", publish={"topic": "out/{identity.device}/{body.to}"}),
        route("reserved", publish={"topic": "ecv1/{ThingName}/x/metric/mine"}),
        route("watcher", subscribe=["ecv1/+/adapter/state"]),
        route("good", {"filter": {"quality": "GOOD"}}, {"sample": {"everyN": 2, "by": "identity.device"}}),
        route("mine", {"filter": {"field": "identity.component", "value": "adapter"}}),
        route("windows", {"aggregate": WINDOW}),
        route(
            "quick", {"aggregate": {"window": "50ms", "fn": ["sum"], "value": "body.t", "by": "tags.site"}}
        ),
        route("counted", {"aggregate": {"window": "2", "fn": ["avg", "count"]}}),
        route(
            "exact",
            {"split": {}},
            {"dedupe": {}},
            {"filter": {"field": "samples[].value", "value": LARGE_INTEGER}},
            {"deadband": {}},
            {"sample": {"everyMs": 1}},
            {"project": {"keep": ["signal", "samples"]}},
            {"aggregate": {"window": 1, "fn": ["max"]}},
        ),
    ],
}
OWN_IDENTITY = {
    "hier": [{"level": "area", "value": "north"}, {"level": "device", "value": "gw_1"}],
    "path": "north/gw_1",
    "component": "telemetry-processor",
}
ENCODINGS = pytest.mark.parametrize(
    "encode", [codec.encode, lambda each: json.dumps(each).encode()], ids=["pb", "json"]
)


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture
def client(server):
    with Client(server.mqtt_port, "out/#", device="gw_1") as client:
        yield client


@pytest.mark.parametrize("payload", [b"21.5", b'"on"', b"null", b"[1, 2]", b'{"body": 1,  "x": 1.10}'])
def test_json_of_any_shape_passes_untouched(client, payload):
    client.publish("in/plain", payload)
    assert client.message().payload == payload


@ENCODINGS
def test_local_output_keeps_its_encoding_and_takes_the_processors_identity(client, encode):
    sent = update(1.5)
    client.publish("in/plain", encode(sent))
    payload = client.message().payload
    result = decoded(payload)
    assert payload[0] == encode(sent)[0]
    assert result["identity"] == {**OWN_IDENTITY, "instance": "plain"}
    assert (result["body"]["signal"], result["tags"]) == (sent["body"]["signal"], sent["tags"])
    assert result["header"]["uuid"] == sent["header"]["uuid"]


def test_text_is_read_where_a_route_asks_for_it(client):
    client.publish("in/text", b"ON")
    assert client.receive() == {"state": "ON"}


def test_output_goes_to_the_source_topic_by_default_and_does_not_loop(client):
    client.subscribe("loop/#")
    client.publish("loop/a", 7)
    assert [(each.topic, each.payload) for each in client.received()] == [("loop/a", b"7")] * 2
    assert client.stats("echo").items() >= {"in": 1, "out": 1, "echoes": 1}.items()


@ENCODINGS
def test_own_identity_is_dropped_but_another_devices_processor_is_not(client, encode):
    client.subscribe("ecv1/gw_1/telemetry-processor/x/data/again")
    for value, device in enumerate(["gw_1", "gw_2"]):
        client.publish(
            "ecv1/d/c/i/data/x", encode(update(value, device=device, component="telemetry-processor"))
        )
    assert [each["body"]["samples"][0]["value"] for each in client.results()] == [1]


def test_overlapping_and_shared_filters_deliver_once_to_each_route(client):
    client.publish("both/a", 1)
    assert sorted(message.topic for message in client.received()) == ["out/fanned", "out/overlap"]


def test_template_variables_are_sanitised_and_unknown_ones_stay(client):
    client.publish("weir/north/x", 1)
    assert client.message().topic == "out/a_b/com.mbreissi.edgecommons.TelemetryProcessor/{no}"


def test_key_paths_in_a_topic_fill_one_level_each(client):
    client.publish("in/dynamic", envelope("Any", {"to": "../#"}))
    assert client.message().topic == "out/pump-1/___"


def test_reserved_class_is_warned_of_refused_and_reported(client, server):
    client.subscribe("ecv1/+/+/metric/#", "ecv1/+/+/evt/#")
    client.publish("in/reserved", 1, 2)
    [message] = client.received()
    event = decoded(message.payload)
    assert message.topic == f"{client.base}/evt/warning/route-error"
    assert (event["header"]["name"], event["identity"], event["tags"]) == (
        "evt",
        OWN_IDENTITY,
        CONFIG["tags"],
    )
    assert event["body"]["context"] == {"route": "reserved", "topic": "ecv1/gw_1/x/metric/mine"}
    assert (event["body"]["severity"], event["body"]["type"]) == ("warning", "route-error")
    assert "reserved" in event["body"]["message"] and event["body"]["timestamp"].endswith("Z")
    assert client.stats("reserved").items() >= {"out": 0, "publishFailures": 2, "deadLetters": 2}.items()
    assert (
        "WARNING headrace.routes.processor: route reserved: publish.topic is of the reserved" in server.log()
    )


def test_a_reserved_class_may_be_read(client):
    client.publish("ecv1/d/adapter/state", codec.encode(envelope("state", {"status": "RUNNING"})))
    assert client.receive()["body"] == {"status": "RUNNING"}


def test_quality_filter_and_sampler_keyed_by_identity(client):
    client.publish(
        "in/good", update(1, quality="BAD"), update(2), update(3, device="b"), update(4), update(5)
    )
    assert [each["body"]["samples"][0]["value"] for each in client.results()] == [2, 3, 5]
    [quality, sampler] = client.stats("good")["stages"]
    assert (quality["dropped"], sampler["in"], sampler["keys"]) == ({"quality is not GOOD": 1}, 4, 2)


def test_filter_on_identity(client):
    client.publish("in/mine", update(1, component="other"), 2, update(3))
    assert [each["body"]["samples"][0]["value"] for each in client.results()] == [3]


@ENCODINGS
def test_processed_telemetry(client, encode):
    first = update(10, [20])
    client.publish("in/windows", encode(first), encode(update(30)))
    assert client.command("flush", route="windows") == {"flushed": 1}
    result = client.receive()
    window = result["body"].pop("window")
    assert (result["header"]["name"], result["header"]["uuid"]) == (
        "ProcessedTelemetry",
        first["header"]["uuid"],
    )
    assert result["tags"] == first["tags"]
    assert result["body"] == {
        "signal": {"id": "flow"},
        "samples": [{"value": 20.0, "quality": "GOOD"}],
        "agg": {"avg": 20.0, "max": 30.0, "min": 10.0, "count": 3, "last": 30},
    }
    span_ms = 1000 * 86_400_000
    assert (window["startMs"] % span_ms, window["endMs"] - window["startMs"], window["count"]) == (
        0,
        span_ms,
        3,
    )


def test_time_window_closes_by_itself_and_is_named_for_its_key(client):
    client.publish("in/quick", envelope("Any", {"t": 4}))
    body = client.receive()["body"]
    assert (body["signal"], body["agg"]) == ({"id": "weir"}, {"sum": 4})


def test_count_window_ignores_flush_and_has_null_for_no_numbers(client):
    client.publish("in/counted", update("a"))
    assert client.command("flush", route="counted") == {"flushed": 0}
    client.publish("in/counted", update("b"))
    body = client.receive()["body"]
    assert body["agg"] == {"avg": None, "count": 2}
    assert body["window"]["startMs"] == body["window"]["endMs"]


@ENCODINGS
def test_large_integer_stays_exact_through_every_stage(client, encode):
    client.publish("in/exact", encode(update(LARGE_INTEGER - 1, LARGE_INTEGER, signal=str(encode))))
    assert [each["body"]["agg"]["max"] for each in client.results()] == [LARGE_INTEGER]


def test_bad_payload_is_counted_and_kept_and_blocks_nothing(client):
    client.publish("in/plain/x", b"{not json", 2)
    assert client.results() == [2]
    assert client.stats("plain")["deadLetters"] == 1
    client.subscribe("$queue/headrace.route.plain.dead-letter")
    letter = client.message()
    assert letter.payload == b"{not json"
    assert "neither JSON" in dict(letter.properties.UserProperty)["x-reason"]
