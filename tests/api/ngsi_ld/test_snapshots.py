import json
import queue
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.endpoint import Endpoint, register, subscribe, subscription
from tests.support.server import wait_until
from tests.support.tenant import PUMP, Tenant, done, prop, refused

PUMPS = {"type": "Query", "entities": [{"type": "Pump"}]}
SINCE_2020 = {"temporalQ": {"timerel": "after", "timeAt": "2020-01-01T00:00:00Z"}}


def take(ngsi, path="/snapshots", **members):
    location = done(ngsi.post(path, json={"type": "Snapshot", **members}), 201).headers["Location"]
    path = location.removeprefix("/ngsi-ld/v1")
    wait_until(lambda: ngsi.get(path).json()["snapshotStatus"] != "preparing")
    return ngsi.get(path).json()


def inside(ngsi, snapshot, path):
    return ngsi.get(path, headers={"NGSILD-Snapshot": snapshot["id"]})


def test_5_16_a_snapshot_stays_as_it_was_even_through_a_crash(start_server):
    server = start_server()
    with Tenant(server.url) as ngsi:
        pumps = [{"id": f"urn:x:{n}", "type": "Pump", "flow": n} for n in range(500)]
        done(ngsi.post("/entityOperations/create", json=pumps), 201)
        snapshot = take(ngsi, snapshotQueries=[PUMPS | {"q": "flow>=50"}, PUMPS | {"q": "flow<0"}])
        assert snapshot["snapshotStatus"] == "partial"
        assert snapshot["snapshotQueriesDetails"] == [{"resultStatus": "success"}, {"resultStatus": "empty"}]
        done(ngsi.delete("/entities?type=Pump"))
        server.crash_and_restart()
        response = inside(ngsi, snapshot, "/entities?type=Pump&count=true&limit=1")
        assert response.json() == [{"id": "urn:x:50", "type": "Pump", "flow": prop(50)}]
        assert response.headers["NGSILD-Results-Count"] == "450"
        assert response.headers["NGSILD-Snapshot"] == snapshot["id"]


def test_5_16_2_a_clone_has_the_history_too_and_outlives_its_original(ngsi):
    ngsi.create(flow=prop(1, observedAt="2019-01-01T00:00:00Z"))
    done(ngsi.patch(f"/entities/{PUMP}/attrs", json={"flow": prop(2, observedAt="2021-01-01T00:00:00Z")}))
    original = take(ngsi, snapshotQueries=[PUMPS], snapshotTemporalQueries=[PUMPS | SINCE_2020])
    clone = take(ngsi, f"/snapshots/{original['id']}/clone", snapshotPriority=9)
    done(ngsi.delete("/snapshots", params={"q": "snapshotPriority<9"}))
    refused(inside(ngsi, original, f"/entities/{PUMP}"), 404, "ResourceNotFound", "snapshot")
    assert inside(ngsi, clone, f"/entities/{PUMP}").json() == ngsi.read()
    history = inside(ngsi, clone, f"/temporal/entities/{PUMP}?format=temporalValues").json()
    assert history["flow"]["values"] == [[2, "2021-01-01T00:00:00Z"]]


def test_a_clone_is_whole_though_its_original_is_deleted_while_it_fills(ngsi):
    pumps = [{"id": f"urn:x:{n}", "type": "Pump"} for n in range(1000)]
    done(ngsi.post("/entityOperations/create", json=pumps), 201)
    original, clone = take(ngsi, snapshotQueries=[PUMPS]), {"id": "urn:x:clone", "type": "Snapshot"}
    done(ngsi.post(f"/snapshots/{original['id']}/clone", json=clone), 201)
    done(ngsi.delete(f"/snapshots/{original['id']}"))
    wait_until(lambda: ngsi.get("/snapshots/urn:x:clone").json()["snapshotStatus"] == "success")
    assert inside(ngsi, clone, "/entities?type=Pump&count=true").headers["NGSILD-Results-Count"] == "1000"


def test_5_5_15_a_write_to_a_snapshot_stays_there(ngsi):
    ngsi.create(flow=1)
    snapshot = take(ngsi, snapshotQueries=[PUMPS])
    done(ngsi.patch(f"/entities/{PUMP}/attrs", json={"flow": 2}, headers={"NGSILD-Snapshot": snapshot["id"]}))
    assert (ngsi.read()["flow"], inside(ngsi, snapshot, f"/entities/{PUMP}").json()["flow"]) == (
        prop(1),
        prop(2),
    )


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({}, "snapshotQueries"),
        ({"snapshotQueries": [PUMPS | SINCE_2020]}, "temporalQ"),
        ({"snapshotQueries": [PUMPS | {"q": "("}]}, "q"),
        ({"snapshotQueries": [PUMPS], "snapshotPriority": 11}, "snapshotPriority"),
        ({"snapshotQueries": [PUMPS], "snapshotLifetime": "1h"}, "snapshotLifetime"),
    ],
)
def test_5_2_41_an_invalid_snapshot(ngsi, members, named):
    refused(ngsi.post("/snapshots", json={"type": "Snapshot", **members}), naming=named)


def test_5_16_6_the_endpoint_hears_of_the_status_and_of_expiry(ngsi):
    heard = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.put((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{receiver.server_port}/"
        snapshot = take(
            ngsi, snapshotQueries=[PUMPS], endpoint=endpoint, receiverInfo=[{"key": "X-Key", "value": "k"}]
        )
        headers, body = heard.get(timeout=20)
        assert (headers["X-Key"], headers["NGSILD-Tenant"]) == ("k", ngsi.name)
        assert (body["snapshotId"], body["snapshotStatus"]) == (snapshot["id"], "empty")
        done(ngsi.patch(f"/snapshots/{snapshot['id']}", json={"snapshotLifetime": "PT0.001S"}), 200)
        wait_until(lambda: ngsi.get(f"/snapshots/{snapshot['id']}").status_code == 404)
        assert all(heard.get(timeout=20)[1]["expiresAt"] < snapshot["expiresAt"] for _ in range(2))
        receiver.shutdown()


def test_what_was_subscribed_inside_a_snapshot_ends_with_it(start_server):
    server = start_server({"twins": {"notifications": {"subscriptionsMax": 1}}})
    with Tenant(server.url) as ngsi, Endpoint() as endpoint:
        ngsi.create()
        snapshot = take(ngsi, snapshotQueries=[PUMPS])
        kinds = ("/subscriptions", "/csourceSubscriptions")
        ngsi.headers["NGSILD-Snapshot"] = snapshot["id"]
        register(ngsi, endpoint.url)
        for kind in kinds:
            subscribe(ngsi, endpoint.url, at=kind)
        del ngsi.headers["NGSILD-Snapshot"]
        refused(ngsi.post("/subscriptions", json=subscription(endpoint.url)), naming="most allowed")
        done(ngsi.delete(f"/snapshots/{snapshot['id']}"))
        for kind in kinds:
            wait_until(lambda kind=kind: ngsi.post(kind, json=subscription(endpoint.url)).is_success)


@pytest.mark.embedded_store
def test_a_batch_that_is_under_way_leaves_nothing_in_a_deleted_snapshot(start_server):
    server = start_server()

    def stored(sql):
        with closing(sqlite3.connect(f"file:{server.data / 'headrace.db'}?mode=ro", uri=True)) as db:
            return db.execute(sql).fetchall()

    with Tenant(server.url) as ngsi, ThreadPoolExecutor() as pool, Endpoint((200, {"@context": {}})) as host:
        ngsi.create()
        snapshot = take(ngsi, snapshotQueries=[PUMPS])
        host.open.clear()
        late = [{"id": "urn:x:late", "type": "Pump", "@context": host.url}]
        headers = {"NGSILD-Snapshot": snapshot["id"], "Content-Type": "application/ld+json"}
        batch = pool.submit(ngsi.post, "/entityOperations/create", json=late, headers=headers)
        host.next()
        done(ngsi.delete(f"/snapshots/{snapshot['id']}"))
        # This takes more commits than erasing the first one would.
        take(ngsi, snapshotQueries=[PUMPS | {"q": "absent"}] * 20)
        host.open.set()
        done(batch.result(), 201)
    wait_until(lambda: not stored("SELECT 1 FROM twin_documents WHERE kind = 'deleted snapshot'"))
    server.stop()
    assert stored("SELECT id FROM twin_entities") == [(PUMP,)]


def test_a_write_whose_snapshot_went_while_its_context_was_fetched_is_refused(ngsi):
    with ThreadPoolExecutor() as pool, Endpoint((200, {"@context": {}})) as host:
        ngsi.create()
        snapshot = take(ngsi, snapshotQueries=[PUMPS])
        host.open.clear()
        late = {"id": "urn:x:late", "type": "Pump", "@context": host.url}
        headers = {"NGSILD-Snapshot": snapshot["id"], "Content-Type": "application/ld+json"}
        write = pool.submit(ngsi.post, "/entities", json=late, headers=headers)
        host.next()
        done(ngsi.delete(f"/snapshots/{snapshot['id']}"))
        host.open.set()
        refused(write.result(), 404, "ResourceNotFound", "snapshot")
