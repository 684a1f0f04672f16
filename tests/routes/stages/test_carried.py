"""Windows that follow a calendar, and functions that carry a value from one window into the next."""

import random
from datetime import datetime

import msgspec
import pandas as pd
import pytest

from headrace.routes.stages import timelines
from tests.support import pandas_figures as reference
from tests.support.pandas_figures import NUMERIC, ZONE, assert_agrees, edges, expected
from tests.support.routes import START_MS, RouteRig, Simulated, envelope, route, update

PAST_MS = START_MS // 86_400_000 * 86_400_000 - 10 * 86_400_000
ALL = [*NUMERIC.split(","), "timeInState"]


def stage(window, *fn, **settings):
    settings = {name: each for name, each in settings.items() if each is not None}
    return {"aggregate": {"window": window, "fn": fn, **settings}}


def at(seconds, value, quality="GOOD"):
    return update(value, at_ms=PAST_MS + seconds * 1000, quality=quality)


def batch(frame):
    samples = [
        {"value": value, "quality": "GOOD" if good else "BAD", "sourceTsMs": int(time.timestamp()) * 1000}
        for time, value, good in zip(frame.time, frame.value.tolist(), frame.good, strict=True)
    ]
    return envelope("SouthboundSignalUpdate", {"signal": {"id": "flow"}, "samples": samples})


def latest(bodies):
    """Of each window that has any figure, the last that was sent. Only those say that they replace one."""
    found = {}
    for body in bodies:
        start = body["window"]["startMs"]
        assert start not in found or body["samples"][0]["replaces"]
        found[start] = body["agg"]
    return {start: agg for start, agg in sorted(found.items()) if agg["count"] or agg["coverage"]}


def firsts(run):
    return [
        ((body["window"]["startMs"] - PAST_MS) // 1000, body["samples"][0]["value"]) for body in run.bodies()
    ]


@pytest.mark.parametrize("change", reference.CLOCK_CHANGES)
def test_every_function_agrees_with_pandas_over_a_clock_change(change):
    for index, (signal, frame) in enumerate(reference.recordings(change).items()):
        names = ALL if signal == "Occupancy" else ALL[:-1]
        rollover, message = reference.ROLLOVER if signal == "counter" else None, batch(frame)
        for turn, (window, offset, frequency) in enumerate(reference.CALENDARS):
            gap = "1h" if (index + turn) % 2 or window == "1mo" else None
            run = Simulated(
                stage(window, *names, timezone=ZONE, offset=offset, maxGap=gap, rollover=rollover)
            )
            run.send(message).flush()
            wanted = expected(frame, edges(frame.time, frequency, offset), gap, rollover)
            assert_agrees(latest(run.bodies()), wanted, names)


def test_a_steady_kilowatt_gives_24_25_and_24_kwh_through_kills():
    rig = RouteRig(route("r", stage("1d", "integral", timezone=ZONE)))
    start_ms = int(datetime.fromisoformat("2026-10-24T00:00+02:00").timestamp() * 1000)
    rig.restart(down_ms=start_ms - rig.clock.now_ms())
    results = []
    for hours in (0, 20, 53):  # it is silent throughout the 25th
        rig.restart(down_ms=hours * 3_600_000)
        rig.send("in/r", update(1, at_ms=rig.clock.now_ms()))
        results += rig.results()
    assert [(each["body"]["agg"]["integral"], each["body"]["window"]["coverage"]) for each in results] == [
        (24, 1),
        (25, 1),
        (24, 1),
    ]


@pytest.mark.parametrize(("seed", "lateness", "gap"), [(0, None, None), (1, "90s", "100s"), (2, None, "30s")])
def test_late_samples_and_kills_leave_every_window_right(monkeypatch, seed, lateness, gap):
    monkeypatch.setattr(timelines, "SAMPLES_MAX", 80)
    chance = random.Random(seed)
    seconds = pd.Series([chance.choice([1, 2, 5, 20]) if chance.random() < 0.96 else 400 for _ in range(400)])
    frame = pd.DataFrame({"time": pd.to_datetime(seconds.cumsum() + PAST_MS // 1000, unit="s", utc=True)})
    frame["value"] = [chance.choice([0, 1, 1, 5, 90]) for _ in seconds]
    frame["good"] = [chance.random() < 0.85 for _ in seconds]
    rig, bodies = RouteRig(route("r", stage("1m", *ALL, lateness=lateness, maxGap=gap, rollover=100))), []
    for index in sorted(frame.index, key=lambda index: index + chance.choice([0, 0, 0, 3, 12])):
        rig.send("in/r", batch(frame[index : index + 1]))
        if chance.random() < 0.1:
            bodies += [each["body"] for each in rig.results()]
            rig.restart()
    rig.processor.flush()
    bodies += [each["body"] for each in rig.results()]
    bounds = pd.date_range(
        frame.time.min().floor("min"), frame.time.max().floor("min") + pd.Timedelta("1min"), freq="min"
    )
    assert_agrees(latest(bodies), expected(frame, bounds, gap, 100), ALL)


def test_a_window_longer_than_its_timeline_is_right_and_refuses_only_what_is_behind_that(monkeypatch):
    monkeypatch.setattr(timelines, "SAMPLES_MAX", 64)
    run = Simulated(stage("1h", "timeInState", "changes", unit="1s", slide="30m"))
    run.send(*(at(second, "RUN" if second % 100 < 30 else "IDLE") for second in range(0, 3610, 10)))
    assert [body["agg"] for body in run.bodies()] == [
        {"timeInState": {"IDLE": 1260, "RUN": 540}, "changes": 35},
        {"timeInState": {"IDLE": 2520, "RUN": 1080}, "changes": 71},
    ]
    [refusal] = run.send(at(15, "FAULT")).take()
    assert "too late" in str(refusal)


def test_a_back_fill_of_a_long_outage_corrects_its_windows():
    run = Simulated(stage("1m", "twavg")).send(at(0, 1), at(3630, 1), at(3660, 1))
    assert firsts(run) == [(second, 1) for second in range(0, 3660, 60)]
    run.send(*(at(second, 3) for second in range(60, 3600, 20))).wait(2000)
    assert dict(firsts(run)) == dict.fromkeys(range(60, 3600, 60), 3) | {3600: 2}


def test_a_long_silence_is_sent_in_parts_and_a_wrong_clock_sends_none():
    run = Simulated(stage("1s", "twavg", idle="1h")).send(
        update(9, at_ms=5000), at(0, 1), update(7, at_ms=2 * START_MS)
    )
    assert len(run.take()) == 1
    at_once = firsts(run.send(at(1000, 2)))
    run.wait(5000)
    assert len(at_once) < 1000
    assert sorted(at_once + firsts(run))[:-1] == [(second, 1) for second in range(1000)]


def test_a_window_that_was_sent_early_is_completed_by_the_next_sample():
    run = Simulated(stage("1m", "integral", unit="1s")).send(update(2))
    run.wait(15_000)
    run.flush()
    run.wait(50_000)
    run.send(update(2, at_ms=START_MS + 65_000)).wait(2000)
    assert [body["agg"]["integral"] for body in run.bodies()][-1] == 120


def test_windows_by_arrival_carry_too():
    run = Simulated(stage("1m", "twavg", time="arrival")).send({"level": 4, "note": "ok"})
    run.wait(150_000)
    run.send({"level": 8, "note": "ok"}).wait(31_000)
    assert [(body["signal"]["id"], body["agg"]["twavg"]) for body in run.bodies()] == [
        ("level", each) for each in (4, 4, 6)
    ]


def test_a_function_that_a_reload_adds_begins_with_the_next_window():
    rig = RouteRig(route("r", stage("1m", "sum")))
    rig.send("in/r", at(0, 1))
    rig.turn()
    rig.reload(route("r", stage("1m", "sum", "twavg")))
    rig.send("in/r", at(30, 2), at(90, 4), at(120, 0))
    assert [each["body"]["agg"] for each in rig.results()] == [
        {"sum": 3, "twavg": None},
        {"sum": 4, "twavg": 3},
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (stage("1d", "avg", timezone="Berlin"), "'Berlin' is not an IANA zone"),
        (stage(10, "twavg"), "need a window of time"),
        (stage("1mo", "avg", slide="1d"), "whole number of `slide`"),
        (stage("1d", "avg", maxGap="5m"), "`maxGap` applies only"),
        (stage("0d", "avg", timezone=ZONE), "above zero"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(msgspec.ValidationError, match=words):
        Simulated(settings)
