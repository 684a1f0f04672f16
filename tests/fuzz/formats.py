"""The payload formats. Whatever the bytes, a route writes JSON's values to a twin, or makes a dead letter."""

import json

import cbor2

from headrace.routes.formats.line_protocol import LineReader
from tests.support.routes import Simulated


def decoding(name):
    route = Simulated(decode=name, target="twin", twin={"flatten": "arrays", "as": "number"})

    def target(data):
        json.dumps(route.send(data).take(), allow_nan=False)
        route.steps.clear()

    return target


_influx = decoding("influx")


def _points(text, unit_ns=1):
    points = LineReader(text, unit_ns).read(len(text))
    return points, [(one.series.measurement, one.series.tags, one.fields, one.time_ns) for one in points]


def line_protocol(data):
    """The lines that /write publishes mean what the request's lines meant, known series or not."""
    _influx(data)
    text = data.decode(errors="surrogateescape")
    points, meant = _points(text, 1000)
    assert _points(text, 1000)[1] == meant
    assert _points("\n".join(point.line for point in points).encode().decode())[1] == meant


LINE_SEEDS = [
    b"cpu,host=a,core=0 idle=97.5,user=2i,up=t 1700000000\ncpu,host=a,core=0 idle=-1e3,n=7u 1700000010\n",
    b'# note\n\nmy\\ room,a\\=b=c\\,d s="x \\"y\\"\n z,\\\\",f\\ 1=nan  -5\r\n  m v=1',
]
_PACK = [
    {"bn": "urn:dev:ow:1:", "bt": 1.7e9, "bu": "A", "bv": 1, "bver": 10, "n": "volt", "u": "V", "v": 120.1},
    {"n": "current", "t": -5, "v": 1.2, "s": 30},
    {"n": "door", "vb": True},
]
SENML_SEEDS = [
    json.dumps(_PACK).encode(),
    cbor2.dumps([{-2: "/3303/0/", -3: 1700000000, 0: "5700", 2: 21.5}, {0: "raw", 6: 1.5, 8: b"hi"}]),
]
_FIELDS = {
    "a": {"UaType": 8, "Value": "5", "Status": {"Code": 1 << 30}, "SourceTimestamp": "2024-03-14T08:00:00Z"},
    "b": {"Value": {"Type": 11, "Body": ["NaN", 1]}, "StatusCode": 1 << 31},
    "c": {"X": 1},
}
_DATA_SET = {"DataSetWriterId": 1, "Timestamp": "2024-03-14T08:00:01Z", "Status": 0, "Payload": _FIELDS}
OPCUA_SEEDS = [
    json.dumps(
        {"MessageId": "m", "MessageType": "ua-data", "PublisherId": "p", "Messages": [_DATA_SET]}
    ).encode(),
    json.dumps([_DATA_SET, _FIELDS]).encode(),
]
CBOR_SEEDS = [
    cbor2.dumps({"t": 21.5, 1: b"x", "n": {"big": 1 << 70, "f": cbor2.CBORTag(4, [-2, 27315]), "l": [None]}}),
    cbor2.dumps([{"ts": cbor2.CBORTag(1, 1700000000), "values": {"t": cbor2.CBORTag(5, [-1, 3])}}]),
]
READINGS_SEEDS = [
    b'[{"ts":1700000000000,"values":{"t":1,"a":{"b:0":[1,"2"]}}},{"time":"2024-03-14T08:00:00","t":nan}]\0',
    b'[{"timestamp":1700000000,"name":"t","value":-inf,"quality":"BAD"}]',
    b"ON\0",
]
