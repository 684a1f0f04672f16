"""Feeding a server's sinks with an outside client, and reading back what they wrote."""

import json

import duckdb
import fastavro
import paho.mqtt.publish
import pika

from tests.support.server import wait_until

EXACT = 2882429806056571124  # no double holds it
TOPIC = "ecv1/pump-1/opcua/kep1/data/flow"


def config(sink, pipeline=(), **stream):
    """Everything published under ecv1/ goes to one stream."""
    route = {"id": "all", "subscribe": ["ecv1/+/+/+/data/#"], "pipeline": pipeline, "target": "stream:out"}
    stream = {"name": "out", "sink": sink, "batch": {"maxLatencyMs": 0}, **stream}
    return {"routes": [route], "streams": [stream]}


def update(*values, signal="flow", **sample):
    hier = [{"level": "device", "value": "pump-1"}]
    return {
        "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "timestamp_ms": 1, "uuid": "u-1"},
        "identity": {"hier": hier, "path": "pump-1", "component": "opcua", "instance": "kep1"},
        "tags": {"site": "north"},
        "body": {
            "device": {"adapter": "opcua", "instance": "kep1"},
            "signal": {"id": signal, "name": "Flow"},
            "samples": [
                {"value": value, "quality": "GOOD", "sourceTs": "2024-03-14T08:00:00Z", **sample}
                for value in values
            ],
        },
    }


def as_bytes(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload).encode()


def publish(server, *payloads):
    """Returns once all are confirmed."""
    messages = [(TOPIC, as_bytes(payload), 1, False) for payload in payloads]
    paho.mqtt.publish.multiple(messages, "127.0.0.1", server.mqtt_port)


def amqp(server):
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port))


def append(server, stream, *payloads):
    """Publish straight into a client's stream, which is made if need be."""
    with amqp(server) as connection:
        channel = connection.channel()
        channel.queue_declare(stream, durable=True, arguments={"x-queue-type": "stream"})
        channel.confirm_delivery()
        for payload in payloads:
            channel.basic_publish("", stream, as_bytes(payload))


def dead_letters(server, count, sink="out"):
    """Waits for `count` of them, and takes all there are, as (reason, payload)."""
    found = []

    def enough():
        try:
            with amqp(server) as connection:
                channel = connection.channel()
                while (got := channel.basic_get(f"headrace.sink.{sink}.dead-letter", auto_ack=True))[0]:
                    found.append((got[1].headers["x-reason"], got[2]))
        except pika.exceptions.ChannelClosedByBroker:
            return False
        return len(found) >= count

    wait_until(enough, what=f"{count} dead letters")
    return found


def files(folder, pattern="part-*"):
    """The finished files, in the order of their making."""
    found = [path for path in folder.rglob(pattern) if path.suffix in (".parquet", ".avro")]
    return sorted(found, key=lambda path: int(path.stem.removesuffix("_unmapped").split("-")[2]))


def read(path):
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return list(fastavro.reader(file))
    with duckdb.connect(config={"threads": 1}) as database:
        result = database.execute("SELECT * FROM read_parquet(?, hive_partitioning = false)", [str(path)])
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def rows(folder, pattern="part-*"):
    return [row for path in files(folder, pattern) for row in read(path)]


def longs(folder):
    return [row["valueLong"] for row in rows(folder)]
