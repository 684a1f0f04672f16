"""A stream that messages are published to, with retention by size and age.

By default the oldest messages make room. With another `x-overflow`, nothing that a cursor still needs
is removed for size, and a stream that is full for that reason holds or refuses its publishers.
Neither size nor age removes what a cursor in `holds` needs.
"""

from typing import Final

from headrace.broker.deadline_timer import DeadlineTimer
from headrace.broker.message import Message
from headrace.broker.persistence.journal import NEVER, MessagePage
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack
from headrace.broker.queues.options import DROP_HEAD, DROP_NEW, HOLD, REJECTING, UNSET, QueueOptions
from headrace.broker.runtime import Runtime
from headrace.broker.streams.stored_log import StoredLog
from headrace.broker.streams.stream import Stream
from headrace.core.gate import Action

START_KIND: Final = "stream-start"

_TRIM_GAP_MS: Final = 20


class StoredStream(Stream):
    def __init__(
        self, runtime: Runtime, name: str, options: QueueOptions, log: StoredLog, records: Records
    ) -> None:
        super().__init__(runtime, name, options, log, records)
        self.stored_log = log
        self._deadline_timer = DeadlineTimer(runtime, self._trim)
        self._trimming = False
        self._trim_again = False
        self._held_bytes_max = NEVER  # the limit of a hold that keeps the oldest page beyond the retention
        self._waiting_for_room: list[Action] = []

    def is_full(self) -> bool:
        return self.options.overflow != DROP_HEAD and bool(self.cursors) and self._is_oversize()

    def is_held_too_long(self) -> bool:
        return self.stored_log.size() > self._held_bytes_max

    def when_room(self, resume: Action) -> None:
        if (self.is_full() or self.is_held_too_long()) and not self.deleted:
            self._waiting_for_room.append(resume)
        else:
            resume()

    def has_room_for(self, count: int, size: int) -> bool:
        return self.options.overflow not in REJECTING or not self.is_full()

    def put(self, message: Message) -> bool:
        if self._is_oversize():
            self._trim_soon()
            if self.is_full():
                if self.options.overflow != HOLD:
                    self.dropped += 1
                    self.runtime.count_drop("stream_full")
                    return self.options.overflow == DROP_NEW
                self.runtime.flow.apply_backpressure(self.when_room)
        if self.is_held_too_long():
            self.runtime.flow.apply_backpressure(self.when_room)
        self._append(message)
        return True

    def put_accepted(self, message: Message) -> bool:
        if self.options.overflow not in REJECTING:
            return self.put(message)
        self._append(message)
        return True

    def set_cursor(self, name: str, offset: int | None) -> None:
        super().set_cursor(name, offset)
        self._trim_soon()

    def configure(self, options: QueueOptions) -> None:
        super().configure(options)
        self._trim_soon()

    def delete(self) -> None:
        self._deadline_timer.cancel()
        self.stored_log.delete()
        self._records.delete(START_KIND, self.name)
        super().delete()
        self._release_publishers()

    def _append(self, message: Message) -> None:
        if message.trace is not None:
            message.trace.step(f"stream {self.name}", "appended", f"offset {self.stored_log.next_offset()}")
        self.stored_log.append(message)
        self.published += 1
        if self._is_oversize():
            self._trim_soon()
        elif self.options.age_max_ms != UNSET:
            self._deadline_timer.fire_by(message.time_ms + self.options.age_max_ms)
        self.grew()

    def _is_oversize(self) -> bool:
        return self.options.bytes_max != UNSET and self.stored_log.size() > self.options.bytes_max

    def _trim_soon(self) -> None:
        if not self._trim_again:
            self._trim_again = self.runtime.running
            self._deadline_timer.fire_by(self.runtime.clock.now_ms() + _TRIM_GAP_MS)

    def _trim(self) -> None:
        self._trim_again = False
        if self.deleted:
            return
        if self._trimming:
            self._trim_soon()
            return
        now_ms = self.runtime.clock.now_ms()
        first = self.stored_log.first_offset()
        needed = min(self.cursors.values(), default=NEVER)
        options = self.options

        held_bytes_max = NEVER

        def is_expendable(page: MessagePage) -> bool:
            nonlocal held_bytes_max
            if not is_past_retention(page):
                return False
            for cursor, bytes_max in self.holds.items():
                if self.cursors.get(cursor, 0) < page.first + page.count:
                    held_bytes_max = min(held_bytes_max, bytes_max)
            return held_bytes_max == NEVER

        def is_past_retention(page: MessagePage) -> bool:
            is_consumed = page.first + page.count <= needed
            is_newest = page.first + page.count == self.stored_log.next_offset()
            if options.age_max_ms != UNSET and page.due_ms + options.age_max_ms <= now_ms:
                return True
            if is_consumed and self.cursors:
                return options.drop_consumed or self._is_oversize()
            return (is_consumed or options.overflow == DROP_HEAD) and self._is_oversize() and not is_newest

        def done(kept: MessagePage | None) -> None:
            self._trimming = False
            self._held_bytes_max = held_bytes_max
            self._note_trimmed(first, needed)
            if kept is None and self.depth():
                self._trim_soon()
            elif kept is not None and options.age_max_ms != UNSET and held_bytes_max == NEVER:
                self._deadline_timer.fire_by(kept.due_ms + options.age_max_ms)

        self._trimming = True
        self.stored_log.trim(is_expendable, done)

    def _note_trimmed(self, old_first: int, needed: int) -> None:
        first = self.stored_log.first_offset()
        if first > old_first and not self.deleted:
            # So that an emptied log does not start again at offset 0.
            self._records.put(START_KIND, self.name, pack(first))
            unread = first - max(old_first, needed)
            if unread > 0:
                self.dropped += unread
                self.runtime.count_drop("stream_retention", unread)
        self._release_publishers()

    def _release_publishers(self) -> None:
        waiting, self._waiting_for_room = self._waiting_for_room, []
        for resume in waiting:
            self.when_room(resume)
