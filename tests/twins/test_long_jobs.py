"""Processor time is the tests' to set, so that no outcome depends on the machine's speed."""

import asyncio
import itertools
import math
import time
from unittest.mock import Mock

import pytest
import shapely

from headrace.access.principal import Principal
from headrace.core.turns import TURN_S
from headrace.twins.calls import Call, Write
from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.entity_query import EntityQuery
from headrace.twins.query.geo import parse_geo_query
from headrace.twins.query.q import parse_q
from tests.support.entity_twins import stored_entities
from tests.support.tenant import VOCABULARY, point, rel

CALL = Call("default", CORE, Principal(""))


def pump(number, **members):
    return expand_entity({"id": f"urn:x:{number}", "type": "Pump", **members}, CORE)


def batch(operation, entities):
    return [Write(operation, entity["id"], entity) for entity in entities]


async def changes_in_each_turn(stored, job):
    task, counts = asyncio.create_task(job), []
    while not task.done():
        known = len(stored.changes)
        await asyncio.sleep(0)
        counts.append(len(stored.changes) - known)
    await task
    return [count for count in counts if count]


@pytest.fixture
def each_look_at_the_clock_takes_a_fifth_of_a_second(monkeypatch):
    monkeypatch.setattr(time, "thread_time", itertools.count(step=0.2).__next__)


async def test_a_batch_and_a_purge_give_way_whenever_a_turn_is_over(tmp_path, monkeypatch):
    async with stored_entities(tmp_path) as stored:
        monkeypatch.setattr(time, "thread_time", lambda: len(stored.changes) * TURN_S / 9.5)
        creating = stored.operations.write_batch(CALL, batch("createBatch", map(pump, range(95))))
        assert await changes_in_each_turn(stored, creating) == [10] * 9 + [5]
        purging = stored.operations.purge(CALL, EntityQuery(), None, None)
        assert await changes_in_each_turn(stored, purging) == [10] * 9 + [5]


async def test_a_batch_builds_on_what_was_written_while_it_gave_way(tmp_path, monkeypatch):
    async with stored_entities(tmp_path) as stored:
        monkeypatch.setattr(time, "thread_time", lambda: len(stored.changes))
        writes = batch("upsertBatch", [pump(1), pump(2, a=1)])
        for write in writes:
            write.replace = False
        task = asyncio.create_task(stored.operations.write_batch(CALL, writes))
        await asyncio.sleep(0)
        await stored.write("createEntity", {"id": "urn:x:2", "type": "Pump", "b": 1})
        assert (await task).created == ["urn:x:1"]
        assert stored.entities.get("default", "urn:x:2")["attrs"].keys() == {
            VOCABULARY + "a",
            VOCABULARY + "b",
        }


@pytest.mark.usefixtures("each_look_at_the_clock_takes_a_fifth_of_a_second")
async def test_a_purge_names_and_keeps_an_entity_that_takes_too_long_to_check_again(tmp_path):
    async with stored_entities(tmp_path) as stored:
        await stored.operations.write_batch(CALL, batch("createBatch", [pump(1, n=9), pump(2, n=0)]))
        query = EntityQuery(q=parse_q("|".join(f"n=={number}" for number in range(10)), CORE))
        (failure,) = (await stored.operations.purge(CALL, query, None, None)).errors
        assert (failure["entityId"], failure["error"]["status"]) == ("urn:x:1", 403)
        assert await stored.entities.matching_ids("default", EntityQuery()) == ["urn:x:1"]


@pytest.mark.usefixtures("each_look_at_the_clock_takes_a_fifth_of_a_second")
def test_the_budget_counts_links_and_locations():
    targets = [f"urn:x:{number}" for number in range(10)]
    locations = [{"type": "GeoProperty", "value": point(5, 5), "datasetId": name} for name in targets]
    entity = pump(1, feeds=rel(targets), location=locations)
    for query, member in [
        (EntityQuery(q=parse_q("feeds{flow}", CORE)), "q"),
        (EntityQuery(geo=parse_geo_query("equals", "Point", [0, 0], None, CORE)), "geoQ"),
    ]:
        with pytest.raises(TooComplexQuery, match=f"^{member}: trying it"):
            query.time_limited_predicate(lambda entity_id: None)(entity)


def test_a_polygon_is_examined_once_for_all_subscriptions_and_all_changes(monkeypatch):
    monkeypatch.setattr(shapely, "STRtree", trees := Mock(wraps=shapely.STRtree))
    ring = [[math.cos(step / 50), math.sin(step / 50)] for step in (*range(314), 0)]
    area = pump(1, location={"type": "GeoProperty", "value": {"type": "Polygon", "coordinates": [ring]}})
    queries = [parse_geo_query("contains", "Point", [x, x], None, CORE) for x in (0, 0.5, 0.9)]
    assert [query.matches_in_time(area) for query in queries] == [True, True, False]
    assert trees.call_count == 1

    star = [ring[step * 155 % 314] for step in range(315)]
    tangled = parse_geo_query("within", "Polygon", [star], None, CORE)
    for number in range(3):
        with pytest.raises(TooComplexQuery, match="edges may cross"):
            tangled.matches_in_time(pump(number, location=point(0, 0)))
    assert trees.call_count == 2
