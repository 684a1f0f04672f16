"""Backs up a running cluster, or a server on PostgreSQL, and restores it into new stores.

Units hand each other rows through outboxes, so the two stores agree only if both are read as of one moment.
PostgreSQL's commits are paused while its snapshot is taken and the streams' last sequences are read.
"""

import asyncio
import tempfile
import zipfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Final

import msgspec
from nats.js.api import StreamState

from headrace.config.schema import Config
from headrace.storage.errors import StoreError
from headrace.storage.jetstream import snapshots
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import JournalAppender
from headrace.storage.jetstream.partition_copy import PartitionCopy, restore_stream
from headrace.storage.jetstream.partition_stream import PartitionStream
from headrace.storage.jetstream.replica import Replica
from headrace.storage.postgres import dump
from headrace.storage.postgres.migrations import FORMAT_VERSION, migrate
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.sqlite import backup as sqlite_backup
from headrace.storage.transfer import archive

_REACH_S_MAX: Final = 60
_PAUSE_S_MAX: Final = 2
_ATTEMPTS_MAX: Final = 5


class Manifest(msgspec.Struct):
    format: int
    database: dump.DumpLayout
    partitions: int | None = None  # of a cluster


async def back_up(config: Config, url: str, target: Path) -> None:
    async with AsyncExitStack() as stack:
        partial = stack.enter_context(sqlite_backup.new_copy(target, "backup"))
        database = stack.enter_context(dump.connected(url))
        manifest = Manifest(FORMAT_VERSION, dump.layout_of(database))
        file = stack.enter_context(zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1))
        if manifest.database.cluster is None:
            dump.begin_reading(database, manifest.database)
            dump.take_snapshot(database, manifest.database)
        else:
            nats = await stack.enter_async_context(_reached(config))
            if not await nats.open() or nats.metadata.id != manifest.database.cluster:
                raise StoreError("the database belongs to another cluster; correct --nats or cluster.name")
            manifest.partitions = nats.metadata.partitions
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".headrace-", dir=target.parent))
            await _read_both_at_once(nats, url, database, manifest.database, Path(folder))
            sqlite_backup.verify(Path(folder, archive.BROKER))
            for name in (archive.BROKER, *map(archive.partition_entry, range(manifest.partitions))):
                file.write(Path(folder, name), name)
        dump.copy_out(
            database,
            manifest.database,
            lambda name: file.open(archive.table_entry(name), "w", force_zip64=True),
        )
        file.writestr(archive.MANIFEST, msgspec.json.encode(manifest))


async def restore(config: Config, url: str, source: Path) -> None:
    archive.verify(source)
    async with AsyncExitStack() as stack:
        file = stack.enter_context(archive.reading(source))
        manifest = _manifest_of(file, source)
        if manifest.partitions is None and config.nats is not None:
            raise StoreError(f"{source} is of a single server, and cannot be restored into a cluster")
        database = stack.enter_context(dump.connected(url))
        dump.check_unused(database)
        nats = None
        if manifest.partitions is not None:
            nats = await stack.enter_async_context(_reached(config))
            await _set_up_unused(nats, config, manifest.partitions)
        await _make_tables(url)
        await asyncio.to_thread(
            dump.copy_in, database, manifest.database, lambda name: file.open(archive.table_entry(name))
        )
        if nats is not None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-restore-"))
            broker = await asyncio.to_thread(file.extract, archive.BROKER, folder)
            writer = JournalAppender(nats)
            await writer.take_over()
            await snapshots.upload(nats, Path(broker), writer.sequence)
            for number in range(nats.metadata.partitions):
                with file.open(archive.partition_entry(number)) as entries:
                    await restore_stream(PartitionStream(nats, number), entries)
            dump.hand_to(database, nats.metadata.id)


async def _read_both_at_once(
    nats: Nats, url: str, database: dump.Connection, layout: dump.DumpLayout, folder: Path
) -> None:
    """Writes the broker's store and the partitions' streams, as of the snapshot that `database` then has."""

    async def states() -> tuple[StreamState, list[StreamState]]:
        """The journal first: what the broker has seen of a front's publishes was in their streams before."""
        return await nats.state(nats.journal), await asyncio.gather(*(each.stream.state() for each in copies))

    failures: list[Exception] = []
    replica = Replica(nats, folder / "replica", 0, failures.append)
    await replica.catch_up()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(replica.close)
        copies = [
            PartitionCopy(
                PartitionStream(nats, each),
                stack.enter_context((folder / archive.partition_entry(each)).open("wb")),
            )
            for each in range(nats.metadata.partitions)
        ]
        for _ in range(_ATTEMPTS_MAX):
            for copy in copies * 2:  # the second time is quick, and leaves little for after the pause
                await copy.catch_up()
            dump.begin_reading(database, layout)
            with dump.commits_paused(url):
                dump.take_snapshot(database, layout)
                asking = asyncio.ensure_future(states())
                is_in_time = bool((await asyncio.wait([asking], timeout=_PAUSE_S_MAX))[0])
            journal, streams = await asking  # through an election, with the commits going on
            if is_in_time:
                ends = zip(copies, streams, strict=True)
                await asyncio.gather(
                    *(each.finish(at.first_seq, at.last_seq, journal.last_seq) for each, at in ends)
                )
                if await replica.copy_as_of(journal.last_seq, folder / archive.BROKER):
                    break
            database.execute("ROLLBACK")
        else:
            raise StoreError("JetStream was too slow for a consistent backup; try again")
    if failures:
        raise StoreError(f"cannot write to {folder}: {failures[0]}")


@asynccontextmanager
async def _reached(config: Config) -> AsyncIterator[Nats]:
    if config.nats is None:
        raise StoreError("this is a cluster's data, and its queues are in NATS; add --nats")
    nats = Nats(config.cluster.name)
    try:
        try:
            async with asyncio.timeout(_REACH_S_MAX):
                await nats.connect(config.nats_urls(), "headrace backup")
                await nats.persist("reach JetStream", nats.streams.account_info)
        except TimeoutError:
            raise StoreError(f"JetStream did not answer within {_REACH_S_MAX} s") from None
        yield nats
    finally:
        await nats.close()


async def _set_up_unused(nats: Nats, config: Config, partitions: int) -> None:
    is_there = await nats.open()
    if is_there and (nats.metadata.partitions != partitions or (await nats.state(nats.journal)).last_seq):
        raise StoreError(f"the cluster {nats.name} has been used; restore under another cluster.name")
    await nats.set_up(config.cluster.replicas, partitions)


async def _make_tables(url: str) -> None:
    session = await PostgresSession.connect(url)
    try:
        await migrate(session)
    finally:
        session.close()


def _manifest_of(file: zipfile.ZipFile, source: Path) -> Manifest:
    text = file.read(archive.MANIFEST)
    if (version := msgspec.json.decode(text)["format"]) > FORMAT_VERSION:
        raise StoreError(
            f"{source} has format {version}, and this Headrace reads formats up to {FORMAT_VERSION}; "
            "upgrade Headrace"
        )
    return msgspec.json.decode(text, type=Manifest)
