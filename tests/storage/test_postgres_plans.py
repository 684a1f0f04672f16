"""Work must follow a table's size even where PostgreSQL's statistics say that it is nearly empty."""

import asyncio

from headrace.core.waiting import on_disk
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.query.documents import read_parameters
from tests.support.entity_twins import stored_entities
from tests.support.postgres import new_database, sql
from tests.support.server import wait_until
from tests.support.tenant import point

SIZE = 2000
QUERIES = [
    {"type": "Pump", "q": "n==1900..1999"},
    {"type": "Pump", "q": "n>=1000;n<1999"},
    {"type": "Pump", "georel": "near;maxDistance==900", "geometry": "Point", "coordinates": "[8.19,47]"},
]


async def test_no_statement_scans_an_index_for_each_entity():
    url = new_database()
    async with stored_entities(url) as stored:

        async def write(operation, numbers):
            for n in numbers:
                document = {"id": f"urn:x:{n}", "type": "Pump", "n": n, "location": point(8 + n / 10_000, 47)}
                await stored.write(operation, document)
            await on_disk(stored.store.gate)

        await write("createEntity", range(2))
        sql(url, "VACUUM ANALYZE")
        await write("updateEntity", range(2))
        await write("createEntity", range(2, SIZE))
        await write("updateEntity", range(SIZE))
        await stored.journal_maintenance.stop()
        for params in QUERIES:
            query = read_parameters(params, CORE)
            query.count = True
            assert (await stored.entities.query("default", query)).total >= 100
    connected = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'headrace'"
    )
    await asyncio.to_thread(wait_until, lambda: not sql(url, connected))  # each reports as it ends
    blocks = dict(sql(url, "SELECT indexrelname, idx_blks_hit + idx_blks_read FROM pg_statio_user_indexes"))
    assert SIZE < blocks["twin_entities_pkey"] <= max(blocks.values()) < 20 * SIZE, blocks
