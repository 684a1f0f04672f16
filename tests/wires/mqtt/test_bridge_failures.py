"""A bridge that meets a poison message, an outage that looks like one, or a broker that throttles."""

import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.management import Manager
from tests.support.mosquitto import Mosquitto
from tests.support.mqtt import paho_client
from tests.support.ports import reserve_port
from tests.support.server import run_headrace, wait_until

LETTERS = "/queues/headrace.bridge.up.dead-letter"
ACKNOWLEDGE, IGNORE, HANG_UP = range(3)


def bridge(port, **settings):
    link = {"name": "up", "host": "127.0.0.1", "port": port, "version": "3.1.1", "retrySecondsMax": 1}
    return {"bridges": [link | {"out": [{"topic": "t/#"}]} | settings]}


def publish(server, *messages):
    with paho_client(server.mqtt_port) as here:
        for topic, payload in messages:
            here.say(topic, payload)


def numbered(count):
    return [("t/a", b"%d" % number) for number in range(count)]


def state(server):
    return httpx.get(f"{server.url}/api/v1/bridges").json()["items"][0]


class FarBroker(socketserver.StreamRequestHandler):
    """Enough of MQTT 3.1.1 for a bridge. `server.decide` says what becomes of each publish."""

    def handle(self):
        self.server.connections += 1
        with suppress(OSError, IndexError):
            while True:
                kind, length, shift = self.rfile.read(1)[0] & 0xF0, 0, 0
                while (byte := self.rfile.read(1)[0]) & 0x80:
                    length, shift = length | (byte & 0x7F) << shift, shift + 7
                body = self.rfile.read(length | byte << shift)
                if kind == 0x30:
                    at = 2 + int.from_bytes(body[:2])
                    if (outcome := self.server.decide(body[at + 2 :])) == HANG_UP:
                        return
                    if outcome == ACKNOWLEDGE:
                        self.server.taken.append((time.monotonic(), body[at + 2 :]))
                        self.wfile.write(b"\x40\x02" + body[at : at + 2])
                else:
                    self.wfile.write({0x10: b"\x20\x02\0\0", 0xC0: b"\xd0\0"}.get(kind, b""))


@contextmanager
def far_broker(decide):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), FarBroker) as far:
        far.daemon_threads, far.decide, far.taken, far.connections = True, decide, [], 0
        far.port, far.payloads = far.server_address[1], lambda: [payload for _, payload in far.taken]
        threading.Thread(target=far.serve_forever, args=[0.01], daemon=True).start()
        yield far
        far.shutdown()


@pytest.mark.parametrize("version", ["3.1.1", "5.0"])
def test_messages_that_make_mosquitto_hang_up_become_dead_letters(start_server, tmp_path, version):
    large, tab = ("t/a", b"x" * 5000), ("t/a\tb", b"tab")
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 2000") as remote:
        server = start_server(bridge(remote.port, version=version))
        api = Manager(server)
        with paho_client(remote.port) as there:
            there.listen("t/#")
            good = numbered(6)
            for topic, payload in [large, *good[:2], tab, good[2], large, large, *good[3:]]:
                api.publish(topic, payload.decode())
            wait_until(lambda: state(server)["queued"] == 0, 60)
            api.publish("t/a", "last")
            arrived = list(iter(lambda: there.next().payload, b"last"))
        assert list(dict.fromkeys(arrived)) == [payload for _, payload in good]
        letters = api.get(f"{LETTERS}/messages")["items"]
        assert sorted(each["topic"] for each in letters) == ["t/a", "t/a", "t/a", "t/a\tb"]
        assert api.get("/overview")["linkDeadLetters"] == [{"kind": "bridge", "name": "up", "count": 4}]


def test_a_dead_letter_outlasts_a_crash_and_is_sent_back_to_its_bridge_alone(start_server):
    with far_broker(lambda payload: HANG_UP if payload == b"bad" else ACKNOWLEDGE) as far:
        server = start_server(bridge(far.port))
        publish(server, ("t/a", "bad"), ("t/a", "good"))
        wait_until(lambda: state(server)["queued"] == 0)
        server.crash_and_restart()
        far.decide = lambda _: ACKNOWLEDGE
        with paho_client(server.mqtt_port) as here:
            here.listen("t/#")
            assert Manager(server).post(f"{LETTERS}/redrive")["sent"] == 1
            wait_until(lambda: far.payloads() == [b"good", b"bad"])
            here.say("t/a", "next")
            assert here.next().payload == b"next"


def test_a_broker_that_hangs_up_on_everything_is_an_outage_and_raises_the_alarm(start_server):
    with far_broker(lambda _: HANG_UP) as far:
        server = start_server(bridge(far.port) | {"limits": {"linkStallAfter": "1s"}})
        publish(server, *numbered(30))
        wait_until(lambda: far.connections > 10 and "bridge up is stalled" in server.log(), 60)
        status = run_headrace("status", "--url", server.url)
        assert (status.returncode, "Stalled: bridge up" in status.stdout) == (1, True)
        assert 'link_stalled{kind="bridge",name="up"} 1' in httpx.get(f"{server.url}/metrics").text
        far.decide = lambda _: ACKNOWLEDGE
        wait_until(lambda: state(server)["queued"] == 0 and not state(server)["stalled"])
        assert far.payloads()[-30:] == [payload for _, payload in numbered(30)]
        assert state(server)["deadLetters"] == 0


def test_publishes_that_a_throttling_broker_leaves_unanswered_are_sent_again(start_server):
    def decide(_payload):
        is_throttled = len(far.taken) >= 100 and far.connections == 1
        return IGNORE if is_throttled else ACKNOWLEDGE

    with far_broker(decide) as far:
        server = start_server(bridge(far.port, ackTimeout="1s"))
        publish(server, *numbered(150))
        wait_until(lambda: state(server)["queued"] == 0, 60)
        assert list(dict.fromkeys(far.payloads())) == [payload for _, payload in numbered(150)]
        assert state(server)["deadLetters"] == 0


def test_a_bridge_keeps_to_its_rate(start_server):
    with far_broker(lambda _: ACKNOWLEDGE) as far:
        server = start_server(bridge(far.port, messagesPerSecondMax=40))
        started = time.monotonic()
        publish(server, *numbered(82))
        wait_until(lambda: len(far.taken) == 82, 60)
        assert far.taken[-1][0] - started >= 2


def test_a_bridge_that_cannot_connect_raises_the_alarm_with_nothing_to_send(start_server):
    server = start_server(bridge(reserve_port()) | {"limits": {"linkStallAfter": "500ms"}})
    stalled = wait_until(lambda: Manager(server).get("/overview")["stalledLinks"])
    assert stalled == [{"kind": "bridge", "name": "up", "count": 1}]


def test_a_suspect_with_nothing_behind_it_leaves_the_bridge_connected(start_server, tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 2000") as remote:
        server = start_server(bridge(remote.port, retrySecondsMax=60, **{"in": [{"topic": "down"}]}))
        with paho_client(server.mqtt_port) as here, paho_client(remote.port) as there:
            here.listen("down")
            here.say("t/a", "x" * 5000)

            def stays_connected():
                before = state(server)
                time.sleep(0.3)
                return before["connected"] and before["connects"] > 2 and state(server) == before

            wait_until(stays_connected, 60)
            assert state(server)["lastError"]
            there.say("down", "command")
            assert here.next().payload == b"command"
            here.say("t/a", "good")
            wait_until(lambda: state(server)["queued"] == 0)
        heading, row = map(str.split, run_headrace("bridges", "--url", server.url).stdout.splitlines())
        assert [row[heading.index(name)] for name in ("SENT", "DEADLETTERS")] == ["1", "1"]
