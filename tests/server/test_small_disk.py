"""However the disk fills, the server holds publishers back, stays up, restarts, and can go on again."""

import contextlib
import json
import random
import shutil

import apsw
import duckdb
import httpx
import pika
import pytest

from headrace.wires.mqtt import codes
from headrace.wires.mqtt.encoding import encode
from headrace.wires.mqtt.packets import Publish
from tests.support.amqp import amqp_channel, amqp_connection, depth, drain, new_queue, send
from tests.support.crowd import collect, leave_sessions
from tests.support.main_job import history
from tests.support.management import Manager
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import ServerProcess, run_headrace, wait_until
from tests.support.small_disk import MIB, small_disk

pytestmark = pytest.mark.embedded_store

CONFIG = {
    "limits": {"diskFreeMibMin": 24},
    "routes": [
        {
            "id": "live",
            "subscribe": ["live/#"],
            "target": "twin",
            "twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:p"},
        },
        {"id": "kept", "subscribe": ["kept/#"], "target": "stream:archive"},
    ],
    "streams": [
        {
            "name": "archive",
            "sink": {"type": "file", "format": "parquet", "dir": "archive", "rollEverySecs": 1},
            "batch": {"maxLatencyMs": 50},
        }
    ],
}


class Site:
    """56 MiB of disk are left to the server, and another program has 64 MiB."""

    def __init__(self, server, disk):
        self.server, self.disk = server, disk
        self.chance = random.Random(14)
        self.accepted = 0

    def flood(self, topic, payload, burst=1):
        """Each burst comes on a new connection, so that no hold can slow it, until one is refused."""
        while True:
            with PlainMqtt(self.server.mqtt_port) as client:
                packets = [
                    Publish(topic, payload(self.accepted + n), 1, False, {}, n + 1) for n in range(burst)
                ]
                client.socket.sendall(b"".join(encode(packet, codes.V5) for packet in packets))
                answers = [client.next() for _ in packets]
            assert None not in answers, self.server.log()[-2000:]
            self.accepted += sum(answer.code == 0 for answer in answers)
            if answers[-1].code:
                assert "disk has no room" in answers[-1].properties["reason_string"]
                return

    def noise(self, _number):
        return self.chance.randbytes(self.chance.randrange(MIB // 8, MIB))

    def reading(self, number):
        sample = {
            "value": self.chance.randbytes(100_000).hex(),
            "sourceTs": f"{2001 + number}-01-01T00:00:00Z",
        }
        return json.dumps(
            {"identity": {"device": "p"}, "body": {"signal": {"id": "s"}, "samples": [sample]}}
        ).encode()

    def is_held(self):
        assert self.server.process.poll() is None, self.server.log()[-2000:]
        return httpx.post(f"{self.server.url}/api/v1/publish/probe", content=b"x").status_code == 503

    def stays_up(self):
        assert "low on disk, so publishers are held back" in self.server.log()
        assert self.server.process.poll() is None, self.server.log()[-2000:]
        self.server.crash_and_restart()

    def goes_on(self):
        wait_until(lambda: not self.is_held(), 90, "the alarm to end")

    def queue(self):
        with amqp_channel(self.server.amqp_port) as channel:
            channel.queue_bind(new_queue(channel, "q"), "amq.topic", "queued.#")

    def command(self, *arguments):
        return run_headrace(*arguments, "--url", self.server.url).stdout

    def purge(self):
        return Manager(self.server).post("/queues/q/purge")["purged"]


@pytest.fixture
def site(tmp_path):
    server = ServerProcess(tmp_path, CONFIG)
    with small_disk(server.data, 120) as disk:
        disk.take_up(64)
        server.launcher = disk.launcher()
        with server:
            yield Site(server, disk)
    assert "Traceback" not in server.log()


def test_a_backlog_is_purged(site):
    site.queue()
    site.flood("queued/a", site.noise)
    site.stays_up()
    assert site.is_held()
    assert site.purge() == site.accepted
    site.goes_on()
    wait_until(lambda: site.disk.free_mib() > 40, 90, "the space to return")


def test_space_that_is_free_only_inside_the_store_is_not_counted_on(site):
    site.queue()
    site.flood("queued/a", site.noise)
    site.server.stop()
    site.disk.take_up(64 + site.disk.free_mib() - 3)
    site.server.start()
    site.purge()
    site.goes_on()
    site.flood("queued/a", site.noise)
    site.stays_up()


def test_small_broadcasts_wait_for_room(site):
    names = leave_sessions(site.server, 300)
    site.flood("all/a", lambda number: b"%0240d" % number, burst=250)
    site.stays_up()
    site.disk.give_back()
    site.command("sessions", "end", names[2], "--yes")
    assert len(json.loads(site.command("sessions", "--search", "device", "--limit", 500, "--json"))) == 299
    for name in names[3:]:
        PlainMqtt(site.server.mqtt_port, client_id=name).socket.close()  # a clean start ends the session
    site.goes_on()
    for messages in collect(site.server, names[:2], site.accepted):
        assert [int(message.payload) for message in messages] == list(range(site.accepted))


def test_a_large_delayed_broadcast_is_delivered(site):
    names, body = leave_sessions(site.server, 300), site.chance.randbytes(300_000)
    with PlainMqtt(site.server.mqtt_port) as client:
        assert client.publish("$delayed/1/all/a", body) == 0
    site.server.crash_and_restart()
    assert sum(message.payload == body for [message] in collect(site.server, names)) == 300
    assert not site.is_held()


def test_delayed_messages_are_purged(site):
    site.flood("$delayed/3600/queued/a", site.noise)
    site.stays_up()
    assert site.is_held()
    assert json.loads(site.command("delayed", "--json"))["depth"] == site.accepted
    assert site.command("delayed", "purge", "--yes") == f"Purged: {site.accepted}.\n"
    site.goes_on()
    site.server.crash_and_restart()
    assert Manager(site.server).get("/delayed") == {"depth": 0, "bytes": 0}


def test_another_program_takes_every_last_byte(site):
    site.queue()
    with amqp_channel(site.server.amqp_port) as channel:
        channel.confirm_delivery()
        send(channel, "q", *[b"%01000d" % number for number in range(200)])
    with site.disk.kept_full():
        wait_until(lambda: "low on disk" in site.server.log())
        assert site.is_held()
        with amqp_channel(site.server.amqp_port) as channel:
            assert [int(body) for body in drain(channel, "q")] == list(range(200))
            new_queue(channel, "more")
        assert site.is_held()
    site.goes_on()


def test_history_is_whole_once_space_is_freed(site):
    site.flood("live/a", site.reading)
    site.stays_up()
    site.disk.give_back()
    site.goes_on()
    wait_until(lambda: len(history(site.server, "p").get("s", ())) == site.accepted, 90)


def test_an_archive_is_moved_away(site, tmp_path):
    site.flood("kept/a", site.reading)
    site.stays_up()
    moved = tmp_path / "moved"
    moved.mkdir()

    def moved_rows():
        for path in (site.disk.folder / "archive").glob("[!.]*.parquet"):
            shutil.move(path, moved / path.name)
        files = [str(path) for path in moved.iterdir()]
        return files and duckdb.execute("SELECT count(*) FROM read_parquet(?)", [files]).fetchall()[0][0]

    wait_until(lambda: moved_rows() == site.accepted, 90, "all rows to be archived")
    assert site.command("sinks").splitlines()[1].split()[:2] == ["archive", "file"]
    site.goes_on()


def test_a_reader_that_holds_the_log_ends(site):
    site.queue()
    reader = site.disk.run_python(
        "import apsw, sys\n"
        "db = apsw.Connection(sys.argv[1], flags=apsw.SQLITE_OPEN_READONLY)\n"
        "db.execute('BEGIN; SELECT count(*) FROM sqlite_schema').fetchall()\n"
        "print('reading', flush=True); sys.stdin.read()",
        site.server.data / "headrace.db",
    )
    with reader:
        assert reader.stdout.readline() == b"reading\n"
        site.flood("queued/a", site.noise)
        assert site.purge() == site.accepted
        assert site.is_held()
    site.goes_on()


def test_freed_space_returns_while_the_disk_has_room_even_in_a_store_that_could_not_shrink(start_server):
    server = start_server()
    path = server.data / "headrace.db"
    with amqp_channel(server.amqp_port) as channel:
        send(channel, new_queue(channel, "big"), *[bytes(MIB)] * 30)
        send(channel, new_queue(channel, "small"), b"kept")
    server.stop()
    with contextlib.closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA auto_vacuum = NONE; VACUUM")  # as format 1 had it
        assert db.pragma("auto_vacuum") == 0
    with amqp_channel(server.start().amqp_port) as channel:
        assert depth(channel, "big") == 30
        channel.queue_purge("big")
        wait_until(lambda: path.stat().st_size < 10 * MIB, 60, "the file to shrink")
        assert drain(channel, "small") == [b"kept"]


def test_a_transaction_that_would_fill_the_disk_is_rolled_back(site):
    site.queue()
    with amqp_connection(site.server.amqp_port) as connection:
        channel = connection.channel()
        channel.tx_select()
        send(channel, "q", *[bytes(MIB // 2)] * 120)
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="disk has no room"):
            channel.tx_commit()
        assert depth(connection.channel(), "q") == 0
