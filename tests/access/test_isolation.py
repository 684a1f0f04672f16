"""Namespaces cannot see each other, and notifications follow their owner's permissions."""

import httpx
import pika
import pytest

from headrace.wires.mqtt.codes import NOT_AUTHORIZED
from tests.support.amqp import amqp_channel, drain
from tests.support.endpoint import Endpoint, subscribe
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.stomp import StompRefusal, stomp_client

VERBS = ["read", "write", "configure"]
ALL = {"topics": ["#"], "queues": ["*"], "exchanges": ["*"], "entityTypes": ["*"], "management": ["*"]}
ROLES = [
    {"name": "tenant", "permissions": [{"allow": VERBS, "namespaces": ["{user}"], **ALL}]},
    {"name": "pumps", "permissions": [{"allow": ["read"], "entityTypes": ["Pump"]}]},
]


@pytest.fixture(scope="module")
def server(start_module_server):
    roles = {"a": "tenant", "b": "tenant", "admin": "admin", "ann": "pumps", "bob": "pumps"}
    users = [{"name": name, "password": "pw", "roles": [role]} for name, role in roles.items()]
    return start_module_server(
        {
            "broker": {"namespaces": ["a", "b"]},
            "access": {"users": users, "roles": ROLES, "outbound": {"allow": ["loopback"]}},
        }
    )


def twins(server, user, tenant=None):
    headers = {"NGSILD-Tenant": tenant} if tenant else {}
    return httpx.Client(base_url=f"{server.url}/ngsi-ld/v1", auth=(user, "pw"), headers=headers, timeout=30)


def amqp(server, user, namespace):
    return amqp_channel(
        server.amqp_port, virtual_host=namespace, credentials=pika.PlainCredentials(user, "pw")
    )


def test_no_wire_lets_a_user_into_another_namespace(server):
    assert PlainMqtt(server.mqtt_port, "b:a", "pw").code == NOT_AUTHORIZED
    assert PlainMqtt(server.mqtt_port, "a", "pw").code == NOT_AUTHORIZED
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError), amqp(server, "a", "b"):
        pass
    with (
        pytest.raises(StompRefusal, match="may not enter"),
        stomp_client(server.stomp_port, login="a", passcode="pw", vhost="b"),
    ):
        pass
    with twins(server, "a", "b") as client:
        for path in (
            "/entities?type=Pump",
            "/subscriptions",
            "/csourceRegistrations?type=Pump",
            "/jsonldContexts",
        ):
            assert client.get(path).status_code == 403
        assert client.post(f"{server.url}/api/v1/publish/t?namespace=b").status_code == 403
        for path in (
            "/api/v1/queues?namespace=b",
            "/api/v1/connections?namespace=b",
            "/api/v1/config",
            "/metrics",
        ):
            assert client.get(server.url + path).status_code == 403
        assert client.get(f"{server.url}/api/v1/queues?namespace=a").status_code == 200


def test_the_same_names_in_two_namespaces_share_nothing(server):
    with (
        PlainMqtt(server.mqtt_port, "a:a", "pw", "same") as first,
        PlainMqtt(server.mqtt_port, "b:b", "pw", "same") as second,
        amqp(server, "a", "a") as first_channel,
        amqp(server, "b", "b") as second_channel,
        twins(server, "a", "a") as first_twins,
        twins(server, "b", "b") as second_twins,
    ):
        for channel in (first_channel, second_channel):
            channel.queue_declare("q")
            channel.queue_bind("q", "amq.topic", "#")
        assert second.subscribe("$stream/Entities") == 0
        assert first.publish("t", b"of a", retain=True) == 0
        assert first_twins.post("/entities", json={"id": "urn:a", "type": "Pump"}).status_code == 201
        assert second_twins.post("/entities", json={"id": "urn:b", "type": "Pump"}).status_code == 201
        assert b"urn:b" in second.next().payload
        assert (second.subscribe("#"), second.publish("t", b"of b")) == (0, 0)
        assert second.next().payload == b"of b"
        assert (drain(first_channel, "q"), drain(second_channel, "q")) == ([b"of a"], [b"of b"])
        assert [each["id"] for each in second_twins.get("/entities?type=Pump").json()] == ["urn:b"]
        assert second_twins.get("/temporal/entities/urn:a").status_code == 404


def test_a_notification_holds_only_what_its_owner_may_read(server):
    with Endpoint() as endpoint, twins(server, "ann") as ann, twins(server, "admin") as admin:
        path = subscribe(ann, endpoint.url, {"join": "inline"})
        admin.post("/entities", json={"id": "urn:safe", "type": "Safe", "code": 4711})
        admin.post("/entities", json={"id": "urn:both", "type": ["Pump", "Safe"], "code": 4711})
        admin.post("/entities", json={"id": "urn:pump", "type": "Pump", "in": {"object": "urn:safe"}})
        entity = endpoint.entity()
        assert entity["id"] == "urn:pump" and "4711" not in str(entity)
        with twins(server, "bob") as bob:
            assert not bob.get(path).is_success and not bob.delete(path).is_success
        assert ann.delete(path).is_success


def test_notifications_stop_with_their_owners_permission(server):
    users = f"{server.url}/api/v1/users"
    with Endpoint() as endpoint, twins(server, "cy") as owner, twins(server, "admin") as admin:
        admin.post(users, json={"name": "cy", "password": "pw", "roles": ["pumps"]})
        subscribe(owner, endpoint.url)
        for name, roles in (("unseen", ["tenant"]), ("seen", ["pumps"])):
            assert admin.patch(f"{users}/cy", json={"roles": roles}).is_success
            admin.post("/entities", json={"id": f"urn:{name}", "type": "Pump", "n": 1})
        assert endpoint.entity()["id"] == "urn:seen"


@pytest.mark.parametrize(("login", "status"), [("", "failed"), ("ann:pw@", "failed"), ("admin:pw@", "ok")])
def test_an_mqtt_notification_needs_a_login_that_may_write_its_topic(server, login, status):
    with twins(server, "ann") as ann, twins(server, "admin") as admin:
        path = subscribe(
            ann, f"mqtt://{login}127.0.0.1:{server.mqtt_port}/t", endpoint={"notifierInfo": QOS_1}
        )
        admin.post("/entities", json={"id": f"urn:told:{len(login)}", "type": "Pump", "n": 1})
        assert wait_until(lambda: ann.get(path).json()["notification"].get("status")) == status
        ann.delete(path)


QOS_1 = [{"key": "MQTT-QoS", "value": "1"}]
