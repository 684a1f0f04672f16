"""A sink's dead letters, and those that an operator has sent back.

What is sent back waits in a queue of the sink's own, so that no other reader of the stream gets it again.
It leaves that queue in the commit that records its delivery.
"""

import asyncio
import logging
from typing import cast

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.queues.consumer import Consumer
from headrace.broker.queues.entry import Entry
from headrace.broker.queues.link_dead_letters import LinkDeadLetters
from headrace.broker.queues.options import QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.core.gate import Action
from headrace.core.waiting import on_disk
from headrace.sinks.config import Batch
from headrace.sinks.record import SinkError, SinkRecord, record_of

log = logging.getLogger(__name__)

_PAGE_WAIT_S = 0.01


class SinkDeadLetters(LinkDeadLetters):
    def __init__(self, namespace: Namespace, sink: str, on_redriven: Action) -> None:
        super().__init__(namespace, "sink", sink)
        self._on_redriven = on_redriven
        self._taker: Consumer | None = None
        self._taken: list[Entry] = []
        self._failed_again: list[tuple[SinkRecord, str]] = []
        if self.queue is not None or self.redrive_queue_name in namespace.sources:
            self._open_way_back()

    @property
    def redriven_waiting(self) -> int:
        return 0 if self._taker is None else self._taker.source.depth()

    @property
    def is_redrive_ending(self) -> bool:
        return bool(self._taken) and not self.redriven_waiting

    def dead_letter(self, record: SinkRecord, reason: str) -> None:
        properties = Properties()
        properties.headers = {
            "x-offset": record.offset,
            "x-partition-key": record.key,
            "x-recv-ms": record.received_ms,
        }
        now_ms = self._namespace.runtime.clock.now_ms()
        try:
            self._open_way_back()
            self.add(Message(record.topic, record.payload, now_ms, 1, "", properties), reason)
        except BrokerError as error:
            raise SinkError(f"cannot keep a dead letter: {error}") from None
        if self.count == 1:
            log.warning("%s: record %d went to %s: %s", self.label, record.offset, self.queue_name, reason)

    def dead_letter_again(self, record: SinkRecord, reason: str) -> None:
        self._failed_again.append((record, reason))

    async def take_redriven(self, limits: Batch) -> list[SinkRecord]:
        records: list[SinkRecord] = []
        size = 0
        while self._taker is not None and self.redriven_waiting:
            entry = cast(Queue, self._taker.source).get(self._taker)
            if entry is None:
                await asyncio.sleep(_PAGE_WAIT_S)  # its next page is being read
                continue
            self._taken.append(entry)
            records.append(_redriven(entry.message))
            size += len(entry.message.body)
            if len(records) == limits.max_records or size >= limits.max_bytes:
                break
        await on_disk(self._namespace.runtime.gate)
        return records

    def commit_redriven(self) -> None:
        for record, reason in self._failed_again:
            self.dead_letter(record, reason)
        if self._taker is not None:
            for entry in self._taken:
                self._taker.ack(entry)
        self._taken, self._failed_again = [], []

    def rewind_redriven(self) -> None:
        if self._taker is not None and self._taken:
            self._taker.give_back(self._taken)
        self._taken, self._failed_again = [], []

    def _open_way_back(self) -> None:
        if self._taker is None:
            options = QueueOptions({})
            options.system = options.store_all = True
            queue = cast(Queue, self._namespace.ensure(self.redrive_queue_name, options))
            queue.set_reader(self._on_redriven)
            self._taker = Consumer(queue)


def _redriven(message: Message) -> SinkRecord:
    offset = ((message.properties and message.properties.headers) or {}).get("x-offset")
    is_valid = type(offset) is int and 0 <= offset < 1 << 63
    return record_of(cast(int, offset) if is_valid else 0, message)._replace(is_redriven=True)
