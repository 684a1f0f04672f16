"""InfluxDB's write endpoints, on the starter's routes."""

import gzip
import hashlib
import json
from importlib.resources import files

import httpx
import pytest
import yaml
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from tests.support.routes import Client, route
from tests.support.server import wait_until
from tests.support.users import users

STARTER = yaml.safe_load(files("headrace.cli").joinpath("starter.yaml").read_text())
T0, T0_S = "2023-11-14T22:13:20.000Z", 1_700_000_000
KEY = "a-key-of-the-agent"
ROLES = [
    {"name": "agent", "permissions": [{"allow": ["write"], "topics": ["influx/plant/cpu"]}]},
    {"name": "device", "permissions": [{"allow": ["write"], "topics": ["influx/{user}/#"]}]},
    {"name": "all", "permissions": [{"allow": ["read"], "entityTypes": ["*"], "management": ["*"]}]},
]
HOSTS = route(
    "hosts",
    subscribe=["influx/+/up"],
    decode="influx",
    target="twin",
    twin={"id": "urn:ngsi-ld:Host:host:{tags.host}"},
)


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(STARTER | {"http": {"bodyBytesMax": 1 << 20}})


def write(server, lines, headers=None, **params):
    return httpx.post(f"{server.url}/write", content=lines, headers=headers, params={"db": "plant", **params})


def history(server, name, attribute, count, kind="Measurement:influx:plant", auth=None):
    params = {"entity": f"urn:ngsi-ld:{kind}:{name}", "attribute": attribute}

    def rows():
        answer = httpx.get(f"{server.url}/api/v1/twins/history", params=params, auth=auth)
        return answer.json() if answer.is_success and len(answer.json()) >= count else None

    return [(row["time"], row["value"]) for row in wait_until(rows)]


@pytest.mark.parametrize("zipped", [False, True])
def test_the_official_client_writes_unchanged(server, zipped):
    point = Point("tank").tag("site", f"weir{zipped}").tag("bay", "1").time(T0_S, WritePrecision.S)
    point.field("level", 1.5).field("fills", 2**60).field("is open", True).field("note", 'a "b"\nc\\')
    with InfluxDBClient(server.url, token="any", org="any", enable_gzip=zipped) as client:
        assert client.ping() and client.version()
        client.write_api(SYNCHRONOUS).write("plant", record=point)
        with pytest.raises(ApiException, match="a string needs quotes"):
            client.write_api(SYNCHRONOUS).write("plant", record="tank level=high")
    name = f"tank:bay=1:site=weir{zipped}"
    assert history(server, name, "level", 1) == [(T0, 1.5)]
    url = f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Measurement:influx:plant:{name}"
    twin = httpx.get(url, params={"format": "simplified"}).json()
    assert (twin["fills"], twin["is_open"], twin["note"]) == (2**60, True, 'a "b"\nc\\')


def test_what_telegraf_sends_as_it_starts_is_answered(server):
    created = httpx.post(f"{server.url}/query", data={"q": 'CREATE DATABASE "telegraf"'})
    assert created.json() == {"results": [{"statement_id": 0}]}
    assert httpx.get(f"{server.url}/health").json()["status"] == "pass"
    assert httpx.head(f"{server.url}/ping").status_code == 204
    assert "not served" in httpx.get(f"{server.url}/query?q=SELECT+1").json()["error"]


def test_points_are_published_by_measurement_with_times_in_nanoseconds(server):
    with Client(server.mqtt_port, "influx/#") as client:
        assert write(server, "a v=1 2\nb/# v=2\na v=3 4\n", precision="m", rp="week").status_code == 204
        assert [(each.topic, each.payload) for each in client.received()] == [
            ("influx/plant%2Fweek/a", b"a v=1 120000000000\na v=3 240000000000"),
            ("influx/plant%2Fweek/b%2F%23", b"b/# v=2"),
        ]


def test_sound_lines_are_taken_beside_those_that_are_refused(server):
    answer = write(server, b'part v=1 1\npart v= 2\npart s="\xff" 3\npart v=4 4', precision="s")
    assert answer.status_code == 400
    assert answer.json()["error"].startswith("partial write of 2 points: unable to parse line 2")
    assert "line 3" in answer.json()["message"] and answer.json()["error"].endswith("not UTF-8 dropped=2")
    assert [value for _, value in history(server, "part", "v", 2)] == [1, 4]


@pytest.mark.parametrize(
    ("body", "options", "status", "cause"),
    [
        (b"m v=1", {"db": ""}, 400, "db is required"),
        (b"m v=1", {"precision": "days"}, 400, "precision"),
        (b"m v=1", {"headers": {"Content-Encoding": "gzip"}}, 400, "not gzip"),
        (b"m v=1", {"headers": {"Content-Encoding": "br"}}, 415, "not gzip"),
        (gzip.compress(bytes(2 << 20)), {"headers": {"Content-Encoding": "gzip"}}, 413, "once unzipped"),
    ],
    ids=["database", "precision", "damaged", "brotli", "large"],
)
def test_a_wrong_request_is_named(server, body, options, status, cause):
    answer = write(server, body, **options)
    assert answer.status_code == status and cause in answer.json()["error"]


def test_an_acknowledged_body_survives_a_crash_and_its_resend_counts_once(server):
    lines = "\n".join(f"big,n={n % 2} v={n}i {T0_S + n // 2}" for n in range(6000))
    assert write(server, lines, precision="s").status_code == 204
    server.crash_and_restart()
    assert [value for _, value in history(server, "big:n=1", "v", 3000)] == list(range(1, 6000, 2))
    assert write(server, f"{lines}\nbig,n=1 v=-1i {T0_S + 3000}", precision="s").status_code == 204
    assert [value for _, value in history(server, "big:n=1", "v", 3001)] == [*range(1, 6000, 2), -1]


def test_points_within_one_microsecond_are_all_kept(server):
    assert write(server, "\n".join(f"close v={n} {T0_S * 10**9 + n}" for n in range(3))).status_code == 204
    assert [value for _, value in history(server, "close", "v", 3)] == [0, 1, 2]


def test_a_resend_counts_once_with_times_in_nanoseconds(server):
    lines = [f"fine v={n} {(T0_S + n) * 10**9 + 123_456_789}" for n in range(4)]
    for body in (lines[:3], lines[:3], lines[2:], [f"fine v=4 {(T0_S + 9) * 10**9}"]):
        assert write(server, "\n".join(body)).status_code == 204
    assert [value for _, value in history(server, "fine", "v", 5)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "bodies"), [("split", [[1], [2], [3]]), ("falling", [[1], [0]]), ("mixed", [[2, 5000, 1]])]
)
def test_neighbours_within_a_microsecond_are_kept_however_they_come(server, name, bodies):
    for body in bodies:
        assert write(server, "\n".join(f"{name} v={n} {T0_S * 10**9 + n}" for n in body)).status_code == 204
    sent = sorted(n for body in bodies for n in body)
    assert sorted(value for _, value in history(server, name, "v", len(sent))) == sent


def test_a_field_does_not_date_its_point(server):
    assert write(server, f"job ts={T0_S}i,took=2").status_code == 204
    assert history(server, "job", "took", 1)[0][0] > "2024"


def test_q_selects_by_tags_whatever_they_and_the_fields_are_named(server):
    for n in range(2):
        lines = f"fan,location=hall,type=a v={n},location=1,tags=7\nfan,location=roof,type=a v={n}"
        assert write(server, lines).status_code == 204
    history(server, "fan:location=roof:type=a", "v", 2)
    params = {"type": "Measurement", "q": 'tags[location]=="hall";v==1', "format": "simplified"}
    [found] = httpx.get(f"{server.url}/ngsi-ld/v1/entities", params=params).json()
    assert (found["tags"], found["body_tags"]) == ({"location": "hall", "type": "a"}, 7)
    assert len(history(server, "fan:location=hall:type=a", "tags", 1)) == 1


def test_tags_that_were_deleted_or_overwritten_come_back_with_the_next_point(server):
    url = f"{server.url}/ngsi-ld/v1/entities/urn:ngsi-ld:Measurement:influx:plant:kiln:bay=2"
    for method, body in (("DELETE", None), ("PATCH", {"type": "Property", "value": "other"})):
        assert write(server, "kiln,bay=2 v=1\n" * 3).status_code == 204
        assert httpx.request(method, f"{url}/attrs/tags", json=body).status_code == 204
        assert write(server, "kiln,bay=2 v=2").status_code == 204
        assert httpx.get(url).json()["tags"]["value"] == {"bay": "2"}


def test_points_that_nothing_takes_are_refused_and_dedupe_keeps_a_resend_from_a_sum(start_server):
    stages = [
        {"dedupe": {"by": "{identity.device} {header.timestamp}"}},
        {"aggregate": {"window": "3", "fn": ["sum"]}},
    ]
    server = start_server(
        {"routes": [route("sums", *stages, subscribe=["influx/plant/up"], decode="influx")]}
    )
    with Client(server.mqtt_port, "out/#") as client:
        nothing, some = write(server, "down v=1\ndown v=2"), write(server, "up v=1 1000\ndown v=2")
        assert nothing.status_code == 404 and "'influx/plant/down'" in nothing.json()["error"]
        assert nothing.json()["error"].endswith("dropped=2")
        assert some.status_code == 400 and some.json()["error"].startswith("partial write of 1 points")
        assert write(server, "up v=1 1000\nup v=10 2000\nup v=100 3000").status_code == 204
        [window] = wait_until(client.received)
    assert json.loads(window.payload)["body"]["agg"]["sum"] == 111


def test_the_starter_flattens_and_reads_saved_up_readings(server):
    saved = [{"ts": T0_S * 1000 + 1000 * n, "values": {"ENERGY": {"Power": n}}} for n in range(2)]
    with Client(server.mqtt_port) as client:
        client.publish("sensors/plug", saved)
    assert history(server, "plug", "ENERGY_Power", 2, "Sensor") == [(T0, 0), ("2023-11-14T22:13:21.000Z", 1)]
    found = httpx.get(f"{server.url}/ngsi-ld/v1/entities", params={"type": "Sensor", "q": "ENERGY_Power>0"})
    assert [each["id"] for each in found.json()] == ["urn:ngsi-ld:Sensor:plug"]


def test_each_way_of_logging_in_works_and_rights_are_those_of_the_topic(start_server):
    agent, *others = users(agent="agent", reader="all", pump="device")
    agent["apiKeyHashes"] = [hashlib.sha256(KEY.encode()).hexdigest()]
    server = start_server(
        {
            "routes": [*STARTER["routes"], HOSTS],
            "streams": STARTER["streams"],
            "access": {"roles": ROLES, "users": [agent, *others]},
        }
    )
    logins = [
        {"headers": {"Authorization": f"Token {KEY}"}},
        {"headers": {"Authorization": "Token agent:pw"}},
        {"headers": {"Authorization": "Basic YWdlbnQ6cHc="}},
        {"u": "agent", "p": "pw"},
    ]
    for number, login in enumerate(logins):
        assert write(server, f"cpu,host=a v={number} {number}000", **login).status_code == 204
    assert write(server, "cpu v=1").json()["code"] == "unauthorized"
    assert write(server, "cpu v=1", u="agent", p="wrong").status_code == 401
    assert httpx.get(f"{server.url}/ping").status_code == 204
    refused = write(server, "mem v=1\ncpu,host=a v=4 4000", **logins[0])
    assert refused.status_code == 403 and "influx/plant/mem" in refused.json()["error"]
    assert [value for _, value in history(server, "cpu:host=a", "v", 5, auth=("reader", "pw"))] == [
        0,
        1,
        2,
        3,
        4,
    ]

    assert (
        write(server, "up,host=other v=1\nup,host=pump v=2", db="pump", u="pump", p="pw").status_code == 204
    )
    assert history(server, "pump", "v", 1, "Host:host", ("reader", "pw"))[0][1] == 2
    assert httpx.get(f"{server.url}/api/v1/routes/hosts", auth=("reader", "pw")).json()["deadLetters"] == 1


def test_a_point_replaces_only_that_of_its_own_nanosecond_across_restarts(start_server):
    def send(*points):
        lines = "\n".join(f"m v={value} {T0_S * 10**9 + nanos}" for nanos, value in points)
        assert write(server, lines).status_code == 204

    def values():
        return sorted(value for _, value in history(server, "m", "v", 1))

    server = start_server(STARTER)
    send((1, 1), (999, 1))
    server.crash_and_restart()
    send((2, 2))
    assert values() == [1, 1, 2]
    server.stop()  # so they are in blocks
    server.start()
    send((0, 0), (2, 20), (1, 1), (3, 3), (3, 30))
    assert values() == [0, 1, 1, 20, 30]
    server.stop()
    server.start()
    assert values() == [0, 1, 1, 20, 30]
    # A correction that knows no nanoseconds is for the whole microsecond.
    entity = {"id": "urn:ngsi-ld:Measurement:influx:plant:m", "type": "Measurement"}
    entity["v"] = [{"type": "Property", "value": 7, "observedAt": T0}]
    httpx.post(f"{server.url}/ngsi-ld/v1/temporal/entities", json=entity).raise_for_status()
    assert values() == [7]
