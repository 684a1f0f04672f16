"""pika for a real server."""

import secrets
from contextlib import contextmanager, suppress

import pika


@contextmanager
def amqp_connection(port, **parameters):
    connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, **parameters))
    try:
        yield connection
    finally:
        with suppress(pika.exceptions.AMQPError):  # the test may have ended it, or the server
            connection.close()


@contextmanager
def amqp_channel(port, **parameters):
    """A channel whose publishes wait for their confirms."""
    with amqp_connection(port, **parameters) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def x_arguments(**arguments):
    """`max_length=3` stands for `x-max-length`."""
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


def new_queue(channel, name=None, **arguments):
    name = name or f"q-{secrets.token_hex(4)}"
    channel.queue_declare(name, durable=True, arguments=x_arguments(**arguments))
    return name


def send(channel, queue, *bodies, exchange="", **properties):
    for body in bodies:
        channel.basic_publish(exchange, queue, body, pika.BasicProperties(**properties))


def receive(channel, queue, count=1, *, ack=True, **arguments):
    """Waits for `count` deliveries, each a method, properties and a body. Any further ones are requeued."""
    deliveries = []
    for delivery in channel.consume(queue, arguments=x_arguments(**arguments), inactivity_timeout=20):
        assert delivery[0] is not None, f"{queue} gave only {len(deliveries)} of {count} messages"
        deliveries.append(delivery)
        if ack:
            channel.basic_ack(delivery[0].delivery_tag)
        if len(deliveries) == count:
            break
    channel.cancel()
    return deliveries


def drain(channel, queue):
    """The bodies that wait now."""
    bodies = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        bodies.append(body)
    return bodies


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count
