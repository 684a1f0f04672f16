"""`headrace backup`, `restore` and `verify`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from headrace.cli.exits import fail, refuse
from headrace.config.loading import find_file, load, settings_from_environment
from headrace.core.settings import ConfigError
from headrace.storage.errors import StoreError
from headrace.storage.sqlite import backup as copies

ConfigFlag = Annotated[Path | None, Parameter(name=["--config", "-c"], help="The server's config file.")]
DataFlag = Annotated[Path | None, Parameter(help="The server's data folder.")]


def backup(file: Path, /, *, config: ConfigFlag = None, data: DataFlag = None) -> None:
    """Write a consistent copy of the store to FILE. The server may be running."""
    with working("Backing up"):
        copies.back_up(data_folder(config, data), file)
        copies.verify(file)
    print(f"Wrote and verified {file} ({file.stat().st_size / 2**20:,.1f} MiB).")


def restore(
    file: Path,
    /,
    *,
    config: ConfigFlag = None,
    data: DataFlag = None,
    replace: Annotated[bool, Parameter(negative="", help="Set aside the store that is there.")] = False,
) -> None:
    """Make the backup in FILE the store. The server must be stopped."""
    with working("Restoring"):
        folder = data_folder(config, data)
        aside = copies.restore(file, folder, replace)
    print(f"Restored {file} into {folder}." + (f" The earlier store is in {aside}." if aside else ""))


def verify(file: Path | None = None, /, *, config: ConfigFlag = None, data: DataFlag = None) -> None:
    """Check a backup, or else the store, for damage. The server may be running."""
    with working("Verifying"):
        path = file or data_folder(config, data)
        copies.verify(path)
    print(f"{path} is sound.")


def data_folder(config: Path | None, data: Path | None, even_unused: bool = False) -> Path:
    """The folder that `headrace serve` would use with the same flags."""
    if data is not None:
        return data
    settings = load(find_file(config), settings_from_environment()).config
    if settings.postgres is not None and not even_unused:  # a store that is left there is out of date
        raise ConfigError("postgres", "the data is in PostgreSQL; use its tools, or name a store with --data")
    return Path(settings.data)


@contextmanager
def working(activity: str) -> Iterator[None]:
    try:
        with Console(stderr=True).status(activity):
            yield
    except ConfigError as error:
        refuse(error)
    except StoreError as error:
        fail(str(error))
