"""What alarms cost the main job, and how long a client waits while a fleet falls silent."""

import contextlib
import itertools
import json
import re
import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

import servers
import stalls
import yaml
from main_job_rows import CONFIG, GATEWAYS, LONGER, get
from measuring import Lost, Row, wireload

DEVICES = max(int(1000 * stalls.SCALE), 1) * 20  # of five signals each
SILENT_DEVICES = int(10_000 * stalls.SCALE)
SILENT_FOR_S = 5

# The load's readings are dated 2023, and would be passed over as back-fill without `ageMax`.
RULES = [
    {"name": "too-hot", "above": 90, "clearBelow": 85, "for": "100ms", "ageMax": "36500d"},
    {"name": "silent", "silentFor": "5m", "ageMax": "36500d"},
]


@contextlib.contextmanager
def serving(config):
    with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as folder:
        path = Path(folder, "headrace.yaml")
        path.write_text(json.dumps(config))
        with servers.headrace(path, folder) as server:
            yield server


def events(server, kind):
    """From /metrics, which runs no query."""
    with urllib.request.urlopen(f"http://127.0.0.1:{server.ports['http']}/metrics") as response:
        found = re.search(rf'alarm_events_total{{event="{kind}"}} (\d+)', response.read().decode())
    return int(found[1]) if found else 0


def check_that_rules_judge(server, live):
    if (keys := live["stages"][1]["keys"]) != 5 * DEVICES:
        raise Lost(f"{keys} signals are watched; give it more --seconds")
    sample = {"value": 99, "sourceTs": "2024-01-01T00:00:00Z"}
    update = {"identity": {"device": "pump-0"}, "body": {"signal": {"id": "s0"}, "samples": [sample]}}
    with stalls.client(server.ports["mqtt"], "hot") as link:
        link.sendall(stalls.publish("ecv1/pump-0/opcua/line1/data/s0", json.dumps(update).encode()))
        stalls.read(link, stalls.PUBACK_BYTES)
    servers.wait_for(lambda: events(server, "raised") == 1, "the hot reading's alarm")


def main_job(rules):
    def measure(seconds):
        config = yaml.safe_load(CONFIG.read_text())
        config["routes"][0]["pipeline"] = [{"alarm": rule} for rule in rules]
        with serving(config) as server:
            result = wireload(server, "mqtt", f"{GATEWAYS} devices={DEVICES} subs=0", seconds * LONGER)
            time.sleep(1)
            routes = {route["id"]: route for route in get(server, "/api/v1/routes")["items"]}
            waiting, written = (
                sum(each["queueDepth"] for each in routes.values()),
                routes["live"]["twinWrites"],
            )
            if waiting or written != result["sent"]:
                raise Lost(f"sent {result['sent']}, waiting {waiting}, written {written}")
            if rules:
                check_that_rules_judge(server, routes["live"])
            server.process.kill()  # closing 100,000 windows is no part of the rate
        return result["per_second"]

    return measure


def mass_silence(rounds):
    rule = {"alarm": {"name": "silent", "silentFor": f"{SILENT_FOR_S}s"}}
    config = {"routes": [{"id": "fleet", "subscribe": ["fleet/+"], "pipeline": [rule], "target": "twin"}]}
    waits, spans_s = [], []
    for _ in range(rounds):
        with serving(config) as server, stalls.client(server.ports["mqtt"], "gateway") as gateway:
            for _ in range(2):  # the first makes the twins, so that the second arrives all together
                numbers = iter(range(SILENT_DEVICES))
                while run := list(itertools.islice(numbers, 1000)):
                    gateway.sendall(b"".join(stalls.publish(f"fleet/{each}", b'{"t": 1}') for each in run))
                    stalls.read(gateway, stalls.PUBACK_BYTES * len(run))
            time.sleep(SILENT_FOR_S - 2)
            began_s = time.monotonic() + 2
            with stalls.pinging(server, waits):
                while events(server, "raised") - events(server, "cleared") < SILENT_DEVICES:
                    time.sleep(0.25)
                spans_s.append(max(time.monotonic() - began_s, 0))
                time.sleep(2)
    print(
        f"A QoS 1 ping while {SILENT_DEVICES:,} devices fall silent together: at most {max(waits):.0f} ms, "
        f"median {statistics.median(waits):.1f} ms, over {len(waits):,} pings. "
        f"All alarms were raised within {statistics.median(spans_s):.1f} s"
    )


ROWS = {
    "main-job-alarms": Row(
        f"Main job with two alarms on each of {5 * DEVICES:,} signals",
        {"Headrace": main_job(RULES), "Headrace without alarms": main_job([])},
        0.75,
    )
}
FIGURES = {"ping-silence": mass_silence}
