"""What every stored sample holds. `write_samples.py` writes those of today's format."""

from pathlib import Path

import httpx
import pika

from headrace.wires.mqtt.codes import NEVER_EXPIRES
from headrace.wires.mqtt.packets import Subscribe, TopicFilter
from tests.support.amqp import amqp_channel, new_queue, send
from tests.support.endpoint import register, subscribe
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until

FOLDER = Path(__file__).parent / "stores"
LOGIN = ("keeper", "sample password")
CONFIG = {
    "device": "sample",
    "flushOnStop": False,
    "routes": [
        {"id": "live", "subscribe": ["pump"], "target": "twin", "twin": {"type": "Pump", "id": "urn:pump"}},
        {
            "id": "threes",
            "subscribe": ["pump"],
            "pipeline": [{"aggregate": {"window": 3, "value": "flow", "fn": ["sum"]}}],
            "target": "local",
            "publish": {"topic": "sums"},
        },
    ],
}


def channel_to(server):
    return amqp_channel(server.amqp_port, credentials=pika.PlainCredentials(*LOGIN))


def twins_of(server):
    return httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", auth=LOGIN, timeout=30)


def session_on(server):
    return PlainMqtt(server.mqtt_port, *LOGIN, "lasting", clean_start=False, session_expiry_s=NEVER_EXPIRES)


def fill(server):
    user = {"name": LOGIN[0], "password": LOGIN[1], "roles": ["admin"]}
    httpx.post(f"{server.url}/api/v1/users", json=user).raise_for_status()
    with channel_to(server) as channel:
        channel.exchange_declare("orders", "fanout", durable=True)
        channel.queue_bind(new_queue(channel, "jobs", max_priority=5), "orders")
        send(channel, "jobs", b"plain")
        send(channel, "jobs", b"urgent", priority=4, headers={"site": "weir"})
        send(channel, new_queue(channel, "log", queue_type="stream"), b"one", b"two")
    with session_on(server) as session:
        session.send(Subscribe(1, [TopicFilter("inbox", 1)], {}))
        session.next()
    with PlainMqtt(server.mqtt_port, *LOGIN) as device, twins_of(server) as twins:
        device.publish("inbox", b"while you were out")
        device.publish("state", b"running", retain=True)
        for flow in (1, 2):
            device.publish("pump", b'{"flow": %d}' % flow)
            wait_until(
                lambda flow=flow: twins.get("/entities/urn:pump").json().get("flow", {}).get("value") == flow
            )
        twins.post(
            "/entities", json={"id": "urn:valve", "type": "Valve", "name": "Écluse"}
        ).raise_for_status()
        twins.post("/entities/urn:valve/attrs", json={"opening": 10}).raise_for_status()
        for opening in (20, 30):
            twins.patch("/entities/urn:valve/attrs", json={"opening": opening}).raise_for_status()
        subscribe(twins, "http://127.0.0.1:9", id="urn:subscription", isActive=False)
        register(twins, "http://127.0.0.1:9", entity={"id": "urn:far"}, id="urn:source")
