"""What a remote sink needs of Kafka or Kinesis."""

import importlib.util
from typing import NamedTuple, Protocol


class Outgoing(NamedTuple):
    key: str
    value: bytes
    headers: dict[str, str]
    time_ms: int


class Failure(NamedTuple):
    cause: str
    is_final: bool = False  # the fault is in the record, so no retry can help


class SinkTransport(Protocol):
    has_headers: bool

    def send(self, batch: list[Outgoing]) -> dict[int, Failure]:
        """Blocks. Returns what was not delivered, by its index in `batch`."""

    def interrupt(self) -> None:
        """From another thread: make `send` return soon, now and from now on."""

    def close(self) -> None: ...


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"this sink needs an extra; run: pip install 'headrace[{extra}]'")
