"""`headrace replay` of a file that was replayed before: grown, corrected, or by an earlier release."""

import hashlib
import json
from datetime import datetime

import httpx
import paho.mqtt.client
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.main_job import history, start_replay, whole_windows
from tests.support.server import run_headrace, wait_until
from tests.support.sinks import amqp, rows

START = 1_710_403_200
TWIN = {"type": "Pump", "id": "urn:ngsi-ld:Pump:{identity.device}"}
CONFIG = {"routes": [{"id": "live", "subscribe": ["ecv1/+/+/main/data/#"], "target": "twin", "twin": TWIN}]}


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server(CONFIG)


def table(pairs):
    return "time,flow\n" + "".join(f"{START + second},{value}\n" for second, value in pairs)


def counting(*bounds):
    return table((n, n) for n in range(*bounds))


class Device:
    """All that is published for it also reaches a queue, as it would an archive."""

    def __init__(self, server, folder, name):
        self.server, self.path, self.name = server, folder / "readings.csv", name
        with amqp(server) as connection:
            channel = connection.channel()
            channel.queue_declare(name, durable=True)
            channel.queue_bind(name, "amq.topic", f"ecv1.{name}.#")

    def replay(self, content, *flags, code=0):
        self.path.write_text(content)
        process = start_replay(self.server, self.path, self.name, *flags)
        output, _ = process.communicate(timeout=150)
        assert process.returncode == code, output
        return output

    def published(self):
        """The bodies since the last call."""
        with amqp(self.server) as connection:
            channel, bodies = connection.channel(), []
            while (got := channel.basic_get(self.name, auto_ack=True))[0]:
                bodies.append(json.loads(got[2])["body"])
            return bodies

    def values(self):
        return [body["samples"][0]["value"] for body in self.published()]

    def flows(self):
        return [value for _, value in history(self.server, self.name).get("flow", [])]

    def replay_as_the_first_release_did(self, content):
        """It left no record, but the mark of a producer id that it made from the file."""
        digest = hashlib.sha256(content.encode()).hexdigest()
        read = f"('{digest}', Roles(time=('time',), signal=None, quality=None), ['flow'], ['point'], "
        fingerprint = hashlib.sha256(f"{read}{START * 10**6}, False)".encode()).hexdigest()
        identity = ascii((fingerprint, self.name, "main", None))
        producer = "replay-" + hashlib.sha256(identity.encode()).hexdigest()[:32]
        hier = [{"level": "device", "value": self.name}]
        identity = {"hier": hier, "path": self.name, "component": "replay", "instance": "main"}
        client = paho.mqtt.client.Client(paho.mqtt.client.CallbackAPIVersion.VERSION2, protocol=5)
        client.connect("127.0.0.1", self.server.mqtt_port)
        client.loop_start()
        for number, line in enumerate(content.split()[1:], 1):
            time, value = map(int, line.split(","))
            body = {"signal": {"id": "flow"}, "samples": [{"value": value, "sourceTsMs": time * 1000}]}
            envelope = {"header": {"name": "SouthboundSignalUpdate"}, "identity": identity, "body": body}
            properties = Properties(PacketTypes.PUBLISH)
            properties.UserProperty = [("producer-id", producer), ("producer-seq", str(number))]
            topic = f"ecv1/{self.name}/replay/main/data/flow"
            client.publish(topic, json.dumps(envelope), 1, properties=properties).wait_for_publish(60)
        client.disconnect()
        client.loop_stop()
        wait_until(lambda: len(self.flows()) == number)
        assert len(self.published()) == number


@pytest.fixture
def device(server, tmp_path):
    return Device(server, tmp_path, "d" + hashlib.sha256(bytes(tmp_path)).hexdigest()[:8])


def test_a_file_that_has_grown_adds_only_its_new_rows(device):
    device.replay(counting(600))
    output = device.replay(counting(700))
    assert device.values() == list(range(700))
    assert "100 readings confirmed" in output and "the other 600 already" in output
    wait_until(lambda: device.flows() == list(range(700)))
    device.replay(counting(650, 750))  # an export of the last so many rows
    assert device.values() == list(range(700, 750))


def test_that_needs_no_twin_and_outlasts_a_crash(device):
    device.replay(counting(5, 0, -1), "--instance", "logger")
    device.server.crash_and_restart()
    device.replay(counting(8, 0, -1), "--instance", "logger")
    assert device.values() == [5, 4, 3, 2, 1, 8, 7, 6]
    assert "--replace" in device.replay(table([(1, 9)]), "--instance", "logger", code=1)


def test_corrected_values_stop_it_until_the_user_chooses(device):
    device.replay(table([(0, 1), (1, 2), (2, 3)]))
    wait_until(lambda: device.flows() == [1, 2, 3])
    corrected = table([(0, 1), (1, 20), (1, 21), (2, 3)])
    output = device.replay(corrected, code=1)
    assert "'flow' has 2 at 2024-03-14T08:00:01Z, where the file has 20" in output
    assert "--replace" in output and "--again" in output
    assert device.values() == [1, 2, 3]
    device.replay(corrected, "--replace")
    bodies = device.published()
    assert [body["samples"][0].get("replaces") for body in bodies] == [True, True, False, True]
    assert len({body["revision"] for body in bodies}) == 1
    wait_until(lambda: device.flows() == [1, 20, 21, 3])
    device.replay(corrected)
    device.replay(table([(2, 4)]), "--again")
    assert device.values() == [4]
    wait_until(lambda: device.flows() == [1, 20, 21, 3, 4])


def test_a_file_that_left_no_record_is_known_by_its_producer_id(device):
    device.replay_as_the_first_release_did(counting(5))
    output = device.replay(counting(5), "--url", f"{device.server.url}/elsewhere")
    assert "not the twin's history" in output and device.values() == []


def test_a_file_that_left_no_record_is_compared_with_the_twin(device):
    device.replay_as_the_first_release_did(counting(5))
    assert "--replace" in device.replay(table([(0, 0), (1, 10)]), code=1)
    device.replay(counting(7))
    assert device.values() == [5, 6]
    device.replay(table([(0, 0), (1, 10)]), "--replace")
    wait_until(lambda: device.flows() == [0, 10, 2, 3, 4, 5, 6])


def test_replacing_makes_windows_anew_for_the_twin_and_the_archive(start_server, tmp_path):
    windows = {
        "subscribe": ["ecv1/#"],
        "pipeline": [{"aggregate": {"window": "60s", "time": "event", "fn": ["avg"]}}],
    }
    routes = [
        {"id": "twin", "target": "twin", "twin": TWIN, **windows},
        {"id": "archive", "target": "stream:archive", **windows},
    ]
    streams = [{"name": "archive", "sink": {"type": "file", "dir": "archive"}}]
    device = Device(start_server({"routes": routes, "streams": streams}), tmp_path, "pump")
    device.replay(table([(0, 1), (1, 2), (1, 3), (60, 0)]))
    wait_until(lambda: device.flows() == [2])
    device.replay(table([(0, 10), (1, 20), (1, 60), (60, 0)]), "--replace")
    wait_until(lambda: device.flows() == [30, 0])  # the second minute closed when its revision began
    device.server.stop()
    first = [row for row in rows(device.server.data / "archive") if row["windowStartMs"] == START * 1000]
    assert [(row["aggAvg"], row["windowCount"], bool(row["revision"])) for row in first] == [
        (2, 3, False),
        (30, 3, True),
    ]


def test_the_manuals_query_reads_an_archive_as_corrected_and_grown(start_server, tmp_path):
    stage = {"aggregate": {"window": "60s", "fn": ["avg"]}}
    archive = {"id": "archive", "subscribe": ["ecv1/#"], "pipeline": [stage], "target": "stream:archive"}
    streams = [{"name": "archive", "sink": {"type": "file", "dir": "archive"}}]
    server = start_server({"routes": [*CONFIG["routes"], archive], "streams": streams})
    device, corrected = Device(server, tmp_path, "pump"), [(0, 10), (1, 20), (60, 30)]
    device.replay(table([(0, 1), (1, 2), (60, 3)]))
    device.replay(table([(0, 500)]), "--instance", "plc1")  # heard first, so it is the plain series
    device.replay(table([(0, 700)]), "--instance", "plc2")
    device.replay(table(corrected), "--replace")
    server.kill()
    server.start()
    device.replay(table([*corrected, (61, 40), (120, 50)]))
    httpx.post(f"{server.url}/api/v1/routes/archive/flush").raise_for_status()
    server.stop()
    assert whole_windows(server, "datasetId, start, count, sum") == [
        ("urn:ngsi-ld:Dataset:plc2", datetime(2024, 3, 14, 8, 0), 1, 700),
        (None, datetime(2024, 3, 14, 8, 0), 2, 30),
        (None, datetime(2024, 3, 14, 8, 1), 2, 70),
        (None, datetime(2024, 3, 14, 8, 2), 1, 50),
    ]


def test_a_historian_export_gives_each_tag_its_series_its_zone_and_its_quality(device):
    lines = [
        f"06/21/24 12:0{n}:00 PM,{tag},{value},{quality}"
        for n, (value, quality) in enumerate([(1, 192), (2, 0), ("I/O Timeout", 192)])
        for tag in ("a", "b")
    ]
    device.replay("\n".join(['"Date Time, GMT-04:00",Messstelle,Zahl,Quality', *lines]))
    found = [(body["signal"]["id"], *body["samples"][0].values()) for body in device.published()]
    assert found[::2] == [
        ("a", 1, "GOOD", "2024-06-21T16:00:00Z"),
        ("a", 2, "BAD", "2024-06-21T16:01:00Z"),
        ("a", "I/O Timeout", "BAD", "2024-06-21T16:02:00Z"),
    ]
    assert {each[0] for each in found[1::2]} == {"b"}


def test_a_clock_that_cannot_be_read_stops_it(device):
    output = device.replay("Date,Time,x\n2024-06-21,11:00:00 n.m.,1\n2024-06-21,11:05:00 n.m.,2\n", code=1)
    assert "line 2" in output and "'Time'" in output and device.published() == []


def test_the_right_to_publish_readings_is_enough(start_server, tmp_path):
    role = {"name": "logger", "permissions": [{"allow": ["write"], "topics": ["ecv1/{user}/+/+/data/#"]}]}
    user = {"name": "pump", "password": "a long enough secret", "roles": ["logger"]}
    server = start_server({"access": {"roles": [role], "users": [user]}})
    address = f"mqtt://pump:a%20long%20enough%20secret@127.0.0.1:{server.mqtt_port}"
    for count, new in ((3, 3), (5, 2)):
        (tmp_path / "a.csv").write_text(counting(count))
        result = run_headrace("replay", tmp_path / "a.csv", "--device", "pump", "--mqtt", address)
        assert result.stdout.startswith(f"{new} readings confirmed"), result.stderr
