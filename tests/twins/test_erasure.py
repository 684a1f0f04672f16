"""After an erasure, a marker is in no read path and nowhere in the store's files."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile

import httpx
import pytest

from tests.support.cluster import Cluster
from tests.support.endpoint import Endpoint, created, subscribe
from tests.support.management import Manager
from tests.support.ports import reserve_port
from tests.support.postgres import new_database, sql
from tests.support.routes import route
from tests.support.server import run_headrace, wait_until
from tests.support.stomp import stomp_client
from tests.support.stored_bytes import stored_bytes
from tests.support.tenant import prop

GONE, KEPT = "urn:x:gone", "urn:x:kept"
MARKERS = {GONE: "secret-marker", KEPT: "public-marker"}
NUMBERS = {GONE: 918273.645, KEPT: 192837.465}
SINCE = {"timerel": "after", "timeAt": "2000-01-01T00:00:00Z"}
CONFIG = {
    "routes": [route("r", target="twin", twin={"type": "Pump", "id": "urn:x:{topic[2]}"})],
    "twins": {"notifications": {"retryFirst": "50ms", "retryLongest": "100ms"}},
}


def ngsi(server, tenant=None, **options):
    headers = {"NGSILD-Tenant": tenant} if tenant else {}
    return httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", headers=headers, **options)


def fill(client, entity, count=300):
    """A twin, a chunk of its history, and a series that shares pages with the other twins'."""
    marker = MARKERS[entity]
    created(client.post("/entities", json={"id": entity, "type": "Pump", "note": prop(marker)}))
    times = [f"2024-01-01T00:{n // 60:02}:{n % 60:02}Z" for n in range(count)]
    history = {
        "log": [prop(f"{marker} {time}", observedAt=time) for time in times],
        "flow": [prop(NUMBERS[entity], observedAt=times[0], by=prop(marker))],
    }
    assert client.post(f"/temporal/entities/{entity}/attrs", json=history).status_code == 204
    assert (
        client.patch(f"/entities/{entity}/attrs", json={"note": prop(f"{marker} again")}).status_code == 204
    )


def snapshot(client):
    query = {"type": "Query", "entities": [{"type": "Pump"}]}
    body = {
        "type": "Snapshot",
        "snapshotQueries": [query],
        "snapshotTemporalQueries": [query | {"temporalQ": SINCE}],
    }
    path = created(client.post("/snapshots", json=body))
    return wait_until(
        lambda: (found := client.get(path).json())["snapshotStatus"] == "success" and found["id"]
    )


def answers(client, **headers):
    current = client.get("/entities", params={"type": "Pump"}, headers=headers)
    return (
        current.text + client.get("/temporal/entities", params={"type": "Pump"} | SINCE, headers=headers).text
    )


def stream(server, name):
    """Offsets and bodies, up to a change that is made to mark the end."""
    end = f"urn:x:end-{uuid.uuid4()}"
    created(ngsi(server).post("/entities", json={"id": end, "type": "End", "at": prop(1)}))
    with stomp_client(server.stomp_port) as client:
        client.listen(f"/amq/queue/{name}", ack="client", prefetch_count=5000, x_stream_offset="first")
        frames = takewhile(lambda frame: end.encode() not in frame.body, iter(client.next, None))
        return [
            (each.headers["x-stream-offset"], each.body.decode()) for each in frames if b"Pump" in each.body
        ]


def holds(data, entity):
    text = data if isinstance(data, str) else data.decode("latin-1")
    return MARKERS[entity] in text or repr(NUMBERS[entity]) in text


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return new_database() if request.param == "postgres" else None


@pytest.fixture
def server(start_server, database):
    return start_server(CONFIG, flags=["--postgres", database] if database else [])


def test_marker_is_gone_from_every_read_path_and_file(server, database):
    client, api = ngsi(server), Manager(server)
    with Endpoint(503) as down, Endpoint(400) as refusing:
        subscribe(client, down.url)
        dead = subscribe(client, refusing.url).rpartition("/")[2]
        for entity in MARKERS:
            fill(client, entity)
        copy = snapshot(client)
        for entity, marker in MARKERS.items():  # these stay in the head
            assert client.post(f"/entities/{entity}/attrs", json={"late": prop(marker)}).status_code == 204
        letters = f"/twins/subscriptions/{dead}/dead-letters"
        wait_until(lambda: sum(len(each["data"]) for each in api.items(letters)) == 6)
        changes = {name: stream(server, name) for name in ("Entities", "TEMPORALENTITY")}
        assert holds(stored_bytes(server, database), GONE)

        refused = run_headrace("twins", "erase", GONE, "--url", server.url)
        assert (refused.returncode, "--yes" in refused.stderr) == (2, True)
        done = run_headrace("twins", "erase", GONE, "--yes", "--url", server.url)
        assert "Copies in snapshots: 1" in done.stdout, done.stderr
        assert "dead notifications: 6" in done.stdout
        assert "backups" in done.stdout

        for _ in range(2):
            reads = [stored_bytes(server, database), answers(client), json.dumps(api.items(letters))]
            reads.append(answers(client, **{"NGSILD-Snapshot": copy}))
            reads.append(json.dumps(api.get("/twins/history", type="Pump")))
            assert [(holds(each, GONE), holds(each, KEPT)) for each in reads] == [(False, True)] * len(reads)
            assert len(api.items(letters)) == 3
            for name, before in changes.items():  # the others keep their offsets
                assert stream(server, name) == [each for each in before if GONE not in each[1]]
            server.crash_and_restart()

        sent = []
        down.answer = lambda request: sent.extend(request.body["data"]) or 200
        wait_until(lambda: len(sent) >= 3)
        assert [each["id"] for each in sent] == [KEPT] * 3
    assert {each["action"] for each in api.items("/audit") if each["target"] == GONE} == {
        "twin.begin-erasure",
        "twin.erase",
    }
    api.publish("in/r/gone", '{"level": 1}')
    rows = wait_until(lambda: api.get("/twins/history", entity=GONE))
    assert [row["attribute"] for row in rows] == ["level"]


def test_namespace_is_erased_to_the_end_after_a_kill(server, database):
    client, api = ngsi(server, "north"), Manager(server)
    fill(client, GONE)
    fill(ngsi(server), KEPT)
    for start in range(0, 3000, 1000):
        many = [
            {"id": f"urn:x:{n}", "type": "Pump", "note": prop(MARKERS[GONE])}
            for n in range(start, start + 1000)
        ]
        assert client.post("/entityOperations/create", json=many).status_code == 201

    def erase():
        with suppress(httpx.HTTPError):
            api.http.post("/twins/erase", params={"namespace": "north"}, json={"all": True})

    threading.Thread(target=erase).start()
    wait_until(lambda: client.get(f"/entities/{GONE}").status_code == 404)
    server.crash_and_restart()
    wait_until(lambda: not holds(stored_bytes(server, database), GONE), 60)
    assert answers(client) == "[][]"
    assert holds(answers(ngsi(server)), KEPT)


def test_alarms_and_their_notices_go_too_while_others_write(start_server):
    alarm = {"alarm": {"name": "high", "value": "body.level", "above": 1}}
    twin = {"type": "Pump", "id": "urn:x:{topic[2]}"}
    receiver = {"id": "pager", "webhook": {"url": f"http://127.0.0.1:{reserve_port()}"}}
    server = start_server({"routes": [route("r", alarm, target="twin", twin=twin)], "receivers": [receiver]})
    api, is_done, written = Manager(server), threading.Event(), []
    for entity, number in NUMBERS.items():
        api.publish(f"in/r/{entity.removeprefix('urn:x:')}", json.dumps({"level": number}))

    def alarms():
        return ngsi(server).get("/entities", params={"type": "Alarm"}).text

    def write():
        while not is_done.is_set():
            written.append(api.publish("in/r/busy", '{"level": 0}'))

    wait_until(lambda: holds(alarms(), GONE) and holds(alarms(), KEPT))
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write) for _ in range(3)]
        report = api.post("/twins/erase", {"entities": [GONE]})
        is_done.set()
    assert [each.result() for each in writers] == [None] * 3
    assert (report["entities"], report["notifications"]) == (2, 1)
    assert (holds(alarms(), GONE), holds(alarms(), KEPT)) == (False, True)
    server.crash_and_restart()
    wait_until(lambda: len(api.get("/twins/history", entity="urn:x:busy")) == len(written))


def test_postgres_tables_keep_their_rows_and_their_form_while_others_write(start_server):
    url = new_database()
    server, is_done, written = start_server(CONFIG, flags=["--postgres", url]), threading.Event(), []
    client, api = ngsi(server), Manager(server)
    fill(client, GONE)
    many = [{"id": f"urn:x:{n}", "type": "Busy", "n": prop(0)} for n in range(500)]
    assert client.post("/entityOperations/create", json=many).status_code == 201
    sql(url, "GRANT SELECT ON headrace.twin_entities TO PUBLIC")
    form = """SELECT relname, relkind, reloptions, relacl::text, pg_get_indexdef(oid) FROM pg_class
        WHERE relnamespace = 'headrace'::regnamespace ORDER BY relname"""
    before = sql(url, form)
    sql(url, "CREATE TABLE headrace.twin_journal_copy AS TABLE headrace.twin_journal")  # as after a crash

    def write():
        while not is_done.is_set():
            path = f"/entities/urn:x:{len(written) * 7 % 500}/attrs"
            assert client.patch(path, json={"n": prop(len(written) + 1)}).status_code == 204
            written.append(path)

    def values():
        found = client.get("/entities", params={"type": "Busy", "limit": 1000, "format": "keyValues"})
        return sorted((each["id"], each["n"]) for each in found.json())

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            api.post("/twins/erase", {"entities": [GONE]})
        finally:
            is_done.set()
    writer.result()
    server.crash_and_restart()
    expected = {f"urn:x:{n}": 0 for n in range(500)} | {p.split("/")[2]: n for n, p in enumerate(written, 1)}
    assert values() == sorted(expected.items())
    assert len(api.get("/twins/history", type="Busy")) == 500 + len(written)
    assert (sql(url, form), holds(stored_bytes(server, url), GONE)) == (before, False)


def test_erasing_and_correcting_take_rights(start_server):
    manage = {"allow": ["read", "write", "configure"], "management": ["twins"]}
    roles = [
        {"name": "valves", "permissions": [manage, {"allow": ["read", "write"], "entityTypes": ["Valve"]}]}
    ]
    users = [{"name": name, "password": "secret", "roles": [name]} for name in ("admin", "valves")]
    server = start_server({"access": {"roles": roles, "users": users}})
    client, api = ngsi(server, auth=("admin", "secret")), Manager(server, auth=("valves", "secret"))
    fill(client, GONE, 2)
    assert client.delete(f"/entities/{GONE}").status_code == 204  # its history still has its type
    span = {"entity": GONE, "from": "0", "to": "now"}
    assert [
        api.refusal("POST", "/twins/erase", {"entities": [GONE]})[0],
        api.refusal("POST", "/twins/erase", {"all": True})[0],
        api.refusal("DELETE", "/twins/history", **span)[0],
        api.refusal("PUT", "/twins/history", span | {"series": [{"attribute": "log", "samples": []}]})[0],
    ] == [403] * 4
    assert api.refusal("POST", "/twins/erase", {}) == (400, "give either entities, or all")
    assert holds(answers(client), GONE)


def test_on_a_cluster(tmp_path):
    database = new_database()
    config = {"routes": [route("sum", {"aggregate": {"window": "1h", "fn": ["sum"]}}, target="twin")]}
    config["routes"][0] |= {"subscribe": ["ecv1/#"], "twin": {"type": "Total"}}
    with Cluster(tmp_path, config, database=database) as cluster:
        [node] = cluster.start("wires,routes,twins")
        client, api = ngsi(node), Manager(node)
        for entity in MARKERS:
            fill(client, entity)
        span = {"from": "2024-01-01T00:00:00Z", "to": "2024-01-01T01:00:00Z"}
        body = {"route": "sum", "entity": [KEPT], "attribute": ["flow"]} | span
        assert api.post("/twins/history/recompute", body)["written"] == 1
        assert api.post("/twins/erase", {"entities": [GONE]})["entities"] == 1
        reads = stored_bytes(node, database), answers(client), json.dumps(stream(node, "Entities"))
        assert [(holds(each, GONE), holds(each, KEPT)) for each in reads] == [(False, True)] * 3
