"""A confirmed message is not lost on its way to a dead-letter queue."""

from tests.support.amqp import amqp_channel, drain, new_queue, send


def test_a_full_queue_takes_dead_letters_by_default(server):
    with amqp_channel(server.amqp_port) as channel:
        full = new_queue(channel, max_length=1, overflow="reject-publish")
        source = new_queue(channel, max_length=0, dead_letter_exchange="", dead_letter_routing_key=full)
        send(channel, source, b"1", b"2")
        assert drain(channel, full) == [b"1", b"2"]
