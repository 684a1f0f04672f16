"""In format 1 a partition sent all its writes to the unit `twins`. This makes those that never arrived."""

from collections.abc import Callable
from typing import Final

from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import unpack
from headrace.broker.streams.log import Slice
from headrace.broker.streams.stored_stream import StoredStream
from headrace.cluster.leases import TWINS
from headrace.cluster.transport.outbox_relay import CURSOR, PLACE_KIND, WAITING_KIND, stream_name
from headrace.core.waiting import called_back, on_disk
from headrace.storage.postgres.store import PostgresStore
from headrace.storage.postgres.values import digest_of
from headrace.storage.progress import Progress

_TWINS_RECORD: Final = """SELECT value FROM broker_records
    WHERE unit = (SELECT unit FROM units WHERE name = 'twins') AND key = $1"""


async def empty_format_1_outbox(
    store: PostgresStore, unit: str, namespace: Namespace, take: Callable[[list[bytes]], object]
) -> None:
    """Call it before the partition takes any input, so that a device's readings stay in order."""
    stream = namespace.sources.get(stream_name(TWINS))
    if not isinstance(stream, StoredStream):
        return
    # The twins may have committed batches of which the partition never heard.
    places = await store.ask(_TWINS_RECORD, (digest_of(namespace.name, f"{PLACE_KIND} {unit}", ""),))
    offset = first = max([stream.cursors.get(CURSOR, 0), *(unpack(place)[1] for (place,) in places)])
    end, progress = stream.log.next_offset(), Progress(f"the writes that waited in {unit}")
    while offset < end:
        batches, offset = await _read(stream, offset)
        for number, batch in batches:
            take(unpack(batch.body))
            stream.set_cursor(CURSOR, number + 1)
            await on_disk(store.gate)
        progress.report(offset - first, end - first)
    namespace.delete(stream)
    namespace.records.delete(f"{WAITING_KIND} {TWINS}", "")


async def _read(stream: StoredStream, offset: int) -> tuple[Slice, int]:
    return await called_back(lambda done: stream.log.read(offset, lambda found, end: done((found, end))))
