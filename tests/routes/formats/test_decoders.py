"""Each format, from a payload to a twin's readings. The cases follow each format's specification."""

import json

import cbor2
import pytest

from headrace.routes.formats import cbor, line_protocol, parts
from tests.support.routes import RouteRig, Simulated, route

ARRIVAL = "2023-11-14T22:14:00Z"
T0, T0_S = "2023-11-14T22:13:20Z", 1_700_000_000


def written(decode, *payloads, **twin):
    """For each reading: the twin's own name, the attribute, and its instance."""
    outputs = Simulated(decode=decode, target="twin", twin=twin).send(*payloads).take()
    assert all("entity" in each for each in outputs), outputs
    return [
        (each["entity"]["id"].removeprefix("urn:ngsi-ld:Device:"), name, instance)
        for each in outputs
        for name, instance in list(each["entity"].items())[2:]
    ]


def values(decode, payload, **twin):
    return {name: instance["value"] for _, name, instance in written(decode, payload, **twin)}


def refusal(decode, payload, **twin):
    (letter,) = Simulated(decode=decode, target="twin", twin=twin).send(payload).take()
    return letter["reason"]


@pytest.mark.parametrize(
    ("line", "measurement", "tags", "fields"),
    [
        ("m a=1,b=-1.5e3,c=.5,d=2i,e=-9223372036854775808i,f=18446744073709551615u 1", "m", {},
         {"a": 1.0, "b": -1500.0, "c": 0.5, "d": 2, "e": -(2**63), "f": 2**64 - 1}),
        ("m a=t,b=FALSE,c=True,d=nan", "m", {}, {"a": True, "b": False, "c": True, "d": None}),
        (r"my\ m\,x\=,k\=1=a\ b\,c f\ 1=1", "my m,x=", {"k=1": "a b,c"}, {"f 1": 1.0}),
        (r'm,p=C:\temp,q="x" s="a \"b\", c=d\\",e=""', "m", {"p": r"C:\temp", "q": '"x"'},
         {"s": 'a "b", c=d\\', "e": ""}),
        ('m s="two\nlines" 5', "m", {}, {"s": "two\nlines"}),
        ("# note\n\n  température,lieu=é   v=1   -5 \r\n", "température", {"lieu": "é"}, {"v": 1.0}),
    ],
)  # fmt: skip
def test_a_line_is_read(line, measurement, tags, fields):
    for _ in range(2):  # the second time its series is known
        (part,) = line_protocol.decode("t", 0, line.encode()).parts
        assert (part.envelope["header"]["name"], part.envelope["tags"]) == (measurement, tags)
        assert repr(part.body) == repr(fields)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m", "a field is name=value"),
        ("m a= 1", "a field is name=value"),
        ("m a=1, 1", "a field is name=value"),
        ('m a="open 1', "both its quotes"),
        ("m a=on 1", "a string needs quotes"),
        ("m a=1_0 1", "no number"),
        ("m a=1.5i 1", "not an integer"),
        ("m a=1e999 1", "out of range"),
        ("m a=9223372036854775808i 1", "out of range"),
        ("m a=-1u 1", "out of range"),
        ("m a=1 1.5", "not an integer"),
        ("m a=1 1 2", "only a timestamp"),
        ("m a=1 9223372036854775808", "check the precision"),
        ("m,t= a=1", "neither empty"),
        ("m,t=1,t=2 a=1", "twice"),
        (",t=1 a=1", "no measurement"),
        (f"m,t={'x' * 3000} a=1", "more than 2048"),
        (f'm a="{"x" * (1 << 20)}"', "more than 1048576"),
        ("m " + ",".join(f"f{n}=1" for n in range(10_001)), "more than 10000 fields"),
    ],
    ids=lambda case: case[:24],
)
def test_a_wrong_line_is_named(line, cause):
    reason = refusal("influx", f"m a=1 1\n{line}".encode())
    assert "line 2" in reason and cause in reason


def test_each_measurement_and_tag_set_has_a_twin_and_each_point_its_time():
    lines = rb"""cpu,host=a,core=0 v=1 1700000000000000000
cpu,core=0,host=a v=2 1000
cpu,core=0:host\=a v=3
mem v=4"""
    assert [(twin, each["observedAt"]) for twin, _, each in written("influx", lines)] == [
        ("in:r:cpu:core=0:host=a", T0),
        ("in:r:cpu:core=0:host=a", "1970-01-01T00:00:00.000001Z"),
        ("in:r:cpu:core=0%5C:host%5C=a", ARRIVAL),
        ("in:r:mem", ARRIVAL),
    ]


def test_points_fall_into_the_windows_of_their_own_series_and_time():
    lines = [f"m,h={h} v={v} {(T0_S + s) * 10**9}" for h, v, s in [("a", 1, 0), ("b", 10, 0), ("a", 3, 1)]]
    simulated = Simulated({"aggregate": {"window": "10s", "fn": ["avg"]}}, decode="influx")
    simulated.send("\n".join(lines).encode()).flush()
    found = [each["payload"] for each in simulated.take()]
    assert [(one["tags"]["h"], one["body"]["agg"]["avg"]) for one in found] == [("a", 2), ("b", 10)]
    assert {one["body"]["window"]["startMs"] for one in found} == {T0_S * 1000}


def test_routes_of_several_formats_share_a_message_and_a_failed_part_is_a_letter_of_its_own():
    picky = route("a", {"script": "#{r: 10 / body.v}"}, decode="influx")
    rig = RouteRig(picky, route("b", decode="text", subscribe=["in/a"]))
    lines = b"m v=5i 1700000000000000000\nm v=0i 1700000001000000000"
    rig.send("in/a", lines)
    sent = {message.topic: message.body for message in rig.drain()}
    assert sent["out/b"] == lines
    assert json.loads(sent["out/a"])["body"] == {"r": 2}
    assert json.loads(sent["out/a"])["header"]["timestamp"] == T0
    (letter,) = rig.drain("headrace.route.a.dead-letter")
    assert json.loads(letter.body)["body"] == {"v": 0}


def test_a_backlog_of_large_payloads_is_worked_off_whole():
    rig = RouteRig(route("a", decode="influx", subscribe=["in/a"]))
    rig.publish("ecv1/headrace/telemetry-processor/a/cmd/pause", b"{}", "amq.topic")
    rig.turn()
    rig.send("in/a", *["\n".join(f"m v={1000 * m + n}i {n}" for n in range(1000)).encode() for m in range(8)])
    assert rig.results() == []
    rig.publish("ecv1/headrace/telemetry-processor/a/cmd/resume", b"{}", "amq.topic")
    found = [each["body"]["v"] for _ in range(8) for each in rig.results()]
    assert found == list(range(8000))


def test_senml_resolves_its_bases():
    pack = [
        {"bn": "urn:dev:ow:1:", "bt": T0_S + 0.5, "bu": "A", "bver": 5, "n": "voltage", "u": "V", "v": 120.1},
        {"n": "current", "t": -0.5, "bv": 1, "v": 0.25, "bs": 100, "s": 7},
        {"bn": "", "bt": 0, "bu": "", "n": "urn:dev:ow:1:open", "t": -10, "vb": False},
        {"bn": "urn:dev:ow:2"},
        {"u": "lat", "vs": "north"},
        {"bn": "", "n": "raw", "vd": "aGk"},
    ]
    one = "in:r:urn:dev:ow:1"
    assert written("senml", pack) == [
        (one, "voltage", {"value": 120.1, "observedAt": "2023-11-14T22:13:20.500Z", "unitCode": "VLT"}),
        (one, "current", {"value": 1.25, "observedAt": T0, "unitCode": "AMP"}),
        (one, "current_sum", {"value": 107, "observedAt": T0}),
        (one, "open", {"value": False, "observedAt": "2023-11-14T22:13:50Z"}),
        ("in:r:urn:dev:ow:2", "lat", {"value": "north", "observedAt": ARRIVAL, "unitCode": "lat"}),
        ("in:r", "raw", {"value": "aGk", "observedAt": ARRIVAL}),
    ]


def test_senml_is_read_from_cbor_too():
    pack = cbor2.dumps([{-2: "d/", -3: T0_S, 0: "t", 1: "Cel", 2: 21.5}, {0: "raw", 8: b"hi"}])
    same = [{"bn": "d/", "bt": T0_S, "n": "t", "u": "Cel", "v": 21.5}, {"n": "raw", "vd": "aGk"}]
    assert written("senml", pack) == written("senml", same) != []


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        ({"n": "t"}, "an array"),
        ([{"n": "t", "v": "1"}], "record 1: its field v has the wrong type"),
        ([{"n": "t", "v": 1}, {"n": "t", "v": 1, "x_": 1}], "record 2: its field 'x_' must be understood"),
        ([{"n": "t", "v": 1, "bver": 11}], "version is 11"),
        ([{"n": "t", "v": 1, "vb": True}], "more than one value"),
        ([{"n": "t"}], "neither a value nor a sum"),
        ([{"v": 1}], "a name has"),
        ([{"n": "t", "v": 1, "t": T0_S * 1000}], "outside the years"),
        ([{}] * (parts.PARTS_MAX + 1), "more than 100000"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_wrong_senml_pack_is_named(pack, cause):
    assert cause in refusal("senml", pack)


def test_opcua_fields_keep_their_times_and_status():
    fields = {
        "Raw": 25.5,
        "Count": {
            "UaType": 8,
            "Value": "9007199254740993",
            "SourceTimestamp": "2023-11-14T22:13:19.1234567Z",
        },
        "Old": {"Value": {"Type": 6, "Body": 3}, "Status": 0, "SourceTimestamp": "0001-01-01T00:00:00Z"},
        "Doubted": {"Value": 1, "Status": {"Code": 0x40000000, "Symbol": "Uncertain"}},
        "Failed": {"StatusCode": 0x808C0000},
        "NoNumber": {"UaType": 11, "Value": "NaN"},
        "Place": {"X": 1, "Y": 2},
    }
    message = {"DataSetWriterId": 101, "Timestamp": T0, "Payload": fields}
    network = {"MessageId": "1", "MessageType": "ua-data", "PublisherId": "plc", "Messages": [message]}
    found = written("opcua", network, flatten=True)
    assert {twin for twin, _, _ in found} == {"in:r:plc:101"}
    assert [(name, each["value"], each["quality"], each["observedAt"]) for _, name, each in found] == [
        ("Raw", 25.5, "GOOD", T0),
        ("Count", 2**53 + 1, "GOOD", "2023-11-14T22:13:19.123456Z"),
        ("Old", 3, "GOOD", T0),
        ("Doubted", 1, "UNCERTAIN", T0),
        ("Failed", None, "BAD", T0),
        ("NoNumber", None, "BAD", T0),
        ("Place_X", 1, "GOOD", T0),
        ("Place_Y", 2, "GOOD", T0),
    ]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"MessageId": "1", "Messages": {"Payload": {"a": 1}}}, [("in:r", "GOOD")]),
        ([{"PublisherId": "p", "DataSetWriterName": "w", "Payload": {"a": 1}}], [("in:r:p:w", "GOOD")]),
        ({"DataSetWriterId": 1, "Status": {"Code": 1 << 31}, "Payload": {"a": 1}}, [("in:r:1", "BAD")]),
        ({"a": 1}, [("in:r", "GOOD")]),
        ({"MessageId": "1", "MessageType": "ua-metadata", "MetaData": {"Fields": []}}, []),
        ({"DataSetWriterId": 1, "SequenceNumber": 7}, []),
    ],
)
def test_opcua_headers_may_be_absent_and_only_data_is_read(payload, expected):
    assert [(twin, each["quality"]) for twin, _, each in written("opcua", payload)] == expected


@pytest.mark.parametrize(
    ("encoded", "value"),
    [
        ("f93e00", 1.5),
        ("f97e00", None),
        ("f7", None),
        ("3903e7", -1000),
        ("c249010000000000000000", 2**64),
        ("c349010000000000000000", -(2**64) - 1),
        ("c48221196ab3", 273.15),
        ("c5822003", 1.5),
        ("c11a514b67b0", 1363896240),
        ("4401020304", "AQIDBA"),
        ("9f018202039f0405ffff", [1, [2, 3], [4, 5]]),
        ("d9d9f7a201020304", {"1": 2, "3": 4}),
    ],
)
def test_cbor_becomes_json(encoded, value):
    assert Simulated(decode="cbor").send(bytes.fromhex(encoded)).bodies() == [value]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "not CBOR"),
        (b"\x9b" + b"\x7f" * 8, "not CBOR"),
        (b"\x5b" + b"\x00\x00\x7f" + b"\xff" * 5, "not CBOR"),
        (b"\x81" * 100 + b"\x00", "not CBOR"),
        (b"\xc6" * 50_000 + b"\x00", "not CBOR"),
        (b"\x01\x02", "goes on after"),
        (bytes.fromhex("d81c81d81d00"), "shared references"),
        (bytes.fromhex("a20101613102"), "spelt the same"),
        (bytes(cbor.BYTES_MAX + 1), "at most"),
    ],
    ids=lambda case: repr(case)[:20],
)
def test_wrong_cbor_is_named(payload, cause):
    assert cause in refusal("cbor", payload)


SAVED = [{"ts": T0_S * 1000, "values": {"t": 1}}, {"ts": T0_S * 1000 + 1000, "values": {"t": 2}}]


@pytest.mark.parametrize(
    ("decode", "payload"),
    [
        ("auto", SAVED),
        ("cbor", cbor2.dumps(SAVED)),
        ("readings", [{"time": T0, "t": 1}, {"timestamp": T0_S + 1, "name": "t", "value": 2}]),
    ],
    ids=["auto", "cbor", "readings"],
)
def test_an_array_gives_each_reading_its_own_time(decode, payload):
    assert written(decode, payload) == [
        ("in:r", "t", {"value": 1, "observedAt": T0}),
        ("in:r", "t", {"value": 2, "observedAt": "2023-11-14T22:13:21Z"}),
    ]


def test_auto_leaves_an_array_to_a_route_that_knows_its_shape():
    assert Simulated().send(SAVED).bodies() == [SAVED]
    assert Simulated({"split": {"path": "body"}}).send(SAVED).bodies() == SAVED
    assert values("auto", SAVED, attribute="log") == {"log": SAVED}
    assert values("auto", SAVED[0]) == SAVED[0]
    assert values("readings", SAVED[0]) == {"t": 1}
    several = [{"ts": 1, "deviceId": "a", "t": 1}, {"ts": 1, "deviceId": "b", "t": 2}]
    assert values("auto", several) == {"r": several}
    assert "not a time" in refusal("readings", [{"ts": "noon", "t": 1}])


def test_an_array_fills_windows():
    simulated = Simulated({"aggregate": {"window": "1s", "fn": ["sum"]}}).send(SAVED)
    simulated.flush()
    assert [(one["window"]["startMs"], one["agg"]["sum"]) for one in simulated.bodies()] == [
        (T0_S * 1000, 1),
        (T0_S * 1000 + 1000, 2),
    ]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b"ON", {"r": "ON"}),
        (b"online\r\n\0", {"r": "online"}),
        (b"True", {"r": True}),
        (b"21.5\0", {"r": 21.5}),
        (b'{"t":21.5}\0\0', {"t": 21.5}),
        (b'{"t":nan,"u":-Infinity,"s":"a \\" nan","h":40}', {"t": None, "u": None, "s": 'a " nan', "h": 40}),
    ],
)
def test_auto_reads_what_has_one_plain_meaning(payload, expected):
    assert values("auto", payload) == expected


@pytest.mark.parametrize("payload", [b"oops", b"ON OFF", b"21,5", b'{"t":1nan}', b'{"t":1}\0{"t":2}', b"\0"])
def test_auto_guesses_at_nothing_else(payload):
    assert "neither JSON" in refusal("auto", payload)


def test_a_missing_value_is_bad_and_leaves_as_sound_json():
    assert [each.get("quality") for _, _, each in written("auto", b'{"t":NaN,"h":1}')] == ["BAD", None]
    assert Simulated().send(b'{"t":nan}\0', b"ON").bodies() == [{"t": None}, "ON"]


def test_flatten_gives_names_that_q_can_use_and_is_off_by_default():
    body = {"ENERGY": {"Power": 12, "Phases": [1, 2]}, "switch:0": {"a": {"b": None}}, "PM2.5": 3}
    assert values("auto", body, flatten=True) == {
        "ENERGY_Power": 12,
        "ENERGY_Phases": [1, 2],
        "switch_0_a_b": None,
        "PM2_5": 3,
    }
    assert values("auto", body, flatten="arrays")["ENERGY_Phases_1"] == 2
    assert values("auto", body)["ENERGY"] == body["ENERGY"]


def test_flatten_loses_nothing_to_a_clash_and_leaves_out_what_the_mapping_uses():
    body = {"a": {"b": 1, "at": T0_S, "quality": "STALE"}, "a_b": 2}
    (_, clashed, first), (_, plain, second) = written("auto", body, flatten=True, observedAt="a.at")
    assert clashed.startswith("a_b__") and first == {"value": 1, "observedAt": T0, "quality": "STALE"}
    assert (plain, second) == ("a_b", {"value": 2, "observedAt": T0})


def test_flatten_is_bounded():
    wide = {name: dict.fromkeys(map(str, range(6000)), 1) for name in "ab"}
    assert "more than 10000 members" in refusal("auto", wide, flatten=True)
    assert "more than 1024 characters" in refusal("auto", {"a" * 1024: {"b": 1}}, flatten=True)
    deep = json.loads('{"a":' * 19 + "1" + "}" * 19)
    assert values("auto", deep, flatten=True) == {"_".join("a" * 17): {"a": {"a": 1}}}


def test_as_number():
    body = {"a": " 21.5", "b": "ON", "c": "n/a", "d": False, "e": "7"}
    assert repr(values("auto", body, **{"as": "number"})) == repr(
        {"a": 21.5, "b": 1, "c": "n/a", "d": 0, "e": 7}
    )
    assert values("auto", body, **{"as": {"a": "number", "c": "number"}}) == {**body, "a": 21.5, "c": None}
    ((_, _, missing),) = written("auto", body, properties={"x": {"value": "c", "as": "number"}})
    assert (missing["value"], missing["quality"]) == (None, "BAD")


@pytest.mark.parametrize(
    ("given", "wait_h", "expected"),
    [
        ("2023-11-14T23:13:20", 0, T0),
        ("2023-11-14T22:13:20Z", 0, T0),
        (T0_S, 0, T0),
        ("2024-10-27T02:30:00", 0, "2024-10-27T00:30:00Z"),
        ("2024-10-27T02:30:00", 9000, "2024-10-27T01:30:00Z"),
    ],
)
def test_a_time_with_no_zone_is_in_the_mappings(given, wait_h, expected):
    simulated = Simulated(target="twin", twin={"observedAt": "at", "timezone": "Europe/Berlin"})
    simulated.wait(wait_h * 3_600_000)
    (output,) = simulated.send({"at": given, "t": 1}).take()
    assert output["entity"]["t"]["observedAt"] == expected


def test_a_wrong_zone_is_refused():
    with pytest.raises(ValueError, match="not a time zone"):
        Simulated(target="twin", twin={"observedAt": "at", "timezone": "Mars/Olympus"})
