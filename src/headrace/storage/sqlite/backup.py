"""Copies of the store: taken while the server runs, checked, and put back."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from headrace.storage.errors import StoreError
from headrace.storage.sqlite.entities import damaged_entities
from headrace.storage.sqlite.folder import DATABASE_NAME, DataFolder, check_format, sync_path
from headrace.storage.sqlite.history_tables import damaged_history
from headrace.storage.sqlite.journal import damaged_pages
from headrace.storage.sqlite.migrations import is_current
from headrace.storage.sqlite.twin_journal import damaged_batches


def back_up(folder: Path, target: Path) -> None:
    """Writes a consistent copy of the store, as of one commit."""
    with new_copy(target, "backup") as partial, reading(folder / DATABASE_NAME) as db:
        db.execute("VACUUM INTO ?", (str(partial),))


def verify(path: Path) -> None:
    """Check a backup, or the store in a data folder, from end to end."""
    path = path / DATABASE_NAME if path.is_dir() else path
    with reading(path) as db:
        db.execute("BEGIN")
        faults = [fault for (fault,) in db.execute("PRAGMA integrity_check(3)") if fault != "ok"]
        if not faults and (count := damaged_pages(db)):
            faults = [f"{count} pages of messages do not match their checksums"]
        if not faults and (count := damaged_entities(db)):
            faults = [f"{count} entities do not match their checksums"]
        if not faults and (count := damaged_history(db)):
            faults = [f"{count} parts of history do not match their checksums"]
        if not faults and is_current(db) and (count := damaged_batches(db)):
            faults = [f"{count} batches of the twins' journal do not match their checksums"]
    if faults:
        raise _damaged(path, " ".join("; ".join(faults).split()))


def restore(backup: Path, folder: Path, replace: bool) -> Path | None:
    """Returns where the store that was there, if any, has been moved to."""
    if backup.is_dir():
        raise StoreError(f"{backup} is a folder; name a file that `headrace backup` wrote")
    verify(backup)
    data = DataFolder(folder)
    partial = folder / f"{DATABASE_NAME}.partial"
    try:
        if data.database_path.exists() and not replace:
            raise StoreError(f"{folder} holds a store already; add --replace to set it aside")
        shutil.copyfile(backup, partial)
        aside = _move_store_aside(folder)
        _move_into_place(partial, data.database_path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise StoreError(f"cannot restore into {folder}: {error.strerror}") from None
    finally:
        data.release()
    return aside


@contextmanager
def new_copy(target: Path, kind: str) -> Iterator[Path]:
    """An empty file that only its owner can read. It is named `target` once it is whole and on disk."""
    if os.path.exists(target):
        raise StoreError(f"{target} exists; choose a new name for the {kind}")
    partial = target.with_name(f"{target.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        yield partial
        _move_into_place(partial, target)
    except (OSError, apsw.Error) as error:
        raise StoreError(f"cannot write {target}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def reading(path: Path) -> Iterator[apsw.Connection]:
    if not path.is_file() or not path.stat().st_size:
        raise StoreError(f"there is no store at {path}")
    try:
        db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)
    except apsw.Error as error:
        raise StoreError(f"cannot open {path}: {error}") from None
    try:
        db.set_busy_timeout(5000)
        check_format(db, path)
        yield db
    except (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError) as error:
        raise _damaged(path, str(error)) from None
    finally:
        db.close()


def _damaged(path: Path, fault: str) -> StoreError:
    return StoreError(f"{path} is damaged ({fault}); restore an earlier backup with `headrace restore`")


def _move_store_aside(folder: Path) -> Path | None:
    files = [folder / (DATABASE_NAME + suffix) for suffix in ("", "-wal", "-shm")]
    if not any(file.exists() for file in files):
        return None
    aside = folder / time.strftime("replaced-%Y%m%dT%H%M%SZ", time.gmtime())
    aside.mkdir()
    for file in filter(Path.exists, files):
        file.rename(aside / file.name)
    return aside


def _move_into_place(partial: Path, target: Path) -> None:
    sync_path(partial)
    os.replace(partial, target)
    sync_path(target.parent)
