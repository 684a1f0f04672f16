"""A site's day on one server, all at once, from a cold start.

A thousand devices of four types each have their own connection, and send values from real recordings. Beside
the main job there are an alarm on each device, a subscription on each type, a dashboard that polls, an export
and an AMQP work queue. A round runs this at saturation, then at half of that rate, and then has Mosquitto
relay the same devices. A run counts only if nothing was lost. SITE_DAY_SECONDS shortens it for a trial.
"""

import contextlib
import os
import re
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.request import Request, urlopen

import latency
import yaml
from alarm_rows import events, serving
from cliff_rows import subscribe
from history_rows import recorded_columns
from main_job_rows import CONFIG, get, readings_in_archive
from measuring import Lost, spread, sync_ms, wireload
from wire_rows import MOSQUITTO, relaying

SECONDS = int(os.environ.get("SITE_DAY_SECONDS", 16))
TYPES = ("Pump", "Fan", "Boiler", "Chiller")  # each on a line of its own
DEVICES = f"qos=1 pubs=1000 burst=1 devices=1000 lines={len(TYPES)}"
JOBS = "qos=1 burst=1 size=512 rate=500"

# The signals are an office's temperature, humidity, light, CO2 and humidity ratio.
# The load's readings are dated 2023, and would be passed over as back-fill without `ageMax`.
ALARM = {"name": "bright", "signal": "s2", "above": 450, "clearBelow": 430, "ageMax": "36500d"}
# `flow` is the probe's, so that it waits behind the notifications of its type.
SUBSCRIPTION = {"watchedAttributes": ["s3", "flow"], "q": "s3>1000|flow"}
DASHBOARD = (
    "/api/v1/overview?wait=false",
    "/api/v1/alarms?limit=20",
    "/ngsi-ld/v1/entities?type=Fan&q=s0>22&limit=20",
    "/api/v1/twins/history?entity=urn:ngsi-ld:Pump:pump-0&attribute=s0&last=100",
)
DASHBOARD_EVERY_S = 0.5
EXPORT = "/api/v1/twins/history/export?type=Boiler&format=csv"
EXPORT_BYTES_PER_S = 2 << 20  # as over an office's network


class Day(NamedTuple):
    """The waits are 99th percentiles."""

    per_second: int
    puback_ms: float
    notification_ms: float
    dashboard_ms: float
    job_ms: float
    longest_turn: tuple[int, str]
    work: str


def site_config():
    config = yaml.safe_load(CONFIG.read_text())
    config["routes"][:1] = [
        {
            "id": kind.lower(),
            "subscribe": [f"ecv1/+/+/line{line}/data/#"],
            "pipeline": [{"alarm": ALARM}],
            "target": "twin",
            "twin": {"type": kind, "id": f"urn:ngsi-ld:{kind}:{{identity.device}}"},
        }
        for line, kind in enumerate(TYPES, 1)
    ]
    return config


def url_of(server, path):
    return f"http://127.0.0.1:{server.ports['http']}{path}"


def poll(server, is_over):
    """Returns each request's wait, in ms."""
    waits = []
    while not is_over.wait(DASHBOARD_EVERY_S):
        for path in DASHBOARD:
            began = time.monotonic()
            get(server, path)
            waits.append((time.monotonic() - began) * 1000)
    return waits


def export(server, is_over):
    """One after another. Returns the rows that came."""
    rows = 0
    while not is_over.wait(1):
        with urlopen(url_of(server, EXPORT)) as response:
            while not is_over.is_set() and (part := response.read(1 << 16)):
                rows += part.count(b"\n")
                time.sleep(len(part) / EXPORT_BYTES_PER_S)
    return rows


def total(server, metric):
    with urlopen(url_of(server, "/metrics")) as response:
        values = re.findall(rf"^headrace_{metric}\b.* (\S+)$", response.read().decode(), re.MULTILINE)
    return round(sum(map(float, values)))


def check_that_nothing_is_lost(server, sent):
    """It stops the server, which closes the archive's files. The work queue's load checks itself."""
    time.sleep(1)
    names = "route_backlog", "route_dead_letters_total", "notification_backlog", "dropped_total"
    if left := {name: count for name in names if (count := total(server, name))}:
        raise Lost(f"a second after the last reading: {left}")
    counts = f"/api/v1/twins/history?type={','.join(TYPES)}&bucket=3650d&fn=count"
    kept = sum(row["value"] for row in get(server, counts))
    flush = url_of(server, "/api/v1/routes/per-minute/flush")
    urlopen(Request(flush, b"{}", {"Content-Type": "application/json"})).close()
    server.process.terminate()
    server.process.wait()
    if not sent == kept == (archived := readings_in_archive(server)):
        raise Lost(f"sent {sent}, in history {kept}, archived {archived}")


def p99(waits):
    return statistics.quantiles(waits, n=100, method="inclusive")[98]


def run_day(devices):
    is_over = threading.Event()
    with latency.listening() as subscriber, serving(site_config()) as server, ThreadPoolExecutor(4) as pool:
        for kind in TYPES:
            subscribe(server, SUBSCRIPTION | {"entities": [{"type": kind}]}, subscriber.server_port)
        loading = pool.submit(wireload, server, "mqtt", f"{devices} subs=0", SECONDS)
        working = pool.submit(wireload, server, "amqp", JOBS, SECONDS)
        polling, exporting = pool.submit(poll, server, is_over), pool.submit(export, server, is_over)
        try:
            delays = [delay for _, delay in latency.delays_ms(server, subscriber.arrivals, SECONDS)]
            load, jobs = loading.result(), working.result()
        finally:
            is_over.set()
        dashboard, rows, turn = polling.result(), exporting.result(), latency.longest_turn(server)
        work = (
            f"{events(server, 'raised'):,} alarms raised and {events(server, 'cleared'):,} cleared, "
            f"{subscriber.others:,} changes notified, {rows:,} rows exported, {jobs['sent']:,} jobs"
        )
        check_that_nothing_is_lost(server, load["sent"] + len(delays))
    waits = load["p99_us"] / 1000, p99(delays), p99(dashboard), jobs["p99_us"] / 1000
    return Day(load["per_second"], *waits, turn, work)


@contextlib.contextmanager
def recorded_devices():
    """Yields the load's options."""
    with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as folder:
        path = Path(folder, "values")
        path.write_text("".join(" ".join(column) + "\n" for column in recorded_columns()[:5]))
        yield f"{DEVICES} values={path}"


def describe(days):
    def wait(name):
        waits = [getattr(day, name) for day in days]
        return f"{statistics.median(waits):.0f} ms ({min(waits):.0f}–{max(waits):.0f})"

    turn_ms, cause = max(day.longest_turn for day in days)
    return (
        f"{spread([day.per_second for day in days])} thousand readings a second. At the 99th percentile, a "
        f"PUBACK takes {wait('puback_ms')}, a notification {wait('notification_ms')}, a dashboard's request "
        f"{wait('dashboard_ms')} and a job {wait('job_ms')}. The longest loop turn was {turn_ms} ms "
        f"({cause}). The last run had {days[-1].work}."
    )


def site_day(rounds):
    full, half, syncs_ms, peers = [], [], [], {name: [] for name in MOSQUITTO}
    with recorded_devices() as devices:
        for _ in range(rounds):
            syncs_ms.append(sync_ms())
            try:
                saturated = run_day(devices)
                steady = run_day(f"{devices} rate={saturated.per_second // 2}")
                relayed = [relaying(each, "mqtt", devices)(-(-SECONDS // 4)) for each in MOSQUITTO.values()]
            except Lost as loss:
                print(f"  (A site's day: a round does not count: {loss})", flush=True)
                continue
            full.append(saturated)
            half.append(steady)
            for rates, rate in zip(peers.values(), relayed, strict=True):
                rates.append(rate)
    if full:
        ratio = statistics.median(day.per_second for day in full) / max(
            map(statistics.median, peers.values())
        )
        relays = "; ".join(f"{name} {spread(rates)}" for name, rates in peers.items())
        print(
            f"A site's day, in {len(full)} of {rounds} rounds, with a disk sync of "
            f"{statistics.median(syncs_ms):.2f} ms\n  At saturation: {describe(full)}\n"
            f"  At half load: {describe(half)}\n"
            f"  Relaying the same devices, thousands a second: {relays}. The ratio is {ratio:.2f}×."
        )


FIGURES = {"site-day": site_day}
