"""`headrace export` and `headrace import`."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from headrace.cli.backup import ConfigFlag, DataFlag, data_folder, working
from headrace.config.loading import find_file, load, settings_from_environment
from headrace.core.settings import ConfigError
from headrace.server.stores import SERVER_UNIT, require_driver
from headrace.storage.transfer import records
from headrace.storage.transfer.file import read_export, write_export
from headrace.storage.transfer.from_sqlite import stored_records
from headrace.storage.transfer.records import Record

_NOUNS = {
    records.BrokerPage: "messages",
    records.RouteDefinition: "routes",
    records.TwinEntity: "entities",
    records.HistoryChunk: "instances of history",
}


def export(file: Path, /, *, config: ConfigFlag = None, data: DataFlag = None) -> None:
    """Write everything in the embedded store to FILE, for `headrace import`. Stop the server first."""
    counts: Counter[type] = Counter()
    with working("Exporting"):
        write_export(file, _counted(stored_records(data_folder(config, data)), counts))
    print(f"Wrote {file} ({_summary(counts)}).")


def import_(file: Path, /, *, config: ConfigFlag = None, postgres: str | None = None) -> None:
    """Fill a new PostgreSQL database from FILE, which `headrace export` wrote.

    Parameters
    ----------
    postgres
        The database's URL. By default HEADRACE_POSTGRES, or else the one in the config file.
    """
    counts: Counter[type] = Counter()
    with working("Importing"):
        url = postgres or load(find_file(config), settings_from_environment()).config.postgres
        if url is None:
            raise ConfigError("--postgres", "missing; name the database to import into")
        require_driver()
        from headrace.storage.transfer.to_postgres import import_records

        for _ in _counted(read_export(file), counts):  # a damaged file is refused before any of it is used
            pass
        asyncio.run(import_records(url, SERVER_UNIT, read_export(file)))
    print(f"Imported {file} ({_summary(counts)}).")


def _counted(source: Iterable[Record], counts: Counter[type]) -> Iterator[Record]:
    for record in source:
        if isinstance(record, records.BrokerPage | records.HistoryChunk):
            counts[type(record)] += record.count
        else:
            counts[type(record)] += 1
        yield record


def _summary(counts: Counter[type]) -> str:
    return ", ".join(f"{noun}: {counts[kind]:,}" for kind, noun in _NOUNS.items())
