"""A filter-and-aggregate route against the same flow in Node-RED on Mosquitto, and in Bytewax.

All get the same JSON signal updates, keep the GOOD ones, and give each signal's avg, max and count for
each 10 s of event time. A run counts only if every window equals the one worked out here.

Headrace is always the whole server: MQTT in and out, with its windows synced to disk. Neither peer stores
anything, and Bytewax reads from memory and writes to memory.

Needs `node-red` 4 on the PATH, and the `benchmarks` extra.
"""

import contextlib
import functools
import json
import math
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import servers
from measuring import Lost, Row

DEVICES, SIGNALS, WINDOW_S, START_S = 200, 5, 10, 1_700_000_000
WINDOWS_PER_SECOND = 10  # so that each second asked for is 100,000 records
INPUT, OUTPUT = "ecv1/+/+/+/data/#", "windows/"
SILENCE_S = 30

ROUTE = {
    "id": "windows",
    "subscribe": [INPUT],
    "pipeline": [
        {"filter": {"quality": "GOOD"}},
        {"aggregate": {"window": f"{WINDOW_S}s", "time": "event", "fn": ["avg", "max", "count"]}},
    ],
    "target": "local",
    "publish": {"topic": OUTPUT + "{identity.device}", "qos": "atMostOnce"},
}


class Records:
    """A sample a second of each signal, a tenth of them BAD. The last second only closes the windows."""

    def __init__(self, prefix, windows):
        chance, values = random.Random(1), defaultdict(list)
        self.prefix, self.messages, self._end_s = prefix, [], START_S + windows * WINDOW_S
        for second in range(START_S, self._end_s + 1):
            stamp = datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            for number in range(DEVICES * SIGNALS):
                device, signal = f"{prefix}{number // SIGNALS}", f"s{number % SIGNALS}"
                value, is_good = round(chance.uniform(20, 80), 2), chance.random() >= 0.1
                quality = "GOOD" if is_good or second == self._end_s else "BAD"
                sample = {"value": value, "quality": quality, "sourceTs": stamp}
                self.messages.append(
                    (f"ecv1/{device}/opcua/line1/data/{signal}", update(device, signal, sample))
                )
                if is_good and second < self._end_s:
                    values[device, signal, second // WINDOW_S * WINDOW_S * 1000].append(value)
        self.expected = {
            key: (math.fsum(each) / len(each), max(each), len(each)) for key, each in values.items()
        }
        self.packets = b"".join(packet(0x30, text(topic) + payload) for topic, payload in self.messages)

    def check(self, outputs):
        """`outputs` are pairs of a device and a JSON message."""
        found = []
        for device, payload in outputs:
            body = json.loads(payload)["body"]
            if body["window"]["startMs"] < self._end_s * 1000:
                found.append(((device, body["signal"]["id"], body["window"]["startMs"]), body["agg"]))
        if sorted(key for key, _ in found) != sorted(self.expected):
            raise Lost(f"its {len(found)} windows are not the {len(self.expected)} expected")
        for key, result in found:
            average, most, count = self.expected[key]
            if not math.isclose(result["avg"], average) or (result["max"], result["count"]) != (most, count):
                raise Lost(f"the window {key} is {result}, not {self.expected[key]}")


def update(device, signal, sample):
    envelope = {
        "header": {"name": "SouthboundSignalUpdate", "version": "1.0"},
        "identity": {
            "hier": [{"level": "device", "value": device}],
            "component": "opcua",
            "instance": "line1",
        },
        "body": {"signal": {"id": signal}, "samples": [sample]},
    }
    return json.dumps(envelope, separators=(",", ":")).encode()


@functools.cache
def records(seconds):
    """A warm-up on other devices, for Node's compiler above all, and then those that are timed."""
    windows = max(seconds * WINDOWS_PER_SECOND, 1)
    return Records("warm-", max(windows // 5, 1)), Records("pump-", windows)


def text(string):
    return len(string).to_bytes(2) + string.encode()


def packet(first_byte, body):
    length = [len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128]
    return bytes([first_byte, *length]) + body


class Client:
    """Just enough MQTT 3.1.1, since a client library would be slower than what it measures."""

    def __init__(self, connection):
        self._connection, self._reader = connection, connection.makefile("rb")
        connection.sendall(packet(0x10, text("MQTT") + b"\x04\x02\x00\x00" + text("")))
        connection.sendall(packet(0x82, b"\x00\x01" + text(OUTPUT + "#") + b"\x00"))
        self._read(), self._read()

    def _read(self):
        head = self._reader.read(2)
        if len(head) < 2:
            raise Lost("the broker closed the connection")
        return self._reader.read(head[1] if head[1] < 128 else head[1] - 128 + 128 * self._reader.read(1)[0])

    def rate(self, sent):
        """From the first byte sent to the last window received."""
        sender = threading.Thread(target=self._connection.sendall, args=[sent.packets], daemon=True)
        outputs, began = [], time.perf_counter()
        sender.start()
        while len(outputs) < len(sent.expected):
            body = self._read()
            topic_end = 2 + body[1]
            device = body[2 + len(OUTPUT) : topic_end].decode()
            if device.startswith(sent.prefix):
                outputs.append((device, body[topic_end:]))
        elapsed_s = time.perf_counter() - began
        sender.join()
        sent.check(outputs)
        return len(sent.messages) / elapsed_s


def over_mqtt(start):
    def measure(seconds):
        warm_up, timed = records(seconds)
        with (
            start() as server,
            socket.create_connection(("127.0.0.1", server.ports["mqtt"]), SILENCE_S) as link,
        ):
            try:
                client = Client(link)
                client.rate(warm_up)
                return client.rate(timed)
            except TimeoutError:
                raise Lost(f"no window came for {SILENCE_S} s") from None

    return measure


@contextlib.contextmanager
def headrace():
    with tempfile.TemporaryDirectory(prefix="headrace-route-") as folder:
        config = Path(folder, "headrace.json")
        config.write_text(json.dumps({"routes": [ROUTE]}))
        with servers.headrace(config) as server:
            yield server


def node_red_flow(port):
    """One function node does it all, which is faster than a chain of the standard nodes."""
    function = (servers.HERE / "node_red_function.js").read_text()
    broker = {
        "broker": "127.0.0.1",
        "port": port,
        "protocolVersion": 4,
        "cleansession": True,
        "keepalive": 600,
    }
    nodes = {
        "in": {"type": "mqtt in", "broker": "bus", "topic": INPUT, "qos": "0", "datatype": "json"},
        "fold": {
            "type": "function",
            "func": function,
            "initialize": 'context.set("open", new Map())',
            "outputs": 1,
        },
        "out": {"type": "mqtt out", "broker": "bus", "qos": "0"},
    }
    wires = {"in": [["fold"]], "fold": [["out"]], "out": []}
    return [
        {"id": "flow", "type": "tab"},
        {"id": "bus", "type": "mqtt-broker", **broker},
        *({"id": name, "z": "flow", "wires": wires[name], **node} for name, node in nodes.items()),
    ]


@contextlib.contextmanager
def node_red():
    program = shutil.which("node-red") or sys.exit("Node-RED is missing: npm install --global node-red@4")
    settings = {"httpAdminRoot": False, "httpNodeRoot": False, "telemetry": {"enabled": False}}
    with servers.mosquitto() as broker, tempfile.TemporaryDirectory(prefix="node-red-") as name:
        folder = Path(name)
        (folder / "flows.json").write_text(json.dumps(node_red_flow(broker.ports["mqtt"])))
        (folder / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
        command = [program, "--userDir", folder, "--settings", folder / "settings.js", "flows.json"]
        with (folder / "log").open("w") as log, servers.process(command, cwd=folder, stdout=log):
            servers.wait_for(lambda: "Connected to broker" in (folder / "log").read_text(), "Node-RED")
            time.sleep(1)  # it subscribes next, and logs nothing of that
            yield broker


def bytewax(operator):
    def measure(seconds):
        _, timed = records(seconds)
        command = [sys.executable, servers.HERE / "bytewax_flow.py", operator]
        lines = b"\n".join(payload for _, payload in timed.messages)
        run = subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True)
        elapsed_s, *outputs = run.stdout.decode().splitlines()
        timed.check(line.split(" ", 1) for line in outputs)
        return len(timed.messages) / float(elapsed_s)

    return measure


ROWS = {
    "route-node-red": Row(
        "Filter and aggregate, over MQTT",
        {"Headrace": over_mqtt(headrace), "Node-RED": over_mqtt(node_red)},
        5,
    ),
    "route-bytewax": Row(
        "The same, against Bytewax's windows",
        {"Headrace": over_mqtt(headrace), "Bytewax": bytewax("fold_window")},
        1,
    ),
    "route-bytewax-by-hand": Row(
        "The same, against a fold written by hand in Bytewax",
        {"Headrace": over_mqtt(headrace), "Bytewax": bytewax("stateful_batch")},
    ),
}
