"""Routes that are kept in the store belong to the whole cluster."""

from contextlib import suppress

import httpx

from tests.support import plant
from tests.support.cluster import Cluster
from tests.support.server import wait_until
from tests.support.stored_routes import Stored, relay, stamped, twin_value
from tests.support.users import http_as, mqtt_as, users

EVERY_ROLE = "wires,routes,twins"


def pumps(mark):
    twin = {"type": "Pump", "id": "urn:ngsi-ld:Pump:{topic[1]}"}
    return {
        "id": "pumps",
        "subscribe": ["plant/+"],
        "pipeline": [stamped(mark)],
        "target": "twin",
        "twin": twin,
    }


def test_a_stored_route_and_its_versions_outlast_the_node_that_took_them(tmp_path):
    with Cluster(tmp_path, leaseSecs=2) as cluster:
        nodes = cluster.start(EVERY_ROLE, EVERY_ROLE)
        owner = cluster.owner_of("broker", nodes[0])
        [other] = [node for node in nodes if node is not owner]
        Stored(owner).save(pumps(1))
        Stored(other).save(pumps(2), 1)
        assert Stored(owner).refusal(pumps(3), 1)[0] == 412
        plant.publish(other, "plant/a", {"flow": 1})
        assert twin_value(other, "urn:ngsi-ld:Pump:a", "mark") == 2
        owner.kill()
        wait_until(lambda: httpx.get(f"{other.url}/api/v1/routes/pumps").is_success, 90)
        Stored(other).http.post("/pumps/restore", json={"to": 1, "version": 2}).raise_for_status()
        plant.publish(other, "plant/b", {"flow": 1})
        assert twin_value(other, "urn:ngsi-ld:Pump:b", "mark") == 1


def test_the_messages_of_a_stopped_route_wait_until_it_is_mended(tmp_path):
    with Cluster(tmp_path, {"routes": [relay("feeder")]}, leaseSecs=2) as cluster:
        [node] = cluster.start(EVERY_ROLE)
        Stored(node).save(pumps(1) | {"acceptFrom": ["feeder"]})
        node.stop()
        node.write_config(cluster.config | {"routes": []})
        node.start()
        wait_until(lambda: httpx.get(f"{node.url}/api/v1/routes/pumps").is_success, 90)
        plant.publish(node, "plant/a", {"flow": 1})
        assert Stored(node).rows()["pumps"]["queueDepth"] == 1
        Stored(node).save(pumps(2), 1)
        assert twin_value(node, "urn:ngsi-ld:Pump:a", "mark") == 2


def test_a_route_outlasts_its_authors_absence_and_a_deletion_outlasts_a_crash(tmp_path):
    def call(method, path, body=None):
        return http_as(node, "root", method, path, body)

    def names():
        return [row["name"] for row in call("GET", "/namespaces").json().get("items", ())]

    ann = {"name": "ann", "password": "pw", "roles": ["admin"]}
    count = {"script": {"source": "let n = (state.n ?? 0) + 1; #{body: n, state: #{n: n}}", "state": {}}}
    with Cluster(tmp_path, {"access": {"users": users(root="admin")}}, leaseSecs=2) as cluster:
        [node] = cluster.start(EVERY_ROLE)
        call("POST", "/users", ann).raise_for_status()
        Stored(node, user="ann").save(relay("r", count))
        with mqtt_as(node, "root") as reader:
            reader.subscribe("r/out")
            call("POST", "/publish/r/in", 0).raise_for_status()
            assert reader.next().payload == b"1"
            call("DELETE", "/users/ann").raise_for_status()
            call("POST", "/publish/r/in", 0).raise_for_status()
            assert Stored(node, user="root").rows()["r"]["queueDepth"] == 1
            call("POST", "/users", ann).raise_for_status()
            assert reader.next().payload == b"2"

        call("PUT", "/namespaces/gone").raise_for_status()
        root, headers = f"{node.url}/ngsi-ld/v1", {"NGSILD-Tenant": "gone"}
        with httpx.Client(auth=("root", "pw"), headers=headers, timeout=60) as client:
            for batch in range(3):
                twins = [{"id": f"urn:x:{batch}:{number}", "type": "Pump"} for number in range(1000)]
                client.post(f"{root}/entityOperations/create", json=twins).raise_for_status()
            with suppress(httpx.TimeoutException):
                client.delete(f"{node.url}/api/v1/namespaces/gone", timeout=0.01)
            wait_until(lambda: not client.post(f"{root}/entityOperations/upsert", json=twins[:1]).is_success)
        node.kill()
        node.start()
        wait_until(lambda: names() == ["default"], 90)
