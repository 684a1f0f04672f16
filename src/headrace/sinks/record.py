"""What a sink is handed, and the two ways in which it can fail."""

from typing import NamedTuple

from headrace.broker.message import Message


class SinkRecord(NamedTuple):
    offset: int
    received_ms: int
    key: str
    topic: str
    payload: bytes
    is_redriven: bool = False  # a dead letter that was sent back, under its old offset


class Unwritable(Exception):
    """No retry can deliver this one record. The text becomes the reason on its dead letter."""


class SinkError(Exception):
    """The destination is failing for now. The text says why."""


def record_of(offset: int, message: Message) -> SinkRecord:
    headers = (message.properties and message.properties.headers) or {}
    key, received_ms = headers.get("x-partition-key"), headers.get("x-recv-ms")
    if type(received_ms) is not int or not 0 <= received_ms < 1 << 63:
        received_ms = message.time_ms
    return SinkRecord(
        offset, received_ms, key if isinstance(key, str) else message.topic, message.topic, message.body
    )
