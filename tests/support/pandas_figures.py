"""Every function worked out in pandas, with none of Headrace's code, and the recordings to try them on."""

import functools

import numpy as np
import pandas as pd
import pytest

from tests.support.server import shared

ZONE = "Europe/Berlin"
NUMERIC = "avg,sum,min,max,count,first,last,stddev,median,p95,twavg,integral,increase,changes,coverage"
CLOCK_CHANGES = ("2023-03-26", "2023-10-29")
ROLLOVER = 65536
# A length, an offset, and how pandas spells the wall times at which such buckets begin.
CALENDARS = [
    ("1d", None, "D"),
    ("8h", "6h", "8h"),
    ("1h", None, "h"),
    ("1w", None, "W-MON"),
    ("1mo", None, "MS"),
]


@functools.cache
def recordings(change):
    """Frames of `time`, `value` and `good`, moved so that the clocks change within them.

    The machine's has repeated times of its own. The office's get an outage and failures, and its light adds
    up to a 16-bit counter that is reset once.
    """
    office = pd.read_csv(shared("data/telemetry/datatraining.txt")).reset_index(drop=True)[2000:6400]
    machine = pd.read_csv(shared("data/telemetry/machine_temperature_system_failure.csv"))[7000:11500]
    counts = office.Light.round().cumsum()
    counts = (counts - counts.where(counts.index == 5600).ffill().fillna(0)) % ROLLOVER

    def moved(times, values, middle):
        times = pd.to_datetime(times, utc=True) + (pd.Timestamp(change) - pd.Timestamp(middle))
        return pd.DataFrame({"time": times, "value": values, "good": (times.index % 311) > 4})

    signals = {"CO2": office.CO2, "Occupancy": office.Occupancy, "counter": counts}
    frames = {name: moved(office.date, values, "2015-02-07") for name, values in signals.items()}
    frames = {name: frame.drop(range(3000, 3200)) for name, frame in frames.items()}
    return frames | {"machine": moved(machine.timestamp, machine.value, "2014-01-04")}


def edges(times, frequency, offset=None, zone=ZONE):
    """Of the buckets from the first time's to the last one's."""
    first, last = times.min().floor("D") - pd.Timedelta("40D"), times.max().ceil("D") + pd.Timedelta("40D")
    if frequency == "h":
        every = pd.date_range(first, last, freq="h")
    else:
        walls = pd.date_range(first.tz_localize(None), last.tz_localize(None), freq=frequency)
        every = (walls + pd.Timedelta(offset or 0)).tz_localize(zone).tz_convert("UTC")
    return every[every.searchsorted(times.min(), "right") - 1 : every.searchsorted(times.max(), "right") + 1]


def expected(frame, bounds, max_gap=None, rollover=None):
    """A row for each bucket that has a good sample or a held value. `timeInState` is a dict of hours."""
    frame = frame.sort_values("time", kind="stable").reset_index(drop=True)
    frame["time"] = frame.time.dt.as_unit("us")
    bounds = bounds.as_unit("us")

    def bucket_of(times):
        return pd.cut(times, bounds, right=False, labels=False)

    good = frame[frame.good].copy()
    steps = good.value.diff()
    has_rolled = -steps > (rollover or np.inf) / 2
    good["increase"] = steps.mask(steps < 0, good.value).mask(has_rolled, steps + (rollover or 0))
    good["changes"] = steps.fillna(0) != 0
    grouped = good.groupby(bucket_of(good.time))
    found = grouped.value.agg(["mean", "sum", "min", "max", "count", "first", "last", "std", "median"])
    found = found.rename(columns={"mean": "avg", "std": "stddev"}).reindex(range(len(bounds) - 1))
    found["p95"] = grouped.value.quantile(0.95)
    found[["increase", "changes"]] = grouped[["increase", "changes"]].sum()

    frame["expiry"] = frame.time + pd.Timedelta(max_gap or "36500D")
    cuts = pd.concat([frame.time, frame.expiry, bounds.to_series()]).dt.as_unit("us")
    pieces = pd.DataFrame({"time": cuts.drop_duplicates().sort_values().reset_index(drop=True)})
    pieces["hours"] = pieces.time.diff().shift(-1) / pd.Timedelta("1h")
    pieces = pd.merge_asof(pieces, frame, on="time")
    pieces = pieces[pieces.good.eq(True) & (pieces.time < pieces.expiry)]
    pieces["bucket"] = bucket_of(pieces.time)
    held = pieces.groupby("bucket").hours.sum()
    found["integral"] = (pieces.value * pieces.hours).groupby(pieces.bucket).sum()
    found["twavg"] = found.integral / held
    found["coverage"] = (held / pd.Series((bounds[1:] - bounds[:-1]) / pd.Timedelta("1h"))).fillna(0)
    if frame.value.nunique() < 10:
        hours = pieces.groupby(["bucket", "value"]).hours.sum()
        found["timeInState"] = pd.Series({b: {f"{s:g}": h for s, h in hours[b].items()} for b in held.index})
    found = found[found["count"].notna() | (found.coverage > 0)]
    found = found.fillna({"count": 0, "increase": 0, "changes": 0})
    return found.set_axis([int(bounds[index].timestamp() * 1000) for index in found.index])


def assert_agrees(rows, wanted, names):
    """`rows` are dicts of figures, by their start in Unix milliseconds."""
    assert list(rows) == list(wanted.index)
    for name in names:
        for start, figure in wanted[name].items():
            is_missing = not isinstance(figure, dict) and pd.isna(figure)
            close = None if is_missing else pytest.approx(figure, rel=1e-9, abs=1e-9)
            assert rows[start][name] == close, (name, pd.Timestamp(start, unit="ms"))
