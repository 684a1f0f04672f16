"""The text of a file that a user has saved: a config, a script or a recording."""

import codecs
import re
from contextlib import suppress

WINDOWS = "Windows-1252"

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Letters and signs in UTF-8. Nearly any bytes are valid Windows-1252, which would read "ü" as "Ã¼".
_UTF_8_LETTER = re.compile(rb"[\xc2-\xc5\xce\xd0\xd1][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")


def encoding_of(data: bytes) -> str:
    """A UTF-8 file with a stray byte is still UTF-8, so decoding it fails at that byte."""
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():  # with those it may be UTF-16
            return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    import chardet  # its models take 30 MiB, which a server would hold for good

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=(*_UNICODE, "ascii", WINDOWS))
    encoding = found["encoding"]
    if encoding is None or encoding == "ascii" or (encoding == WINDOWS and _UTF_8_LETTER.search(data)):
        return "utf-8"
    return encoding


def decode_text(data: bytes) -> str:
    """Raises `ValueError`, whose text can follow the file's name."""
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start].decode(encoding, "replace") + ".").splitlines())
        fault = f"line {line} has the byte 0x{error.object[error.start]:02X}"
        raise ValueError(f"is not {encoding.upper()}: {fault}; save the file as UTF-8") from None
