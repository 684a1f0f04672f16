"""What routes send to the broker: committed to an outbox with their position, and carried out there once."""

from collections.abc import Callable
from typing import Any

from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message, message_from_row
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.publishing import REFUSED, ROUTED
from headrace.broker.queues.options import QueueOptions
from headrace.cluster.traces import TraceNumbers, number_of
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.routes.formats.decoding import MARK
from headrace.routes.items.item import Unprocessable
from headrace.routes.outlets import Outlets
from headrace.routes.resumption import REDRIVEN, RESUME_HEADER, Resumption, header_of
from headrace.routes.targets.delivery import RECEIVED_HEADER

SERVICE = "effects from"

_PUBLISH, _NORTHBOUND, _APPEND, _LETTER, _REFUSAL = range(5)

# Of a route's id, the message, where and why it failed, and its header `x-resume`.
OnRefused = Callable[[str, Message, str, str, str | None], None]


class OutboxOutlets:
    def __init__(self, outbox: Outbox, partition: int | None = None) -> None:
        self.partition = partition
        self._until_ms = 0
        self._outbox = outbox

    def publish(self, namespace: Namespace, message: Message) -> int:
        self._add(_PUBLISH, message, namespace.name)
        return ROUTED

    def northbound(self, message: Message) -> int:
        self._add(_NORTHBOUND, message)
        return ROUTED

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        self._add(_APPEND, record, namespace.name, stream)

    def put_dead_letter(
        self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message
    ) -> None:
        self._add(_LETTER, letter, namespace.name, queue, options.arguments)

    def refuse(self, route_id: str, readings: Message, reason: str) -> None:
        """Have the broker make a write that the twins refused one of the route's dead letters."""
        self._refuse(route_id, readings, "target", reason, Resumption(form="readings").header())

    def turn_away(self, route_id: str, message: Message, reason: str) -> None:
        """Likewise a message that its route has not seen."""
        resume = header_of(message, RESUME_HEADER) if message.via == REDRIVEN else None
        self._refuse(route_id, message, "decode", reason, resume)

    def _refuse(self, route_id: str, message: Message, place: str, reason: str, resume: str | None) -> None:
        letter = message.copy()
        letter.via = MARK + route_id
        self._add(_REFUSAL, letter, reason.encode(errors="replace").decode(), place, resume)

    def heard_until_ms(self) -> int:
        return self._until_ms

    def set_heard_until(self, time_ms: int) -> None:
        self._until_ms = time_ms

    def _add(self, kind: int, message: Message, *where: object) -> None:
        row = pack((kind, message.as_row(), number_of(message.trace), where))
        self._outbox.add(row, (message.via.removeprefix(MARK),))
        self._outbox.press_if_full()


class Effects:
    """The broker's side."""

    def __init__(self, broker: Broker, outlets: Outlets, traces: TraceNumbers, on_refused: OnRefused) -> None:
        self._broker = broker
        self._outlets = outlets
        self._traces = traces
        self._on_refused = on_refused

    def carry_out(self, rows: list[bytes]) -> None:
        for row in rows:
            kind, stored, trace, where = unpack(row)
            message = message_from_row(stored)
            message.stored = message.qos > 0
            message.trace = self._traces.trace(trace)
            route_id = message.via.removeprefix(MARK)
            if kind == _REFUSAL:
                place, resume = where[1:] or ("target", None)
                self._on_refused(route_id, message, place, where[0], resume)
                continue
            try:
                if self._carry_out(kind, message, where) == REFUSED:
                    raise Unprocessable("a queue that it was sent to is full")
            except (Unprocessable, BrokerError) as error:
                if kind == _APPEND and message.properties is not None:
                    message.time_ms = (message.properties.headers or {})[RECEIVED_HEADER]
                self._on_refused(route_id, message, "target", str(error), Resumption(form="output").header())

    def _carry_out(self, kind: int, message: Message, where: list[Any]) -> int:
        if kind == _NORTHBOUND:
            return self._outlets.northbound(message)
        namespace = self._broker.namespace(where[0])
        if kind == _PUBLISH:
            return self._outlets.publish(namespace, message)
        if kind == _APPEND:
            self._outlets.append(namespace, where[1], message)
        else:
            self._outlets.put_dead_letter(namespace, where[1], QueueOptions(where[2]), message)
        return ROUTED
