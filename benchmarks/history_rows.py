"""History on values from the real recordings, beside InfluxDB, VictoriaMetrics and DuckDB.

There are 200 signals, each at 1 Hz and each a recorded column from a place of its own. Headrace takes them
over MQTT, one reading to a message. READINGS in the environment sets their number, for a quick trial.
A query's rate is the readings that its answer covers, so a ratio is that of the times.
"""

import atexit
import contextlib
import csv
import functools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import apsw
import duckdb
import peers
import servers
from main_job_rows import get
from measuring import Lost, Row
from route_rows import packet, text

READINGS = int(os.environ.get("READINGS", 10_000_000))
RECORDINGS = servers.HERE.parents[1] / "shared" / "data" / "telemetry"
DEVICES, SIGNALS_EACH = 20, 10
SIGNALS = DEVICES * SIGNALS_EACH
SECONDS = READINGS // SIGNALS
HOUR = min(3600, SECONDS)
START = 1_699_999_200  # a whole hour
END = START + SECONDS
CONFIG = "routes:\n  - {id: twins, subscribe: [readings], target: twin}\n"

_SECONDS_PER_SEND = 10
_PUBACK_BYTES = 4
SETTLE_S = 12  # each store compacts once it is idle
_STACK = contextlib.ExitStack()
atexit.register(_STACK.close)


@functools.cache
def recorded_columns():
    """As the files spell them: an office's six, and a machine's temperature."""
    with (RECORDINGS / "datatraining.txt").open() as file:
        office = list(zip(*list(csv.reader(file))[1:], strict=True))[2:]
    with (RECORDINGS / "machine_temperature_system_failure.csv").open() as file:
        return [*office, [row[1] for row in list(csv.reader(file))[1:]]]


def value_of(signal, second):
    column = recorded_columns()[signal % len(recorded_columns())]
    return column[(second + 997 * signal) % len(column)]


def in_turns(seconds):
    """Lists of a device, its signal, a time and a value."""
    for first in range(0, len(seconds), _SECONDS_PER_SEND):
        yield [
            (*divmod(signal, SIGNALS_EACH), START + second, value_of(signal, second))
            for second in seconds[first : first + _SECONDS_PER_SEND]
            for signal in range(SIGNALS)
        ]


def publish(server, seconds):
    topic = text("readings")
    with socket.create_connection(("127.0.0.1", server.ports["mqtt"])) as link:
        link.sendall(packet(0x10, text("MQTT") + b"\x04\x02\0\0" + text("gateway")))
        link.recv(4, socket.MSG_WAITALL)
        for readings in in_turns(seconds):
            bodies = (
                f'{{"identity":{{"device":"d{device}"}},"body":{{"signal":{{"id":"s{signal}"}},'
                f'"samples":[{{"value":{value},"quality":"GOOD","sourceTsMs":{second}000}}]}}}}'
                for device, signal, second, value in readings
            )
            packets = [
                packet(0x32, topic + n.to_bytes(2) + body.encode()) for n, body in enumerate(bodies, 1)
            ]
            link.sendall(b"".join(packets))
            link.recv(len(packets) * _PUBACK_BYTES, socket.MSG_WAITALL)
    servers.wait_for(lambda: not get(server, "/api/v1/routes")["items"][0]["queueDepth"], "the route")


@contextlib.contextmanager
def empty_headrace():
    with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as folder:
        (config := Path(folder, "headrace.yaml")).write_text(CONFIG)
        with servers.headrace(config, folder) as server:
            yield server


@functools.cache
def headrace():
    server = _STACK.enter_context(empty_headrace())
    publish(server, range(SECONDS))
    time.sleep(SETTLE_S)
    return server


@functools.cache
def peer(start):
    [port] = servers.free_ports(1)
    process, url = _STACK.enter_context(start(port)), f"http://127.0.0.1:{port}"
    if start is peers.influxdb:
        urlopen(f"{url}/query", b"q=CREATE+DATABASE+plant").read()
    for readings in in_turns(range(SECONDS)):
        lines = "\n".join(f"r,device=d{d},signal=s{s} value={value} {t}" for d, s, t, value in readings)
        urlopen(f"{url}/write?db=plant&precision=s", lines.encode()).read()
    if start is peers.victoria_metrics:
        time.sleep(2)
        for action in ("flush", "merge"):
            urlopen(f"{url}/internal/force_{action}").read()
    time.sleep(SETTLE_S)
    return process, url


def timed(url, count_rows, expected_rows, readings, seconds):
    """The time is until the answer is read, and leaves out its parsing."""
    durations, ends_at = [], time.monotonic() + seconds
    while len(durations) < 3 or time.monotonic() < ends_at:
        began = time.perf_counter()
        with urlopen(url) as response:
            body = response.read()
        durations.append(time.perf_counter() - began)
    if (rows := count_rows(json.loads(body))) != expected_rows:
        raise Lost(f"{rows} rows, and not {expected_rows}")
    return readings / statistics.median(durations)


def ours(rows, readings, server=headrace, **parameters):
    def measure(seconds):
        url = f"http://127.0.0.1:{server().ports['http']}/api/v1/twins/history?{urlencode(parameters)}"
        return timed(url, len, rows, readings, seconds)

    return measure


def influx(rows, readings, selected, end, rest=""):
    where = f"device='d0' AND signal='s0' AND time >= {START}s AND time < {end}s"

    def measure(seconds):
        query = urlencode({"db": "plant", "q": f"SELECT {selected} FROM r WHERE {where} {rest}"})
        url = f"{peer(peers.influxdb)[1]}/query?{query}"
        return timed(
            url, lambda body: len(body["results"][0]["series"][0]["values"]), rows, readings, seconds
        )

    return measure


def victoria_by_the_hour(seconds):
    # Each step looks back, up to and with its own time.
    query = {"query": "avg_over_time(r_value[1h])", "start": START + 3599, "end": START + HOURS * 3600 - 1}
    url = f"{peer(peers.victoria_metrics)[1]}/api/v1/query_range?{urlencode(query)}&step=1h&nocache=1"

    def count_rows(body):
        return sum(len(each["values"]) for each in body["data"]["result"])

    return timed(url, count_rows, HOURS * SIGNALS, READINGS, seconds)


def bytes_on_disk(_rounds):
    def size(start, folder):
        files = (peer(start)[0].workdir / folder).rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file() and "_series" not in file.parts)

    store = apsw.Connection(str(headrace().folder / "data" / "headrace.db"), flags=apsw.SQLITE_OPEN_READONLY)
    sizes = "SELECT sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name LIKE 'history%'"
    own = store.execute(sizes).get / store.execute("SELECT sum(instances) FROM history_blocks").get
    victoria, influxdb = (
        size(peers.victoria_metrics, "data/data") / READINGS,
        size(peers.influxdb, "data") / READINGS,
    )
    print(
        f"Over {READINGS:,} readings, history takes {own:.2f} bytes a reading: {own / victoria:.2f}× "
        f"VictoriaMetrics' {victoria:.2f} (target 2×), and "
        f"{own / influxdb:.2f}× InfluxDB's {influxdb:.2f} (0.5×)"
    )


def export_to_parquet(rounds):
    """Of twice as many readings, against DuckDB copying the same rows from a table of its own."""
    with empty_headrace() as server, contextlib.closing(duckdb.connect(server.folder / "duck.db")) as duck:
        publish(server, range(2 * SECONDS))
        time.sleep(SETTLE_S)
        file, times = server.folder / "all.parquet", {"Headrace": [], "DuckDB": []}
        command = [sys.executable, "-m", "headrace", "twins", "history", "--type", "Device", "-o", file]
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # its peak so far is the loading's
        client_mib = 0
        for _ in range(rounds):
            began = time.perf_counter()
            with subprocess.Popen([*command, "--url", f"127.0.0.1:{server.ports['http']}"]) as child:
                while child.poll() is None:
                    with contextlib.suppress(OSError, TypeError):  # it may just have ended
                        client_mib = max(client_mib, servers.Running(child, {}).memory_mib("VmHWM"))
                    time.sleep(0.02)
            times["Headrace"].append(time.perf_counter() - began)
            duck.execute(f"CREATE TABLE IF NOT EXISTS r AS FROM '{file}'; CHECKPOINT")
            if duck.execute(f"SELECT count(*) FROM '{file}'").fetchall() != [(2 * SECONDS * SIGNALS,)]:
                sys.exit("the export lacks rows")
            began = time.perf_counter()
            duck.execute(f"COPY r TO '{server.folder}/duck.parquet' (COMPRESSION zstd)")
            times["DuckDB"].append(time.perf_counter() - began)
        own, theirs = map(statistics.median, times.values())
        print(
            f"Exporting {2 * READINGS:,} readings to Parquet takes {own:.1f} s, {own / theirs:.1f}× DuckDB's "
            f"{theirs:.1f} s (target 3×). The server peaks at {server.memory_mib('VmHWM'):.0f} MiB and the "
            f"command at {client_mib:.0f} MiB (300 MiB)"
        )


def back_fill(rounds):
    """A fifth of the readings: in order, and with the older half arriving between those of the newer."""
    half = SECONDS // 10
    orders = {
        "in order": range(2 * half),
        "interleaved": [second for old in range(half) for second in (half + old, old)],
    }
    costs, rates, hours = {}, {}, -(-2 * half // 3600)
    for name, seconds in orders.items():
        with empty_headrace() as server:
            before = server.cpu_s()
            publish(server, seconds)
            time.sleep(SETTLE_S)
            costs[name] = server.cpu_s() - before
            measure = ours(hours * SIGNALS, 1, lambda server=server: server, type="Device", bucket="1h")
            rates[name] = measure(rounds)
    print(
        f"Interleaved back-fill costs {costs['interleaved'] / costs['in order']:.2f}× as much to write, and "
        f"{rates['in order'] / rates['interleaved']:.2f}× to read by the hour (target 1.5×)"
    )


HOURS, MINUTES = -(-SECONDS // 3600), -(-SECONDS // 60)
ONE_SIGNAL = {"entity": "urn:ngsi-ld:Device:d0", "attribute": "s0", "from": START * 1000}

ROWS = {
    "history-raw": Row(
        "History: one hour of one signal",
        {
            "Headrace": ours(HOUR, HOUR, **ONE_SIGNAL, to=(START + HOUR) * 1000),
            "InfluxDB": influx(HOUR, HOUR, "value", START + HOUR),
        },
        1,
    ),
    "history-minutes": Row(
        "History: one signal by the minute",
        {
            "Headrace": ours(MINUTES, SECONDS, **ONE_SIGNAL, bucket="1m"),
            "InfluxDB": influx(MINUTES, SECONDS, "mean(value)", END, "GROUP BY time(1m)"),
        },
        1,
    ),
    "history-hours": Row(
        "History: 200 signals by the hour",
        {
            "Headrace": ours(HOURS * SIGNALS, READINGS, type="Device", bucket="1h"),
            "VictoriaMetrics": victoria_by_the_hour,
        },
        1,
    ),
}
FIGURES = {
    "history-bytes": bytes_on_disk,
    "history-export": export_to_parquet,
    "history-back-fill": back_fill,
}
