import asyncio
import threading

import pytest

from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.sqlite.store import Store


async def test_the_gate_waits_for_the_sync_and_stays_shut_when_it_fails(tmp_path):
    may_finish = threading.Semaphore(0)
    outcomes = [None, OSError("the disk is gone")]
    failed = asyncio.Event()
    released = []

    def sync(_file):
        may_finish.acquire()
        if error := outcomes.pop(0):
            raise error

    store = Store(tmp_path, LoopClock(), lambda _: failed.set(), sync)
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
    store = Store(tmp_path, LoopClock(), pytest.fail, lambda _: None)
    store.write("CREATE TABLE t (id INTEGER PRIMARY KEY, x)")
    largest = 0
    for number in range(1200):
        store.write("REPLACE INTO t VALUES (?, randomblob(250000))", (number % 4,))
        await on_disk(store.gate)
        await asyncio.sleep(0.002)
        largest = max(largest, store.folder.wal_path.stat().st_size)
    await store.close()
    assert largest < 250 << 20  # 300 MB went through it


async def test_a_heavy_read_sees_earlier_writes_and_has_a_time_limit(tmp_path):
    store = Store(tmp_path, LoopClock(), pytest.fail)
    store.write("CREATE TABLE t AS SELECT 7 AS x")
    assert await store.read_in_thread(lambda db: db.execute("SELECT x FROM t").get, 10) == 7
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    with pytest.raises(TimeoutError):
        await store.read_in_thread(lambda db: db.execute(endless).get, 0.05)
    await store.close()
