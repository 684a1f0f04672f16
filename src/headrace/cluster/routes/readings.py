"""What routes write to twins: at once in their partition's shard, and through an outbox to any other."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Final

import msgspec

from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.cluster.member import Member
from headrace.cluster.traces import number_of
from headrace.cluster.transport.outbox_relay import Inbox, Outboxes
from headrace.cluster.twins.client import unit_of
from headrace.cluster.twins.tenants import ShardTenants
from headrace.core.gate import Action
from headrace.core.reading import NO_NANOS, Reading
from headrace.routes.items.item import Item
from headrace.routes.persistence.timers import FIRINGS_MAX
from headrace.routes.stage import RouteContext
from headrace.routes.targets.twin_mapping import Twin
from headrace.twins.alarms.life_cycle import Transition
from headrace.twins.model.errors import DamagedRow
from headrace.twins.shard import Shard
from headrace.twins.sharding import HOME, shard_of
from headrace.twins.write.checks import ReadingError, check_entity, check_readings
from headrace.twins.write.loader import EntityLoader

_SERVICE: Final = "readings from"
_TWINS_REMEMBERED_MAX: Final = 20_000


class _ReadingRow(msgspec.Struct, array_like=True, omit_defaults=True, rename="camel"):
    """The members of a `Reading`."""

    signal: str
    value: Any
    observed_us: int
    quality: str | None
    unit: str
    dataset_id: str
    arrived_us: int = 0
    history_only: bool = False
    current_only: bool = False
    replaces: bool = False
    nanos: int = NO_NANOS


class _Write(msgspec.Struct, array_like=True):
    route: str  # its namespace and id, as `namespace/id`
    topic: str
    trace: int
    twin: tuple[str, str, str]  # its namespace, id and type
    readings: list[_ReadingRow]
    static_attributes: dict[str, Any] | None


_encode: Final = msgspec.json.Encoder().encode  # MessagePack has no integers beyond 64 bits
_members: Final = attrgetter(*_ReadingRow.__struct_fields__)
_decode: Final = msgspec.json.Decoder(_Write).decode
_decode_transition: Final = msgspec.json.Decoder(Transition).decode


class _ShardLoader(EntityLoader):
    """It loads only its own shard's entities, and the list of tenants before a write to a new one."""

    def __init__(self, shard: Shard, number: int, partitions: int) -> None:
        super().__init__(shard.entities.cache, shard.journal.readers, shard.gate)
        self._held = shard.entities.cache.held
        self._tenants = shard.tenants
        self._number = number
        self._partitions = partitions

    def must_wait(self, namespace: str, entity_id: str) -> bool:
        cached = self._held(namespace, entity_id)
        if cached is not None and cached.number:
            return bool(self._writes)
        if shard_of(namespace, entity_id, self._partitions) != self._number:
            return False
        return bool(self._writes) or cached is None or namespace not in self._tenants

    async def _load_and_write(self, commit: Action) -> None:
        tenants = self._tenants
        if isinstance(tenants, ShardTenants) and any(name not in tenants for name in self._ids):
            try:
                await tenants.refresh()
            except Exception as error:
                return self._gate.fail(error)
        return await super()._load_and_write(commit)


class ShardWrites:
    def __init__(
        self,
        member: Member,
        number: int,
        shard: Shard,
        records: Namespace,
        on_refused: Callable[[str, Message, str], None],
        follow_alarm: Callable[[Transition], None] | None = None,
    ) -> None:
        """`records` stores the outboxes and inbox positions. Only the home shard has `follow_alarm`."""
        self._partitions = member.nats.metadata.partitions
        self.loader = _ShardLoader(shard, number, self._partitions)
        self.on_traced: list[Callable[[str, str, int], None]] = []  # of a namespace, an id and a trace
        self._member = member
        self._number = number
        self._held = shard.entities.cache.held
        self._readings = shard.readings
        self._records = records
        self._on_refused = on_refused
        self._follow_alarm = follow_alarm
        others = set(range(self._partitions + 1)) - {number}
        self._others = {other: (f"shard/{other}", unit_of(other)) for other in others}
        self._outboxes = Outboxes(member, unit_of(number), records, f"{_SERVICE} {number}", self._others)
        self._checked: set[tuple[str, str]] = set()
        self._transitions = 0  # since it last asked for a commit

    def start(self) -> None:
        for other, (name, _) in self._others.items():
            inbox = Inbox(self._records, name, self.take)
            self._member.offer(unit_of(self._number), f"{_SERVICE} {other}", inbox.accept)
        self._outboxes.resume()

    def close(self) -> None:
        self._outboxes.close()

    def waiting(self, route_id: str) -> int:
        return self._outboxes.waiting(route_id)

    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        static_attributes: dict[str, Any] | None,
    ) -> None:
        namespace, entity_id = twin.namespace, twin.id
        cached = self._held(namespace, entity_id)
        if cached is None or not cached.number:
            shard = shard_of(namespace, entity_id, self._partitions)
            if shard != self._number:
                self._outboxes.add(
                    shard, self._encoded(route, item, twin, readings, static_attributes), route.id
                )
                return
        self._readings.write(namespace, entity_id, twin.type, readings, static_attributes)
        if item.trace is not None:
            self._report_traced(namespace, entity_id, number_of(item.trace))

    def follow_alarm(self, transition: Transition) -> None:
        self._outboxes.add(HOME, _encode(transition), transition.route)

    def take(self, rows: list[bytes]) -> bool:
        """Writes these rows, or passes them on to their shards. Returns whether that is enough for a commit.

        A transition costs many times what a write does.
        """
        for row in rows:
            if not row.startswith(b"{"):  # a write is an array
                self._take_write(row)
            else:
                (self._follow_alarm or self.follow_alarm)(_decode_transition(row))
                self._transitions += 1
        if self._transitions < FIRINGS_MAX:
            return False
        self._transitions = 0
        return True

    def _encoded(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        static_attributes: dict[str, Any] | None,
    ) -> bytes:
        """Validates before sending, while a dead letter can still hold the original message."""
        check_readings(readings)
        if static_attributes or (twin.id, twin.type) not in self._checked:
            check_entity({**(static_attributes or {}), "id": twin.id, "type": twin.type})
            if len(self._checked) >= _TWINS_REMEMBERED_MAX:
                self._checked.clear()
            self._checked.add((twin.id, twin.type))
        rows = [_ReadingRow(*_members(each)) for each in readings]
        named = (twin.namespace, twin.id, twin.type)
        return _encode(
            _Write(
                f"{route.namespace}/{route.id}",
                item.topic,
                number_of(item.trace),
                named,
                rows,
                static_attributes,
            )
        )

    def _take_write(self, row: bytes) -> None:
        write = _decode(row)
        namespace, entity_id, _ = write.twin
        if (shard := shard_of(namespace, entity_id, self._partitions)) != self._number:
            self._outboxes.add(shard, row, write.route.rpartition("/")[2])
        elif self.loader.must_wait(namespace, entity_id):
            self.loader.defer(namespace, entity_id, partial(self._write, write))
        else:
            self._write(write)

    def _write(self, write: _Write) -> None:
        try:
            self._readings.write(
                *write.twin, [_reading(sample) for sample in write.readings], write.static_attributes
            )
        except (ReadingError, DamagedRow) as error:
            self._on_refused(write.route, Message(write.topic, _described(write), 0), str(error))
        else:
            if write.trace:
                self._report_traced(*write.twin[:2], write.trace)

    def _report_traced(self, namespace: str, entity_id: str, trace: int) -> None:
        for listener in self.on_traced:
            listener(namespace, entity_id, trace)


def _reading(row: _ReadingRow) -> Reading:
    reading = Reading(row.signal, row.value, row.observed_us, row.quality)
    reading.unit, reading.dataset_id, reading.arrived_us = row.unit, row.dataset_id, row.arrived_us
    reading.history_only, reading.current_only = row.history_only, row.current_only
    reading.replaces, reading.nanos = row.replaces, row.nanos
    return reading


def _described(write: _Write) -> bytes:
    """`TwinMapping` reads this again, when the dead letter is sent back."""
    twin = dict(zip(("namespace", "id", "type"), write.twin, strict=True))
    readings = [
        dict(zip(_ReadingRow.__struct_encode_fields__, _members(row), strict=True)) for row in write.readings
    ]
    return _encode({**twin, "readings": readings, "links": write.static_attributes})
