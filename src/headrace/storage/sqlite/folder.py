"""The data folder: its lock against a second server, and the format stamp of its database."""

import contextlib
import fcntl
import os
import stat
from pathlib import Path

import apsw

from headrace.storage.errors import StoreError
from headrace.storage.sqlite.migrations import FORMAT_VERSION, migrate
from headrace.storage.sqlite.migrations.auto_vacuum import shrinkable_copy

DATABASE_NAME = "headrace.db"
APPLICATION_ID = 0x48524345  # "HRCE"
INCREMENTAL_VACUUM = 2  # of `PRAGMA auto_vacuum`

_CACHE_KIB = 16_384
_WAL_KEPT_BYTES = 64 << 20


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database_path = path / DATABASE_NAME
        self.wal_path = path / f"{DATABASE_NAME}-wal"
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._keep_private()
            self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StoreError(
                f"cannot use {path} as the data folder: {error.strerror}; choose another with --data"
            ) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            owner = os.read(self._lock, 32).decode(errors="replace").strip()
            self.release()
            raise StoreError(
                f"{path} is in use by another server (process {owner}); "
                "stop that one, or choose another folder with --data"
            ) from None
        os.ftruncate(self._lock, 0)
        os.write(self._lock, f"{os.getpid()}\n".encode())

    def _keep_private(self) -> None:
        """systemd and Docker make the folder beforehand, for all to read. It may also be another user's."""
        for path in (self.path, *self.path.glob(f"{DATABASE_NAME}*")):
            with contextlib.suppress(PermissionError, FileNotFoundError):
                mode = stat.S_IMODE(path.stat().st_mode)
                if mode & 0o077 and not mode & stat.S_ISVTX:  # not a shared folder such as /tmp
                    path.chmod(mode & ~0o077)

    def release(self) -> None:
        os.close(self._lock)

    def open_database(self) -> apsw.Connection:
        db = None
        try:
            db = self._connect()
            check_format(db, self.database_path)
            if not db.pragma("page_count"):
                db.pragma("auto_vacuum", INCREMENTAL_VACUUM)
            elif db.pragma("auto_vacuum") != INCREMENTAL_VACUUM and (
                copy := shrinkable_copy(db, self.database_path)
            ):
                db.close()
                sync_path(copy)
                copy.replace(self.database_path)
                sync_path(self.path)
                db = self._connect()
            self._prepare(db)
        except (apsw.Error, StoreError) as error:
            if db is not None:
                db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # a refused store stays untouched
                db.close()
            if isinstance(error, StoreError):
                raise
            damaged = isinstance(error, apsw.CorruptError | apsw.NotADBError)
            advice = "restore it from a backup" if damaged else "check the disk's free space and permissions"
            raise StoreError(f"cannot open {self.database_path}: {error}; {advice}") from None
        return db

    def _connect(self) -> apsw.Connection:
        db = apsw.Connection(str(self.database_path))
        self._keep_private()  # SQLite gives its other files the mode of the database
        db.set_busy_timeout(5000)
        return db

    def _prepare(self, db: apsw.Connection) -> None:
        db.pragma("journal_mode", "WAL")
        db.pragma("synchronous", "NORMAL")
        db.pragma("checkpoint_fullfsync", 1)  # on macOS, fsync stops at the drive's cache
        db.pragma("wal_autocheckpoint", 0)
        db.pragma("journal_size_limit", _WAL_KEPT_BYTES)
        db.pragma("cache_size", -_CACHE_KIB)
        db.pragma("temp_store", "MEMORY")
        # What a killed server committed but never synced becomes durable here, before anyone sees it.
        with contextlib.suppress(apsw.FullError):  # the log is synced first, and is copied when there is room
            db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        if db.pragma("application_id") != APPLICATION_ID:
            db.pragma("application_id", APPLICATION_ID)
        migrate(db)
        sync_path(self.path)


def check_format(db: apsw.Connection, path: Path) -> None:
    is_empty = not db.execute("SELECT 1 FROM sqlite_schema LIMIT 1").fetchall()
    application, version = db.pragma("application_id"), db.pragma("user_version")
    if application != APPLICATION_ID and not (is_empty and application == 0):
        raise StoreError(f"{path} is no Headrace store")
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {version}, and this Headrace reads formats up to {FORMAT_VERSION}; "
            "upgrade Headrace"
        )


def sync_path(path: Path) -> None:
    file = os.open(path, os.O_RDONLY)
    try:
        os.fsync(file)
    finally:
        os.close(file)
