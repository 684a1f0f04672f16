"""Searches of twins whose values come from a real recording, beside PostgreSQL on the same documents.

TWINS in the environment sets their number, for a quick trial.
"""

import atexit
import contextlib
import csv
import functools
import http.client
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import servers
import twin_rows
from measuring import Lost, Row

TWINS = int(os.environ.get("TWINS", 100_000))
RECORDING = servers.HERE.parents[1] / "shared" / "data" / "telemetry" / "datatraining.txt"
SIGNALS = ("temperature", "humidity", "light", "co2")
UPDATES_PER_BATCH, BATCHES_PER_SECOND = 100, 10

_STACK = contextlib.ExitStack()
atexit.register(_STACK.close)


@functools.cache
def samples():
    """An office's readings, a minute apart."""
    with RECORDING.open() as file:
        return [dict(zip(SIGNALS, map(float, row[2:6]), strict=True)) for row in list(csv.reader(file))[1:]]


def any_of(signal):
    return random.choice(samples())[signal]


def readings(sample):
    return {name: {"type": "Property", "value": value} for name, value in sample.items()}


def room(number):
    """The recording has no names or places, so those are made up."""
    chance = random.Random(number)
    name = f"{chance.choice(['North', 'South', 'East', 'West'])} wing, room {number}"
    place = {"type": "Point", "coordinates": [chance.uniform(6, 10), chance.uniform(46, 48)]}
    return {
        "id": f"urn:ngsi-ld:Room:{number}",
        "type": "Room",
        "name": {"type": "Property", "value": name},
        "location": {"type": "GeoProperty", "value": place},
        "nextTo": {"type": "Relationship", "object": f"urn:ngsi-ld:Room:{number ^ 1}"},
        **readings(chance.choice(samples())),
    }


def update_batch(number, size):
    chance = random.Random(-1 - number)
    chosen = chance.sample(range(size), UPDATES_PER_BATCH)
    return [
        {"id": f"urn:ngsi-ld:Room:{each}", "type": "Room", **readings(chance.choice(samples()))}
        for each in chosen
    ]


class Client:
    def __init__(self, server):
        self._connection = http.client.HTTPConnection("127.0.0.1", server.ports["http"])

    def request(self, path, document=None):
        """The answer, and its count."""
        method, body = ("GET", None) if document is None else ("POST", json.dumps(document))
        self._connection.request(method, f"/ngsi-ld/v1/{path}", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        answer = response.read()
        if response.status not in (200, 201, 204, 206):
            raise Lost(f"{path}: {response.status} {answer[:300]}")
        return json.loads(answer or "null"), int(response.headers.get("NGSILD-Results-Count", 0))

    def search(self, **params):
        return self.request("entities?" + urlencode({"type": "Room"} | params))

    def count(self, **params):
        return self.search(count="true", limit=0, **params)[1]


class Headrace:
    def __init__(self, size):
        self.size, self.batches = size, 0
        self.server = _STACK.enter_context(servers.headrace())
        client = self.connect()
        for first in range(0, size, 1000):
            client.request(
                "entityOperations/create", [room(n) for n in range(first, min(first + 1000, size))]
            )

    def connect(self):
        return Client(self.server)

    def update(self, client):
        client.request("entityOperations/update", update_batch(self.batches, self.size))
        self.batches += 1


class Postgres:
    """On its defaults, with the table in its buffers, and a GiST index for distances."""

    def __init__(self, size):
        from headrace.cli.local_cluster.postgres import LocalPostgres

        self.size, self.batches = size, 0
        folder = Path(_STACK.enter_context(tempfile.TemporaryDirectory(prefix="headrace-postgres-")))
        self._server = LocalPostgres(folder, settings={"shared_buffers": "1GB"})
        self._server.start()
        _STACK.callback(self._server.kill)
        with self.connect() as db:
            db.execute("CREATE EXTENSION postgis")
            db.execute("CREATE TABLE rooms (id text PRIMARY KEY, doc jsonb, place geography)")
            with db.cursor().copy("COPY rooms FROM STDIN") as copy:
                for each in map(room, range(size)):
                    east, north = each["location"]["value"]["coordinates"]
                    copy.write_row((each["id"], json.dumps(each), f"POINT({east} {north})"))
            db.execute("CREATE INDEX ON rooms USING gist (place)")
            db.execute("VACUUM ANALYZE rooms")

    def connect(self):
        import psycopg

        return psycopg.connect(self._server.url(), autocommit=True)

    def update(self, db):
        db.execute(
            "UPDATE rooms SET doc = doc || new FROM jsonb_array_elements(%s::jsonb) AS new"
            " WHERE id = new->>'id'",
            [json.dumps(update_batch(self.batches, self.size))],
        )
        self.batches += 1


@functools.cache
def headrace(size=TWINS, purpose="searched"):
    return Headrace(size)


@functools.cache
def postgres():
    return Postgres(TWINS)


@contextlib.contextmanager
def repeating(work, period_s):
    stop = threading.Event()

    def repeat():
        due = time.monotonic()
        while not stop.wait(max(due - time.monotonic(), 0)):
            work()
            due += period_s

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        task.result()


def updating(store):
    return repeating(functools.partial(store.update, store.connect()), 1 / BATCHES_PER_SECOND)


def _sql_count(condition):
    return lambda db, *values: db.execute(f"SELECT count(*) FROM rooms WHERE {condition}", values).fetchone()[
        0
    ]


def _sql_top(db, signal):
    rows = db.execute(f"SELECT doc FROM rooms ORDER BY (doc->'{signal}'->'value')::float8 DESC LIMIT 20")
    return [doc[signal]["value"] for (doc,) in rows]


# Each is a title, what makes its random arguments, and how Headrace and PostgreSQL answer it.
SEARCHES = {
    "top": (
        "top 20",
        lambda: [random.choice(SIGNALS)],
        lambda api, signal: [each[signal]["value"] for each in api.search(orderBy=f"{signal};desc")[0]],
        _sql_top,
    ),
    "range": (
        "count by range",
        lambda: sorted([any_of("co2"), any_of("co2")]),
        lambda api, low, high: api.count(q=f"co2=={low}..{high}"),
        _sql_count("(doc->'co2'->'value')::float8 BETWEEN %s AND %s"),
    ),
    "unequal": (
        "count by `!=`",
        lambda: [any_of("light")],
        lambda api, value: api.count(q=f"light!={value}"),
        _sql_count("(doc->'light'->'value')::float8 <> %s"),
    ),
    "distance": (
        "count within 50 km",
        lambda: [random.uniform(7, 9), random.uniform(46.5, 47.5)],
        lambda api, *at: api.count(georel="near;maxDistance==50000", geometry="Point", coordinates=list(at)),
        _sql_count("ST_DWithin(place, ST_Point(%s, %s)::geography, 50000)"),
    ),
    "pattern": (
        "count by a name pattern",
        lambda: [f"{random.choice(['North', 'West'])}.*{random.randrange(10, 100)}"],
        lambda api, pattern: api.count(q=f'name~="{pattern}"'),
        _sql_count("doc->'name'->>'value' ~ %s"),
    ),
}


def milliseconds(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def medians_ms(store, ask, arguments, seconds):
    client, times = store.connect(), []
    with updating(store):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            times.append(milliseconds(functools.partial(ask, client, *arguments())))
    return statistics.median(times)


def spread_ms(times):
    return f"{statistics.median(times):,.1f} ms ({min(times):,.1f}–{max(times):,.1f})"


class SearchRow:
    """One client asks, with new arguments each time, while another updates 1,000 twins a second."""

    target = 3

    def __init__(self, title, arguments, ours, theirs):
        self.title = f"{TWINS:,} twins under updates: {title}"
        self._arguments, self._ours, self._theirs = arguments, ours, theirs

    def run(self, rounds, seconds):
        sides = [(headrace(), self._ours), (postgres(), self._theirs)]
        self._check(sides)  # which also loads the columns
        times = [[medians_ms(*side, self._arguments, seconds) for side in sides] for _ in range(rounds)]
        self._check(sides)
        ours, theirs = zip(*times, strict=True)
        ratio = statistics.median(theirs) / statistics.median(ours)
        verdict = f"{self.target}×, {'met' if ratio >= self.target else 'missed'}"
        print(
            f"| {self.title} | {spread_ms(ours)} | PostgreSQL {spread_ms(theirs)} "
            f"| {ratio:.2f}× | {verdict} |",
            flush=True,
        )

    def _check(self, sides):
        """After the same updates, both give the same answers."""
        batches, clients = max(store.batches for store, _ in sides), [store.connect() for store, _ in sides]
        for (store, _), client in zip(sides, clients, strict=True):
            while store.batches < batches:
                store.update(client)
        for arguments in (self._arguments() for _ in range(12)):
            ours, theirs = (ask(client, *arguments) for (_, ask), client in zip(sides, clients, strict=True))
            if ours != theirs:
                raise Lost(f"{self.title}, with {arguments}: Headrace says {ours}, and PostgreSQL {theirs}")


@functools.cache
def _co2_values():
    """For wrk, a line each."""
    path = Path(_STACK.enter_context(tempfile.TemporaryDirectory()), "co2")
    path.write_text("".join(f"{sample['co2']}\n" for sample in samples()))
    return path


def requests_per_second(server, kind, seconds):
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "-s", servers.HERE / "rooms.lua"]
    command += [f"http://127.0.0.1:{server.ports['http']}", "--", kind, str(TWINS), _co2_values()]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if failures := re.search("Non-2xx.*|Socket errors.*", report):
        raise Lost(failures[0])
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


def above(seconds):
    client, limit = headrace().connect(), statistics.median(sample["co2"] for sample in samples())
    client.count(q="co2>0")
    if [each["co2"]["value"] > limit for each in client.search(q=f"co2>{limit}")[0]] != [True] * 20:
        raise Lost("a query did not find 20 matches")
    return requests_per_second(headrace().server, "above", seconds)


def refresh_dashboard(client):
    client.search(orderBy="co2;desc")
    client.search(q=f"co2>{any_of('co2')}", count="true")
    client.count(q="co2==400..600")
    client.count(q="light!=0")
    client.request("types?details=true")


def updates_under_polling(seconds):
    client = headrace().connect()
    refresh_dashboard(client)
    with repeating(lambda: refresh_dashboard(client), 0.5):
        return requests_per_second(headrace().server, "update", seconds)


class PollingRow(Row):
    def run(self, rounds, seconds):
        super().run(rounds, seconds)
        headrace.cache_clear()  # PostgreSQL has not had these updates
        postgres.cache_clear()


def beside_heavy(size):
    def measure(rounds):
        store = headrace(size)
        since = "timeproperty=createdAt&timerel=after&timeAt=2000-01-01T00:00:00Z"
        heavy = [
            lambda api: api.search(orderBy="name", offset=size // 2),
            lambda api: api.count(q="light>500;nextTo{co2}>600", join="flat"),
            lambda api: api.request(f"temporal/entities?type=Room&q=co2<0&idPattern=0$&{since}"),
        ]
        small = [
            lambda api: api.search(q=f"co2>{any_of('co2')}"),
            lambda api: api.request(f"temporal/entities/urn:ngsi-ld:Room:{random.randrange(size)}?{since}"),
        ]
        client, refused = store.connect(), []

        def try_heavy(ask, api):
            try:
                ask(api)
            except Lost as loss:
                if "ran past its limit" not in str(loss):
                    raise
                refused.append(heavy.index(ask) + 1)

        first_s = milliseconds(lambda: client.count(q="co2>0")) / 1000
        alone = [
            min(milliseconds(functools.partial(try_heavy, ask, client)) for _ in range(2)) for ask in heavy
        ]
        times = [[] for _ in small]
        with contextlib.ExitStack() as stack:
            for ask in heavy:
                stack.enter_context(repeating(functools.partial(try_heavy, ask, store.connect()), 0))
            for _, (ask, taken) in itertools.product(range(100 * rounds), zip(small, times, strict=True)):
                time.sleep(0.005)
                taken.append(milliseconds(functools.partial(ask, client)))
        of_twins, of_history = (
            f"median {statistics.median(taken):.1f} ms, "
            f"99th percentile {statistics.quantiles(taken, n=100)[98]:.1f} ms"
            for taken in times
        )
        print(
            f"Among {size:,} twins, beside three queries that take "
            f"{', '.join(f'{ms:,.0f}' for ms in alone)} ms alone: "
            f"a small query has {of_twins}; one twin's history, {of_history}. "
            f"A first count took {first_s:.1f} s. Peak memory {store.server.memory_mib('VmHWM'):.0f} MiB. "
            f"Heavy queries that were refused at their time limit, by number: {refused or 'none'}"
        )

    return measure


def memory(_rounds):
    store = Headrace(TWINS)
    client, peaks = store.connect(), [f"{store.server.memory_mib('VmHWM'):.0f} MiB once created"]
    with updating(store):
        for title, arguments, ask, _ in SEARCHES.values():
            first_s = milliseconds(functools.partial(ask, client, *arguments())) / 1000
            peaks.append(
                f"{store.server.memory_mib('VmHWM'):.0f} MiB after a first {title} ({first_s:.1f} s)"
            )
    print(f"Peak memory with {TWINS:,} twins: {'; '.join(peaks)}")


ROWS = {f"search-{name}": SearchRow(*search) for name, search in SEARCHES.items()}
ROWS["search-above"] = Row(
    f"Twin `q=a>N` for 20 of {TWINS:,} entities",
    {"Headrace": above, "uvicorn": lambda seconds: requests_per_second(twin_rows.peer(), "above", seconds)},
    0.1,
)
ROWS["search-polling"] = PollingRow(
    f"Twin update, {TWINS:,} entities, while a dashboard polls twice a second",
    {
        "Headrace": updates_under_polling,
        "never queried:": lambda seconds: requests_per_second(
            headrace(purpose="plain").server, "update", seconds
        ),
    },
    0.67,
)
FIGURES = {
    "search-memory": memory,
    "search-beside-heavy": beside_heavy(TWINS),
    "search-beside-heavy-10x": beside_heavy(10 * TWINS),
}
