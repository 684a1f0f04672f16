"""The same clients, with the same passwords, on a real Mosquitto or RabbitMQ and on its converted config."""

import subprocess
from contextlib import ExitStack

import pika

from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import amqp_channel, drain, send
from tests.support.mosquitto import Mosquitto, program
from tests.support.plain_mqtt import PlainMqtt
from tests.support.rabbitmq import rabbitmq
from tests.support.server import run_headrace

ACL = """\
topic read public/#
pattern write plant/%u/#
pattern read cmd/%c
pattern read end

user scada
topic read plant/#
topic deny plant/pump/secret
topic cmd/+

user root
topic #
"""
LOGINS = [("pump", "pw-pump"), ("scada", "pw-scada"), ("root", "pw-root"), (None, None)]
TOPICS = ["public/a", "plant/pump/a", "plant/pump/secret", "plant/scada", "cmd/id-pump", "cmd/x", "$own/a"]


def converted(*arguments):
    done = run_headrace("convert", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def mqtt_outcomes(port):
    outcomes = {}
    for user, password in [("pump", "wrong"), ("nobody", "pw-pump")]:
        with PlainMqtt(port, user, password, "stranger") as client:
            outcomes["login", user] = client.code == 0
    with ExitStack() as stack:
        clients = {user: stack.enter_context(PlainMqtt(port, user, pw, f"id-{user}")) for user, pw in LOGINS}
        for user, client in clients.items():
            assert client.code == 0
            for topic in [*TOPICS, "$SYS/broker/version"]:
                outcomes["write", user, topic] = client.publish(topic, retain=True) < 0x80
        for client in clients.values():
            client.subscribe("#"), client.subscribe("$SYS/broker/version")
        for topic in [*TOPICS, "end"]:
            clients["root"].publish(topic, b"live")
        for user, client in clients.items():
            seen = outcomes["read", user] = set()
            while (packet := client.next()).topic != "end":
                assert isinstance(packet, Publish)
                seen.add((packet.topic, packet.payload))
    return outcomes


def test_from_mosquitto(tmp_path, start_server):
    (tmp_path / "acl").write_text(ACL)
    (tmp_path / "passwords").touch()
    for (user, password), kind in zip(LOGINS, ["sha512", "sha512-pbkdf2", "sha512-pbkdf2"], strict=False):
        command = [program("mosquitto_passwd"), "-H", kind, "-b", tmp_path / "passwords", user, password]
        subprocess.run(command, check=True, capture_output=True)
    settings = f"allow_anonymous true\npassword_file {tmp_path}/passwords\nacl_file {tmp_path}/acl"
    with Mosquitto(tmp_path, settings) as old:
        expected = mqtt_outcomes(old.port)
    assert {topic for topic, _ in expected["read", "scada"]} == {*TOPICS[1:6]} - {"plant/pump/secret"}
    assert sum(outcome is True for outcome in expected.values()) == 11
    config = converted("mosquitto", tmp_path / f"mosquitto-{old.port}.conf")
    assert f"127.0.0.1:{old.port}" in config
    assert mqtt_outcomes(start_server(config).mqtt_port) == expected


RIGHTS = {  # the vhost, and the expressions for configure, write and read
    "root": ("/", ".*", ".*", ".*"),
    "worker": ("/", r"^jobs\.", r"^(amq\.default|orders)$", r"^jobs\..*"),
    "binder": ("/", "", r"^jobs\.a$", "orders"),
    "sensor": ("/", r"^amq\.gen", r"^amq\.(gen.*|topic)$", r"^amq\.(gen.*|topic)$"),
    "tenant": ("lab", ".*", ".*", ".*"),
}
DURABLE = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
DEFINITIONS = {
    "rabbit_version": "3.10.8",
    "vhosts": [{"name": "/"}, {"name": "lab"}],
    "users": [{"name": name, "password": f"pw-{name}", "tags": ""} for name in RIGHTS],
    "permissions": [
        dict(zip(("user", "vhost", "configure", "write", "read"), (name, *rights), strict=True))
        for name, rights in RIGHTS.items()
    ],
    "topic_permissions": [
        {
            "user": "sensor",
            "vhost": "/",
            "exchange": "amq.topic",
            "write": r"^up\.{username}\.",
            "read": r"^down\.",
        }
    ],
    "queues": [{"name": name, **DURABLE} for name in ("jobs.a", "payroll", "short", "spill")],
    "exchanges": [{"name": "orders", "type": "topic", "internal": False, **DURABLE}],
    "bindings": [
        {"vhost": "/", "source": "orders", "destination": "short", "destination_type": "queue"}
        | {"routing_key": "eu.#", "arguments": {}}
    ],
    "policies": [
        {"vhost": "/", "name": "two", "pattern": "^short$", "apply-to": "queues", "priority": 0}
        | {"definition": {"max-length": 2, "dead-letter-exchange": "", "dead-letter-routing-key": "spill"}}
    ],
}


def private(channel):
    return channel.queue_declare("", exclusive=True).method.queue


ATTEMPTS = {
    "declare a job queue": lambda channel: channel.queue_declare("jobs.new"),
    "declare another": lambda channel: channel.queue_declare("my.jobs.new"),
    "declare an exchange": lambda channel: channel.exchange_declare("jobs.x"),
    "declare a private queue": private,
    "get a job": lambda channel: channel.basic_get("jobs.a"),
    "get the payroll": lambda channel: channel.basic_get("payroll"),
    "send a job": lambda channel: channel.basic_publish("", "jobs.a", b""),
    "send to the payroll": lambda channel: channel.basic_publish("", "payroll", b""),
    "publish an order": lambda channel: channel.basic_publish("orders", "us", b""),
    "publish its own topic": lambda channel: channel.basic_publish("amq.topic", "up.sensor.t", b""),
    "publish another topic": lambda channel: channel.basic_publish("amq.topic", "up.other.t", b""),
    "bind the jobs": lambda channel: channel.queue_bind("jobs.a", "orders", "none"),
    "listen to orders": lambda channel: channel.queue_bind(private(channel), "orders", "#"),
    "listen to its topics": lambda channel: channel.queue_bind(private(channel), "amq.topic", "down.#"),
    "listen to all topics": lambda channel: channel.queue_bind(private(channel), "amq.topic", "#"),
}


def amqp_outcomes(port):
    def connect(user, vhost="/", password=None):
        login = pika.PlainCredentials(user, password or f"pw-{user}")
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, vhost, login))

    outcomes = {}
    for login in [("root", "/", "wrong"), ("root", "lab"), ("tenant", "/"), ("tenant", "lab")]:
        try:
            connect(*login).close()
            outcomes[login] = True
        except pika.exceptions.AMQPConnectionError:
            outcomes[login] = False
    for user in ("root", "worker", "binder", "sensor"):
        with connect(user) as connection:
            for name, attempt in ATTEMPTS.items():
                channel = connection.channel()
                channel.confirm_delivery()
                try:
                    attempt(channel)
                    outcomes[user, name] = True
                except pika.exceptions.ChannelClosedByBroker as refusal:
                    outcomes[user, name] = refusal.reply_code
    with amqp_channel(port, credentials=pika.PlainCredentials("root", "pw-root")) as channel:
        channel.confirm_delivery()
        channel.queue_declare("short", durable=True)
        send(channel, "eu.1", b"1", b"2", b"3", exchange="orders")
        outcomes["policy"] = drain(channel, "short"), drain(channel, "spill")
    return outcomes


def test_from_rabbitmq(tmp_path, start_server):
    with rabbitmq(tmp_path, DEFINITIONS) as (port, exported):
        expected = amqp_outcomes(port)
    assert [len(each) for each in expected["policy"]] == [2, 1]
    assert sum(outcome is True for outcome in expected.values()) == 26
    assert amqp_outcomes(start_server(converted("rabbitmq", exported)).amqp_port) == expected
