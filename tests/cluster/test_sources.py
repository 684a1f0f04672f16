"""Sources and line protocol on a cluster, through the loss of the broker's node."""

import httpx
import pytest

from tests.support.cluster import Cluster
from tests.support.devices import Meter
from tests.support.server import wait_until
from tests.support.sources import statuses, twin, wait_to_show, with_sources, write

POINTS = {
    "id": "influx",
    "subscribe": ["influx/plant/+"],
    "decode": "influx",
    "target": "twin",
    "twin": {"id": "urn:ngsi-ld:Device:{tags.host}", "tags": True},
}

pytestmark = pytest.mark.timeout(400)


def test_sources_follow_the_broker_and_any_node_serves_them(tmp_path):
    with Meter({0: [7]}) as meter:
        signals = [{"id": "limit", "holding": 0, "writable": True}]
        config = with_sources(
            {"name": "meter", "type": "modbus", "host": "127.0.0.1", "port": meter.port, "signals": signals}
        )
        config["routes"] = [*config["routes"], POINTS]
        with Cluster(tmp_path, config, partitions=1) as cluster:
            nodes = cluster.start("wires,routes,twins", "wires,routes,twins")
            owner = cluster.owner_of("broker", nodes[0])
            [other] = [node for node in nodes if node is not owner]
            wait_to_show(other, "meter", limit=(7, "GOOD"))
            assert write(other, "meter", "limit", 8).status_code == 204
            wait_to_show(other, "meter", limit=(8, "GOOD"))
            for database, status in (("plant", 204), ("unknown", 404)):
                answer = httpx.post(f"{other.url}/write?db={database}", content="up,host=a v=1", timeout=60)
                assert answer.status_code == status

            owner.kill()

            def is_written():
                try:
                    return write(other, "meter", "limit", 9).status_code == 204
                except httpx.TimeoutException:
                    return False

            wait_until(is_written, 120)
            wait_until(lambda: httpx.get(f"{other.url}/readyz", timeout=60).is_success, 120)
            wait_to_show(other, "meter", limit=(9, "GOOD"))
            assert statuses(other)["meter"]["connected"]
            assert twin(other, "a")["tags"]["value"] == {"host": "a"}
