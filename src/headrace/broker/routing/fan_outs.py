"""Gives a message to its receivers: at once if they are few, and otherwise in slices.

An unfinished fan-out is stored in the commit that acknowledges its message, and its progress with each slice,
so every queue gets the message once, even through a crash. A queue gets its pending messages before any later
one, and before a client uses it, so the order is kept.
"""

from collections import deque
from typing import Final

from headrace.broker.message import Message, message_from_row
from headrace.broker.persistence.journal import JournalBatch
from headrace.broker.persistence.journal_writer import Records
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.queues.consumer import MessageSource
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Inlet
from headrace.broker.routing.fan_out import FanOut, FanOutTargets, RestoredInlet
from headrace.broker.runtime import Runtime
from headrace.core.gate import Action

_KIND: Final = "fan-out"
_PROGRESS_KIND: Final = "fan-out-progress"

FEW_RECEIVERS: Final = 64
# Past any of these, a message to more than a few receivers goes in slices.
_RECEIVERS_AT_ONCE_MAX: Final = 1024
_BYTES_AT_ONCE_MAX: Final = 16 << 20
_STORED_PUTS_PER_TURN_MAX: Final = 4096

_PUTS_PER_STEP: Final = 64
_BYTES_PER_PUT: Final = 16 << 10  # copying this much for a connection takes about as long as a put


class FanOuts:
    def __init__(self, runtime: Runtime, records: Records, sources: dict[str, MessageSource]) -> None:
        self._runtime = runtime
        self._records = records
        self._sources = sources
        self._pending: deque[FanOut] = deque()
        self._changed: dict[FanOut, None] = {}
        self._serial = 0
        self._stored_puts = 0  # in this loop turn
        self._is_stepping = False
        self._waiting_for_room: list[Action] = []

    def put(self, inlets: list[Inlet], message: Message, is_accepted: bool) -> bool:
        """Returns False if an inlet refused it.

        `is_accepted` says that its publisher can no longer be refused.
        """
        if len(inlets) > FEW_RECEIVERS and self._is_too_wide(len(inlets), message):
            inlets = self._defer(inlets, message)
        is_taken = True
        for inlet in inlets:
            if self._pending and (target := inlet.receiver().target()) is not None:
                self.catch_up(target.name)
            if not (inlet.put_accepted(message) if is_accepted else inlet.put(message)):
                is_taken = False
        return is_taken

    def catch_up(self, queue_name: str) -> None:
        """Gives one queue its messages from all unfinished fan-outs."""
        if self._pending:
            for fan_out in list(self._pending):
                if fan_out.serve_early(queue_name):
                    self._note_change(fan_out)

    def waits_for_end(self, resume: Action) -> bool:
        """Returns True if a fan-out is unfinished. `resume` is then called once all have ended."""
        if self._pending:
            self._waiting_for_room.append(resume)
        return bool(self._pending)

    def restore(self) -> None:
        stored = self._records.restored(_KIND)
        progress = self._records.restored(_PROGRESS_KIND)
        queues = {each.backlog.first_log: each for each in self._sources.values() if isinstance(each, Queue)}
        for key in sorted(stored, key=int):
            targets, rows = unpack(stored[key])
            served, served_early = unpack(progress[key])
            skipped = set(served_early)
            inlets: list[Inlet] = []
            for index in range(served, len(targets)):
                target = targets[index]
                if target is not None and index not in skipped and target[0] in queues:
                    inlets.append(RestoredInlet(queues[target[0]], target[1], target[2]))
            self._serial = int(key)
            fan_out = FanOut(self._serial, FanOutTargets(inlets, self._sources))
            for row in rows:
                fan_out.add(message_from_row(row))
            fan_out.is_stored = True
            self._pending.append(fan_out)
            self._note_change(fan_out)  # its receivers have new indexes, so it is stored again

    def start(self) -> None:
        if self._pending and not self._is_stepping:
            self._is_stepping = True
            self._step_soon()

    def clear(self) -> None:
        """Drops the unfinished fan-outs, because the namespace is being deleted."""
        while self._pending:
            self._finish()

    def _is_too_wide(self, count: int, message: Message) -> bool:
        if not self._runtime.running:
            return False
        if message.is_persistent:
            if not self._stored_puts:
                self._runtime.gate.last(self._end_turn)
            self._stored_puts += count
        return (
            bool(self._pending)  # an immediate put would make every queue catch up first
            or count > _RECEIVERS_AT_ONCE_MAX
            or count * message.weight() > _BYTES_AT_ONCE_MAX
            or (message.is_persistent and self._stored_puts > _STORED_PUTS_PER_TURN_MAX)
        )

    def _end_turn(self) -> None:
        self._stored_puts = 0

    def _defer(self, inlets: list[Inlet], message: Message) -> list[Inlet]:
        """Adds the message to a deferred fan-out. Returns the inlets that must get it at once."""
        last = self._pending[-1] if self._pending else None
        if last is not None:
            self._runtime.flow.apply_backpressure(self._when_done)
        if last is not None and last.receivers.inlets is inlets:
            receivers = last.receivers
        else:
            receivers, last = FanOutTargets(inlets, self._sources), None
        if not receivers.waiting:
            return inlets
        if last is None or not last.has_room():
            self._serial += 1
            last = FanOut(self._serial, receivers)
            self._pending.append(last)
        last.add(message)
        self._note_change(last)
        self.start()
        return receivers.immediate

    def _when_done(self, resume: Action) -> None:
        if not self.waits_for_end(resume):
            resume()

    def _step_soon(self) -> None:
        self._runtime.slices.add(self._step)

    def _step(self) -> None:
        if not self._runtime.running or self._runtime.flow.waits_for_disk(self._step_soon):
            return
        puts = 0
        while self._pending and puts < _PUTS_PER_STEP:
            fan_out = self._pending[0]
            if fan_out.is_done():
                self._finish()
            else:
                fan_out.serve_next()
                self._note_change(fan_out)
                puts += len(fan_out.messages) + fan_out.weight // _BYTES_PER_PUT
        self._is_stepping = False
        self.start()

    def _finish(self) -> None:
        fan_out = self._pending.popleft()
        self._changed.pop(fan_out, None)
        if fan_out.is_stored:
            self._records.delete(_KIND, str(fan_out.serial))
            self._records.delete(_PROGRESS_KIND, str(fan_out.serial))
        if not self._pending:
            waiting, self._waiting_for_room = self._waiting_for_room, []
            for resume in waiting:
                resume()

    def _note_change(self, fan_out: FanOut) -> None:
        if fan_out.has_stored_message and fan_out not in self._changed:
            if not self._changed:
                self._runtime.journal_writer.before_commit(self._write)
            self._changed[fan_out] = None

    def _write(self, _batch: JournalBatch) -> None:
        changed, self._changed = self._changed, {}
        for fan_out in changed:
            key = str(fan_out.serial)
            if not fan_out.is_stored_whole:
                rows = [message.as_row() for message in fan_out.messages if message.is_persistent]
                self._records.put(_KIND, key, pack([fan_out.receivers.as_rows(), rows]))
                fan_out.is_stored = fan_out.is_stored_whole = True
            self._records.put(_PROGRESS_KIND, key, pack([fan_out.served, list(fan_out.served_early)]))
