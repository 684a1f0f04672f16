import base64

import pika
import pytest

from headrace.routes.edgecommons.protobuf import codec
from tests.support.amqp import amqp_channel
from tests.support.management import part
from tests.support.routes import Client, update
from tests.support.server import wait_until


@pytest.fixture
def channel(server):
    with amqp_channel(server.amqp_port) as channel:
        yield channel


def values(api, queue, **params):
    return [each["payload"]["value"] for each in api.items(f"/queues/{part(queue)}/messages", **params)]


def test_queue_is_published_to_peeked_purged_and_deleted(api, channel):
    name = "jobs/<b>a.b%"
    channel.queue_declare(name, durable=True, arguments={"x-max-length": 9})
    channel.queue_bind(name, "amq.topic", "work.#")
    api.post("/messages", {"queue": name, "payload": '{"n": 1}', "headers": {"kind": "<i>"}})
    assert api.publish("work/a", "two") == "routed"
    api.publish("work/b", base64.b64encode(b"\xff\x00").decode(), encoding="base64")

    messages = api.items(f"/queues/{part(name)}/messages")
    assert [(each["payload"]["encoding"], each["payload"]["value"]) for each in messages] == [
        ("json", {"n": 1}),
        ("text", "two"),
        ("base64", "/wA="),
    ]
    assert messages[0]["headers"] == {"kind": "<i>"}
    queue = api.get(f"/queues/{part(name)}")
    assert (queue["depth"], queue["arguments"]) == (3, {"x-max-length": 9})
    assert queue["bindings"] == [{"exchange": "amq.topic", "key": "work.#"}]
    assert api.post(f"/queues/{part(name)}/purge") == {"purged": 3}
    assert channel.basic_get(name) == (None, None, None)
    api.delete(f"/queues/{part(name)}")
    assert api.refusal("GET", f"/queues/{part(name)}")[0] == 404


def test_peek_reaches_into_a_backlog_on_disk_and_takes_nothing(api, channel):
    channel.queue_declare("long", durable=True)
    for number in range(60):
        channel.basic_publish("", "long", str(number).ljust(3000))
    assert values(api, "long", limit=50) == list(range(50))
    assert [int(channel.basic_get("long", auto_ack=True)[2]) for _ in range(60)] == list(range(60))


def test_lists_are_searched_sorted_and_paged(api, channel):
    for number in range(12):
        channel.queue_declare(f"Paged-{number:02}")
        for _ in range(number % 4):
            channel.basic_publish("", f"Paged-{number:02}", b"x")
    found = api.get("/queues", search="paged-", sort="-depth", limit=2, offset=2)
    assert (found["total"], [each["name"] for each in found["items"]]) == (12, ["Paged-11", "Paged-02"])


def test_stream_is_read_from_its_end_or_an_offset(api, channel):
    channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    for number in range(30):
        channel.basic_publish("", "log", str(number))
    assert values(api, "log", limit=3) == [27, 28, 29]
    assert values(api, "log", limit=2, offset=5) == [5, 6]
    assert values(api, "log", offset=99) == []
    assert "log" in [each["name"] for each in api.items("/queues", kind="stream")]
    assert api.refusal("POST", "/queues/log/purge")[0] == 409


def test_dead_letters_go_back_to_their_queue_alone(api, channel):
    channel.queue_declare("grave", durable=True)
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}
    for name, arguments in (("worker", dead_letters), ("bystander", None)):
        channel.queue_declare(name, durable=True, arguments=arguments)
        channel.queue_bind(name, "amq.topic", "orders.*")
    channel.basic_publish("", "grave", b"not a dead letter")
    for number in range(3):
        api.publish("orders/new", str(number))
        channel.basic_reject(channel.basic_get("worker")[0].delivery_tag, requeue=False)
    wait_until(lambda: api.get("/queues/grave")["depth"] == 4)

    assert api.post("/queues/grave/redrive", limit=1)["sent"] == 1
    assert api.get("/queues/grave")["deadLetters"] is True
    assert api.post("/queues/grave/redrive") == {
        "sent": 2,
        "left": 1,
        "reason": "a message is not a dead letter",
        "ordinary": 1,
    }
    assert [api.get(f"/queues/{name}")["deadLetters"] for name in ("grave", "worker")] == [False, False]
    taken = [channel.basic_get("worker", auto_ack=True) for _ in range(3)]
    assert [(method.routing_key, body) for method, _, body in taken] == [
        ("orders.new", str(number).encode()) for number in range(3)
    ]
    assert (values(api, "grave"), values(api, "bystander")) == (["not a dead letter"], [0, 1, 2])


def test_dead_letter_stays_while_its_queue_is_full(api, channel):
    channel.queue_declare("overflow")
    arguments = {"x-max-length": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "overflow"}
    channel.queue_declare("small", arguments=arguments)
    for body in ("1", "2"):
        channel.basic_publish("", "small", body)
    assert api.get("/queues/overflow")["deadLetters"] is True
    assert api.post("/queues/overflow/redrive") == {"sent": 0, "left": 1, "reason": "queue 'small' is full"}
    assert (values(api, "overflow"), values(api, "small")) == ([1], [2])


def test_connection_is_listed_and_closed(api, channel):
    [listed] = [each for each in api.items("/connections") if each["protocol"].lower().startswith("amqp")]
    assert listed["details"]["channels"] == 1
    api.delete(f"/connections/{part(listed['id'])}")
    with pytest.raises(pika.exceptions.AMQPError, match="operator"):
        channel.queue_declare("")


def test_session_is_listed_and_ended(server, api):
    with Client(server.mqtt_port, "a/#") as client:
        [session] = [each for each in api.items("/sessions") if "a/#" in each["subscriptions"]]
        client.paho.reconnect = lambda: None
        api.delete(f"/sessions/{part(session['client'])}")
        assert api.publish("a/b", "1") == "unrouted"


def test_topic_tree_starts_with_retained_messages_and_then_counts(api):
    api.publish("plant/pump/state", "on", retain=True)
    api.publish("plant/unseen", "1")
    assert [each["name"] for each in api.items("/topics", parent="plant")] == ["pump"]
    for payload in ("1", "2", "é" * 2000):
        api.publish("plant/pump/<flow>", payload)
    api.publish("/rooted", "3")

    [plant] = api.items("/topics", search="plant")
    assert (plant["topics"], plant["messages"], plant["children"], plant["last"]) == (2, 3, 1, None)
    flow, state = api.items("/topics", parent="plant/pump")
    assert flow["topic"] == "plant/pump/<flow>"
    assert flow["last"]["payload"] == {
        "encoding": "text",
        "value": "é" * 1024,
        "bytes": 4000,
        "truncated": True,
        "raw": None,
    }
    assert state["last"]["payload"]["value"] == "on"
    assert [each["topic"] for each in api.items("/topics", parent="")] == ["/rooted"]


def test_tap_decodes_envelopes_and_ends(server, api):
    tap = f"/taps/{api.post('/taps', {'topic': 'tapped/#'})['id']}"
    with Client(server.mqtt_port) as client:
        client.publish("tapped/a", codec.encode(update(7.5), None))
    first = api.get(tap, wait=10)
    [message] = first["items"]
    assert message["payload"]["encoding"] == "protobuf"
    assert message["payload"]["value"]["body"]["samples"][0]["value"] == 7.5
    assert api.get(tap)["items"] == first["items"]  # an answer that was lost can be asked for again
    assert api.get(tap, after=first["next"])["items"] == []
    api.delete(tap)
    assert api.publish("tapped/a", "1") == "unrouted"


@pytest.mark.parametrize(
    ("method", "path", "body", "params", "status", "cause"),
    [
        ("GET", "/queues", None, {"limit": 0}, 400, "limit"),
        ("GET", "/queues", None, {"limit": "many"}, 400, "limit"),
        ("GET", "/queues", None, {"kind": "pile"}, 400, "kind"),
        ("GET", "/queues", None, {"colour": "red"}, 400, "not a parameter"),
        ("GET", "/queues", None, {"namespace": "nowhere"}, 404, "no namespace"),
        ("GET", "/connections", None, {"sort": "size"}, 400, "none of id"),
        ("POST", "/messages", {"payload": "1"}, {}, 400, "topic or a queue"),
        ("POST", "/messages", {"topic": "a/#"}, {}, 400, "wildcards"),
        ("POST", "/messages", {"topic": "a", "qos": 3}, {}, 400, "qos"),
        ("POST", "/messages", {"topic": "a", "payload": "é", "encoding": "base64"}, {}, 400, "base64"),
        ("POST", "/messages", {"queue": "missing"}, {}, 404, "no queue"),
        ("POST", "/messages", None, {}, 415, "application/json"),
        ("POST", "/taps", {"topic": "a/#/b"}, {}, 400, "last level"),
        ("GET", "/taps/lapsed", None, {}, 404, "30 s"),
        ("DELETE", "/sessions/nobody", None, {}, 404, "no session"),
    ],
)
def test_bad_request_names_its_cause(api, method, path, body, params, status, cause):
    got, detail = api.refusal(method, path, body, **params)
    assert (got, cause in detail) == (status, True), detail
