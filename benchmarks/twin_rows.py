"""The twins over HTTP against uvicorn answering a constant, both driven by wrk on 64 connections."""

import atexit
import contextlib
import functools
import http.client
import json
import re
import subprocess
import sys
from urllib.request import urlopen

import servers
from measuring import Lost, Row

# The first retrieves fill the caches. The first updates are too cheap, since they are flushed later.
REQUESTS_TO_STEADY_STATE = {"retrieve": 300_000, "update": 300_000, "query": 0}

_STACK = contextlib.ExitStack()
atexit.register(_STACK.close)


def pump(number):
    values = {
        "serial": number,
        "flow": 1.5,
        "pressure": number % 90 / 10,
        "state": "running",
        "line": number % 40,
    }
    attributes = {name: {"type": "Property", "value": value} for name, value in values.items()}
    return {"id": f"urn:ngsi-ld:Pump:{number}", "type": "Pump", **attributes}


def subscription(number, port):
    return {
        "type": "Subscription",
        "entities": [{"type": "Pump", "id": f"urn:ngsi-ld:Pump:{number}"}],
        "notification": {"endpoint": {"uri": f"http://127.0.0.1:{port}/"}},
    }


@functools.cache
def peer():
    return _STACK.enter_context(servers.uvicorn())


@functools.cache
def populated(entities, python=sys.executable):
    """A server with that many five-attribute entities, and a subscription to one in a hundred."""
    server = _STACK.enter_context(servers.headrace(python=python))
    connection = http.client.HTTPConnection("127.0.0.1", server.ports["http"])

    def post(path, document):
        connection.request(
            "POST", f"/ngsi-ld/v1/{path}", json.dumps(document), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        answer = response.read()
        if response.status != 201:
            raise RuntimeError(f"{path}: {response.status} {answer[:300]}")

    for first in range(0, entities, 1000):
        post("entityOperations/create", [pump(number) for number in range(first, first + 1000)])
    for number in range(0, entities, 100):
        post("subscriptions", subscription(number, peer().ports["http"]))
    # What a first read of history costs is paid now, rather than in the middle of some row.
    get(
        server,
        "temporal/entities?type=Pump&timeproperty=createdAt&timerel=after&timeAt=2000-01-01T00:00:00Z&limit=1",
    )
    return server


def get(server, path):
    with urlopen(f"http://127.0.0.1:{server.ports['http']}/ngsi-ld/v1/{path}") as response:
        return json.load(response)


def check_answers(server, kind):
    """wrk looks only at each status."""
    pumps = get(server, "entities?type=Pump&q=serial==500..519")
    if [pump["serial"]["value"] for pump in pumps] != list(range(500, 520)):
        raise Lost(f"a query found {len(pumps)} entities of 20")
    if kind == "update":
        pumps = get(server, "entities?type=Pump&limit=200")
        changed = [pump for pump in pumps if pump["flow"]["value"] != 1.5]
        last = [
            get(server, f"temporal/entities/{pump['id']}?lastN=1&timeproperty=modifiedAt")["flow"][0]["value"]
            for pump in changed
        ]
        if not changed or last != [pump["flow"]["value"] for pump in changed]:
            raise Lost("the updates are not in the entities and their history")


def read_into_cache(path):
    """A host may drop idle pages from the system's cache, and a row would then measure its disk."""
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def requests_per_second(server, kind, entities, seconds):
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "-s", servers.HERE / "twins.lua"]
    command += [f"http://127.0.0.1:{server.ports['http']}", "--", kind, str(entities)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if failures := re.search("Non-2xx.*|Socket errors.*", report):
        raise Lost(failures[0])
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


class TwinRow(Row):
    """With two sizes, the first is measured against the second, in place of uvicorn."""

    def __init__(self, title, kind, sizes, target=None, query=None):
        def of_headrace(size):
            return lambda seconds: requests_per_second(populated(size), kind, size, seconds)

        candidates = {"Headrace": of_headrace(sizes[0])}
        if len(sizes) > 1:
            candidates[f"with {sizes[1]:,}:"] = of_headrace(sizes[1])
        else:
            candidates["uvicorn"] = lambda seconds: requests_per_second(peer(), kind, sizes[0], seconds)
        super().__init__(f"{title}, {sizes[0]:,} entities", candidates, target)
        self.kind, self.sizes, self.query = kind, sizes, query

    def run(self, rounds, seconds):
        running = {size: populated(size) for size in self.sizes}
        for server in running.values():
            read_into_cache(server.folder / "data" / "headrace.db")
            if self.query:
                get(server, f"entities?q={self.query}&count=true")
        for size, server in running.items():
            sent = 0
            while sent < REQUESTS_TO_STEADY_STATE[self.kind]:
                sent += requests_per_second(server, self.kind, size, 2) * 2
        super().run(rounds, seconds)
        for server in running.values():
            check_answers(server, self.kind)

    def report(self, rounds):
        return f"{super().report(rounds)} peak memory {populated(self.sizes[0]).memory_mib('VmHWM'):.0f} MiB"


_KINDS = [
    ("Twin retrieve", "retrieve", 1.3),
    ("Twin `q` query", "query", 0.15),
    ("Twin update", "update", 0.5),
]
ROWS = {kind: TwinRow(title, kind, [100_000], target) for title, kind, target in _KINDS}
ROWS |= {f"{kind}-10x": TwinRow(title, kind, [1_000_000, 100_000], 0.5) for title, kind, _ in _KINDS}
# Last, since its column is kept from then on.
ROWS["update-compared"] = TwinRow("Twin update of a queried attribute", "update", [100_000], query="flow>0")
