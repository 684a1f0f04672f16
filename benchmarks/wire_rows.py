"""The broker's wires against Mosquitto, NATS and RabbitMQ."""

from functools import partial

import servers
from measuring import Row, wireload

# Which setting is the faster depends on the work.
MOSQUITTO = {"Mosquitto": partial(servers.mosquitto, nodelay=False), "with nodelay": servers.mosquitto}
MQTT_PEERS = MOSQUITTO | {"NATS": servers.nats}
RABBITMQ = {"RabbitMQ": servers.rabbitmq, "with version 2 queues": partial(servers.rabbitmq, queue_version=2)}


def relaying(start, wire, options):
    def measure(seconds):
        with start() as server:
            if start in RABBITMQ.values():
                wireload(server, wire, options, 1)  # its first second is spent loading code
            return wireload(server, wire, options, seconds)["per_second"]

    return measure


def row(title, wire, options, peers, target):
    starts = {"Headrace": servers.headrace, **peers}
    return Row(title, {name: relaying(start, wire, options) for name, start in starts.items()}, target)


ROWS = {
    "pipelined": row("MQTT pipelined", "mqtt", "", MQTT_PEERS, 1.5),
    "new-topics": row("MQTT pipelined, every topic new", "mqtt", "topics=2000000000", MQTT_PEERS, None),
    "fan-out": row("MQTT fan-out to 50", "mqtt", "subs=50 window=200", MQTT_PEERS, 3),
    "fleet": row("MQTT fleet of 1,000", "mqtt", "pubs=1000 burst=1", MQTT_PEERS, 1.2),
    "fleet-qos1": row("MQTT fleet of 200, QoS 1", "mqtt", "pubs=200 burst=1 qos=1 window=200", MQTT_PEERS, 1),
    "pipelined-qos1": row("MQTT pipelined, QoS 1", "mqtt", "pubs=20 qos=1 window=320", MQTT_PEERS, 3),
    "round-trip": row("MQTT, one message at a time", "mqtt", "window=1 burst=1", MQTT_PEERS, 0.8),
    "amqp": row("AMQP persistent, confirmed, acknowledged", "amqp", "qos=1", RABBITMQ, 2),
    "stomp": row("STOMP persistent, with receipts and acks", "stomp", "qos=1", RABBITMQ, 2),
}
