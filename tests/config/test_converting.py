"""What the converters leave out or refuse, and the hashes that they carry over."""

import base64
import hashlib
import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.access.hashing import password_matches
from headrace.access.patterns import name_covers
from headrace.config.converting.mosquitto import convert_mosquitto
from headrace.config.converting.name_patterns import NamePatterns
from headrace.config.converting.rabbitmq import convert_rabbitmq
from headrace.config.loading import load
from headrace.core.settings import ConfigError
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import wait_until
from tests.support.users import command_as, mqtt_as, users

NAMES = ["".join(each) for n in range(1, 5) for each in itertools.product("ab.", repeat=n)]
PIECES = [
    "a",
    "b",
    ".",
    r"\.",
    ".*",
    ".+",
    "^",
    "$",
    "|",
    "(",
    ")",
    "?",
    "*",
    "+",
    "[ab]",
    "[^a]",
    "{2}",
    "(?!",
]


def rabbitmq_hash(password, algorithm="sha256"):
    return base64.b64encode(b"salt" + hashlib.new(algorithm, b"salt" + password).digest()).decode()


def written(folder, conversion):
    (folder / "headrace.yaml").write_text(conversion.text())
    return load(folder / "headrace.yaml").config, "\n".join(conversion.notes)


def from_mosquitto(folder, conf, **files):
    for name, text in {"mosquitto.conf": conf, **files}.items():
        (folder / name).write_text(text)
    return written(folder, convert_mosquitto(folder / "mosquitto.conf"))


def from_rabbitmq(folder, text):
    (folder / "d.json").write_text(text if isinstance(text, str) else json.dumps(text))
    return written(folder, convert_rabbitmq(folder / "d.json"))


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join))
def test_patterns_never_match_more_than_their_expression(expression):
    made = NamePatterns(expression)
    try:
        compiled = re.compile(expression)
    except re.error:
        return  # RabbitMQ would not have stored it
    found = {name for name in NAMES if compiled.search(name)}
    ours = {name for name in NAMES if any(name_covers(each, name) for each in made.patterns)}
    assert ours == found if made.is_exact else ours <= found


def test_listeners_and_bridges(tmp_path):
    config, notes = from_mosquitto(
        tmp_path,
        "acl_file acl\nlistener 1883 127.0.0.1\nlistener 8883\ncertfile c\nkeyfile k\ncafile ca\n"
        "require_certificate true\nuse_identity_as_username true\nlistener 9001\nprotocol websockets\n"
        "listener 1884\nmount_point north/\nconnection cloud.1\naddress [::1]:8883 other\nbridge_cafile ca\n"
        'remote_password 1e3\ntopic # both 1 "" site/\nqueue_qos0_messages true\n',
        acl="pattern write a/%u\nuser pump\ntopic b/{user}\ntopic deny c/*",
    )
    secure = config.mqtt.listeners["port-8883"]
    assert (config.mqtt.listen, list(config.mqtt.listeners)) == ("127.0.0.1:1883", ["port-8883"])
    assert (secure.tls.client_ca, config.http.listen) == (str(tmp_path / "ca"), "0.0.0.0:9001")
    [bridge], [pump] = config.bridges, config.access.users
    assert (bridge.address, bridge.password, bridge.inbound[0].remote_prefix) == (
        "[::1]:8883",
        "1e3",
        "site/",
    )
    assert pump.certificate and not config.access.allow_anonymous
    assert [each.topics for role in config.access.roles for each in role.permissions] == [
        ("a/{user}",),
        ("c/+",),
    ]
    for said in (
        "conf:11: the listener is left out",
        "conf:18: queue_qos0",
        "conf:14: only the first",
        "acl:3: ",
    ):
        assert said in notes


def test_a_listener_with_other_users_is_left_out_and_no_users_is_not_open(tmp_path):
    conf = "per_listener_settings true\nlistener 1 127.0.0.1\nlistener 2\nallow_anonymous true"
    config, notes = from_mosquitto(tmp_path, conf)
    assert (config.mqtt.listeners, config.access.anonymous_roles) == ({}, ())
    assert "conf:3: the listener is left out" in notes


@pytest.mark.parametrize(
    ("conf", "file", "fault"),
    [
        ("# a\nacl_flie file", "", "mosquitto.conf:2: 'acl_flie' is no option"),
        ("", "", "mosquitto.conf:1: the file sets no option"),
        ("allow_anonymous yes", "", "mosquitto.conf:1: allow_anonymous is true or false"),
        ("plugin dynsec.so", "", "mosquitto.conf:1: a plugin"),
        ("\nacl_file absent", "", "mosquitto.conf:2: .*absent"),
        ("acl_file file", "user a\ntopic reed x", "file:2: 'reed' is none of"),
        ("acl_file file", "\n\ntopic deny a/#/b", "file:3: # must be"),
        ("password_file file", "a:$7$101$cut", "file:1: expected a name"),
        ("connection a\naddress b\ntopic x sideways", "", "mosquitto.conf:3: expected `topic"),
    ],
)
def test_a_damaged_mosquitto_file_is_refused_with_its_line(tmp_path, conf, file, fault):
    with pytest.raises(ConfigError, match=fault):
        from_mosquitto(tmp_path, conf, file=file)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"users": [\n{"name": "a",\n', "d.json: .*line 3"),
        ('{"users": [\n{"name": "a",\n "password_hash": "cut"}]}', r"d.json:3: users\[0\].password_hash"),
        ('{"users": [],\n"queues": [\n{"name": 1}]}', r"d.json:3: queues\[0\].name"),
        ('{"users": [],\n"topic_permisions": []}', "d.json:2: topic_permisions"),
        (
            '{"users": [], "topic_permissions": [\n'
            '{"user": "Ann", "vhost": "/", "exchange": "amq.topic", "write": "", "read": ""}]}',
            "d.json:2: .*no user 'Ann'",
        ),
        ('{"routes": []}', "d.json:1: these are not definitions"),
    ],
)
def test_damaged_definitions_are_refused_with_their_line(tmp_path, text, fault):
    with pytest.raises(ConfigError, match=fault):
        from_rabbitmq(tmp_path, text)


def test_what_rabbitmq_has_and_we_lack_is_listed(tmp_path):
    config, notes = from_rabbitmq(
        tmp_path,
        {
            "users": [{"name": name, "password_hash": rabbitmq_hash(b"pw")} for name in ("guest", "ann")],
            "permissions": [{"user": "ann", "vhost": "/", "configure": "", "write": "^(?!a)", "read": "^q$"}],
            "exchanges": [{"name": "h", "type": "x-consistent-hash", "durable": True}],
            "queues": [{"name": "q", "durable": True, "arguments": {"a": {"fromFile": "d.json"}}}],
            "policies": [{"name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}],
            "parameters": [{"name": "s", "component": "shovel"}],
        },
    )
    assert [user.name for user in config.access.users] == ["ann"]
    assert [each.allow for each in config.access.roles[0].permissions] == [("read",), ()]
    for said in ("'guest'", "'^(?!a)' is narrowed", "exchange 'h'", "queue 'q'", "'ha-mode'", "shovel 's'"):
        assert said in notes


@pytest.mark.parametrize(
    ("more", "is_listed"),
    [
        ({"default_queue_type": "quorum"}, True),
        ({"metadata": {"default_queue_type": "quorum", "tags": []}}, True),
        ({"default_queue_type": "undefined", "metadata": []}, False),
    ],
)
def test_a_vhosts_default_queue_type_is_listed(tmp_path, more, is_listed):
    _, notes = from_rabbitmq(tmp_path, {"vhosts": [{"name": "/", **more}]})
    assert ("default_queue_type has no equal" in notes) == is_listed


def test_a_bridge_keeps_a_single_renamed_topic_and_persistence_is_not_called_absent(tmp_path):
    conf = 'persistence true\nconnection c\naddress a\ntopic "" out 0 state site/1/state\ntopic "" in 0 a b'
    config, notes = from_mosquitto(tmp_path, conf)
    [rule] = config.bridges[0].outbound
    assert (rule.local_prefix, rule.remote_prefix, rule.topic) == ("", "site/1/", "state")
    assert "conf:5: this topic is left out" in notes and "persistence" not in notes


def test_names_survive_any_terminal(tmp_path):
    names = ["Gâsä", "1e3", "off", "a\nb"]
    config, _ = from_rabbitmq(tmp_path, {"vhosts": [{"name": name} for name in names]})
    assert list(config.broker.namespaces) == names and (tmp_path / "headrace.yaml").read_bytes().isascii()


@pytest.mark.parametrize("algorithm", ["md5", "sha256", "sha512"])
def test_each_of_rabbitmqs_hashes(algorithm):
    stored = "$rabbitmq$" + rabbitmq_hash(b"pw", algorithm)
    assert password_matches(stored, b"pw") and not password_matches(stored, b"pW")


@pytest.mark.embedded_store
def test_a_stored_hash_becomes_argon2_at_its_first_login(start_server):
    server = start_server({"access": {"users": users(root="admin")}})
    old = "$rabbitmq$" + rabbitmq_hash(b"pw")

    def has_argon2():
        return any(b"$argon2id$" in file.read_bytes() for file in server.data.iterdir() if file.is_file())

    added = command_as(server, "root", "user", "add", "pump", "--role", "client", "--password-hash", old)
    assert added.returncode == 0, added.stderr
    with PlainMqtt(server.mqtt_port, "pump", "wrong") as stranger:
        assert stranger.code and not has_argon2()
    with mqtt_as(server, "pump") as pump:
        wait_until(has_argon2)
        assert server.reload({"access": {"users": users(root="admin", other="client")}})
        assert pump.publish("still/here") == 0
    server.crash_and_restart()
    with mqtt_as(server, "pump") as pump:
        assert pump.code == 0
