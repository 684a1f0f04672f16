"""On PostgreSQL, nothing that the twins do after their start waits for a round trip on the loop."""

import asyncio
import traceback

import httpx

import headrace
from headrace.storage.postgres.session import PostgresSession
from tests.support.amqp import amqp_channel
from tests.support.endpoint import Endpoint, subscribe
from tests.support.postgres import new_database
from tests.support.routes import START_MS, Client, route, update
from tests.support.server import wait_until
from tests.support.tenant import done, rel

CONFIG = {"routes": [route("pumps", target="twin", twin={"type": "Pump", "id": "urn:x:{identity.device}"})]}
PUMPS = range(6)


def fill(http, ports, endpoint):
    for number in PUMPS:
        tank = {"id": f"urn:tank:{number}", "type": "Tank", "level": number % 2, "site": rel("urn:site:1")}
        pump = {"id": f"urn:x:{number}", "type": "Pump", "feeds": rel(tank["id"])}
        done(http.post("/entityOperations/create", json=[tank, pump]), 201)
    done(http.post("/entities", json={"id": "urn:site:1", "type": "Site", "name": "North"}), 201)
    subscribe(http, endpoint.url, {"join": "inline", "joinLevel": 2}, q="feeds{level}>0")


def use(http, ports, endpoint):
    """After a restart, so none of the entities is in memory."""
    with Client(ports["mqtt"]) as client:
        for number in (0, 1):
            client.publish("in/pumps", update(7, signal="flow", at_ms=START_MS, device=str(number)))
    changes = [{"id": f"urn:x:{number}", "type": "Pump", "flow": 8} for number in (3, 2, 1, 5)]
    done(http.post("/entityOperations/update", json=changes))
    told = endpoint.entities(4)
    assert [(each["id"][-1], each["flow"]["value"]) for each in told] == [
        ("1", 7),
        ("3", 8),
        ("1", 8),
        ("5", 8),
    ]
    assert {each["feeds"]["entity"]["site"]["entity"]["name"]["value"] for each in told} == {"North"}

    snapshot = {"type": "Snapshot", "snapshotQueries": [{"type": "Query", "entities": [{"type": "Tank"}]}]}
    path = done(http.post("/snapshots", json=snapshot), 201).headers["Location"].removeprefix("/ngsi-ld/v1")
    wait_until(lambda: http.get(path).json()["snapshotStatus"] == "success")
    for start in ("first", "timestamp=1"):
        with amqp_channel(ports["amqp"]) as channel:
            channel.basic_qos(prefetch_count=1)
            events = channel.consume("Entities", arguments={"x-stream-offset": start}, inactivity_timeout=30)
            assert b"urn:tank:0" in next(events)[2]


async def test_links_notifications_snapshots_and_change_streams_never_block(tmp_path, monkeypatch):
    url, blocked, fetch = new_database(), [], PostgresSession.fetch

    def noted_fetch(session, *arguments):
        blocked.append("".join(traceback.format_stack(limit=8)))
        return fetch(session, *arguments)

    with Endpoint() as endpoint:
        for work in (fill, use):
            flags = {"mqtt": "0", "amqp": "0", "http": "0", "stomp": "off"}
            async with headrace.Server(CONFIG, data=tmp_path, postgres=url, **flags) as server:
                ports = {wire: port for wire, (_, port) in server.addresses.items()}
                base_url = f"http://127.0.0.1:{ports['http']}/ngsi-ld/v1"
                with monkeypatch.context() as patch, httpx.Client(base_url=base_url, timeout=60) as http:
                    patch.setattr(PostgresSession, "fetch", noted_fetch)
                    await asyncio.to_thread(work, http, ports, endpoint)
    assert not blocked, blocked[0]
