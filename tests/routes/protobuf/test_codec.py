import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.routes.edgecommons.protobuf.codec import EnvelopeError, decode, encode, looks_like_envelope
from headrace.routes.edgecommons.protobuf.schema import SIGNAL, TYPED_BODIES
from headrace.routes.edgecommons.protobuf.sink import sink_record
from headrace.routes.edgecommons.protobuf.writing import DEPTH_MAX

VECTORS_FILE = Path(__file__).parents[4] / "shared/data/envelopes/vectors.json"
VECTORS = (
    [pytest.param(vector, id=vector["name"]) for vector in json.loads(VECTORS_FILE.read_text())]
    if VECTORS_FILE.exists()
    else [pytest.param(None, marks=pytest.mark.skip(reason="the envelope vectors are not beside the repo"))]
)
KINDS = {
    "signal": SIGNAL,
    "state": "state_update",
    "config": "config_update",
    "metric": "metric_update",
    "none": "",
}
HEADER = {"name": "Reading", "version": "1.0", "uuid": "u-1", "timestamp_ms": 1_773_475_200_000}
IDENTITY = {"hier": [{"level": "device", "value": "gw"}], "path": "gw", "component": "adapter"}


def exactly(envelope):
    """Text that tells 0, 0.0 and false apart, with the header's time as an instant."""
    instant = datetime.fromisoformat(envelope["header"]["timestamp"]).timestamp()
    return json.dumps({**envelope, "header": {**envelope["header"], "timestamp": instant}}, sort_keys=True)


def through_the_wire(body, kind=None, **parts):
    envelope, kind = decode(encode({"header": HEADER, "body": body, **parts}, kind))
    return envelope["body"], kind


@pytest.mark.parametrize("vector", VECTORS)
def test_vector_decodes_and_round_trips(vector):
    payload = bytes.fromhex(vector["hex"])
    word = vector["name"].split("-")[0]
    assert looks_like_envelope(payload)
    envelope, kind = decode(payload)
    assert (exactly(envelope), kind) == (exactly(vector["projection"]), KINDS.get(word, word))
    assert decode(encode(vector["projection"], kind)) == (envelope, kind)
    assert exactly(decode(encode(envelope, kind))[0]) == exactly(envelope)


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(min_size=1, max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["status", "uptimeSecs", "config", "dimensions", "alarm", "extra", "x", ""]),
            inner,
            min_size=1,
            max_size=3,
        )
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(values, st.sampled_from([None, "structured", "opaque", "", *sorted(set(TYPED_BODIES) - {"command"})]))
def test_any_body_survives_whatever_kind_it_came_as(body, kind):
    found, _ = through_the_wire(body, kind)
    assert json.dumps(found, sort_keys=True) == json.dumps(body, sort_keys=True)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_damaged_bytes_decode_or_are_refused(data):
    body = {"signal": {"id": "a", "address": {"ns": 4}}, "samples": [{"value": [1.5, "x"]}]}
    payload = bytearray(encode({"header": HEADER, "identity": IDENTITY, "body": body}, SIGNAL))
    for _ in range(data.draw(st.integers(1, 3))):
        payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    try:
        envelope, _ = decode(bytes(payload))
    except EnvelopeError:
        return
    assert json.dumps(envelope, allow_nan=False)


def test_a_reshaped_signal_update_gains_no_samples():
    assert through_the_wire({"celsius": 20.0}, SIGNAL) == ({"celsius": 20.0}, "structured")
    assert through_the_wire(2882429806056571124, SIGNAL) == (2882429806056571124, "structured")


def test_what_a_typed_field_cannot_hold_is_kept():
    body = {"signal": {"id": 7}, "samples": [{"value": 1, "quality": 192}]}
    assert through_the_wire(body, SIGNAL) == (body, SIGNAL)
    assert through_the_wire({"samples": [1, 2]}, SIGNAL) == ({"samples": [1, 2]}, SIGNAL)


def test_sample_times_fill_their_milliseconds_in_either_spelling():
    body, _ = through_the_wire({"samples": [{"source_ts": "2026-03-14T09:00:00.5+01:00"}]}, SIGNAL)
    assert body["samples"] == [{"sourceTs": "2026-03-14T09:00:00.5+01:00", "sourceTsMs": 1_773_475_200_500}]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("Telemetry", SIGNAL), ("STATE", "state_update"), ("Evt", "event"), ("METRIC", "structured")],
)
def test_the_name_chooses_the_kind(name, kind):
    assert decode(encode({"header": {**HEADER, "name": name}, "body": {"samples": []}}))[1] == kind


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_the_deepest_value_that_we_write_can_be_read():
    body = {"samples": [{"x": nested(DEPTH_MAX)}]}
    assert through_the_wire(body, SIGNAL)[0] == body


@pytest.mark.parametrize(
    ("envelope", "cause"),
    [
        ({"body": 1}, "needs a header"),
        ({"header": {"name": "x"}}, "a name and a version"),
        ({"header": {**HEADER, "uuid": 5}}, "header.uuid"),
        ({"header": HEADER, "tags": [1]}, "tags"),
        ({"header": HEADER, "body": float("nan")}, "nan"),
        ({"header": HEADER, "body": 2**64}, "64 bits"),
        ({"header": HEADER, "body": {1: 2}}, "cannot carry"),
        ({"header": HEADER, "body": "\ud800"}, "cannot carry"),
        ({"header": HEADER, "body": bytes(65_537)}, "65536"),
        ({"header": HEADER, "body": nested(DEPTH_MAX + 1)}, "deep"),
    ],
)
def test_data_that_cannot_travel_is_refused(envelope, cause):
    with pytest.raises(EnvelopeError, match=cause):
        encode(envelope)


@pytest.mark.parametrize(
    "change", [{"hier": []}, {"component": ""}, {"instance": "data"}, {"hier": [{"level": "device"}]}]
)
def test_a_malformed_identity_is_refused(change):
    with pytest.raises(EnvelopeError, match=r"identity|instance"):
        decode(encode({"header": HEADER, "identity": IDENTITY | change}))


@pytest.mark.parametrize("payload", [b"", b"21.5", b'\n{"temperature": 21.5}', b'{"a":\n1234}'])
def test_json_does_not_look_like_an_envelope(payload):
    assert not looks_like_envelope(payload)


def test_sinks_get_wire_names_and_metadata():
    body = {"samples": [{"value": b"\x01\x02", "qualityRaw": 2882429806056571124}]}
    payload = encode({"header": HEADER, "identity": IDENTITY, "body": body}, SIGNAL)
    value, metadata = sink_record(payload, "json")
    assert json.loads(value) == {
        "header": {**HEADER, "timestamp": "2026-03-14T08:00:00Z"},
        "identity": {**IDENTITY, "instance": ""},
        "body": {"samples": [{"value": "AQI=", "quality_raw": 2882429806056571124}]},
        "body_case": SIGNAL,
        "sink_metadata": metadata,
    }
    assert metadata.pop("edgecommons.originalWireKind") == "edgecommons-protobuf-v1"
    assert metadata == {
        "edgecommons.wireKind": "edgecommons-protobuf-v1",
        "edgecommons.sink.payloadFormat": "json",
        "edgecommons.header.name": "Reading",
        "edgecommons.header.version": "1.0",
        "edgecommons.bodyCase": SIGNAL,
        "edgecommons.identity.path": "gw",
        "edgecommons.identity.component": "adapter",
        "edgecommons.tags.present": "false",
    }
    assert sink_record(payload, "protobuf") == (
        payload,
        {**metadata, "edgecommons.sink.payloadFormat": "protobuf"},
    )


def test_sinks_get_commands_whole():
    value, _ = sink_record(encode({"header": HEADER, "body": {"route": "a"}}, "command"), "json")
    assert json.loads(value)["body"] == {"verb": "Reading", "payload": {"route": "a"}}


def test_protobuf_is_not_imported_until_used():
    code = (
        "import sys, headrace.routes.edgecommons.protobuf.codec; sys.exit('google.protobuf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
