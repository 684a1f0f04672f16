"""State and timers in Rhai, Lua and Python."""

import random

import msgspec
import pytest

from headrace.routes.edgecommons.protobuf.times import rfc3339
from tests.support.routes import START_MS, RouteRig, Simulated, route, update

# Each counts a key's messages, and reports the count once the key has been quiet for 10 s.
RHAI = """
if timer != () { #{body: #{of: topic, n: state.n, at: recvMs}, state: #{}} }
else { #{state: #{n: (state.n ?? 0) + 1}, timers: #{quiet: if body == "cancel" { false } else { "10s" }}} }
"""
LUA = """
if timer then return {body = {of = topic, n = state.n, at = recvMs}, state = {}} end
return {state = {n = (state.n or 0) + 1}, timers = {quiet = body ~= "cancel" and "10s"}}
"""
MODULE = """
def count(message):
    if message.timer:
        return {"of": message.topic, "n": message.state.pop("n"), "at": message.received_ms}
    message.state["n"] = message.state.get("n", 0) + 1
    message.set_timer("quiet", "10s")
    if message.body == "cancel":
        message.cancel_timer("quiet")
    if message.body == "fail":
        raise ValueError("no")
"""
STAGES = {
    "rhai": {"script": {"source": RHAI, "state": {}}},
    "lua": {"script": {"source": LUA, "state": {}, "engine": "lua"}},
    "python": {"python": "counting:count"},
}


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)


def script(source, **settings):
    return Simulated({"script": {"source": source, "state": {}}}, **settings)


@pytest.mark.parametrize("language", STAGES)
def test_each_timer_fires_once_through_crashes_pauses_and_outages(language):
    rng, rig = random.Random(language), RouteRig(route("r", STAGES[language]))
    counts, due, expected, found = {}, {}, [], []

    def settle():
        for topic in [topic for topic, at in due.items() if at <= rig.clock.now_ms()]:
            expected.append({"of": topic, "n": counts.pop(topic), "at": due.pop(topic)})

    for _ in range(200):
        settle()
        topic, body = f"in/r/{rng.randrange(4)}", rng.choice([1, 1, 1, "cancel"])
        counts[topic], due[topic] = counts.get(topic, 0) + 1, rig.clock.now_ms() + 10_000
        if body == "cancel":
            del due[topic]
        rig.send(topic, body)
        found += rig.results()
        chance = rng.random()
        if chance < 0.1:
            rig.restart(down_ms=rng.choice([0, 30_000]))
        elif chance < 0.3:
            rng.choice([rig.processor.pause, rig.processor.resume])()
        rig.turn(rng.randrange(5000))
    rig.processor.resume()
    rig.turn(11_000)
    settle()
    assert len(expected) > 20
    assert sorted(found + rig.results(), key=in_order) == sorted(expected, key=in_order)


def in_order(result):
    return result["at"], result["of"], result["n"]


def test_a_run_that_fails_changes_neither_state_nor_timers():
    run = Simulated(STAGES["python"]).send(1)
    run.wait(5000)
    assert run.send("fail").take()[0]["target"] == "deadLetter"
    run.wait(5000)
    assert run.bodies() == [{"of": "in/r", "n": 1, "at": START_MS + 10_000}]
    assert [step["detail"] for step in run.steps] == [
        "pipeline[0].python: quiet, in 10000 ms",
        "pipeline[0].python: no result",
    ]


def test_a_timer_that_sets_itself_does_not_drift_and_skips_an_outage():
    ticking = {"source": '#{body: if timer != () { recvMs }, timers: #{tick: "1030ms"}}', "state": {}}
    rig = RouteRig(route("r", {"script": ticking}))
    start = rig.clock.now_ms()
    rig.send("in/r", 1)
    rig.turn(3500)
    assert rig.results() == [start + 1030, start + 2060, start + 3090]
    rig.restart(down_ms=86_400_000)
    rig.turn(500)
    assert rig.results() == [start + 4120]


def test_a_timer_s_result_is_a_new_reading():
    source = 'if timer == () { #{timers: #{t: "1m"}} } else { #{body: #{late: true}} }'
    sent = update(1, quality="BAD", at_ms=START_MS - 5000)
    run = script(source, target="twin").send(sent)
    run.wait(60_000)
    assert run.take()[0]["entity"]["late"] == {"value": True, "observedAt": "2023-11-14T22:15:00Z"}
    run = script(source).send(sent)
    run.wait(60_000)
    header = run.take()[0]["payload"]["header"]
    assert header["timestamp"] == rfc3339(START_MS + 60_000)
    assert header["correlation_id"] == sent["header"]["uuid"] != header["uuid"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("5", "a map of `body`"),
        ("#{level: 5}", "a map of `body`"),
        ("#{state: 5}", "`state` must be a map"),
        ("#{timers: #{t: 5}}", "not a duration"),
        ('#{timers: #{t: "0s"}}', "above zero"),
        ('let all = #{}; for n in 0..17 { all[`${n}`] = "1s" } #{timers: all}', "at most 16"),
        ('if timer == () { #{timers: #{t: "1s"}} } else { throw "no" }', "the timer t: "),
    ],
)
def test_a_bad_result_is_one_dead_letter(source, reason):
    run = script(source).send(1)
    run.wait(5000)
    [letter] = run.take()
    assert reason in letter["reason"]


def test_state_with_inputs_is_refused_with_its_key():
    with pytest.raises(msgspec.ValidationError, match=r"`inputs` or `state`.*pipeline\[0].script"):
        Simulated({"script": {"source": "1", "state": {}, "inputs": {"a": {"signalId": "a"}}}})


@pytest.mark.parametrize("apply", [RouteRig.reload, RouteRig.restart])
@pytest.mark.parametrize(
    ("language", "edited"),
    [
        ("rhai", {"script": {"source": RHAI + "// edited", "state": {}, "maxSteps": 5000}}),
        ("rhai", STAGES["lua"]),
        ("python", {"python": {"function": "counting:count", "options": {"a": 1}}}),
    ],
)
def test_edited_code_keeps_its_state_and_timers(apply, language, edited):
    rig = RouteRig(route("r", STAGES[language]))
    rig.send("in/r", 1, 2)
    rig.turn(1000)
    apply(rig, route("r", edited))
    rig.turn(100)
    rig.restart()
    rig.turn(11_000)
    assert [body["n"] for body in rig.results()] == [2]


def test_state_goes_to_the_script_that_was_edited_and_not_to_a_new_one_or_a_new_key():
    def total(step, **state):
        source = f"let sum = (state.n ?? 0) + {step}; #{{body: [body, sum], state: #{{n: sum}}}}"
        return {"script": {"source": source, "state": state}}

    new = {"script": {"source": "#{body: state.len()}", "state": {}}}
    rig = RouteRig(route("r", total(1)))
    for stages, expected in [
        ([total(1)], [7, 1]),
        ([new, total(10)], [0, 11]),
        ([total(5, by="topic")], [7, 5]),
    ]:
        rig.reload(route("r", *stages))
        rig.send("in/r", 7)
        assert rig.results() == [expected]


def test_an_edited_script_keeps_its_inputs():
    def power(source):
        inputs = {name: {"signalId": name, "required": True} for name in "vi"}
        return route("r", {"script": {"inputs": inputs, "source": source}})

    rig = RouteRig(power("0"))
    rig.send("in/r", update(230, signal="v"))
    assert rig.results() == []
    rig.reload(power("#{w: inputs.v.value * inputs.i.value}"))
    rig.send("in/r", update(2, signal="i"))
    assert [each["body"] for each in rig.results()] == [{"w": 460}]
