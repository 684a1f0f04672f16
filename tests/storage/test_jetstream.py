"""The log on three real NATS servers: fencing, lost answers, large entries and snapshots."""

import asyncio
import random
import signal

import pytest
import uvloop
from nats import errors
from nats.js.errors import APIError

from headrace.broker.persistence.journal import JournalBatch
from headrace.core.waiting import on_disk
from headrace.storage.errors import StoreError, Superseded
from headrace.storage.jetstream import snapshots
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import JournalAppender, Reader
from headrace.storage.jetstream.replica import Replica
from tests.support.cluster import NatsServers, connected, new_name


@pytest.fixture
async def nats():
    async with connected() as client:
        yield client


async def new_writer(nats):
    writer = JournalAppender(nats)
    await writer.take_over()
    return writer


async def entries(nats):
    found = []
    await Reader(nats, 0, found.append).read_through((await nats.state(nats.journal)).last_seq)
    return found


async def test_an_earlier_owner_cannot_append_and_its_unfinished_entry_is_void(nats, monkeypatch):
    large = random.Random(0).randbytes(3 * nats.chunk_bytes + 1)
    old = await new_writer(nats)
    await old.append(large)
    publish, successors = old._publish, []

    async def overtaken_after_one_chunk(message):
        await publish(message)
        successors.append(await new_writer(nats))

    monkeypatch.setattr(old, "_publish", overtaken_after_one_chunk)
    with pytest.raises(Superseded):
        await old.append(large[::-1])
    await successors[0].append(b"new")
    assert await entries(nats) == [large, b"new"]


async def test_an_append_whose_answer_is_lost_is_there_once(nats, monkeypatch):
    writer = await new_writer(nats)
    publish, answers = nats.streams.publish, []

    async def losing_the_first_answer(*arguments, **options):
        answers.append(await publish(*arguments, **options))
        if len(answers) == 1:
            raise errors.TimeoutError

    monkeypatch.setattr(nats.streams, "publish", losing_the_first_answer)
    await writer.append(b"one")
    await writer.append(b"two")
    assert await entries(nats) == [b"one", b"two"]


async def test_an_append_outlasts_a_stall_of_the_followers():
    with NatsServers() as own:
        nats = Nats(new_name())
        await nats.connect(own.urls, "test")
        await nats.set_up(3, 1)
        name = (await nats.streams.stream_info(nats.journal)).cluster.leader
        [leader] = [server for server in own.servers if server.folder.name == name]
        await nats.close()
        nats = Nats(nats.name)
        await nats.connect([leader.url], "test")
        writer = await new_writer(nats)
        followers = [server.process for server in own.servers if server is not leader]
        for process in followers:
            process.send_signal(signal.SIGSTOP)
        appending = asyncio.create_task(writer.append(b"one"))
        await asyncio.wait([appending], timeout=3)  # its first attempt has timed out by then
        for process in followers:
            process.send_signal(signal.SIGCONT)
        await appending
        await writer.append(b"two")
        assert await entries(nats) == [b"one", b"two"]
        await nats.close()


@pytest.fixture
def refusing_early(nats, monkeypatch):
    """As from NATS 2.12: the next write times out, and retries are refused before it can be read."""
    publish, calls = nats.streams.publish, []

    async def stalled(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 1:
            raise errors.TimeoutError
        if len(calls) == 4:
            await publish(*arguments, **options)
        if len(calls) <= 4:
            raise APIError(code=400, err_code=10071)
        return await publish(*arguments, **options)

    return lambda: monkeypatch.setattr(nats.streams, "publish", stalled)


async def test_a_retry_that_is_refused_early_is_no_takeover(nats, refusing_early):
    writer = await new_writer(nats)
    refusing_early()
    await writer.append(b"one")
    await writer.append(b"two")
    assert await entries(nats) == [b"one", b"two"]


async def test_a_retry_that_is_refused_early_loses_no_lease(nats, refusing_early):
    refusing_early()
    revision = await nats.replace("unit", b"ours", 0)
    assert await nats.value("unit") == (b"ours", revision)
    assert await nats.replace("unit", b"theirs", 0) is None


async def test_snapshots_bound_the_journal_and_a_replica_that_fell_behind_starts_from_one(nats, tmp_path):
    failures = []
    owner, laggard = (Replica(nats, tmp_path / name, 100_000, failures.append) for name in "ab")
    await owner.take_over()
    await laggard.catch_up()
    journal, expected = owner.broker_journal(), {}
    for number in range(300):
        batch = JournalBatch()
        batch.records["n", "kind", f"key {number % 7}"] = value = b"%d" % number * 300
        expected["n", "kind", f"key {number % 7}"] = value
        journal.append(batch)
        await on_disk(owner.gate)
        if number % 20 == 0 and owner._snapshotting is not None:
            await owner._snapshotting
    await owner._snapshotting
    state = await nats.state(nats.journal)
    assert state.last_seq == 301 and state.messages < 80
    assert (await nats.state(nats.snapshots)).messages == len((await snapshots.newest(nats))[0].chunks)

    await laggard.take_over()
    assert {tuple(row[:3]): row[3] for row in laggard.broker_journal().records()} == expected
    journal.append(batch)
    while not failures:
        await asyncio.sleep(0.01)
    assert [type(failure) for failure in failures] == [Superseded]
    assert owner.gate.synced < owner.gate.latest
    await owner.close()
    await laggard.close()


async def test_a_damaged_snapshot_is_refused(nats, tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 1000)
    await snapshots.upload(nats, tmp_path / "file", 1)
    await nats.streams.purge_stream(nats.snapshots)
    with pytest.raises(StoreError, match=r"snapshot .* is damaged"):
        await snapshots.download(nats, tmp_path / "copy")


async def test_a_cluster_of_a_newer_format_is_refused(nats):
    await nats.bucket.put("charter", b'{"format": 99}')
    with pytest.raises(StoreError, match=r"has format 99.*upgrade Headrace"):
        await nats.set_up(3, 1)


def test_a_publish_that_meets_a_closed_socket_before_the_reader_does_raises_nothing():
    async def publish():
        async with connected() as nats:
            client = nats.client
            client._flusher_task.cancel()  # as it ends itself, when it is the first to meet that socket
            await asyncio.sleep(0)
            client._transport._io_writer.transport.abort()
            await client.publish("nobody", b"x")
            assert (await nats.state(nats.journal)).last_seq == 0

    uvloop.run(publish())
