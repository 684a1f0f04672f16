"""AMQP's frames and tables, with pika's codec as the second opinion."""

import pika.data
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pika import spec

from headrace.broker.message import Message
from headrace.broker.properties import FixedPoint, Timestamp
from headrace.wires.amqp.codes import AmqpViolation
from headrace.wires.amqp.content import decode_content, encode_content
from headrace.wires.amqp.fields import AmqpFields, long_bytes, table
from tests.support.broker import Rig
from tests.support.sessions import AmqpPeer, amqp_greeting, methods, publish_frames

SHORT = st.text(max_size=20)
PLAIN = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text() | st.binary()
TYPED = (
    st.floats(allow_nan=False)
    | st.builds(Timestamp, st.integers(0, 2**64 - 1))
    | st.builds(FixedPoint, st.integers(-(2**31), 2**31 - 1), st.integers(0, 255))
)


def tables(leaves):
    values = st.recursive(leaves, lambda each: st.lists(each) | st.dictionaries(SHORT, each), max_leaves=6)
    return st.dictionaries(SHORT, values, max_size=4)


CONVERSATION = b"".join(
    [
        amqp_greeting(),
        methods(spec.Queue.Declare(queue="q", durable=True, arguments={"x-max-priority": 3})),
        methods(spec.Queue.Bind(queue="q", exchange="amq.topic", routing_key="a.#")),
        methods(spec.Basic.Consume(queue="q", consumer_tag="c"), spec.Tx.Select()),
        publish_frames("a.b", b"\xce first", "amq.topic", headers={"k": [1, {"n": "é"}]}, expiration="900"),
        b"\x08\0\0\0\0\0\0\xce",
        publish_frames("q", b"", priority=2),
        methods(spec.Tx.Commit(), spec.Basic.Nack(1), spec.Basic.Ack(2), spec.Tx.Commit()),
        methods(spec.Basic.Get(queue="q"), spec.Channel.Close(200, "", 0, 0)),
        methods(spec.Connection.Close(200, "", 0, 0), channel=0),
    ]
)


def answers_to(*chunks):
    peer = AmqpPeer(Rig(), b"")
    peer.feed(*chunks)
    return peer.take()


@given(tables(PLAIN | TYPED))
def test_table_survives_a_round_trip(values):
    assert AmqpFields(table(values)).table() == values


@given(tables(PLAIN))
def test_pika_reads_our_tables_and_we_read_its(values):
    assert pika.data.decode_table(table(values), 0)[0] == values
    pieces = []
    pika.data.encode_table(pieces, values)
    assert AmqpFields(b"".join(pieces)).table() == values


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (b"b\xff", -1),
        (b"B\xff", 255),
        (b"s\xff\xfe", -2),
        (b"u\xff\xfe", 65534),
        (b"i\xff\xff\xff\xff", 2**32 - 1),
        (b"f\x3f\xc0\0\0", 1.5),
        (b"S\0\0\0\1\xff", b"\xff"),
    ],
)
def test_each_width_is_read(field, value):
    assert AmqpFields(long_bytes(b"\1k" + field)).table() == {"k": value}


def test_nesting_is_limited():
    value = {}
    for _ in range(40):
        value = {"k": value}
    with pytest.raises(AmqpViolation, match="nested more than 32 deep"):
        AmqpFields(table(value)).table()


@given(
    st.fixed_dictionaries(
        {"delivery_mode": st.sampled_from([1, 2])},
        optional={
            **dict.fromkeys(["content_type", "content_encoding", "correlation_id", "message_id"], SHORT),
            **dict.fromkeys(["type", "user_id", "app_id", "reply_to"], SHORT.filter(bool)),
            "headers": tables(PLAIN).filter(bool),
            "priority": st.integers(0, 255),
            "timestamp": st.integers(0, 2**64 - 1),
            "expiration": st.integers(0, 2**48).map(str),
        },
    ),
    st.booleans(),
)
def test_properties_survive_with_a_header_added(given_properties, is_rewritten):
    content = decode_content(b"".join(spec.BasicProperties(**given_properties).encode()))
    message = Message("t", b"", 0, content.qos, "", content.properties)
    if is_rewritten and content.properties:
        message.properties = content.properties.copy()
    found = spec.BasicProperties().decode(encode_content(message, {"x-delivery-count": 1}))
    headers = {**given_properties.get("headers", {}), "x-delivery-count": 1}
    assert found == spec.BasicProperties(**{**given_properties, "headers": headers})


def test_conversation_is_the_same_wherever_the_read_splits():
    whole = answers_to(CONVERSATION)
    assert whole.count(b"\xce first") == 2 and isinstance(whole[-1], spec.Connection.CloseOk)
    assert answers_to(*(bytes([byte]) for byte in CONVERSATION)) == whole
    for cut in range(len(CONVERSATION)):
        assert answers_to(CONVERSATION[:cut], CONVERSATION[cut:]) == whole, cut


@given(
    st.lists(st.tuples(st.integers(8, len(CONVERSATION) - 1), st.integers(0, 255)), min_size=1, max_size=3)
)
def test_damaged_conversation_raises_nothing_and_leaves_no_consumer(damage):
    data = bytearray(CONVERSATION)
    for index, byte in damage:
        data[index] = byte
    rig = Rig()
    peer = AmqpPeer(rig, b"")
    peer.feed(bytes(data))
    peer.link.abort()
    rig.turn(1000)
    assert not any(source.consumers or source.unacked for source in rig.ns.sources.values())
