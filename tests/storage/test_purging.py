"""Clearing the embedded store's file loses nothing and leaves nothing, while commits go on."""

import asyncio
import random

import pytest

from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.sqlite import purging
from headrace.storage.sqlite.store import SqliteStore

_TABLES = """CREATE TABLE plain (id INTEGER PRIMARY KEY, body BLOB); CREATE INDEX bodies ON plain (body);
    CREATE TABLE keyed (id INTEGER PRIMARY KEY, body BLOB) WITHOUT ROWID"""
_SIZES = (1, 3, 8, 40, 130, 400, 510, 560, 1100, 2600)


@pytest.mark.parametrize("seed", range(3))
def test_deleted_bytes_go_and_all_others_stay(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(purging, "_PAGES_PER_ROUND", 1024)
    monkeypatch.setattr(purging, "_LOOP_CLEARS_PAGES_MAX", 64 << 2 * seed)
    chance, rows, failures = random.Random(seed), {}, []

    def put(store, word):
        key = chance.randrange(-700, 700) * 2**52
        rows[key] = word * (chance.choice(_SIZES) + chance.randrange(9))
        for table in ("plain", "keyed"):
            store.write(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, rows[key]))

    def held():
        return b"".join(path.read_bytes() for path in tmp_path.glob("headrace.db*"))

    async def run():
        store = SqliteStore(tmp_path, LoopClock(), failures.append)
        store.write(_TABLES)
        for _ in range(1500):
            put(store, chance.choice([b"<secret>", b"<public>"]))
        await on_disk(store.gate)
        for key in [key for key, body in rows.items() if b"secret" in body]:
            del rows[key]
            store.write("DELETE FROM plain WHERE id = ?; DELETE FROM keyed WHERE id = ?", (key, key))
        await on_disk(store.gate)
        assert store.reusable_bytes()
        purge, commits = asyncio.create_task(purging.purge(store)), 0
        while not purge.done():
            put(store, b"<recent>")
            store.release_free_pages(1)
            await on_disk(store.gate)
            commits += 1
        await purge
        assert commits > 3
        for _ in range(50):  # what it still has in memory must not bring any back
            put(store, b"<recent>")
        await on_disk(store.gate)
        store.db.release_memory()
        assert store.read("PRAGMA integrity_check") == [("ok",)]
        assert dict(store.read("SELECT * FROM plain")) == dict(store.read("SELECT * FROM keyed")) == rows
        await store.close()

    asyncio.run(run())
    assert (failures, held().count(b"secret"), b"public" in held()) == ([], 0, True)
