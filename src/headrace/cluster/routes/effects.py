"""What routes send to a broker: committed to an outbox with their position, and carried out there once.

A broker that is sent a row for another broker's namespace passes it on in the same way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.broker.broker import Broker
from headrace.broker.errors import BrokerError
from headrace.broker.message import Message, message_from_row
from headrace.broker.namespace import Namespace
from headrace.broker.persistence.packing import pack, unpack
from headrace.broker.publishing import REFUSED, ROUTED
from headrace.broker.queues.options import QueueOptions
from headrace.cluster.brokers.directory import Directory
from headrace.cluster.leases import BROKER_UNITS, HOME_BROKER
from headrace.cluster.member import Member
from headrace.cluster.traces import TraceNumbers, number_of
from headrace.cluster.transport.outbox_relay import Outboxes
from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.items.item import Unprocessable
from headrace.routes.outlets import Outlets
from headrace.routes.resumption import REDRIVEN, RESUME_HEADER, Resumption, header_of
from headrace.routes.targets.addressing import NORTHBOUND
from headrace.routes.targets.delivery import RECEIVED_HEADER
from headrace.server import routes
from headrace.server.parts import Parts

SERVICE = "effects from"

_PUBLISH, _NORTHBOUND, _APPEND, _LETTER, _REFUSAL = range(5)


class Refusal(NamedTuple):
    """Why a message is to become a dead letter of its route."""

    reason: str
    place: str = "target"
    resume: str | None = None  # its header `x-resume`
    namespace: str = ""  # the route's; a broker looks it up if it is not given


class OutboxOutlets:
    def __init__(self, member: Member, unit: str, records: Namespace, partition: int | None = None) -> None:
        """`records` is where `unit` keeps its outboxes."""
        self.partition = partition
        self.brokers: dict[str, int] = {}  # by namespace. Any other's rows go through the home broker.
        self._until_ms = 0
        receivers = {number: (broker, broker) for number, broker in enumerate(BROKER_UNITS)}
        self._outboxes = Outboxes(member, unit, records, f"{SERVICE} {unit}", receivers)
        self._outboxes.resume()

    def close(self) -> None:
        self._outboxes.close()

    def waiting(self, route_id: str) -> int:
        return self._outboxes.waiting(route_id)

    def publish(self, namespace: Namespace, message: Message) -> int:
        self._add(namespace.name, _PUBLISH, message, namespace.name)
        return ROUTED

    def northbound(self, message: Message, bridges_namespace: str = DEFAULT_NAMESPACE) -> int:
        self._add(bridges_namespace, _NORTHBOUND, message)
        return ROUTED

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        self._add(namespace.name, _APPEND, record, namespace.name, stream)

    def put_dead_letter(
        self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message
    ) -> None:
        self._add(namespace.name, _LETTER, letter, namespace.name, queue, options.arguments)

    def refuse(self, route: str, readings: Message, reason: str) -> None:
        """Turns a write that the twins refused into a dead letter. `route` is `namespace/id`."""
        namespace, _, route_id = route.rpartition("/")
        self.pass_on(
            route_id, readings, Refusal(reason, "target", Resumption(form="readings").header(), namespace)
        )

    def turn_away(self, route: str, message: Message, reason: str) -> None:
        """Turns a message that its route could not take into a dead letter."""
        namespace, _, route_id = route.rpartition("/")
        resume = header_of(message, RESUME_HEADER) if message.via == REDRIVEN else None
        self.pass_on(route_id, message, Refusal(reason, "decode", resume, namespace))

    def pass_on(self, route_id: str, message: Message, refusal: Refusal) -> None:
        letter = message.copy()
        letter.via = VIA_PREFIX + route_id
        reason = refusal.reason.encode(errors="replace").decode()
        self._add(refusal.namespace, _REFUSAL, letter, reason, *refusal[1:])

    def heard_until_ms(self) -> int:
        return self._until_ms

    def set_heard_until(self, time_ms: int) -> None:
        self._until_ms = time_ms

    def _add(self, namespace: str, kind: int, message: Message, *where: object) -> None:
        row = pack((kind, message.as_row(), number_of(message.trace), where))
        self._outboxes.add(
            self.brokers.get(namespace, HOME_BROKER), row, message.via.removeprefix(VIA_PREFIX)
        )


class BrokersOutlets:
    """In a broker: at once for its own namespaces, and through an outbox for the others."""

    def __init__(self, member: Member, parts: Parts, directory: Directory) -> None:
        self.partition: int | None = None
        self.relay = OutboxOutlets(
            member, BROKER_UNITS[directory.own], parts.broker.namespace(DEFAULT_NAMESPACE)
        )
        self.relay.brokers = directory.brokers
        self._parts = parts
        self._directory = directory
        self._local = routes.outlets(parts)

    def publish(self, namespace: Namespace, message: Message) -> int:
        return self._of(namespace).publish(namespace, message)

    def northbound(self, message: Message) -> int:
        """It comes to the home broker first, which knows where the bridge is."""
        if self._directory.own == HOME_BROKER and NORTHBOUND not in self._parts.bridges:
            for bridge in self._parts.config.bridges:
                if bridge.name == NORTHBOUND and not self._directory.is_own(bridge.namespace):
                    return self.relay.northbound(message, bridge.namespace)
        return self._local.northbound(message)

    def append(self, namespace: Namespace, stream: str, record: Message) -> None:
        self._of(namespace).append(namespace, stream, record)

    def put_dead_letter(
        self, namespace: Namespace, queue: str, options: QueueOptions, letter: Message
    ) -> None:
        self._of(namespace).put_dead_letter(namespace, queue, options, letter)

    def heard_until_ms(self) -> int:
        return self._local.heard_until_ms()

    def _of(self, namespace: Namespace) -> Outlets:
        return self._local if self._directory.broker_of(namespace.name) == self._directory.own else self.relay


class Effects:
    """The broker's side."""

    def __init__(
        self,
        broker: Broker,
        outlets: Outlets,
        traces: TraceNumbers,
        on_refused: Callable[[str, Message, Refusal], None],
    ) -> None:
        """`on_refused` is given the route's id first."""
        self._broker = broker
        self._outlets = outlets
        self._traces = traces
        self._on_refused = on_refused

    def carry_out(self, rows: list[bytes]) -> None:
        for row in rows:
            kind, stored, trace, where = unpack(row)
            message = message_from_row(stored)
            message.is_persistent = message.qos > 0
            message.trace = self._traces.trace(trace)
            route_id = message.via.removeprefix(VIA_PREFIX)
            if kind == _REFUSAL:
                self._on_refused(route_id, message, Refusal(*where))
                continue
            try:
                if self._carry_out(kind, message, where) == REFUSED:
                    raise Unprocessable("a queue that it was sent to is full")
            except (Unprocessable, BrokerError) as error:
                if kind == _APPEND and message.properties is not None:
                    message.time_ms = (message.properties.headers or {})[RECEIVED_HEADER]
                self._on_refused(
                    route_id, message, Refusal(str(error), "target", Resumption(form="output").header())
                )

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
