"""Cuts a byte stream into packets, without copying those that arrive whole."""

from headrace.wires.mqtt.codes import MALFORMED_PACKET, PACKET_TOO_LARGE, MqttViolation


class MqttFrameReader:
    def __init__(self, packet_bytes_max: int) -> None:
        self.packet_bytes_max = packet_bytes_max
        self.reading = True  # while unset, input is kept for the next `read`
        self._kept: bytearray | None = None
        self._bytes_needed = 0

    def on_frame(self, data: bytes, start: int, body: int, end: int) -> None:
        """`data[start:end]` is one packet, whose fixed header ends at `body`."""
        raise NotImplementedError

    def read(self, data: bytes) -> None:
        kept = self._kept
        if kept is not None:
            kept.extend(data)
            if len(kept) < self._bytes_needed:
                return
            data = bytes(kept)
            self._kept = None
        size = len(data)
        start = 0
        needed = 0
        while start + 1 < size and self.reading:
            length = data[start + 1]
            body = start + 2
            if length > 0x7F:
                digit = length
                length &= 0x7F
                while digit > 0x7F and body < size:
                    if body - start > 4:
                        raise MqttViolation(
                            MALFORMED_PACKET, "the remaining length is longer than four bytes"
                        )
                    digit = data[body]
                    length |= (digit & 0x7F) << 7 * (body - start - 1)
                    body += 1
                if digit > 0x7F:
                    break
            end = body + length
            if end - start > self.packet_bytes_max:
                cause = f"a packet of {end - start} bytes is over the limit of {self.packet_bytes_max}"
                raise MqttViolation(PACKET_TOO_LARGE, cause)
            if end > size:
                needed = end - start
                break
            self.on_frame(data, start, body, end)
            start = end
        if start < size:
            self._kept = bytearray(data[start:])
            self._bytes_needed = needed
