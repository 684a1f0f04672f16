"""What the embedded store needs of its disk, and how it gives back what it has freed.

A commit goes to the log, which needs real space however many free pages the database has. Copying the log
may then grow the database. Free pages are moved to the file's end, a few for each commit, and cut off.
"""

import shutil
from typing import Final

from headrace.storage.sqlite.checkpoints import LOG_AHEAD_BYTES, START_AT_PAGES_MAX
from headrace.storage.sqlite.folder import INCREMENTAL_VACUUM
from headrace.storage.sqlite.preallocation import allocated_bytes, preallocate
from headrace.storage.sqlite.store import SqliteStore

_START_AT_PAGES_MIN: Final = 256
_FREE_SPACE_PER_LOG: Final = 16  # on a small disk the log is copied sooner
# While the disk has room, free pages are kept up to this, and until they have gone unused for a while.
_SPARE_PAGES: Final = 2048
_UNUSED_MS: Final = 3000
_PAGES_PER_STEP: Final = 128
_LOG_PAGES_PER_MOVE: Final = 3  # the page, its parent and its entry in the pointer map


class DiskSpace:
    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self._checkpoints = store.checkpoints
        self._clock = store.gate.clock
        self._page_bytes: int = store.db.pragma("page_size")
        self._can_shrink: bool = store.db.pragma("auto_vacuum") == INCREMENTAL_VACUUM
        self._window_ms = self._clock.monotonic_ms()
        self._fewest_free_pages = 0  # since `_window_ms`
        self._pages_to_return = 0
        self._is_returning = False

    def manage(self, free_bytes: int, is_short: bool) -> int:
        """Returns how many of the disk's `free_bytes` it needs for what it has taken in, and for its log."""
        store, checkpoints = self._store, self._checkpoints
        log_bytes = store.folder.wal_path.stat().st_size
        pages = (free_bytes + log_bytes) // _FREE_SPACE_PER_LOG // self._page_bytes
        checkpoints.start_at_pages = min(max(pages, _START_AT_PAGES_MIN), START_AT_PAGES_MAX)
        usual_log_bytes = 2 * checkpoints.start_at_pages * self._page_bytes  # it grows while it is copied
        database_bytes: int = store.db.pragma("page_count") * self._page_bytes
        growth = database_bytes - store.folder.database_path.stat().st_size
        is_log_oversized = log_bytes > 2 * usual_log_bytes
        if is_log_oversized or (checkpoints.log_pages and (growth < 0 or (is_short and growth > 0))):
            checkpoints.request(is_log_oversized)
        store.checkpoint_if_idle()
        if self._can_shrink:
            self._plan_return(is_short)
        lacking = max(database_bytes - allocated_bytes(checkpoints.database_file), 0)
        needed = lacking + max(usual_log_bytes - allocated_bytes(checkpoints.log_file), 0)
        if free_bytes > lacking + 2 * LOG_AHEAD_BYTES:  # the last of the disk goes to whichever needs it
            preallocate(checkpoints.database_file, database_bytes)
            preallocate(checkpoints.log_file, checkpoints.log_pages * self._page_bytes + LOG_AHEAD_BYTES)
        return needed

    def _plan_return(self, is_short: bool) -> None:
        free_pages: int = self._store.db.pragma("freelist_count")
        self._fewest_free_pages = min(self._fewest_free_pages, free_pages)
        now_ms = self._clock.monotonic_ms()
        if is_short and free_pages >= _PAGES_PER_STEP:
            self._pages_to_return = free_pages
        elif now_ms - self._window_ms >= _UNUSED_MS:
            self._pages_to_return = self._fewest_free_pages - _SPARE_PAGES
            self._window_ms, self._fewest_free_pages = now_ms, free_pages
        if not self._is_returning:
            self._return_some()

    def _return_some(self) -> None:
        store = self._store
        self._is_returning = self._pages_to_return > 0 and not store.is_closing and self._log_has_room()
        if self._is_returning:
            self._pages_to_return -= _PAGES_PER_STEP
            store.release_free_pages(_PAGES_PER_STEP)
            store.gate.hold(lambda: self._clock.call_soon(self._return_some))

    def _log_has_room(self) -> bool:
        """False while a reader keeps the log from restarting, since each step would then use up space."""
        folder, checkpoints = self._store.folder, self._checkpoints
        room = shutil.disk_usage(folder.path).free + allocated_bytes(checkpoints.log_file)
        pages_after = checkpoints.log_pages + _PAGES_PER_STEP * _LOG_PAGES_PER_MOVE
        return (
            checkpoints.log_pages < 2 * checkpoints.start_at_pages and pages_after * self._page_bytes < room
        )
