"""Backs up a running cluster, or a server on PostgreSQL, and restores it into new stores.

Units hand each other rows through outboxes, so the two stores agree only if both are read as of one moment.
PostgreSQL's commits are paused while its snapshot is taken and the streams' last sequences are read.
Brokers hand each other rows too, so their commits are paused until two readings of their journals agree.
"""

import asyncio
import tempfile
import zipfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Final

import msgspec
from nats.js.api import StreamState

from headrace.cluster import stores
from headrace.cluster.leases import BROKER_UNITS
from headrace.config.schema import Config
from headrace.storage.errors import StoreError
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.partition_copy import PartitionCopy, restore_stream
from headrace.storage.jetstream.partition_stream import PartitionStream
from headrace.storage.jetstream.replica import Replica, pause_journals
from headrace.storage.postgres import dump
from headrace.storage.postgres.migrations import FORMAT_VERSION, migrate
from headrace.storage.postgres.session import PostgresSession
from headrace.storage.sqlite import backup as sqlite_backup
from headrace.storage.transfer import archive

_PAUSE_S_MAX: Final = 2
_PAUSE_JOURNALS_S: Final = 0.5
_ATTEMPTS_MAX: Final = 5


class Manifest(msgspec.Struct):
    format: int
    database: dump.DumpLayout
    partitions: int | None = None  # of a cluster
    brokers: int = 1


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
            nats = await stack.enter_async_context(stores.reached(config, "backup"))
            if not await nats.open() or nats.metadata.id != manifest.database.cluster:
                raise StoreError("the database belongs to another cluster; correct --nats or cluster.name")
            manifest.partitions, manifest.brokers = nats.metadata.partitions, nats.metadata.brokers
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".headrace-", dir=target.parent))
            await _read_both_at_once(nats, url, database, manifest.database, Path(folder))
            brokers = [entry.name for entry in sorted(Path(folder).glob("broker*.db"))]
            for name in brokers:
                sqlite_backup.verify(Path(folder, name))
            for name in (*brokers, *map(archive.partition_entry, range(manifest.partitions))):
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
            unused = stores.unused(config, "restore", manifest.partitions, manifest.brokers)
            nats = await stack.enter_async_context(unused)
        await _make_tables(url)
        await asyncio.to_thread(
            dump.copy_in, database, manifest.database, lambda name: file.open(archive.table_entry(name))
        )
        if nats is not None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-restore-"))
            for number in range(manifest.brokers):
                if (name := archive.broker_entry(number)) in file.namelist():
                    extracted = await asyncio.to_thread(file.extract, name, folder)
                    await stores.begin_journal(nats.of_broker(number), Path(extracted))
            for number in range(nats.metadata.partitions):
                with file.open(archive.partition_entry(number)) as entries:
                    await restore_stream(PartitionStream(nats, number), entries)
            dump.hand_to(database, nats.metadata.id)


async def _read_both_at_once(
    nats: Nats, url: str, database: dump.Connection, layout: dump.DumpLayout, folder: Path
) -> None:
    """Writes the brokers' stores and the partitions' streams, as of the snapshot that `database` then has."""

    async def states() -> tuple[list[int], list[StreamState]]:
        """Journals are read first, since a front appends to the partitions before it tells a broker."""
        return await _journal_ends(journals), await asyncio.gather(*(each.stream.state() for each in copies))

    failures: list[Exception] = []
    journals = [nats.of_broker(each) for each in range(nats.metadata.brokers)]
    replicas = [Replica(each, folder / each.journal, 0, failures.append) for each in journals]
    async with AsyncExitStack() as stack:
        for replica in replicas:
            await replica.catch_up()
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
            sequences, streams = await asking  # through an election, with the commits going on
            if is_in_time:
                ends = zip(copies, streams, strict=True)
                by_unit = dict(zip(BROKER_UNITS, sequences, strict=False))
                await asyncio.gather(*(each.finish(at.first_seq, at.last_seq, by_unit) for each, at in ends))
                copied = [
                    await replicas[number].copy_as_of(sequence, folder / archive.broker_entry(number))
                    for number, sequence in enumerate(sequences)
                    if sequence  # 0 means that the broker has never run
                ]
                if all(copied):
                    break
            database.execute("ROLLBACK")
        else:
            raise StoreError("JetStream was too slow for a consistent backup; try again")
    if failures:
        raise StoreError(f"cannot write to {folder}: {failures[0]}")


async def _journal_ends(journals: list[Nats]) -> list[int]:
    """The last sequence of each broker's journal, all as of one moment."""
    nats, ends = journals[0], None
    while True:
        await pause_journals(nats, _PAUSE_JOURNALS_S)
        states = await asyncio.gather(*(nats.state(each.journal) for each in journals))
        earlier, ends = ends, [state.last_seq for state in states]
        if ends == earlier:
            await pause_journals(nats, 0)
            return ends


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
