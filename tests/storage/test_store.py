import asyncio
import os
import threading
from pathlib import Path

import pytest

from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.sqlite.store import SqliteStore
from headrace.storage.sqlite.syncer import new_syncer


async def test_the_gate_waits_for_the_sync_and_stays_shut_when_it_fails(tmp_path):
    may_finish = threading.Semaphore(0)
    outcomes = [None, OSError("the disk is gone")]
    failed = asyncio.Event()
    released = []

    def sync(_file):
        may_finish.acquire()
        if error := outcomes.pop(0):
            raise error

    store = SqliteStore(tmp_path, LoopClock(), lambda _: failed.set(), sync)
    store.write("CREATE TABLE t (x)")
    store.gate.hold(lambda: released.append(1))
    await asyncio.sleep(0.05)
    assert released == []
    may_finish.release()
    await on_disk(store.gate)
    store.write("INSERT INTO t VALUES (1)")
    store.gate.hold(lambda: released.append(2))
    may_finish.release()
    await failed.wait()
    await store.close()
    assert released == [1]


async def test_the_log_starts_over_under_steady_writes(tmp_path):
    store = SqliteStore(tmp_path, LoopClock(), pytest.fail, lambda _: None)
    store.write("CREATE TABLE t (id INTEGER PRIMARY KEY, x)")

    def restarts():
        with store.folder.wal_path.open("rb") as log:
            return int.from_bytes(log.read(16)[12:])  # the header's checkpoint sequence number

    await on_disk(store.gate)
    enough = restarts() + 2
    for number in range(10_000):  # how many it takes depends on the disk
        store.write("REPLACE INTO t VALUES (?, randomblob(250000))", (number % 4,))
        await on_disk(store.gate)
        await asyncio.sleep(0.002)
        if has_started_over := restarts() >= enough:
            break
    await store.close()
    assert has_started_over


async def test_a_heavy_read_sees_earlier_writes_and_has_a_time_limit(tmp_path):
    store = SqliteStore(tmp_path, LoopClock(), pytest.fail)
    store.write("CREATE TABLE t AS SELECT 7 AS x")
    assert await store.read_in_thread(lambda db: db.execute("SELECT x FROM t").get, 10) == 7
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    with pytest.raises(TimeoutError):
        await store.read_in_thread(lambda db: db.execute(endless).get, 0.05)
    await store.close()


async def test_a_file_that_cannot_be_synced_is_never_reported_safe():
    outcome = asyncio.get_running_loop().create_future()
    syncer = new_syncer(Path(os.devnull), outcome.set_result)
    syncer.sync(lambda: outcome.set_result("safe"))
    assert isinstance(await outcome, OSError)
    syncer.close()


async def test_the_log_is_copied_as_it_grows_rather_than_all_at_its_end(tmp_path):
    store = SqliteStore(tmp_path, LoopClock(), pytest.fail, lambda _: None)
    store.write("CREATE TABLE t AS SELECT randomblob(8000000) AS x")
    await on_disk(store.gate)
    assert store.checkpoints.log_pages < store.checkpoints.start_at_pages / 2
    async with asyncio.timeout(20):
        while store.folder.database_path.stat().st_size < 8_000_000:
            await asyncio.sleep(0.01)
    await store.close()
