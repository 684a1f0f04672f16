"""`headrace backup`, `restore` and `verify`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from headrace.cli.exits import fail, refuse
from headrace.config.loading import Loaded, find_file, load, settings_from_environment
from headrace.config.schema import Config
from headrace.core.settings import ConfigError
from headrace.storage.errors import StoreError
from headrace.storage.sqlite import backup as copies
from headrace.storage.transfer import archive

ConfigFlag = Annotated[Path | None, Parameter(name=["--config", "-c"], help="The server's config file.")]
DataFlag = Annotated[Path | None, Parameter(help="The server's data folder.")]
PostgresFlag = Annotated[str | None, Parameter(help="The database's URL, as for `headrace serve`.")]
NatsFlag = Annotated[str | None, Parameter(help="A cluster's NATS servers, as for `headrace serve`.")]


def backup(
    file: Path,
    /,
    *,
    config: ConfigFlag = None,
    data: DataFlag = None,
    postgres: PostgresFlag = None,
    nats: NatsFlag = None,
) -> None:
    """Write a consistent copy of the store to FILE. The server or the cluster may be running."""
    with working("Backing up"):
        settings = _settings(config, data, postgres, nats)
        if settings.postgres is None:
            copies.back_up(Path(settings.data), file)
            copies.verify(file)
        else:
            with needing_cluster_extra():
                from headrace.cluster import backups
            asyncio.run(backups.back_up(settings, settings.postgres, file))
            archive.verify(file)
    print(f"Wrote and verified {file} ({file.stat().st_size / 2**20:,.1f} MiB).")


def restore(
    file: Path,
    /,
    *,
    config: ConfigFlag = None,
    data: DataFlag = None,
    postgres: PostgresFlag = None,
    nats: NatsFlag = None,
    replace: Annotated[
        bool, Parameter(negative="", help="Set aside the embedded store that is there.")
    ] = False,
) -> None:
    """Make the backup in FILE the store. The server must be stopped; a database or a cluster must be new."""
    with working("Restoring"):
        settings = _settings(config, data, postgres, nats)
        if settings.postgres is None:
            if archive.is_archive(file):
                raise ConfigError("--postgres", f"{file} is a backup of PostgreSQL; name a new database")
            aside = copies.restore(file, Path(settings.data), replace)
            place = f"{settings.data}." + (f" The earlier store is in {aside}." if aside else "")
        elif archive.is_archive(file):
            with needing_cluster_extra():
                from headrace.cluster import backups
            asyncio.run(backups.restore(settings, settings.postgres, file))
            place = "the database." if settings.nats is None else f"the cluster {settings.cluster.name}."
        else:
            copies.verify(file)
            raise ConfigError(
                "postgres",
                f"{file} is of the embedded store; restore it with --data, then export and import it",
            )
    print(f"Restored {file} into {place}")


def verify(file: Path | None = None, /, *, config: ConfigFlag = None, data: DataFlag = None) -> None:
    """Check a backup, or else the embedded store, for damage. The server may be running."""
    with working("Verifying"):
        if (path := file) is None:
            settings = _settings(config, data)
            if settings.postgres is not None:  # a store that is left in the folder is out of date
                raise ConfigError(
                    "postgres", "the data is in PostgreSQL; name a backup, or a store with --data"
                )
            path = Path(settings.data)
        (archive if archive.is_archive(path) else copies).verify(path)
    print(f"{path} is sound.")


def data_folder(config: Path | None, data: Path | None) -> Path:
    """The folder that `headrace serve` would use with the same flags."""
    return Path(_settings(config, data).data)


def load_with_stores(config: Path | None, postgres: str | None, nats: str | None) -> Loaded:
    """The config that `headrace serve` would have with the same flags."""
    flags = {key: value for key, value in {"postgres": postgres, "nats": nats}.items() if value}
    return load(find_file(config), settings_from_environment() | flags)


def _settings(
    config: Path | None, data: Path | None, postgres: str | None = None, nats: str | None = None
) -> Config:
    """--data alone names an embedded store, whatever the config says."""
    if data is not None and not (postgres or nats):
        return Config(data=str(data))
    settings = load_with_stores(config, postgres, nats).config
    if settings.nats is not None and settings.postgres is None:
        raise ConfigError("--postgres", "missing; a cluster keeps its routes and twins there")
    return settings


@contextmanager
def needing_cluster_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise StoreError(f"this needs {error.name}: pip install 'headrace[cluster]'") from None


@contextmanager
def working(activity: str) -> Iterator[None]:
    try:
        with Console(stderr=True).status(activity):
            yield
    except ConfigError as error:
        refuse(error)
    except StoreError as error:
        fail(str(error))
