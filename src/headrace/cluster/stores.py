"""How the commands that back up, restore or import reach a cluster's JetStream."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Final

from headrace.config.schema import Config
from headrace.storage.errors import StoreError
from headrace.storage.jetstream import snapshots
from headrace.storage.jetstream.connection import Nats
from headrace.storage.jetstream.log import JournalAppender

_ANSWER_S_MAX: Final = 60


@asynccontextmanager
async def reached(config: Config, command: str) -> AsyncIterator[Nats]:
    if config.nats is None:
        raise StoreError("this is a cluster's data, and its queues are in NATS; add --nats")
    nats = Nats(config.cluster.name)
    try:
        async with _in_time():
            await nats.connect(config.nats_urls(), f"headrace {command}")
            await nats.persist("reach JetStream", nats.streams.account_info)
        yield nats
    finally:
        await nats.close()


@asynccontextmanager
async def unused(config: Config, command: str, partitions: int, brokers: int) -> AsyncIterator[Nats]:
    """A cluster with its streams, in which no node has run."""
    async with reached(config, command) as nats:
        async with _in_time():
            if await nats.open():
                is_alike = (nats.metadata.partitions, nats.metadata.brokers) == (partitions, brokers)
                if not is_alike or (await nats.state(nats.journal)).last_seq:
                    raise StoreError(
                        f"the cluster {nats.name} has been used; {command} under another cluster.name"
                    )
            await nats.set_up(config.cluster.replicas, partitions, brokers)
        yield nats


async def begin_journal(nats: Nats, database: Path) -> None:
    """Makes a broker's database its first snapshot."""
    writer = JournalAppender(nats)
    await writer.take_over()
    await snapshots.upload(nats, database, writer.sequence)


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_ANSWER_S_MAX):
            yield
    except TimeoutError:
        raise StoreError(f"JetStream did not answer within {_ANSWER_S_MAX} s") from None
