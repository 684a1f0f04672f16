"""Command verbs, announcements and reloading, through a real MQTT client."""

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.routes import Client, decoded, envelope, route, update
from tests.support.server import wait_until

SUM = {"aggregate": {"window": "1000d", "fn": ["sum"]}}
CONFIG = {
    "tags": {"site": "weir", "PIN": "1234"},
    "routes": [
        route("a", SUM),
        route("b", SUM),
        route("held"),
        route("lossy", onFull="drop"),
        route("small", onFull="drop", onPause="hold", maxQueue=2),
    ],
}
IDS = [each["id"] for each in CONFIG["routes"]]


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


@pytest.fixture
def client(server):
    with Client(server.mqtt_port, "out/#") as client:
        yield client
        client.command("resume")


@pytest.mark.parametrize("kind", ["structured", "command"])
@pytest.mark.parametrize("scope", [None, "a"])
@pytest.mark.parametrize("verb", ["ping", "status"])
def test_reply_is_the_processors_and_is_correlated(client, verb, scope, kind):
    client.request(verb, route=scope, kind=kind)
    reply = client.reply()
    assert (
        reply["header"].items() >= {"name": verb, "version": "1.0", "correlation_id": f"about-{verb}"}.items()
    )
    assert (reply["identity"].get("instance"), reply["tags"]) == (None, CONFIG["tags"])
    assert reply["body"]["result"].pop("uptimeSecs") >= 0
    assert reply["body"] == {"verb": verb, "ok": True, "result": {"status": "RUNNING"}}


@pytest.mark.parametrize("scope", [None, "a"])
def test_built_in_verbs(client, scope):
    config = client.command("get-configuration", route=scope)["config"]
    assert config["tags"] == {"site": "weir", "PIN": "***"}
    assert [each["id"] for each in config["routes"]] == IDS
    assert client.command("reload-config", route=scope) == {"reloaded": True}
    described = client.command("describe", route=scope)["commands"]
    assert {"verb": "flush", "builtIn": False, "scope": "both"} in described


def test_stats_cover_the_addressed_route_or_all(client):
    assert [each["id"] for each in client.command("get-stats")["routes"]] == IDS
    [stats] = client.command("get-stats", route="b")["routes"]
    assert stats["id"] == "b"
    assert stats.keys() >= {
        "in",
        "out",
        "dropped",
        "streamAppends",
        "publishFailures",
        "queueDepth",
        "paused",
    }


def test_flush_closes_the_addressed_routes_windows_or_all(client):
    for name in "ab":
        client.publish(f"in/{name}", update(1), update(1, signal="level"))
    assert client.command("flush", route="a") == {"flushed": 2}
    client.publish("in/a", update(1))
    assert client.command("flush") == {"flushed": 3}
    assert [message.topic for message in client.received()] == ["out/a"] * 3 + ["out/b"] * 2


@pytest.mark.parametrize(
    ("scope", "body", "chosen"),
    [
        (None, {}, IDS),
        (None, {"route": "b"}, ["b"]),
        (None, {"instance": "b"}, ["b"]),
        (None, {"route": "unknown"}, []),
        ("a", {"route": "b"}, ["a"]),
        ("a", {"instance": "a"}, ["a"]),
    ],
)
def test_pause_and_resume_choose_their_routes(client, scope, body, chosen):
    client.request("pause", body, scope, kind="command")
    assert client.reply()["body"]["result"] == {"paused": chosen}
    assert [each["id"] for each in client.command("get-stats")["routes"] if each["paused"]] == chosen
    assert client.command("resume", body, scope) == {"resumed": chosen}


def test_refusals(client):
    assert client.command("pause", {"instance": "b"}, "a")["code"] == "BAD_ARGS"
    assert client.command("pause", {"route": 5})["code"] == "BAD_ARGS"
    assert client.command("self/destruct")["code"] == "UNKNOWN_VERB"
    assert not any(each["paused"] for each in client.command("get-stats")["routes"])


def test_misnamed_misaddressed_and_unreadable_requests_get_no_reply(client):
    client.request("pause", name="resume")
    client.request("pause", route="unknown")
    client.request("set-config")
    client.publish(f"{client.base}/cmd/pause", b"\xff")
    assert not any(each["paused"] for each in client.command("get-stats")["routes"])


def test_request_without_reply_to_still_acts_and_no_reply_goes_to_a_reserved_class(client):
    client.subscribe("ecv1/+/+/state")
    client.publish(f"{client.base}/a/cmd/pause", envelope("pause", {}))
    client.publish(f"{client.base}/cmd/ping", envelope("ping", {}, reply_to="ecv1/d/c/state"))
    assert client.stats("a")["paused"]
    assert client.received() == []


def test_plain_request_is_answered_on_its_response_topic(client):
    properties = Properties(PacketTypes.PUBLISH)
    properties.ResponseTopic, properties.CorrelationData = "out/answer", b"7"
    client.publish(f"{client.base}/b/cmd/pause", b"", properties=properties)
    answer = client.message()
    assert decoded(answer.payload) == {"ok": True, "result": {"paused": ["b"]}}
    assert answer.properties.CorrelationData == b"7"


def test_pause_holds_messages_unless_the_route_drops(client):
    client.command("pause")
    client.publish("in/held", 1, 2)
    client.publish("in/lossy", 3)
    assert (client.results(), client.stats("held")["queueDepth"]) == ([], 2)
    client.command("resume")
    client.publish("in/lossy", 4)
    assert client.results() == [1, 2, 4]
    assert client.stats("lossy").items() >= {"in": 1, "dropped": 0, "skipped": 1}.items()


def test_full_queue_drops_the_arriving_message_and_says_so_once(client):
    client.subscribe("ecv1/+/+/evt/warning/queue-overflow")
    client.command("pause", route="small")
    client.publish("in/small", 1, 2, 3, 4)
    [event] = client.results()
    assert event["body"].pop("timestamp")
    assert event["body"] == {"severity": "warning", "type": "queue-overflow", "context": {"route": "small"}}
    client.command("resume")
    assert client.results() == [1, 2]
    assert client.stats("small").items() >= {"in": 2, "out": 2, "dropped": 2}.items()


def test_nothing_is_announced_by_default(client):
    client.subscribe("ecv1/+/+/state", "ecv1/+/+/cfg", "ecv1/+/+/metric/#")
    client.command("reload-config")
    client.publish("ecv1/headrace/_bcast/cmd/republish-state", envelope("republish-state", {}))
    assert client.received() == []


def test_state_cfg_and_metrics(start_server):
    own = {"includeRoot": True, "heartbeat": {"enabled": True, "intervalSecs": 3600}}
    config = {
        "hierarchy": ["site", "device"],
        "identity": {"site": "weir"},
        "processor": own,
        "routes": [route("r")],
    }
    server = start_server(config)
    with Client(
        server.mqtt_port, "ecv1/weir/+/+/state", "ecv1/weir/+/+/cfg", device="weir/headrace"
    ) as client:
        for verb in ("republish-state", "republish-cfg") * 2:
            client.publish(f"ecv1/weir/headrace/_bcast/cmd/{verb}", envelope(verb, {}))
        state, cfg = client.results()
        assert (state["header"]["name"], state["body"]["status"]) == ("state", "RUNNING")
        assert (cfg["header"]["name"], cfg["body"]["config"]["identity"]) == ("cfg", {"site": "weir"})

        own |= {"metrics": {"target": "messaging", "intervalSecs": 0.05}}
        own["heartbeat"]["intervalSecs"] = 0.05
        client.subscribe(f"{client.base}/metric/#")
        client.publish("in/r", 1, 2, 3)
        assert server.reload(config)
        seen = {}
        while len(seen.get("metric/pipeline", [])) < 2 or len(seen.get("state", [])) < 2:
            message = client.message()
            seen.setdefault(message.topic.removeprefix(client.base + "/"), []).append(
                decoded(message.payload)["body"]
            )
        assert seen["cfg"][0]["config"]["processor"] == own
        assert [(each["messagesIn"], each["messagesOut"]) for each in seen["metric/pipeline"][:2]] == [
            (3, 3),
            (0, 0),
        ]
        declared = seen["metric/pipeline"][0]["_aws"]["CloudWatchMetrics"][0]["Metrics"]
        assert {"Name": "publishFailures", "Unit": "Count", "StorageResolution": 60} in declared
        assert seen["metric/sys"][0]["cpu_usage"] >= 0

        server.stop()
        assert wait_until(lambda: client.receive()["body"] == {"status": "STOPPED"})


def test_reload_crash_and_stop_lose_nothing(start_server):
    server = start_server({"routes": [route("kept", SUM), route("gone", SUM)]})
    with Client(server.mqtt_port, "out/#") as client:
        client.publish("in/kept", 1)
        client.publish("in/gone", 2)
        server.write_config({"routes": [route("kept", {"aggregate": {"window": "soon", "fn": ["sum"]}})]})
        refusal = client.command("reload-config")
        assert refusal["code"] == "RELOAD_FAILED"
        assert "routes[0].pipeline[0].aggregate" in refusal["message"]
        assert not server.reload({"routes": [route("kept", target="stream:none")]})
        assert server.reload({"routes": [route("new"), route("kept", SUM)]})
        assert client.receive()["agg"] == {"sum": 2}
        client.publish("in/new", 4)
        client.publish("in/kept", 8)
        assert client.results() == [4]
    server.crash_and_restart()
    with Client(server.mqtt_port, "out/#") as client:
        client.publish("in/kept", 16)
    server.stop()
    with Client(server.start().mqtt_port, "out/#") as client:
        client.command("flush")
        assert client.receive()["agg"] == {"sum": 25}
