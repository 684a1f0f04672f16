"""What routes write to twins: mapped and checked in their partition, and written once by the twins' owner."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Final

import msgspec

from headrace.broker.message import Message
from headrace.cluster.traces import number_of
from headrace.cluster.transport.outbox_relay import Outbox
from headrace.core.reading import Reading
from headrace.routes.items.item import Item
from headrace.routes.persistence.timers import FIRINGS_MAX
from headrace.routes.stage import RouteContext
from headrace.routes.targets.twin_mapping import Twin
from headrace.twins.alarms.life_cycle import Transition
from headrace.twins.model.errors import DamagedRow
from headrace.twins.write.checks import ReadingError, check_entity, check_readings
from headrace.twins.write.readings import Readings

SERVICE: Final = "readings from"

_TWINS_REMEMBERED_MAX: Final = 200_000


class _Row(msgspec.Struct, array_like=True, omit_defaults=True, rename="camel"):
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


class _Write(msgspec.Struct, array_like=True):
    route: str
    topic: str
    trace: int
    twin: tuple[str, str, str]  # its namespace, id and type
    readings: list[_Row]
    links: dict[str, Any] | None


_encode: Final = msgspec.json.Encoder().encode  # MessagePack has no integers beyond 64 bits
_members: Final = attrgetter(*_Row.__struct_fields__)
_decode: Final = msgspec.json.Decoder(_Write).decode
_decode_transition: Final = msgspec.json.Decoder(Transition).decode


class OutboxTwins:
    loader = None

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._checked: set[tuple[str, str]] = set()

    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        links: dict[str, Any] | None,
    ) -> None:
        """Most faults are found here, where the dead letter can be the message as it was published."""
        check_readings(readings)
        if links or (twin.id, twin.type) not in self._checked:
            check_entity({**(links or {}), "id": twin.id, "type": twin.type})
            if len(self._checked) >= _TWINS_REMEMBERED_MAX:
                self._checked.clear()
            self._checked.add((twin.id, twin.type))
        rows = [_Row(*_members(reading)) for reading in readings]
        write = _Write(
            route.id, item.topic, number_of(item.trace), (twin.namespace, twin.id, twin.type), rows, links
        )
        self._outbox.add(_encode(write), (route.id,))
        self._outbox.press_if_full()

    def follow_alarm(self, transition: Transition) -> None:
        """In order with the readings."""
        self._outbox.add(_encode(transition), (transition.route,))
        self._outbox.press_if_full()


class ArrivingReadings:
    """The twins' side."""

    def __init__(
        self,
        readings: Readings,
        follow_alarm: Callable[[Transition], None],
        on_refused: Callable[[str, Message, str], None],
        on_traced: Callable[[str, str, int], None],
    ) -> None:
        self._readings = readings
        self._follow_alarm = follow_alarm
        self._on_refused = on_refused
        self._on_traced = on_traced
        self._transitions = 0  # since it last asked for a commit

    def write(self, rows: list[bytes]) -> bool:
        """Returns whether that is enough for one commit. A transition costs many times what a write does."""
        loader = self._readings.loader
        for row in rows:
            if row.startswith(b"{"):  # a write is an array
                self._follow_alarm(_decode_transition(row))
                self._transitions += 1
                continue
            write = _decode(row)
            namespace, entity_id, _ = write.twin
            if loader.must_wait(namespace, entity_id):
                loader.defer(namespace, entity_id, partial(self._write, write))
            else:
                self._write(write)
        if self._transitions < FIRINGS_MAX:
            return False
        self._transitions = 0
        return True

    def _write(self, write: _Write) -> None:
        try:
            self._readings.write(*write.twin, [_reading(sample) for sample in write.readings], write.links)
        except (ReadingError, DamagedRow) as error:
            self._on_refused(write.route, Message(write.topic, _described(write), 0), str(error))
        else:
            if write.trace:
                self._on_traced(*write.twin[:2], write.trace)


def _reading(row: _Row) -> Reading:
    reading = Reading(row.signal, row.value, row.observed_us, row.quality)
    reading.unit, reading.dataset_id, reading.arrived_us = row.unit, row.dataset_id, row.arrived_us
    reading.history_only, reading.current_only = row.history_only, row.current_only
    reading.replaces = row.replaces
    return reading


def _described(write: _Write) -> bytes:
    """`TwinMapping` reads this again, when the dead letter is sent back."""
    twin = dict(zip(("namespace", "id", "type"), write.twin, strict=True))
    readings = [
        dict(zip(_Row.__struct_encode_fields__, _members(row), strict=True)) for row in write.readings
    ]
    return _encode({**twin, "readings": readings, "links": write.links})
