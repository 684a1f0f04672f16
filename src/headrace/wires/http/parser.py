"""Turns a connection's bytes into requests, within the limits. llhttp does the parsing."""

from collections import deque
from typing import Final

import httptools

from headrace.wires.http.config import HttpConfig
from headrace.wires.http.errors import HttpError
from headrace.wires.http.messages import Request

_HEADERS_MAX: Final = 200


class Parsed:
    """A whole request, or as much of one as came before its `error`."""

    def __init__(self, request: Request, version: str, keep_alive: bool, error: HttpError | None) -> None:
        self.request = request
        self.version = version
        self.keep_alive = keep_alive
        self.error = error
        self.after_upgrade: bytes | None = None  # what followed a WebSocket handshake


class RequestParser:
    def __init__(self, config: HttpConfig) -> None:
        self.ready: deque[Parsed] = deque()
        self.ended = False  # no request can follow those that are ready
        self.begun = 0  # how many requests have begun on this connection
        self.in_head = False
        self.in_body = False
        self.wants_continue = False
        self._url_bytes_max = config.url_bytes_max
        self._header_bytes_max = config.header_bytes_max
        self._body_bytes_max = config.body_bytes_max
        self._llhttp = httptools.HttpRequestParser(self)
        self._url = b""
        self._headers: dict[str, str] = {}
        self._header_bytes = 0
        self._body = bytearray()
        self._withheld_bytes = 0  # fed since the parser last called back, so it may be buffering them
        self._refusal: HttpError | None = None  # why a callback stopped llhttp

    def feed(self, data: bytes) -> None:
        while data and not self.ended:
            data = self._feed(data)

    def refuse(self, error: HttpError) -> None:
        """End with `error` as the answer to the request that is under way."""
        self.ready.append(Parsed(Request("GET", _target(self._url), self._headers), "1.1", False, error))
        self._body = bytearray()
        self.ended = True
        self.in_head = self.in_body = self.wants_continue = False

    def _feed(self, data: bytes) -> bytes:
        """Returns what must be fed again."""
        self._withheld_bytes += len(data)
        try:
            self._llhttp.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._upgraded(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if not self.ended:
                self.refuse(self._refusal or HttpError(400, f"this is not HTTP/1.1: {error}"))
        else:
            # httptools gathers one header or trailer without limit before it calls us.
            if self._withheld_bytes > self._header_bytes_max and not self.ended:
                self.refuse(self._headers_too_large())
        return b""

    def _upgraded(self, rest: bytes) -> bytes:
        parsed = self.ready[-1]
        request = parsed.request
        if request.headers.get("upgrade", "").lower() == "websocket" or request.method == "CONNECT":
            parsed.after_upgrade = rest
            parsed.keep_alive = False
            self.ended = True
            return b""
        # We decline other upgrades, such as the h2c that Java offers with every POST (RFC 9110 7.8).
        # llhttp has skipped the body by now, so it reads the request again without the offer.
        self.ready.pop()
        self.ended = False
        self._llhttp = httptools.HttpRequestParser(self)
        lines = [f"{name}: {value}\r\n" for name, value in request.headers.items() if name != "upgrade"]
        head = f"{request.method} {_text(self._url)} HTTP/{parsed.version}\r\n{''.join(lines)}\r\n"
        return head.encode() + rest

    def on_message_begin(self) -> None:
        self.begun += 1
        self.in_head = True
        self._url = b""
        self._headers = {}
        self._header_bytes = self._withheld_bytes = 0

    def on_url(self, part: bytes) -> None:
        self._withheld_bytes = 0
        self._url += part
        if len(self._url) > self._url_bytes_max:
            self._stop(HttpError(414, f"the URL is longer than {self._url_bytes_max} bytes"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._withheld_bytes = 0
        self._header_bytes += len(name) + len(value)
        if self._header_bytes > self._header_bytes_max or len(self._headers) >= _HEADERS_MAX:
            self._stop(self._headers_too_large())
        if self.in_head:  # trailers are ignored
            key, text = name.decode("latin-1").lower(), _text(value).rstrip(" \t")
            earlier = self._headers.get(key)
            self._headers[key] = text if earlier is None else f"{earlier}, {text}"

    def on_headers_complete(self) -> None:
        self.in_head, self.in_body = False, True
        length = self._headers.get("content-length")
        if length is not None and int(length.lstrip("0") or "0") > self._body_bytes_max:
            self._stop(self._body_too_large())
        coding = self._headers.get("transfer-encoding")
        if coding is not None and coding.lower() != "chunked":
            self._stop(HttpError(501, f"the transfer coding {coding!r} is not supported; use chunked"))
        expectation = self._headers.get("expect")
        if expectation is not None and self._llhttp.get_http_version() == "1.1":
            if expectation.lower() != "100-continue":
                self._stop(HttpError(417, "the only expectation that is supported is 100-continue"))
            self.wants_continue = True

    def on_body(self, part: bytes) -> None:
        self._withheld_bytes = 0
        self._body += part
        if len(self._body) > self._body_bytes_max:
            self._stop(self._body_too_large())

    def on_message_complete(self) -> None:
        self.in_body = self.wants_continue = False
        self._withheld_bytes = 0
        llhttp = self._llhttp
        request = Request(llhttp.get_method().decode(), _target(self._url), self._headers)
        if self._body:
            request.body = bytes(self._body)
            self._body = bytearray()
        keep_alive = llhttp.should_keep_alive()
        # Asking for the version is slow. Keep-alive without a header that asks for it can only be HTTP/1.1.
        is_current = keep_alive and not ("connection" in self._headers or "proxy-connection" in self._headers)
        self.ready.append(
            Parsed(request, "1.1" if is_current else llhttp.get_http_version(), keep_alive, None)
        )
        self.ended = not keep_alive

    def _stop(self, refusal: HttpError) -> None:
        """Raising from a callback is what stops llhttp."""
        self._refusal = refusal
        raise refusal

    def _headers_too_large(self) -> HttpError:
        return HttpError(
            431, f"headers are limited to {_HEADERS_MAX}, of {self._header_bytes_max} bytes in all"
        )

    def _body_too_large(self) -> HttpError:
        return HttpError(413, f"the body is larger than {self._body_bytes_max} bytes (http.bodyBytesMax)")


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _target(url: bytes) -> str:
    target = _text(url)
    if not target.startswith("/") and "://" in target:  # the absolute form, RFC 9112 3.2.2
        return "/" + target.partition("://")[2].partition("/")[2]
    return target
