"""STOMP frames: a command, headers, an empty line, the body, and NUL."""

import re
from typing import Final

from headrace.wires.receive_buffer import ReceiveBuffer

V1_0: Final = "1.0"
V1_1: Final = "1.1"
V1_2: Final = "1.2"

_ESCAPE: Final = re.compile(r"\\(.?)", re.DOTALL)
_UNESCAPED: Final = {"n": "\n", "r": "\r", "c": ":", "\\": "\\"}
_NEEDS_ESCAPE: Final = re.compile(r"[\\:\r\n\x00]")
_UNTIL_NUL: Final = -1


class StompError(Exception):
    """A client's mistake. It is answered with ERROR, and the connection is closed."""


class StompFrameReader:
    """After `advance` has returned True, the frame is in `command`, `headers` and `body`."""

    def __init__(self, buffer: ReceiveBuffer, head_bytes_max: int, body_bytes_max: int) -> None:
        self.version = V1_0  # CONNECT is never escaped, and neither is 1.0
        self.body_bytes_max = body_bytes_max
        self.command = ""
        self.headers: dict[str, str] = {}
        self.head_bytes = 0
        self.body = b""
        self._buffer = buffer
        self._head_bytes_max = head_bytes_max
        self._in_body = False
        self._length = _UNTIL_NUL

    def advance(self) -> bool:
        self.body = b""
        self._in_body = self._in_body or self._read_head()
        if not self._in_body or not self._read_body():
            return False
        self._in_body = False
        return True

    def _read_head(self) -> bool:
        buffer = self._buffer
        data = buffer.data
        at = buffer.at
        while at < len(data) and (data[at] == 10 or data[at] == 13):  # heart-beats
            at += 1
        buffer.at = at
        if at == len(data):
            buffer.wait_for(0)
            return False
        self.headers = {}
        limit = at + self._head_bytes_max
        nul = data.find(b"\x00", at, limit)
        if nul >= 0:
            limit = nul
        end = data.find(b"\n\n", at, limit)
        end_with_cr = data.find(b"\n\r\n", at, limit if end < 0 else end + 1)
        if end_with_cr >= 0:
            end = end_with_cr
        elif end < 0:
            if nul >= 0:
                raise StompError("a frame ends before the empty line that must follow its headers")
            if len(data) >= limit:
                raise StompError(f"the headers are over {self._head_bytes_max} bytes; see headerBytesMax")
            buffer.wait_for(0)
            return False
        self._parse_head(data[at:end])
        buffer.at = end + (3 if end_with_cr >= 0 else 2)
        return True

    def _parse_head(self, head: bytes) -> None:
        try:
            text = head.decode()
        except UnicodeDecodeError as error:
            raise StompError(f"the headers are not UTF-8, at byte {error.start}") from None
        lines = text.split("\n")
        # In 1.1, a carriage return that ends a value is part of it, unless the whole frame is written so.
        if "\r" in text and (self.version != V1_1 or lines[0].endswith("\r")):
            lines = [line.removesuffix("\r") for line in lines]
        self.command = lines[0]
        self.head_bytes = len(head)
        is_old = self.version == V1_0
        is_escaped = not is_old and "\\" in text
        headers = self.headers
        for index in range(1, len(lines)):
            name, colon, value = lines[index].partition(":")
            if not colon:
                raise StompError(f"the header line '{name[:60]}' has no colon")
            if is_escaped:
                name, value = _unescape(name), _unescape(value)
            elif is_old and name != "passcode":  # the examples of 1.0 have a space after the colon
                value = value.strip(" ")
            if name not in headers:  # of repeats, the first wins
                headers[name] = value
        length = headers.pop("content-length", None)
        self._length = _UNTIL_NUL if length is None else count_of("content-length", length)

    def _read_body(self) -> bool:
        buffer = self._buffer
        data = buffer.data
        at = buffer.at
        limit = self.body_bytes_max
        if self._length > limit:
            raise StompError(f"message size {self._length} is larger than the limit of {limit} bytes")
        if self._length == _UNTIL_NUL:
            end = data.find(b"\x00", at, at + limit + 1)
            if end < 0:
                if len(data) - at > limit:
                    raise StompError(f"a message is larger than the limit of {limit} bytes")
                buffer.wait_for(limit + 1, b"\x00")
                return False
        else:
            end = at + self._length
            if end >= len(data):
                buffer.wait_for(self._length + 1)
                return False
            if data[end] != 0:
                raise StompError(f"no NUL follows the {self._length} bytes that content-length gives")
        self.body = data[at:end]
        buffer.at = end + 1
        return True


def count_of(name: str, text: str) -> int:
    if not (len(text) <= 18 and text.isascii() and text.isdigit()):
        raise StompError(f"invalid {name} '{text[:40]}': expected a whole number, from 0")
    return int(text)


def required(headers: dict[str, str], name: str) -> str:
    value = headers.get(name)
    if value is None:
        raise StompError(f"the frame has no '{name}' header")
    return value


def escape(text: str, version: str) -> str:
    """No version can spell NUL, and 1.0 has no escapes, yet no value may end its line or its frame."""
    if _NEEDS_ESCAPE.search(text) is None:
        return text
    if version != V1_0:
        text = text.replace("\\", "\\\\").replace(":", "\\c")
    if version != V1_1:
        text = text.replace("\r", "\\r")
    return text.replace("\n", "\\n").replace("\x00", "%00")


def header_lines(headers: dict[str, str], version: str) -> str:
    lines: list[str] = []
    for name, value in headers.items():
        if name:
            spelt = escape(name, version).replace(":", "\\c")
            lines.append(f"{spelt}:{escape(value, version)}\n")
    return "".join(lines)


def encode_frame(command: str, headers: dict[str, str], version: str, body: bytes = b"") -> bytes:
    length = f"content-length:{len(body)}\n" if body else ""
    return f"{command}\n{header_lines(headers, version)}{length}\n".encode() + body + b"\x00"


def _unescape(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text)


def _unescaped(match: re.Match[str]) -> str:
    if match[1] not in _UNESCAPED:
        raise StompError(f"a header holds the undefined escape '{match[0]}'")
    return _UNESCAPED[match[1]]
