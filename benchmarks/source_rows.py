"""OPC UA signals that change each second and Modbus devices polled each second, all on their way to twins.

SIGNALS and SECONDS_MEASURED in the environment make it smaller, for a quick trial.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import servers
from route_rows import packet, text

SIGNALS = int(os.environ.get("SIGNALS", 5000))
DEVICES = SIGNALS // 50
SECONDS = int(os.environ.get("SECONDS_MEASURED", 20))
PINGS_PER_S = 100


def config(opcua_port, modbus_ports):
    signals = [{"id": f"f{n}", "holding": 2 * n, "type": "float32"} for n in range(10)]
    sources = [
        {"name": "plant", "type": "opcua", "url": f"opc.tcp://127.0.0.1:{opcua_port}", "browse": "Objects"}
    ]
    for port in modbus_ports:
        sources.append(
            {"name": f"m{port}", "type": "modbus", "host": "127.0.0.1", "port": port, "signals": signals}
        )
    return {
        "sources": sources,
        "routes": [{"id": "live", "subscribe": ["ecv1/+/+/+/data/#"], "target": "twin"}],
    }


def get(server, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.ports['http']}/api/v1{path}") as answer:
        return json.load(answer)


def pings_ms(server):
    with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(packet(0x10, text("MQTT") + b"\x04\x02\x00\x00" + text("ping")))
        client.recv(4)
        end = time.monotonic() + SECONDS
        while (began := time.monotonic()) < end:
            client.sendall(packet(0x32, text("ecv1/ping/ping/main/data/ping") + b"\x00\x01" + b"1"))
            client.recv(4)
            yield (time.monotonic() - began) * 1000
            time.sleep(1 / PINGS_PER_S)


def in_history(server, device):
    rows = get(server, f"/twins/history?entity=urn:ngsi-ld:Device:{device}&bucket=365d&fn=count")
    return sum(row["value"] for row in rows)


def one_round():
    opcua_port, *modbus_ports = ports = servers.free_ports(1 + DEVICES)
    command = [sys.executable, servers.HERE / "simulated_devices.py", *map(str, (SIGNALS, SECONDS, *ports))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with servers.process(command, **pipes) as devices, tempfile.TemporaryDirectory() as folder:
        devices.stdout.readline()
        Path(folder, "sources.json").write_text(json.dumps(config(opcua_port, modbus_ports)))
        with servers.headrace(Path(folder, "sources.json")) as server:

            def sources():
                return get(server, "/sources?limit=1000")["items"]

            servers.wait_for(
                lambda: all(each["readings"] >= each["signals"] > 0 for each in sources()), "sources"
            )
            print(file=devices.stdin, flush=True)
            pings = list(pings_ms(server))
            took_s = float(devices.stdout.readline())
            time.sleep(3)
            polled = [each for each in sources() if each["type"] == "modbus"]
            lost = SIGNALS * (SECONDS + 1) - in_history(server, "plant")
            lost += sum(max(each["readings"] - in_history(server, each["name"]), 0) for each in polled)
            return pings, lost, sum(each["missed"] for each in sources()), SIGNALS * SECONDS / took_s


def sources(rounds):
    pings, lost, missed, rates = zip(*(one_round() for _ in range(rounds)), strict=True)
    cuts = statistics.quantiles([ping for each in pings for ping in each], n=100)
    print(
        f"{SIGNALS:,} OPC UA signals ({statistics.median(rates):,.0f} changes a second) and {DEVICES} Modbus "
        f"devices: {sum(lost)} readings not in history, {sum(missed)} polls or queues missed. "
        f"A QoS 1 ping: median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f} ms"
    )


FIGURES = {"sources": sources}
