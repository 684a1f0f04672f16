"""The data types that packets are made of (MQTT 5.0, 1.5)."""

from typing import Final

from headrace.wires.mqtt.codes import MALFORMED_PACKET, REMAINING_LENGTH_MAX, MqttViolation

BYTES: Final = [bytes([value]) for value in range(256)]


def two_bytes(value: int) -> bytes:
    return BYTES[value >> 8] + BYTES[value & 0xFF]


def varint(value: int) -> bytes:
    if value < 0x80:
        return BYTES[value]
    if value > REMAINING_LENGTH_MAX:
        raise ValueError(f"{value} is more than MQTT can carry ({REMAINING_LENGTH_MAX})")
    return BYTES[value & 0x7F | 0x80] + varint(value >> 7)


def binary(value: bytes) -> bytes:
    if len(value) > 0xFFFF:
        raise ValueError(f"a field of {len(value)} bytes is longer than MQTT allows (65535)")
    return two_bytes(len(value)) + value


def text(value: str) -> bytes:
    if "\0" in value:
        raise ValueError("MQTT does not allow a NUL character in a string")
    return binary(value.encode())


def fits_text(value: str) -> bool:
    return "\0" not in value and (len(value) <= 0xFFFF // 4 or len(value.encode()) <= 0xFFFF)


def frame(first_byte: int, body: bytes) -> bytes:
    return BYTES[first_byte] + varint(len(body)) + body


def decode_text(raw: bytes, what: str) -> str:
    try:
        value = raw.decode()
    except UnicodeDecodeError:  # MQTT-1.5.4-1
        raise MqttViolation(MALFORMED_PACKET, f"the {what} is not UTF-8") from None
    if "\0" in value:  # MQTT-1.5.4-2
        raise MqttViolation(MALFORMED_PACKET, f"the {what} holds a NUL character")
    return value


class MqttFields:
    """Reads fields from `data[at:end]`. Each `what` names the field in an error."""

    def __init__(self, data: bytes, at: int, end: int) -> None:
        self.data = data
        self.at = at
        self.end = end

    def more(self) -> bool:
        return self.at < self.end

    def skip(self, count: int, what: str) -> int:
        """Step over `count` bytes, and return where they start."""
        start = self.at
        if start + count > self.end:
            raise MqttViolation(MALFORMED_PACKET, f"the packet ends inside its {what}")
        self.at = start + count
        return start

    def byte(self, what: str) -> int:
        return self.data[self.skip(1, what)]

    def two_bytes(self, what: str) -> int:
        start = self.skip(2, what)
        return self.data[start] << 8 | self.data[start + 1]

    def four_bytes(self, what: str) -> int:
        return self.two_bytes(what) << 16 | self.two_bytes(what)

    def varint(self, what: str) -> int:
        value = 0
        for shift in range(0, 28, 7):
            digit = self.byte(what)
            value |= (digit & 0x7F) << shift
            if digit < 0x80:
                return value
        raise MqttViolation(MALFORMED_PACKET, f"the {what} is longer than four bytes")

    def binary(self, what: str) -> bytes:
        start = self.skip(self.two_bytes(what), what)
        return self.data[start : self.at]

    def text(self, what: str) -> str:
        return decode_text(self.binary(what), what)

    def rest(self) -> bytes:
        start, self.at = self.at, self.end
        return self.data[start : self.end]
