"""`headrace export` and `headrace import`."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace.cli.backup import (
    ConfigFlag,
    DataFlag,
    data_folder,
    load_with_stores,
    needing_cluster_extra,
    working,
)
from headrace.config.loading import Loaded
from headrace.core.settings import ConfigError
from headrace.server.stores import SERVER_UNIT, require_driver
from headrace.storage.transfer import records
from headrace.storage.transfer.file import read_export, upgraded_export, write_export
from headrace.storage.transfer.from_sqlite import stored_records
from headrace.storage.transfer.records import Record

_NOUNS = {
    records.BrokerPage: "messages",
    records.RouteDefinition: "routes",
    records.TwinEntity: "entities",
    records.HistoryBlock: "instances of history",
}


def export(file: Path, /, *, config: ConfigFlag = None, data: DataFlag = None) -> None:
    """Write everything in the embedded store to FILE, for `headrace import`. Stop the server first."""
    counts: Counter[type] = Counter()
    with working("Exporting"):
        write_export(file, _counted(stored_records(data_folder(config, data)), counts))
    print(f"Wrote {file} ({_summary(counts)}).")


def import_(
    file: Path, /, *, config: ConfigFlag = None, postgres: str | None = None, nats: str | None = None
) -> None:
    """Fill a new PostgreSQL database, or a new cluster, from FILE, which `headrace export` wrote.

    Parameters
    ----------
    postgres
        The database's URL, as for `headrace serve`.
    nats
        The cluster's NATS servers, as for `headrace serve`. No node may have started yet.
    """
    counts: Counter[type] = Counter()
    with working("Importing"):
        loaded = load_with_stores(config, postgres, nats)
        if loaded.config.postgres is None:
            raise ConfigError("--postgres", "missing; name the database to import into")
        with upgraded_export(file) as path:
            for _ in _counted(
                read_export(path), counts
            ):  # a damaged file is refused before any of it is used
                pass
            notes = asyncio.run(_import(loaded, loaded.config.postgres, read_export(path)))
    print(f"Imported {file} ({_summary(counts)}).", *notes, sep="\n")


async def _import(loaded: Loaded, database: str, source: Iterable[Record]) -> list[str]:
    require_driver()
    if loaded.config.nats is None:
        from headrace.storage.transfer.to_postgres import import_records

        await import_records(database, SERVER_UNIT, source)
        return []
    with needing_cluster_extra():
        from headrace.cluster.importing import import_into_cluster
    return await import_into_cluster(loaded, database, source)


def _counted(source: Iterable[Record], counts: Counter[type]) -> Iterator[Record]:
    for record in source:
        if isinstance(record, records.BrokerPage):
            counts[type(record)] += record.count
        elif isinstance(record, records.HistoryBlock):
            counts[type(record)] += record.info.instances
        else:
            counts[type(record)] += 1
        yield record


def _summary(counts: Counter[type]) -> str:
    return ", ".join(f"{noun}: {counts[kind]:,}" for kind, noun in _NOUNS.items())
