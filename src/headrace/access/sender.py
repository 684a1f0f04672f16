"""Who sent a message, and which devices they may speak for.

A route may see the message much later, or in another process. So the sender carries the topics that it
could write, and is stored with the message.
"""

from functools import lru_cache
from typing import Final, NamedTuple

import msgspec

from headrace.access.patterns import EVERY, filter_covers, filter_touches, name_covers, name_touches

_UNS_ROOT: Final = "ecv1"


class WriteScope(NamedTuple):
    """What a user may write in one namespace. Filters that hold `{user}` or `{client}` are `own`."""

    own_names: tuple[str, ...] = ()
    own_filters: tuple[str, ...] = ()
    other_filters: tuple[str, ...] = ()
    denied_filters: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    denied_devices: tuple[str, ...] = ()

    def may_speak_for(self, device: str, topic: str, with_site: bool) -> bool:
        """Whether a message on `topic` may name `device`, which is spelt as a level of a topic."""
        if any(name_touches(each, device) for each in self.denied_devices):
            return False
        if device in self.own_names or any(name_covers(each, device) for each in self.devices):
            return True
        levels = topic.split("/")
        if position := _device_position(levels, with_site):
            moved = "/".join([*levels[:position], device, *levels[position + 1 :]])
            return levels[position] == device or self._may_write(moved)
        if device in levels and not self._is_own(topic):
            return True
        root = f"{_UNS_ROOT}/+" if with_site else _UNS_ROOT
        data = f"{root}/{device}/+/+/data/#"
        is_allowed = any(filter_touches(each, data) for each in self.own_filters + self.other_filters)
        return is_allowed and not any(filter_touches(each, data) for each in self.denied_filters)

    def is_device_topic(self, topic: str, with_site: bool) -> bool:
        """Whether the topic belongs to one device, unlike that of a gateway such as `kepware/line1`."""
        return bool(_device_position(topic.split("/"), with_site)) or self._is_own(topic)

    def _is_own(self, topic: str) -> bool:
        is_own = any(filter_covers(each, topic) for each in self.own_filters)
        return is_own and not any(filter_covers(each, topic) for each in self.other_filters)

    def _may_write(self, topic: str) -> bool:
        is_allowed = any(filter_covers(each, topic) for each in self.own_filters + self.other_filters)
        return is_allowed and not any(filter_touches(each, topic) for each in self.denied_filters)


class Sender:
    """One for each connection. `wire` and `peer` are for the audit log, and are not stored."""

    __slots__ = ("_stored", "peer", "scope", "ticket", "user", "wire")

    def __init__(self, user: str, ticket: tuple[str, ...] = (), wire: str = "", peer: str = "") -> None:
        self.user = user  # whose producer marks it uses; empty on a server with no users
        self.ticket = ticket  # for `Access.principal`
        self.wire = wire
        self.peer = peer
        self.scope: WriteScope | None = None  # None means that it may speak for any device
        self._stored: bytes | None = None

    def limit_to(self, scope: WriteScope | None) -> None:
        is_unlimited = scope is None or (
            ("#" in scope.other_filters and not scope.denied_filters) or EVERY in scope.devices
        )
        self.scope = None if is_unlimited and not (scope and scope.denied_devices) else scope
        self._stored = None

    def stored(self) -> bytes:
        if self._stored is None:
            self._stored = msgspec.msgpack.encode((self.user, self.ticket, self.scope))
        return self._stored


_decode: Final = msgspec.msgpack.Decoder(tuple[str, tuple[str, ...], WriteScope | None]).decode


@lru_cache(maxsize=16_384)
def stored_sender(stored: bytes) -> Sender:
    user, ticket, scope = _decode(stored)
    sender = Sender(user, ticket, "stored message")
    sender.scope = scope
    return sender


def _device_position(levels: list[str], with_site: bool) -> int:
    """The index of the device's level in a topic of the Unified Namespace, or 0 for any other topic."""
    position = 2 if with_site else 1
    return position if levels[0] == _UNS_ROOT and len(levels) > position else 0
