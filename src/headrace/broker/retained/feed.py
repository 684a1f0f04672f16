"""Sends a new subscription its retained messages, in slices, and no faster than the subscriber reads."""

from collections.abc import Callable
from typing import Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.retained.store import RetainedScan
from headrace.broker.routing.binding import Destination

_LEVELS_PER_STEP: Final = 128
_BYTES_PER_STEP: Final = 1 << 20


class RetainedFeed(Destination):
    """It also observes live publishes, so that a topic's retained message is sent before any newer one."""

    def __init__(
        self,
        namespace: Namespace,
        topic_filter: str,
        send: Callable[[Message], None],
        has_room: Callable[[], bool],
        on_end: Callable[[], None],
    ) -> None:
        """After `has_room` has returned False, call `resume` when there is room again."""
        super().__init__("retained messages")
        self.has_ended = False
        self._namespace = namespace
        self._runtime = namespace.runtime
        self._filter = topic_filter
        self._send = send
        self._has_room = has_room
        self._on_end = on_end
        self._scan = RetainedScan(namespace.retained, topic_filter)
        self._is_paused = False

    def start(self) -> None:
        """With few retained messages, the feed ends before this returns, unless the server is busy."""
        self._runtime.slices.run(self._step)
        if not self.has_ended:
            self._namespace.bind(self._namespace.topics, self, self._filter, None, True)

    def resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._step_soon()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            if self.bindings:
                self._namespace.unbind_all(self)
            self._on_end()

    def is_observer(self) -> bool:
        return True

    def put(self, message: Message) -> bool:
        if self.has_ended:
            return True
        if message.retain:
            # A congested subscriber may miss the live message, so the scan must send the new value.
            if not self._has_room():
                self._scan.include_replacement(message.topic)
        elif (older := self._scan.take_early(message.topic)) is not None:
            self._send(older)
        return True

    def _step_soon(self) -> None:
        self._runtime.slices.add(self._step)

    def _step(self) -> None:
        if self.has_ended or not self._runtime.running:
            return
        levels = size = 0
        while levels < _LEVELS_PER_STEP and size < _BYTES_PER_STEP and not self.has_ended:
            if self._scan.is_done():
                self.end()
                return
            if not self._has_room():
                self._is_paused = True
                return
            levels += 1
            message = self._scan.advance()
            if message is not None:
                size += message.weight()
                self._send(message)
        if not self._runtime.flow.waits_for_disk(self._step_soon):
            self._step_soon()
