"""Every HTTP request that the server makes: notifications, remote @contexts and context sources.

Redirects are followed here and every socket is opened here, so one `AddressPolicy` sees each address
that is about to be connected to, after its name was resolved.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, cast
from urllib.parse import urljoin, urlsplit

from headrace.core.imports import import_in_thread
from headrace.core.tls import client_context
from headrace.twins.outbound import Reply, TooLong, Unreachable
from headrace.wires.host_names import HostNames

if TYPE_CHECKING:
    import aiohttp
    from aiohttp.abc import AbstractResolver, ResolveResult

# Given an IP address and a port, says why it may not be called, or None.
AddressPolicy = Callable[[str, int], str | None]

REDIRECTS_MAX: Final = 5
_KEPT_METHOD_REDIRECTS: Final = (307, 308)
_REDIRECTS: Final = (301, 302, 303, *_KEPT_METHOD_REDIRECTS)
_HEADERS_FOR_ANY_ORIGIN: Final = ("accept", "content-type", "link", "ngsild-tenant", "via")
_UNWANTED_BYTES_MAX: Final = 65_536


class OutboundHttp:
    def __init__(self, policy: AddressPolicy | None = None) -> None:
        self.policy = policy
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout_ms: int,
        bytes_max: int,
    ) -> Reply:
        session = self._session or await self._open_session()
        import aiohttp

        try:
            async with asyncio.timeout(timeout_ms / 1000):
                for _ in range(REDIRECTS_MAX + 1):
                    async with session.request(
                        method, url, headers=headers, data=body, allow_redirects=False
                    ) as response:
                        if not _is_followed(method, response):
                            names = {
                                name.lower(): ", ".join(response.headers.getall(name))
                                for name in response.headers
                            }
                            return Reply(response.status, names, await _read(response, bytes_max))
                        previous, url = url, urljoin(url, response.headers["Location"])
                    # Credentials are not sent to another origin.
                    if urlsplit(url)[:2] != urlsplit(previous)[:2]:
                        headers = {k: v for k, v in headers.items() if k.lower() in _HEADERS_FOR_ANY_ORIGIN}
        except TimeoutError:
            raise Unreachable(f"no answer within {timeout_ms} ms", timed_out=True) from None
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(f"cannot connect to {error.host}:{error.port}: {error.os_error}") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unreachable(f"the request failed: {type(error).__name__}") from None
        raise Unreachable(f"more than {REDIRECTS_MAX} redirects")

    async def prepare(self) -> None:
        if self._session is None:
            await self._open_session()

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _open_session(self) -> "aiohttp.ClientSession":
        await import_in_thread("aiohttp")
        import aiohttp

        tls = await asyncio.to_thread(client_context)
        if self._session is None:
            self._session = aiohttp.ClientSession(
                # No shared limit on connections: a slow host would use it up for everyone.
                connector=aiohttp.TCPConnector(
                    limit=0,
                    resolver=cast("AbstractResolver", _Resolver()),
                    socket_factory=self._open_socket,
                    ssl=tls,
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None),
                headers={"User-Agent": "Headrace"},
            )
        return self._session

    def _open_socket(self, address_info: tuple[Any, ...]) -> socket.socket:
        family, kind, protocol, _, address = address_info
        refusal = self.policy(address[0], address[1]) if self.policy else None
        if refusal is not None:
            raise PermissionError(refusal)
        return socket.socket(family, kind, protocol)


class _Resolver:
    """What aiohttp asks of a resolver. It is no subclass, so that aiohttp is imported only when used."""

    def __init__(self) -> None:
        self._names = HostNames()

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list["ResolveResult"]:
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            {
                "hostname": host,
                "host": address,
                "port": port,
                "family": its_family,
                "proto": 0,
                "flags": flags,
            }
            for its_family, address in await self._names.addresses(host)
        ]


def _is_followed(method: str, response: "aiohttp.ClientResponse") -> bool:
    """A redirect that turns a write into a GET is not followed, since the write would be lost unnoticed."""
    statuses = _REDIRECTS if method == "GET" else _KEPT_METHOD_REDIRECTS
    return response.status in statuses and "Location" in response.headers


async def _read(response: "aiohttp.ClientResponse", bytes_max: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > (bytes_max or _UNWANTED_BYTES_MAX):
            if bytes_max:
                raise TooLong(f"the answer is longer than {bytes_max} bytes")
            break
    return bytes(body) if bytes_max else b""
