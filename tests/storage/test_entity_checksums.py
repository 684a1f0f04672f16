import sqlite3
from contextlib import closing

import pytest

from headrace.storage.errors import StoreError
from headrace.storage.sqlite.backup import verify
from headrace.storage.transfer.from_sqlite import stored_records
from tests.support.entity_twins import stored_entities


@pytest.mark.parametrize(
    ("damage", "entity_id"),
    [
        ("body = CAST(substr(body, 1, length(body) - 3) || '7]' || char(10) AS BLOB)", "urn:x:1"),
        ("id = 'urn:x:3'", "urn:x:3"),
        ("ranks = x'80'", "urn:x:1"),
    ],
    ids=["a value", "the id", "the ranks"],
)
async def test_a_changed_row_is_found_by_verify_and_is_neither_served_nor_exported(
    tmp_path, damage, entity_id
):
    async with stored_entities(tmp_path) as stored:
        for number in (1, 2):
            await stored.write("createEntity", {"id": f"urn:x:{number}", "type": "Pump", "flow": 1})
        await stored.journal_maintenance.stop()
        path = stored.store.folder.database_path
    verify(path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"UPDATE twin_entities SET {damage} WHERE entity = 1")
    with pytest.raises(StoreError, match="1 entities do not match"):
        verify(path)
    with pytest.raises(StoreError, match=entity_id):
        list(stored_records(path.parent))
    async with stored_entities(tmp_path) as stored:
        assert stored.entities.get("default", "urn:x:2") is not None
        with pytest.raises(StoreError, match=entity_id):
            stored.entities.get("default", entity_id)
