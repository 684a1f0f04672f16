"""A messy stream into the starter config: the twins, history and the archive all agree with a plain model.

MESSY_SEED tries another stream.
"""

import copy
import os
import random
import time
from collections import defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

import httpx
import pytest
import yaml

from headrace.routes.edgecommons.protobuf.times import rfc3339
from tests.support.main_job import whole_windows
from tests.support.routes import START_MS, Client, envelope
from tests.support.server import wait_until

SEED = int(os.environ.get("MESSY_SEED", 1))
STARTER = yaml.safe_load(files("headrace.cli").joinpath("starter.yaml").read_text())
ROUTES = ("live", "per-minute")
MESSAGES_PER_STEP = 90
MINUTE_MS = 60_000
ABSENT = object()

# Each spelling, and what it means.
QUALITIES = [
    *[(ABSENT, "GOOD"), ("GOOD", "GOOD"), ("Good", "GOOD"), (192, "GOOD"), (True, "GOOD")] * 3,
    *[("Uncertain_LastUsable", "UNCERTAIN"), (64, "UNCERTAIN"), ("stale", "STALE")],
    *[("BAD", "BAD"), ("Bad_CommFailure", "BAD"), (0, "BAD"), (0x80000000, "BAD"), (False, "BAD")],
]
# Each value, and the number that it counts as.
ODD_VALUES = [
    (None, None),
    ("ERR", None),
    ({"code": 7}, None),
    ("9.5", 9.5),
    ("-3", -3),
    (True, 1),
    (False, 0),
]


class Series(NamedTuple):
    device: str
    signal: str
    instance: str

    @property
    def name(self):
        return self.device, self.signal, "urn:ngsi-ld:Dataset:adapter:plc2" if self.instance == "plc2" else ""


SERIES = [
    Series(device, signal, instance)
    for device, instances in (("pump", ["main"]), ("line", ["plc1", "plc2"]))
    for signal in ("flow", "level")
    for instance in instances
]


class Sample(NamedTuple):
    time_ms: int
    value: object
    number: float | None
    quality: str
    rank_ms: int  # a later reading must be at least this new to take its place
    written: dict


class Model:
    """docs/readings.md, with nothing left out for speed."""

    def __init__(self):
        self.samples = defaultdict(list)

    def take(self, series, samples):
        self.samples[series.name] += samples

    def current(self):
        shown = {}
        for name, samples in self.samples.items():
            rank_ms = 0
            for sample in samples:
                if sample.time_ms < rank_ms or (sample.value is None and name not in shown):
                    continue
                rank_ms = sample.rank_ms
                if sample.value is None:
                    shown[name] = (*shown[name][:2], "BAD" if sample.quality == "GOOD" else sample.quality)
                else:
                    shown[name] = (sample.value, sample.time_ms, sample.quality)
        return shown

    def minutes(self):
        """The count, sum, average, least and greatest of each minute, and how many samples it leaves out."""
        grouped = defaultdict(list)
        for name, samples in self.samples.items():
            for sample in samples:
                grouped[(*name, sample.time_ms // MINUTE_MS * MINUTE_MS)].append(sample)
        minutes = {}
        for key, samples in grouped.items():
            usable = [one for one in samples if one.value is not None and one.quality not in ("BAD", "STALE")]
            numbers = [one.number for one in usable if one.number is not None]
            figures = [None] * 4
            if numbers:
                figures = [sum(numbers), sum(numbers) / len(numbers), min(numbers), max(numbers)]
            minutes[key] = [len(usable), *figures, len(samples) - len(usable)]
        return minutes


class Plant:
    def __init__(self, server, chance):
        self.server, self.chance, self.model = server, chance, Model()
        self.clocks_ms = dict.fromkeys(SERIES, START_MS)
        self.undatable = 0

    def sample(self, series, may_be_recent):
        chance, now_ms = self.chance, int(time.time() * 1000)
        kind = chance.choices(["next", "repeated", "late", "now", "future"], [60, 10, 20, 2, 2])[0]
        if kind == "next":
            self.clocks_ms[series] += chance.randrange(1, 25_000)
        time_ms = self.clocks_ms[series] - (chance.randrange(40 * MINUTE_MS) if kind == "late" else 0)
        if kind in ("now", "future") and may_be_recent and series.signal == "level":
            ahead_ms = chance.choice([30, 10 * 365 * 1440]) * MINUTE_MS
            time_ms = now_ms + (ahead_ms if kind == "future" else 0)
        number = chance.choice([chance.randrange(-1000, 1000), round(chance.uniform(-50, 50), 3)])
        value, number = chance.choice(ODD_VALUES) if chance.random() < 0.3 else (number, number)
        spelt, quality = chance.choice(QUALITIES)
        written = {"value": value, "sourceTs": chance.choice([rfc3339(time_ms), time_ms])}
        if spelt is not ABSENT:
            written["quality"] = spelt
        return Sample(time_ms, value, number, quality, min(time_ms, now_ms), written)

    def publish(self, client, series, written):
        message = envelope("Update", {"signal": {"id": series.signal}, "samples": written}, series.device)
        message["identity"]["instance"] = series.instance
        client.publish(f"ecv1/{series.device}/adapter/{series.instance}/data/{series.signal}", message)

    def stream(self, order=None, may_be_recent=True):
        """Returns what was sent and can be read."""
        chance, sent = self.chance, []
        with Client(self.server.mqtt_port) as client:
            for series in order or chance.choices(SERIES, k=MESSAGES_PER_STEP):
                samples = [self.sample(series, may_be_recent) for _ in range(chance.randint(1, 4))]
                self.publish(client, series, [sample.written for sample in samples])
                sent.append((series, samples))
                if chance.random() < 0.02:
                    self.publish(client, series, [{"value": 1e6}, {"value": 1e6, "sourceTs": "yesterday"}])
                    self.undatable += 1
        return sent

    def run(self, order=None):
        for series, samples in self.stream(order):
            self.model.take(series, samples)

    def api(self, method, path, **params):
        return httpx.request(method, f"{self.server.url}{path}", params=params, timeout=60).raise_for_status()

    def letters(self, route_id):
        return self.api("GET", f"/api/v1/queues/headrace.route.{route_id}.dead-letter").json()["depth"]

    def wait_for_letters(self, count):
        wait_until(lambda: [self.letters(each) for each in ROUTES] == [count] * 2, what="the dead letters")

    def kill(self):
        self.server.crash_and_restart()

    def restart(self):
        self.server.stop()
        self.server.start()

    def flush(self):
        self.api("POST", "/api/v1/routes/per-minute/flush")

    def misconfigure_and_redrive(self):
        """Both routes look for the time in the wrong place, and are mended after a crash."""
        broken = copy.deepcopy(STARTER)
        routes = {route["id"]: route for route in broken["routes"]}
        routes["live"]["twin"]["observedAt"] = "body.tiem"
        routes["per-minute"]["pipeline"][0]["aggregate"]["timestamp"] = "body.tiem"
        assert self.server.reload(broken)
        refused = self.stream(may_be_recent=False)
        self.wait_for_letters(self.undatable + len(refused))
        self.server.kill()
        self.server.write_config(STARTER)
        self.server.start()
        for route_id in ROUTES:
            self.api("POST", f"/api/v1/queues/headrace.route.{route_id}.dead-letter/redrive")
        self.wait_for_letters(self.undatable)
        for series, samples in refused:
            self.model.take(series, samples)

    def twins(self):
        shown = {}
        for entity in self.api("GET", "/ngsi-ld/v1/entities", type="Device").json():
            for signal in entity.keys() - {"id", "type"}:
                for one in entity[signal] if isinstance(entity[signal], list) else [entity[signal]]:
                    name = entity["id"].rpartition(":")[2], signal, one.get("datasetId", "")
                    quality = one.get("quality", {"value": "GOOD"})["value"]
                    shown[name] = (one["value"], unix_ms(one["observedAt"]), quality)
        return shown

    def buckets(self):
        names = ["count", "sum", "avg", "min", "max"]
        rows = self.api("GET", "/api/v1/twins/history", type="Device", bucket="1m", fn=",".join(names)).json()
        return {
            (
                row["entity"].rpartition(":")[2],
                row["attribute"],
                row["datasetId"] or "",
                unix_ms(row["time"]),
            ): [row[name] for name in names]
            for row in rows
        }


def unix_ms(text):
    return round(datetime.fromisoformat(text).astimezone(UTC).timestamp() * 1000)


def roughly(minutes):
    return {key: pytest.approx(figures, abs=1e-9) for key, figures in minutes.items()}


def test_twins_history_and_the_archive_agree_with_the_model(start_server):
    chance = random.Random(SEED)
    plant = Plant(start_server(STARTER), chance)
    plant.run(order=SERIES)  # so that plc1 is heard first
    events = [plant.kill, plant.restart, plant.flush, plant.misconfigure_and_redrive]
    for event in chance.sample(events, len(events)):
        plant.run()
        event()
        wait_until(lambda: plant.twins() == plant.model.current(), what=f"the twins after {event.__name__}")
    plant.run()
    plant.wait_for_letters(plant.undatable)

    minutes = plant.model.minutes()
    assert plant.twins() == plant.model.current()
    assert plant.buckets() == roughly({key: found[:-1] for key, found in minutes.items() if found[0]})

    plant.flush()
    plant.server.stop()
    columns = (
        "source, signalId, coalesce(datasetId, ''), epoch_ms(start), count, sum, avg, min, max, excluded"
    )
    assert {row[:4]: list(row[4:]) for row in whole_windows(plant.server, columns)} == roughly(minutes)
