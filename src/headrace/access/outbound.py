"""Which addresses the server may call at a client's request. It checks IP addresses, never host names."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

Network = IPv4Network | IPv6Network

_NAMED = {
    "*": ("0.0.0.0/0", "::/0"),
    "loopback": ("127.0.0.0/8", "::1"),
    "private": ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
}
# Clouds serve an instance's credentials on link-local addresses, and on these.
_METADATA = (ip_address("fd00:ec2::254"), ip_address("100.100.100.200"))
_NAT64 = IPv6Network("64:ff9b::/96")
_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})")


class AddressRule(NamedTuple):
    network: Network
    port: int | None


def parse_rule(text: str) -> list[AddressRule]:
    found = _WITH_PORT.fullmatch(text)
    where, port = (found[1] or found[2], int(found[3])) if found else (text, None)
    try:
        return [AddressRule(ip_network(each, strict=False), port) for each in _NAMED.get(where, (where,))]
    except ValueError:
        raise ValueError(
            f"{text!r} is no outbound rule; write an address, a network such as 10.0.0.0/8, "
            "loopback, private or *, and perhaps :port"
        ) from None


class OutboundPolicy:
    def __init__(self, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> None:
        allowed = [(rule, True) for text in allow for rule in parse_rule(text)]
        denied = [(rule, False) for text in deny for rule in parse_rule(text)]
        self._otherwise = not allowed
        # The narrowest rule comes first, and a denial before an allowance of the same width.
        self._rules = sorted(
            allowed + denied, key=lambda each: (-each[0].network.prefixlen, each[0].port is None, each[1])
        )

    def refusal(self, host: str, port: int, guards_loopback: bool = False) -> str | None:
        """Why an IP address may not be called, or None.

        With `guards_loopback`, `*` does not allow loopback.
        """
        address = _destination(ip_address(host.partition("%")[0]))
        if address.is_link_local or address in _METADATA:
            return f"{address} is a link-local or metadata address, and those are never called"
        matching = (
            each for each in self._rules if address in each[0].network and each[0].port in (None, port)
        )
        rule, is_allowed = next(matching, (None, self._otherwise))
        if not is_allowed:
            return f"access.outbound refuses {address} port {port}"
        if guards_loopback and address.is_loopback and (rule is None or not rule.network.is_loopback):
            return (
                f"access.outbound refuses {address} port {port}: "
                "on a server with users, loopback must be listed under `allow`"
            )
        return None


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Where a connection to it really goes."""
    if isinstance(address, IPv6Address):
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_unspecified:
        return ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address
