"""Loopback ports for servers that must be told theirs before they start."""

import random
import socket
from itertools import islice
from typing import Final

from headrace.storage.errors import StoreError

# Above Linux's ephemeral ports, since an outgoing connection could take one of those before its server does.
_CANDIDATES: Final = range(62_000, 65_536)


def free_ports(count: int) -> list[int]:
    ports = list(islice(filter(_can_listen, random.sample(_CANDIDATES, len(_CANDIDATES))), count))
    if len(ports) < count:
        raise StoreError(f"cannot listen on {count} loopback ports from {_CANDIDATES.start} up")
    return ports


def _can_listen(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
