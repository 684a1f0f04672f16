"""How the twins reach other systems. The wires implement these."""

from dataclasses import dataclass
from typing import Final, Protocol

# These refuse the content itself. After any other failure, the message is tried again.
_FINAL_STATUSES: Final = (400, 410, 413, 415, 422)
_UNAVAILABLE: Final = 503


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


def require_success(reply: Reply) -> None:
    """For a notification or a webhook. Raises `Rejected` if it is of no use to send the same again."""
    if reply.status >= 500 and reply.status != _UNAVAILABLE:
        raise ServerError(f"the endpoint answered {reply.status}")
    if not 200 <= reply.status < 300:
        failure = Rejected if reply.status in _FINAL_STATUSES else Unreachable
        raise failure(f"the endpoint answered {reply.status}")


class HttpClient(Protocol):
    async def prepare(self) -> None:
        """Loads what the first request would otherwise have to wait for."""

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
