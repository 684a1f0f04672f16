"""A message's properties and headers, in a form that all protocols share.

A header's value is None, a bool, an int of up to 64 bits, a float, valid Unicode text, bytes, a
`Timestamp`, a `FixedPoint`, or a list or dict of these.
"""

from typing import Any


class Timestamp:
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Timestamp) and other.seconds == self.seconds


class FixedPoint:
    """The decimal number `digits` / 10 ** `scale`."""

    def __init__(self, digits: int, scale: int) -> None:
        self.digits = digits
        self.scale = scale

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedPoint) and (other.digits, other.scale) == (self.digits, self.scale)


class Properties:
    """Never changed once published, since queues share it: change a `copy`."""

    def __init__(self) -> None:
        self.headers: dict[str, Any] | None = None
        # MQTT user properties in their order, repeats included. `headers` has the first of each too.
        self.user_properties: list[tuple[str, str]] | None = None
        self.content_type: str | None = None
        self.content_encoding: str | None = None
        self.is_text = False  # MQTT's payload format indicator
        self.priority: int | None = None
        self.expiration_ms: int | None = None  # counted from the message's `time_ms`
        self.correlation_id: bytes | None = None
        self.reply_queue: str | None = None
        self.reply_topic: str | None = None
        self.message_id: str | None = None
        self.timestamp: int | None = None
        self.type: str | None = None
        self.user_id: str | None = None
        self.app_id: str | None = None
        # The AMQP content header as it came, so that AMQP consumers get it back byte for byte.
        self.amqp_header: bytes | None = None
        self._weight = 0

    def weight(self) -> int:
        """Their approximate size in bytes. It is cached, so call it only once they are published."""
        if not self._weight:
            self._weight = _weigh(self.as_row()) if self.amqp_header is None else 2 * len(self.amqp_header)
        return self._weight

    def copy(self) -> "Properties":
        other = properties_from_row(self.as_row())
        other.headers = None if self.headers is None else dict(self.headers)
        other.amqp_header = None
        return other

    def as_row(self) -> list[Any]:
        return [
            self.headers,
            self.user_properties,
            self.content_type,
            self.content_encoding,
            self.is_text,
            self.priority,
            self.expiration_ms,
            self.correlation_id,
            self.reply_queue,
            self.reply_topic,
            self.message_id,
            self.timestamp,
            self.type,
            self.user_id,
            self.app_id,
            self.amqp_header,
        ]


def _weigh(values: list[Any]) -> int:
    """The approximate size of `values`, which it empties."""
    weight = 0
    while values:
        value = values.pop()
        if value is None:
            continue
        weight += 16
        if isinstance(value, (str, bytes)):
            weight += len(value)
        elif isinstance(value, dict):
            values.extend(value.keys())
            values.extend(value.values())
        elif isinstance(value, (list, tuple)):
            values.extend(value)
    return weight


def properties_from_row(row: list[Any]) -> Properties:
    properties = Properties()
    properties.headers = row[0]
    properties.user_properties = None if row[1] is None else [(name, value) for name, value in row[1]]
    properties.content_type = row[2]
    properties.content_encoding = row[3]
    properties.is_text = row[4]
    properties.priority = row[5]
    properties.expiration_ms = row[6]
    properties.correlation_id = row[7]
    properties.reply_queue = row[8]
    properties.reply_topic = row[9]
    properties.message_id = row[10]
    properties.timestamp = row[11]
    properties.type = row[12]
    properties.user_id = row[13]
    properties.app_id = row[14]
    properties.amqp_header = row[15]
    return properties
