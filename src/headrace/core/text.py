"""The text of a file that a user has written."""

import json


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. Raises `ValueError`, whose text can follow the file's name."""
    try:
        return data.decode(json.detect_encoding(data))  # YAML 1.2 tells its encodings apart as JSON does
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start].decode(error.encoding, "replace") + ".").splitlines())
        fault = f"line {line} has the byte 0x{error.object[error.start]:02X}"
        raise ValueError(f"is not {error.encoding.upper()}: {fault}; save the file as UTF-8") from None
