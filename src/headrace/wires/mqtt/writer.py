"""What one connection is sent, in its version of the protocol and within the limits that it announced."""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import Message
from headrace.broker.runtime import Runtime
from headrace.wires.link import Link
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.config import MqttConfig
from headrace.wires.mqtt.encoding import encode, publish_frame
from headrace.wires.mqtt.fields import binary, two_bytes, varint
from headrace.wires.mqtt.mapping import legal_topic, packet_properties, seconds_left
from headrace.wires.mqtt.packets import Ack, ConnAck, Connect, FilterAck, SimplePacket
from headrace.wires.mqtt.properties import MqttProperties, encode_entries

RETAIN: Final = 0x01
DUP: Final = 0x08

_ACK_HEADERS: Final = [bytes([kind | 2 if kind == codes.PUBREL else kind, 2]) for kind in range(0, 256, 16)]
_REASON_CHARS_MAX: Final = 400
# Stop reading from a client that has left this many bytes of replies unread.
_UNREAD_ANSWER_BYTES_MAX: Final = 1 << 20


class LastEncoded:
    """A message goes to all its subscribers in a row, so remembering one saves encoding it for each."""

    def __init__(self) -> None:
        self.message: Message | None = None
        self.topic = ""
        self.topic_field = b""
        self.entries: bytes | None = None
        self.plain_frame: bytes | None = None  # in 5.0; `message.frame` is that of the older versions

    def turn_to(self, message: Message) -> None:
        if message is self.message:
            return
        if message.topic != self.topic or not self.topic_field:
            self.topic_field = binary(legal_topic(message.topic).encode())
            self.topic = message.topic
        self.message = message
        self.entries = None
        self.plain_frame = None


class PacketWriter:
    def __init__(
        self,
        link: Link,
        hello: Connect,
        config: MqttConfig,
        runtime: Runtime,
        last: LastEncoded,
        disconnect: Callable[[int, str], None],
    ) -> None:
        asked = hello.properties
        self.link = link
        self.version = hello.version
        self.client_id = hello.client_id
        self.window: int = asked.get("receive_maximum", config.send_window)
        self.disconnect = disconnect
        self.delivered = 0
        self.dropped = 0
        self._runtime = runtime
        self._traffic = runtime.traffic["mqtt"]
        self._last = last
        self.packet_bytes_max: int = asked.get("maximum_packet_size", codes.REMAINING_LENGTH_MAX)
        self.wants_reasons: bool = asked.get("request_problem_information", 1) == 1
        self._aliases_max: int = min(asked.get("topic_alias_maximum", 0), config.topic_aliases_max)
        self._aliases: dict[str, int] = {}
        self._unread_bytes_max: int = config.unread_bytes_max
        self._unread_bytes = 0
        self._unread_answer_bytes = 0

    def send_transient(self, message: Message, retain: bool, identifiers: list[int] | None) -> None:
        """Delivers at QoS 0 now, or drops the message."""
        frame: bytes | None = None
        is_plain = not retain and identifiers is None and self._aliases_max == 0
        congested = self.link.congested
        if congested and self._unread_bytes >= self._unread_bytes_max:
            self.drop(message, "mqtt_slow_client", "the client is not reading")
            return
        if self.version != codes.V5:
            frame = message.frame if is_plain else None
        elif is_plain and message is self._last.message:
            frame = self._last.plain_frame
        if frame is None or len(frame) > self.packet_bytes_max:
            frame = self.frame(message, RETAIN if retain else 0, 0, identifiers, None)
            if frame is None:
                self.drop_oversized(message)
                return
            if is_plain and self.version != codes.V5:
                message.frame = frame
            elif is_plain:
                self._last.plain_frame = frame
        if congested:
            self._unread_bytes += len(frame)
        self.deliver(message, frame, message.is_persistent)

    def deliver(self, message: Message, frame: bytes, durable: bool) -> None:
        self.delivered += 1
        self._traffic.delivered += 1
        if durable:
            self.link.send_committed(frame)
        else:
            self.link.send(frame)
        if message.trace is not None:
            message.trace.step(f"mqtt client {self.client_id}", "delivered", f"QoS {frame[0] >> 1 & 3}")

    def frame(
        self,
        message: Message,
        flags: int,
        packet_id: int,
        identifiers: list[int] | None,
        notes: list[tuple[str, str]] | None,
    ) -> bytes | None:
        """A PUBLISH, which must then be sent, or None if the client cannot take it (MQTT-3.1.2-25)."""
        last = self._last
        new_alias = 0
        block = b""
        try:
            last.turn_to(message)
            topic = last.topic_field
            if self.version == codes.V5:
                alias = self._aliases.get(message.topic, 0) if self._aliases_max else 0
                if alias:
                    topic = b"\0\0"
                elif len(self._aliases) < self._aliases_max:
                    alias = new_alias = len(self._aliases) + 1
                block = self._property_block(message, alias, identifiers, notes)
            frame = publish_frame(flags, topic, packet_id, block, message.body)
        except ValueError:  # another protocol accepted a key or a body that is too long for MQTT
            return None
        if len(frame) > self.packet_bytes_max:
            return None
        if new_alias:
            self._aliases[message.topic] = new_alias
        return frame

    def drop(self, message: Message, reason: str, detail: str) -> None:
        self.dropped += 1
        self._runtime.count_drop(reason)
        if message.trace is not None:
            message.trace.step(f"mqtt client {self.client_id}", "dropped", detail)

    def drop_oversized(self, message: Message) -> None:
        self.drop(message, "mqtt_too_large", "it is over the client's maximum packet size")

    def acknowledge(self, kind: int, packet_id: int) -> None:
        """A PUBACK, PUBREC, PUBREL or PUBCOMP that reports success."""
        self._answer(_ACK_HEADERS[kind >> 4] + two_bytes(packet_id))

    def answer(self, packet: Ack | ConnAck | FilterAck | SimplePacket, reason: str = "") -> None:
        # MQTT-3.1.2-29
        is_explained = self.wants_reasons or isinstance(packet, ConnAck | SimplePacket)
        self._answer(explained(packet, self.version, reason if is_explained else "", self.packet_bytes_max))

    def drained(self) -> None:
        if self._unread_answer_bytes > _UNREAD_ANSWER_BYTES_MAX:
            self.link.resume_reading()
        self._unread_bytes = self._unread_answer_bytes = 0

    def _answer(self, data: bytes) -> None:
        link = self.link
        if link.congested and self._unread_answer_bytes <= _UNREAD_ANSWER_BYTES_MAX:
            self._unread_answer_bytes += len(data)
            if self._unread_answer_bytes > _UNREAD_ANSWER_BYTES_MAX:
                link.pause_reading()
        link.send_committed(data)

    def _property_block(
        self, message: Message, alias: int, identifiers: list[int] | None, notes: list[tuple[str, str]] | None
    ) -> bytes:
        entries = self._last.entries
        if entries is None:
            entries = self._last.entries = encode_entries(packet_properties(message))
        own: MqttProperties = {}
        if alias:
            own["topic_alias"] = alias
        if identifiers is not None:
            own["subscription_ids"] = identifiers
        if notes is not None:
            own["user"] = notes
        life_ms = None if message.properties is None else message.properties.expiration_ms
        if life_ms is not None:
            own["message_expiry_s"] = seconds_left(message, life_ms, self._runtime.clock.now_ms())
        if own:
            entries = encode_entries(own) + entries  # ours first, since of repeated names the first wins
        return varint(len(entries)) + entries


def explained(
    packet: Ack | ConnAck | FilterAck | SimplePacket, version: int, reason: str, bytes_max: int
) -> bytes:
    """The packet's bytes, with the reason if that fits."""
    plain = encode(packet, version)
    if not reason:
        return plain
    packet.properties["reason_string"] = reason[:_REASON_CHARS_MAX].replace("\0", " ")
    data = encode(packet, version)
    return data if len(data) <= bytes_max else plain
