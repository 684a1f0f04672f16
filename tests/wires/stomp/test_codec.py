"""STOMP's frames: written, read back at any split, and refused with their cause."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.wires.receive_buffer import ReceiveBuffer
from headrace.wires.stomp.frames import V1_0, V1_1, V1_2, StompError, StompFrameReader, encode_frame
from tests.support.broker import Rig
from tests.support.sessions import STOMP_GREETING, StompPeer

CASES = [
    (V1_2, b"SEND\na:1\n\nbody\0", {"a": "1"}, b"body"),
    (V1_2, b"\n\r\nSEND\r\na:1\r\n\r\nx\n\ny\0\n", {"a": "1"}, b"x\n\ny"),
    (V1_2, b"SEND\n\n\0", {}, b""),
    (V1_2, b"SEND\ncontent-length:3\n\n\0\n\0\0", {}, b"\0\n\0"),
    (V1_2, b"SEND\na:first\na:second\nb:\n\n\0", {"a": "first", "b": ""}, b""),
    (V1_2, b"SEND\na\\cb: \\r\\n\\\\n:\n\n\0", {"a:b": " \r\n\\n:"}, b""),
    (V1_1, b"SEND\na:1\r\n\n\0", {"a": "1\r"}, b""),
    (V1_0, b"SEND\na: c\\d\n\n\0", {"a": "c\\d"}, b""),
]

CONVERSATION = STOMP_GREETING + (
    b"SUBSCRIBE\nid:s\ndestination:/queue/q\nack:client\nprefetch-count:2\nx-max-priority:3\n\n\0\n"
    b"BEGIN\ntransaction:t\n\n\0"
    b"SEND\ndestination:/queue/q\ntransaction:t\npriority:2\nexpiration:900\nk:a\\cb\n\nfirst\0"
    b"COMMIT\r\ntransaction:t\r\nreceipt:1\r\n\r\n\0"
    b"SEND\ndestination:/amq/queue/q\ncontent-length:6\npersistent:true\ntimestamp:1\n\nsecond\0"
    b"UNSUBSCRIBE\nid:s\n\n\0DISCONNECT\nreceipt:2\n\n\0"
)


def read(version, *chunks):
    unparsed, frames = ReceiveBuffer(), []
    reader = StompFrameReader(unparsed, 1024, 1024)
    reader.version = version
    for chunk in chunks:
        unparsed.feed(chunk)
        while reader.advance():
            frames.append((reader.command, reader.headers, reader.body))
    return frames


def answers_to(*chunks):
    peer = StompPeer(Rig(), b"")
    peer.feed(*chunks)
    return [re.sub(rb"[0-9a-f]{12}", b"session", each) for each in peer.take()]


@pytest.mark.parametrize(("version", "wire", "headers", "body"), CASES)
def test_frame_is_read_wherever_the_read_splits(version, wire, headers, body):
    twice = wire * 2
    for cut in range(len(twice) + 1):
        assert read(version, twice[:cut], twice[cut:]) == [("SEND", headers, body)] * 2, cut


TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
AWKWARD = TEXT | st.text("\\:\r\n cn", max_size=6)


@given(st.dictionaries(AWKWARD.filter(bool), AWKWARD, max_size=4), st.binary(), st.integers(1, 40))
@pytest.mark.parametrize("version", [V1_1, V1_2])
def test_frame_survives_a_round_trip_in_reads_of_any_size(version, headers, body, size):
    wire = encode_frame("SEND", headers, version, body)
    chunks = [wire[start : start + size] for start in range(0, len(wire), size)]
    assert read(version, *chunks) == [("SEND", headers, body)]


@given(st.text("\\:\r\n\0a", min_size=1), st.text("\\:\r\n\0a"))
@pytest.mark.parametrize("version", [V1_0, V1_1, V1_2])
def test_no_header_can_end_its_line_or_its_frame(version, name, value):
    [(_, headers, body)] = read(version, encode_frame("MESSAGE", {name: value}, version, b"body"))
    assert (len(headers), body) == (1, b"body")


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"SEND\na:1\0", "before the empty line"),
        (b"SEND\na\n\n\0", "no colon"),
        (b"SEND\na:\\t\n\n\0", "undefined escape"),
        (b"SEND\na:\xff\n\n\0", "not UTF-8"),
        (b"SEND\ncontent-length:-1\n\n\0", "invalid content-length"),
        (b"SEND\ncontent-length:1\n\nab\0", "no NUL follows"),
        (b"SEND\ncontent-length:1025\n\n", "limit of 1024"),
        (b"SEND\n\n" + b"x" * 1025, "limit of 1024"),
        (b"SEND\n" + b"a:1\n" * 300, "headerBytesMax"),
    ],
    ids=range(9),
)
def test_fault_is_named_in_one_read_or_many(wire, cause):
    for chunks in ([wire], [bytes([byte]) for byte in wire]):
        with pytest.raises(StompError, match=cause):
            read(V1_2, *chunks)


def test_conversation_is_the_same_wherever_the_read_splits():
    whole = answers_to(CONVERSATION)
    assert [each.split()[0] for each in whole] == b"CONNECTED MESSAGE RECEIPT MESSAGE RECEIPT".split()
    for cut in range(len(CONVERSATION)):
        assert answers_to(CONVERSATION[:cut], CONVERSATION[cut:]) == whole, cut


@given(
    st.lists(st.tuples(st.integers(0, len(CONVERSATION) - 1), st.integers(0, 255)), min_size=1, max_size=3)
)
def test_damaged_conversation_raises_nothing_and_leaves_no_consumer(damage):
    data = bytearray(CONVERSATION)
    for index, byte in damage:
        data[index] = byte
    rig = Rig()
    StompPeer(rig, bytes(data)).link.abort()
    rig.turn(1000)
    assert not any(source.consumers or source.unacked for source in rig.ns.sources.values())
