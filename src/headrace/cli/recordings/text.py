"""A recording's bytes as text, whichever program saved them."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from headrace.cli.recordings.options import RecordingError
from headrace.core.text import WINDOWS, encoding_of

_EXAMINED_BYTES_MAX = 64 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_REMEDY = "correct the line, save the file as UTF-8, or name its --encoding"
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF document",
}


class TextFile:
    """Can be opened again and again, and is read as a stream."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise RecordingError("it is no regular file; a recording is read twice, so save it to one")
        with self._open_bytes() as stream:
            head = stream.read(_EXAMINED_BYTES_MAX)
            if kind := _NOT_TEXT.get(head[:4]):
                raise RecordingError(f"it is {kind}; save the data as CSV")
            stream.seek(0)
            self.digest = hashlib.file_digest(stream, "sha256").hexdigest()
        self.encoding = encoding or encoding_of(head)
        self.encoding_is_guess = encoding is None and self.encoding == WINDOWS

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
                raise self._undecodable(self.encoding) from None

    def _undecodable(self, encoding: str) -> RecordingError:
        with self._open_bytes() as stream, suppress(UnicodeError):
            lines = enumerate(io.TextIOWrapper(stream, encoding, "replace"), 1)
            line = next((number for number, text in lines if "\ufffd" in text), 1)
            return RecordingError(f"line {line}: it is not {encoding.upper()} text; {_REMEDY}")
        return RecordingError(f"line 1: it is not {encoding.upper()} text; {_REMEDY}")

    @contextmanager
    def _open_bytes(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        try:
            with self._path.open("rb") as stream:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP_MAGIC) else stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise RecordingError("its gzip compression is damaged or cut short") from None
        except OSError as error:
            raise RecordingError(error.strerror or str(error)) from None
