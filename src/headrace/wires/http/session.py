"""One HTTP connection. Requests are answered one at a time and in order, each behind the output gate."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Final

from headrace.wires.http.errors import HttpError
from headrace.wires.http.framing import CONTINUE, LAST_CHUNK, chunk
from headrace.wires.http.messages import Request, Response
from headrace.wires.http.parser import Parsed, RequestParser
from headrace.wires.http.service import HttpService
from headrace.wires.http.websocket import Tunnel, Upgrade
from headrace.wires.link import Link

CONSOLE_CLIENT: Final = "console"
_PIPELINED_PER_TURN: Final = 64
_BODILESS: Final = frozenset({101, 204, 304})

_log: Final = logging.getLogger(__name__)


class HttpSession:
    def __init__(self, link: Link, service: HttpService) -> None:
        self._link = link
        self._service = service
        self._clock = service.gate.clock
        self._parser = RequestParser(service.config)
        self._tunnel: Tunnel | None = None
        self._user = ""
        self._answered = False
        self._serves_console = False
        self._busy = False
        self._paused = False
        self._streaming: asyncio.Task[None] | None = None
        self._has_room = asyncio.Event()
        self._head_timeout_ms = round(service.config.header_timeout_secs * 1000)
        self._idle_timeout_ms = round(service.config.idle_timeout_secs * 1000)
        self._active_ms = self._head_started_ms = self._clock.monotonic_ms()
        self._timer = self._clock.call_later(
            min(self._head_timeout_ms, self._idle_timeout_ms), self._check_time
        )

    def receive(self, data: bytes) -> None:
        if self._tunnel is not None:
            self._tunnel.receive(data)
            return
        parser = self._parser
        if parser.ended:
            return
        self._active_ms = self._clock.monotonic_ms()
        begun = parser.begun
        parser.feed(data)
        if parser.begun != begun:
            self._head_started_ms = self._active_ms
        self._serve()

    def drained(self) -> None:
        if self._tunnel is not None:
            self._tunnel.drained()
            return
        self._active_ms = self._clock.monotonic_ms()
        self._has_room.set()
        self._serve()

    def stop(self, reason: str) -> None:
        if self._tunnel is not None:
            self._tunnel.stop(reason)
        else:
            self._link.close()

    def closed(self) -> None:
        # A waiting handler keeps running, so that a disconnect never leaves a write half done.
        self._timer.cancel()
        self._parser.ready.clear()
        if self._streaming is not None:
            self._streaming.cancel()
        if self._tunnel is not None:
            self._tunnel.closed()

    def describe(self) -> dict[str, object]:
        if self._tunnel is not None:
            return self._tunnel.describe()
        namespace = self._service.config.namespace
        client = CONSOLE_CLIENT if self._serves_console else ""
        return {"protocol": "http", "namespace": namespace, "user": self._user, "client": client}

    def _serve(self) -> None:
        link, parser = self._link, self._parser
        served = 0
        while parser.ready and not (self._busy or link.congested or link.closing):
            if served == _PIPELINED_PER_TURN:
                self._busy = True
                self._clock.call_soon(self._serve_next)
                break
            served += 1
            self._start(parser.ready.popleft())
        if parser.wants_continue and not (self._busy or parser.ready):
            parser.wants_continue = False
            link.send(CONTINUE)
        # While a handler waits, what follows stays in the socket: a client's half-close, or its first
        # WebSocket frames. A stream reads on, to learn when the client leaves.
        self._pause(bool(parser.ready) or (self._busy and self._streaming is None))

    def _serve_next(self) -> None:
        self._busy = False
        self._active_ms = self._head_started_ms = self._clock.monotonic_ms()
        self._serve()

    def _pause(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            if paused:
                self._link.pause_reading()
            else:
                self._link.resume_reading()

    def _start(self, parsed: Parsed) -> None:
        service, request = self._service, parsed.request
        request.namespace = service.config.namespace
        request.scheme = service.scheme
        request.peer = self._link.peer
        request.certificate_name = self._link.certificate_name
        request.certificate_only = self._link.certificate_only
        if parsed.error is not None:
            self._answer(parsed, service.router.refusal(request, parsed.error))
            return
        outcome = service.runner.run(service.respond(request))
        if isinstance(outcome, Response):
            self._answer(parsed, outcome)
        else:
            self._busy = True
            outcome.add_done_callback(partial(self._answer_later, parsed))

    def _answer_later(self, parsed: Parsed, task: asyncio.Task[Response]) -> None:
        if task.cancelled() or task.exception() is not None:
            if not task.cancelled():
                _log.error("%r failed", parsed.request.raw_path, exc_info=task.exception())
            self._link.close()
            return
        self._answer(parsed, task.result())
        if self._streaming is None:
            self._serve_next()
        else:
            self._serve()

    def _answer(self, parsed: Parsed, response: Response) -> None:
        service, link = self._service, self._link
        service.count(response)
        self._user = parsed.request.principal.name
        if not self._answered:  # a browser uses a socket for one site only, so the first request decides
            self._answered, self._serves_console = True, _is_from_console(parsed.request)
        if isinstance(response, Upgrade):
            self._upgrade(parsed, response)
        elif response.stream is not None:
            self._busy = True
            self._streaming = asyncio.create_task(self._stream(parsed, response, response.stream))
        else:
            link.send_committed(service.heads.lines(response))
            has_body = response.status not in _BODILESS
            if has_body:
                link.send(f"Content-Length: {len(response.body)}\r\n".encode())
            link.send(_end_of_head(parsed))
            if has_body and parsed.request.method != "HEAD":
                link.send(response.body)
            if not parsed.keep_alive:
                link.close()

    def _upgrade(self, parsed: Parsed, upgrade: Upgrade) -> None:
        service, link = self._service, self._link
        if link.closing:
            return
        self._timer.cancel()
        link.send_committed(service.heads.lines(upgrade) + b"\r\n")
        self._tunnel = Tunnel(
            link, service.gate, service.config.body_bytes_max, upgrade.factory, parsed.request
        )
        if parsed.after_upgrade:
            self._tunnel.receive(parsed.after_upgrade)

    async def _stream(self, parsed: Parsed, response: Response, parts: AsyncGenerator[bytes, None]) -> None:
        link = self._link
        chunked = parsed.version == "1.1"
        parsed.keep_alive &= chunked  # for HTTP/1.0, closing the connection ends the body
        coding = b"Transfer-Encoding: chunked\r\n" if chunked else b""
        link.send_committed(self._service.heads.lines(response) + coding + _end_of_head(parsed))
        parsed.request.principal.watch(self.stop)
        try:
            async with aclosing(parts):
                if parsed.request.method != "HEAD" and not link.closing:
                    await self._send_parts(parts, chunked)
        except Exception:
            _log.exception("streaming %r failed", parsed.request.raw_path)
            link.close()  # send no last chunk, so that the client knows that the body is incomplete
        finally:
            parsed.request.principal.unwatch(self.stop)
        self._streaming = None
        if not parsed.keep_alive:
            link.close()
        self._serve_next()

    async def _send_parts(self, parts: AsyncGenerator[bytes, None], chunked: bool) -> None:
        link = self._link
        async for part in parts:
            if part:
                link.send_committed(chunk(part) if chunked else part)
                self._active_ms = self._clock.monotonic_ms()
            while link.congested:
                self._has_room.clear()
                await self._has_room.wait()
        if chunked:
            link.send_committed(LAST_CHUNK)

    def _check_time(self) -> None:
        link, parser = self._link, self._parser
        now = self._clock.monotonic_ms()
        waits_for_head = (parser.in_head or not parser.begun) and not self._paused
        if waits_for_head:
            left_ms = self._head_started_ms + self._head_timeout_ms - now
        else:
            left_ms = self._active_ms + self._idle_timeout_ms - now
        period_ms = min(self._head_timeout_ms, self._idle_timeout_ms)
        if left_ms <= 0 and not (self._busy and not link.congested):
            if link.closing or link.congested:  # the client is not reading our output
                link.abort()
                return
            if parser.in_head or parser.in_body:
                parser.refuse(HttpError(408, "the request did not arrive in time"))
                self._serve()
            else:
                link.close()
        self._timer = self._clock.call_later(
            left_ms if 0 < left_ms < period_ms else period_ms, self._check_time
        )


def _end_of_head(parsed: Parsed) -> bytes:
    if not parsed.keep_alive:
        return b"Connection: close\r\n\r\n"
    return b"\r\n" if parsed.version == "1.1" else b"Connection: keep-alive\r\n\r\n"


def _is_from_console(request: Request) -> bool:
    is_for_file = request.raw_path == "/" or request.raw_path.startswith("/console/")
    return is_for_file or request.headers.get("x-requested-with") == CONSOLE_CLIENT
