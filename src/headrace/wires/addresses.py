"""A listener's address, read from text and written as text."""

OFF = "off"

# An IPv6 listener takes no IPv4 connections, so each wildcard has its own loopback.
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def parse_address(text: str) -> tuple[str, int]:
    """`host:port`, `[::1]:port`, or a port alone, which means loopback."""
    host, _, port = text.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535
    if not is_port or not _could_be_a_host(host):
        raise ValueError(f"{text!r} is no address; write host:port, such as 127.0.0.1:1883, or {OFF}")
    return host.strip("[]") or "127.0.0.1", int(port)


def address_text(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(host: str) -> bool:
    return host in _LOOPBACK_OF_WILDCARD


def local_address(host: str, port: int) -> str:
    """Where a client on this machine reaches that listener."""
    return address_text(_LOOPBACK_OF_WILDCARD.get(host, host), port)


def _could_be_a_host(host: str) -> bool:
    try:
        host.strip("[]").encode("idna")  # as the resolver will
    except UnicodeError:
        return False
    return host.isprintable()
