import csv
import statistics
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.routes import LARGE_INTEGER, START_MS, Simulated, update
from tests.support.server import shared

PAST_MS = START_MS - 86_400_000


def aggregate(window, *fn, **settings):
    return Simulated({"aggregate": {"window": window, "fn": fn or ["sum"], **settings}})


def windows(run, origin_ms=START_MS):
    """Each as its start in seconds and its first reducer, and then "late" if it is."""
    return [
        ((body["window"]["startMs"] - origin_ms) / 1000, body["samples"][0]["value"])
        + (("late",) if body["window"].get("late") else ())
        for body in run.bodies()
    ]


def at(seconds, value, **who):
    return update(value, at_ms=PAST_MS + round(seconds * 1000), **who)


def reduced(values, *fn):
    run = aggregate("1s", *fn).send(*map(update, values))
    run.flush()
    return run.bodies()[0]["agg"]


def test_reducers_skip_what_is_not_numeric():
    results = reduced(
        [None, "10", [20, [30]], True, "x"], "avg", "sum", "min", "max", "count", "first", "last"
    )
    assert results == {"avg": 15.25, "sum": 61, "min": 1, "max": 30, "count": 5, "first": "10", "last": "x"}
    assert [type(results[name]) for name in ("avg", "sum", "min", "count")] == [float, float, float, int]
    assert set(reduced(["x"], "avg", "sum", "min", "max", "stddev", "p50").values()) == {None}


def test_large_integer_stays_exact_in_every_reducer():
    names = ["avg", "sum", "min", "max", "first", "last", "median", "p99"]
    assert reduced([LARGE_INTEGER], *names) == dict.fromkeys(names, LARGE_INTEGER)
    assert reduced([LARGE_INTEGER + n for n in (0, 2, 4)], "avg", "sum", "stddev", "median", "p25") == {
        "avg": LARGE_INTEGER + 2,
        "sum": 3 * LARGE_INTEGER + 6,
        "stddev": 2,
        "median": LARGE_INTEGER + 2,
        "p25": LARGE_INTEGER + 1,
    }


def test_overflow_is_null_and_spoils_no_other_reducer():
    results = reduced([1e308, 1e308, -1e308, 10**400], "sum", "stddev", "max", "count", "p25")
    assert results == {"sum": None, "stddev": None, "max": 1e308, "count": 4, "p25": 0}


@given(st.lists(st.floats(-1e6, 1e6) | st.integers(-1000, 1000), min_size=2, max_size=30))
def test_statistics_agree_with_the_standard_library(values):
    expected = {
        "avg": statistics.fmean(values),
        "stddev": statistics.stdev(values),
        "median": statistics.median(values),
        "p95": statistics.quantiles(values, n=100, method="inclusive")[94],
        "p100": max(values),
    }
    assert reduced(values, *expected) == pytest.approx(expected, rel=1e-9, abs=1e-7)


def test_arrival_window_holds_its_start_and_not_its_end():
    run = aggregate("10s").send(1)
    run.wait(9999)
    run.send(2).wait(1)
    run.send(4).wait(9999)
    assert windows(run) == [(0, 3)]
    run.wait(60_000)
    assert windows(run) == [(10, 4)]


def test_sliding_arrival_windows():
    run = aggregate("3s", slide="1s").send(1)
    run.wait(2000)
    run.send(2).wait(5000)
    assert windows(run) == [(-2, 1), (-1, 1), (0, 3), (1, 2), (2, 2)]


def test_count_window_is_unsplit_ignores_time_and_is_bounded_by_its_close():
    run = aggregate("3", "count").send(update(1, 2))
    run.wait(5000)
    run.flush()
    [body] = run.send(update(3, 4), update(5)).bodies()
    assert body["window"] == {"startMs": START_MS + 5000, "endMs": START_MS + 5000, "count": 4}


def test_sliding_count_windows_give_a_moving_sum():
    assert [total for _, total in windows(aggregate(3, slide=1).send(1, 2, 3, 4, 5))] == [6, 9, 12]


def test_a_message_with_no_values_still_opens_an_arrival_window():
    run = aggregate("1s", "count", time="arrival").send(update())
    run.wait(1000)
    assert windows(run) == [(0, 0)]


def test_a_full_stage_refuses_a_new_key_unless_it_may_evict():
    stage = {"aggregate": {"window": "1h", "fn": ["count"], "by": "body"}}
    run = Simulated(stage, maxKeys=2, onMaxKeys="evict").send(*"abc")
    assert [body["signal"] for body in run.bodies()] == [{"id": "a"}]
    run = Simulated(stage, maxKeys=2).send(*"abca")
    assert ["raise `maxKeys`" in letter["reason"] for letter in run.take()] == [True]
    run.wait(3_600_000)
    run.send("c").flush()  # a key whose windows have closed makes room
    assert [(body["signal"]["id"], body["agg"]["count"]) for body in run.bodies()] == [
        ("a", 2),
        ("b", 1),
        ("c", 1),
    ]


def test_a_device_whose_clock_has_stopped_still_gets_windows():
    run = aggregate("10s", "count")
    for _ in range(25):
        run.send(at(0, 1)).wait(1000)
    assert [count for _, count, *_ in windows(run)][:1] in ([10], [11])


@given(
    st.lists(st.tuples(st.integers(0, 600), st.sampled_from([0, 0, 2000, 30_000])), max_size=80),
    st.sampled_from([10, 5]),
)
def test_a_twin_ends_with_one_whole_instance_for_each_span(samples, slide):
    stage = {"window": "10s", "slide": f"{slide}s", "fn": ["sum"], "keepClosed": 3}
    run, expected, shown = Simulated({"aggregate": stage}, target="twin"), Counter(), {}
    for second, pause_ms in samples:
        before = len(run.outputs)
        run.send(update(second + 1, at_ms=1000 * second))
        if not any(output["target"] == "deadLetter" for output in run.outputs[before:]):
            expected.update({end: second + 1 for end in range(0, 611, slide) if end - 10 <= second < end})
        run.wait(pause_ms)
    run.flush()
    for output in run.take():
        if output["target"] == "twin":
            flow = output["entity"]["flow"]
            shown[datetime.fromisoformat(flow["observedAt"]).timestamp()] = flow["value"]
    assert shown == expected


def test_each_key_has_its_own_watermark():
    run = aggregate("10s", time="event").send(at(1000, 1, device="fast"), at(0, 2), at(9.999, 4), at(10, 8))
    assert windows(run, PAST_MS) == [(0, 6)]


def test_lateness_keeps_a_window_open_and_later_samples_are_marked():
    run = aggregate("10s", time="event", lateness="5s").send(at(1, 1), at(14, 2), at(2, 4))
    assert run.outputs == []
    run.send(at(15, 8), at(3, 16), at(16, 32), at(4, 64), at(25, 0))
    assert windows(run, PAST_MS) == [(0, 5), (0, 80, "late"), (10, 42)]


def test_silence_closes_event_windows_and_what_follows_is_late():
    run = aggregate("10s", time="event").send(at(1, 1))
    run.wait(9000)
    run.send(at(2, 2)).wait(9000)
    assert run.outputs == []
    run.wait(2000)
    run.send(at(3, 4), at(10, 8)).wait(11_000)
    assert windows(run, PAST_MS) == [(0, 3), (0, 4, "late"), (10, 8)]


def test_one_sample_from_the_far_future_does_not_make_the_rest_late():
    run = aggregate("10s", time="event").send(at(0, 1), at(10**9, 2), at(5, 4), at(10, 8))
    run.flush()
    assert windows(run, PAST_MS) == [(0, 5), (10**9, 2), (10, 8)]


def test_a_backfill_gives_whole_late_windows_without_piling_up():
    run = aggregate("10s", "count", time="event").send(
        at(5000, 0), *(at(second, 0) for second in range(1000))
    )
    assert len(run.outputs) > 80
    run.flush()
    assert windows(run, PAST_MS) == [(start, 10, "late") for start in range(0, 1000, 10)] + [(5000, 1)]


def test_first_and_last_go_by_event_time():
    run = aggregate("10s", "first", "last", time="event").send(at(5, "b"), at(9, "c"), at(9, "d"), at(1, "a"))
    run.flush()
    assert run.bodies()[0]["agg"] == {"first": "a", "last": "d"}


def test_event_time_from_a_key_path():
    run = aggregate("10s", time="event", value="rows[].v", timestamp="rows[].t")
    run.send({"rows": [{"t": PAST_MS, "v": 1}, {"t": PAST_MS // 1000 + 10, "v": 2}]})
    assert windows(run, PAST_MS) == [(0, 1)]
    run.send({"rows": [{"v": 1}]}, {"rows": [{"t": PAST_MS, "v": 1}, {"t": "noon", "v": 1}]})
    assert ["no rows[].t" in run.outputs[0]["reason"], "not a time" in run.take()[1]["reason"]] == [
        True,
        True,
    ]
    run.flush()
    assert windows(run, PAST_MS) == [(10, 2)]


def test_windows_of_windows_keep_their_last_part():
    stage = {"fn": ["sum"], "time": "event"}
    run = Simulated({"aggregate": {"window": "1s", **stage}}, {"aggregate": {"window": "10s", **stage}})
    run.send(*(at(second, 1) for second in range(20))).flush()
    assert windows(run, PAST_MS) == [(0, 10), (10, 10)]


@given(
    st.lists(st.tuples(st.integers(0, 400), st.sampled_from([0, 0, 0, 3000, 30_000])), max_size=60),
    st.sampled_from([(10, 10), (10, 5), (7, 3)]),
    st.sampled_from(["0s", "15s"]),
)
def test_every_sample_counts_once_in_each_span_and_no_span_is_on_time_twice(samples, span, lateness):
    size, slide = span
    run = aggregate(f"{size}s", slide=f"{slide}s", time="event", lateness=lateness)
    expected = Counter()
    for index, (second, pause_ms) in enumerate(samples):
        run.send(update(2**index, at_ms=1000 * second)).wait(pause_ms)
        expected.update(
            {start: 2**index for start in range(-30, 401, slide) if start <= second < start + size}
        )
    run.flush()
    closed, totals = windows(run, 0), Counter()
    for start, total, *_ in closed:
        totals[start] += int(total)
    on_time = [window[0] for window in closed if len(window) == 2]
    assert totals == expected
    assert on_time == sorted(set(on_time))


@pytest.mark.parametrize(("size_s", "late_count"), [(60, 11), (3600, 0)])
def test_recording_with_repeated_timestamps_matches_a_separate_calculation(size_s, late_count):
    with shared("data/telemetry/machine_temperature_system_failure.csv").open() as file:
        rows = list(csv.reader(file))[9000:11_000]
    run, expected = aggregate(f"{size_s}s", time="event"), defaultdict(float)
    for text, value in rows:
        second = int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())
        expected[second - second % size_s] += float(value)
        run.send(update(float(value), at_ms=second * 1000))
    run.flush()
    closed, totals = windows(run, 0), defaultdict(float)
    for start, total, *_ in closed:
        totals[start] += total
    assert totals == pytest.approx(expected)
    assert len(closed) == len(expected) + late_count
    assert sum("late" in window for window in closed) == late_count
