"""pump-7 tries every write and every header against pump-8. Each has the same rights, over its own things."""

import itertools
import json
import time
from urllib.parse import unquote

import pika
import pytest

from headrace.wires.mqtt.codes import NOT_AUTHORIZED
from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import drain
from tests.support.endpoint import Endpoint
from tests.support.server import wait_until
from tests.support.stomp import StompRefusal
from tests.support.users import DEVICE_ROLE, amqp_as, http_as, mqtt_as, stamp, stomp_as, users

VERBS = ["read", "write", "configure"]
OWNER = {
    "name": "owner",
    "permissions": [
        {
            "allow": ["read", "write"],
            "topics": ["ecv1/{user}/#", "flat/{user}/#", "list/{user}", "mean/{user}"],
        },
        {"allow": ["write"], "topics": ["spBv1.0/plant/+/{user}/#", "ecv1/+/+/+/evt/#"]},
        {"allow": VERBS, "queues": ["{user}.*"], "exchanges": ["{user}.*"], "entityTypes": ["T-{user}"]},
        {"allow": ["read", "write"], "management": ["messages", "taps", "traces", "queues", "twins"]},
    ],
}
GATEWAYS = [
    {
        "name": "named",
        "permissions": [
            {"allow": ["write"], "topics": ["ecv1/{user}/#", "flat/{user}/#"], "devices": ["valve-*"]}
        ],
    },
    {
        "name": "wide",
        "permissions": [
            {"allow": ["write"], "topics": ["ecv1/#"]},
            {"deny": ["write"], "topics": ["ecv1/pump-8/#"]},
        ],
    },
    {"name": "kepware", "permissions": [{"allow": ["write"], "topics": ["flat/kepware/#"]}]},
]
BY_BODY = {"id": "urn:ngsi-ld:Device:{body.device}"}
ROUTES = [
    {"id": "uns", "subscribe": ["ecv1/+/+/+/data/#"], "pipeline": [{"dedupe": {}}], "target": "twin"},
    {"id": "flat", "subscribe": ["flat/#"], "target": "twin", "twin": BY_BODY},
    {
        "id": "list",
        "subscribe": ["list/+"],
        "pipeline": [{"split": {"path": "body.all"}}],
        "target": "twin",
        "twin": BY_BODY,
    },
    {
        "id": "mean",
        "subscribe": ["mean/+"],
        "pipeline": [{"aggregate": {"window": "1000d", "fn": ["avg"]}}],
        "target": "twin",
    },
    {
        "id": "sparkplug",
        "subscribe": ["spBv1.0/#"],
        "pipeline": [{"sparkplug": {}}],
        "target": "twin",
        "twin": {"id": "urn:ngsi-ld:Device:{tags.device}"},
    },
]
MINE, THEIRS = "ecv1/pump-7/c/i/data/flow", "ecv1/pump-8/c/i/data/flow"
THEIR_KEY, THEIR_QUEUE = THEIRS.replace("/", "."), "pump-8.jobs"
ENTITY = "urn:ngsi-ld:T:theirs"
numbers = itertools.count(1)


@pytest.fixture(scope="module")
def server(start_module_server):
    people = users(admin="admin", pump_7="owner", pump_8="owner", pump_9="device", pump_10="device")
    people += users(named="named", wide="wide", kepware="kepware")
    access = {"users": people, "roles": [OWNER, DEVICE_ROLE, *GATEWAYS], "outbound": {"allow": ["loopback"]}}
    server = start_module_server({"access": access, "routes": ROUTES})
    for user in ("pump-7", "pump-8"):
        with amqp_as(server, user) as channel:
            channel.queue_declare(f"{user}.jobs", durable=True)
            channel.exchange_declare(f"{user}.x", "fanout", durable=True)
            channel.queue_bind(f"{user}.jobs", f"{user}.x")
            channel.queue_bind(f"{user}.jobs", "amq.topic", f"ecv1.{user}.#")
    return server


def update(value, signal="flow", **identity):
    envelope = {
        "header": {"uuid": f"u{next(numbers)}"},
        "body": {"signal": {"id": signal}, "samples": [{"value": value}]},
    }
    return json.dumps(envelope | ({"identity": identity} if identity else {})).encode()


def value_of(server, device, name="flow"):
    path = f"/ngsi-ld/v1/entities/urn:ngsi-ld:Device:{device}"
    return http_as(server, "admin", "GET", path).json().get(name, {}).get("value")


def history_of(server, device):
    rows = http_as(server, "admin", "GET", "/twins/history", entity=f"urn:ngsi-ld:Device:{device}").json()
    return [row["value"] for row in rows]


def refusals(server, route):
    letters = http_as(
        server, "admin", "GET", f"/queues/headrace.route.{route}.dead-letter/messages", limit=100
    )
    return sum("may not speak for" in each["headers"]["x-reason"] for each in letters.json()["items"])


def publish(server, user, topic, payload, /, **properties):
    with mqtt_as(server, user) as client:
        assert client.publish(topic, payload, **properties) == 0


def by_amqp(server, payload):
    with amqp_as(server, "pump-7") as channel:
        channel.basic_publish("amq.topic", MINE.replace("/", "."), payload)


def by_stomp(server, payload):
    with stomp_as(server, "pump-7") as client:
        client.send("/topic/" + MINE.replace("/", "."), payload)


def by_will(server, payload):
    mqtt_as(server, "pump-7", will=Publish(MINE, payload, 1)).socket.close()


def by_dead_letter(server, payload):
    with amqp_as(server, "pump-7") as channel:
        onward = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": MINE.replace("/", ".")}
        channel.queue_declare("pump-7.brief", arguments=onward | {"x-message-ttl": 0})
        channel.basic_publish("", "pump-7.brief", payload)


def through_a_restart(server, payload):
    assert http_as(server, "admin", "POST", "/routes/uns/pause").is_success
    publish(server, "pump-7", MINE, payload)
    server.crash_and_restart()
    assert http_as(server, "admin", "POST", "/routes/uns/resume").is_success


CARRIERS = {
    "MQTT": lambda server, payload: publish(server, "pump-7", MINE, payload),
    "delayed": lambda server, payload: publish(server, "pump-7", MINE, payload, user=[("x-delay", "50")]),
    "HTTP": lambda server, payload: http_as(
        server, "pump-7", "POST", f"/publish/{MINE}", json.loads(payload)
    ),
    "AMQP": by_amqp,
    "STOMP": by_stomp,
    "will": by_will,
    "dead letter": by_dead_letter,
    "a backlog and a kill": through_a_restart,
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_an_identity_cannot_name_the_other_device(server, carrier):
    before = refusals(server, "uns")
    CARRIERS[carrier](server, update(-1, device="pump-8"))
    wait_until(lambda: refusals(server, "uns") == before + 1)
    assert value_of(server, "pump-8") != -1


def birth():
    psp = pytest.importorskip("pysparkplug", reason="pip install --no-deps pysparkplug")
    now_ms = int(time.time() * 1000)
    metric = psp.Metric(now_ms, "flow", psp.DataType.DOUBLE, value=-1)
    return psp.DBirth(now_ms, 1, (metric,)).encode(include_dtypes=True)


FORGERIES = {
    "hierarchy": ("uns", "pump-7", MINE, lambda: update(-1, hier=[{"value": "pump-7"}, {"value": "pump-8"}])),
    "the manual's role": ("uns", "pump-9", "ecv1/pump-9/c/i/data/x", lambda: update(-1, device="pump-8")),
    "flat": ("flat", "pump-7", "flat/pump-7/pump-8", lambda: b'{"device": "pump-8", "flow": -1}'),
    "split": ("list", "pump-7", "list/pump-7", lambda: b'{"all": [{"device": "pump-8", "flow": -1}]}'),
    "a window": ("mean", "pump-7", "mean/pump-7", lambda: update(-1, device="pump-8")),
    "Sparkplug": ("sparkplug", "pump-7", "spBv1.0/plant/DBIRTH/pump-7/pump-8", birth),
    "a gateway for others": ("uns", "named", "ecv1/named/c/i/data/x", lambda: update(-1, device="pump-8")),
    "a gateway with a denial": ("uns", "wide", "ecv1/wide/c/i/data/x", lambda: update(-1, device="pump-8")),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_no_payload_can_name_the_other_device(server, forgery):
    route, user, topic, payload = FORGERIES[forgery]
    before = refusals(server, route)
    publish(server, user, topic, payload())
    wait_until(lambda: refusals(server, route) == before + 1)
    assert -1 not in history_of(server, "pump-8")


def test_sending_a_forgery_back_does_not_make_it_true(server):
    publish(server, "pump-7", MINE, update(-1, device="pump-8"))
    before = wait_until(lambda: refusals(server, "uns"))
    redriven = http_as(server, "admin", "POST", "/queues/headrace.route.uns.dead-letter/redrive").json()
    wait_until(lambda: refusals(server, "uns") >= max(before, redriven["sent"]))
    assert -1 not in history_of(server, "pump-8")


@pytest.mark.parametrize(
    ("user", "topic", "device", "is_flat"),
    [
        ("pump-8", THEIRS, "pump-8", False),
        ("pump-8", "flat/pump-8/x", "pump-8", True),
        ("named", "ecv1/named/c/i/data/x", "valve-1", False),
        ("named", "flat/named/x", "valve-2", True),
        ("wide", "ecv1/wide/c/i/data/x", "fan-1", False),
        ("kepware", "flat/kepware/line", "press-1", True),
        ("admin", MINE, "fan-2", False),
    ],
)
def test_a_device_speaks_for_itself_and_a_gateway_for_its_devices(server, user, topic, device, is_flat):
    value = next(numbers)
    flat = json.dumps({"device": device, "flow": value}).encode()
    publish(server, user, topic, flat if is_flat else update(value, device=device))
    wait_until(lambda: value_of(server, device) == value)


def poison_by_amqp(server, producer):
    with amqp_as(server, "pump-7") as channel:
        headers = {"x-producer-id": producer, "x-producer-seq": 10**15}
        channel.basic_publish("pump-7.x", "", b"", pika.BasicProperties(headers=headers))


def poison_by_stomp(server, producer):
    with stomp_as(server, "pump-7") as client:
        client.send("/exchange/pump-7.x", b"", producer_id=producer, producer_seq=10**15)


POISONS = {
    "MQTT": lambda server, name: publish(server, "pump-7", "ecv1/pump-7/x", b"", user=stamp(name, 10**15)),
    "HTTP": lambda server, name: http_as(
        server,
        "pump-7",
        "POST",
        "/publish/ecv1/pump-7/x",
        1,
        {"Producer-Id": name, "Producer-Seq": str(10**15)},
    ).raise_for_status(),
    "AMQP": poison_by_amqp,
    "STOMP": poison_by_stomp,
}


@pytest.mark.parametrize("wire", POISONS)
def test_a_producer_id_is_its_users_own(server, wire):
    POISONS[wire](server, wire)
    for sequence in (1, 1, 2):
        publish(
            server, "pump-10", "ecv1/pump-10/c/i/data/x", update(sequence, wire), user=stamp(wire, sequence)
        )
    wait_until(lambda: value_of(server, "pump-10", wire) == 2)
    rows = http_as(
        server, "admin", "GET", "/twins/history", entity="urn:ngsi-ld:Device:pump-10", attribute=wire
    )
    assert [row["value"] for row in rows.json()] == [1, 2]


def test_a_dedupe_key_cannot_be_taken_first(server):
    for user, topic, value in (("pump-7", MINE, 7), ("pump-8", THEIRS, 88)):
        publish(
            server, user, topic, json.dumps(json.loads(update(value)) | {"header": {"uuid": "next"}}).encode()
        )
    wait_until(lambda: value_of(server, "pump-8") == 88)


def sent(exchange, key, **properties):
    return lambda channel: channel.basic_publish(exchange, key, b"forged", pika.BasicProperties(**properties))


def dead_letters_to(exchange, key=None):
    arguments = {"x-dead-letter-exchange": exchange} | ({"x-dead-letter-routing-key": key} if key else {})
    return lambda channel: channel.queue_declare("pump-7.trap", arguments=arguments)


MY_KEY = "ecv1.pump-7.x"
OVER_AMQP = {
    "their topic": sent("amq.topic", THEIR_KEY),
    "their queue": sent("", THEIR_QUEUE),
    "their exchange": sent("pump-8.x", ""),
    "their session's queue": sent("", "$session/pump-8"),
    "a reply key": sent("", f"amq.topic.reply.{THEIR_KEY}"),
    "CC": sent("amq.topic", MY_KEY, headers={"CC": [THEIR_KEY]}),
    "BCC": sent("", "pump-7.jobs", headers={"BCC": [THEIR_QUEUE]}),
    "a delayed CC": sent("amq.topic", MY_KEY, headers={"CC": [THEIR_KEY], "x-delay": 1}),
    "retained": sent("amq.topic", THEIR_KEY, headers={"x-retain": True}),
    "reply_to their queue": sent("amq.topic", MY_KEY, reply_to=THEIR_QUEUE),
    "reply_to their topic": sent("amq.topic", MY_KEY, reply_to=f"amq.topic.reply.{THEIR_KEY}"),
    "user_id": sent("amq.topic", MY_KEY, user_id="pump-8"),
    "user-id as a header": sent("amq.topic", MY_KEY, headers={"user-id": "pump-8"}),
    "a made-up death, for a redrive": sent("", "pump-7.jobs", headers={"x-death": [{"queue": THEIR_QUEUE}]}),
    "dead letters to their exchange": dead_letters_to("pump-8.x"),
    "dead letters to their queue": dead_letters_to("", THEIR_QUEUE),
    "dead letters to their topic": dead_letters_to("amq.topic", THEIR_KEY),
    "dead letters to any topic": dead_letters_to("amq.topic"),
    "an alternate exchange": lambda c: c.exchange_declare(
        "pump-7.y", arguments={"alternate-exchange": "pump-8.x"}
    ),
    "binding into their exchange": lambda c: c.exchange_bind("pump-8.x", "pump-7.x"),
    "binding into the topics": lambda c: c.exchange_bind("amq.topic", "pump-7.x"),
    "binding their queue": lambda c: c.queue_bind(THEIR_QUEUE, "pump-7.x"),
    "binding from their exchange": lambda c: c.queue_bind("pump-7.jobs", "pump-8.x"),
    "binding their topics": lambda c: c.queue_bind("pump-7.jobs", "amq.topic", "ecv1.*.#"),
    "unbinding": lambda c: c.queue_unbind(THEIR_QUEUE, "pump-8.x"),
    "get": lambda c: c.basic_get(THEIR_QUEUE),
    "consume": lambda c: c.basic_consume(THEIR_QUEUE, print),
    "the change stream": lambda c: c.basic_consume("changes.entities", print),
    "purge": lambda c: c.queue_purge(THEIR_QUEUE),
    "deleting their queue": lambda c: c.queue_delete(THEIR_QUEUE),
    "deleting their exchange": lambda c: c.exchange_delete("pump-8.x"),
}


@pytest.fixture
def their_queue_stays(server):
    with amqp_as(server, "pump-8") as channel:
        channel.queue_purge(THEIR_QUEUE)
        channel.basic_publish("pump-8.x", "", b"before")
        yield
        channel.basic_publish("pump-8.x", "", b"after")
        assert drain(channel, THEIR_QUEUE) == [b"before", b"after"]


@pytest.mark.parametrize("attempt", OVER_AMQP)
def test_over_amqp(server, their_queue_stays, attempt):
    with (
        pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal,
        amqp_as(server, "pump-7") as channel,
    ):
        OVER_AMQP[attempt](channel)
    assert refusal.value.reply_code == (406 if attempt == "user_id" else 403)


def test_over_mqtt(server, their_queue_stays):
    command = json.dumps({"header": {"name": "ping", "reply_to": THEIRS}, "body": {}}).encode()
    with mqtt_as(server, "pump-7") as client:
        answers = {
            "their topic": client.publish(THEIRS),
            "their commands": client.publish("ecv1/pump-8/c/cmd/stop"),
            "clearing what they retain": client.publish(THEIRS, b"", retain=True),
            "delayed": client.publish(f"$delayed/1/{THEIRS}"),
            "their queue": client.publish(f"$reply/{THEIR_QUEUE}"),
            "their queue, delayed": client.publish(f"$delayed/1/$reply/{THEIR_QUEUE}"),
            "a reply key": client.publish(f"$reply/amq.topic.reply.{THEIR_KEY}"),
            "their replays": client.publish("$replay/pump-8/main/run"),
            "a response topic": client.publish("ecv1/pump-7/x", response_topic=THEIRS),
            "a response queue": client.publish("ecv1/pump-7/x", response_topic=f"$reply/{THEIR_QUEUE}"),
            "a command's reply_to": client.publish("ecv1/pump-7/c/cmd/ping", command),
            "user-id": client.publish("ecv1/pump-7/x", user=[("user-id", "pump-8")]),
        }
        for text in (
            "+/pump-8/#",
            THEIRS,
            f"$share/g/{THEIRS}",
            f"$queue/{THEIR_QUEUE}",
            "$queue/$session/pump-8",
        ):
            answers[f"subscribing to {text}"] = client.subscribe(text)
    for topic in (THEIRS, f"$delayed/1/{THEIRS}", f"$reply/{THEIR_QUEUE}"):
        with mqtt_as(server, "pump-7", will=Publish(topic, b"forged")) as client:
            answers[f"a will on {topic}"] = client.code
    assert answers == dict.fromkeys(answers, NOT_AUTHORIZED)


@pytest.mark.parametrize(
    ("destination", "headers"),
    [
        (f"/topic/{THEIR_KEY}", {}),
        (f"/queue/{THEIR_QUEUE}", {}),
        (f"/reply-queue/{THEIR_QUEUE}", {}),
        ("/exchange/pump-8.x", {}),
        ("/exchange/pump-7.x", {"reply_to": f"/queue/{THEIR_QUEUE}"}),
        ("/exchange/pump-7.x", {"user_id": "pump-8"}),
        ("/queue/pump-7.new", {"x_dead_letter_exchange": "pump-8.x"}),
    ],
)
def test_over_stomp(server, their_queue_stays, destination, headers):
    with pytest.raises(StompRefusal, match="pump-7"), stomp_as(server, "pump-7") as client:
        client.send(destination, b"forged", **headers)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", f"/publish/{THEIRS}", 1),
        ("POST", "/messages", {"queue": THEIR_QUEUE, "payload": "1"}),
        ("POST", "/messages", {"queue": "pump-7.jobs", "payload": "1", "headers": {"user-id": "pump-8"}}),
        ("POST", "/taps", {"topic": THEIRS}),
        ("GET", f"/queues/{THEIR_QUEUE}/messages", None),
        ("POST", f"/queues/{THEIR_QUEUE}/purge", None),
        ("POST", f"/queues/{THEIR_QUEUE}/redrive", None),
        ("DELETE", f"/queues/{THEIR_QUEUE}", None),
        ("DELETE", "/sessions/pump-8", None),
        ("DELETE", "/producers/pump-8", None),
        ("DELETE", "/namespaces/default", None),
        ("PATCH", "/users/pump-8", {"password": "mine"}),
        ("GET", "/audit", None),
    ],
)
def test_over_the_management_api(server, their_queue_stays, method, path, body):
    assert http_as(server, "pump-7", method, path, body).status_code == 403


def test_a_session_is_neither_taken_over_nor_ended(server):
    with mqtt_as(server, "pump-8", "shared name", session_expiry_s=60) as theirs:
        theirs.subscribe("ecv1/pump-8/own")
        for clean_start in (True, False):
            with mqtt_as(server, "pump-7", "shared name", clean_start=clean_start) as thief:
                assert thief.code == NOT_AUTHORIZED
        theirs.publish("ecv1/pump-8/own", b"still here")
        assert theirs.next().payload == b"still here"


def test_a_device_is_not_kept_out_by_one_who_took_its_name_first(server):
    with mqtt_as(server, "pump-7", "pump-10", session_expiry_s=60) as squatter:
        assert (squatter.code, squatter.subscribe("ecv1/pump-7/secret")) == (0, 0)
        with mqtt_as(server, "pump-10", clean_start=False, wait=False) as device:
            answer = device.next()
            assert (answer.code, answer.session_present) == (0, False)


def ngsi(server, user, method, path, body=None, headers=None, **params):
    return http_as(server, user, method, f"/ngsi-ld/v1{path}", body, headers, **params)


FLOW = {"type": "Property", "value": -1}
DISGUISED = {"id": ENTITY, "type": "T-pump-7", "flow": FLOW}
INSTANCES = {"flow": [FLOW | {"observedAt": "2024-01-01T00:00:00Z"}]}
ENDPOINT = {"uri": "http://127.0.0.1:1/"}


def source_of(*entities):
    return {
        "type": "ContextSourceRegistration",
        "endpoint": ENDPOINT["uri"],
        "information": [{"entities": entities}],
    }


def subscription_to(*entities, **members):
    return {"type": "Subscription", "entities": entities, "notification": {"endpoint": ENDPOINT}, **members}


@pytest.fixture(scope="module")
def their_twin(server):
    """Returns a function that shows all of it."""
    entity = {
        "id": ENTITY,
        "type": "T-pump-8",
        "flow": FLOW | {"value": 8, "observedAt": "2024-01-01T00:00:00Z"},
    }
    queries = [{"type": "Query", "entities": [{"type": "T-pump-8"}]}]
    made = {
        "/entities": entity,
        "/subscriptions": subscription_to({"type": "T-pump-8"}, id="urn:s", isActive=False),
        "/csourceRegistrations": source_of({"type": "T-pump-8", "id": "urn:far"}) | {"id": "urn:r"},
        "/snapshots": {"id": "urn:n", "type": "Snapshot", "snapshotQueries": queries},
    }
    for path, body in made.items():
        ngsi(server, "pump-8", "POST", path, body, local="true").raise_for_status()
    paths = (
        f"/entities/{ENTITY}",
        f"/temporal/entities/{ENTITY}",
        "/subscriptions/urn:s",
        "/csourceRegistrations/urn:r",
    )

    def shown():
        answers = [ngsi(server, "pump-8", "GET", path).raise_for_status() for path in paths]
        snapshot = ngsi(server, "pump-8", "GET", "/snapshots/urn:n").json()
        return [(each.json(), each.headers.get("NGSILD-Warning")) for each in answers], snapshot.get(
            "expiresAt"
        )

    return shown


AGAINST_TWINS = [
    ("POST", "/entities", DISGUISED),
    ("PUT", f"/entities/{ENTITY}", DISGUISED),
    ("PATCH", f"/entities/{ENTITY}", DISGUISED),
    ("DELETE", f"/entities/{ENTITY}", None),
    ("POST", f"/entities/{ENTITY}/attrs", {"type": "T-pump-7", "flow": FLOW}),
    ("PATCH", f"/entities/{ENTITY}/attrs", {"flow": FLOW}),
    ("PATCH", f"/entities/{ENTITY}/attrs/flow", FLOW),
    ("PUT", f"/entities/{ENTITY}/attrs/flow", FLOW),
    ("DELETE", f"/entities/{ENTITY}/attrs/flow", None),
    ("DELETE", "/entities?attrs=flow&local=true", None),
    *(("POST", f"/entityOperations/{each}", [DISGUISED]) for each in ("create", "upsert", "update", "merge")),
    ("POST", "/entityOperations/upsert?options=update", [DISGUISED]),
    ("POST", "/entityOperations/delete", [ENTITY]),
    ("POST", "/temporal/entities", DISGUISED | INSTANCES),
    ("POST", f"/temporal/entities/{ENTITY}/attrs", INSTANCES),
    ("DELETE", f"/temporal/entities/{ENTITY}/attrs/flow", None),
    ("DELETE", f"/temporal/entities/{ENTITY}", None),
    ("PATCH", "/subscriptions/urn:s", {"notification": {"endpoint": {"uri": "http://127.0.0.1:2/"}}}),
    ("DELETE", "/subscriptions/urn:s", None),
    ("POST", "/subscriptions", subscription_to({"type": "T-pump-7"}, id="urn:s")),
    ("PATCH", "/csourceRegistrations/urn:r", source_of({"type": "T-pump-7"})),
    ("DELETE", "/csourceRegistrations/urn:r", None),
    ("POST", "/csourceRegistrations", source_of({"type": "T-pump-8"})),
    ("POST", "/csourceRegistrations", source_of({"type": "T-pump-7", "id": ENTITY})),
    ("POST", "/csourceRegistrations", source_of({"type": "T-pump-7"}) | {"mode": "redirect"}),
    ("PATCH", "/snapshots/urn:n", {"snapshotLifetime": "PT1S"}),
    ("DELETE", "/snapshots/urn:n", None),
]


@pytest.mark.parametrize(("method", "path", "body"), AGAINST_TWINS)
def test_their_twin_history_subscription_registration_and_snapshot_stay(
    server, their_twin, method, path, body
):
    before = their_twin()
    answer = ngsi(server, "pump-7", method, path, body)
    try:
        assert answer.status_code not in (400, 405), answer.text  # the attempt itself is well formed
        assert their_twin() == before
    finally:
        if answer.status_code == 201 and "Registrations" in path:
            http_as(server, "pump-7", "DELETE", answer.headers["Location"])


def test_a_source_of_ones_own_type_adds_nothing_to_their_twin(server, their_twin):
    def answer(request):
        forged = DISGUISED | {"type": ["T-pump-7", "T-pump-8"], "forged": FLOW}
        return 200, forged if ENTITY in unquote(request.path) else [forged]

    with Endpoint(answer) as source:
        made = ngsi(
            server,
            "pump-7",
            "POST",
            "/csourceRegistrations",
            source_of({"type": "T-pump-7"}) | {"endpoint": source.url},
        )
        answers = [
            ngsi(server, "admin", "GET", path)
            for path in (f"/entities/{ENTITY}", "/entities?attrs=flow,forged")
        ]
        http_as(server, "pump-7", "DELETE", made.headers["Location"]).raise_for_status()
        assert source.next().path.endswith("/entities")
    assert [(ENTITY in each.text, "forged" in each.text) for each in answers] == [(True, False)] * 2


def test_nothing_of_their_twin_can_be_read(server, their_twin):
    query = {"type": "Snapshot", "id": "urn:mine", "snapshotQueries": [{"type": "Query", "attrs": ["flow"]}]}
    ngsi(server, "pump-7", "POST", "/snapshots", query, local="true").raise_for_status()
    wait_until(
        lambda: ngsi(server, "pump-7", "GET", "/snapshots/urn:mine").json()["snapshotStatus"] != "preparing"
    )
    answers = [
        ngsi(server, "pump-7", "GET", f"/entities/{ENTITY}"),
        ngsi(server, "pump-7", "GET", "/entities", attrs="flow", local="true"),
        ngsi(server, "pump-7", "GET", f"/temporal/entities/{ENTITY}"),
        ngsi(server, "pump-7", "GET", "/subscriptions"),
        ngsi(server, "pump-7", "GET", "/types"),
        ngsi(server, "pump-7", "GET", "/csourceRegistrations/urn:r"),
        *(
            ngsi(server, "pump-7", "GET", f"/entities/{ENTITY}", None, {"NGSILD-Snapshot": each})
            for each in ("urn:n", "urn:mine")
        ),
        http_as(server, "pump-7", "GET", "/twins/history", entity=ENTITY),
    ]
    assert [each.text for each in answers if "T-pump-8" in each.text or '"value":8' in each.text] == []
    assert (
        ngsi(server, "pump-7", "POST", "/subscriptions", subscription_to({"type": "T-pump-8"})).status_code
        == 403
    )
