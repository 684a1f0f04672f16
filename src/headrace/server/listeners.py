"""The server's ports: taken before anything else starts, and served once everything has."""

import errno
import socket
import ssl
from pathlib import Path

from headrace.core.gate import Gate
from headrace.core.settings import ConfigError
from headrace.wires.listener import OFF, ListenerConfig, parse_address
from headrace.wires.tcp import Listener, SessionFactory


class PortError(Exception):
    """A listener cannot have its address. The text names the flag to change."""


class Listeners:
    def __init__(self, gate: Gate, configs: dict[str, ListenerConfig], folder: Path) -> None:
        self.by_wire: dict[str, Listener] = {}
        self._gate = gate
        self._configs = {wire: config for wire, config in configs.items() if config.listen != OFF}
        self._tls = {wire: _tls_context(wire, config, folder) for wire, config in self._configs.items()}
        self._sockets: dict[str, list[socket.socket]] = {}
        self.addresses: dict[str, tuple[str, int]] = {}

    def bind(self) -> None:
        for wire, config in self._configs.items():
            host, port = parse_address(config.listen)
            sockets = self._sockets[wire] = []
            try:
                for family, address in _resolved(host):
                    sockets.append(socket.create_server((address, port), family=family))
                    port = sockets[-1].getsockname()[1]
            except OSError as error:
                cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
                raise PortError(
                    f"cannot listen for {wire.upper()} on {config.listen}: {cause}; "
                    f"choose another address with --{wire} HOST:PORT, or turn it off with --{wire} off"
                ) from None
            self.addresses[wire] = (host, port)

    def add(self, wire: str, new_session: SessionFactory) -> None:
        """Say how a wire's connections get their sessions. It does nothing for a wire that is off."""
        if wire in self._configs:
            self.by_wire[wire] = Listener(self._gate, new_session, self._configs[wire].connections_max)

    async def serve(self) -> None:
        for wire, listener in self.by_wire.items():
            await listener.serve(self._sockets.pop(wire), self._tls[wire])

    def stop_reading(self) -> None:
        for listener in self.by_wire.values():
            listener.stop_reading()

    async def close_connections(self) -> None:
        for listener in self.by_wire.values():
            await listener.close("the server is shutting down")

    def abort_connections(self) -> None:
        for listener in self.by_wire.values():
            listener.abort()

    def release(self) -> None:
        for sockets in self._sockets.values():
            for each in sockets:
                each.close()


def _resolved(host: str) -> list[tuple[socket.AddressFamily, str]]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    addresses: list[tuple[socket.AddressFamily, str]] = list(
        dict.fromkeys((family, str(address[0])) for family, _, _, _, address in found)
    )
    # A name such as localhost may list an IPv6 address on a machine that has none.
    return [
        each for each in addresses if each[0] == socket.AF_INET or socket.has_dualstack_ipv6()
    ] or addresses


def _tls_context(wire: str, config: ListenerConfig, folder: Path) -> ssl.SSLContext | None:
    tls = config.tls
    if tls is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(folder / tls.cert, folder / tls.key)
        if tls.client_ca is not None:
            context.load_verify_locations(folder / tls.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED if tls.require_client_cert else ssl.CERT_OPTIONAL
    except OSError as error:
        raise ConfigError(f"{wire}.tls", f"cannot load the certificates: {error}") from None
    return context
