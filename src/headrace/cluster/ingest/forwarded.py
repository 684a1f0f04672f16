"""The broker's side of the publishes that one front forwards, and of their producers' marks.

Each batch commits with its number. A front resends what was not answered, and the next broker skips repeats.
"""

from functools import partial
from itertools import groupby
from typing import Any, Final

from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError, LimitReached
from headrace.broker.message import message_from_row
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.publishing import REFUSED
from headrace.cluster.ingest import frames
from headrace.cluster.routes.partition_input import PartitionWriter
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.channel import Channel
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.wires.mqtt import codes
from headrace.wires.mqtt.refusals import QueueFull, count_refusal

PLACE_KIND: Final = "front-place"

Refusals = dict[int, tuple[int, str]]  # by row, the reason code and the cause


class ForwardedPublishes:
    def __init__(
        self,
        broker: Broker,
        channel: Channel,
        place: bytes | None,
        writer: PartitionWriter,
        traces: TraceNumbers,
    ) -> None:
        """`place` is what the last broker stored for this front."""
        self._broker = broker
        self._runtime = broker.runtime
        self._channel = channel
        self._writer = writer
        self._traces = traces
        self._records = broker.namespace(DEFAULT_NAMESPACE).records
        self._knows_earlier_batches = place is not None
        stored: tuple[int, dict[int, Refusals]] = (0, {}) if place is None else unpack(place)
        self._last_batch, self._refusals = stored
        self._in_doubt: set[int] = set()  # connections whose later publishes would overtake a lost one
        self._store()

    def receive(self, kind: int, content: list[Any]) -> None:
        if kind == frames.FORWARD:
            self._take(*content)
        elif kind == frames.FIND_MARK:
            self._tell_mark(*content)
        else:
            for producer in content[0]:
                self._catch_up(*producer)

    def count_unseen(self, counts: dict[str, int]) -> None:
        for name, count in counts.items():
            self._runtime.traffic["mqtt"].received += count
            if (namespace := self._broker.namespaces.get(name)) is not None:
                namespace.publishing.published += count

    def _take(self, number: int, answered: int, is_resend: bool, rows: list[Any]) -> None:
        if is_resend and not self._knows_earlier_batches:
            self._in_doubt.update(row[0] for row in rows if row is not None)
            self._channel.send([frames.FORWARDED, number, None])
            return
        if number > self._last_batch:
            self._last_batch = number
            self._refusals = {each: found for each, found in self._refusals.items() if each > answered}
            if refusals := self._publish_all(rows):
                self._refusals[number] = refusals
            if any(row is not None and row[1] for row in rows):  # QoS 0 is never sent again
                self._store()
        self._runtime.gate.hold(
            partial(self._channel.send, [frames.FORWARDED, number, self._refusals.get(number, {})])
        )

    def _publish_all(self, rows: list[Any]) -> Refusals:
        refusals: Refusals = {}
        flow, send = self._runtime.flow, self._channel.send
        present = (each for each in enumerate(rows) if each[1] is not None)
        for connection, run in groupby(present, lambda each: each[1][0]):
            for index, (_, _, *publish) in run:
                if connection in self._in_doubt:
                    refusals[index] = (codes.IMPLEMENTATION_ERROR, "an earlier publish may have been lost")
                elif (refusal := self._publish(*publish)) is not None:
                    refusals[index] = refusal
            if flow.has_backpressure and flow.pause_if_needed(partial(send, [frames.HOLD, connection, -1])):
                send([frames.HOLD, connection, 1])
        return refusals

    def _publish(self, name: str, row: list[Any], routes_have_it: bool, trace: int) -> tuple[int, str] | None:
        namespace = self._broker.namespaces.get(name)
        if namespace is None:
            return codes.NOT_AUTHORIZED, "the namespace was deleted"
        message = message_from_row(row)
        message.is_persistent = message.qos > 0
        self._writer.already_written = message if routes_have_it else None
        try:
            self._runtime.flow.take_disk_room(len(message.body))
            if namespace.publishing.publish(namespace.topics, message) == REFUSED:
                raise QueueFull
        except BrokerError as error:
            return count_refusal(namespace, message, error), str(error)
        finally:
            self._writer.already_written = None
            if trace:
                self._traces.adopt(trace, message.trace)
        self._runtime.traffic["mqtt"].received += 1
        return None

    def _tell_mark(self, token: int, name: str, user: str, producer_id: str) -> None:
        mark = generation = 0
        try:
            if (namespace := self._broker.namespaces.get(name)) is not None:
                producer = namespace.publishing.producers.share(
                    (user, producer_id), self._runtime.clock.now_ms()
                )
                mark, generation = producer.mark, producer.generation
        except LimitReached:
            pass  # the front forwards the publish, which is then refused with this cause
        tell = partial(
            self._runtime.gate.hold, partial(self._channel.send, [frames.MARK, token, mark, generation])
        )
        if mark < 0:
            tell()
        else:  # the front's next sequence must not overtake one that is still in an outbox
            self._writer.when_relayed(tell)

    def _catch_up(
        self, token: int, name: str, user: str, producer_id: str, generation: int, sequence: int
    ) -> None:
        if (namespace := self._broker.namespaces.get(name)) is None:
            return
        producers, key = namespace.publishing.producers, (user, producer_id)
        producer = producers.by_key.get(key)
        if producer is not None and producer.generation == generation:
            producers.catch_up(key, producer, sequence, self._runtime.clock.now_ms())
        else:
            self._tell_mark(token, name, user, producer_id)

    def _store(self) -> None:
        self._records.put(PLACE_KIND, self._channel.peer, pack([self._last_batch, self._refusals]))
