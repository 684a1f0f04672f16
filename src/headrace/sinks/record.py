"""What a sink is handed, and the two ways in which it can fail."""

from typing import NamedTuple


class Record(NamedTuple):
    offset: int
    received_ms: int
    key: str
    topic: str
    payload: bytes


class Unwritable(Exception):
    """No retry can deliver this one record. The text becomes the reason on its dead letter."""


class SinkError(Exception):
    """The destination is failing for now. The text says why."""
