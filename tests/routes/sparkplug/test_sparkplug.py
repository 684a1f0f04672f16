"""Every payload here is made by pysparkplug, or by the protobuf classes that it generated."""

import gzip
import json
import queue
import time
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
import yaml

from headrace.routes.edgecommons.protobuf.times import parse_rfc3339
from tests.support.routes import LARGE_INTEGER, START_MS, Client, RouteRig, Simulated, route
from tests.support.server import wait_until

psp = pytest.importorskip("pysparkplug", reason="pip install --no-deps pysparkplug")
Payload = pytest.importorskip("pysparkplug._protobuf").Payload
Type = psp.DataType

pytestmark = pytest.mark.filterwarnings("ignore:Callback API version 1")

EXAMPLE = Path(__file__).parents[3] / "examples/sparkplug/headrace.yaml"
NODE = "spBv1.0/Plant/{}/Line1"
PUMP = NODE + "/Pump"


def metric(name, value, datatype=Type.DOUBLE, alias=None, at_ms=None):
    return psp.Metric(at_ms or int(time.time() * 1000), name, datatype, value=value, alias=alias)


def birth(*metrics, seq=0, number=1, at_ms=START_MS):
    return psp.NBirth(at_ms, seq, (*metrics, metric("bdSeq", number, Type.INT64))).encode(include_dtypes=True)


def data(*metrics, seq=1):
    return psp.NData(START_MS, seq, metrics).encode(include_dtypes=False)


def death(number=1):
    return psp.NDeath(None, metric("bdSeq", number, Type.INT64)).encode(include_dtypes=True)


class Host(Simulated):
    def __init__(self, **settings):
        super().__init__({"sparkplug": settings}, subscribe=["spBv1.0/#"], target="local")

    def hear(self, kind, payload, source=NODE):
        return self.send(payload, topic=source.format(kind))

    def samples(self):
        return {body["signal"]["id"]: body["samples"][0] for body in self.bodies()}

    def values(self):
        return {name: sample["value"] for name, sample in self.samples().items()}

    def requests(self):
        return sum(output["topic"] == NODE.format("NCMD") for output in self.take())


def twin(server, name):
    return httpx.get(f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Equipment:Plant:{name}").json()


def state(server, name, attribute):
    found = twin(server, name).get(attribute, {})
    return found.get("value"), found.get("quality", {}).get("value")


def test_an_edge_node_lives_dies_and_is_born_again(start_server, monkeypatch):
    # pysparkplug still calls this method, which did nothing and has left paho.
    monkeypatch.setattr("paho.mqtt.client.Client.message_retry_set", lambda *_, **__: None, raising=False)
    server = start_server(EXAMPLE.read_text())
    commands = queue.Queue()
    node = psp.EdgeNode(
        "Plant", "Line1", [metric("load", 0.5)], cmd_callback=lambda _, sent: commands.put(sent)
    )
    node.register(psp.Device("Pump", [metric("count", 1, Type.INT64)]))
    node.connect("127.0.0.1", port=server.mqtt_port)
    try:
        wait_until(lambda: state(server, "Line1:Pump", "count") == (1, "GOOD"))
        node.update_device("Pump", [metric("count", LARGE_INTEGER, Type.INT64)])
        wait_until(lambda: state(server, "Line1:Pump", "count") == (LARGE_INTEGER, "GOOD"))
        assert commands.empty()

        with Client(server.mqtt_port) as client:  # a message out of sequence
            client.publish(NODE.format("NDATA"), data(seq=200))
        (request,) = commands.get(timeout=20).payload.metrics
        assert (request.name, request.value) == ("Node Control/Rebirth", True)

        # Its link is cut, so that the broker publishes its will.
        node._client._client.socket().shutdown(2)
        wait_until(lambda: state(server, "Line1:Pump", "count") == (LARGE_INTEGER, "STALE"))
        wait_until(lambda: state(server, "Line1:Pump", "count") == (LARGE_INTEGER, "GOOD"))
        assert state(server, "Line1", "load") == (0.5, "GOOD")
    finally:
        node.disconnect()


def test_aliases_and_types_survive_a_crash(start_server):
    server = start_server(EXAMPLE.read_text())
    with Client(server.mqtt_port) as client:
        client.publish(NODE.format("NBIRTH"), birth(metric("level", 1, Type.INT16, alias=7)))
        wait_until(lambda: state(server, "Line1", "level") == (1, "GOOD"))
    server.crash_and_restart()
    with Client(server.mqtt_port) as client:
        client.publish(NODE.format("NDATA"), data(metric(None, -3, Type.INT16, alias=7)))
        wait_until(lambda: state(server, "Line1", "level") == (-3, "GOOD"))
        client.publish(NODE.format("NDEATH"), death())
        wait_until(lambda: state(server, "Line1", "level") == (-3, "STALE"))


MOMENT = datetime(2026, 3, 14, 8, tzinfo=UTC)
SAME = {
    Type.INT8: -128,
    Type.INT32: -1,
    Type.INT64: -LARGE_INTEGER,
    Type.UINT32: 2**32 - 1,
    Type.UINT64: 2**64 - 1,
    Type.FLOAT: 21.1,
    Type.DOUBLE: 0.1,
    Type.BOOLEAN: False,
    Type.STRING: "é",
    Type.INT8_ARRAY: [-1, 2],
    Type.UINT64_ARRAY: [LARGE_INTEGER],
    Type.FLOAT_ARRAY: [0.1, -2.5],
    Type.STRING_ARRAY: ["a", "", "é"],
    Type.BOOLEAN_ARRAY: [True, False, False, True, True, False, False, False, True],
}


@pytest.mark.parametrize(
    ("datatype", "sent", "expected"),
    [
        *((datatype, value, value) for datatype, value in SAME.items()),
        (Type.DOUBLE, float("nan"), None),
        (Type.DATETIME, MOMENT, "2026-03-14T08:00:00Z"),
        (Type.DATETIME_ARRAY, [MOMENT], ["2026-03-14T08:00:00Z"]),
        (Type.BYTES, b"\x01", {"_edgecommonsBinary": {"encoding": "base64", "length": 1, "data": "AQ=="}}),
    ],
    ids=lambda value: value.name if isinstance(value, Type) else "",
)
def test_data_types(datatype, sent, expected):
    host = Host()
    assert host.hear("NBIRTH", birth(metric("m", sent, datatype, alias=0))).values() == {"m": expected}
    assert host.hear("NDATA", data(metric(None, sent, datatype, alias=0))).values() == {"m": expected}


def test_templates_data_sets_and_properties():
    payload = Payload(timestamp=START_MS, seq=0)
    payload.metrics.add(name="Motor type", datatype=19).template_value.is_definition = True
    payload.metrics.add(name="Node Control/Rebirth", datatype=11, boolean_value=False)
    speed = payload.metrics.add(name="Motor", datatype=19).template_value.metrics.add(
        name="rpm", datatype=3, int_value=9
    )
    speed.properties.keys.extend(["engUnit", "Quality"])
    speed.properties.values.add(type=12, string_value="1/min")
    speed.properties.values.add(type=3, int_value=0)
    table = payload.metrics.add(name="table", datatype=16).dataset_value
    table.columns.append("n")
    table.types.append(1)
    table.rows.add().elements.add(int_value=255)
    packed = Payload(uuid="SPBV1.0_COMPRESSED", body=gzip.compress(payload.SerializeToString()))

    motor, rows = Host().hear("DBIRTH", packed.SerializeToString(), PUMP).take()
    assert motor["topic"] == "ecv1/Plant:Line1:Pump/sparkplug/main/data/Motor_rpm"
    assert motor["payload"]["tags"] == {"group": "Plant", "node": "Line1", "device": "Pump"}
    assert motor["payload"]["body"] == {
        "signal": {"id": "Motor/rpm", "name": "rpm", "unit": "1/min"},
        "samples": [{"value": 9, "quality": "BAD", "qualityRaw": 0, "sourceTs": "2023-11-14T22:14:00Z"}],
    }
    assert rows["payload"]["body"]["samples"][0]["value"] == [{"n": -1}]


def test_a_devices_death_is_its_own_and_a_nodes_is_everyones():
    host = Host().hear("NBIRTH", birth(metric("node", 1.0)))
    host.hear("DBIRTH", birth(metric("pump", 1.0), seq=1), PUMP).hear(
        "DBIRTH", birth(metric("fan", 1.0), seq=2), NODE + "/Fan"
    )
    host.take()
    assert host.hear("DDEATH", psp.DDeath(START_MS, 3).encode(), PUMP).values() == {"pump": None}
    assert host.hear("NDEATH", death(number=0)).take() == []  # of an earlier session
    stale = host.hear("NDEATH", death()).samples()
    assert {name: sample["quality"] for name, sample in stale.items()} == {"node": "STALE", "fan": "STALE"}


@pytest.mark.parametrize("ahead_ms", [-3_600_000, 3_600_000])
def test_birth_death_and_birth_stay_in_order_whatever_the_nodes_clock(ahead_ms):
    host, at_ms = Host(), START_MS + ahead_ms
    born = birth(metric("m", 1.0, at_ms=at_ms), at_ms=at_ms)
    host.hear("NBIRTH", born).wait(5000)
    unchanged = birth(metric("m", 1.0, at_ms=at_ms), at_ms=at_ms + 6000)
    host.hear("NDEATH", death()).wait(1000)
    host.hear("NBIRTH", unchanged)
    times = [parse_rfc3339(body["samples"][0]["sourceTs"]) for body in host.bodies()]
    assert times == [at_ms, at_ms + 5000, at_ms + 5001]


def test_an_alias_of_a_dead_session_is_not_trusted():
    host = Host().hear("NBIRTH", birth(metric("m", 1.0, alias=1))).hear("NDEATH", death())
    host.take()
    (letter,) = host.hear("NDATA", data(metric(None, 2.0, alias=1))).take()
    assert letter["reason"] == "no birth has named the alias 1"


@pytest.mark.parametrize(
    ("setting", "on_unknown", "on_gap"), [("never", 0, 0), ("onUnknown", 1, 0), ("onGap", 1, 1)]
)
def test_rebirth_requests(setting, on_unknown, on_gap):
    host, unknown = Host(rebirth=setting), data(metric(None, 1.0, alias=1))
    assert host.hear("NDATA", unknown).hear("NDATA", unknown).requests() == on_unknown  # not one for each
    host.wait(10_000)
    host.hear("NBIRTH", birth(metric("m", 1.0, alias=1), seq=255))
    assert host.hear("NDATA", data(metric(None, 1.0, alias=1), seq=0)).requests() == 0
    assert host.hear("NDATA", data(metric(None, 1.0, alias=1), seq=2)).requests() == on_gap


def test_commands_and_host_states_are_passed_over():
    assert Host().hear("NCMD", b"x").hear("", b"{}", "spBv1.0/STATE/scada").take() == []


@pytest.mark.parametrize(
    ("kind", "payload", "cause"),
    [
        ("NDATA", b'{"a": 1}', "not Sparkplug B"),
        ("DDATA", b"", "the topic is not"),
        ("NDATA", Payload(uuid="SPBV1.0_COMPRESSED", body=b"xyz").SerializeToString(), "damaged"),
        (
            "NDATA",
            Payload(uuid="SPBV1.0_COMPRESSED", body=gzip.compress(bytes(17 << 20))).SerializeToString(),
            "over",
        ),
        (
            "NDATA",
            Payload(metrics=[{"name": "m", "datatype": 24, "bytes_value": b"1"}]).SerializeToString(),
            "type 24",
        ),
    ],
    ids=["json", "topic", "damaged", "huge", "array"],
)
def test_what_cannot_be_decoded_is_a_dead_letter(kind, payload, cause):
    (letter,) = Host().hear(kind, payload).take()
    assert cause in letter["reason"]


def test_a_change_to_a_twin_goes_down_as_a_command(start_server):
    server = start_server(EXAMPLE.read_text())
    subscription = EXAMPLE.with_name("subscription.json").read_text().replace("1883", str(server.mqtt_port))
    with Client(server.mqtt_port, PUMP.format("DCMD")) as node:
        httpx.post(f"{server.url}/ngsi-ld/v1/subscriptions", json=json.loads(subscription)).raise_for_status()
        node.publish(PUMP.format("DBIRTH"), birth(metric("speed", 1.0, Type.FLOAT)))
        pump = wait_until(lambda: twin(server, "Line1:Pump").get("id"))
        httpx.post(
            f"{server.url}/ngsi-ld/v1/entities/{pump}/attrs", json={"speedTarget": 90}
        ).raise_for_status()
        (written,) = psp.DCmd.decode(node.message().payload).metrics
    assert (written.name, written.datatype, written.value) == ("speed", Type.FLOAT, 90.0)


def commanded(value, datatype):
    rig = RouteRig(route("r", {"sparkplugCommand": {"types": {"m": datatype} if datatype else {}}}))
    rig.send("in/r", {"m": value})
    return rig


@pytest.mark.parametrize(
    ("value", "datatype", "sent_as"),
    [
        (True, None, Type.BOOLEAN),
        ("é", None, Type.STRING),
        (0.1, None, Type.DOUBLE),
        (-LARGE_INTEGER, None, Type.INT64),
        (-(2**31), "Int32", Type.INT32),
        (255.0, "UInt8", Type.UINT8),
        (-128, "Int8", Type.INT8),
        (2**64 - 1, "UInt64", Type.UINT64),
    ],
)
def test_command_types(value, datatype, sent_as):
    (message,) = commanded(value, datatype).drain()
    (written,) = psp.NCmd.decode(message.body).metrics
    assert (written.datatype, written.value) == (sent_as, value)


@pytest.mark.parametrize(
    ("value", "datatype"),
    [
        (128, "Int8"),
        (-1, "UInt16"),
        (1.5, "Int32"),
        (1e39, "Float"),
        (1, "Boolean"),
        (True, "Int8"),
        ([], None),
    ],
)
def test_a_command_that_its_type_cannot_hold_is_not_sent(value, datatype):
    rig = commanded(value, datatype)
    assert rig.drain() == []
    (letter,) = rig.drain("headrace.route.r.dead-letter")
    assert "the metric m takes" in letter.properties.headers["x-reason"]


@pytest.fixture(scope="module")
def plant(start_module_server):
    config = yaml.safe_load(EXAMPLE.read_text())
    sums = {"aggregate": {"window": "1000d", "fn": ["sum", "count"]}}
    config["routes"] += [
        route("sums", {"sparkplug": {}}, sums, subscribe=["spBv1.0/Plant/+/Gaps"]),
        route("writes", {"sparkplugCommand": {}}, publish={"topic": "spBv1.0/Plant/NCMD/{topic[2]}"}),
    ]
    return start_module_server(config)


def now_ms():
    return int(time.time() * 1000)


def tell(server, node, kind, *metrics, at_ms=None):
    """Each metric is given as its fields."""
    payload = Payload(timestamp=at_ms or now_ms(), metrics=metrics)
    with Client(server.mqtt_port) as client:
        client.publish(f"spBv1.0/Plant/{kind}/{node}", payload.SerializeToString())


def level(value, **more):
    return {"name": "level", "datatype": 10, "double_value": value, **more}


def recorded(server, node):
    params = {"entity": f"urn:ngsi-ld:Equipment:Plant:{node}", "attribute": "level"}
    return [row["value"] for row in httpx.get(f"{server.url}/api/v1/twins/history", params=params).json()]


@pytest.mark.parametrize(("before_ms", "after_ms"), [(3_600_000, 0), (0, -3_600_000), (3_600_000, 3_600_000)])
def test_a_twin_follows_a_node_that_is_reborn_with_another_clock(plant, before_ms, after_ms):
    node = f"Clock{before_ms}{after_ms}"
    tell(plant, node, "NBIRTH", level(1), at_ms=now_ms() + before_ms)
    tell(plant, node, "NDEATH")
    wait_until(lambda: state(plant, node, "level") == (1, "STALE"))
    tell(plant, node, "NBIRTH", level(2), at_ms=now_ms() + after_ms)
    wait_until(lambda: state(plant, node, "level") == (2, "GOOD"))
    assert parse_rfc3339(twin(plant, node)["level"]["observedAt"]) <= now_ms() + max(after_ms, 0) + 1
    tell(plant, node, "NDATA", level(3), at_ms=now_ms() + after_ms)
    wait_until(lambda: state(plant, node, "level") == (3, "GOOD"))


def test_historical_metrics_go_to_history_alone_and_transient_ones_never(plant):
    tell(plant, "Flags", "NBIRTH", level(5), at_ms=START_MS)
    tell(plant, "Flags", "NDATA", level(99, is_historical=True), at_ms=START_MS + 30_000)
    wait_until(lambda: recorded(plant, "Flags") == [5, 99])
    assert state(plant, "Flags", "level") == (5, "GOOD")
    tell(plant, "Flags", "NDATA", level(7, is_transient=True), at_ms=START_MS + 40_000)
    wait_until(lambda: state(plant, "Flags", "level") == (7, "GOOD"))
    assert recorded(plant, "Flags") == [5, 99]


def test_a_null_or_nan_invents_no_reading(plant):
    tell(plant, "Gaps", "NBIRTH", level(21.5), at_ms=START_MS)
    tell(plant, "Gaps", "NDATA", {"name": "level", "is_null": True}, at_ms=START_MS + 60_000)
    tell(plant, "Gaps", "NDATA", level(float("nan")), at_ms=START_MS + 61_000)
    with Client(plant.mqtt_port, "out/sums") as client:
        client.command("flush", route="sums")
        assert client.receive()["body"]["agg"] == {"sum": 21.5, "count": 1}
    wait_until(lambda: state(plant, "Gaps", "level") == (21.5, "BAD"))
    assert recorded(plant, "Gaps").count(21.5) == 1


def test_a_date_before_1970(plant):
    tell(plant, "Old", "NBIRTH", {"name": "built", "datatype": 13, "long_value": -86_400_000 % 2**64})
    wait_until(lambda: state(plant, "Old", "built") == ("1969-12-31T00:00:00Z", "GOOD"))


def test_aliases_name_template_members_and_address_commands(plant):
    def motor(member, **label):
        return {**label, "datatype": 19, "template_value": {"template_ref": "Drive", "metrics": [member]}}

    rpm = {"alias": 3, "datatype": 3}
    born = motor({**rpm, "name": "rpm", "int_value": 1}, name="Motor", alias=2)
    tell(
        plant, "Short", "NBIRTH", level(1, alias=1), born, {"name": "plain", "datatype": 9, "float_value": 0}
    )
    tell(plant, "Short", "NDATA", motor({**rpm, "int_value": 900}, alias=2))
    wait_until(
        lambda: any(
            isinstance(each, dict) and each.get("value") == 900 for each in twin(plant, "Short").values()
        )
    )
    with Client(plant.mqtt_port, "spBv1.0/Plant/NCMD/Short") as client:
        client.publish("in/writes/Short", {"level": 4, "Motor/rpm": 1200, "plain": 1})
        aliased, template, named = Payload.FromString(client.message().payload).metrics
    assert (aliased.alias, aliased.HasField("name"), aliased.double_value) == (1, False, 4)
    [member] = template.template_value.metrics
    assert (template.alias, template.template_value.template_ref, member.alias, member.int_value) == (
        2,
        "Drive",
        3,
        1200,
    )
    assert (named.name, named.HasField("alias"), named.float_value) == ("plain", False, 1)
