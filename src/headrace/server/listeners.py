"""The server's ports: taken before anything else starts, and served once everything has."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path

from headrace.core.gate import Gate
from headrace.core.settings import ConfigError
from headrace.server.tls import fingerprint, tls_context
from headrace.wires.addresses import OFF, parse_address
from headrace.wires.listener import ListenerConfig, wire_of
from headrace.wires.tcp import Listener, SessionFactory

log = logging.getLogger(__name__)

_CERTIFICATE_CHECK_S = 1


class PortError(Exception):
    """A listener cannot have its address. The text names the flag to change."""


class Listeners:
    def __init__(self, gate: Gate, configs: dict[str, ListenerConfig], folder: Path) -> None:
        self.by_name: dict[str, Listener] = {}
        self._gate = gate
        self._configs = {key: config for key, config in configs.items() if config.listen != OFF}
        self._folder = folder
        self._file_states = self._fingerprints()
        self._tls = self._contexts(self._configs)
        self._watching: asyncio.Task[None] | None = None
        self._sockets: dict[str, list[socket.socket]] = {}
        self.addresses: dict[str, tuple[str, int]] = {}

    def bind(self) -> None:
        for key, config in self._configs.items():
            host, port = parse_address(config.listen)
            sockets = self._sockets[key] = []
            try:
                for family, address in resolved(host):
                    sockets.append(socket.create_server((address, port), family=family))
                    port = sockets[-1].getsockname()[1]
            except OSError as error:
                cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
                advice = f"choose another address with --{key} HOST:PORT, or turn it off with --{key} off"
                raise PortError(
                    f"cannot listen for {wire_of(key).upper()} on {config.listen}: {cause}; "
                    + (advice if key == wire_of(key) else f"change {key}.listen")
                ) from None
            self.addresses[key] = (host, port)

    def add(self, key: str, new_session: SessionFactory) -> None:
        """Say how a listener's connections get their sessions. It does nothing for one that is off."""
        if key in self._configs:
            self.by_name[key] = Listener(self._gate, new_session, self._configs[key])

    async def serve(self) -> None:
        for key, listener in self.by_name.items():
            await listener.serve(self._sockets.get(key, []), self._tls.get(key))
        if self._tls:
            self._watching = asyncio.create_task(self._watch_certificates())

    def prepare(self, configs: dict[str, ListenerConfig]) -> Callable[[], Awaitable[None]]:
        """A reload changes certificates, connection counts and rates. Addresses need a restart."""
        configs = {key: configs.get(key, old) for key, old in self._configs.items()}
        for key, config in configs.items():
            if (config.tls is None) != (key not in self._tls):
                raise ConfigError(f"{key}.tls", "turning TLS on or off needs a restart")
        contexts = self._contexts(configs)

        async def apply() -> None:
            self._configs = configs
            self._file_states = self._fingerprints()
            for key, listener in self.by_name.items():
                listener.config = configs[key]
            for key, context in contexts.items():
                self._use(key, context)

        return apply

    def stop_reading(self) -> None:
        for listener in self.by_name.values():
            listener.stop_reading()
        self.release()

    async def close_connections(self) -> None:
        for listener in self.by_name.values():
            await listener.close("the server is shutting down")

    def abort_connections(self) -> None:
        for listener in self.by_name.values():
            listener.abort()

    def release(self) -> None:
        if self._watching is not None:
            self._watching.cancel()
        while self._sockets:
            for each in self._sockets.popitem()[1]:
                each.close()

    def _contexts(self, configs: dict[str, ListenerConfig]) -> dict[str, ssl.SSLContext]:
        return {key: tls_context(key, each.tls, self._folder) for key, each in configs.items() if each.tls}

    def _fingerprints(self) -> dict[str, list[object]]:
        return {key: fingerprint(each.tls, self._folder) for key, each in self._configs.items() if each.tls}

    def _use(self, key: str, context: ssl.SSLContext) -> None:
        self._tls[key] = context
        if key in self.by_name and (acceptor := self.by_name[key].tls) is not None:
            acceptor.context = context

    async def _watch_certificates(self) -> None:
        while True:
            await asyncio.sleep(_CERTIFICATE_CHECK_S)
            earlier, self._file_states = self._file_states, self._fingerprints()
            for key in [key for key in earlier if earlier[key] != self._file_states[key]]:
                try:
                    self._use(key, self._contexts({key: self._configs[key]})[key])
                    log.info("%s serves its new certificate", key.upper() if key == wire_of(key) else key)
                except ConfigError as error:
                    log.warning("the old certificate stays in use: %s", error)


def resolved(host: str) -> list[tuple[socket.AddressFamily, str]]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    addresses: list[tuple[socket.AddressFamily, str]] = list(
        dict.fromkeys((family, str(address[0])) for family, _, _, _, address in found)
    )
    # A name such as localhost may list an IPv6 address on a machine that has none.
    return [
        each for each in addresses if each[0] == socket.AF_INET or socket.has_dualstack_ipv6()
    ] or addresses
