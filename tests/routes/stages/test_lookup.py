"""The `lookup` stage, on simulated twins and on twins that are slow to come."""

import random

import msgspec
import pytest

from headrace.core.settings import ConfigError
from headrace.routes.lookup.stage import WAITING_MAX
from tests.support.routes import LARGE_INTEGER, RouteRig, Simulated, route, update
from tests.support.server import run_headrace
from tests.support.tenant import prop, rel

PUMP = "urn:ngsi-ld:Device:pump-1"
BY_BODY = {"id": "urn:x:{body.of}", "attributes": ["limit"], "into": "body"}


def simulated(*pipeline, **settings):
    run = Simulated(*pipeline, **settings)
    flow = prop(3, unitCode="LTR", highLimit=prop(9))
    pump = {"line": rel("urn:x:line"), "serial": prop(LARGE_INTEGER), "flow": flow}
    run.set_twin("default", {"id": PUMP, "type": "Device", **pump})
    run.set_twin("default", {"id": "urn:x:line", "type": "Line", "name": prop("North")})
    return run


def test_values_members_and_defaults_join_the_tags_and_a_second_lookup_follows_a_relationship():
    wanted = {
        "line": "line",
        "serial": "serial",
        "high": {"attribute": "{body.signal.id}", "member": "highLimit"},
        "unit": {"attribute": "flow", "member": "unitCode"},
        "gain": {"attribute": "gain", "default": 1},
    }
    run = simulated(
        {"lookup": {"attributes": wanted}}, {"lookup": {"id": "{tags.line}", "attributes": ["name"]}}
    )
    [output] = run.send(sent := update(4)).take()
    assert output["payload"]["body"] == sent["body"]
    assert output["payload"]["tags"] == {
        "site": "weir",
        "line": "urn:x:line",
        "serial": LARGE_INTEGER,
        "high": 9,
        "unit": "LTR",
        "gain": 1,
        "name": "North",
    }
    assert run.steps[1]["detail"] == 'pipeline[1].lookup: {"name":"North"} from urn:x:line'


def test_a_publisher_cannot_supply_what_the_twin_lacks():
    run = simulated({"lookup": {"attributes": ["site"]}})
    assert run.send(update(4)).take()[0]["payload"]["tags"] == {}
    assert run.steps[0]["detail"].endswith(f"{PUMP} has no value for site")


@pytest.mark.parametrize("body", [{"of": "line"}, {"of": "nobody"}, {"of": "a b"}, {}])
def test_a_missing_value_passes_drops_or_makes_a_dead_letter(body):
    def outputs(on_missing):
        return simulated({"lookup": BY_BODY | {"onMissing": on_missing}}).send(body).take()

    assert [each["payload"] for each in outputs("pass")] == [body]
    assert outputs("drop") == []
    assert [each["failedAt"] for each in outputs("deadLetter")] == ["pipeline[0].lookup"]


def test_what_is_looked_up_is_no_signal():
    lookup = {"id": PUMP, "attributes": ["serial"]}
    [written] = simulated({"lookup": lookup}, target="twin").send({"t": 1}).take()
    assert set(written["entity"]) == {"id", "type", "t"}
    run = simulated({"lookup": lookup | {"into": "body"}}, {"aggregate": {"window": 1, "fn": ["sum"]}})
    assert [body["signal"]["id"] for body in run.send({"t": 1}).bodies()] == ["t"]


@pytest.mark.parametrize(
    ("lookup", "cause"),
    [
        ({"attributes": []}, "1 to 256"),
        ({"attributes": ["a b"]}, "not a valid name"),
        ({"attributes": ["id"]}, "no attribute"),
        ({"attributes": {"a": "{b"}}, "brace"),
        ({"attributes": ["a"], "id": "urn:{x"}, "brace"),
    ],
)
def test_a_bad_lookup_is_refused_with_its_key(lookup, cause):
    with pytest.raises((ConfigError, msgspec.ValidationError), match=cause) as refusal:
        Simulated({"lookup": lookup})
    assert "pipeline[0].lookup" in str(refusal.value)


def test_headrace_test_sets_twins(tmp_path):
    config = {"routes": [route("r", {"lookup": BY_BODY})]}
    steps = [
        {"twins": [{"id": "urn:x:a", "type": "T", "limit": limit}], "topic": "in/r", "payload": {"of": "a"}}
        for limit in (5, 6)
    ]
    case = {"name": "n", "input": steps, "expect": [{"payload": {"limit": 5}}, {"payload": {"limit": 6}}]}
    (tmp_path / "headrace.yaml").write_bytes(msgspec.json.encode(config))
    (tmp_path / "cases.json").write_bytes(msgspec.json.encode({"tests": [case]}))
    assert "1 passed, 0 failed" in run_headrace("test", "cases.json", cwd=tmp_path).stdout


class SlowTwins:
    """Each twin's limit is its id, once it has been let through."""

    def __init__(self):
        self.loaded, self.asked = set(), {}

    def read(self, namespace, entity_id, selectors, on_loaded):
        if entity_id in self.loaded:
            return [entity_id] * len(selectors)
        self.asked[entity_id] = on_loaded
        return None

    def load(self, *entity_ids):
        for entity_id in entity_ids or list(self.asked):
            self.loaded.add(entity_id)
            self.asked.pop(entity_id)()


def test_messages_leave_once_and_in_order_through_loads_crashes_and_reloads():
    rng, twins = random.Random(18), SlowTwins()
    rig = RouteRig(route("r", {"lookup": BY_BODY}), twin_reads=twins)
    sent, results = [], []
    for number in range(600):
        sent.append({"n": number, "of": rng.randrange(40)})
        rig.send("in/r", sent[-1])
        results += rig.results()
        chance = rng.random()
        if chance < 0.05:
            twins.loaded, twins.asked = set(), {}
            rig.restart()
        elif chance < 0.1:
            rig.reload(route("r", {"lookup": BY_BODY | {"type": f"T{number}"}}))
        elif chance < 0.7 and twins.asked:
            twins.load(rng.choice(sorted(twins.asked)))
    twins.loaded = {f"urn:x:{number}" for number in range(40)}
    rig.restart()
    assert results and results + rig.results() == [each | {"limit": f"urn:x:{each['of']}"} for each in sent]


def test_a_route_that_waits_for_twins_keeps_its_backlog_in_its_queue_and_its_windows_open():
    twins = SlowTwins()
    window = {"aggregate": {"window": "10s", "fn": ["count"], "value": "body.of", "time": "arrival"}}
    rig = RouteRig(route("r", {"lookup": BY_BODY}, window, key="topic"), twin_reads=twins)
    twins.loaded.add("urn:x:1")
    rig.send("in/r", {"of": 1}, *[{"of": 2}] * 2000)
    rig.turn(30_000)
    assert rig.results() == []
    assert WAITING_MAX <= rig.processor.routes["r"].plan.pipeline.waiting() < WAITING_MAX + 64
    assert [(each["in"], each["queueDepth"]) for each in rig.processor.stats()] == [(2001, 2000)]
    twins.load()
    rig.turn(2000)
    assert [each["agg"]["count"] for each in rig.results()] == [2001]
