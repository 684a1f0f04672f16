"""The broker's side of the routes' input: each message goes, with its commit, into a partition's outbox."""

import asyncio
from functools import partial
from typing import Final

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack
from headrace.broker.queues.options import HOLD, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Destination
from headrace.cluster.traces import TraceNumbers
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.core.gate import Gate
from headrace.routes.counters import Counters
from headrace.routes.formats.decoding import MARK
from headrace.routes.intake import BACKLOG_BYTES_MAX, queue_name
from headrace.routes.partitioning import Partitioner
from headrace.routes.plan import RoutePlan

# The kinds of row that a partition gets.
MESSAGE, SETTINGS, PAUSES, TIME = range(4)

_BACKLOG_PER_TURN: Final = 1024


class PartitionWriter:
    """A message that several routes send to one partition is stored, sent and decoded once."""

    def __init__(self, gate: Gate, outboxes: list[Outbox], traces: TraceNumbers) -> None:
        self.outboxes = outboxes
        self._gate = gate
        self._traces = traces
        self._dealt: dict[int, list[tuple[Message, list[str]]]] = {}

    def deal(self, message: Message, route: str, partition: int) -> None:
        if not self._dealt:
            self._gate.before_commit(self._write)
        dealt = self._dealt.setdefault(partition, [])
        if dealt and dealt[-1][0] is message:
            dealt[-1][1].append(route)
        else:
            dealt.append((message, [route]))

    def tell_all(self, *row: object) -> None:
        """In order with the messages."""
        self._write()
        for outbox in self.outboxes:
            outbox.add(pack(row))

    def tell_time(self) -> None:
        if not self._dealt:
            row = pack([TIME, self._gate.clock.now_ms()])
            for outbox in self.outboxes:
                outbox.hint(row)

    async def all_arrived(self) -> None:
        """Return once the partitions have committed all that was dealt before."""
        self._write()
        for outbox, end in [(outbox, outbox.end()) for outbox in self.outboxes]:
            while outbox.arrived_before < end:
                await asyncio.sleep(0.01)

    def waiting(self, route: str) -> int:
        return sum(outbox.waiting[route] for outbox in self.outboxes)

    def _write(self) -> None:
        all_dealt, self._dealt = self._dealt, {}
        for partition, dealt in all_dealt.items():
            outbox = self.outboxes[partition]
            for message, routes in dealt:
                outbox.add(
                    pack((MESSAGE, routes, message.as_row(), self._traces.number(message.trace))), routes
                )


class PartitionedIntake(Destination):
    """One route's bindings. Its queue is for dead letters that are sent back, and an imported backlog."""

    def __init__(self, namespace: Namespace, route_id: str, writer: PartitionWriter) -> None:
        super().__init__(f"route {route_id}")
        self.counters = Counters()  # of what happens to the route's messages in the broker
        self._namespace = namespace
        self._route_id = route_id
        self._writer = writer
        self._accepted_marks: list[str] = []
        options = QueueOptions({"x-max-length-bytes": BACKLOG_BYTES_MAX, "x-overflow": HOLD})
        options.system = options.store_all = True
        queue = namespace.ensure(queue_name(route_id), options)
        assert isinstance(queue, Queue)
        self.queue = queue

    def configure(self, plan: RoutePlan, partitioner: Partitioner) -> None:
        self.partitioner = partitioner
        self._accepted_marks = [MARK + route_id for route_id in plan.config.accept_from]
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
        is_output = message.via.startswith(MARK)
        if is_output and message.via not in self._accepted_marks:
            self.counters.echoes += 1
            if message.trace is not None:
                message.trace.step(self.name, "dropped", "it is the output of this processor")
        elif self.queue.depth():
            self.queue.put(message)
        elif not is_output:
            self._deal(message).press_if_full()
        else:  # holding a partition's output until that partition has room could wait for ever
            self._deal(message)
        return True

    def _deal(self, message: Message) -> Outbox:
        partition = self.partitioner.of(message)
        self._writer.deal(message, self._route_id, partition)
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
            self._deal(message)
        if messages:
            runtime.gate.hold(again)
