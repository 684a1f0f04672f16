"""A message crosses from each wire to each wire with its body, its properties and its topic."""

import json
import secrets
from contextlib import contextmanager

import paho.mqtt.client as paho
import pytest

from tests.support.amqp import amqp_channel, drain, new_queue, receive, send
from tests.support.mqtt import mqtt_properties, paho_client
from tests.support.stomp import stomp_client

TOPIC, KEY = "spBv1.0/Süd/{}", "spBv1/0.Süd.{}"
BODY = bytes(range(256)) * 600
NOTE = "a:b\nc é"


@contextmanager
def mqtt(server, name):
    def publish():
        user = [("note", NOTE), ("amqp-message-id", "m1"), ("type", "reading")]
        properties = mqtt_properties(ContentType="a/b", CorrelationData=b"c1", UserProperty=user)
        client.say(TOPIC.format(name), BODY, properties=properties)

    def arrival():
        message = client.next()
        found, user = message.properties, dict(message.properties.UserProperty)
        assert (message.topic, message.qos) == (TOPIC.format(name), 1)
        named = user["note"], user["amqp-message-id"], user["type"]
        return message.payload, found.ContentType, found.CorrelationData.decode(), *named

    with paho_client(server.mqtt_port, protocol=paho.MQTTv5) as client:
        client.listen(f"spBv1.0/+/{name}")
        yield publish, arrival


@contextmanager
def amqp(server, name):
    def publish():
        named = {"content_type": "a/b", "correlation_id": "c1", "message_id": "m1", "type": "reading"}
        send(
            channel,
            KEY.format(name),
            BODY,
            exchange="amq.topic",
            delivery_mode=2,
            headers={"note": NOTE},
            **named,
        )

    def arrival():
        [(method, found, body)] = receive(channel, queue)
        assert (method.routing_key, found.delivery_mode) == (KEY.format(name), 2)
        return (
            body,
            found.content_type,
            found.correlation_id,
            found.headers["note"],
            found.message_id,
            found.type,
        )

    with amqp_channel(server.amqp_port) as channel:
        queue = new_queue(channel)
        channel.queue_bind(queue, "amq.topic", f"spBv1/0.*.{name}")
        yield publish, arrival


@contextmanager
def stomp(server, name):
    def publish():
        named = {"content_type": "a/b", "correlation_id": "c1", "amqp_message_id": "m1", "type": "reading"}
        client.send("/topic/" + KEY.format(name), BODY, persistent="true", note=NOTE, **named)

    def arrival():
        frame = client.next()
        found = frame.headers
        assert (found["destination"], found["persistent"]) == ("/topic/" + KEY.format(name), "true")
        names = ("content-type", "correlation-id", "note", "amqp-message-id", "type")
        return frame.body, *(found[each] for each in names)

    with stomp_client(server.stomp_port) as client:
        client.listen(f"/topic/spBv1/0.*.{name}")
        yield publish, arrival


@pytest.fixture
def name():
    return secrets.token_hex(4)


@pytest.fixture
def channel(server):
    with amqp_channel(server.amqp_port) as channel:
        yield channel


@pytest.fixture
def device(server):
    with paho_client(server.mqtt_port, protocol=paho.MQTTv5) as client:
        yield client


@pytest.fixture
def browser(server):
    with stomp_client(server.stomp_port) as client:
        yield client


@pytest.mark.parametrize("receiver", [mqtt, amqp, stomp])
@pytest.mark.parametrize("sender", [mqtt, amqp, stomp])
def test_each_wire_reaches_each_wire(server, name, sender, receiver):
    with sender(server, name) as (publish, _), receiver(server, name) as (_, arrival):
        publish()
        assert arrival() == (BODY, "a/b", "c1", NOTE, "m1", "reading")


def test_one_producer_mark_serves_all_wires(channel, device, browser, name):
    channel.queue_bind(new_queue(channel, name), "amq.topic", name)

    def by_amqp(number):
        send(channel, name, f"amqp {number}", headers={"x-producer-id": name, "x-producer-seq": number})

    def by_mqtt(number):
        user = [("producer-id", name), ("producer-seq", str(number))]
        device.say(name, f"mqtt {number}", properties=mqtt_properties(UserProperty=user))

    def by_stomp(number):
        browser.send(name, f"stomp {number}", x_producer_id=name, x_producer_seq=number)

    for number, first in enumerate((by_amqp, by_mqtt, by_stomp)):
        for publish in (first, by_amqp, by_mqtt, by_stomp):
            publish(number)
    assert drain(channel, name) == [b"amqp 0", b"mqtt 1", b"stomp 2"]


def test_one_queue_is_shared_by_consumers_of_all_wires(channel, device, browser, name):
    got = []
    channel.basic_consume(new_queue(channel, name), lambda *each: got.append(each[3]))
    device.listen(f"$queue/{name}")
    browser.listen(f"/queue/{name}")
    send(channel, name, *"abc")
    channel.connection.process_data_events()
    assert [*got, device.next().payload, browser.next().body] == [b"a", b"b", b"c"]


def test_unchanged_rpc_server_answers_an_mqtt_request(channel, device, name):
    channel.queue_bind(new_queue(channel, name), "amq.topic", name)
    device.listen(f"answers/v1.0/{name}")
    device.say(
        name, "?", properties=mqtt_properties(ResponseTopic=f"answers/v1.0/{name}", CorrelationData=b"7")
    )
    [(_, request, _)] = receive(channel, name)
    send(channel, request.reply_to, "!", correlation_id=request.correlation_id)
    answer = device.next()
    assert (answer.payload, answer.properties.CorrelationData) == (b"!", b"7")


def test_mqtt_device_answers_an_amqp_request(channel, device, name):
    device.listen(name)
    send(channel, name, "?", exchange="amq.topic", reply_to=new_queue(channel, f"answers.{name}"))
    device.say(device.next().properties.ResponseTopic, "!")
    assert drain(channel, f"answers.{name}") == [b"!"]


def test_typed_headers_become_text(channel, device, browser, name):
    device.listen(name)
    browser.listen(f"/topic/{name}")
    send(channel, name, "x", exchange="amq.topic", headers={"n": 7, "on": True, "table": {"a": [1]}})
    for texts in (dict(device.next().properties.UserProperty), browser.next().headers):
        assert (texts["n"], texts["on"], json.loads(texts["table"])) == ("7", "true", {"a": [1]})


def test_addresses_that_the_other_wire_cannot_spell(channel, device, name):
    device.listen(f"{name}/#")
    channel.queue_bind(new_queue(channel, name), "amq.topic", f"{name}.long.*")
    send(channel, f"{name}.a+b", "x", exchange="amq.topic")
    message = device.next()
    assert (message.topic, message.properties.UserProperty) == (
        f"{name}/a%2Bb",
        [("x-routing-key", f"{name}.a+b")],
    )
    topic = f"{name}/long/" + "é" * 200
    device.say(topic, "x")
    [(method, properties, _)] = receive(channel, name)
    assert (method.routing_key, properties.headers) == (f"{name}.long." + "é" * 120, {"x-mqtt-topic": topic})


def test_amqp_sets_a_retained_message_and_hears_a_will(server, channel, name):
    send(channel, name, "kept", exchange="amq.topic", headers={"x-retain": True})
    channel.queue_bind(new_queue(channel, name), "amq.topic", f"{name}.gone")
    with paho_client(
        server.mqtt_port, prepare=lambda client: client.will_set(f"{name}/gone", "bye", 1)
    ) as client:
        client.listen(name)
        message = client.next()
        assert (message.payload, message.retain) == (b"kept", True)
        client.socket().shutdown(2)
        assert receive(channel, name)[0][2] == b"bye"


def test_each_listener_has_its_own_default_namespace(start_server):
    server = start_server({"mqtt": {"namespace": "plant"}}, env={"HEADRACE_STOMP_NAMESPACE": "plant"})
    with (
        amqp_channel(server.amqp_port) as default,
        amqp_channel(server.amqp_port, virtual_host="plant") as plant,
        paho_client(server.mqtt_port) as device,
        stomp_client(server.stomp_port) as browser,
    ):
        for channel in (default, plant):
            channel.queue_bind(new_queue(channel, "all"), "amq.topic", "#")
        device.say("t", "mqtt")
        browser.send("/topic/t", "stomp")
        assert (drain(default, "all"), drain(plant, "all")) == ([], [b"mqtt", b"stomp"])
