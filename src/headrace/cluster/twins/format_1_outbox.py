"""In format 1 a partition sent all its writes to the unit `twins`. This makes those that never arrived."""

import asyncio
from collections.abc import Callable
from typing import Final

from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import unpack
from headrace.broker.streams.log import Slice
from headrace.broker.streams.stored_stream import StoredStream
from headrace.core.waiting import on_disk
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import digest_of
from headrace.storage.progress import Progress

_STREAM: Final = "$cluster/twins"
_CURSOR: Final = "receiver"
_TWINS_RECORD: Final = """SELECT value FROM broker_records
    WHERE unit = (SELECT unit FROM units WHERE name = 'twins') AND key = $1"""


async def empty_format_1_outbox(
    store: PostgresStore, unit: str, namespace: Namespace, take: Callable[[list[bytes]], object]
) -> None:
    """Before the partition takes any input, so that a device's readings stay in their order."""
    stream = namespace.sources.get(_STREAM)
    if not isinstance(stream, StoredStream):
        return
    # The twins may have committed batches of which the partition never heard.
    places = await store.ask(_TWINS_RECORD, (digest_of(namespace.name, f"conveyor-place {unit}", ""),))
    offset = first = max([stream.cursors.get(_CURSOR, 0), *(unpack(place)[1] for (place,) in places)])
    end, progress = stream.log.next_offset(), Progress(f"the writes that waited in {unit}")
    while offset < end:
        batches, offset = await _read(stream, offset)
        for number, batch in batches:
            take(unpack(batch.body))
            stream.set_cursor(_CURSOR, number + 1)
            await on_disk(store.gate)
        progress.report(offset - first, end - first)
    namespace.delete(stream)
    namespace.records.delete("conveyor-waiting twins", "")


async def _read(stream: StoredStream, offset: int) -> tuple[Slice, int]:
    answer: asyncio.Future[tuple[Slice, int]] = asyncio.get_running_loop().create_future()
    stream.log.read(
        offset, lambda found, following: None if answer.done() else answer.set_result((found, following))
    )
    return await answer
