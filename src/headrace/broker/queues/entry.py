"""A message's place in one queue or stream."""

from typing import Final

from headrace.broker.message import Message
from headrace.broker.persistence.journal import NEVER

GONE: Final = -1


class PageState:
    """The delivery state of each message in a page that is on disk."""

    __slots__ = ("count", "due_ms", "first", "size", "states")

    def __init__(self, first: int, states: list[int], count: int, size: int, due_ms: int) -> None:
        self.first = first
        self.states = states  # GONE, or an entry's `state`
        self.count = count
        self.size = size
        self.due_ms = due_ms


class Entry:
    """Valid for one delivery.

    A requeued message gets a new entry, so a late ack of the old one does nothing.
    """

    __slots__ = (
        "avoid",
        "deliveries",
        "expires_ms",
        "is_persistent",
        "message",
        "offset",
        "page",
        "priority",
        "settled",
        "slot",
        "tag",
    )

    def __init__(self, message: Message, offset: int) -> None:
        self.message = message
        self.offset = offset
        self.deliveries = 0  # this one included, once it is delivered
        self.tag = 0  # 16 bits that a consumer may keep with it, such as an MQTT packet id
        self.is_persistent = False  # it is, or is about to be, on disk: deliver it with `send_committed`
        self.settled = False
        self.priority = 0
        self.expires_ms = NEVER
        self.page: PageState | None = None
        self.slot = 0  # its index in `page`, or among the level's unwritten entries
        self.avoid: object = None  # the consumer that must not get it again

    def state(self) -> int:
        return GONE if self.settled else self.deliveries << 16 | self.tag

    def successor(self) -> "Entry":
        other = Entry(self.message, self.offset)
        other.deliveries = self.deliveries
        other.tag = self.tag
        other.is_persistent = self.is_persistent
        other.priority = self.priority
        other.expires_ms = self.expires_ms
        other.page = self.page
        other.slot = self.slot
        self.settled = True
        return other
