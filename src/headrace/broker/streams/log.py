"""What a stream reads from. Most logs are the broker's own; a view of the twins' changes is another."""

from collections.abc import Callable
from typing import Protocol

from headrace.broker.message import Message

Slice = list[tuple[int, Message]]


class Log(Protocol):
    """Offsets only grow, and may have gaps. An answer may come at once, or later."""

    def first_offset(self) -> int: ...

    def next_offset(self) -> int: ...

    def size(self) -> int: ...

    def read(self, offset: int, done: Callable[[Slice, int], None]) -> None:
        """A bounded run of messages from `offset` on, and the offset to ask for next.

        That is above `offset` unless the log ends there. The newest messages may not be on disk yet.
        """

    def seek(self, time_ms: int, done: Callable[[int], None]) -> None:
        """The offset of the first message that came at `time_ms` or later."""
