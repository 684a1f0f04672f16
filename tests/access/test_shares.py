"""No user can use up a limit that all share."""

import pika
import pytest

from headrace.wires.mqtt.codes import QUOTA_EXCEEDED
from tests.support.management import Manager
from tests.support.server import wait_until
from tests.support.users import amqp_as, mqtt_as, users

CONFIG = {
    "access": {"users": users(admin="admin", greedy="client", other="client")},
    "broker": {"retainedMax": 8, "retainedBytesMax": 8000, "namespaces": ["bytes", "late", "tx", "sessions"]},
    "mqtt": {"sessionsMax": 8},
}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def test_retained_messages(server):
    with mqtt_as(server, "greedy") as greedy:
        assert [greedy.publish(f"g/{n}", retain=True) for n in range(8)] == [0] * 6 + [QUOTA_EXCEEDED] * 2
    server.crash_and_restart()
    with mqtt_as(server, "greedy") as greedy, mqtt_as(server, "other") as other:
        assert greedy.publish("g/9", retain=True) == QUOTA_EXCEEDED
        assert greedy.publish("g/0", b"newer", retain=True) == 0
        assert greedy.publish("g/1", b"", retain=True) == 0
        assert greedy.publish("g/9", retain=True) == 0
        assert other.publish("o", retain=True) == 0


def test_their_bytes(server):
    with mqtt_as(server, "greedy", namespace="bytes") as greedy:
        assert [greedy.publish("g", bytes(size), retain=True) for size in (5900, 7900)] == [0, QUOTA_EXCEEDED]
    with mqtt_as(server, "other", namespace="bytes") as other:
        assert other.publish("o", bytes(1000), retain=True) == 0


def test_delayed_ones_are_delivered_but_not_retained_beyond_the_share(server):
    api = Manager(server, auth=("admin", "pw"))
    with mqtt_as(server, "greedy", namespace="late") as greedy:
        greedy.subscribe("g/#")
        codes = [greedy.publish(f"$delayed/1/g/{n}", retain=True) for n in range(20)]
        assert len({greedy.next().topic for code in codes if code == 0}) > 8
    wait_until(lambda: not api.get("/delayed", namespace="late")["depth"])
    with mqtt_as(server, "other", namespace="late") as other:
        assert other.publish("o", retain=True) == 0


def test_a_transaction_counts_as_a_whole(server):
    retained = pika.BasicProperties(headers={"x-retain": True})
    refused = pytest.raises(pika.exceptions.ChannelClosedByBroker, match="has its share of")
    with refused, amqp_as(server, "greedy", virtual_host="tx") as confirming:
        channel = confirming.connection.channel()
        channel.tx_select()
        for number in range(8):
            channel.basic_publish("amq.topic", f"g.{number}", b"x", retained)
        channel.tx_commit()


def test_sessions(server):
    def leave(user, client_id, expiry_s=3600):
        with mqtt_as(server, user, client_id, "sessions", session_expiry_s=expiry_s) as client:
            return client.code

    assert [leave("greedy", f"g{n}") for n in range(8)] == [0] * 6 + [QUOTA_EXCEEDED] * 2
    server.crash_and_restart()
    assert [leave("greedy", "g9"), leave("greedy", "g0"), leave("greedy", "g1", 0)] == [QUOTA_EXCEEDED, 0, 0]
    wait_until(lambda: leave("greedy", "g9") == 0)
    assert leave("other", "o") == 0
