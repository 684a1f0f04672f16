"""Rids the embedded store's files of all that was deleted.

Deleted bytes stay in free pages, in the unused parts of live pages, and in the log. `secure_delete` misses
the copies that rebalancing a tree leaves behind, so the database is written anew, and the log is emptied.
"""

import asyncio
import shutil
import time
from typing import Final

import apsw

from headrace.core.errors import Unavailable
from headrace.storage.sqlite.store import Store

_READERS_WAIT_S_MAX: Final = 60
_BUSY_MS: Final = 100
_RETRY_S: Final = 0.2


async def purge(store: Store) -> None:
    """Raises `Unavailable`."""
    live_bytes = store.db.pragma("page_count") * store.db.pragma("page_size") - store.reusable_bytes()
    if shutil.disk_usage(store.folder.path).free < 2 * live_bytes:  # a temporary copy, and the log
        raise Unavailable(f"rewriting them takes {(2 * live_bytes >> 20) + 1} MiB of free space")
    try:
        await store.between_transactions(lambda: _vacuum(store.db))
        deadline = time.monotonic() + _READERS_WAIT_S_MAX
        while not await store.between_transactions(lambda: _empty_log(store)):
            if time.monotonic() > deadline:
                raise Unavailable("a long read or a backup is using the write-ahead log")
            await asyncio.sleep(_RETRY_S)
    except apsw.Error as error:
        raise Unavailable(f"SQLite could not rewrite them ({error})") from None


def _vacuum(db: apsw.Connection) -> None:
    usual = db.pragma("temp_store")
    db.pragma("temp_store", "FILE")  # or the copy would be in memory
    try:
        db.execute("VACUUM")
    finally:
        db.pragma("temp_store", usual)


def _empty_log(store: Store) -> bool:
    usual_ms = store.db.pragma("busy_timeout")
    store.db.set_busy_timeout(_BUSY_MS)
    try:
        store.db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except apsw.BusyError:
        return False
    finally:
        store.db.set_busy_timeout(usual_ms)
    store.checkpoints.log_pages = 0
    return True
