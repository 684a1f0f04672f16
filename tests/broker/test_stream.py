import pytest

from headrace.broker.errors import PreconditionFailed
from headrace.broker.properties import Timestamp
from headrace.broker.publishing import REFUSED
from tests.support.broker import Rig

START_S = 1_700_000_000


@pytest.fixture(params=[False, True], ids=["reads-at-once", "late-reads"])
def rig(request):
    return Rig(late_reads=request.param)


def fill(rig, count, size=10):
    """One message a second."""
    for _ in range(count):
        rig.publish("q", bytes(size))
        rig.turn(1000)


def offsets(consumer):
    return [entry.offset for entry in consumer.entries]


@pytest.mark.parametrize(
    ("start", "first"),
    [
        (None, 10),
        ("first", 0),
        ("last", 9),
        (4, 4),
        ("offset=4", 4),
        (99, 10),
        (-5, 0),
        (Timestamp(START_S + 7), 7),
        (f"timestamp={START_S + 99}", 10),
        ("3s", 7),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, Timestamp) else str(value),
)
def test_a_consumer_starts_where_it_asks_and_then_follows(rig, start, first):
    rig.declare(queue_type="stream")
    fill(rig, 10)
    rig.crash()
    consumer = rig.consume(stream_offset=start)
    fill(rig, 2)
    assert offsets(consumer) == list(range(first, 12))


def test_an_unknown_start_is_refused(rig):
    rig.declare(queue_type="stream")
    with pytest.raises(PreconditionFailed, match="x-stream-offset"):
        rig.consume(stream_offset="yesterday")


def test_prefetch_holds_and_acks_delete_nothing(rig):
    stream = rig.declare(queue_type="stream")
    fill(rig, 5)
    consumer = rig.consume(prefetch=2, stream_offset="first")
    consumer.ack(consumer.entries[0])
    rig.turn()
    assert (offsets(consumer), stream.depth()) == ([0, 1, 2], 5)


def test_retention_by_size_keeps_the_newest(rig):
    rig.declare(queue_type="stream", max_length_bytes=300)
    fill(rig, 10, size=100)
    assert offsets(rig.consume(stream_offset="first")) == [7, 8, 9]


def test_offsets_go_on_after_age_has_emptied_the_log(rig):
    rig.declare(queue_type="stream", max_age="5s")
    fill(rig, 3)
    rig.turn(10_000)
    rig.crash()
    fill(rig, 1)
    assert offsets(rig.consume(stream_offset="first")) == [3]


def test_a_holding_stream_keeps_what_a_cursor_needs(rig):
    stream = rig.declare(queue_type="stream", max_length_bytes=300, overflow="hold-publishers")
    stream.set_cursor("sink", 0)
    fill(rig, 6, size=100)
    rig.crash()
    stream = rig.ns.sources["q"]
    resumed = []
    stream.when_room(lambda: resumed.append(True))
    rig.turn(100)
    assert (stream.depth(), stream.cursors, resumed) == (6, {"sink": 0}, [])
    stream.set_cursor("sink", 5)
    rig.turn(100)
    assert (stream.depth(), resumed) == (3, [True])


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_full_stream_that_refuses_publishers_takes_what_is_confirmed_already(rig, overflow):
    stream = rig.declare(queue_type="stream", max_length_bytes=100, overflow=overflow)
    stream.set_cursor("sink", 0)
    at_least_once = {"dead_letter_routing_key": "q", "dead_letter_strategy": "at-least-once"}
    rig.declare("brief", message_ttl=6000, dead_letter_exchange="", **at_least_once)
    rig.publish("q", b"delayed", headers={"x-delay": 5000})
    rig.publish("brief", b"dead")
    fill(rig, 1, size=200)
    assert rig.publish("q", b"refused") == REFUSED
    rig.turn(10_000)
    assert rig.consume(stream_offset="first").bodies() == [bytes(200), b"delayed", b"dead"]
