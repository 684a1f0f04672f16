"""Text and files from a user. Each reader either works or raises the one error that it documents."""

import tempfile
from contextlib import suppress
from pathlib import Path as File

from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.recording import Recording
from headrace.routes.edgecommons.protobuf import codec
from headrace.routes.formats import payloads
from headrace.routes.items.item import Unprocessable
from headrace.routes.items.paths import MISSING, Path
from headrace.routes.scripts.rhai.engine import RhaiScript
from headrace.routes.scripts.script import Limits, ScriptError
from headrace.twins.model.errors import NgsiError
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.q import parse_q
from headrace.twins.query.q_match import compile_q
from headrace.twins.query.scope import parse_scope_query
from headrace.twins.query.types import parse_type_selection

_BODY = {"a": {"b": None, "s": "héllo"}, "rows": [{"v": [1, 2.5]}, {"v": 3}, {}], "x.y": 4}
_ITEM = payloads.decode("a/b", 0, b'{"a":{"b":null},"rows":[{"v":[1,2]},{"v":3},{}],"x.y":4}')
_ENTITY = expand_entity(
    {
        "id": "urn:a:1",
        "type": "T",
        "n": {"type": "Property", "value": 3, "observedAt": "2024-01-01T00:00:00Z", "m": {"value": "x"}},
        "o": {"type": "Property", "value": {"k": [1, "a", None, {"j": True}]}},
        "s": {"type": "LanguageProperty", "languageMap": {"en": "text"}},
        "r": {"type": "Relationship", "object": "urn:a:1"},
    },
    CORE,
)


def q(data):
    text = data.decode(errors="replace")
    with suppress(NgsiError):
        assert compile_q(parse_q(text, CORE), lambda _: _ENTITY)(_ENTITY) in (True, False)
    with suppress(NgsiError):
        parse_scope_query(text)
    with suppress(NgsiError):
        parse_type_selection(text, CORE)


def key_paths(data):
    try:
        path = Path(data.decode(errors="replace"))
    except ValueError:
        return
    assert path.first(_ITEM) == next(iter(path.all(_ITEM)), MISSING)


def rhai(data):
    with suppress(ScriptError):
        script = RhaiScript(data.decode(errors="replace"), ["body", "topic"], Limits(2000, 100_000))
        script.evaluate({"body": _BODY, "topic": "a/b"})


def recordings(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            recording = Recording(File(file.name), ReadOptions())
        except RecordingError:
            return
        assert len(list(recording.rows())) <= recording.row_count


def envelopes(data):
    with suppress(Unprocessable):
        item = payloads.decode("a/b", 0, data)
        item.device()
        payloads.encode(item)


Q_SEEDS = [
    b'n>2;(n.m=="x"|!z);n==1..5,7',
    b'o[k][j]==true|s[en]~="^t.*"|s[*]!~=a',
    b"r{T:n}<=3e2;n.observedAt>2023-01-01T00:00:00Z;r==urn:a:1,urn:a:2",
    b"(/a/+;/b/#),/c",
    b"(A;B)|C,D",
]
KEY_PATH_SEEDS = [b"body.rows[].v[-1]", b'["x.y"]', b"topic[1]", b"identity.device", b"tags['a'].b[0][]"]
RHAI_SEEDS = [
    b"fn f(x) { if x < 2 { x } else { f(x - 1) * 2 ** 3 % 7 } } #{a: f(4), b: `t${topic}`}",
    b"let t = 0.0; for (r, i) in body.rows { t += r?.w ?? r.len(); if i > 1 { break; } } t.round().to_int()",
    b'body.rows.map(|r| r.keys()).filter(|k| "v" in k).reduce(|a, k| a + k.len, 0) << 2',
    b'switch body.a.s.sub_string(1, 2).to_upper() { "a" | "b" => 1, 1..5 => 2, _ => [0x1F, \'c\', 1e3] }',
    b'try { throw "x"; } catch (e) { let n = parse_int("12"); while n > 0 { n -= 5 } /* c */ [e, n].pop() }',
    b'let a = topic.split("/"); a.insert(1, "z"); a.sort(); a[0] += "-"; do { a.shift(); } until a == []',
]
RECORDING_SEEDS = [
    b"time,flow,level\n2024-03-14 08:00:00,1234.5,-3\n2024-03-14 08:01:00,12.25,4\n",
    'sep=;\r\nDate;Time;Débit\r\n14/03/2024;8:00 PM;"1.234,5"\r\n15/03/2024;9:00 AM;n/a\r\n'.encode("utf-16"),
    b"ts\ttag\tvalue\tquality\n1710403200\ta\t1\tGOOD\n1710403260.5\tb\ttrue\t192\n",
    b'{"time":"2024-03-14T08:00:00+01:00","a":{"b":1}}\n{"time":"2024-03-14T08:01:00Z","a":{"b":2e3}}\n',
    b'[{"timestamp":1710403200000,"v":[1,2]},{"timestamp":1710403260000,"v":null}]',
]
_UPDATE = {
    "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "timestamp": "2024-03-14T08:00:00Z"},
    "identity": {"hier": [{"level": "device", "value": "pump"}], "path": "pump", "component": "c"},
    "tags": {"site": "weir"},
    "body": {
        "signal": {"id": "n"},
        "samples": [{"value": [1, {"a": 2.5}], "quality": "GOOD", "sourceTs": "2024-03-14T08:00:00Z"}],
    },
}
ENVELOPE_SEEDS = [
    codec.encode(_UPDATE),
    codec.encode({**_UPDATE, "header": {"name": "Other", "version": "1"}, "body": _BODY}),
    repr(_UPDATE).replace("'", '"').encode(),
]
