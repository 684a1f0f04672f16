"""Making a namespace takes a right, their number is bounded, and one can be deleted."""

import json

import pika
import pytest

from headrace.twins.log.feed import STREAMS
from tests.support.amqp import new_queue, receive, send
from tests.support.endpoint import registration, subscription
from tests.support.server import wait_until
from tests.support.users import amqp_as, command_as, http_as, mqtt_as, stamp, users

FOUNDER = {
    "name": "founder",
    "permissions": [
        {
            "allow": ["write", "configure"],
            "namespaces": ["f-*"],
            "entityTypes": ["*"],
            "management": ["namespaces"],
        }
    ],
}
ROUTE = {
    "id": "r",
    "subscribe": ["to/+/+"],
    "target": "twin",
    "twin": {"namespace": "{topic[1]}", "id": "urn:routed"},
}
PUMP = {"id": "urn:p", "type": "Pump", "flow": {"type": "Property", "value": 1}}


@pytest.fixture(scope="module")
def server(start_module_server):
    access = {"users": users(admin="admin", app="client", founder="founder"), "roles": [FOUNDER]}
    broker = {"namespaces": ["listed"], "namespacesMax": 12}
    return start_module_server({"access": access, "broker": broker, "routes": [ROUTE]})


def ngsi(server, user, tenant, method, path, body=None, **params):
    return http_as(server, user, method, f"/ngsi-ld/v1{path}", body, {"NGSILD-Tenant": tenant}, **params)


def names(server):
    return {row["name"] for row in http_as(server, "admin", "GET", "/namespaces").json()["items"]}


def test_fiware_service_names_the_tenant_unless_ngsild_tenant_does(server):
    def status(method, path, body=None, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return http_as(server, "admin", method, f"/ngsi-ld/v1{path}", body, named).status_code

    assert status("POST", "/entities", PUMP, Fiware_Service="a") == 201
    assert status("GET", "/entities/urn:p", Fiware_Service="b") == 404
    assert status("GET", "/entities/urn:p", Fiware_Service="") == 404
    assert status("GET", "/entities/urn:p", Fiware_Service="b", NGSILD_Tenant="a") == 200
    assert status("GET", "/entities/urn:p", Fiware_Service="a") == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/entities", PUMP),
        ("/entityOperations/upsert", [PUMP]),
        ("/temporal/entities", PUMP | {"flow": [PUMP["flow"]]}),
        ("/subscriptions", subscription("http://127.0.0.1:1/")),
        ("/csourceRegistrations", registration("http://127.0.0.1:1/")),
    ],
)
def test_a_writer_makes_no_namespace(server, path, body):
    assert ngsi(server, "app", "new", "POST", path, body).status_code == 403
    assert "new" not in names(server)


def test_one_with_the_right_does_and_anyone_fills_a_listed_one(server):
    assert ngsi(server, "founder", "f-1", "POST", "/entities", PUMP).status_code == 201
    assert http_as(server, "founder", "PUT", "/namespaces/other").status_code == 403
    assert ngsi(server, "app", "listed", "POST", "/entities", PUMP).status_code == 201
    assert http_as(server, "admin", "DELETE", "/namespaces/listed").status_code == 409


def test_a_route_makes_no_namespace(server):
    letters = "/queues/headrace.route.r.dead-letter"
    http_as(server, "app", "POST", "/publish/to/routed/flow", 1).raise_for_status()
    [letter] = wait_until(lambda: http_as(server, "admin", "GET", f"{letters}/messages").json()["items"])
    assert "headrace namespaces add" in letter["headers"]["x-reason"]
    assert "routed" not in names(server)
    assert command_as(server, "admin", "namespaces", "add", "routed").returncode == 0
    http_as(server, "app", "POST", "/publish/to/routed/flow", 2).raise_for_status()
    wait_until(lambda: ngsi(server, "app", "routed", "GET", "/entities/urn:routed").is_success)


def test_a_deleted_namespace_leaves_nothing_for_the_next_of_its_name(server):
    def look(path, **params):
        return http_as(server, "admin", "GET", path, namespace="gone", **params).json()["items"]

    http_as(server, "admin", "PUT", "/namespaces/gone").raise_for_status()
    queries = [{"type": "Query", "entities": [{"type": "Pump"}]}]
    for path, body in {
        "/entities": PUMP,
        "/subscriptions": subscription("http://127.0.0.1:1/"),
        "/csourceRegistrations": registration("http://127.0.0.1:1/", entity={"type": "Far"}),
        "/snapshots": {"id": "urn:n", "type": "Snapshot", "snapshotQueries": queries},
    }.items():
        ngsi(server, "app", "gone", "POST", path, body).raise_for_status()
    http_as(server, "app", "POST", "/publish/to/gone/flow", 1).raise_for_status()
    wait_until(lambda: ngsi(server, "app", "gone", "GET", "/entities/urn:routed").is_success)
    with (
        mqtt_as(server, "app", namespace="gone", session_expiry_s=600) as client,
        pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="deleted"),
        amqp_as(server, "app", virtual_host="gone") as channel,
    ):
        client.subscribe("$share/g/later")
        client.publish("kept", b"1", retain=True, user=stamp("p", 1))
        client.publish("$delayed/600/later")
        channel.exchange_declare("x", durable=True)
        channel.exchange_bind("amq.fanout", "amq.direct")
        channel.queue_bind(new_queue(channel, "q"), "x")
        send(channel, "q", b"1", delivery_mode=2)
        send(channel, new_queue(channel, "s", queue_type="stream"), b"1")
        assert command_as(server, "admin", "namespaces", "delete", "gone", "--yes").returncode == 0
        channel.connection.sleep(20)
    assert "gone" not in names(server)
    server.crash_and_restart()
    assert "gone" not in names(server)

    http_as(server, "admin", "PUT", "/namespaces/gone").raise_for_status()
    assert [row["name"] for row in look("/queues") if row["name"] not in STREAMS] == []
    assert look("/sessions") == look("/producers") == look("/twins/subscriptions") == []
    assert look("/twins/registrations") == look("/twins/entities") == []
    for path in ("/temporal/entities/urn:p", "/temporal/entities/urn:routed", "/snapshots/urn:n"):
        assert ngsi(server, "admin", "gone", "GET", path).status_code == 404
    http_as(server, "app", "POST", "/publish/to/gone/flow", 2).raise_for_status()
    with amqp_as(server, "app", virtual_host="gone") as channel:
        channel.basic_qos(prefetch_count=10)
        [(_, _, first)] = receive(channel, STREAMS[0], stream_offset="first")
    assert json.loads(first)["id"] == "urn:routed"  # the deleted namespace began with urn:p


def test_their_number_is_bounded(server):
    answers = [ngsi(server, "admin", f"n{number}", "POST", "/entities", PUMP) for number in range(13)]
    assert (answers[0].status_code, answers[-1].status_code) == (201, 403)
    assert "namespacesMax" in answers[-1].text
    wait_until(lambda: len(names(server)) >= 12)
    assert http_as(server, "admin", "PUT", "/namespaces/more").status_code == 507
    assert http_as(server, "admin", "DELETE", "/namespaces/n0").status_code == 204
    assert ngsi(server, "admin", "more", "POST", "/entities", PUMP).status_code == 201
