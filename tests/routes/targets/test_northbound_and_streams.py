"""Targets beyond the local bus, which leave the source's identity as it was."""

import duckdb
import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.routes import LARGE_INTEGER, Client, RouteRig, decoded, route, update
from tests.support.server import wait_until


def test_northbound_keeps_topic_and_identity_and_outlasts_an_outage_and_a_crash(start_server):
    cloud = start_server()
    routes = [
        route("up", target="Northbound"),
        route(
            "alarms",
            target="northbound",
            publish={"topic": "ecv1/{ThingName}/p/evt/alarms", "qos": "atMostOnce"},
        ),
    ]
    bridge = {"name": "northbound", "host": "127.0.0.1", "port": cloud.mqtt_port, "retrySecondsMax": 1}
    edge = start_server({"routes": routes, "bridges": [bridge]})
    sent = codec.encode(update(1))
    with Client(cloud.mqtt_port, "#") as remote, Client(edge.mqtt_port, "ecv1/+/+/evt/#") as local:
        local.publish("in/up/x", sent)
        local.publish("in/alarms", sent)
        arrived = [remote.message(), remote.message()]
        assert [(each.topic, each.qos) for each in arrived] == [
            ("in/up/x", 1),
            ("ecv1/headrace/p/evt/alarms", 0),
        ]
        assert {each.payload for each in arrived} == {sent}
        assert (local.received(), local.stats("up")["out"]) == ([], 1)
        cloud.stop()
        local.publish("in/up/x", 2)
    edge.kill()
    cloud.start()
    with Client(cloud.mqtt_port, "#") as remote:
        edge.start()
        wait_until(lambda: remote.receive() == 2)


def test_stream_is_archived_with_its_sources_identity(start_server):
    config = {
        "routes": [route("r", target="stream:archive")],
        "streams": [{"name": "archive", "sink": {"type": "file", "dir": "archive"}}],
    }
    server = start_server(config)
    with Client(server.mqtt_port) as client:
        client.publish("in/r", codec.encode(update(LARGE_INTEGER)))
        assert client.stats("r").items() >= {"streamAppends": 1, "out": 0}.items()
    server.stop()
    rows = duckdb.sql(
        f"SELECT device, signalId, valueLong FROM '{server.data}/archive/**/*.parquet'"
    ).fetchall()
    assert rows == [("pump-1", "flow", LARGE_INTEGER)]


def test_missing_stream_is_counted_and_reported(start_server):
    config = {
        "routes": [route("r", target="stream:archive")],
        "streams": [{"name": "archive", "source": "theirs", "sink": {"type": "file", "dir": "archive"}}],
    }
    with Client(start_server(config).mqtt_port, "ecv1/+/+/evt/#") as client:
        client.publish("in/r", 1, 2)
        [message] = client.received()
        event = decoded(message.payload)["body"]
        assert message.topic.endswith("/evt/warning/stream-unavailable")
        assert (event["context"], "theirs" in event["message"]) == ({"route": "r", "stream": "archive"}, True)
        assert client.stats("r").items() >= {"publishFailures": 2, "deadLetters": 2}.items()


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({}, "pump-1/flow"),
        ({"key": "body.signal.id"}, "flow"),
        ({"publish": {"partitionKey": "tags.site"}}, "weir"),
    ],
)
def test_stream_record_has_its_partition_key_and_receive_time(settings, key):
    rig = RouteRig(route("r", target="stream:archive", **settings))
    reader = rig.consume(rig.declare("archive", queue_type="stream").name)
    rig.send("in/r", update(1))
    rig.turn()
    [entry] = reader.entries
    assert entry.message.properties.headers == {"x-partition-key": key, "x-recv-ms": rig.clock.now_ms()}
