"""Sends one batch at a time. The cursor passes a record once it is delivered or dead-lettered."""

from headrace.core.waiting import on_disk
from headrace.sinks.config import PayloadFormat, StreamConfig
from headrace.sinks.record import SinkRecord, Unwritable
from headrace.sinks.remote.encoding import outgoing
from headrace.sinks.remote.transport import Outgoing, SinkTransport
from headrace.sinks.sink import Sink


class RemoteSink(Sink):
    def __init__(self, config: StreamConfig, payload_format: PayloadFormat, transport: SinkTransport) -> None:
        super().__init__(config)
        self._payload_format = payload_format
        self._transport = transport

    def _release(self) -> None:
        self._transport.close()

    def _interrupt(self) -> None:
        self._transport.interrupt()

    async def _deliver(self) -> None:
        while await self.feed.wait():
            batch = await self.feed.take()
            pending: list[tuple[SinkRecord, Outgoing]] = []
            refused: dict[SinkRecord, str] = {}
            async for outcomes in self._convert(batch, self._encode):
                for record, encoded in outcomes:
                    if isinstance(encoded, Unwritable):
                        refused[record] = str(encoded)
                    else:
                        pending.append((record, encoded))
            pending = await self._send(pending, refused)
            # Redriven records have no cursor, so the whole batch stays queued.
            if pending and pending[0][0].is_redriven:
                return
            end = pending[0][0].offset if pending else self.feed.position
            for record in sorted(refused):
                if record.offset < end or record.is_redriven:
                    self.feed.dead_letter(record, refused[record])
            self.feed.commit(end)
            if not pending and self.config.delivery.max_retries < 0:
                self._succeeded()
            await on_disk(self.feed.gate)  # so that a crash repeats one batch at most
            if pending:
                return

    async def _send(
        self, pending: list[tuple[SinkRecord, Outgoing]], refused: dict[SinkRecord, str]
    ) -> list[tuple[SinkRecord, Outgoing]]:
        """Adds to `refused`. Returns what is left over, which happens only when the sink stops."""
        retries = 0
        while pending:
            failures = await self._in_thread(self._transport.send, [encoded for _, encoded in pending])
            if len(failures) < len(pending):
                self.delivered += len(pending) - len(failures)
                self._failures_in_a_row = retries = 0
            gives_up = retries == self.config.delivery.max_retries and not self.feed.stopping.is_set()
            left, cause = [], ""
            for index, failure in sorted(failures.items()):
                if failure.is_final or gives_up:
                    refused[pending[index][0]] = failure.cause
                else:
                    left.append(pending[index])
                if not failure.is_final:
                    cause = cause or failure.cause
            pending = left
            retries += 1
            if not cause:
                self._succeeded()
            elif not await self._back_off(cause):
                break
        return pending

    def _encode(self, record: SinkRecord) -> Outgoing:
        return outgoing(record, self.config.name, self._payload_format, self._transport.has_headers)
