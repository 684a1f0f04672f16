"""Every stage but `aggregate`, on a simulated clock."""

import msgspec
import pytest

from headrace.core.settings import ConfigError
from tests.support.routes import LARGE_INTEGER, Simulated, update


def values_of(run):
    return [sample["value"] for body in run.bodies() for sample in body["samples"]]


@pytest.mark.parametrize(
    ("op", "value", "found", "kept"),
    [
        ("eq", 5.0, "5", True),
        ("==", 0.3, 0.1 + 0.2, True),
        ("=", 1, True, False),
        ("eq", None, None, True),
        ("eq", {"a": [1]}, {"a": [1]}, True),
        ("eq", LARGE_INTEGER, LARGE_INTEGER, True),
        ("eq", LARGE_INTEGER, LARGE_INTEGER + 1, False),
        ("eq", 1.5, 10**400, False),
        (" NE ", "a", "b", True),
        ("!=", 5, "5.0", False),
        ("gt", LARGE_INTEGER, LARGE_INTEGER + 1, True),
        (">", 5, 5, False),
        (">=", 5, 5, True),
        ("lt", 5, "4", True),
        ("<", 5, "four", False),
        ("<", 5, [1], False),
        ("le", "x", 1, False),
        ("<=", 5, 5, True),
        ("contains", "arm", "alarm", True),
        ("contains", "arm", ["arm"], False),
        ("exists", None, None, True),
    ],
)
def test_field_filter(op, value, found, kept):
    run = Simulated({"filter": {"field": "x", "op": op, "value": value}}).send({"x": found}, {"y": 1})
    assert run.bodies() == ([{"x": found}] if kept else [])


def test_field_filter_keeps_the_whole_message_if_any_match_passes():
    run = Simulated({"filter": {"field": "body.samples[].value", "op": "gt", "value": 10}})
    assert values_of(run.send(update(1, 20), update(1, 2))) == [1, 20]


@pytest.mark.parametrize(
    ("qualities", "kept"),
    [
        (["GOOD", "GOOD"], True),
        (["GOOD", None], True),
        (["GOOD", "BAD"], False),
        (["good"], False),
        ([None], False),
    ],
)
def test_quality_filter(qualities, kept):
    samples = [{"value": 1, **({"quality": quality} if quality else {})} for quality in qualities]
    run = Simulated({"filter": {"quality": "GOOD"}}).send({"samples": samples}, 21.5)
    assert len(run.outputs) == kept


def test_interval_sampler_counts_from_the_last_that_passed_for_each_key():
    run = Simulated({"sample": {"everyMs": 1000}})
    for value, wait_ms in enumerate([999, 1, 1500, 999, 0]):
        run.send(update(value)).wait(wait_ms)
    assert values_of(run.send(update(9, device="other"))) == [0, 2, 3, 9]


def test_nth_sampler():
    assert Simulated({"sample": {"everyN": 3}}).send(*range(8)).bodies() == [0, 3, 6]
    assert Simulated({"sample": {"everyN": 0}}).send(1, 2).bodies() == [1, 2]


def test_idle_keys_are_evicted_and_active_ones_are_not():
    run = Simulated({"sample": {"everyN": 100, "by": "id"}}, keyIdle="10s").send({"id": "idle"})
    for _ in range(15):
        run.send({"id": "busy"}).wait(1000)
    assert [body["id"] for body in run.send({"id": "idle"}, {"id": "busy"}).bodies()] == [
        "idle",
        "busy",
        "idle",
    ]


def test_at_the_key_limit_the_longest_idle_goes():
    run = Simulated({"sample": {"everyN": 100, "by": "body"}}, maxKeys=2)
    for key in "abacab":
        run.send(key).wait(1000)
    assert run.bodies() == list("abcb")


@pytest.mark.parametrize(
    ("project", "body", "result"),
    [
        (
            {"keep": ["signal.id", "body.x", "gone"]},
            {"signal": {"id": 1, "n": 2}, "x": 1},
            {"signal": {"id": 1, "n": 2}},
        ),
        ({"keep": ["a"], "set": {"a": 2, "b": 3}}, {"a": 1, "c": 1}, {"a": 2, "b": 3}),
        ({"keep": ["a"], "set": {"b": 3}}, 21.5, {"b": 3}),
        ({"set": {"b": 3}}, 21.5, 21.5),
        (
            {"copy": {"v": "body", "t": "topic[1]", "no": "tags.x"}},
            LARGE_INTEGER,
            {"v": LARGE_INTEGER, "t": "r"},
        ),
        ({"keep": [], "copy": {"all": "rows[].v"}}, {"rows": [{"v": 1}, {"v": 2}]}, {"all": [1, 2]}),
    ],
)
def test_project(project, body, result):
    assert Simulated({"project": project}).send(body).bodies() == [result]


def test_split_of_samples_keeps_the_signal_and_dedupes_after_a_resend():
    message = update(1, LARGE_INTEGER)
    bodies = Simulated({"split": {}}, {"dedupe": {}}).send(message, message).bodies()
    assert bodies == [{**message["body"], "samples": [sample]} for sample in message["body"]["samples"]]


@pytest.mark.parametrize(
    ("split", "body", "parts"),
    [
        ({"path": "body"}, [1, {"a": 2}], [1, {"a": 2}]),
        ({"path": "a.b[]"}, {"a": {"b": [1, 2]}}, [1, 2]),
        (
            {"path": "a.b", "keepBody": True},
            {"a": {"b": [1, 2]}, "t": 5},
            [{"a": {"b": [n]}, "t": 5} for n in (1, 2)],
        ),
        ({"path": "a"}, {"a": []}, []),
        ({"path": "a"}, {"a": 1}, [{"a": 1}]),
    ],
)
def test_split(split, body, parts):
    assert Simulated({"split": split}).send(body).bodies() == parts


@pytest.mark.parametrize(
    ("deadband", "values", "passed"),
    [
        ({"absolute": 1}, [10, 10.6, 11, 11.2, 10.5, 10.1], [10, 11.2, 10.1]),
        ({"percent": 10}, [100, 109, 111, 101, 99], [100, 111, 99]),
        ({}, ["on", "on", "off", 1, True, True], ["on", "off", 1, True]),
        ({"absolute": 1}, [LARGE_INTEGER + n for n in range(3)], [LARGE_INTEGER, LARGE_INTEGER + 2]),
        ({"percent": 1.5}, [10**400, 1.5], [10**400, 1.5]),
    ],
)
def test_deadband_measures_from_the_last_that_passed(deadband, values, passed):
    assert Simulated({"deadband": deadband}).send(*values).bodies() == passed


def test_deadband_passes_a_change_of_quality_and_a_long_silence():
    run = Simulated({"deadband": {"absolute": 5, "maxSilence": "1m"}})
    run.send(update(1), update(2), update(3, quality="BAD"), update(4, quality="BAD")).wait(60_000)
    assert values_of(run.send(update(5, quality="BAD"))) == [1, 3, 5]


def test_dedupe_forgets_a_key_after_its_window_and_passes_messages_without_one():
    run = Simulated({"dedupe": {"by": "{id}:{seq}", "window": "10s"}})
    first, second, keyless = {"id": "a", "seq": 1}, {"id": "a", "seq": 2}, {"id": "a"}
    run.send(first, second, keyless, keyless).wait(9999)
    run.send(first).wait(1)
    assert run.send(first).bodies() == [first, second, keyless, keyless, first]


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({}, "exactly one of"),
        ({"split": {}, "dedupe": {}}, "exactly one of"),
        ({"filter": {}}, "needs `script`"),
        ({"filter": {"field": "a", "op": "like"}}, "not an operator"),
        ({"sample": {}}, "needs `everyMs`"),
        ({"split": {"path": "a[].b"}}, "one array"),
        ({"deadband": {"absolute": -1}}, "negative"),
        ({"aggregate": {"window": "0s", "fn": ["avg"]}}, "above zero"),
        ({"aggregate": {"window": "soon", "fn": ["avg"]}}, "not a duration"),
        ({"aggregate": {"window": "9" * 400 + "d", "fn": ["avg"]}}, "at most 365000d"),
        ({"aggregate": {"window": "1s", "fn": ["mean"]}}, "not a function"),
        ({"aggregate": {"window": "1s", "slide": "2s", "fn": ["avg"]}}, "as long as `slide`"),
        ({"aggregate": {"window": "1s", "slide": 2, "fn": ["avg"]}}, "both be"),
        ({"aggregate": {"window": "10", "time": "event", "fn": ["avg"]}}, "with a unit"),
        ({"aggregate": {"window": "1s", "time": "arrival", "lateness": "1s", "fn": ["avg"]}}, "event time"),
    ],
)
def test_bad_stage_is_refused_with_its_cause(stage, cause):
    with pytest.raises((msgspec.ValidationError, ConfigError), match=cause):
        Simulated(stage)
