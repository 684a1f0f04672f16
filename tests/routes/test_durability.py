"""Routes on the real broker and store, through crashes, backlogs and changes of config."""

import random
from collections import Counter

import pytest

from headrace.broker.queues.options import HOLD, QueueOptions
from headrace.core.settings import ConfigError
from headrace.core.trace import Trace
from tests.support.routes import LARGE_INTEGER, RouteRig, route, update

HOURLY = {"aggregate": {"window": "1h", "fn": ["sum", "median", "stddev", "last"]}}
BY_THREE = {"aggregate": {"window": 3, "fn": ["sum"]}}


def sums(rig):
    return [result.get("body", result)["agg"]["sum"] for result in rig.results()]


def stats(rig, route_id="r"):
    return rig.processor.stats(route_id)[0]


def journal_bytes(rig):
    return rig.store.read("SELECT total(length(batch)) FROM route_state")[0][0]


@pytest.mark.parametrize("seed", range(8))
def test_each_acknowledged_message_counts_once_through_crashes(seed):
    chance = random.Random(seed)
    windows = {"window": "5s", "fn": ["sum", "p50"], "time": chance.choice(["event", "arrival"])}
    rig = RouteRig(route("r", {"dedupe": {}}, {"aggregate": windows}, keyIdle="1h"), commit_ms=3)
    unacknowledged, expected = {}, Counter()

    def send(number, message):
        unacknowledged[number] = message
        rig.send("in/r", message)
        rig.gate.hold(lambda: unacknowledged.pop(number, None))

    for number in range(300):
        signal = f"s{chance.randrange(4)}"
        expected[signal] += 2**number
        send(number, update(2**number, signal=signal, at_ms=number * 300 + chance.randrange(4000)))
        action = chance.random()
        if action < 0.08:
            rig.restart(down_ms=chance.randrange(500))
            for pair in list(unacknowledged.items()):
                send(*pair)
        elif action < 0.16:
            chance.choice([rig.processor.pause, rig.processor.resume])()
        elif action < 0.7:
            rig.turn(chance.choice([0, 1, 4, 900]))
    rig.processor.resume()
    rig.turn(60_000)
    totals = Counter()
    for result in rig.results():
        totals[result["body"]["signal"]["id"]] += int(result["body"]["agg"]["sum"])
    assert totals == expected


def test_a_message_that_the_route_keeps_up_with_is_never_queued():
    rig = RouteRig(route("r"))
    rig.send("in/r", 1, 2)
    assert rig.results() == [1, 2]
    assert rig.ns.sources["$route/r"].published == 0


def test_every_reducer_and_sampler_carries_on_after_a_crash():
    rig = RouteRig(route("r", {"sample": {"everyN": 2}}, HOURLY))
    for offset in range(5):
        rig.send("in/r", LARGE_INTEGER + offset)
        rig.turn()
        if offset != 2:
            rig.restart()
    rig.processor.flush()
    [result] = rig.results()
    middle = LARGE_INTEGER + 2
    assert result["agg"] == {"sum": 3 * middle, "median": middle, "stddev": 2, "last": middle + 2}


def test_journal_stays_bounded_and_is_whole_at_any_moment_of_its_compaction():
    rig = RouteRig(route("r", {"aggregate": {"window": "1h", "fn": ["count", "max"], "by": "body"}}))
    keys, sizes = range(2500), []
    for _ in range(34):
        for start in range(0, len(keys), 500):
            rig.send("in/r", *keys[start : start + 500])
            rig.turn()
            sizes.append(journal_bytes(rig))
            if len(sizes) == 122:  # just after the first compaction began
                rig.restart()
    rig.restart()
    rig.processor.flush()
    assert sizes[-1] < max(sizes) / 2
    assert sorted(tuple(result["agg"].values()) for result in rig.results()) == [(34, key) for key in keys]


@pytest.mark.parametrize("crash_after_slices", [None, 1, 9])
def test_old_state_goes_in_small_slices_and_a_crash_between_them_loses_nothing(crash_after_slices):
    rig = RouteRig(route("r", {"aggregate": {"window": "1h", "fn": ["count", "median"], "by": "body"}}))
    keys, rounds, batches, dropped = range(200), 140, 0, []
    for _ in range(rounds):
        rig.send("in/r", *keys)
        rig.turn()
        before, [(batches,)] = batches, rig.store.read("SELECT count(*) FROM route_state")
        if batches <= before:
            dropped.append(before + 1 - batches)
            if len(dropped) == crash_after_slices:
                rig.restart()
    assert max(dropped) < 10 and len(dropped) >= (crash_after_slices or 20)
    rig.restart()
    rig.processor.flush()
    assert sorted(tuple(result["agg"].values()) for result in rig.results()) == [(rounds, n) for n in keys]


def test_percentiles_journal_only_new_values():
    rig = RouteRig(route("r", HOURLY))
    for value in range(1000):
        rig.send("in/r", value)
        rig.turn()
    assert journal_bytes(rig) < 1000 * 300


def test_downtime_is_not_silence():
    rig = RouteRig(route("r", {"aggregate": {"window": "10s", "time": "event", "fn": ["sum"]}}))
    rig.send("in/r", update(1, at_ms=0))
    rig.turn()
    rig.restart(down_ms=3_600_000)
    rig.turn(5000)
    rig.send("in/r", update(2, at_ms=1))
    rig.turn(12_000)
    assert sums(rig) == [3]


def test_held_messages_keep_their_arrival_windows_through_a_crash():
    rig = RouteRig(route("r", {"aggregate": {"window": "10s", "fn": ["sum"]}}))
    rig.send("in/r", 1)
    rig.turn()
    rig.processor.pause()
    for value in (2, 4):
        rig.send("in/r", value)
        rig.turn(30_000)
    rig.restart()
    rig.turn(30_000)
    assert (stats(rig)["paused"], stats(rig)["queueDepth"], sums(rig)) == (True, 2, [])
    rig.processor.resume()
    rig.turn(1000)
    assert sums(rig) == [3, 4]


@pytest.mark.parametrize(("flush_on_stop", "expected"), [(True, [1, 2]), (False, [3])])
def test_clean_stop(flush_on_stop, expected):
    rig = RouteRig(route("r", HOURLY), settings={"flushOnStop": flush_on_stop})
    rig.send("in/r", 1)
    rig.restart(cleanly=True)
    rig.send("in/r", 2)
    rig.processor.flush()
    assert sums(rig) == expected


@pytest.mark.parametrize("change", [RouteRig.reload, RouteRig.restart])
class TestChangedConfig:
    def test_unchanged_stage_keeps_its_state(self, change):
        rig = RouteRig(route("r", BY_THREE))
        rig.send("in/r", 1, 2)
        rig.turn()
        change(rig, route("r", {"filter": {"field": "body", "op": "gt", "value": 0}}, BY_THREE), route("new"))
        rig.send("in/r", -1, 4)
        assert sums(rig) == [7]

    def test_changed_stage_first_sends_what_it_holds(self, change):
        rig = RouteRig(route("r", BY_THREE))
        rig.send("in/r", 1, 2)
        rig.turn()
        change(rig, route("r", HOURLY))
        assert sums(rig) == [3]
        change(rig, route("r", BY_THREE))
        rig.send("in/r", 4, 4, 4)
        assert sums(rig) == [12]

    def test_edited_aggregate_goes_on_with_its_open_windows(self, change):
        rig = RouteRig(route("r", {"aggregate": {"window": "1000d", "fn": ["sum"]}}))
        rig.send("in/r", 10, 10, 10)
        rig.turn()
        names = ["avg", "max", "count", "last", "first", "stddev", "p50"]
        change(rig, route("r", {"aggregate": {"window": "24000h", "fn": names, "lateness": "1s"}}))
        rig.send("in/r", 40)
        assert rig.results() == []
        rig.restart()
        rig.processor.flush()
        rig.send("in/r", 1, 3)
        rig.processor.flush()
        assert [list(each["agg"].values()) for each in rig.results()] == [
            [17.5, 40, 4, 40, None, None, None],
            [2, 3, 2, 3, 1, pytest.approx(2**0.5), 2],
        ]

    def test_removed_route_finishes_its_backlog_and_leaves_nothing(self, change):
        rig = RouteRig(route("r", BY_THREE))
        rig.processor.pause()
        rig.send("in/r", *[1] * 7001)
        rig.turn()
        change(rig, route("other"))
        rig.send("in/r", 1)
        assert sum(sums(rig)) == 7001
        assert not [name for name in rig.ns.sources if name.endswith(("/r", ".r.dead-letter"))]
        assert journal_bytes(rig) == 0
        assert rig.store.read("SELECT route FROM route_definitions") == [("default/other",)]


def test_bad_reload_changes_nothing():
    rig = RouteRig(route("r"))
    with pytest.raises(ConfigError, match=r"routes\[1\].target: no stream is named 'gone'"):
        rig.reload(route("r", BY_THREE), route("s", target="stream:gone"))
    rig.send("in/r", 1)
    assert rig.results() == [1]


def test_backlog_outlasts_a_start_at_which_its_route_cannot_be_built(tmp_path):
    scripted = route("r", {"script": {"file": "double.rhai"}})
    (tmp_path / "double.rhai").write_text("body * 2")
    rig = RouteRig(scripted, folder=tmp_path)
    rig.processor.pause()
    rig.send("in/r", 21)
    rig.turn()
    (tmp_path / "double.rhai").unlink()
    rig.restart(route("other"))
    (tmp_path / "double.rhai").write_text("body * 2")
    rig.reload(scripted)
    assert rig.results() == [42]


def test_full_stream_holds_its_route_and_then_the_publishers():
    rig = RouteRig(route("r", target="stream:archive", maxQueue=5))
    limits = {"x-queue-type": "stream", "x-max-length-bytes": 1, "x-overflow": HOLD}
    stream = rig.ns.ensure("archive", QueueOptions(limits))
    stream.set_cursor("sink", 0)
    for value in range(10, 18):
        rig.turn(100)
        rig.send("in/r", value)
    resumed = []
    assert rig.broker.runtime.flow.pause_if_needed(lambda: resumed.append(True))
    assert (stats(rig)["held"], stats(rig)["queueDepth"]) == (True, 6)
    stream.set_cursor("sink", None)
    rig.turn(100)
    assert (resumed, stats(rig)["streamAppends"], stats(rig)["dropped"]) == ([True], 8, 0)


def test_deleted_stream_sends_output_to_the_dead_letters():
    rig = RouteRig(route("r", BY_THREE, target="stream:archive"))
    rig.send("in/r", 1, 2, 3)
    [letter] = rig.drain("headrace.route.r.dead-letter")
    assert b'"sum":6.0' in letter.body
    assert "does not exist" in letter.properties.headers["x-reason"]


def test_a_burst_that_the_route_keeps_up_with_does_not_overflow_a_small_queue():
    rig = RouteRig(route("r", maxQueue=2, onFull="drop"))
    rig.send("in/r", *range(5000))
    assert rig.results() == list(range(5000))


def test_each_failed_part_is_a_dead_letter_and_their_queue_can_be_bounded():
    topic = {"topic": "out/{body.to}"}
    rig = RouteRig(route("r", {"split": {"path": "body"}}, publish=topic, maxDeadLetters=2))
    rig.ns.delete(rig.ns.sources["headrace.route.r.dead-letter"])
    rig.send("in/r", b"oldest", b"older", [{"n": 1}, {"to": "a"}, {"n": 3}])
    assert rig.results() == [{"to": "a"}]
    assert [letter.body for letter in rig.drain("headrace.route.r.dead-letter")] == [
        b'{"n":1}',
        b'{"n":3}',
    ]


def test_chained_routes_flush_in_order_and_cannot_loop():
    second = route("second", HOURLY, subscribe=["middle"], acceptFrom=["first"])
    rig = RouteRig(
        second, route("first", HOURLY, publish={"topic": "middle"}), settings={"flushOnStop": True}
    )
    rig.send("in/first", update(1), update(2))
    rig.restart(cleanly=True)
    assert sums(rig) == [3]
    with pytest.raises(ConfigError, match="makes a loop"):
        rig.reload(second, route("first", acceptFrom=["second"]))


def test_long_chain_loses_nothing_at_a_crash_after_any_commit():
    hops = [
        route(f"r{n}", subscribe=[f"hop/{n}"], publish={"topic": f"hop/{n + 1}" if n < 9 else "out/end"})
        | {"acceptFrom": [f"r{n - 1}"] if n else []}
        for n in range(10)
    ]
    rig = RouteRig(*hops, commit_ms=5)
    rig.turn(20)
    rig.send("hop/0", 1)
    rig.turn()
    rig.restart()
    rig.turn(50)
    assert rig.results() == [1]


def test_trace_says_what_became_of_a_message():
    rig = RouteRig(route("r", {"filter": {"quality": "GOOD"}}, BY_THREE))
    steps = []
    rig.broker.runtime.tracer = lambda _, message: setattr(
        message, "trace", Trace(lambda *step: steps.append(step))
    )
    for payload in (update(1, quality="BAD"), update(1), b"{"):
        rig.send("in/r", payload)
        rig.turn()
    assert steps[:2] == [
        ("route r", "dropped", "pipeline[0].filter: quality is not GOOD; it is BAD"),
        (
            "route r",
            "folded",
            "pipeline[1].aggregate: into the window of key pump-1/flow (open: 1 of 3 values)",
        ),
    ]
    assert steps[2][:2] == ("route r", "dead-lettered")


def test_events_of_one_type_are_coalesced_across_routes():
    rig = RouteRig(*(route(name, publish={"topic": "ecv1/d/c/state"}) for name in "ab"))
    rig.ns.bind(rig.ns.topics, rig.ns.sources["out"], "ecv1/+/+/evt/#", is_filter=True)
    for name, wait_ms in (("a", 14_999), ("b", 1), ("b", 0), ("a", 0)):
        rig.send(f"in/{name}", 1)
        rig.turn(wait_ms)
    assert [event["body"]["context"]["route"] for event in rig.results()] == ["a", "b"]
