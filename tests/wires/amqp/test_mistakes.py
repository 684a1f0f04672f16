"""Each mistake gets AMQP's own code, a text that names its cause, and closes no more than it must."""

import re

import pika
import pytest

from tests.support.amqp import amqp_channel, amqp_connection, new_queue, send


@pytest.fixture(scope="module")
def server(start_module_server):
    server = start_module_server({"broker": {"messageBytesMax": 1000}})
    with amqp_channel(server.amqp_port) as owner:
        owner.queue_declare("private", exclusive=True)
        owner.exchange_declare("inner", "direct", internal=True)
        owner.queue_bind(new_queue(owner, "full"), "inner", "k")
        send(owner, "full", *"abc")
        new_queue(owner, "stream", queue_type="stream")
        owner.basic_consume(new_queue(owner, "busy"), print, exclusive=True)
        yield server


def declaring(**arguments):
    return lambda channel: new_queue(channel, **arguments)


def sending(body="x", **properties):
    return lambda channel: send(channel, "full", body, **properties)


def outstaying_a_deadline(channel):
    channel.basic_consume("full", lambda *_: None, arguments={"x-consumer-timeout": 1})
    while channel.is_open:
        channel.queue_declare("full", passive=True)


CHANNEL_MISTAKES = [
    ("404 NOT_FOUND - no queue 'none' in vhost '/'", lambda c: c.queue_declare("none", passive=True)),
    ("404 NOT_FOUND - no queue 'none'", lambda c: c.basic_consume("none", print)),
    ("404 NOT_FOUND - no exchange 'none'", lambda c: c.queue_bind("full", "none")),
    ("404 NOT_FOUND - no exchange 'none'", sending(exchange="none")),
    ("403 ACCESS_REFUSED - queue name 'amq.mine'", lambda c: c.queue_declare("amq.mine")),
    ("403 ACCESS_REFUSED - exchange name 'amq.mine'", lambda c: c.exchange_declare("amq.mine")),
    ("403 .*'amq.topic'.* built in", lambda c: c.exchange_delete("amq.topic")),
    ("403 .*default exchange", lambda c: c.queue_bind("full", "")),
    ("403 .*internal exchange 'inner'", sending(exchange="inner")),
    ("403 .*'busy' is in exclusive use", lambda c: c.basic_consume("busy", print)),
    ("405 RESOURCE_LOCKED - .*'private'", lambda c: c.basic_get("private")),
    ("406 PRECONDITION_FAILED - inequivalent .*'durable'", lambda c: c.queue_declare("full")),
    ("406 .*'x-max-length': received 1 but current is none", declaring(name="full", max_length=1)),
    ("406 .*inequivalent arg 'type'", lambda c: c.exchange_declare("inner", "topic", internal=True)),
    ("406 .*'x-message-ttl'.* got -1", declaring(message_ttl=-1)),
    ("406 .*'x-message-ttl'.* got '5'", declaring(message_ttl="5")),
    ("406 .*'x-expires'.* from 1", declaring(expires=0)),
    ("406 .*'x-max-priority'.* to 255", declaring(max_priority=256)),
    ("406 .*no x-dead-letter-exchange", declaring(dead_letter_routing_key="k")),
    ("406 .*'x-queue-type'.* classic, quorum, stream", declaring(queue_type="heap")),
    ("406 .*'x-max-age'.* got '1w'", declaring(queue_type="stream", max_age="1w")),
    ("406 .*unknown exchange type 'round'", lambda c: c.exchange_declare("new", "round")),
    ("406 .*unknown delivery tag 7", lambda c: c.basic_ack(7)),
    ("406 .*invalid expiration 'soon'", sending(expiration="soon")),
    ("406 .*invalid x-delay 'soon'", sending(headers={"x-delay": "soon"})),
    ("406 .*needs a producer id", sending(headers={"x-producer-seq": 1})),
    ("406 .*user_id is 'root'", sending(user_id="root")),
    ("406 .*size 1001 .* limit of 1000", sending(bytes(1001))),
    ("406 .*'busy'.* in use", lambda c: c.queue_delete("busy", if_unused=True)),
    ("406 .*'full'.* not empty", lambda c: c.queue_delete("full", if_empty=True)),
    ("406 .*'inner'.* in use", lambda c: c.exchange_delete("inner", if_unused=True)),
    ("406 .*from tx to confirm", lambda c: (c.tx_select(), c.confirm_delivery())),
    ("406 .*tx.select comes first", lambda c: c.tx_commit()),
    ("406 .*prefetch count is not set", lambda c: c.basic_consume("stream", print)),
    (
        "406 .*'x-stream-offset'",
        lambda c: c.basic_consume("stream", print, arguments={"x-stream-offset": "x"}),
    ),
    ("406 .*not acknowledged in 1 ms", outstaying_a_deadline),
]

CONNECTION_MISTAKES = [
    ("540 NOT_IMPLEMENTED - prefetch_size", lambda c: c.basic_qos(prefetch_size=1)),
    ("540 .*channel.flow", lambda c: c.flow(False)),
    ("540 .*requeue=false", lambda c: c.basic_recover(requeue=False)),
    ("540 .*basic.get .* stream", lambda c: c.basic_get("stream")),
    ("540 .*queue.purge .* stream", lambda c: c.queue_purge("stream")),
    ("540 .*no_ack", lambda c: c.basic_consume("stream", print, auto_ack=True)),
]


def provoke(channel, mistake, closed, answer):
    with pytest.raises(closed) as raised:
        mistake(channel)
        channel.basic_qos()  # a publish or an ack has no answer of its own
    assert re.match(answer, f"{raised.value.reply_code} {raised.value.reply_text}")


@pytest.mark.parametrize(("answer", "mistake"), CHANNEL_MISTAKES)
def test_mistake_closes_its_channel(server, answer, mistake):
    with amqp_connection(server.amqp_port) as connection:
        provoke(connection.channel(), mistake, pika.exceptions.ChannelClosedByBroker, answer)
        assert connection.channel().queue_declare("full", passive=True).method.message_count == 3


@pytest.mark.parametrize(("answer", "mistake"), CONNECTION_MISTAKES)
def test_mistake_closes_its_connection(server, answer, mistake):
    with amqp_connection(server.amqp_port) as connection:
        provoke(connection.channel(), mistake, pika.exceptions.ConnectionClosedByBroker, answer)


def test_removing_what_is_missing_succeeds(server):
    with amqp_channel(server.amqp_port) as channel:
        assert channel.queue_delete("none").method.message_count == 0
        channel.exchange_delete("none")
        channel.queue_unbind("full", "inner", "other")
        assert channel.is_open


def test_unroutable_mandatory_message_returns_with_its_properties(server):
    with amqp_channel(server.amqp_port) as channel, pytest.raises(pika.exceptions.UnroutableError) as raised:
        channel.basic_publish("", "none", b"x", pika.BasicProperties(message_id="m"), mandatory=True)
    [returned] = raised.value.messages
    assert (returned.method.reply_code, returned.properties.message_id, returned.body) == (312, "m", b"x")
