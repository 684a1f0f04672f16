"""What a user has set up stops feeding it when it loses the permission, and stays so through a crash."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.wires.mqtt.codes import NEVER_EXPIRES
from headrace.wires.mqtt.packets import Subscribe, TopicFilter
from tests.support.amqp import drain, send
from tests.support.users import amqp_as, http_as, mqtt_as, stomp_as, users

VERBS = ["read", "write", "configure"]
OWN = [
    {"allow": VERBS, "queues": ["*"], "exchanges": ["own.*"], "management": ["bindings", "taps", "traces"]},
    {"allow": ["read"], "topics": ["open/#"]},
]
PAYROLL = [{"allow": ["read"], "topics": ["pay/#"], "exchanges": ["payroll"]}]
WAYS = ("topic", "exchange", "chained", "api", "stomp", "mqtt")
ALL_FED, NONE_FED = {key: [b"secret"] for key in WAYS}, {way: [] for way in WAYS}


def config(clerk=OWN + PAYROLL, bindings=()):
    roles = [
        {"name": "clerk", "permissions": clerk},
        {"name": "trusted", "permissions": OWN + PAYROLL},
        {"name": "demoted", "permissions": OWN},
        {"name": "outsider", "permissions": [{"allow": ["read"], "queues": ["other.*"]}]},
    ]
    return {
        "access": {"users": users(root="admin"), "roles": roles},
        "broker": {"exchanges": [{"name": "payroll", "type": "fanout"}], "bindings": list(bindings)},
    }


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(config())


def as_root(server, method, path, body=None, **params):
    return http_as(server, "root", method, path, body, **params).raise_for_status()


def add_user(server, name, role="trusted"):
    as_root(server, "POST", "/users", {"name": name, "password": "pw", "roles": [role]})


def set_role(server, name, role):
    as_root(server, "PATCH", f"/users/{name}", {"roles": [role]})


def bind_in_every_way(server, user):
    with amqp_as(server, user) as channel:
        for way in WAYS:
            if way != "stomp":
                channel.queue_declare(f"{user}.{way}", durable=True)
        channel.queue_bind(f"{user}.topic", "amq.topic", "pay.#")
        channel.queue_bind(f"{user}.exchange", "payroll")
        channel.exchange_declare(f"own.{user}", "fanout", durable=True)
        channel.exchange_bind(f"own.{user}", "payroll")
        channel.queue_bind(f"{user}.chained", f"own.{user}")
    binding = {"exchange": "payroll", "queue": f"{user}.api"}
    http_as(server, user, "POST", "/bindings", binding).raise_for_status()
    with stomp_as(server, user) as stomp:
        stomp.listen("/topic/pay.#", durable="true", x_queue_name=f"{user}.stomp")
    with mqtt_as(server, user) as mqtt:
        assert mqtt.subscribe(f"$queue/{user}.mqtt/pay/#") == 0
        mqtt.socket.sendall(b"\xe0\x00")  # DISCONNECT
        assert mqtt.next() is None


def fed(server, user, ways=WAYS):
    with amqp_as(server, "root") as channel:
        send(channel, "pay.june", b"secret", exchange="amq.topic")
        send(channel, "", b"secret", exchange="payroll")
        return {way: drain(channel, f"{user}.{way}") for way in ways}


def test_bindings_are_suspended_through_a_crash_and_resume_with_the_permission(server):
    people = {"demoted": "trusted", "edited": "clerk", "removed": "trusted", "kept": "trusted"}
    for user, role in people.items():
        add_user(server, user, role)
        bind_in_every_way(server, user)
    server.crash_and_restart()
    for user in people:
        with amqp_as(server, "root") as channel:
            for way in WAYS:
                channel.queue_purge(f"{user}.{way}")
        assert fed(server, user) == ALL_FED

    def check(expected, *names):
        for user in names:
            fed(server, user)  # empties the queues of what was sent for other users
            assert fed(server, user) == expected, user

    set_role(server, "demoted", "demoted")
    check(NONE_FED, "demoted")
    assert server.reload(config(clerk=OWN))
    check(NONE_FED, "edited")
    as_root(server, "DELETE", "/users/removed")
    check(ALL_FED, "removed")  # it can read nothing now, and others may rely on its queues
    assert "is suspended: user 'demoted' may not read exchange 'payroll'" in server.log()

    server.crash_and_restart()
    add_user(server, "removed", "demoted")
    check(NONE_FED, "demoted", "edited", "removed")
    check(ALL_FED, "kept")
    rows = as_root(server, "GET", "/bindings", exchange="payroll").json()["items"]
    assert {row["destination"] for row in rows if not row["suspended"]} == {
        "kept.exchange",
        "kept.api",
        "own.kept",
    }

    set_role(server, "demoted", "trusted")
    assert server.reload(config())
    check(ALL_FED, "demoted", "edited")


def test_a_binding_lasts_while_the_config_or_any_of_its_makers_may_have_it(server):
    def bind(user, *ways):
        with amqp_as(server, user) as channel:
            for way in ways:
                channel.queue_declare(f"team.{way}", durable=True)
                channel.queue_bind(f"team.{way}", "payroll")

    ways = ("shared", "declared", "adopted")
    for user in ("first", "second"):
        add_user(server, user)
    bind("second", "shared")
    bind("first", *ways)
    declared = config(bindings=[{"exchange": "payroll", "queue": "team.declared"}])
    declared["broker"]["queues"] = [{"name": "team.declared"}]
    assert server.reload(declared)
    set_role(server, "first", "demoted")
    assert fed(server, "team", ways) == {"shared": [b"secret"], "declared": [b"secret"], "adopted": []}
    bind("second", "adopted")
    assert fed(server, "team", ways) == {key: [b"secret"] for key in ways}
    set_role(server, "second", "demoted")
    assert fed(server, "team", ways) == {"shared": [], "declared": [b"secret"], "adopted": []}


def test_an_offline_session_and_its_group_stop_queueing(server):
    def session():
        return mqtt_as(server, "away", clean_start=False, session_expiry_s=NEVER_EXPIRES)

    def depths_after(*topics):
        with mqtt_as(server, "root") as root:
            for topic in topics:
                root.publish(topic, topic.encode())
        queues = as_root(server, "GET", "/queues", system=True).json()["items"]
        return [each["depth"] for each in queues if each["name"] in ("$session/away", "$share/g/pay/#")]

    add_user(server, "away")
    with session() as away:
        away.send(Subscribe(1, [TopicFilter(each, 1) for each in ("#", "pay/#", "$share/g/pay/#")], {}))
        assert list(away.next().codes) == [1, 1, 1]
        away.socket.sendall(b"\xe0\x00")  # DISCONNECT
        assert away.next() is None
    assert depths_after("pay/before") == [1, 1]
    set_role(server, "away", "demoted")
    assert depths_after("pay/after", "open/a") == [2, 1]
    server.crash_and_restart()
    assert depths_after("pay/later", "open/b") == [3, 1]
    with session() as away:
        assert [away.next().payload for _ in range(2)] == [b"open/a", b"open/b"]


def test_a_tap_that_is_waiting_shows_nothing_after_the_loss(server):
    add_user(server, "tapper")
    tap = http_as(server, "tapper", "POST", "/taps", {"topic": "pay/#"}).json()["id"]
    with ThreadPoolExecutor() as threads, mqtt_as(server, "root") as root:
        waiting = threads.submit(http_as, server, "tapper", "GET", f"/taps/{tap}", wait=20)
        http_as(server, "tapper", "GET", f"/taps/{tap}", wait=0.2).raise_for_status()
        set_role(server, "tapper", "demoted")
        root.publish("pay/july", b"secret")
        assert waiting.result().status_code == 403


def test_a_binding_is_suspended_only_if_its_maker_could_still_get_its_messages(server):
    add_user(server, "leaver")
    with amqp_as(server, "leaver") as channel:
        channel.exchange_declare("own.dead", "fanout", durable=True)
        channel.queue_declare("left.plain", durable=True)
        channel.queue_declare("left.dying", durable=True, arguments={"x-dead-letter-exchange": "own.dead"})
        for queue in ("left.plain", "left.dying"):
            channel.queue_bind(queue, "payroll")
    set_role(server, "leaver", "outsider")
    assert fed(server, "left", ("plain", "dying")) == {"plain": [b"secret"], "dying": []}
