import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.sources.frames import SourceConfig
from headrace.sources.modbus import registers
from headrace.sources.modbus.config import STRUCT_CODES
from tests.support.devices import Meter, SlowLink, serial_cable
from tests.support.server import run_headrace, wait_until
from tests.support.sources import history, statuses, twin, wait_for_error, wait_to_show, with_sources, write

ONE_AND_A_HALF = [0x3FC0, 0x0000]


def source(name, port, signals, **settings):
    return {"name": name, "type": "modbus", "host": "127.0.0.1", "port": port, "signals": signals, **settings}


def test_all_four_tables_reach_a_twin_and_neighbours_share_a_request(start_server):
    holding = {0: [*ONE_AND_A_HALF, 0x0000, 0x3FC0, 0xFFFD, 0x0100, 0x4869, 0x2100], 100: [0x7FC0, 0]}
    signals = [
        {"id": "power", "holding": 0, "type": "float32", "unit": "KWT"},
        {"id": "swapped", "holding": 2, "type": "float32", "wordOrder": "little"},
        {"id": "cold", "holding": 4, "type": "int16", "scale": 0.1, "offset": -20},
        {"id": "one", "holding": 5, "byteOrder": "little"},
        {"id": "tripped", "holding": 5, "bit": 8},
        {"id": "model", "holding": 6, "type": "string", "registers": 2},
        {"id": "broken", "holding": 100, "type": "float32"},
        {"id": "total", "input": 3, "type": "uint32"},
        {"id": "pump", "coil": 1},
        {"id": "door", "discrete": 0},
    ]
    with Meter(holding, {3: [1, 2]}, {0: [False, True]}, {0: [True]}) as meter:
        server = start_server(with_sources(source("meter", meter.port, signals, device="meter-1")))
        expected = {"power": 1.5, "swapped": 1.5, "cold": -20.3, "one": 1, "tripped": True, "model": "Hi!"}
        expected |= {"total": 65_538, "pump": True, "door": True}
        wait_to_show(server, "meter-1", **{name: (value, "GOOD") for name, value in expected.items()})
        assert twin(server, "meter-1")["power"]["unitCode"] == "KWT"
        assert set(history(server, "meter-1", "broken")) == {(None, "BAD")}
        assert set(meter.requests) == {(1, 1, 1), (2, 0, 1), (3, 0, 8), (3, 100, 2), (4, 3, 2)}


def test_an_illegal_address_fails_alone_and_an_outage_turns_all_stale(start_server):
    signals = [{"id": f"r{address}", "holding": address} for address in range(4)]
    with Meter({0: [10, 11], 3: [13]}) as meter, SlowLink(meter.port) as link:
        slow = source("slow", link.port, signals[:1], timeout="2s")
        server = start_server(with_sources(source("meter", meter.port, signals), slow))
        good = {"r0": (10, "GOOD"), "r1": (11, "GOOD"), "r3": (13, "GOOD")}
        wait_to_show(server, "meter", **good)
        faults = wait_until(lambda: statuses(server)["meter"]["faults"])
        assert faults == {"r2": "holding 2: illegal address (exception 2)"}

        wait_to_show(server, "slow", r0=(10, "GOOD"))
        link.open.clear()
        wait_for_error(server, "slow", "unit 1 did not answer within 2s")
        wait_to_show(server, "slow", r0=(10, "STALE"))
        link.open.set()
        wait_to_show(server, "slow", r0=(10, "GOOD"))

        meter.stop()
        wait_for_error(server, "meter", "Connection refused")
        wait_to_show(server, "meter", r0=(10, "STALE"), r3=(13, "STALE"))
        server.crash_and_restart()
        meter.start()
        wait_to_show(server, "meter", **good)


def test_set_points_over_a_serial_line_and_through_a_gateway(start_server):
    signals = [
        {"id": "limit", "holding": 0, "type": "int16", "scale": 0.1, "writable": True},
        {"id": "gain", "holding": 1, "type": "float32", "wordOrder": "little", "writable": True},
        {"id": "auto", "holding": 3, "bit": 1, "writable": True},
        {"id": "pump", "coil": 0, "writable": True},
        {"id": "mode", "holding": 3},
    ]
    holding = {0: [0, 0, 0, 0x8001]}
    with (
        serial_cable() as (ours, theirs),
        Meter(holding, coils={0: [False]}, unit_id=7, serial=theirs) as meter,
        Meter({0: [42]}, rtu=True) as gateway,
    ):
        line = {"name": "drive", "type": "modbus", "serial": {"port": ours, "parity": "none"}, "unitId": 7}
        far = source("far", gateway.port, [{"id": "x", "holding": 0}], rtuOverTcp=True)
        unplugged = {
            "name": "unplugged",
            "type": "modbus",
            "serial": {"port": "/dev/ttyNone"},
            "signals": signals,
        }
        server = start_server(with_sources(line | {"signals": signals}, far, unplugged))
        wait_to_show(server, "far", x=(42, "GOOD"))
        wait_to_show(server, "drive", limit=(0, "GOOD"))
        wait_for_error(server, "unplugged", "cannot open /dev/ttyNone: No such file")
        for signal, value in {"limit": -0.3, "gain": 1.5, "auto": True, "pump": True}.items():
            assert write(server, "drive", signal, value).status_code == 204
        for signal, value in (("limit", 0.25), ("limit", 4000), ("gain", 1e39), ("auto", 1), ("gain", "1")):
            assert write(server, "drive", signal, value).status_code == 400
        assert write(server, "drive", "mode", 0).status_code == 403
        assert write(server, "unplugged", "limit", 0).status_code == 502
        assert meter.get(0, 4) == [0xFFFD, 0x0000, 0x3FC0, 0x8003]
        wait_to_show(server, "drive", limit=(-0.3, "GOOD"), pump=(True, "GOOD"))


def test_browse_prints_the_addresses_that_answer(tmp_path):
    with Meter({2: [7], 9: [8]}, unit_id=3) as meter:
        printed = run_headrace(
            "browse", f"modbus://127.0.0.1:{meter.port}?unitId=3", "--first", 1, "--count", 12
        )
    assert [line for line in printed.stdout.splitlines() if "holding" in line] == [
        "      - {id: holding_2, holding: 2} # 7",
        "      - {id: holding_9, holding: 9} # 8",
    ]
    (tmp_path / "printed.yaml").write_text(printed.stdout)
    assert run_headrace("check", tmp_path / "printed.yaml").returncode == 0


@pytest.mark.parametrize(
    ("signal", "words"),
    [
        ({"holding": 0, "coil": 0}, "exactly one of"),
        ({"holding": 65_535, "type": "int32"}, "past the last address"),
        ({"holding": 0, "bit": 16}, "no bit 16"),
        ({"input": 0, "writable": True}, "can be written"),
        ({"coil": 0, "scale": 2}, "only a number"),
    ],
)
def test_a_signal_that_cannot_be_is_refused(signal, words):
    with pytest.raises(msgspec.ValidationError, match=words):
        msgspec.convert(source("m", 502, [{"id": "x", **signal}]), SourceConfig)


ORDERS = st.sampled_from(["big", "little"])


@given(st.sampled_from(sorted(STRUCT_CODES)), ORDERS, ORDERS, st.data())
def test_any_registers_are_written_back_as_they_were_read(kind, word_order, byte_order, data):
    signals = [{"id": "x", "holding": 0, "type": kind}]
    config = msgspec.convert(
        source("m", 502, signals, wordOrder=word_order, byteOrder=byte_order), SourceConfig
    )
    length = struct.calcsize(">" + STRUCT_CODES[kind]) // 2
    words = data.draw(st.lists(st.integers(0, 0xFFFF), min_size=length, max_size=length))
    value = registers.decode(config, config.signals[0], words)
    if value - value == 0 and value != 0:  # NaN and the two zeros have several spellings
        assert registers.encode(config, config.signals[0], value) == words


@given(
    st.lists(st.tuples(st.integers(0, 400), st.sampled_from(sorted(STRUCT_CODES))), min_size=1),
    st.integers(4, 125),
)
def test_requests_read_each_signal_whole_and_no_other_address(places, registers_max):
    signals = [{"id": f"s{n}", "holding": at, "type": kind} for n, (at, kind) in enumerate(places)]
    config = msgspec.convert(source("m", 502, signals, registersMax=registers_max), SourceConfig)
    requests = registers.plan_requests(config, config.signals)
    assert sorted(each.id for request in requests for each in request.signals) == sorted(
        s["id"] for s in signals
    )
    for request in requests:
        needed = {at for each in request.signals for at in range(each.address, each.address + each.length)}
        assert needed == set(range(request.start, request.end))
        assert len(needed) <= registers_max
