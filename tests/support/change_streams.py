"""Reads a change stream over AMQP, as pairs of an offset and the event's data."""

import json
from contextlib import contextmanager

import pika


@contextmanager
def stream_reader(server, stream, start, namespace="/"):
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", server.amqp_port, namespace)) as link:
        channel = link.channel()
        channel.basic_qos(prefetch_count=5000)
        messages = channel.consume(stream, arguments={"x-stream-offset": start}, inactivity_timeout=60)

        def take(count):
            taken = [next(messages) for _ in range(count)]
            return [(each.headers["x-stream-offset"], json.loads(body)["data"]) for _, each, body in taken]

        yield take
