"""A roll-up against a plain recount, and its settings."""

import math
import random
from fractions import Fraction

import msgspec
import pytest

from headrace.config.loading import to_config
from headrace.core.settings import ConfigError
from headrace.routes.dry_runs.simulated_twins import SimulatedTwins
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.rollups.group import Group
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.state.entity import CachedEntity
from headrace.twins.write import edits
from headrace.twins.write.checks import check_entity
from headrace.twins.write.difference import change_between
from tests.support.routes import LARGE_INTEGER
from tests.support.tenant import VOCABULARY, prop, rel

SECOND = 1_000_000
FUNCTIONS = {name: name for name in ("sum", "avg", "min", "max", "count")}
FLOW = {
    "id": "flow",
    "type": "Pump",
    "attribute": "flow",
    "groupBy": "line",
    "staleAfter": "60s",
    "twin": {"type": "Line"},
    "write": {"total": "sum"},
}


class Plant:
    """Changes as the twins make them, with no store."""

    def __init__(self, **settings):
        self.config = msgspec.convert(FLOW | settings, RollupConfig)
        self.rollup, self.cached, self.now = Rollup(self.config), {}, 1_700_000_000 * SECOND

    def entity(self, entity_id):
        return self.cached.setdefault(entity_id, CachedEntity("default", entity_id, None)).entity(None)

    def put(self, entity_id, fragment):
        before, cached = self.entity(entity_id), self.cached[entity_id]
        after = fragment and (
            edits.appended(before, fragment, self.now)[0] if before else edits.created(fragment, self.now)
        )
        if before or after:
            change = change_between(cached, "appendAttrs", before, after, self.now)
            change.source, change.types_before = cached, cached.types
            cached.decoded, cached.number = cached.decode(), 1
            cached.apply(change, cached.decoded)
            self.rollup.follow(change)

    def pump(self, name, **attributes):
        self.put(f"urn:x:{name}", check_entity({"id": f"urn:x:{name}", "type": "Pump", **attributes}))

    def restart(self):
        self.rollup = Rollup(self.config)
        for entity_id in self.cached:
            self.rollup.observe(entity_id, self.entity(entity_id), self.now)

    def settle(self):
        while self.rollup.expire_one(self.now):
            pass
        for group in list(self.rollup.due):
            if fragment := self.rollup.results(group, self.entity(group.twin_id), self.now):
                self.put(group.twin_id, fragment)

    def result(self, twin_id, name="total"):
        self.settle()
        [instance] = (self.entity(twin_id) or {"attrs": {}})["attrs"].get(CORE.expand(name), [None])
        notes = instance and {
            key.removeprefix(VOCABULARY): one["value"] for key, [one] in instance["attrs"].items()
        }
        return instance and {"value": instance["value"], **notes}


@pytest.mark.parametrize("seed", range(3))
def test_results_are_those_of_a_recount_as_members_report_move_age_and_go(seed):
    rng, plant, pumps = random.Random(seed), Plant(write=FUNCTIONS), {}
    for _ in range(500):
        plant.now += rng.randrange(4 * SECOND)
        name, chance = rng.randrange(12), rng.random()
        if chance < 0.08:
            pumps.pop(name, None)
            plant.put(f"urn:x:{name}", None)
        elif chance < 0.3:
            line = pumps.setdefault(name, {})["line"] = f"urn:x:line{rng.randrange(3)}"
            plant.pump(name, line=rel(line))
        else:
            value = rng.choice([rng.uniform(-9, 9), 1e18, 0.1, 3, LARGE_INTEGER, "ERR"])
            quality = rng.choice(["GOOD"] * 6 + ["UNCERTAIN", "BAD", "STALE"])
            observed = plant.now + rng.choice([0, 0, 0, -50, -3600, 86_400]) * SECOND
            pumps.setdefault(name, {}).update(value=value, quality=quality, at=min(observed, plant.now))
            plant.pump(name, flow=prop(value, quality=prop(quality), observedAt=format_instant(observed)))
        if rng.random() < 0.05:
            plant.restart()
        for line in (f"urn:x:line{number}" for number in range(3)):
            check(plant, line, [each for each in pumps.values() if each.get("line") == line])


def check(plant, line, members):
    known = [each for each in members if each.get("quality", "STALE") != "STALE"]
    bad = [each for each in known if each["quality"] == "BAD" or each["value"] == "ERR"]
    counted = [each for each in known if each not in bad and plant.now < each["at"] + 60 * SECOND]
    values, count = [each["value"] for each in counted], plant.result(line, "count")
    if count is None:
        assert not members
        return
    is_good = all(each in counted and each["quality"] == "GOOD" for each in members)
    notes = {"counted": len(values), "bad": len(bad), "stale": len(members) - len(values) - len(bad)}
    notes |= {"rollup": "flow", "quality": "GOOD" if is_good else "UNCERTAIN"}
    assert count == {"value": len(values), **notes}
    if not values:
        assert plant.result(line, "sum")["quality"] == ("BAD" if members else "GOOD")
        assert members or plant.result(line, "sum")["value"] == 0
        assert (plant.result(line, "avg") or {"quality": "BAD"})["quality"] == "BAD"
        return
    exact = sum(map(Fraction, values))
    total = float(exact) if any(isinstance(each, float) for each in values) else exact
    wanted = {"sum": total, "avg": float(exact / len(values)), "min": min(values), "max": max(values)}
    for name, value in wanted.items():
        assert plant.result(line, name) == {"value": value, **notes}


def test_a_group_s_memory_follows_its_members_and_not_their_readings():
    group = Group("urn:x:line", True)
    for value in range(10_000):
        group.count("GOOD", value, 1)
        if value >= 5:
            group.count("GOOD", value - 5, -1)
    assert len(group._lowest) < 40 and (group.result("min"), group.result("max")) == (9995, 9999)


def test_a_sum_that_no_float_holds_is_bad():
    plant = Plant()
    for name in "ab":
        plant.pump(name, line=rel("urn:x:l"), flow=prop(1e308))
        assert math.isfinite(plant.result("urn:x:l")["value"])
    assert plant.result("urn:x:l")["quality"] == "BAD"


@pytest.mark.parametrize(
    ("settings", "line", "twins"),
    [
        ({}, prop("a b/c"), ["urn:ngsi-ld:Line:a%20b%2Fc"]),
        ({}, prop([7.0, 7, True, {}]), ["urn:ngsi-ld:Line:7", "urn:ngsi-ld:Line:true"]),
        ({}, [rel("urn:x:l"), rel("urn:x:m", datasetId="urn:x:d")], ["urn:x:l", "urn:x:m"]),
        ({"twin": {"type": "Line", "id": "{group}"}}, prop(["urn:x:l", "no uri"]), ["urn:x:l"]),
        ({"twin": {"type": "Line", "id": "urn:x:of:{group}"}}, rel("urn:x:l"), ["urn:x:of:urn:x:l"]),
        ({"twin": {"type": "Line", "id": "urn:x:all"}, "groupBy": None}, prop(1), ["urn:x:all"]),
    ],
)
def test_how_a_group_is_named(settings, line, twins):
    plant = Plant(**settings)
    plant.pump("p", line=line, flow=prop("2.5"))
    assert [group.twin_id for group in plant.rollup.due] == twins
    assert plant.result(twins[0])["value"] == 2.5


def test_a_member_in_another_unit_is_bad_and_a_twin_of_another_type_is_not_written():
    plant = Plant(unit="LTR")
    plant.pump("p", line=rel("urn:x:l"), flow=prop(1, unitCode="LTR"))
    plant.pump("q", line=rel("urn:x:l"), flow=prop(1, unitCode="GLL"))
    assert plant.result("urn:x:l").items() >= {"value": 1, "bad": 1}.items()
    plant.pump("p", line=rel("urn:x:q"))
    with pytest.raises(ValueError, match="must be a Line"):
        plant.settle()


def test_a_start_writes_nothing_that_is_unchanged():
    plant = Plant()
    plant.pump("p", line=rel("urn:x:l"), flow=prop(1))
    plant.settle()
    before = plant.entity("urn:x:l")
    plant.now += SECOND
    plant.restart()
    plant.settle()
    assert plant.entity("urn:x:l") == before


PLANT = FLOW | {
    "id": "plant",
    "type": "Line",
    "attribute": "total",
    "groupBy": "site",
    "twin": {"type": "Site"},
}


def test_a_simulation_runs_rollups_of_rollups_in_order():
    twins = SimulatedTwins()
    twins.upsert("default", {"id": "urn:x:l", "type": "Line", "site": rel("urn:x:s")}, 0)
    twins.upsert("default", {"id": "urn:x:p", "type": "Pump", "line": rel("urn:x:l"), "flow": 3}, 0)
    twins.roll_up(to_config({"rollups": [PLANT, FLOW]}).rollups, 0)
    assert twins.shown("default", "urn:x:s")["total"]["value"] == 3


@pytest.mark.parametrize(
    ("rollups", "key", "cause"),
    [
        ([FLOW | {"write": {"total": "median"}}], "rollups[0].write", "median"),
        ([FLOW | {"write": {"location": "sum"}}], "rollups[0]", "cannot name a Property"),
        ([FLOW | {"staleAfter": "soon"}], "rollups[0]", "not a duration"),
        ([FLOW | {"attribute": "a b"}], "rollups[0]", "attribute: "),
        ([FLOW | {"groupBy": None}], "rollups[0]", "`twin.id` must be"),
        ([FLOW | {"twin": {"type": "Pump"}}], "rollups[0]", "must differ"),
        ([FLOW | {"twin": {"type": "Line", "id": "a {group}"}}], "rollups[0]", "not a URI"),
        ([FLOW, FLOW], "", "two rollups have the id"),
        ([FLOW, FLOW | {"id": "again"}], "", "both write total"),
        ([FLOW, PLANT | {"twin": {"type": "Pump"}, "write": {"flow": "sum"}}], "", "in a loop"),
    ],
)
def test_a_bad_rollup_is_refused_with_its_key(rollups, key, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        to_config({"rollups": rollups})
    assert refusal.value.key.startswith(key)
