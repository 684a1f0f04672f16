import asyncio
import os
import signal
from contextlib import AsyncExitStack

import pytest

from headrace.core.loop_clock import LoopClock
from headrace.core.waiting import on_disk
from headrace.storage.errors import StoreError, Superseded
from headrace.storage.postgres.migrations import FORMAT_VERSION
from headrace.storage.postgres.routes import PostgresRouteStorage
from headrace.storage.postgres.store import PostgresStore
from tests.support.postgres import Postgres, new_database, sql


@pytest.fixture
def url():
    return new_database()


@pytest.fixture
async def open_store():
    async with AsyncExitStack() as stack:

        async def opened(url, unit="server", epoch=None):
            failure = asyncio.get_running_loop().create_future()
            store = await PostgresStore.open(url, unit, LoopClock(), failure.set_result, epoch)
            stack.push_async_callback(store.close)
            store.failure, store.routes = failure, PostgresRouteStorage(store)
            return store

        yield opened


def seen_by(store):
    return [batch for _, batch in store.routes.batches("r", "t")]


def stored(url):
    return [batch for (batch,) in sql(url, "SELECT batch FROM headrace.route_state ORDER BY position")]


async def test_the_gate_opens_only_once_others_see_the_commit(url, open_store):
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    store, seen = await open_store(url), []
    store.routes.append("r", "t", b"1")
    store.gate.hold(lambda: seen.append(stored(url)))
    assert (seen_by(store), stored(url)) == ([b"1"], [])
    await on_disk(store.gate)
    assert seen == [[b"1"]]
    assert store.read("SHOW synchronous_commit") == [("on",)]


async def test_a_refused_write_fails_the_gate_and_commits_nothing(url, open_store):
    store = await open_store(url)
    store.routes.append("r", "t", b"1")
    store.write("INSERT INTO units VALUES (NULL)")
    store.gate.hold(pytest.fail)
    assert "violates not-null" in str(await store.failure)
    assert (store.gate.synced, stored(url)) == (0, [])


async def test_a_takeover_ends_an_owner_that_is_frozen_in_a_transaction(url, open_store):
    old, bystander = await open_store(url, "routes/1", 4), await open_store(url, "routes/2", 1)
    old.routes.append("r", "t", b"kept")
    await on_disk(old.gate)
    commit, old.gate._commit = old.gate._commit, lambda done: None  # frozen before its COMMIT
    old.routes.append("r", "t", b"stale")
    assert seen_by(old) == [b"kept", b"stale"]
    new = await open_store(url, "routes/1", 5)
    new.routes.append("r", "t", b"new")  # at the position that the frozen transaction has locked
    await on_disk(new.gate)
    commit(pytest.fail)
    await old.failure
    with pytest.raises(Superseded, match="epoch 5"):
        await open_store(url, "routes/1", 4)
    assert seen_by(new) == stored(url) == [b"kept", b"new"]
    assert seen_by(bystander) == []


async def test_of_rivals_that_start_at_once_on_an_empty_database_the_highest_wins(open_store):
    url = new_database("template0")
    opening = [open_store(url, "twins", epoch) for epoch in (2, 4, 1, 3)]
    _, highest, *_ = results = await asyncio.gather(*opening, return_exceptions=True)
    highest.routes.append("r", "t", b"1")
    await on_disk(highest.gate)
    for result in results:
        if isinstance(result, Exception):
            assert isinstance(result, Superseded) or "connection" in str(result)
        elif result is not highest:
            await result.failure
    assert sql(url, "SELECT version FROM headrace.format") == [(FORMAT_VERSION,)]


async def test_a_server_alone_shares_its_database_with_nobody(url, open_store):
    first = await open_store(url)
    rivals = await asyncio.gather(open_store(url), open_store(url, "twins", 1), return_exceptions=True)
    assert all("in use by another server" in str(refusal) for refusal in rivals)
    await first.close()
    await open_store(url)


async def test_a_newer_format_is_refused_untouched(url, open_store):
    sql(url, "CREATE SCHEMA headrace; CREATE TABLE headrace.format AS SELECT 99 AS version")
    with pytest.raises(StoreError, match=r"has format 99.*upgrade Headrace"):
        await open_store(url)
    assert sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'headrace'") == [("format",)]


@pytest.mark.parametrize("ending", ["x@", "%zz@", "/x@", "@x@"])
async def test_a_refused_url_does_not_show_its_password(url, open_store, ending):
    with pytest.raises(StoreError, match=r"authentication failed|expected a URL|write @ as") as refusal:
        await open_store(url.replace("@", ending))
    assert url.split(":")[2][:32] not in str(refusal.value)


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_silent_server_fails_the_gate(url, open_store, monkeypatch, blocking):
    store = await open_store(url)
    [(backend,)] = store.read("SELECT pg_backend_pid()")
    monkeypatch.setattr("headrace.storage.postgres.session.SILENCE_S_MAX", 0.2)
    os.kill(backend, signal.SIGSTOP)
    try:
        store.routes.append("r", "t", bytes(20 << 20))  # more than the socket takes
        if blocking:
            with pytest.raises(StoreError):
                seen_by(store)
        assert "no answer" in str(await store.failure)
    finally:
        os.kill(backend, signal.SIGCONT)


async def test_a_crash_of_postgres_fails_an_idle_store_and_keeps_its_commits(open_store):
    with Postgres() as postgres:
        url = postgres.new_database()
        store = await open_store(url, "twins", 1)
        store.routes.append("r", "t", b"1")
        await on_disk(store.gate)
        postgres.kill()
        await store.failure
        await store.close()
        with pytest.raises(StoreError, match="refused"):
            await open_store(url, "twins", 1)
        postgres.start()
        assert seen_by(await open_store(url, "twins", 1)) == [b"1"]


async def test_a_heavy_read_has_a_time_limit_and_outlives_its_connection(url, open_store):
    store = await open_store(url)
    store.routes.append("r", "t", b"1")

    def read(snapshot):
        return snapshot.fetch("SELECT batch, pg_backend_pid() FROM route_state")[0]

    batch, backend = await store.read_in_thread(read, 30)
    sql(url, "SELECT pg_terminate_backend(%s, 10000)", (backend,))
    assert (await store.read_in_thread(read, 30))[0] == batch == b"1"
    with pytest.raises(TimeoutError):
        await store.read_in_thread(lambda snapshot: snapshot.fetch("SELECT pg_sleep(100)"), 0.1)
    numbers = "SELECT generate_series(1, $1::integer)"
    assert await store.read_in_thread(lambda snapshot: len(list(snapshot.stream(numbers, (999,)))), 30) == 999
