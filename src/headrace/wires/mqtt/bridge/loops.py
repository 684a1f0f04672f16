"""Keeps a message from going round in circles between brokers."""

import hashlib
from collections import OrderedDict

from headrace.broker.message import Message
from headrace.core.clock import Clock
from headrace.wires.mqtt.packets import Publish

# One user property for each bridge that a message has left by: "<client id> <id of the message>".
STAMP = "x-bridged"

_ECHO_WAIT_MS = 60_000
_ECHOES_MAX = 100_000


class LoopGuard:
    def __init__(self, origin: str, client_id: str, clock: Clock) -> None:
        self.origin = origin  # of the messages that come in
        self._stamp_prefix = f"{client_id} "
        self._clock = clock
        self._echoes: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # how many, and until when

    def stamp(self, message_id: str) -> tuple[str, str]:
        return STAMP, self._stamp_prefix + message_id

    def has_crossed(self, message: Message) -> bool:
        """Whether it came in by this bridge, or left by it and came back by another."""
        pairs = None if message.properties is None else message.properties.user_properties
        return message.origin == self.origin or self._is_stamped(pairs or [])

    def expect_echo(self, sent: Publish) -> None:
        """MQTT 3.1.1 has no properties to stamp, so an echo is recognised by its content."""
        digest = _digest(sent)
        count, _ = self._echoes.pop(digest, (0, 0))
        self._echoes[digest] = count + 1, self._clock.monotonic_ms() + _ECHO_WAIT_MS
        self._forget_old()

    def is_echo(self, received: Publish) -> bool:
        self._forget_old()
        if not self._echoes or (digest := _digest(received)) not in self._echoes:
            return self._is_stamped(received.properties.get("user", []))
        count, until_ms = self._echoes[digest]
        self._echoes[digest] = count - 1, until_ms
        if count == 1:
            del self._echoes[digest]
        return True

    def _is_stamped(self, pairs: list[tuple[str, str]]) -> bool:
        return any(name == STAMP and value.startswith(self._stamp_prefix) for name, value in pairs)

    def _forget_old(self) -> None:
        echoes, now_ms = self._echoes, self._clock.monotonic_ms()
        while echoes and (len(echoes) > _ECHOES_MAX or next(iter(echoes.values()))[1] <= now_ms):
            echoes.popitem(last=False)


def _digest(packet: Publish) -> bytes:
    return hashlib.blake2b(packet.topic.encode() + b"\0" + packet.payload, digest_size=16).digest()
