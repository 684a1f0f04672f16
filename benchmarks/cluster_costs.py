"""What each reading costs each process of a cluster.

Two cores cannot show a cluster's rate. With a core for each process, the busiest one is the ceiling.
"""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import cliff_rows
import main_job_rows
import servers
from cluster_rows import cluster
from main_job_rows import get
from measuring import Lost, connected_loads

DEVICES = 1000  # on each node
SIGNALS = 5
NODE_COUNTS = (1, 2, 4)
WARM_UP_S = 2
SECONDS = 8
FLEET_NODES = 3
FLEET_MINUTES = int(os.environ.get("MINUTES", 4))
STORES = ("NATS", "PostgreSQL")


@contextlib.contextmanager
def nobody(_server):
    yield


@contextlib.contextmanager
def subscriber_to_a_tenth(server):
    filters = [
        word
        for device in range(0, DEVICES * max(NODE_COUNTS), 10)
        for word in ("-t", f"ecv1/pump-{device}/+/+/data/#")
    ]
    command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(server.ports["mqtt"]), "-q", "1", "-F", "x"]
    with tempfile.TemporaryFile() as output:
        with servers.process([*command, "-i", "tenth", *filters], stdout=output):
            servers.wait_for(lambda: get(server, "/api/v1/sessions?search=tenth")["items"], "the subscriber")
            yield
        if not output.tell():
            raise Lost("the subscriber got nothing")


@contextlib.contextmanager
def subscription_on_the_type(server):
    """One signal in five is sent on."""
    with servers.uvicorn() as endpoint:
        members = {"id": "urn:ngsi-ld:Subscription:all", "watchedAttributes": ["s0"]}
        cliff_rows.subscribe(
            server, members | {"notification": {"attributes": ["s0"]}}, endpoint.ports["http"]
        )
        yield
        path = "/ngsi-ld/v1/subscriptions/urn:ngsi-ld:Subscription:all"
        if get(server, path)["notification"].get("status") != "ok":
            raise Lost("the subscription was not notified")
        cliff_rows.request(server, "DELETE", path)


CASES = {
    "Main job": nobody,
    "With a subscriber to a tenth of the topics": subscriber_to_a_tenth,
    "With a subscription on the type": subscription_on_the_type,
}


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def processes(nodes, nats, postgres):
    """The ids of each part's processes."""
    found = {"NATS": nats, "PostgreSQL": [postgres, *children(postgres)]}
    for number, node in enumerate(nodes, 1):
        found[f"node {number} front"] = [node.process.pid]
        [forker] = children(node.process.pid)
        for pid in children(forker):
            role = Path(f"/proc/{pid}/comm").read_text().strip().removeprefix("headrace-")
            found[f"node {number} {role}"] = [pid]
    return found


def cpu_s(parts):
    def of(pid):
        """With its children that have ended, such as PostgreSQL's for a closed connection."""
        with contextlib.suppress(OSError):
            ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return 0

    return {part: sum(map(of, pids)) for part, pids in parts.items()}


def wait_until_drained(server):
    while any(route["queueDepth"] for route in get(server, "/api/v1/routes")["items"]):
        time.sleep(0.25)


class Fleet:
    """Each device has its own connection, and one publish under way. Its clock goes on from run to run."""

    def __init__(self, nodes, parts):
        self.sent = 0
        self._nodes = nodes
        self._parts = parts
        self._clocks_s = [0] * len(nodes)

    def run(self, seconds):
        """The rate, and each part's µs of processor time for a reading. Connecting is not counted."""
        options = f"qos=1 subs=0 burst=1 pubs={DEVICES} devices={DEVICES} window={DEVICES}"
        loads = [
            (node, "mqtt", f"{options} first={number * DEVICES} later={self._clocks_s[number]}")
            for number, node in enumerate(self._nodes)
        ]
        with connected_loads(loads, seconds) as run:
            before, began = cpu_s(self._parts()), time.monotonic()
            counts = [result["sent"] for result in run()]
            wait_until_drained(self._nodes[0])
            took_s, after = time.monotonic() - began, cpu_s(self._parts())
        for number, count in enumerate(counts):
            self._clocks_s[number] += count // (DEVICES * SIGNALS) + 1
        self.sent += (sent := sum(counts))
        return {"rate": sent / took_s} | {part: (after[part] - before[part]) / sent * 1e6 for part in after}


def costs(nodes, parts):
    found, fleet = {}, Fleet(nodes, parts)
    while not get(nodes[0], "/api/v1/sinks")["items"][0]["openFiles"]:  # until it has loaded its library
        fleet.run(WARM_UP_S)
    for title, case in CASES.items():
        with case(nodes[-1]):
            found[title] = fleet.run(SECONDS)
    if (kept := main_job_rows.readings_in_history(nodes[0], DEVICES * len(nodes))) != fleet.sent:
        raise Lost(f"sent {fleet.sent}, in history {kept}")
    return found


def one_round():
    with servers.headrace(main_job_rows.CONFIG) as server:
        yield 0, costs([server], lambda: {"server": [server.process.pid]})
    for count in NODE_COUNTS:
        with cluster(count) as (nodes, *stores):
            yield count, costs(nodes, lambda nodes=nodes, stores=stores: processes(nodes, *stores))


def cluster_costs(rounds):
    runs = defaultdict(list)
    for _ in range(rounds):
        for count, found in one_round():
            for title, figures in found.items():
                runs[title, count].append(figures)
    print(
        "| Case | Nodes | Readings a second | Busiest process, µs | Front | Broker | "
        "Partitions | Coordinator | NATS, all three | PostgreSQL |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
    for title in CASES:
        busiest = {}
        for count in (0, *NODE_COUNTS):
            cost = {
                part: statistics.median(each[part] for each in runs[title, count])
                for part in runs[title, count][0]
            }
            rate = cost.pop("rate")
            busiest[count] = max(each for part, each in cost.items() if part not in STORES)
            cells = [_dearest(cost, ending) for ending in ("front", "wires", "routes", "twins", *STORES)]
            start = f"| {title} | {count or 'embedded'} | {rate:,.0f} | {busiest[count]:.1f}"
            print(" | ".join([start, *cells]), "|")
        fall, share = busiest[1] / busiest[4], busiest[4] / busiest[0]
        print(f"| | | | falls {fall:.2f}× (3×), to {share:.2f}× embedded (0.5×) | | | | | | |", flush=True)


def _dearest(cost, ending):
    found = [each for part, each in cost.items() if part.endswith(ending)]
    return f"{max(found):.1f}" if found else ""


def memory_mib(pids):
    """Pages that processes share count once."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
    return total / 1024


def disk_mib(folder):
    return int(subprocess.run(["du", "-sm", folder], capture_output=True, text=True).stdout.split()[0])


def stored(node, nats, postgres):
    """PostgreSQL runs in its data folder, and a NATS server's config lies in its own."""
    config = Path(f"/proc/{nats[0]}/cmdline").read_text().split("\0")[2]
    waiting = get(node, "/api/v1/sinks")["items"][0]["backlog"]
    return (
        f"On disk: {disk_mib(f'/proc/{postgres}/cwd/base'):,} MiB of tables, and "
        f"{disk_mib(Path(config).parent):,} MiB on one NATS server. {waiting:,} windows await the archive."
    )


def million_devices(_rounds):
    """The first minute makes the twins. Each later one also closes a window of every device."""
    case = cliff_rows.Case(cliff_rows.DEVICES, 1, period_s=60)
    with cluster(FLEET_NODES) as (nodes, *stores), cliff_rows.gateway(nodes[0]) as link:
        for minute in range(FLEET_MINUTES):
            before, began = cpu_s(processes(nodes, *stores)), time.monotonic()
            case.publish(nodes[0], link, [minute])
            took_s, parts = time.monotonic() - began, processes(nodes, *stores)
            spent, held = defaultdict(float), defaultdict(float)
            for part, after in cpu_s(parts).items():
                spent[part.split()[-1]] += (after - before[part]) / case.devices * 1e6
                held[part.split()[-1]] += memory_mib(parts[part])
            case.check(nodes[0], minute)
            listed = ", ".join(f"{kind} {spent[kind]:.1f} µs, {held[kind]:,.0f} MiB" for kind in spent)
            print(
                f"Minute {minute + 1} of {case.devices:,} devices took {took_s:.0f} s. All nodes: {listed}.",
                stored(nodes[0], *stores),
                flush=True,
            )
        for node in nodes:
            node.process.kill()  # storing every twin at a stop is no part of the figures


FIGURES = {"cluster-costs": cluster_costs, "cluster-million-devices": million_devices}
