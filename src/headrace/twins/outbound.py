"""How the twins reach other systems. The wires implement these."""

from dataclasses import dataclass
from typing import Protocol


class Unreachable(Exception):
    """No usable answer came. The message says why, and holds no password."""

    def __init__(self, cause: str, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


class ServerError(Unreachable):
    """The other side answered that it failed. That may be an outage, or a fault of this one message."""


@dataclass
class Reply:
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes


class TooLong(Unreachable):
    """An answer came, but is longer than allowed."""


class Rejected(Exception):
    """The other side will never take this message, so trying again is of no use."""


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
        """Follows redirects. Raises `Unreachable`, or `TooLong` for a body longer than `bytes_max`.

        With a `bytes_max` of 0 the body is not wanted, and may have any length.
        """


class MqttPublisher(Protocol):
    async def publish(
        self, uri: str, topic: str, payload: bytes, probe: bytes, qos: int, version: str, timeout_ms: int
    ) -> None:
        """`uri` starts `mqtt[s]://user:password@host:port`; `version` is 5.0 or 3.1.1.

        If the broker keeps hanging up, `probe` is sent in between, to see whether `payload` is the cause.
        Raises `Unreachable` or `Rejected`.
        """
