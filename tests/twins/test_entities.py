import asyncio

from headrace.twins.model.times import format_instant
from headrace.twins.query.entity_query import EntityQuery
from tests.support.entity_twins import stored_entities
from tests.support.tenant import NULL, VOCABULARY

HOUR_MS = 3_600_000


def after_ms(stored, ms):
    return format_instant((stored.clock.now_ms() + ms) * 1000)


def summary(change):
    return {
        item.name.removeprefix(VOCABULARY): (item.previous is not None, not item.is_deleted, item.differs())
        for item in change.instances
    }


async def test_a_change_lists_only_the_instances_that_were_written(tmp_path):
    async with stored_entities(tmp_path) as stored:
        await stored.write(
            "createEntity", {"id": "urn:x:1", "type": "T", "same": 1, "flag": 1, "gone": 1, "left": 1}
        )
        summaries = []
        stored.entities.listeners.append(lambda change: summaries.append(summary(change)))
        await stored.write("updateEntity", {"id": "urn:x:1", "same": 1, "flag": True, "gone": NULL, "new": 1})
    assert summaries[0] == {
        "same": (True, True, False),
        "flag": (True, True, True),
        "gone": (True, False, True),
        "new": (False, True, True),
    }
    assert stored.changes[0].at < stored.changes[1].at


async def test_4_22_expiry_holds_after_a_restart(tmp_path):
    async with stored_entities(tmp_path) as stored:
        soon = after_ms(stored, HOUR_MS)
        for number in range(450):
            await stored.write("createEntity", {"id": f"urn:x:{number}", "type": "T", "expiresAt": soon})
        brief = {"value": 1, "expiresAt": soon}
        await stored.write(
            "createEntity", {"id": "urn:x:stays", "type": "T", "a": brief, "b": {"value": 1, "c": brief}}
        )
    async with stored_entities(tmp_path) as stored:
        assert (await stored.entities.query("default", EntityQuery(count=True))).total == 451
        stored.clock.shift_ms = HOUR_MS
        assert stored.entities.get("default", "urn:x:0") is None
        (left,) = (await stored.entities.query("default", EntityQuery())).entities
        assert {name: item.get("attrs") for name, (item,) in left["attrs"].items()} == {VOCABULARY + "b": {}}
        assert [change.operation for change in stored.changes] == ["expire"] * 451


async def test_4_22_listeners_hear_of_an_expiry_that_nobody_reads(tmp_path):
    async with stored_entities(tmp_path) as stored:
        expired = asyncio.Event()
        stored.entities.listeners.append(lambda change: change.effect == "delete" and expired.set())
        sweeper = asyncio.create_task(stored.entities.keep_expiring())
        await asyncio.sleep(0)
        await stored.write("createEntity", {"id": "urn:x:1", "type": "T", "expiresAt": after_ms(stored, 30)})
        await asyncio.wait_for(expired.wait(), 8)
        sweeper.cancel()
