"""Watching a topic changes nothing for those who publish to it."""

import pika
import pytest

from tests.support.amqp import amqp_channel, amqp_connection, new_queue, send
from tests.support.management import Manager
from tests.support.server import wait_until


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"broker": {"bindingsMax": 50}})


@pytest.fixture
def api(server):
    return Manager(server)


@pytest.fixture
def tapped(api):
    path = f"/taps/{api.post('/taps', {'topic': 'watched/#'})['id']}"
    yield lambda: [each["topic"] for each in api.get(path)["items"]]
    api.delete(path)


@pytest.mark.parametrize(
    ("exchange", "key", "headers"),
    [
        ("amq.topic", "watched.a", None),
        ("amq.topic", "other", {"CC": ["watched.a"]}),
        ("amq.topic", "watched.a", {"x-delay": 1}),
        ("", "amq.topic.reply.watched.a", None),
    ],
)
def test_a_mandatory_publish_is_returned(server, tapped, exchange, key, headers):
    with amqp_channel(server.amqp_port) as channel, pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish(exchange, key, b"x", pika.BasicProperties(headers=headers), mandatory=True)
    assert len(wait_until(tapped)) == 1


def test_an_http_publish_is_unrouted(api, tapped):
    assert api.publish("watched/a", "x") == "unrouted"
    assert tapped() == ["watched/a"]


def test_a_dead_letter_that_only_a_tap_sees_counts_as_dropped(server, api, tapped):
    with amqp_channel(server.amqp_port) as channel:
        arguments = {"dead_letter_exchange": "amq.topic", "dead_letter_routing_key": "watched.dead"}
        send(channel, new_queue(channel, max_length=0, **arguments), b"x")
    assert tapped() == ["watched/dead"]
    assert "dead_letter_unroutable" in str(api.get("/overview"))


def test_a_tap_is_outside_the_limit_on_bindings(server, api):
    with amqp_connection(server.amqp_port) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="bindingsMax"):
            for number in range(51):
                channel.queue_bind(queue, "amq.direct", str(number))
        api.delete(f"/taps/{api.post('/taps', {'topic': 'a'})['id']}")
