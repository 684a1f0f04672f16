"""Mosquitto's own programs against a real server: its clients, and the broker as a bridge."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.mosquitto import Mosquitto, program
from tests.support.mqtt import paho_client
from tests.support.server import wait_until

VERSIONS = ["mqttv31", "mqttv311", "mqttv5"]


def command(name, server, words):
    return [program(name), "-h", "127.0.0.1", "-p", str(server.mqtt_port), *words.split()]


def publish(server, words):
    subprocess.run(command("mosquitto_pub", server, words), check=True, timeout=60)


@contextmanager
def subscriber(server, words):
    """Yields once its subscription stands, which the retained message on `ready` shows."""
    publish(server, "-t ready -m yes -r -q 1")
    with subprocess.Popen(
        command("mosquitto_sub", server, f"{words} -t ready -W 60"), stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert "yes" in child.stdout.readline()
            yield child
        finally:
            child.kill()


@pytest.mark.parametrize("qos", [0, 1, 2])
@pytest.mark.parametrize("version", VERSIONS)
def test_publish_and_subscribe(server, version, qos):
    with subscriber(server, f"-V {version} -q {qos} -t sensors/# -F %t,%q,%p") as child:
        publish(server, f"-V {version} -q {qos} -t sensors/room1 -m 21.5")
        assert child.stdout.readline() == f"sensors/room1,{qos},21.5\n"


@pytest.mark.parametrize("version", VERSIONS)
def test_will_of_a_killed_client_is_published_and_retained(server, version):
    topic = f"status/{version}"
    with paho_client(server.mqtt_port) as watcher:
        watcher.listen(topic)
        with subscriber(server, f"-V {version} --will-topic {topic} --will-payload gone --will-retain"):
            assert watcher.messages.empty()
        live = watcher.next()
        watcher.listen(topic)
        kept = watcher.next()
    assert [(each.payload, each.retain) for each in (live, kept)] == [(b"gone", False), (b"gone", True)]


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv50"])
def test_mosquitto_bridges_in_with_no_echo(server, tmp_path, version):
    settings = f"""allow_anonymous true
connection edge-{version}
address 127.0.0.1:{server.mqtt_port}
bridge_protocol_version {version}
notification_topic state/{version}
topic # both 1 plant/ {version}/"""
    with paho_client(server.mqtt_port) as centre:
        centre.listen(f"state/{version}")
        centre.say(f"{version}/setting", "kept", retain=True)
        with Mosquitto(tmp_path, settings) as mosquitto, paho_client(mosquitto.port) as edge:
            wait_until(lambda: centre.next().payload == b"1")
            edge.listen("plant/#")
            assert edge.next().payload == b"kept"
            centre.listen(f"{version}/+/live")
            for sender, topic in [(edge, "plant/up/live"), (centre, f"{version}/down/live")] * 2:
                sender.say(topic, "x")
                way = topic.partition("/")[2]
                assert (edge.next().topic, centre.next().topic) == (f"plant/{way}", f"{version}/{way}")
