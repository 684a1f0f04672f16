"""What history stores, what it frees, and how little it reads."""

import asyncio

import pytest

from headrace.core.calendars import Calendar
from headrace.core.functions import Functions
from headrace.twins.history import scan, writes
from headrace.twins.history.answers import AnswerOptions
from headrace.twins.history.blocks import decode_block
from headrace.twins.history.report import Report
from headrace.twins.history.window import TemporalQuery, parse_temporal_query
from headrace.twins.log import feed
from headrace.twins.log.batches import DELETE_TEMPORAL
from headrace.twins.model.errors import ResourceNotFound
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.projection import Projection
from headrace.twins.model.rendering import Rendering
from headrace.twins.query.entity_query import EntityQuery, Selector
from tests.support.recorded_history import CALL, at, recorded
from tests.support.tenant import PUMP

DAY_MS = 86_400_000
HOUR_S = 3600


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the blocks that reads decode."""
    ids = []
    monkeypatch.setattr(scan, "decode_block", lambda *block: ids.append(block[0]) or decode_block(*block))
    return ids


def stored_values(twins):
    blocks = twins.select("SELECT id, data FROM history_blocks")
    return [value for block in blocks for value in decode_block(*block).values()]


async def test_values_of_every_type_stay_exact(store_place):
    values = [0.1, -0.0, 5e-324, 1.7e308, 21, 21.0, 2**53 + 1, -(2**63), 10**400, True, 1, "1", "", "ü\0😀"]
    values += [[], [1, [True]], {"a": {"b": 2**70}}, {"@type": "DateTime", "@value": at(0)}, "x" * 100_000]
    async with recorded(store_place) as twins:
        for count in (1, 20):  # in the head, in a page, and then in chunks
            await twins.add(enumerate(values * count))
            for step in (twins.flush, twins.run_due_steps, twins.run_due_steps):
                assert repr(await twins.values()) == repr(values * count)
                await step()
        assert twins.select("SELECT DISTINCT segment FROM history_blocks") == [(0,)]


async def test_hourly_figures_of_interleaved_back_fill_come_from_summaries(store_place, decoded):
    async with recorded(store_place) as twins:
        for start in range(2800, 2800 + 2 * HOUR_S, 1800):  # 2800 s after the start is a whole hour
            for second in range(start, start + 1800, 2):
                await twins.take(PUMP, "flow", [(second + 100 * HOUR_S, 1.5, None), (second, 4, None)])
            await twins.flush()
            await twins.run_due_steps()
        report = Report(Calendar(HOUR_S * 10**6), Functions(("count", "sum")))
        table = await twins.history.rows(
            CALL, EntityQuery([Selector(ids=[PUMP])]), TemporalQuery(), report, lambda table: table
        )
        assert repr([each.values() for each in table.cells.values()]) == repr(
            [[1800] * 4, [7200, 7200, 2700.0, 2700.0]]
        )
        assert (decoded, twins.rows("history_blocks")) == ([], 4)


async def test_devices_that_report_seldom_cost_no_row_each(store_place):
    ids = [f"urn:x:{number}" for number in range(1500)]
    async with recorded(store_place) as twins:
        for minute in range(3):
            await twins.stored.entities.load("default", ids)
            for entity_id in ids:
                await twins.take(entity_id, "flow", [(60 * minute, minute, None)])
            records = twins.select("SELECT record FROM history_entities")
            await twins.flush()
        assert twins.select("SELECT record FROM history_entities") == records
        assert twins.rows("history_blocks") == 3
        document = await twins.document(ids[777])
        assert [each["value"] for each in document["flow"]] == [0, 1, 2]
        assert document["modifiedAt"] == document["flow"][-1]["createdAt"]


async def test_reads_write_nothing(store_place):
    async with recorded(store_place) as twins:
        await twins.add([(0, 1)])
        assert await twins.values() == [1]
        commits = twins.stored.store.gate.latest
        assert await twins.values(lastN=1) == [1]
        assert (twins.stored.store.gate.latest, twins.rows("history_entities")) == (commits, 0)


async def test_a_deleted_history_leaves_the_store_and_does_not_come_back(store_place):
    async with recorded(store_place) as twins:
        await twins.add([(0, "kept")], "urn:x:other")
        for count in (1000, 5):
            await twins.add([(second, "secret") for second in range(count)])
            await twins.flush()
            await twins.run_due_steps()
        await twins.history.write(CALL, writes.TemporalWrite(DELETE_TEMPORAL, PUMP))
        await twins.add([(1, "new")])
    async with recorded(store_place) as twins:
        assert await twins.values() == ["new"]
        await twins.run_due_steps()
        assert stored_values(twins) == ["kept"]


async def test_retention_reaches_an_old_instance_in_a_block_with_newer_ones(store_place):
    async with recorded(store_place, history={"retention": "10d"}) as twins:
        await twins.add([(0, "secret")])
        twins.stored.clock.shift_ms = 6 * DAY_MS
        await twins.add([(1, "recent")])
        await twins.flush()
        twins.stored.clock.shift_ms = 12 * DAY_MS
        await twins.run_due_steps()
        assert stored_values(twins) == ["recent"]


async def test_retention_hides_at_once_and_then_frees_the_rows(store_place):
    async with recorded(store_place, history={"retention": "10d"}) as twins:
        await twins.add([(0, "old")], "urn:x:idle")
        await twins.stored.write("createEntity", {"id": PUMP, "type": "Pump", "flow": "old"})
        for days, value in ((6, "recent"), (12, "new")):
            twins.stored.clock.shift_ms = days * DAY_MS
            await twins.run_due_steps()
            await twins.stored.write("updateEntity", {"id": PUMP, "flow": value})
            await twins.flush()
        assert await twins.values() == ["recent", "new"]
        with pytest.raises(ResourceNotFound):
            await twins.values("urn:x:idle")
        twins.stored.clock.shift_ms = 17 * DAY_MS
        assert await twins.values() == ["new"]
        assert (twins.rows("history_entities"), stored_values(twins)) == (1, ["recent", "new"])
        twins.stored.clock.shift_ms = 30 * DAY_MS
        await twins.run_due_steps()
        assert (twins.rows("history_entities"), twins.rows("history_blocks")) == (0, 0)
        assert twins.stored.entities.get("default", PUMP)["attrs"][CORE.expand("flow")][0]["value"] == "new"


async def test_retention_counts_from_the_recording_not_the_observation(store_place):
    async with recorded(store_place, history={"retention": "1d"}) as twins:
        await twins.add([(-(10**9), "from 1992")])
        await twins.flush()
        await twins.run_due_steps()
        assert await twins.values() == ["from 1992"]


@pytest.mark.parametrize(("limit", "days"), [({"retention": "1d"}, 2), ({"bytesMax": 1000}, 0.01)], ids=str)
async def test_the_change_streams_are_trimmed_but_history_is_not(store_place, limit, days):
    async with recorded(store_place, feed=limit) as twins:
        for number in range(40):
            await twins.add([(number, number)])
            await twins.run_due_steps()
        twins.stored.clock.shift_ms = int(days * DAY_MS)
        await twins.add([(40, 40)])
        await twins.run_due_steps()
        answers = asyncio.Queue()
        for _ in range(600):  # on PostgreSQL, trimming goes on in the background
            feed.read(
                twins.journal, "default", "TEMPORALENTITY", 0, lambda found, _: answers.put_nowait(found)
            )
            if len(events := await answers.get()) < 10:
                break
            await asyncio.sleep(0.05)
        assert len(events) < 10
        assert [event.offset for event in events] == list(range(41 - len(events), 41))
    async with recorded(store_place, feed=limit) as twins:
        assert await twins.values() == list(range(41))
        assert twins.journal.next_offset == 41


async def test_a_query_decodes_nothing_that_misses_its_window(store_place, decoded):
    async with recorded(store_place) as twins:
        for number in range(100):
            await twins.stored.write("createEntity", {"id": f"urn:x:{number}", "type": "Pump", "flow": 1})
        await twins.flush()
        await twins.stored.write("deleteEntity", {"id": "urn:x:7"})
        await twins.add([(5, "observed")], "urn:x:99")

        async def found(**params):
            window, shape = parse_temporal_query(params), AnswerOptions(Rendering(CORE), Projection())
            answer = await twins.history.query(CALL, EntityQuery(limit=200), window, shape)
            return [document["id"] for document in answer.documents]

        since = {"timerel": "after", "timeAt": at(5)}
        assert await found(**since) == ["urn:x:99"]
        assert await found(**since, timeproperty="deletedAt") == ["urn:x:7"]
        assert await found(timerel="before", timeAt=at(5)) == []
        assert decoded == []
        assert len(await found(**since, timeproperty="createdAt")) == 100
