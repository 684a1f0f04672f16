"""Each way in, with the permissions that it needs.

It must work with exactly those. It must fail when any one of them is missing, and when that one is denied
to a user who is otherwise an admin.
"""

import json
import secrets

import httpx
import pika
import pytest

from headrace.wires.mqtt.codes import NOT_AUTHORIZED
from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import amqp_channel
from tests.support.endpoint import registration, subscription
from tests.support.plain_mqtt import PlainMqtt
from tests.support.stomp import StompRefusal, stomp_client

PUMP = {"id": "urn:ngsi-ld:Pump:1", "type": "Pump", "flow": {"type": "Property", "value": 1}}
PUMP_PATH = "/ngsi-ld/v1/entities/urn:ngsi-ld:Pump:1"
COMMANDS = "ecv1/gw/telemetry-processor/cmd"
TO_TOPIC = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "t.a"}
NOWHERE = "http://127.0.0.1:9/never-called"


def mqtt(act=lambda client: 0, **options):
    def attempt(server, user):
        with PlainMqtt(server.mqtt_port, user, "pw", **options) as client:
            code = client.code or act(client)
        assert code in (0, NOT_AUTHORIZED)
        return code == 0

    return attempt


def amqp(act):
    def attempt(server, user):
        try:
            with amqp_channel(server.amqp_port, credentials=pika.PlainCredentials(user, "pw")) as channel:
                act(channel)
        except pika.exceptions.ChannelClosedByBroker as refusal:
            assert refusal.reply_code == 403
            return False
        return True

    return attempt


def stomp(act):
    def attempt(server, user):
        try:
            with stomp_client(server.stomp_port, login=user, passcode="pw") as client:
                act(client)
        except StompRefusal as refusal:
            assert "may not" in str(refusal)
            return False
        return True

    return attempt


def http(method, path, body=None, shows=""):
    """A list or a batch leaves out what is denied, so there `shows` must be in the answer."""

    def attempt(server, user):
        document = body() if callable(body) else body
        answer = server.http.request(method, path, json=document, auth=(user, "pw"))
        assert answer.status_code < 300 or answer.status_code == 403, answer.text
        return answer.status_code in (200, 201, 204) and shows in answer.text

    return attempt


def publish(exchange, key, **properties):
    return amqp(lambda c: c.basic_publish(exchange, key, b"x", pika.BasicProperties(**properties)))


def private(channel, **arguments):
    return channel.queue_declare("", exclusive=True, arguments=arguments).method.queue


def new_pump():
    return {**PUMP, "id": f"urn:ngsi-ld:Pump:{secrets.token_hex(4)}"}


def command(verb, reply_to):
    return json.dumps({"header": {"name": verb, "reply_to": reply_to}, "body": {}}).encode()


WRITE_T, READ_T, WRITE_O = "write topics t/#", "read topics t/#", "write topics other"
READ_Q, WRITE_Q, MAKE_Q = (f"{verb} queues q*" for verb in ("read", "write", "configure"))
READ_X, WRITE_X, MAKE_X = (f"{verb} exchanges x*" for verb in ("read", "write", "configure"))
READ_E, WRITE_E, MAKE_E = (f"{verb} entityTypes Pump" for verb in ("read", "write", "configure"))
CHANGES, WRITE_C = ["read queues Entities", "read entityTypes *"], f"write topics {COMMANDS}/#"

WAYS = {
    "MQTT publish": (mqtt(lambda c: c.publish("t/a")), [WRITE_T]),
    "MQTT retained": (mqtt(lambda c: c.publish("t/r", retain=True)), [WRITE_T]),
    "MQTT delayed": (mqtt(lambda c: c.publish("$delayed/1/t/a")), [WRITE_T]),
    "MQTT will": (mqtt(will=Publish("t/a", b"")), [WRITE_T]),
    "MQTT response topic": (mqtt(lambda c: c.publish("other", response_topic="t/a")), [WRITE_O]),
    "MQTT to a queue": (mqtt(lambda c: c.publish("$reply/q")), [WRITE_Q]),
    "MQTT subscribe": (mqtt(lambda c: c.subscribe("t/r")), [READ_T]),
    "MQTT wildcard": (mqtt(lambda c: c.subscribe("+/r")), ["read topics +/r"]),
    "MQTT group": (mqtt(lambda c: c.subscribe("$share/g/t/a")), [READ_T]),
    "MQTT queue": (mqtt(lambda c: c.subscribe("$queue/q")), [READ_Q]),
    "MQTT queue with a filter": (mqtt(lambda c: c.subscribe("$queue/q/t/a")), [READ_Q, WRITE_Q, READ_T]),
    "MQTT change stream": (mqtt(lambda c: c.subscribe("$stream/Entities")), CHANGES),
    "AMQP publish": (publish("amq.topic", "t.a"), [WRITE_T]),
    "AMQP copy": (publish("amq.topic", "other", headers={"BCC": ["t.a"]}), [WRITE_O, WRITE_T]),
    "AMQP to a queue": (publish("", "q"), [WRITE_Q]),
    "AMQP to an exchange": (publish("x", "k"), [WRITE_X]),
    "AMQP reply to a topic": (publish("", "amq.topic.reply.t.a"), [WRITE_T]),
    "AMQP bind to topics": (amqp(lambda c: c.queue_bind(private(c), "amq.topic", "t.#")), [READ_T]),
    "AMQP bind with # inside": (
        amqp(lambda c: c.queue_bind(private(c), "amq.topic", "#.a")),
        ["read topics #"],
    ),
    "AMQP bind a queue": (amqp(lambda c: c.queue_bind("q", "x", "k")), [READ_X, WRITE_Q]),
    "AMQP bind an exchange": (amqp(lambda c: c.exchange_bind("x", "amq.topic", "t.*")), [READ_T, WRITE_X]),
    "AMQP bind into topics": (
        amqp(lambda c: c.exchange_bind("amq.topic", "x", "never")),
        [
            READ_X,
            "write topics #",
            "read management *",
            "write management routes",
            "configure management config",
        ],
    ),
    "AMQP consume": (amqp(lambda c: c.basic_consume("q", print)), [READ_Q]),
    "AMQP get": (amqp(lambda c: c.basic_get("q")), [READ_Q]),
    "AMQP purge": (amqp(lambda c: c.queue_purge("q")), [READ_Q, WRITE_Q]),
    "AMQP declare a queue": (amqp(lambda c: c.queue_declare("q2")), [MAKE_Q]),
    "AMQP delete a queue": (amqp(lambda c: c.queue_delete("q2")), [MAKE_Q]),
    "AMQP declare an exchange": (amqp(lambda c: c.exchange_declare("x2")), [MAKE_X]),
    "AMQP delete an exchange": (amqp(lambda c: c.exchange_delete("x2")), [MAKE_X]),
    "AMQP dead letters to a topic": (amqp(lambda c: private(c, **TO_TOPIC)), [WRITE_T]),
    "AMQP dead letters to an exchange": (
        amqp(lambda c: private(c, **{"x-dead-letter-exchange": "x"})),
        [WRITE_X],
    ),
    "AMQP alternate exchange": (
        amqp(lambda c: c.exchange_declare("x3", arguments={"alternate-exchange": "x"})),
        [MAKE_X, READ_X, WRITE_X],
    ),
    "AMQP change stream": (amqp(lambda c: (c.basic_qos(0, 1), c.basic_consume("Entities", print))), CHANGES),
    "STOMP send": (stomp(lambda c: c.send("/topic/t.a", "x")), [WRITE_T]),
    "STOMP to a queue": (stomp(lambda c: c.send("/queue/q", "x")), [WRITE_Q]),
    "STOMP to an exchange": (stomp(lambda c: c.send("/exchange/x/k", "x")), [WRITE_X]),
    "STOMP subscribe": (stomp(lambda c: c.listen("/topic/t.*")), [READ_T]),
    "STOMP queue": (stomp(lambda c: c.listen("/queue/q")), [READ_Q]),
    "STOMP exchange": (stomp(lambda c: c.listen("/exchange/x/k")), [READ_X]),
    "STOMP dead letters": (stomp(lambda c: c.listen("/exchange/x/k", **TO_TOPIC)), [READ_X, WRITE_T]),
    "STOMP change stream": (
        stomp(lambda c: c.listen("/amq/queue/Entities", ack="client", prefetch_count=1)),
        CHANGES,
    ),
    "HTTP publish": (http("POST", "/api/v1/publish/t/a", {}), [WRITE_T]),
    "create an entity": (http("POST", "/ngsi-ld/v1/entities", new_pump), [WRITE_E]),
    "update an entity": (http("PATCH", PUMP_PATH + "/attrs/flow", {"value": 2}), [WRITE_E]),
    "upsert a batch": (http("POST", "/ngsi-ld/v1/entityOperations/upsert", lambda: [new_pump()]), [WRITE_E]),
    "retrieve an entity": (http("GET", PUMP_PATH), [READ_E]),
    "query entities": (http("GET", "/ngsi-ld/v1/entities?attrs=flow", shows="Pump"), [READ_E]),
    "list types": (http("GET", "/ngsi-ld/v1/types", shows="Pump"), [READ_E]),
    "read history": (http("GET", PUMP_PATH.replace("entities", "temporal/entities")), [READ_E]),
    "subscribe to entities": (
        http("POST", "/ngsi-ld/v1/subscriptions", subscription(NOWHERE, isActive=False)),
        [READ_E],
    ),
    "register a source": (
        http(
            "POST",
            "/ngsi-ld/v1/csourceRegistrations",
            registration(NOWHERE, entity={"id": "urn:ngsi-ld:Pump:far"}, operations=["deleteEntity"]),
        ),
        [MAKE_E],
    ),
    "host an @context": (
        http("POST", "/ngsi-ld/v1/jsonldContexts", {"@context": {"a": "urn:a"}}),
        ["configure entityTypes *"],
    ),
    "ping by MQTT": (mqtt(lambda c: c.publish(f"{COMMANDS}/ping", b"")), [WRITE_C, "read management routes"]),
    "resume by MQTT": (mqtt(lambda c: c.publish(f"{COMMANDS}/resume")), [WRITE_C, "write management routes"]),
    "resume by will": (mqtt(will=Publish(f"{COMMANDS}/resume", b"")), [WRITE_C, "write management routes"]),
    "config by AMQP": (
        publish("amq.topic", f"{COMMANDS}/get-configuration".replace("/", ".")),
        [WRITE_C, "read management config"],
    ),
    "flush by STOMP": (
        stomp(lambda c: c.send("/topic/" + f"{COMMANDS}/flush".replace("/", "."), "{}")),
        [WRITE_C, "write management routes"],
    ),
    "reload by HTTP": (
        http("POST", f"/api/v1/publish/{COMMANDS}/reload-config", {}),
        [WRITE_C, "configure management config"],
    ),
    "list routes": (http("GET", "/api/v1/routes"), ["read management routes"]),
    "list queues": (http("GET", "/api/v1/queues"), ["read management queues"]),
    "peek at a queue": (http("GET", "/api/v1/queues/q/messages"), ["read management queues", READ_Q]),
    "peek at changes": (
        http("GET", "/api/v1/queues/Entities/messages"),
        ["read management queues", *CHANGES],
    ),
    "purge a queue": (http("POST", "/api/v1/queues/q/purge"), ["write management queues", READ_Q]),
    "tap a topic": (http("POST", "/api/v1/taps", {"topic": "t/#"}), ["read management taps", READ_T]),
    "publish as an operator": (
        http("POST", "/api/v1/messages", {"topic": "t/a", "payload": "x"}),
        ["write management messages", WRITE_T],
    ),
    "look at a twin": (
        http("GET", f"/api/v1/twins/entities/{PUMP['id']}"),
        ["read management twins", READ_E],
    ),
    "metrics": (http("GET", "/metrics"), ["read management metrics"]),
    "list users": (http("GET", "/api/v1/users"), ["read management users"]),
}
# Naming a reply address takes any permission on it, so these are tried apart from the denials.
WAYS["MQTT response topic"][1].append(READ_T)
WAYS["AMQP reply queue"] = (publish("amq.topic", "other", reply_to="q"), [WRITE_O, READ_Q])
WAYS["a command's reply topic"] = (
    mqtt(lambda c: c.publish(f"{COMMANDS}/ping", command("ping", "t/a"))),
    [WRITE_C, "read management routes", READ_T],
)
REPLY_WAYS = ("MQTT response topic", "AMQP reply queue", "a command's reply topic")


def permission(effect, text, verbs=None):
    verb, kind, name = text.split()
    return {effect: verbs or [verb], kind: [name]}


def users_of(way):
    """For each user: whether it gets in, its permissions, and its further roles."""
    needs = WAYS[way][1]
    users = {"exact": (True, [permission("allow", each) for each in needs], [])}
    for lacking in needs:
        others = [permission("allow", each) for each in [*needs, "read topics else"] if each != lacking]
        verbs = ["read", "write", "configure"] if way in REPLY_WAYS and lacking == needs[-1] else None
        users[f"without {lacking}"] = (False, others, [])
        users[f"denied {lacking}"] = (False, [permission("deny", lacking, verbs)], ["admin"])
    elsewhere = [each | {"namespaces": ["b"]} for each in users["exact"][1]]
    users["in another namespace"] = (False, [*elsewhere, permission("allow", "read topics else")], [])
    return users


@pytest.fixture(scope="module")
def server(start_module_server):
    users, roles = [{"name": "admin", "password": "pw", "roles": ["admin"]}], []
    for way in WAYS:
        for name, (_, permissions, more) in users_of(way).items():
            roles.append({"name": f"r{len(roles)}", "permissions": permissions})
            users.append({"name": f"{way} {name}", "password": "pw", "roles": [roles[-1]["name"], *more]})
    config = {"device": "gw", "broker": {"namespaces": ["b"]}, "access": {"users": users, "roles": roles}}
    server = start_module_server(config)
    with httpx.Client(base_url=server.url, timeout=30) as server.http:
        assert http("POST", "/ngsi-ld/v1/entities", PUMP)(server, "admin")
        assert amqp(lambda c: (c.queue_declare("q", durable=True), c.exchange_declare("x")))(server, "admin")
        yield server


@pytest.mark.parametrize("way", WAYS)
def test_way_in(server, way):
    expected = {name: user[0] for name, user in users_of(way).items()}
    assert {name: WAYS[way][0](server, f"{way} {name}") for name in expected} == expected
