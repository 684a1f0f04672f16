"""The whole main job against Mosquitto merely relaying the same QoS 1 messages to one subscriber.

A run counts only if, within a second of the last acknowledgement, the twins hold every reading, and if
the archive's windows add up to the same number. So a rate cannot hide a growing backlog.
"""

import json
import sys
import time
import urllib.request

import pyarrow.parquet
import servers
from measuring import Lost, Row, wireload
from wire_rows import MOSQUITTO, relaying

CONFIG = servers.HERE.parent / "examples" / "headrace.yaml"
GATEWAYS = "qos=1 pubs=20 window=320"
LONGER = 4  # than other rows, so that flushes, checkpoints and file writes are all inside the run
HISTORY = (
    "/ngsi-ld/v1/temporal/entities?type=Pump&timerel=after&timeAt=2000-01-01T00:00:00Z"
    "&format=aggregatedValues&aggrMethods=totalCount&limit=100&offset={}"
)


def get(server, path):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.ports['http']}{path}") as response:
        return json.load(response)


def readings_in_history(server, devices):
    return sum(
        period[0]
        for offset in range(0, devices, 100)
        for entity in get(server, HISTORY.format(offset))
        for attribute in entity.values()
        if isinstance(attribute, dict)
        for period in attribute["totalCount"]
    )


def readings_in_archive(server):
    files = server.folder.glob("data/archive/**/*.parquet")
    return sum(sum(pyarrow.parquet.read_table(file, columns=["aggCount"])[0].to_pylist()) for file in files)


def main_job(options, devices, python=sys.executable):
    def measure(seconds):
        with servers.headrace(CONFIG, python=python) as server:
            result = wireload(server, "mqtt", f"{options} devices={devices} subs=0", seconds * LONGER)
            time.sleep(1)
            waiting = sum(route["queueDepth"] for route in get(server, "/api/v1/routes")["items"])
            kept = readings_in_history(server, devices)
            flush = f"http://127.0.0.1:{server.ports['http']}/api/v1/routes/per-minute/flush"
            headers = {"Content-Type": "application/json"}
            urllib.request.urlopen(urllib.request.Request(flush, b"{}", headers)).close()
            server.process.terminate()
            server.process.wait()
            archived = readings_in_archive(server)
        if waiting or not result["sent"] == kept == archived:
            raise Lost(f"sent {result['sent']}, waiting {waiting}, in history {kept}, archived {archived}")
        return result["per_second"]

    return measure


def row(title, options, devices, target):
    peers = {
        name: relaying(start, "mqtt", f"{options} devices={devices}") for name, start in MOSQUITTO.items()
    }
    return Row(title, {"Headrace": main_job(options, devices), **peers}, target)


ROWS = {
    "main-job": row("Main job, 1,000 devices, each connected", "qos=1 pubs=1000 burst=1", 1000, 1),
    "main-job-gateways": row("Main job, 1,000 devices behind 20 gateways", GATEWAYS, 1000, 1),
    "main-job-10x": row("Main job, 10,000 devices behind 20 gateways", GATEWAYS, 10_000, None),
}
