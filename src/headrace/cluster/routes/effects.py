"""What routes send to the broker: committed to an outbox with their position, and carried out there once."""

from collections.abc import Callable
from typing import Any

from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message, message_from_row
from headrace.broker.namespace import Namespace
from headrace.broker.options import QueueOptions
from headrace.broker.packing import pack, unpack
from headrace.broker.publishing import REFUSED, ROUTED
from headrace.cluster.conveyor import Outbox
from headrace.cluster.traces import TraceNumbers, number_of
from headrace.routes.decoding import MARK
from headrace.routes.item import Unprocessable
from headrace.routes.outlets import Outlets

SERVICE = "effects from"

_PUBLISH, _NORTHBOUND, _APPEND, _LETTER, _REFUSAL = range(5)

# Of a route's id, its output and the reason.
OnRefused = Callable[[str, Message, str], None]


class OutboxOutlets:
    def __init__(self, outbox: Outbox) -> None:
        self.until_ms = 0
        self._outbox = outbox

    def publish(self, namespace: Namespace, message: Message) -> int:
        self._add(_PUBLISH, message, namespace.name)
        return ROUTED

    def northbound(self, message: Message) -> int:
        self._add(_NORTHBOUND, message)
        return ROUTED

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        self._add(_APPEND, record, namespace.name, stream)

    def keep_letter(self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message) -> None:
        self._add(_LETTER, letter, namespace.name, queue, options.arguments)

    def refuse(self, route_id: str, message: Message, reason: str) -> None:
        """Have the broker make it one of the route's dead letters."""
        letter = message.copy()
        letter.via = MARK + route_id
        self._add(_REFUSAL, letter, reason.encode(errors="replace").decode())

    def heard_until_ms(self) -> int:
        return self.until_ms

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
            try:
                if self._carry_out(kind, message, where) == REFUSED:
                    raise Unprocessable("a queue that it was sent to is full")
            except (Unprocessable, BrokerError) as error:
                self._on_refused(message.via.removeprefix(MARK), message, str(error))

    def _carry_out(self, kind: int, message: Message, where: list[Any]) -> int:
        if kind == _REFUSAL:
            raise Unprocessable(where[0])
        if kind == _NORTHBOUND:
            return self._outlets.northbound(message)
        namespace = self._broker.namespace(where[0])
        if kind == _PUBLISH:
            return self._outlets.publish(namespace, message)
        if kind == _APPEND:
            self._outlets.append(namespace, where[1], message)
        else:
            self._outlets.keep_letter(namespace, where[1], QueueOptions(where[2]), message)
        return ROUTED
