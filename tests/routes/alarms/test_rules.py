"""What raises and clears an alarm, on a simulated clock."""

import msgspec
import pytest

from headrace.core.settings import ConfigError
from headrace.routes.edgecommons.protobuf.times import rfc3339
from headrace.routes.items.values import as_time_us
from tests.support.routes import START_MS, Simulated, update
from tests.support.server import run_headrace

HOT = {"name": "hot", "above": 80}


def watching(*rules, **settings):
    return Simulated(*({"alarm": rule} for rule in rules), **settings)


def events(simulation):
    """Each as its kind and its second."""
    found, simulation.alarms = simulation.alarms, []
    return [
        (each["event"], (as_time_us(each[f"{each['event']}At"]) // 1000 - START_MS) / 1000) for each in found
    ]


def each_second(simulation, *payloads):
    for payload in payloads:
        simulation.send(payload).wait(1000)
    return events(simulation)


@pytest.mark.parametrize(
    ("rule", "payloads", "raised", "cleared"),
    [
        ({"above": 80}, [80, 80.5, 99, 80], 1, 3),
        ({"above": 80, "clearBelow": 75}, [78, 81, 78, 75, 74.9], 1, 4),
        ({"below": 5, "clearAbove": 6}, [5, "4.5", "ERR", None, 6, 7], 1, 5),
        ({"below": 5, "above": 80, "deadband": 2}, [6, 4, 6, 7.5], 1, 3),
        ({"above": 2**60}, [2**60, 2**60 + 1, 2**60], 1, 2),
        ({"above": 80, "for": "2s"}, [90, 70, 90, 91, 92, 70], 4, 5),
        ({"above": 80, "clearFor": "2s"}, [90, 70, 90, 70, 70], 0, 5),
        ({"above": 100, "ratePer": "1m"}, [500, 501, 503, 506, 506], 2, 4),
        ({"below": -1, "ratePer": "1s"}, [9, 8, 6, 7], 2, 3),
        (
            {"above": 80, "value": "body.flow"},
            [update(1), update(90), update(1, signal="x"), update(1)],
            1,
            3,
        ),
        ({"equal": "FAULT"}, ["RUN", "FAULT", "FAULT", 3], 1, 3),
        ({"equal": True}, [0, 1, "1", True, False], 1, 4),
        ({"equal": False}, [True, False, 1], 1, 2),
        ({"notEqual": "RUN"}, ["RUN", "STOP", {"state": "RUN"}], 1, 2),
        ({"badQuality": True}, [update(1), update(1, quality="STALE"), update(None), update(1)], 1, 3),
        ({"badQuality": True}, [{"a": 1, "b": 2}, {"a": 1, "quality": "BAD"}, {"a": 1}], 1, 2),
        ({"above": 80}, [update(99, quality="BAD"), update(99, quality="UNCERTAIN"), update(9)], 1, 2),
        ({"above": 80, "signal": "t"}, [update(99), update(99, signal="t"), update(1, signal="t")], 1, 2),
        ({"above": 80, "signal": "t"}, [{"h": 99}, {"t": 99, "h": 1}, {"h": 1}, {"t": 1}], 1, 3),
        ({"above": 80, "value": "body.samples[].value"}, [update(1), update(1, 99, 1)], 1, 1),
        ({"above": "body.max", "value": "t"}, [{"t": 9}, {"t": 9, "max": 8}, {"t": 9, "max": "10"}], 1, 2),
        ({"script": "body.a > body.b"}, [{"a": 1, "b": 2}, {"a": 3, "b": 2}, {"a": 1, "b": 2}], 1, 2),
        ({"script": "value > 80"}, [update(99, quality="BAD"), update(1, 99), update(1)], 1, 2),
        ({"silentFor": "2500ms", "signal": "t"}, [{"t": 1}, {"t": 1}, {"h": 1}, {"h": 1}, {"t": 1}], 3.5, 4),
    ],
)
def test_a_condition_begins_and_ends(rule, payloads, raised, cleared):
    now = {"header": {"timestamp": None}}
    payloads = [each | now if isinstance(each, dict) and "header" in each else each for each in payloads]
    found = each_second(watching({"name": "a", **rule}), *payloads)
    assert found == [("raised", raised), ("cleared", cleared)]


def test_one_reading_raises_after_the_delay_and_passes_unchanged():
    simulation = watching({**HOT, "for": "30s", "message": "{topic[1]} is at {body.t}"}).send({"t": 95})
    assert simulation.bodies() == [{"t": 95}]
    simulation.wait(29_900)
    assert simulation.alarms == []
    simulation.wait(86_400_000)
    [alarm] = simulation.alarms
    assert alarm["raisedAt"] == "2023-11-14T22:14:30Z"
    assert (alarm["id"], alarm["twin"]) == ("urn:ngsi-ld:Alarm:r:hot:in:r", "urn:ngsi-ld:Device:in:r")
    assert (alarm["message"], alarm["reading"], alarm["limit"]) == ("r is at 95", 95, 80)


def test_the_samples_of_one_message_serve_a_delay_by_their_own_times():
    def message(*pairs):
        samples = [{"value": value, "sourceTs": rfc3339(START_MS + at_s * 1000)} for at_s, value in pairs]
        return {"signal": {"id": "t"}, "samples": samples}

    simulation = watching({**HOT, "for": "30s"})
    assert events(simulation.send(message((-90, 95), (-70, 70)))) == []
    assert events(simulation.send(message((-60, 95), (-20, 95), (0, 70)))) == [("raised", 0), ("cleared", 0)]


def flagged(flag):
    message = update(99, at_ms=START_MS)
    message["body"]["samples"][0][flag] = True
    return message


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (update(99, at_ms=START_MS, component="replay"), "a replay"),
        (update(99, at_ms=START_MS - 3_600_000), "3,600 s old"),
        (flagged("historical"), "back-filled"),
        (flagged("replaces"), "back-filled"),
    ],
)
def test_the_past_pages_nobody(message, reason):
    simulation = watching(HOT, {"name": "silent", "silentFor": "1m"}).send(message)
    simulation.wait(600_000)
    assert simulation.alarms == []
    assert [reason in step["detail"] for step in simulation.steps if step["outcome"] == "ignored"] == [
        True
    ] * 2


def test_a_backlog_that_catches_up_is_not_a_slow_clock():
    simulation, day_ms = watching(HOT), 86_400_000
    for night in range(3):
        for second in range(90):  # an upload at twice the pace, which is as late each night
            simulation.send(update(99, at_ms=START_MS + (night - 1) * day_ms + 2000 * second)).wait(1000)
        simulation.wait(day_ms - 90_000)
    assert simulation.alarms == []


@pytest.mark.parametrize("error_ms", [-3_600_000, -START_MS + 10**12, 86_400_000])
def test_a_source_with_a_wrong_clock_has_alarms_too(error_ms):
    values = [20] * 40 + [99, 20]
    messages = [update(value, at_ms=START_MS + error_ms + n * 1000) for n, value in enumerate(values)]
    messages[0] = update(20, at_ms=START_MS)
    assert each_second(watching(HOT), *messages) == [("raised", 40), ("cleared", 41)]


def test_a_reading_that_was_overtaken_is_not_judged():
    simulation = watching(HOT).send(update(20, at_ms=START_MS), update(99, at_ms=START_MS - 1000))
    assert simulation.alarms == []
    assert "a newer reading came before it" in simulation.steps[-1]["detail"]


def test_a_window_is_judged_as_it_closes():
    simulation = Simulated({"aggregate": {"window": "1h", "fn": ["avg"]}}, {"alarm": HOT})
    simulation.send(update(70, 99, at_ms=START_MS)).wait(3 * 3_600_000)
    assert [each["message"] for each in simulation.alarms] == ["flow is 84.5, above 80"]


def test_a_message_that_a_rule_cannot_read_still_passes():
    simulation = watching(HOT, {"name": "b", "script": "body.a.b.c > 1"}).send({"a": 1, "b": 99})
    assert simulation.bodies() == [{"a": 1, "b": 99}]
    assert [step["outcome"] for step in simulation.steps] == ["ignored", "ignored"]
    assert "name one with `value`" in simulation.steps[0]["detail"]


def test_keys_that_look_alike_have_their_own_ids():
    simulation = watching({**HOT, "value": "t", "by": "body.k"})
    keys = ["a/b", "a:b", "a%3Ab", "a b", "é" * 4000, "é" * 4001]
    assert len({each["id"] for each in simulation.send(*({"t": 99, "k": k} for k in keys)).alarms}) == len(
        keys
    )


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({}, "exactly one condition"),
        ({"above": 1, "silentFor": "1m"}, "exactly one condition"),
        ({"above": 80, "clearBelow": 85}, "`clearBelow` (85) must not be more than `above` (80)"),
        ({"above": 5, "below": 80}, "`below` (80) must not be more than `above` (5)"),
        ({"below": 5, "clearBelow": 1}, "`clearBelow` needs `above`"),
        ({"above": "hot"}, "`above` is a number, or a key path"),
        ({"above": 1, "for": "soon"}, "`for`: 'soon' is not a duration"),
        ({"above": 9, "below": 1, "deadband": 4}, "`deadband` leaves no value"),
        ({"equal": 1, "ratePer": "1m"}, "`ratePer` needs `above` or `below`"),
        ({"silentFor": "0s"}, "`silentFor` must be above zero"),
        ({"silentFor": "1m", "for": "1s"}, "`silentFor` is its own delay"),
        ({"above": 1, "severity": "dire"}, "severity"),
        ({"above": 1, "name": "a/b"}, "`name` has 1 to 64"),
        ({"above": 1, "name": "hot"}, "another alarm named hot"),
        ({"script": "1 +"}, "cannot be loaded"),
    ],
)
def test_a_bad_rule_is_refused_with_its_key(rule, cause):
    with pytest.raises((msgspec.ValidationError, ConfigError)) as refusal:
        watching(HOT, {"name": "a", **rule})
    assert cause in str(refusal.value)
    assert "pipeline[1].alarm" in str(refusal.value)


def test_the_test_command_fails_on_an_alarm_that_did_not_come_and_shows_why(tmp_path):
    (tmp_path / "headrace.yaml").write_text(
        "routes: [{id: r, subscribe: [s], target: twin, pipeline: [{alarm: {name: hot, above: 80}}]}]"
    )
    (tmp_path / "cases.yaml").write_text(
        "tests: [{name: warm, input: [{topic: s, payload: {t: 79}}], alarms: [{event: raised}]}]"
    )
    result = run_headrace("test", tmp_path / "cases.yaml")
    assert result.returncode == 1
    assert "alarms: expected 1 of them, got 0" in result.stdout
    assert "normal (alarm hot: t is 79, not above 80)" in result.stdout
