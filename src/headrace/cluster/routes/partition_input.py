"""The routes' input that passes the broker: each message goes, with its commit, into a partition's outbox."""

from functools import partial
from typing import Final

from headrace.broker.errors import PreconditionFailed
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack
from headrace.broker.publishing import delivery_time_ms, producer_stamp
from headrace.broker.queues.options import HOLD, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Destination
from headrace.cluster.routes.partition_link import PartitionLink
from headrace.cluster.routes.stream_input import MESSAGE
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.core.gate import Action, Gate
from headrace.routes.counters import Counters
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.intake import BACKLOG_BYTES_MAX, queue_name
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import RoutePlan

_BACKLOG_PER_TURN: Final = 1024

Stamp = tuple[int, ...]  # the generation of a producer's mark and a sequence, or nothing


class PartitionWriter:
    """A message that several routes send to one partition is stored, sent and decoded once."""

    def __init__(self, gate: Gate, links: list[PartitionLink], traces: TraceNumbers) -> None:
        self.outboxes = [link.outbox for link in links]
        self.count = 0  # of messages since the start
        self._links = links
        self.already_written: Message | None = None  # by the front that forwarded it
        self._gate = gate
        self._traces = traces
        self._written: dict[int, list[tuple[Message, list[str], Stamp]]] = {}

    def write(self, message: Message, route: str, partition: int, stamp: Stamp) -> None:
        """`route` is `namespace/id`."""
        self.count += 1
        if not self._written:
            self._gate.before_commit(self.flush)
        written = self._written.setdefault(partition, [])
        if written and written[-1][0] is message:
            written[-1][1].append(route)
        else:
            written.append((message, [route], stamp))

    def tell_all(self, *row: object) -> None:
        """Sends a control row to every partition, in order with the messages."""
        self.flush()
        for outbox in self.outboxes:
            outbox.add(pack(row))

    def when_relayed(self, done: Action) -> None:
        """Calls `done` once the partitions' streams have all that has been written so far."""
        left = len(self._links)

        def count_one() -> None:
            nonlocal left
            left -= 1
            if not left:
                done()

        self.flush()
        for link in self._links:
            link.when_relayed(count_one)

    def flush(self) -> None:
        """Puts what has been written so far into the outboxes."""
        all_written, self._written = self._written, {}
        for partition, written in all_written.items():
            outbox = self.outboxes[partition]
            for message, routes, stamp in written:
                row = (MESSAGE, routes, message.as_row(), self._traces.number(message.trace), *stamp)
                outbox.add(pack(row), [each.rpartition("/")[2] for each in routes])


class PartitionedIntake(Destination):
    """One route's bindings. Its queue is for dead letters that are sent back, and an imported backlog."""

    def __init__(self, namespace: Namespace, route_id: str, writer: PartitionWriter) -> None:
        super().__init__(f"route {route_id}")
        self.counters = Counters()  # of what happens to the route's messages in the broker
        self._namespace = namespace
        self._route = f"{namespace.name}/{route_id}"
        self._writer = writer
        self._accepted_vias: list[str] = []
        options = QueueOptions({"x-max-length-bytes": BACKLOG_BYTES_MAX, "x-overflow": HOLD})
        options.system = options.store_all = True
        queue = namespace.ensure(queue_name(route_id), options)
        assert isinstance(queue, Queue)
        self.queue = queue

    def configure(self, plan: RoutePlan, partitioner: Partitioner) -> None:
        self.partitioner = partitioner
        self._accepted_vias = [VIA_PREFIX + route_id for route_id in plan.config.accept_from]
        self.queue.set_reader(self._drain)
        self._namespace.unbind_all(self)
        for topic_filter in plan.filters:
            self._namespace.bind(self._namespace.topics, self, topic_filter, None, True)

    def close(self) -> None:
        """A queue that is not empty stays, in case the route returns."""
        self._namespace.unbind_all(self)
        self.queue.set_reader(None)
        if not self.queue.depth():
            self._namespace.delete(self.queue)

    def put(self, message: Message) -> bool:
        is_output = message.via.startswith(VIA_PREFIX)
        if is_output and message.via not in self._accepted_vias:
            self.counters.echoes += 1
            if message.trace is not None:
                message.trace.step(self.name, "dropped", "it is the output of this processor")
        elif message is self._writer.already_written:
            if message.trace is not None:
                message.trace.step(self.name, "queued", f"for partition {self.partitioner.of(message)}")
        elif self.queue.depth():
            self.queue.put(message)
        elif not is_output:
            self._write(message, self._stamp_of(message)).press_if_full()
        else:  # holding a partition's output until that partition has room could wait for ever
            self._write(message)
        return True

    def _stamp_of(self, message: Message) -> Stamp:
        """The producer's stamp, by which a partition drops a publish that a dead front already wrote."""
        headers = None if message.properties is None else message.properties.headers
        if not headers or "x-death" in headers or message.via:
            return ()
        try:
            stamp = producer_stamp(message)
        except PreconditionFailed:
            return ()
        producer = None if stamp is None else self._namespace.publishing.producers.by_key.get(stamp[0])
        if stamp is None or producer is None or not producer.generation or producer.mark != stamp[1]:
            return ()
        return () if delivery_time_ms(headers, 1) else (producer.generation, producer.mark)

    def _write(self, message: Message, stamp: Stamp = ()) -> Outbox:
        partition = self.partitioner.of(message)
        self._writer.write(message, self._route, partition, stamp)
        if message.trace is not None:
            message.trace.step(self.name, "queued", f"for partition {partition}")
        return self._writer.outboxes[partition]

    def _drain(self) -> None:
        runtime = self._namespace.runtime
        again = partial(runtime.clock.call_soon, self.queue.dispatch)
        for outbox in self._writer.outboxes:
            if outbox.is_full:
                outbox.when_room(again)
                return
        messages = self.queue.drain(_BACKLOG_PER_TURN)
        for message in messages:
            self._write(message)
        if messages:
            runtime.gate.hold(again)
