"""The export file: a line that names its format, then gzip of MessagePack records, each after its length."""

import gzip
import re
import tempfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from headrace.storage.errors import StoreError
from headrace.storage.sqlite.backup import new_copy
from headrace.storage.transfer import format_1
from headrace.storage.transfer.from_sqlite import upgraded_records
from headrace.storage.transfer.records import Record

FORMAT_VERSION: Final = 2

_FIRST_LINE: Final = re.compile(rb"headrace export (\d{1,9})\n")
_LENGTH_BYTES: Final = 4
_RECORD_BYTES_MAX: Final = 1 << 29
_END: Final = bytes(_LENGTH_BYTES)


def write_export(path: Path, records: Iterable[Record]) -> None:
    with new_copy(path, "export") as draft, draft.open("wb") as file:
        file.write(b"headrace export %d\n" % FORMAT_VERSION)
        with gzip.GzipFile("", "wb", 1, file) as packed:
            for data in map(msgspec.msgpack.encode, records):
                packed.write(len(data).to_bytes(_LENGTH_BYTES) + data)
            packed.write(_END)


def read_export(path: Path) -> Iterator[Record]:
    """Reads an export of today's format. Damage may show only at the end, so commit nothing before that."""
    with _reading(path) as (_, records):
        yield from map(msgspec.msgpack.Decoder(Record).decode, records)


@contextmanager
def upgraded_export(path: Path) -> Iterator[Path]:
    """The export itself or, if it has an earlier format, a temporary copy in today's."""
    with tempfile.TemporaryDirectory(prefix="headrace-upgrade-") as folder:
        with _reading(path) as (version, records):
            if version < FORMAT_VERSION:
                deque(records, 0)  # damage is reported as such, before anything is made of it
        if version < FORMAT_VERSION:
            with _reading(path) as (_, records):
                path = Path(folder) / "export"
                write_export(path, upgraded_records(partial(format_1.load, records)))
        yield path


@contextmanager
def _reading(path: Path) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Its format, and its records as they are encoded."""
    try:
        with path.open("rb") as file:
            yield _checked_format(path, file.readline(64)), _records(file)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise StoreError(f"{path} is damaged or cut short ({error}); export again") from None
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None


def _checked_format(path: Path, line: bytes) -> int:
    found = _FIRST_LINE.fullmatch(line)
    if found is None:
        raise StoreError(f"{path} is not a file that `headrace export` wrote")
    if int(found[1]) > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format {int(found[1])}, and this Headrace reads formats up to {FORMAT_VERSION}; "
            "upgrade Headrace"
        )
    return int(found[1])


def _records(file: BinaryIO) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=file) as packed:
        while (head := packed.read(_LENGTH_BYTES)) != _END:
            if (length := int.from_bytes(head)) > _RECORD_BYTES_MAX:
                raise ValueError(f"a record claims {length} bytes")
            if not head:
                raise EOFError("the last record is missing")
            yield packed.read(length)
        if packed.read(1):  # this also checks the checksum
            raise ValueError("something follows the last record")
