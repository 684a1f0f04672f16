"""A single server's database becomes a cluster's, which then answers about history as that server does."""

import asyncio
import json
import os
import random
import re
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from headrace.broker.broker import Broker
from headrace.broker.config import BrokerConfig
from headrace.broker.persistence.packing import pack
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.postgres.backend import PostgresBackend
from headrace.twins.model.times import format_instant
from tests.support.change_streams import stream_reader
from tests.support.cluster import Cluster
from tests.support.endpoint import Endpoint, subscribe
from tests.support.postgres import new_database, sql
from tests.support.routes import route
from tests.support.server import ServerProcess, wait_until
from tests.support.stored_bytes import stored_bytes
from tests.support.tenant import prop

DAY_S = 86_400
TODAY_S = int(time.time()) // DAY_S * DAY_S
PUMPS = [f"urn:ngsi-ld:Pump:p{number}" for number in range(9)]
LATE = [f"urn:ngsi-ld:Late:l{number}" for number in range(6)]
CONFIG = {
    "access": {"outbound": {"allow": ["loopback"]}},
    "routes": [route("live", target="twin", twin={"type": "Live", "id": "urn:ngsi-ld:Live:{topic[2]}"})],
    "twins": {"history": {"rules": [{"type": "Pump", "raw": "30d", "tiers": [{"bucket": "1m"}]}]}},
}
TEMPORAL = "/ngsi-ld/v1/temporal/entities"
PUMPS_SINCE = f"{TEMPORAL}?type=Pump&timerel=after&timeAt=2000-01-01T00:00:00Z"
QUESTIONS = [
    f"{PUMPS_SINCE}&options=sysAttrs",
    f"{PUMPS_SINCE}&lastN=3&limit=4&offset=3&count=true&orderBy=id;desc",
    f'{PUMPS_SINCE}&q=state=="jammed"&attrs=state&format=temporalValues',
    f"{PUMPS_SINCE}&attrs=flow&format=aggregatedValues&aggrMethods=totalCount,max&aggrPeriodDuration=P1D",
    *(f"{TEMPORAL}/{entity}?lastN=5" for entity in (*PUMPS[:3], "urn:x:never")),
    "/api/v1/twins/history?type=Pump&attribute=flow&bucket=1d&fn=count,min,max",
    "/api/v1/twins/history?type=Pump&attribute=flow&bucket=1d&fn=count&combine=sum",
    "/api/v1/twins/history?q=size>4&attribute=state&layout=wide&format=csv",
    "/api/v1/twins/history/export?type=Pump&attribute=flow&attribute=state&format=csv",
    f"/api/v1/twins/signals?entity={PUMPS[1]}",
    "/ngsi-ld/v1/entities?type=Pump&options=sysAttrs&count=true",
]


def ago(days, second=0):
    return format_instant((TODAY_S - days * DAY_S + second) * 10**6)


def add_history(client, seed, count, days=(40, 2)):
    """Chunks, series that share pages, datasets, and values of every kind. Some times come twice."""
    chance = random.Random(seed)
    states = ["running", "jammed", True, 2**70, {"code": [1, "é"]}, -0.5]
    for entity in PUMPS:
        times = [ago(day, second * 7) for day in days for second in chance.sample(range(2000), count)]
        flow = [prop(chance.randrange(100), observedAt=each) for each in times]
        flow.append(prop(1.5, observedAt=ago(1, seed), datasetId="urn:x:spare"))
        state = [prop(chance.choice(states), observedAt=ago(1, chance.randrange(20)))]
        body = {"id": entity, "type": "Pump", "flow": flow, "state": state}
        assert client.post(TEMPORAL, json=body).status_code in (201, 204)


def fill(client, endpoint):
    for size, entity in reversed(list(enumerate(PUMPS))):
        body = {"id": entity, "type": "Pump", "size": prop(size, observedAt=ago(3))}
        client.post("/ngsi-ld/v1/entities", json=body).raise_for_status()
    add_history(client, 1, 300)
    assert client.post("/api/v1/twins/history/retention").json()["rolledUp"] == 300 * len(PUMPS)
    client.delete(f"{TEMPORAL}/{PUMPS[2]}/attrs/state").raise_for_status()
    client.delete(f"/ngsi-ld/v1/entities/{PUMPS[0]}").raise_for_status()
    with httpx.Client(base_url=f"{client.base_url}/ngsi-ld/v1") as ngsi:
        subscribe(ngsi, endpoint.url, entities=[{"type": "Late"}])
    # These are in the journal alone.
    add_history(client, 2, 3, days=(2,))
    resized = {"size": prop(7, observedAt=ago(2))}
    client.patch(f"/ngsi-ld/v1/entities/{PUMPS[1]}/attrs", json=resized).raise_for_status()


async def leave_writes_in_an_outbox_of_format_1(url):
    """Three batches, of which the twins have committed the first without the partition hearing of it."""

    async def change(unit, work):
        store = await PostgresBackend.open(url, unit, LoopClock(), pytest.fail)
        work(Broker(store.gate, store.broker_journal(), BrokerConfig()).namespace("default"))
        await on_disk(store.gate)
        await store.close()

    def send(namespace):
        outbox = Outbox(namespace, "twins", 0)
        for batch in range(3):
            for entity in LATE:
                reading = ["level", batch, TODAY_S * 10**6 - 1, None, "", ""]
                outbox.add(
                    json.dumps(["live", "in/live", 0, ["default", entity, "Late"], [reading], None]).encode()
                )
            outbox.end()

    await change("routes/1", send)
    await change(
        "twins", lambda namespace: namespace.records.put("conveyor-place routes/1", "", pack([0, 1]))
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("history"), new_database()
    with ExitStack() as stack:
        endpoint = stack.enter_context(Endpoint())
        server = stack.enter_context(ServerProcess(folder / "one", CONFIG, flags=("--postgres", database)))
        one = stack.enter_context(httpx.Client(base_url=server.url, timeout=60))
        fill(one, endpoint)
        server.kill()
        copy = new_database(template=database.rpartition("/")[2])
        asyncio.run(leave_writes_in_an_outbox_of_format_1(copy))
        cluster = stack.enter_context(
            Cluster(folder / "cluster", CONFIG, database=copy, convertDatabase=True)
        )
        server.start()
        [node] = cluster.start("wires,routes,twins")
        many = stack.enter_context(httpx.Client(base_url=node.url, timeout=60))
        yield SimpleNamespace(server=server, one=one, many=many, node=node, database=copy, endpoint=endpoint)


def answer(client, question, with_stamps=False):
    reply = client.get(question)
    stamps = r'"(instanceId|createdAt|modifiedAt)":"[^"]*"'
    text = reply.text if with_stamps else re.sub(stamps, "", reply.text)
    return reply.status_code, reply.headers.get("NGSILD-Results-Count"), text.split(",")


def assert_alike(site, with_stamps=False):
    for question in QUESTIONS:
        expected = answer(site.one, question, with_stamps)
        assert expected[0] == (404 if "never" in question else 200), expected
        assert answer(site.many, question, with_stamps) == expected, question


def both(site, method, path, **request):
    one, many = (client.request(method, path, **request) for client in (site.one, site.many))
    assert (many.status_code, many.text) == (one.status_code, one.text)
    return one


def test_every_instance_keeps_its_id_and_its_times(site):
    assert_alike(site, with_stamps=True)
    for table in ("twin_entities", "history_entities"):
        assert sql(site.database, f"SELECT DISTINCT shard FROM headrace.{table} ORDER BY 1") == [
            (1,),
            (2,),
            (3,),
        ]


def test_the_change_streams_keep_their_offsets_and_go_on_from_there(site):
    count = len(PUMPS) + 2
    with stream_reader(site.server, "Entities", "first") as take:
        before = take(count)
    with stream_reader(site.node, "Entities", "first") as take:
        *kept, (offset, following) = take(count + 1)
    assert kept == before
    assert offset > before[-1][0]
    assert following["id"] in LATE


def test_writes_that_waited_in_an_outbox_of_format_1_are_made_once_and_in_order(site):
    def levels():
        rows = site.many.get("/api/v1/twins/history", params={"type": "Late"}).json()
        return {entity: [row["value"] for row in rows if row["entity"] == entity] for entity in LATE}

    wait_until(lambda: levels() == {entity: [1, 2] for entity in LATE})
    heard = []
    while len(heard) < 2 * len(LATE):
        heard += [(each["id"], each["level"]["value"]) for each in site.endpoint.next().body["data"]]
    assert sorted(heard, key=lambda each: each[0]) == [(entity, level) for entity in LATE for level in (1, 2)]


def test_heads_and_blocks_are_read_together(site):
    for client in (site.one, site.many):
        add_history(client, 3, 40, days=(2,))
    assert_alike(site)


def test_corrections_reach_each_shard(site):
    for entity in PUMPS[:4]:
        edited, deleted = site.one.get(f"{TEMPORAL}/{entity}?attrs=flow").json()["flow"][:2]
        earlier = site.many.get(f"{TEMPORAL}/{entity}?attrs=flow").json()["flow"][:2]
        for client, (first, second) in ((site.one, (edited, deleted)), (site.many, earlier)):
            path, new = f"{TEMPORAL}/{entity}/attrs/flow", prop(-1, observedAt=first["observedAt"])
            assert client.patch(f"{path}/{first['instanceId']}", json=new).status_code == 204
            assert client.delete(f"{path}/{second['instanceId']}").status_code == 204
    history, span = "/api/v1/twins/history", {"from": ago(2, 700), "to": ago(2, 7000)}
    assert both(site, "DELETE", history, params={"type": "Pump"} | span).json()["deleted"] > 1000
    assert both(site, "DELETE", history, params={"type": "Typo"} | span).status_code == 404
    samples = [{"time": ago(2, 800), "value": 2**70}, {"time": ago(2, 900), "value": None, "quality": "BAD"}]
    for entity in PUMPS[3:7]:
        body = {"entity": entity, "series": [{"attribute": "state", "samples": samples}]} | span
        assert both(site, "PUT", history, json=body).json()["written"] == 2
    for client in (site.one, site.many):
        late = {"flow": [prop(5, observedAt=ago(50))]}
        assert {client.post(f"{TEMPORAL}/{each}/attrs", json=late).status_code for each in PUMPS} == {204}
    assert both(site, "POST", f"{history}/retention").json()["rolledUp"] == len(PUMPS)
    assert_alike(site)


def test_no_range_is_deleted_unless_every_shard_may(site):
    """The samples of one pump are rolled up across an end of the range."""
    both(
        site,
        "POST",
        f"{TEMPORAL}/{PUMPS[4]}/attrs",
        json={"flow": [prop(1, observedAt=ago(60, s)) for s in range(10)]},
    )
    both(site, "POST", "/api/v1/twins/history/retention")
    span = {"type": "Pump", "from": ago(60, 5), "to": ago(0)}
    assert both(site, "DELETE", "/api/v1/twins/history", params=span).status_code == 409
    assert_alike(site)


def test_the_heads_of_killed_shards_are_rebuilt_and_an_erasure_goes_on(site):
    for client in (site.one, site.many):
        secret = {"note": [prop("secret-marker", observedAt=ago(1))]}
        client.post(f"{TEMPORAL}/{PUMPS[5]}/attrs", json=secret).raise_for_status()
        add_history(client, 4, 5, days=(1,))
    os.kill(site.node.worker("routes"), signal.SIGKILL)
    erased = [
        client.post("/api/v1/twins/erase", json={"entities": [PUMPS[5]]}) for client in (site.many, site.one)
    ]
    assert [each.status_code for each in erased] in ([200, 200], [503, 200])
    wait_until(lambda: b"secret-marker" not in stored_bytes(site.node, site.database), 60)
    assert_alike(site)
    journals = sql(site.database, "SELECT data FROM headrace.twin_journal")
    assert not any(PUMPS[5].encode() in data for (data,) in journals)  # also that from before the shards


def test_a_single_server_refuses_the_database(site, tmp_path):
    site.node.stop()
    with pytest.raises(AssertionError, match="the database is a cluster's"):
        ServerProcess(tmp_path, flags=("--postgres", site.database)).start().stop()
