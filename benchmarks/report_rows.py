"""Reports over long ranges of history, on values from the real recordings.

Publishing a year would take many minutes, so its chunks are written straight into the store, by the code with
which compaction cuts and encodes them. DAYS in the environment shortens both ranges, for a quick trial, and
STEP_S sets the seconds between the samples of the month.
"""

import atexit
import contextlib
import functools
import io
import json
import os
import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import apsw
import numpy as np
import pandas as pd
import peers
import pyarrow as arrow
import servers
from history_rows import SETTLE_S, recorded_columns
from measuring import Lost, Row

from headrace.storage.sqlite.history_tables import write_update
from headrace.twins.history.blocks import NO_SEGMENT, cut_into_chunks, encode_block
from headrace.twins.history.columns import Columns
from headrace.twins.history.store import EntityHistory, ShardState, Update
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.write.signals import signal_attribute

YEAR_DAYS = int(os.environ.get("DAYS", 365))
MONTH_DAYS = min(YEAR_DAYS, 30)
STEP_S = int(os.environ.get("STEP_S", 10))
SIGNALS = 20
DAY_S = 86_400
START = 1_672_531_200  # 2023 begins
PLANT, METER = "urn:ngsi-ld:Device:plant", "urn:ngsi-ld:Device:meter"

_STACK = contextlib.ExitStack()
atexit.register(_STACK.close)


@functools.cache
def recorded(signal):
    return np.array(recorded_columns()[signal % len(recorded_columns())], float)


def day_of(signal, day, step_s):
    """Its seconds and its values."""
    seconds = np.arange(day * DAY_S, (day + 1) * DAY_S, step_s)
    return START + seconds, recorded(signal).take(seconds // step_s + 997 * signal, mode="wrap")


def write_history(db):
    state, now = ShardState(), time.time_ns() // 1000
    for entity, signals, days, step_s in ((METER, 1, YEAR_DAYS, 1), (PLANT, SIGNALS, MONTH_DAYS, STEP_S)):
        record = EntityHistory(entity, [CORE.expand("Device")], now, now)
        for signal in range(signals):
            state.last_key += 1
            record.series.append((CORE.expand(f"s{signal}"), None, state.last_key))
        for day in range(days):
            update = Update(state, {("default", entity): record})
            for signal, (_, _, key) in enumerate(record.series):
                seconds, values = day_of(signal, day, step_s)
                times, zeros = seconds * 10**6, np.zeros(len(seconds), np.int64)
                stamps = times + np.random.default_rng(day).integers(0, 5000, len(times))
                shapes = [signal_attribute(f"s{signal}", "", "").shape(b"", "GOOD")]
                columns = Columns(
                    zeros + key, times, stamps, zeros, values, zeros.astype("u1"), zeros, shapes, None
                )
                for chunk in cut_into_chunks(columns):
                    state.last_block += 1
                    update.added.append(encode_block(state.last_block, NO_SEGMENT, chunk))
            write_update(db.executemany, update)


@contextlib.contextmanager
def serving_history(settings):
    with tempfile.TemporaryDirectory(prefix="headrace-benchmark-") as folder:
        (config := Path(folder, "headrace.yaml")).write_text(json.dumps(settings))
        with servers.headrace(config, folder):  # it makes the store
            pass
        db = apsw.Connection(str(Path(folder, "data", "headrace.db")))
        with db:
            write_history(db)
        db.close()
        with servers.headrace(config, folder) as server:
            yield server


@functools.cache
def history_url():
    server = _STACK.enter_context(serving_history({}))
    return f"http://127.0.0.1:{server.ports['http']}/api/v1/twins/history"


@functools.cache
def influx_url():
    [port] = servers.free_ports(1)
    _STACK.enter_context(peers.influxdb(port))
    url = f"http://127.0.0.1:{port}"
    urlopen(f"{url}/query", b"q=CREATE+DATABASE+plant").read()
    line = "r " + ",".join(f"s{signal}=%r" for signal in range(SIGNALS)) + " %d"
    for day in range(MONTH_DAYS):
        columns = [day_of(signal, day, STEP_S) for signal in range(SIGNALS)]
        rows = list(zip(*(values.tolist() for _, values in columns), columns[0][0].tolist(), strict=True))
        for first in range(0, len(rows), 5000):
            lines = "\n".join(line % row for row in rows[first : first + 5000])
            urlopen(f"{url}/write?db=plant&precision=s", lines.encode()).read()
    time.sleep(SETTLE_S)
    return url


def our_frame():
    asked = {"entity": PLANT, "from": START * 1000, "to": (START + MONTH_DAYS * DAY_S) * 1000}
    query = urlencode(asked | {"bucket": "1m", "layout": "wide", "format": "arrow"})
    with urlopen(f"{history_url()}?{query}") as answer:
        return arrow.ipc.open_stream(answer).read_pandas()


def influx_frame():
    """The signals are fields of one point, so it answers with a wide table too. CSV is its quickest form."""
    where = f"time >= {START}s AND time < {START + MONTH_DAYS * DAY_S}s"
    query = urlencode({"db": "plant", "q": f"SELECT mean(*) FROM r WHERE {where} GROUP BY time(1m)"})
    with urlopen(Request(f"{influx_url()}/query?{query}", headers={"Accept": "application/csv"})) as answer:
        frame = pd.read_csv(io.BytesIO(answer.read())).drop(columns=["name", "tags"])
    frame["time"] = pd.to_datetime(frame["time"], utc=True)
    return frame.rename(columns=lambda name: name.removeprefix("mean_"))


def into_pandas(read):
    def measure(seconds):
        read()  # which loads the store, and then warms it
        durations, ends_at = [], time.monotonic() + seconds
        while not durations or time.monotonic() < ends_at:
            began = time.perf_counter()
            frame = read()
            durations.append(time.perf_counter() - began)
        last_day = day_of(SIGNALS - 1, MONTH_DAYS - 1, STEP_S)[1].reshape(1440, -1).mean(axis=1)
        if frame.shape != (MONTH_DAYS * 1440, SIGNALS + 1):
            raise Lost(f"a frame of {frame.shape}")
        if not np.allclose(frame[f"s{SIGNALS - 1}"][-1440:], last_day):
            raise Lost("its means are wrong")
        return MONTH_DAYS * DAY_S // STEP_S * SIGNALS / statistics.median(durations)

    return measure


def year(rounds):
    """As the console charts it, and as a report of each local day."""
    span = {"entity": METER, "from": START * 1000 + 1234, "to": (START + YEAR_DAYS * DAY_S) * 1000}
    for title, asked in {
        "charted": {"points": 600, "fn": "avg,min,max,count"},
        "integrated for each Berlin day": {
            "bucket": "1d",
            "timezone": "Europe/Berlin",
            "fn": "integral,count",
        },
    }.items():
        url, times_ms = f"{history_url()}?{urlencode(span | asked)}", []
        for _ in range(5 * rounds):
            began = time.perf_counter()
            with urlopen(url) as answer:
                rows = json.load(answer)
            times_ms.append(1000 * (time.perf_counter() - began))
        if (count := sum(row["count"] for row in rows)) != YEAR_DAYS * DAY_S - 2:
            raise Lost(f"{count} samples")
        print(
            f"{YEAR_DAYS} days of one signal at 1 Hz are {title} in {statistics.median(times_ms):.0f} ms "
            f"({min(times_ms):.0f}–{max(times_ms):.0f}), as {len(rows)} rows (target 200 ms)"
        )


ROWS = {
    "history-month": Row(
        f"History: a month of 20 signals, each every {STEP_S} s, by the minute into pandas",
        {"Headrace": into_pandas(our_frame), "InfluxDB": into_pandas(influx_frame)},
        1,
    )
}
FIGURES = {"history-year": year}
