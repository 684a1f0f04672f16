"""A recording's bytes as text, whichever program saved them."""

import codecs
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from headrace.cli.recordings.options import RecordingError

_CHUNK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_WESTERN = "cp1252"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF document",
}


class TextFile:
    """Can be opened again and again, and is never held in memory."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise RecordingError("it is no regular file; a recording is read twice, so save it to one")
        with self._open_bytes() as stream:
            head = stream.read(4096)
            if kind := _NOT_TEXT.get(head[:4]):
                raise RecordingError(f"it is {kind}; save the data as CSV")
            stream.seek(0)
            self.digest, is_utf8 = _scan(stream)
        known = encoding or _announced_encoding(head) or ("utf-8" if is_utf8 else None)
        self.encoding = known or _WESTERN
        self.encoding_is_guess = known is None

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with self._open_bytes() as stream:
            try:
                text = io.TextIOWrapper(stream, self.encoding)
            except LookupError:
                raise RecordingError(f"--encoding {self.encoding} is unknown; try cp1252 or utf-16") from None
            try:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError:
                raise RecordingError(f"it is not {self.encoding} text; name the right --encoding") from None

    @contextmanager
    def _open_bytes(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        try:
            with self._path.open("rb") as stream:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP_MAGIC) else stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise RecordingError("its gzip compression is damaged or cut short") from None
        except OSError as error:
            raise RecordingError(error.strerror or str(error)) from None


def _scan(stream: io.BufferedIOBase) -> tuple[str, bool]:
    """The digest of the content, and whether all of it is UTF-8."""
    digest = hashlib.sha256()
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_utf8 = True
    while True:
        chunk = stream.read(_CHUNK_BYTES)
        digest.update(chunk)
        try:
            decoder.decode(chunk if is_utf8 else b"", final=not chunk)
        except UnicodeDecodeError:
            is_utf8 = False
        if not chunk:
            return digest.hexdigest(), is_utf8


def _announced_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Digits and separators are ASCII, so in UTF-16 without a mark every other byte is mostly zero.
    if head[1::2].count(0) > len(head) // 4:
        return "utf-16-le"
    if head[0::2].count(0) > len(head) // 4:
        return "utf-16-be"
    return None
