"""Opens the store of a server that runs alone: the embedded one, or a PostgreSQL database."""

import logging
from collections.abc import Callable
from pathlib import Path

from headrace.config.schema import Config
from headrace.core.loop_clock import LoopClock
from headrace.core.settings import ConfigError
from headrace.storage.backend import Backend
from headrace.storage.errors import StoreError
from headrace.storage.sqlite.backend import SqliteBackend
from headrace.storage.sqlite.folder import DATABASE_NAME
from headrace.storage.sqlite.store import SqliteStore

SERVER_UNIT = "server"

log = logging.getLogger(__name__)


async def open_store(config: Config, on_failure: Callable[[Exception], None]) -> Backend:
    if config.nats is not None:
        raise ConfigError("nats", "only `headrace serve` can be a node of a cluster")
    folder = Path(config.data).resolve()
    if config.postgres is None:
        return SqliteBackend(SqliteStore(folder, LoopClock(), on_failure))
    require_driver()
    from headrace.storage.postgres.backend import PostgresBackend

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # archives still go there
    except OSError as error:
        raise StoreError(
            f"cannot use {folder} as the data folder: {error.strerror}; choose another with --data"
        ) from None
    if (folder / DATABASE_NAME).exists():
        log.warning("the embedded store in %s is not used; `headrace export` and `import` move it", folder)
    return await PostgresBackend.open(config.postgres, SERVER_UNIT, LoopClock(), on_failure, folder=folder)


def require_driver() -> None:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise StoreError("PostgreSQL needs its driver: pip install 'headrace[cluster]'") from None
