"""`decode: auto`: JSON, envelopes, and the near-JSON of small devices where its meaning is certain."""

import re
from typing import Final

from headrace.routes.formats import payloads
from headrace.routes.items.item import TEXT, Item, Unprocessable

REPAIRED_BYTES_MAX: Final = 256 << 10

# Any other bare text is a dead letter, since it could be an error message.
_STATES: Final = frozenset(
    b"on off online offline open close closed opened opening closing locked unlocked up down "
    b"connected disconnected active inactive running stopped idle high low yes no ok".split()
)
_BOOLEANS: Final = (b"true", b"false")
_STRING_OR_NO_NUMBER: Final = re.compile(
    rb'("(?:[^"\\]++|\\.)*+"?)|(?<![\w.+-])[+-]?(?:nan|infinity|inf)\b', re.IGNORECASE | re.DOTALL
)


def repaired(topic: str, received_ms: int, payload: bytes) -> Item | None:
    """For a payload that `payloads.decode` has refused. None if it has no plain meaning."""
    if len(payload) > REPAIRED_BYTES_MAX:
        return None
    text = payload.rstrip(b"\0 \t\r\n").lstrip()
    word = text.lower()
    if word in _STATES:
        return Item(topic, received_ms, TEXT, {"body": text.decode()}, None, payload)
    text = word if word in _BOOLEANS else _STRING_OR_NO_NUMBER.sub(lambda found: found[1] or b"null", text)
    if text == payload:
        return None
    try:
        # Decode the repaired text, so that the route's output is valid JSON.
        return payloads.decode(topic, received_ms, text)
    except Unprocessable:
        return None


def decode(topic: str, received_ms: int, payload: bytes) -> Item:
    """Raises `Unprocessable`."""
    try:
        return payloads.decode(topic, received_ms, payload)
    except Unprocessable:
        item = repaired(topic, received_ms, payload)
        if item is None:
            raise
        return item
