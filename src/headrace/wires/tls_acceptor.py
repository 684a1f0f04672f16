"""Accepts TLS connections, so that limits apply before the handshake.

The event loop's server cannot do that.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger(__name__)

_HANDSHAKE_S = 10
_ACCEPTS_PER_TURN = 100
_PAUSE_AFTER_ERROR_S = 1


class TlsAcceptor:
    def __init__(
        self,
        sockets: list[socket.socket],
        context: ssl.SSLContext,
        admits: Callable[[str], bool],
        new_connection: Callable[[], asyncio.Protocol],
    ) -> None:
        """It owns `sockets`, which are listening. `admits` is asked with each peer's host."""
        self.context = context
        # Connections whose handshake is still under way.
        self.unfinished: dict[asyncio.Protocol, socket.socket] = {}
        self._sockets = sockets
        self._admits = admits
        self._new_connection = new_connection
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        for listening in sockets:
            listening.setblocking(False)
            self._watch(listening)

    def close(self) -> None:
        while self._sockets:
            listening = self._sockets.pop()
            self._loop.remove_reader(listening)
            listening.close()
        for accepted in self.unfinished.values():
            with suppress(OSError):  # its transport owns the socket, and closes it at end of file
                accepted.shutdown(socket.SHUT_RDWR)

    def _watch(self, listening: socket.socket) -> None:
        if listening in self._sockets:
            self._loop.add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                accepted, address = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # such as too many open files, which would otherwise make the loop spin
                log.warning("cannot accept connections for now: %s", error.strerror)
                self._loop.remove_reader(listening)
                self._loop.call_later(_PAUSE_AFTER_ERROR_S, self._watch, listening)
                return
            if not self._admits(address[0]):
                accepted.close()
                continue
            connection = self._new_connection()
            self.unfinished[connection] = accepted
            handshake = self._loop.create_task(self._handshake(connection, accepted))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _handshake(self, connection: asyncio.Protocol, accepted: socket.socket) -> None:
        with suppress(OSError):
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self.context, ssl_handshake_timeout=_HANDSHAKE_S
            )
        except OSError as error:
            log.debug("a TLS handshake failed: %s", error)
        finally:
            self.unfinished.pop(connection, None)
