"""Everything that history and the twins' journal store carries a CRC-32, which each read checks."""

import zlib


class DamagedData(Exception):
    def __init__(self, part: str) -> None:
        super().__init__(f"{part} does not match its checksum; restore the store from a backup")


def with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


def checked_body(data: bytes, part: str) -> bytes:
    """`part` names it in the error."""
    body = data[:-4]
    if zlib.crc32(body).to_bytes(4) != data[-4:]:
        raise DamagedData(part)
    return body
