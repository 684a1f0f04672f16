import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.codes import V5, V31, V311, MqttViolation
from headrace.wires.mqtt.decoding import PacketDecoder
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import (
    Ack,
    ConnAck,
    Connect,
    FilterAck,
    Publish,
    SimplePacket,
    Subscribe,
    TopicFilter,
    Unsubscribe,
)
from headrace.wires.mqtt.topics import filter_fault, name_fault

WILL = Publish("w", b"x", qos=1, retain=True)
DELAYED_WILL = Publish("w", b"", properties={"will_delay_s": 3})
REQUEST = {"response_topic": "r", "correlation_data": b"\xff", "user": [("a", "1"), ("a", "2")]}

CASES = [
    (V31, "10 0f 0006 4d5149736470 03 02 003c 0001 63", Connect(V31, "c", keep_alive_s=60)),
    (V311, "10 0c 0004 4d515454 04 02 0000 0000", Connect(V311, "")),
    (V311, "10 0d 0004 4d515454 84 00 0000 0001 62", Connect(V311, "b", False, bridge=True)),
    (
        V311,
        "10 19 0004 4d515454 04 ee 000a 0001 63 0001 77 0001 78 0001 75 0001 70",
        Connect(V311, "c", True, 10, "u", b"p", WILL),
    ),
    (
        V5,
        "10 1e 0004 4d515454 05 06 0000 05 110000000a 0001 63 05 1800000003 0001 77 0000",
        Connect(V5, "c", will=DELAYED_WILL, properties={"session_expiry_s": 10}),
    ),
    (V311, "20 02 01 00", ConnAck(0, True)),
    (V5, "20 06 00 00 03 210014", ConnAck(properties={"receive_maximum": 20})),
    (V311, "30 07 0003 612f62 6869", Publish("a/b", b"hi")),
    (V311, "3d 06 0002 c3a9 1234", Publish("é", b"", 2, True, packet_id=0x1234, dup=True)),
    (V311, "30 8001 0001 61" + "00" * 125, Publish("a", bytes(125))),
    (
        V5,
        "32 1d 0001 61 0001 16 08000172 090001ff 26000161000131 26000161000132 21",
        Publish("a", b"!", 1, properties=REQUEST, packet_id=1),
    ),
    (V5, "30 09 0001 61 05 0b01 0b8001", Publish("a", b"", properties={"subscription_ids": [1, 128]})),
    (V311, "40 02 0001", Ack(codes.PUBACK, 1)),
    (V5, "50 03 0001 97", Ack(codes.PUBREC, 1, 0x97)),
    (V311, "62 02 ffff", Ack(codes.PUBREL, 65535)),
    (V5, "70 08 0001 92 04 1f000178", Ack(codes.PUBCOMP, 1, 0x92, {"reason_string": "x"})),
    (V311, "82 0a 0001 0001 23 01 0001 2b 02", Subscribe(1, [TopicFilter("#", 1), TopicFilter("+", 2)])),
    (V5, "82 07 0001 00 0001 61 2d", Subscribe(1, [TopicFilter("a", 1, True, True, 2)])),
    (V311, "90 04 0001 01 80", FilterAck(codes.SUBACK, 1, [1, 0x80])),
    (V311, "a2 05 0002 0001 61", Unsubscribe(2, ["a"])),
    (V311, "b0 02 0002", FilterAck(codes.UNSUBACK, 2, [])),
    (V5, "b0 04 0002 00 11", FilterAck(codes.UNSUBACK, 2, [0x11])),
    (V311, "c0 00", SimplePacket(codes.PINGREQ)),
    (V5, "d0 00", SimplePacket(codes.PINGRESP)),
    (V311, "e0 00", SimplePacket(codes.DISCONNECT)),
    (V5, "e0 01 04", SimplePacket(codes.DISCONNECT, 4)),
]

FAULTS = [
    (V311, "00 00", 0x81, "no packet type 0"),
    (V311, "f0 00", 0x81, "no packet type 15"),
    (V311, "30 ffffffff01", 0x81, "longer than four bytes"),
    (V311, "36 05 0001 61 0001", 0x81, "QoS 3"),
    (V311, "38 03 0001 61", 0x81, "duplicate"),
    (V311, "32 05 0001 61 0000", 0x82, "identifier is 0"),
    (V311, "30 03 0005 61", 0x81, "ends inside its topic"),
    (V311, "30 05 0003 eda080", 0x81, "not UTF-8"),
    (V311, "30 03 0001 00", 0x81, "NUL"),
    (V311, "80 06 0001 0001 61 00", 0x81, "flags"),
    (V311, "82 02 0001", 0x82, "no topic filter"),
    (V311, "82 06 0001 0001 61 04", 0x81, "reserved bits"),
    (V5, "82 07 0001 00 0001 61 30", 0x82, "retain handling 3"),
    (V5, "82 09 0001 02 0b00 0001 61 00", 0x82, "may not be 0"),
    (V311, "c0 01 00", 0x81, "past its last field"),
    (V311, "10 0c 0004 4d515454 06 02 0000 0000", 0x84, "no version 6"),
    (V311, "10 0c 0004 4d515454 04 03 0000 0000", 0x81, "reserved flag"),
    (V311, "10 0c 0004 4d515454 04 22 0000 0000", 0x81, "no will"),
    (V311, "10 0e 0004 4d515454 04 42 0000 0000 0000", 0x81, "no user name"),
    (V5, "30 08 0001 61 04 0101 0101", 0x82, "given twice"),
    (V5, "30 06 0001 61 02 0102", 0x82, "not 0 or 1"),
    (V5, "30 07 0001 61 03 210001", 0x81, "does not belong"),
    (V5, "30 09 0001 61 02 0200000001", 0x81, "ends inside its message expiry"),
]


@pytest.mark.parametrize(("version", "wire", "packet"), CASES, ids=[case[1][:14] for case in CASES])
def test_packet_encodes_and_decodes_wherever_the_read_splits(version, wire, packet):
    data = bytes.fromhex(wire)
    assert encode(packet, version) == data
    for cut in range(2 * len(data) + 1):
        decoder = PacketDecoder(version)
        assert decoder.feed((data * 2)[:cut]) + decoder.feed((data * 2)[cut:]) == [packet, packet]


@pytest.mark.parametrize(("version", "wire", "code", "cause"), FAULTS, ids=[fault[3] for fault in FAULTS])
def test_fault_is_named_with_its_code(version, wire, code, cause):
    with pytest.raises(MqttViolation, match=cause) as caught:
        PacketDecoder(version).feed(bytes.fromhex(wire))
    assert caught.value.code == code


def test_oversized_packet_is_refused_from_its_header_alone():
    assert PacketDecoder(V311, 131).feed(bytes.fromhex("30 8001")) == []
    with pytest.raises(MqttViolation, match="132 bytes is over the limit of 131"):
        PacketDecoder(V311, 131).feed(bytes.fromhex("30 8101"))


def test_damaged_packets_raise_nothing_but_violations():
    rng = random.Random(1)
    decoded = 0
    for _ in range(20_000):
        version, wire, _ = rng.choice(CASES)
        data = bytearray.fromhex(wire)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.randrange(256)])
        with suppress(MqttViolation):
            for packet in PacketDecoder(version).feed(bytes(data)):
                decoded += 1
                encode(packet, version)
    assert decoded > 1000


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
properties = st.fixed_dictionaries(
    {},
    optional={
        "message_expiry_s": st.integers(0, 2**32 - 1),
        "content_type": texts,
        "correlation_data": st.binary(max_size=200),
        "subscription_ids": st.lists(st.integers(1, codes.REMAINING_LENGTH_MAX), min_size=1, max_size=3),
        "user": st.lists(st.tuples(texts, texts), min_size=1, max_size=3),
    },
)
payloads = st.sampled_from([0, 1, 120, 16_380, 20_000]).map(bytes)
publishes = st.builds(
    Publish, texts, payloads, st.integers(1, 2), st.booleans(), properties, st.integers(1, 65535)
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(publishes, max_size=4), st.integers(1, 300))
def test_publishes_survive_reads_of_any_size(packets, read_size):
    data = b"".join(encode(packet, V5) for packet in packets)
    decoder = PacketDecoder(V5)
    reads = [data[start : start + read_size] for start in range(0, len(data), read_size)]
    assert [packet for read in reads for packet in decoder.feed(read)] == packets


@pytest.mark.parametrize(
    ("text", "is_name", "is_filter"),
    [
        ("a/b", True, True),
        ("/", True, True),
        ("a/*", True, True),
        ("+/a/#", False, True),
        ("", False, False),
        ("a+", False, False),
        ("#/a", False, False),
        ("a#", False, False),
        ("/" * 199, True, True),
        ("/" * 200, False, False),
    ],
)
def test_names_and_filters(text, is_name, is_filter):
    assert (not name_fault(text), not filter_fault(text)) == (is_name, is_filter)
