"""Turns the readings of one message into changes to a twin. `core.reading` has the rules."""

import logging
from typing import Any, Final

import msgspec

from headrace.core.gate import Gate
from headrace.core.reading import BAD, GOOD, Reading, is_ahead, rank
from headrace.twins.log.changes import READING, UPDATED, Change, InstanceChange
from headrace.twins.model.entity import VALUE_MEMBER, same_json
from headrace.twins.model.errors import NgsiError, quoted
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.shapes import pack, unpack
from headrace.twins.model.times import format_instant
from headrace.twins.state.entity import CachedEntity, DecodedEntity
from headrace.twins.write import edits
from headrace.twins.write.checks import ReadingError, check_entity, check_time, packed_value
from headrace.twins.write.difference import change_between
from headrace.twins.write.entities import Entities
from headrace.twins.write.loader import EntityLoader
from headrace.twins.write.signals import SignalAttribute, rank_of, shape_with_quality, signal_attribute

_log = logging.getLogger(__name__)

_WARN_EVERY_US: Final = 60_000_000
_CACHED_NAMES_MAX: Final = 16_384


class Readings:
    def __init__(self, entities: Entities, gate: Gate) -> None:
        self.loader = EntityLoader(entities.cache, entities.applier.journal.readers, gate)
        self._entities = entities
        self._applier = entities.applier
        self._warned_at = 0
        self._attributes: dict[str, SignalAttribute] = {}  # of signals with no unit and no dataset
        self._types: dict[str, str] = {}

    def write(
        self,
        namespace: str,
        entity_id: str,
        entity_type: str,
        readings: list[Reading],
        static_attributes: dict[str, Any] | None = None,
    ) -> None:
        """Writes as part of the current commit, or raises `ReadingError` and changes nothing.

        `static_attributes` are in NGSI-LD under the core @context. Each is written only if it differs.
        """
        applier = self._applier
        cached = self._entities.for_write(namespace, entity_id)
        decoded = applier.cache.decoded(cached)
        changes: list[Change] = []
        at = applier.journal.shared_stamp()
        changed = _changed_static_attributes(decoded, static_attributes) if static_attributes else None
        try:
            if changed or self._type_iri(entity_type) not in cached.types:
                changes.append(_upsert(cached, entity_type, changed or {}, at))
            future_count = self._add_readings(cached, decoded, readings, changes, at) if readings else 0
            if changes:
                applier.apply(cached, changes)
        except NgsiError as error:
            raise ReadingError(error.detail) from None
        if future_count:
            self._report_future(entity_id, readings, future_count, at)

    def _add_readings(
        self,
        cached: CachedEntity,
        decoded: DecodedEntity,
        readings: list[Reading],
        changes: list[Change],
        at: int,
    ) -> int:
        """Adds the readings to `changes`, and returns how many of them are dated in the future."""
        types = changes[0].types if changes else cached.types
        if not changes or changes[0].operation != READING:
            changes.append(Change(cached.namespace, cached.id, types, READING, UPDATED, at))
        change, future_count = changes[-1], 0
        # By attribute and dataset: the latest current instance so far, and the change that holds it.
        latest: dict[tuple[str, str | None], tuple[InstanceChange, Change]] | None = None
        if len(readings) > 1 or len(changes) > 1:
            latest = {(item.name, item.dataset_id): (item, changes[0]) for item in changes[0].instances}
        for reading in readings:
            attribute = self._attribute_of(reading)
            earlier = None if latest is None else latest.get((attribute.name, attribute.dataset_id))
            previous = decoded.find(attribute.name, attribute.dataset_id) if earlier is None else earlier[0]
            # Start a new change, so that a subscriber is notified of every sample.
            if earlier is not None and earlier[1] is change:
                change = Change(cached.namespace, cached.id, types, READING, UPDATED, at)
                changes.append(change)
            arrived = reading.arrived_us or at
            current = _add_reading(change, attribute, reading, previous, arrived)
            if latest is not None and current is not None:
                latest[attribute.name, attribute.dataset_id] = current, change
            if reading.observed_us > arrived and is_ahead(reading.observed_us, arrived):
                future_count += 1
        return future_count

    def _attribute_of(self, reading: Reading) -> SignalAttribute:
        if reading.unit or reading.dataset_id:
            return signal_attribute(reading.signal, reading.unit, reading.dataset_id)
        attribute = self._attributes.get(reading.signal)
        if attribute is None:
            if len(self._attributes) >= _CACHED_NAMES_MAX:
                self._attributes.clear()
            attribute = self._attributes[reading.signal] = signal_attribute(reading.signal, "", "")
        return attribute

    def _type_iri(self, entity_type: str) -> str:
        iri = self._types.get(entity_type)
        if iri is None:
            if len(self._types) >= _CACHED_NAMES_MAX:
                self._types.clear()
            iri = self._types[entity_type] = CORE.expand(entity_type)
        return iri

    def _report_future(self, entity_id: str, readings: list[Reading], count: int, at: int) -> None:
        self._entities.readings_ahead += count
        if at - self._warned_at >= _WARN_EVERY_US:
            self._warned_at = at
            _log.warning(
                "%s has a reading dated in the future (%s): check its source's clock; %d so far",
                quoted(entity_id),
                format_instant(max([reading.observed_us for reading in readings])),
                self._entities.readings_ahead,
            )


def _add_reading(
    change: Change,
    attribute: SignalAttribute,
    reading: Reading,
    previous: InstanceChange | None,
    arrived: int,
) -> InstanceChange | None:
    """Adds the reading to `change`. Returns the new current instance, or None if only history changes."""
    value: object = reading.value
    observed, quality = reading.observed_us, reading.quality
    check_time(observed)
    if value is None:
        quality = BAD if quality is None or quality == GOOD else quality
    elif not isinstance(value, float) or value - value != 0:  # not a finite float
        value = packed_value(value)
    shape = attribute.shape(b"" if previous is None else previous.with_parts().shape, quality)
    item = InstanceChange(attribute.name, attribute.dataset_id, observed, value, shape, change.at)
    item.is_recorded, item.replaces = not reading.current_only, reading.replaces
    item.nanos = reading.nanos
    item.is_current = False
    change.instances.append(item)
    if reading.history_only or (previous is not None and observed < rank_of(previous)):
        return None
    if value is None:  # the twin keeps its last value, with that value's time
        if previous is None or quality is None:
            return None
        shape = shape_with_quality(previous.shape, quality)
        item = InstanceChange(
            attribute.name, attribute.dataset_id, previous.time, previous.value, shape, change.at
        )
        item.is_recorded = False
        change.instances.append(item)
    if value is None or observed > arrived:
        item.rank = rank(observed, arrived)
    if previous is not None:
        item.previous, item.created_at = previous, previous.created_at
    item.is_current = True
    return item


def _changed_static_attributes(decoded: DecodedEntity, static_attributes: dict[str, Any]) -> dict[str, Any]:
    """Those that differ. They mostly repeat, so the twin caches the last set that changed nothing."""
    changed: dict[str, Any] = {}
    try:
        packed = pack(static_attributes)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return static_attributes  # writing them will report the error
    if packed == decoded.static_attributes:
        return changed
    for name, attribute in static_attributes.items():
        current = decoded.find(CORE.expand(name), None)
        if current is None or not same_json(
            unpack(current.with_parts().value), attribute[VALUE_MEMBER[attribute["type"]]]
        ):
            changed[name] = attribute
    if not changed:
        decoded.static_attributes, decoded.static_names = (
            packed,
            tuple([CORE.expand(name) for name in static_attributes]),
        )
    return changed


def _upsert(cached: CachedEntity, entity_type: str, static_attributes: dict[str, Any], at: int) -> Change:
    """The change that creates the twin, adds a type to it, or updates its static attributes."""
    fragment = check_entity(_plain_json({**static_attributes, "id": cached.id, "type": entity_type}))
    before = cached.entity(fragment["attrs"])
    operation = READING if not static_attributes else "createEntity" if before is None else "appendAttrs"
    return change_between(cached, operation, before, edits.upserted(before, fragment, at), at)


def _plain_json(document: dict[str, Any]) -> dict[str, Any]:
    try:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(document))
        if plain == document:
            return plain
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        pass
    raise ReadingError(f"the members {quoted(list(document))} hold something that is not plain JSON")
