"""Lookups, roll-ups, notices and scripts' timers through the front door, on each kind of deployment."""

import httpx
import pytest

from tests.support.cluster import Cluster
from tests.support.management import Manager, Tracing
from tests.support.postgres import new_database
from tests.support.routes import LARGE_INTEGER, Client, route
from tests.support.server import ServerProcess
from tests.support.tenant import done

pytestmark = pytest.mark.timeout(400)

CONFIG = {
    "routes": [
        route("lookup", {"lookup": {"id": "urn:x:{topic[2]}", "attributes": ["limit"], "into": "body"}})
    ],
}


@pytest.fixture(scope="module", params=["embedded", "postgres", "cluster"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("derived")
    if request.param == "cluster":
        with Cluster(folder, CONFIG, partitions=2, leaseSecs=2) as cluster:
            yield cluster.start("wires,routes,twins")[0]
    else:
        flags = ["--postgres", new_database()] if request.param == "postgres" else []
        with ServerProcess(folder, CONFIG, flags=flags) as started:
            yield started
        assert "Traceback" not in started.log()


@pytest.fixture
def twins(server):
    with httpx.Client(base_url=f"{server.url}/ngsi-ld/v1") as client:
        yield client


def upsert(twins, *entities):
    answer = twins.post("/entityOperations/upsert", params={"options": "update"}, json=entities)
    assert answer.status_code in (201, 204), answer.text


def test_a_lookup_follows_its_twin_from_creation_to_deletion_and_is_traced(server, twins):
    with Client(server.mqtt_port, "out/lookup") as client:

        def becomes(expected):
            """In a cluster, the change and the message travel apart."""
            for _ in range(1 if "--nats" not in server.flags else 200):
                client.publish("in/lookup/a", {})
                if (found := client.receive()) == expected:
                    return
            pytest.fail(f"{found} is not {expected}")

        becomes({})
        for limit in (80, LARGE_INTEGER**2):
            upsert(twins, {"id": "urn:x:a", "type": "Limited", "limit": limit})
            becomes({"limit": limit})
        done(twins.delete("/entities/urn:x:a"))
        with Tracing(Manager(server), topic="in/lookup/a") as trace:
            becomes({})
            trace.journeys("looked up")
            assert trace.detail("looked up").startswith("pipeline[0].lookup: ")


def test_everything_goes_on_after_kill_9(server, twins):
    upsert(twins, *({"id": f"urn:x:{n}", "type": "Limited", "limit": n} for n in range(200)))
    server.crash_and_restart()
    with Client(server.mqtt_port, "out/lookup") as client:
        for n in range(200):
            client.publish(f"in/lookup/{n}", {"n": n}, {"n": n, "last": True})
        found = [client.receive() for _ in range(400)]
    found.sort(key=lambda each: each["n"])
    assert found == [{"n": n, "limit": n} | last for n in range(200) for last in ({}, {"last": True})]
