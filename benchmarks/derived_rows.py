"""What roll-ups and lookups cost a route that writes each reading to its twin."""

import json
import math
import tempfile
import time
import urllib.request
from pathlib import Path

import servers
import stalls
from main_job_rows import GATEWAYS, LONGER, get
from measuring import Lost, Row, wireload

DEVICES = max(int(50 * stalls.SCALE), 1) * 1000
ROUTE = {
    "id": "live",
    "subscribe": ["ecv1/+/+/+/data/#"],
    "target": "twin",
    "twin": {"type": "Pump", "id": "urn:ngsi-ld:Pump:{identity.device}"},
}
ROLLUP = {
    "id": "total",
    "type": "Pump",
    "attribute": "s0",
    "groupBy": "line",
    "staleAfter": "36500d",  # the load's readings are dated 2023
    "twin": {"type": "Line"},
    "write": {"total": "sum", "most": "max"},
}
LOOKUP = {"lookup": {"attributes": ["line"], "onMissing": "deadLetter"}}


def create_pumps(server, group_size):
    url = f"http://127.0.0.1:{server.ports['http']}/ngsi-ld/v1/entityOperations/create"
    for start in range(0, DEVICES, 1000):
        pumps = [
            {"id": f"urn:ngsi-ld:Pump:pump-{number}", "type": "Pump", "line": number // group_size}
            for number in range(start, start + 1000)
        ]
        request = urllib.request.Request(
            url, json.dumps(pumps).encode(), {"Content-Type": "application/json"}
        )
        urllib.request.urlopen(request).close()


def check_total(server):
    query = "/ngsi-ld/v1/entities?type=Pump&q=line==0&attrs=s0&format=simplified&limit=1000&offset={}"
    values = []
    while page := get(server, query.format(len(values))):
        values += [pump["s0"] for pump in page]

    def is_right():
        total = get(server, "/ngsi-ld/v1/entities/urn:ngsi-ld:Line:0")["total"]
        return total["counted"]["value"] == len(values) > 0 and math.isclose(
            total["value"], math.fsum(values)
        )

    servers.wait_for(is_right, "the first line's total")


def rate(pipeline=(), rollups=(), group_size=DEVICES):
    def measure(seconds):
        with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as folder:
            path = Path(folder, "headrace.json")
            path.write_text(json.dumps({"routes": [ROUTE | {"pipeline": pipeline}], "rollups": rollups}))
            with servers.headrace(path) as server:
                create_pumps(server, group_size)
                result = wireload(
                    server, "mqtt", f"{GATEWAYS} devices={DEVICES} subs=0", seconds * LONGER // 2
                )
                time.sleep(1)
                [route] = get(server, "/api/v1/routes")["items"]
                if route["twinWrites"] != result["sent"]:
                    raise Lost(f"sent {result['sent']}, written {route['twinWrites']}")
                if rollups:
                    check_total(server)
                server.process.kill()
        return result["per_second"]

    return measure


ROWS = {
    "rollup": Row(
        f"Readings to {DEVICES:,} twins, with a roll-up over all of them",
        {
            "Headrace": rate(rollups=[ROLLUP]),
            "in groups of 5": rate(rollups=[ROLLUP], group_size=5),
            "no roll-up": rate(),
        },
    ),
    "lookup": Row(
        f"Readings to {DEVICES:,} twins, each with a lookup",
        {"Headrace": rate(pipeline=[LOOKUP]), "no lookup": rate()},
    ),
}
