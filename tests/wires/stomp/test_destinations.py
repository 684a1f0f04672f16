"""Each capability of the broker in STOMP's spelling, with stomp.py against a real server."""

import secrets
import time

import pytest

from tests.support.stomp import VERSIONS, StompRefusal, stomp_client


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"broker": {"namespaces": ["plant"]}})


@pytest.fixture
def client(server):
    with stomp_client(server.stomp_port) as client:
        yield client


@pytest.fixture
def name():
    return secrets.token_hex(4)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("mode", "left"), [("client", [b"c"]), ("client-individual", [b"a", b"c"])])
def test_what_is_not_acknowledged_goes_to_the_next_consumer(server, client, name, version, mode, left):
    client.send(f"/queue/{name}", *"abc")
    with stomp_client(server.stomp_port, version) as first:
        assert first.connected.headers["version"] == version
        first.listen(name, ack=mode)
        first.settle("ACK", [first.next() for _ in "abc"][1])
    client.listen(f"/amq/queue/{name}")
    frames = [client.next() for _ in left]
    assert [(each.body, each.headers["redelivered"]) for each in frames] == [(body, "true") for body in left]


def test_binary_body_and_awkward_headers_arrive_unchanged(client, name):
    client.listen(name)
    client.send(name, bytes(range(256)), note="a:b\nc\\d é", content_type="a/b", persistent="true")
    frame = client.next()
    assert frame.body == bytes(range(256)) and "receipt" not in frame.headers
    assert (
        frame.headers.items() >= {"note": "a:b\nc\\d é", "content-type": "a/b", "persistent": "true"}.items()
    )


def test_prefetch_and_priority(client, name):
    for body, priority in [("a", 0), ("b", 3), ("c", 1)]:
        client.send(name, body, priority=priority, x_max_priority=3)
    client.listen(name, ack="client", prefetch_count=1)
    for body in (b"b", b"c", b"a"):
        frame = client.next()
        client.send("/topic/nobody", "a round trip, after which nothing more has come")
        assert frame.body == body and client.messages.empty()
        client.settle("ACK", frame)


def test_nack_requeues_until_the_limit_or_rejects(client, name):
    client.send(f"dead-{name}", "declares it")
    dead_letters = {"x_dead_letter_exchange": "", "x_dead_letter_routing_key": f"dead-{name}"}
    client.listen(name, ack="client-individual", x_delivery_limit=1, **dead_letters)
    client.send(name, "tired")
    client.settle("NACK", client.next())
    again = client.next()
    assert again.headers["x-delivery-count"] == "1"
    client.settle("NACK", again)
    client.send(name, "bad")
    client.settle("NACK", client.next(), requeue="false")
    client.listen(f"dead-{name}")
    reasons = [client.next().headers.get("x-first-death-reason") for _ in range(3)]
    assert reasons == [None, "delivery_limit", "rejected"]


def test_expiry_and_delay(client, name):
    client.send(name, "expires", expiration=0)
    began = time.time()
    client.send(name, "late", x_delay=200)
    client.listen(name)
    assert client.next().body == b"late" and time.time() - began >= 0.199


def test_lapsed_lease_redelivers(client, name):
    client.send(name, "x")
    client.listen(name, ack="client", x_visibility_timeout=50)
    assert [client.next().headers["redelivered"] for _ in range(2)] == ["false", "true"]


def test_idempotent_producer(client, name):
    client.listen(name)
    for number in (1, 1, 2, 5, 3, 6):
        client.send(name, str(number), x_producer_id=name, x_producer_seq=number)
    assert client.bodies(4) == [b"1", b"2", b"5", b"6"]


@pytest.mark.parametrize(("start", "first"), [("first", 0), ("offset=1", 1), ("last", 2), ("timestamp=1", 0)])
def test_stream_replay(client, name, start, first):
    client.send(name, *"012", x_queue_type="stream")
    client.listen(f"/amq/queue/{name}", x_stream_offset=start)
    frame = client.next()
    assert int(frame.body) == int(frame.headers["x-stream-offset"]) == first


def test_transaction(client, name):
    client.listen(name)
    for transaction in ("kept", "dropped"):
        client.ask("BEGIN", transaction=transaction)
        client.send(name, transaction, transaction=transaction)
    client.ask("ABORT", transaction="dropped")
    client.send(name, "outside")
    client.ask("COMMIT", transaction="kept")
    assert client.bodies(2) == [b"outside", b"kept"]


def test_topic_and_exchange_destinations(client, name):
    client.listen(f"/topic/{name}.*")
    client.listen(f"/exchange/amq.direct/{name}")
    for destination in (f"/topic/{name}.a.b", f"/topic/{name}.a/b", f"/exchange/amq.direct/{name}"):
        client.send(destination, "x")
    found = [client.next().headers["destination"] for _ in range(2)]
    assert found == [f"/topic/{name}.a/b", f"/exchange/amq.direct/{name}"]


def test_durable_subscription_keeps_what_comes_while_it_is_away(server, client, name):
    lasting = {"durable": "true", "auto_delete": "false", "x_queue_name": name}
    with stomp_client(server.stomp_port) as first:
        first.listen(f"/topic/{name}", **lasting)
        first.ask("DISCONNECT")
    client.send(f"/topic/{name}", "missed")
    client.listen(f"/topic/{name}", **lasting)
    assert client.next().body == b"missed"


def test_retained_message_is_sent_only_when_asked_for(client, name):
    client.send(f"/topic/{name}.a", "kept", x_retain="true")
    client.listen(f"/topic/{name}.*")
    client.listen(f"/topic/{name}.#", x_retain="true")
    assert client.next().headers["subscription"] == f"/topic/{name}.#"


def test_request_and_reply_by_a_temporary_queue(server, client, name):
    client.send(name, "question", reply_to="/temp-queue/answers")
    with stomp_client(server.stomp_port) as worker:
        worker.listen(name)
        worker.send(worker.next().headers["reply-to"], "answer")
    frame = client.next()
    assert (frame.body, frame.headers["subscription"]) == (b"answer", "/temp-queue/answers")


def test_host_names_a_namespace(server, client, name):
    client.send(name, "x")
    with (
        stomp_client(server.stomp_port, vhost="plant") as other,
        pytest.raises(StompRefusal, match="'plant'"),
    ):
        other.listen(f"/amq/queue/{name}")


@pytest.mark.parametrize(
    ("cause", "mistake"),
    [
        ("no 'destination' header", lambda c: c.ask("SEND")),
        ("unknown destination '/nowhere/x'", lambda c: c.send("/nowhere/x", "x")),
        ("has no name", lambda c: c.send("/queue/", "x")),
        ("no queue 'none'", lambda c: c.send("/amq/queue/none", "x")),
        ("no exchange 'none'", lambda c: c.listen("/exchange/none/k")),
        ("can only be a reply-to", lambda c: c.listen("/temp-queue/t")),
        ("invalid ack 'some'", lambda c: c.listen("q", ack="some")),
        ("invalid prefetch-count", lambda c: c.listen("q", prefetch_count="-1")),
        ("id 'q' is in use", lambda c: (c.listen("q"), c.listen("q"))),
        ("no subscription 'q'", lambda c: c.ask("UNSUBSCRIBE", id="q")),
        ("no delivery '7'", lambda c: c.ask("ACK", id=7)),
        ("no transaction 't'", lambda c: c.ask("COMMIT", transaction="t")),
        ("invalid x-delay", lambda c: c.send("q", "x", x_delay="soon")),
        ("invalid arg 'x-max-length'", lambda c: c.send("new", "x", x_max_length="few")),
        ("a queue is full", lambda c: c.send("full", "x", x_max_length=0, x_overflow="reject-publish")),
        ("unknown command 'SHOUT'", lambda c: c.ask("SHOUT")),
    ],
)
def test_mistake_gets_an_error_that_names_its_cause(client, cause, mistake):
    with pytest.raises(StompRefusal, match=cause):
        mistake(client)
