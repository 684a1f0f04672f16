"""The backup of a PostgreSQL store or of a cluster: a ZIP file, which docs/storage-format.md describes."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import msgspec

from headrace.storage.errors import StoreError

MANIFEST: Final = "manifest.json"

_SIGNATURE: Final = b"PK\x03\x04"


def broker_entry(number: int) -> str:
    return f"broker-{number}.db" if number else "broker.db"


def partition_entry(number: int) -> str:
    return f"partition-{number}.entries"


def table_entry(table: str) -> str:
    return f"postgres/{table}.copy"


def is_archive(path: Path) -> bool:
    """Judged by its first bytes, so that a truncated archive is still reported as an archive."""
    try:
        with path.open("rb") as file:
            return file.read(len(_SIGNATURE)) == _SIGNATURE
    except OSError:
        return False


@contextmanager
def reading(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise StoreError(f"{path} is damaged, or is no backup ({error}); use an earlier backup") from None


def verify(path: Path) -> None:
    with reading(path) as archive:
        archive.getinfo(MANIFEST)
        if (entry := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"{entry} does not match its checksum")
