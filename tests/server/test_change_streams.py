"""The twins' changes, as each wire's own client reads them."""

import json
import queue
from contextlib import contextmanager
from itertools import islice

import httpx
import paho.mqtt.client as paho
import pika
import pytest
import stomp
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.mqtt import paho_client
from tests.support.tenant import NULL, PUMP, Tenant, done, prop

OPERATIONS = ["createEntity", "updateEntity", "appendAttrs", "deleteEntity"]


def client_of(server):
    return httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", trust_env=False, timeout=60)


def live_a_life(ngsi, entity_id=PUMP):
    done(ngsi.post("/entities", json={"id": entity_id, "type": "Pump", "flow": 1, "name": "a"}), 201)
    done(ngsi.patch(f"/entities/{entity_id}/attrs", json={"flow": prop(2)}))
    done(ngsi.post(f"/entities/{entity_id}/attrs", json={"level": prop(3)}))
    done(ngsi.delete(f"/entities/{entity_id}"))


@contextmanager
def amqp_channel(server, namespace="/"):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port, namespace)) as link:
        yield link.channel()


@contextmanager
def over_amqp(server, stream, start="first", namespace="/"):
    """Each reader gives a function that waits for the next offset and event."""
    with amqp_channel(server, namespace) as channel:
        channel.basic_qos(prefetch_count=1000)
        messages = channel.consume(stream, arguments={"x-stream-offset": start}, inactivity_timeout=20)

        def receive():
            method, properties, body = next(messages)
            assert method, "nothing came"
            return properties.headers["x-stream-offset"], json.loads(body)

        yield receive


@contextmanager
def over_mqtt(server, stream, start="first", topics="#"):
    with paho_client(server.mqtt_port, protocol=paho.MQTTv5) as client:
        properties = Properties(PacketTypes.SUBSCRIBE)
        properties.UserProperty = ("x-stream-offset", str(start))
        client.subscribe(f"$stream/{stream}/{topics}", 1, properties=properties)

        def receive():
            message = client.next()
            return int(dict(message.properties.UserProperty)["x-stream-offset"]), json.loads(message.payload)

        yield receive


@contextmanager
def over_stomp(server, stream, start="first"):
    frames, listener = queue.Queue(), stomp.ConnectionListener()
    listener.on_message = listener.on_error = frames.put
    connection = stomp.Connection12([("127.0.0.1", server.stomp_port)], vhost="/")
    connection.set_listener("", listener)
    connection.connect(wait=True)
    headers = {
        "x-stream-offset": start if isinstance(start, str) else f"offset={start}",
        "prefetch-count": 99,
    }
    connection.subscribe(f"/amq/queue/{stream}", "s", "client", headers)

    def receive():
        frame = frames.get(timeout=20)
        assert frame.cmd == "MESSAGE", frame.headers
        return int(frame.headers["x-stream-offset"]), json.loads(frame.body)

    try:
        yield receive
    finally:
        connection.disconnect()


def events(receive, count):
    return [event for _, event in islice(iter(receive, None), count)]


@pytest.fixture(scope="module")
def lived(server):
    with client_of(server) as ngsi:
        live_a_life(ngsi)
        yield ngsi


@pytest.mark.parametrize("reader", [over_amqp, over_mqtt, over_stomp])
def test_each_wire_replays_resumes_and_follows(server, lived, reader):
    with reader(server, "Entities") as receive:
        replayed = [receive() for _ in OPERATIONS]
    assert [event["operation"] for _, event in replayed] == OPERATIONS
    assert replayed[1][1]["data"] == {"id": PUMP, "type": "Pump", "flow": prop(2)}, "only what changed"
    assert replayed[3][1]["data"]["level"] == prop(NULL, deletedAt=replayed[3][1]["at"])
    with reader(server, "Entities", replayed[2][0]) as receive:
        assert [receive(), receive()] == replayed[2:]
        later = f"urn:x:{reader.__name__}"
        live_a_life(lived, later)
        assert next(event for _, event in iter(receive, None) if event["id"] == later)["data"][
            "name"
        ] == prop("a")


def test_each_stream_shows_its_own_kind_of_change(server):
    with Tenant(server.url) as ngsi:
        live_a_life(ngsi)
        live_a_life(ngsi, "urn:x:second")
        for stream, operation in zip(("Create", "Update", "Append", "Delete"), OPERATIONS, strict=True):
            with over_amqp(server, f"Entity_{stream}", namespace=ngsi.name) as receive:
                shown = [(event["operation"], event["id"]) for event in events(receive, 2)]
                assert shown == [(operation, PUMP), (operation, "urn:x:second")]
        done(
            ngsi.post("/temporal/entities", json={"id": "urn:x:past", "type": "Pump", "flow": [prop(0)]}), 201
        )
        done(ngsi.delete("/temporal/entities/urn:x:past"))
        ngsi.create("urn:x:last")
        with over_amqp(server, "TEMPORALENTITY", namespace=ngsi.name) as receive:
            recorded = events(receive, 16)
        assert [event["operation"] for event in recorded] == [
            *["createEntity", *OPERATIONS, "deleteEntity", "deleteEntity"] * 2,
            "upsertTemporal",
            "deleteTemporal",
        ]
        assert [event["data"] for event in recorded[:3]] == [
            {"id": PUMP, "type": "Pump", name: [prop(value)]}
            for name, value in (("flow", 1), ("name", "a"), ("flow", 2))
        ]
        with over_amqp(server, "Entities", namespace=ngsi.name) as receive:
            assert events(receive, 9)[-1]["id"] == "urn:x:last"


def test_other_resources_have_streams_too(server):
    endpoint = f"{server.url}/absent"
    watch = {
        "type": "Subscription",
        "entities": [{"type": "T"}],
        "notification": {"endpoint": {"uri": endpoint}},
    }
    source = {
        "type": "ContextSourceRegistration",
        "endpoint": endpoint,
        "information": [{"entities": [{"type": "U"}]}],
    }
    resources = {
        "Subscription": ("/subscriptions", watch),
        "CSourceSub": ("/csourceSubscriptions", watch),
        "CSource": ("/csourceRegistrations", source),
        "AtContext": ("/jsonldContexts", {"@context": {"flow": "urn:x:flow"}}),
    }
    with Tenant(server.url) as ngsi:
        for stream, (path, body) in resources.items():
            resource_id = done(ngsi.post(path, json=body), 201).headers["Location"].rpartition("/")[2]
            done(ngsi.delete(f"{path}/{resource_id}"))
            with over_amqp(server, stream, namespace=ngsi.name) as receive:
                made, deleted = events(receive, 2)
            assert made["id"] == deleted["id"]
            assert made["id"].endswith(resource_id)
            assert made["data"]
            assert deleted["operation"].startswith("delete")


def test_a_topic_filter_selects_by_type_and_an_id_is_one_level(server, lived):
    done(lived.post("/entities", json={"id": "urn:x:hall", "type": "Hall"}), 201)
    done(lived.post("/entities", json={"id": "urn:x:a/b+c.d#e", "type": "Tank"}), 201)
    with over_mqtt(server, "Entities", topics="Entities/Tank/+") as receive:
        assert receive()[1]["id"] == "urn:x:a/b+c.d#e"


def test_a_client_can_neither_write_nor_delete_a_change_stream(server, lived):
    with amqp_channel(server) as channel:
        channel.confirm_delivery()
        with pytest.raises(pika.exceptions.AMQPError):
            channel.basic_publish("", "Entities", b"{}", mandatory=True)
    with amqp_channel(server) as channel, pytest.raises(pika.exceptions.ChannelClosedByBroker):
        channel.queue_delete("Entities")


def test_readings_are_shown_and_offsets_hold_through_a_crash(start_server):
    route = {"id": "live", "subscribe": ["pumps/+"], "target": "twin"}
    server = start_server(
        {"routes": [route | {"twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:{topic[1]}"}}]}
    )
    with paho_client(server.mqtt_port) as device:
        for number in range(3):
            device.say("pumps/1", json.dumps({"flow": number}))

    def flows():
        with over_amqp(server, "TEMPORALENTITY") as receive:
            return [
                (offset, event["data"]["flow"][0]["value"]) for offset, event in (receive() for _ in "abc")
            ]

    before = flows()
    assert [value for _, value in before] == [0, 1, 2]
    server.crash_and_restart()
    assert flows() == before
    with client_of(server) as ngsi, over_amqp(server, "Entities", before[-1][0] + 1) as receive:
        done(ngsi.delete(f"/entities/{PUMP}"))
        assert receive()[1]["operation"] == "deleteEntity"


def test_a_reader_resumes_among_the_instances_of_one_write_and_after_a_crash(start_server):
    server, count = start_server({}), 600  # more than one read holds
    flows = [prop(number, datasetId=f"urn:x:{number}") for number in range(count // 3)]
    attributes = dict.fromkeys("abc", flows)
    with client_of(server) as ngsi:
        done(ngsi.post("/entities", json={"id": PUMP, "type": "Pump", **attributes}), 201)
        done(ngsi.post(f"/entities/{PUMP}/attrs", json={"level": prop(3)}))
    with over_amqp(server, "TEMPORALENTITY") as receive:
        whole = [receive() for _ in range(count + 1)]
    assert [event["data"] for _, event in whole[:count]] == [
        {"id": PUMP, "type": "Pump", name: [flow]} for name in attributes for flow in flows
    ]
    server.crash_and_restart()
    for reader in (over_amqp, over_mqtt, over_stomp):
        for seen in (1, 255, count - 1):
            with reader(server, "TEMPORALENTITY", whole[seen - 1][0] + 1) as receive:
                assert [receive(), receive()] == whole[seen : seen + 2]
    with over_amqp(server, "Entities") as receive:
        created, appended = receive(), receive()
    assert created[1]["data"] == {"id": PUMP, "type": "Pump", **attributes}
    with over_amqp(server, "Entities", created[0] + 1) as receive:
        assert receive() == appended
    with client_of(server) as ngsi:
        history = ngsi.get(f"/temporal/entities/{PUMP}").json()
    assert sum(len(history[name]) for name in attributes) == count
