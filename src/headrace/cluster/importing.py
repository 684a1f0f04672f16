"""Fills a new cluster from an export: PostgreSQL in one transaction, then JetStream with one snapshot."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace.broker.persistence.packing import pack
from headrace.cluster import stores
from headrace.cluster.change_streams import BOUNDS_KIND
from headrace.cluster.leases import partition_unit
from headrace.cluster.routes.control import PAUSES_KIND
from headrace.cluster.routes.intakes import PINS_KIND, pin_of
from headrace.config.loading import Loaded
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.routes.persistence.definitions import stored_route, was_paused
from headrace.storage.errors import StoreError
from headrace.storage.sqlite.backend import SqliteBackend
from headrace.storage.sqlite.folder import DATABASE_NAME
from headrace.storage.sqlite.store import SqliteStore
from headrace.storage.transfer import records
from headrace.storage.transfer.records import BrokerRecord, Record
from headrace.storage.transfer.to_postgres import import_records
from headrace.storage.transfer.writers import write_broker, write_sink_part


async def import_into_cluster(loaded: Loaded, database: str, source: Iterable[Record]) -> list[str]:
    """Returns what the operator should know."""
    cluster = loaded.config.cluster
    async with stores.unused(loaded.config, "import", cluster.partitions, cluster.brokers) as nats:
        with tempfile.TemporaryDirectory(prefix="headrace-import-") as folder:
            share = _BrokersShare(Path(folder), loaded.folder / (cluster.shared_folder or ""))
            try:
                await import_records(database, partition_unit(0), share.others(source))
            finally:
                await share.close()
            await stores.begin_journal(nats, Path(folder) / DATABASE_NAME)
    return share.notes


class _BrokersShare:
    """Collects the broker's records in an SQLite file, which becomes its first snapshot."""

    def __init__(self, folder: Path, shared_folder: Path) -> None:
        self.notes: list[str] = []
        self._failures: list[Exception] = []
        self._store = SqliteBackend(SqliteStore(folder, LoopClock(), self._failures.append))
        self._journal = self._store.broker_journal()
        self._manifest = self._store.sink_manifest()
        self._shared_folder = shared_folder

    def others(self, source: Iterable[Record]) -> Iterator[Record]:
        """Stores the broker's records, and yields those that belong in PostgreSQL."""
        definitions: dict[str, bytes] = {}
        with_state: set[str] = set()
        first_change, changes_end, has_files = None, 0, False
        for record in source:
            match record:
                case records.BrokerRecord() | records.BrokerPart() | records.BrokerPage():
                    write_broker(self._journal, record)
                    continue
                case records.SinkPart():
                    write_sink_part(self._manifest, record, self._shared_folder)
                    has_files = True
                    continue
                case records.RouteDefinition(route, definition):
                    definitions[route] = definition
                case records.RouteState(route):
                    with_state.add(route)
                case records.TwinBatch(first, end):
                    first_change, changes_end = first if first_change is None else first_change, end
                case records.TwinMark(folded_before):
                    changes_end = max(changes_end, folded_before)
            yield record
        self._put(BOUNDS_KIND, "", pack([changes_end if first_change is None else first_change, changes_end]))
        self._steer_routes(definitions, with_state)
        if has_files:
            self.notes.append(
                f"Before a node starts, copy the file sinks' folders into {self._shared_folder}."
            )

    async def close(self) -> None:
        await self._store.close()
        if self._failures:
            raise StoreError(f"cannot write to the temporary folder: {self._failures[0]}")

    def _steer_routes(self, definitions: dict[str, bytes], with_state: set[str]) -> None:
        paused = [stored_route(each).id for each in definitions.values() if was_paused(each)]
        self._put(PAUSES_KIND, "", pack([1, sorted(paused)]))
        for name in sorted(with_state & definitions.keys()):
            route = stored_route(definitions[name])
            self._put(PINS_KIND, name, pin_of(route))
            self.notes.append(
                f"Route {route.id} brings state: it stays in one partition until its stages or key change."
            )

    def _put(self, kind: str, key: str, value: bytes) -> None:
        write_broker(self._journal, BrokerRecord(DEFAULT_NAMESPACE, kind, key, value))
