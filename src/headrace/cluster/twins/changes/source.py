"""One shard's journal, as the index of the change streams uses it."""

from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple

from headrace.broker.persistence.packing import pack
from headrace.cluster.transport.channel import Channel, Frame
from headrace.cluster.transport.rpc import Handler
from headrace.core.gate import Gate
from headrace.core.turns import Turns
from headrace.core.waiting import called_back, on_disk
from headrace.server.change_streams import change_message
from headrace.twins.log import feed
from headrace.twins.log.journal import TwinJournal
from headrace.twins.log.readers import ApplyBackpressure

SERVICE: Final = "journal"

_REPORT_GAP_MS: Final = 100


class JournalReport(NamedTuple):
    """How far a journal is committed."""

    first: int
    first_total_bytes: int
    end: int
    total_bytes: int
    at: int  # of its last batch


class JournalSource:
    def __init__(self, journal: TwinJournal, gate: Gate, press: ApplyBackpressure) -> None:
        self.handlers: dict[str, Handler] = {
            "journal end": self._report,
            "read journal": self._read,
            "seek journal": self._seek,
        }
        self._journal = journal
        self._gate = gate
        self._press = press
        self._send: Callable[[Frame], None] | None = None
        self._reported_end = 0
        self._is_resting = False
        journal.on_batch.append(self._grew)

    def accept(self, channel: Channel) -> None:
        channel.on_frames = lambda frames: self.hold(*frames[-1])
        self.report_to(channel.send)

    def report_to(self, send: Callable[[Frame], None]) -> None:
        self._send = send
        self._send_report()

    def hold(self, floor: int, is_full: bool) -> None:
        """Keep the entries from `floor` on, and slow the writers while a sink is too far behind."""
        readers = self._journal.readers
        readers.floor = floor
        if is_full != readers.is_full:
            readers.set_full(is_full, self._press)

    def _grew(self) -> None:
        """A request's changes are reported before it is answered, so they precede those of the next one."""
        if self._journal.has_requests:
            self._send_report()
        elif not self._is_resting:
            self._report_and_rest()

    def _report_and_rest(self) -> None:
        self._is_resting = self._reported_end != self._journal.stored_end and self._send is not None
        if self._is_resting:
            self._send_report()
            self._gate.clock.call_later(_REPORT_GAP_MS, self._report_and_rest)

    def _send_report(self) -> None:
        if self._send is not None:
            self._reported_end = self._journal.stored_end
            self._gate.hold(partial(self._send, list(self.state())))

    def state(self) -> JournalReport:
        journal = self._journal
        first, last = journal.store.first_batch(), journal.store.last_batch()
        return JournalReport(
            journal.first_offset,
            journal.total_bytes if first is None else first.total_bytes - len(first.data),
            journal.stored_end,
            journal.total_bytes,
            0 if last is None else last.at,
        )

    async def _report(self) -> Frame:
        report = list(self.state())
        await on_disk(self._gate)
        return report

    async def _read(self, namespace: str, stream: str, spans: list[list[int]]) -> tuple[bytes, int | None]:
        """Each span has a first offset here, that offset on the streams, and a width. They adjoin here.

        Returns the messages, and the offset on the streams at which it stopped, if that was early.
        """
        end, place = spans[-1][0] + spans[-1][2], 0

        def on_streams(offset: int) -> int:
            nonlocal place
            while offset >= spans[place][0] + spans[place][2]:
                place += 1
            return spans[place][1] + offset - spans[place][0]

        events, following = await feed.read_span(self._journal, namespace, stream, spans[0][0], end)
        rows, turns = [], Turns()
        for event in events:
            offset = on_streams(event.offset)
            rows.append((offset, change_message(stream, event._replace(offset=offset)).as_row()))
            await turns.give_way()
        return pack(rows), None if following == end else on_streams(following)

    async def _seek(self, time: int) -> int:
        return await called_back(partial(feed.seek, self._journal, time))
