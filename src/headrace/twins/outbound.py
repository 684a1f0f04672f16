"""How the twins reach other systems. The wires implement these."""

from dataclasses import dataclass
from typing import Protocol


class Unreachable(Exception):
    """No usable answer came. The message says why, and holds no password."""

    def __init__(self, cause: str, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


@dataclass
class Reply:
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes


class HttpClient(Protocol):
    async def request(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout_ms: int,
        bytes_max: int,
    ) -> Reply:
        """Follows redirects. Raises `Unreachable`, also for a body longer than `bytes_max`.

        With a `bytes_max` of 0 the body is not wanted, and may have any length.
        """


class MqttPublisher(Protocol):
    async def publish(self, uri: str, payload: bytes, qos: int, version: str, timeout_ms: int) -> None:
        """`uri` is `mqtt[s]://user:password@host:port/topic`. Raises `Unreachable`."""
