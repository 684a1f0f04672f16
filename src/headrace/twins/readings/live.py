"""The hot path: a reading goes to the journal and to its history's backlog, and nothing else is touched.

The newest reading of each attribute waits in a slot. It is settled, that is, written into the entity,
only when somebody reads that entity, may have subscribed to it, or folds its history.
"""

from typing import Final

from headrace.core.gate import Gate
from headrace.twins import edits
from headrace.twins.changes import Change
from headrace.twins.entities import Entities
from headrace.twins.history.backlog import Backlog
from headrace.twins.history.evolution import SeriesName
from headrace.twins.history.pending import Key, Track
from headrace.twins.journal import (
    BATCH_ENTRIES_MAX,
    READING_WIDTH,
    SOURCE_LIFE_ENTRIES,
    Journal,
    Reading,
)
from headrace.twins.jsonld.context import CORE
from headrace.twins.model import Entity, Instance, find_instance
from headrace.twins.operations import ATTRIBUTES_MAX
from headrace.twins.readings.checks import TIME_MIN_US, ReadingError, check_time, packed_value
from headrace.twins.readings.forms import Form, form_of
from headrace.twins.records import CREATED, Revision, Source
from headrace.twins.tenants import Tenants
from headrace.twins.times import parse_instant

OPERATION: Final = "reading"

_RUN_LENGTH_MAX: Final = BATCH_ENTRIES_MAX * READING_WIDTH
_CLOSED: Final = -1
# One copy of each, which stays in the processor's cache.
_USUAL_QUALITIES: Final = {quality: quality for quality in ("GOOD", "BAD", "UNCERTAIN")}


class Twin:
    """An entity that had readings since its history was last folded."""

    def __init__(self, key: Key, entity: Entity | None) -> None:
        self.key = key
        self.is_stored = entity is not None
        self.types: list[str] = [] if entity is None else entity["type"]
        self.size = 0 if entity is None else sum([len(group) for group in entity["attrs"].values()])
        self.is_watched = False
        self.generation = _CLOSED  # that in which `is_watched` was found out
        self.slots: dict[SeriesName, Slot] = {}
        self.unsettled: list[Slot] = []


class Slot:
    """The current value of one attribute instance."""

    def __init__(self, twin: Twin, track: Track, time: int) -> None:
        self.twin = twin
        self.track = track
        self.generation = _CLOSED
        self.time = time
        self.form: Form | None = None  # None once it is settled
        self.value: object = None
        self.quality: str | None = None
        self.stamp = 0


class Series:
    """A handle on one attribute of one entity."""

    def __init__(self, live: "Live", source: Source) -> None:
        self.source = source
        self.form = form_of(source.attribute, source.extras)
        self.number = 0  # what the journal calls the source
        self.numbered_at = 0
        self._live = live
        self._slot: Slot | None = None
        self._quality: str | None = None
        self._shape = self.form.shape(None)

    def add(self, value: object, observed_us: int | None, quality: str | None = None) -> None:
        """Record a sample, as part of the current commit. Without a time, it was observed just now."""
        if type(value) is not float or value - value != 0:
            value = packed_value(value)
        if observed_us is not None:
            check_time(observed_us)
        if quality != self._quality:
            self._shape = self.form.shape(quality)
            self._quality = None if quality is None else _USUAL_QUALITIES.get(quality, quality)
        live, slot = self._live, self._slot
        if slot is None or slot.generation != live.generation:
            slot = self._slot = live.attach(self)
        if slot.form is not None and slot.twin.is_watched:  # a subscriber hears of every sample
            live.settle(slot.twin)
            if slot.generation == _CLOSED:
                slot = self._slot = live.attach(self)
        journal = live.journal
        run = journal.run
        if run is None or len(run) >= _RUN_LENGTH_MAX:
            run = journal.start_run()
        stamp = journal.run_at
        time = stamp if observed_us is None else observed_us
        slot.track.add(time, stamp, value, self._shape)
        if time < slot.time:
            run.extend((-self.number, time, value, quality))
            return
        run.extend((self.number, time, value, quality))
        if slot.form is None:
            live.unsettle(slot)
        slot.form = self.form
        slot.time = time
        slot.value = value
        slot.quality = self._quality
        slot.stamp = stamp

    def mark(self, quality: str, observed_us: int | None) -> None:
        """Record the current value again with another quality. If there is none yet, nothing happens."""
        instance = _instance_in(self._live.entities.get(self.source.namespace, self.source.id), self.form)
        if instance is not None and instance["type"] == "Property":
            self.add(instance["value"], observed_us, quality)


class Live:
    def __init__(
        self, entities: Entities, tenants: Tenants, journal: Journal, backlog: Backlog, gate: Gate
    ) -> None:
        self.entities = entities
        self.journal = journal
        self.generation = 0  # it rises whenever the answers of `is_watched` may have changed
        self.unsettled: dict[Key, Twin] = {}
        self._tenants = tenants
        self._backlog = backlog
        self._gate = gate
        self._twins: dict[Key, Twin] = {}
        self._urgent: list[Twin] = []

    def attach(self, series: Series) -> Slot:
        """Find all that the series' next samples need, which holds until the next fold."""
        source, journal = series.source, self.journal
        twin = self._twin(source)
        is_new = not twin.is_stored and not twin.slots
        slot = self._slot(twin, source, series.form, journal.next_offset, journal.now())
        if is_new:
            self._tenants.ensure(source.namespace)
            creation = Revision(
                source.namespace, journal.now(), OPERATION, CREATED, source.id, twin.types, {}
            )
            self._backlog.record(creation)
        if twin.generation != self.generation:
            if twin.is_stored:
                self.settle(twin)  # a new subscriber must not hear of what came before it
            twin.is_watched = self.entities.is_watched(source.namespace, source.id, twin.types)
            twin.generation = self.generation
        if not series.number or journal.next_offset - series.numbered_at > SOURCE_LIFE_ENTRIES:
            series.numbered_at = journal.next_offset
            series.number = journal.store.add_source(source, series.numbered_at)
        slot.generation = twin.generation
        return slot

    def replay(self, offset: int, source: Source, reading: Reading) -> None:
        form = form_of(source.attribute, source.extras)
        twin = self._twin(source)
        slot = twin.slots.get((form.name, form.dataset_id))
        if slot is None:
            twin.size = 0  # it was within its limit when the reading came
            slot = self._slot(twin, source, form, offset, reading.at)
        twin.is_stored = True  # the creation was announced before the crash
        slot.track.add(reading.time, reading.at, reading.value, form.shape(reading.quality))
        if not reading.late:
            if slot.form is None:
                self.unsettle(slot)
            slot.form, slot.time, slot.value = form, reading.time, reading.value
            slot.quality, slot.stamp = reading.quality, reading.at

    def unsettle(self, slot: Slot) -> None:
        twin = slot.twin
        if not twin.unsettled:
            self.unsettled[twin.key] = twin
            if twin.is_watched or not twin.is_stored:
                if not self._urgent:
                    self._gate.before_commit(self._settle_urgent)
                self._urgent.append(twin)
        twin.unsettled.append(slot)

    def settle(self, twin: Twin) -> None:
        if not twin.unsettled:
            return
        namespace, entity_id = twin.key
        slots, twin.unsettled = twin.unsettled, []
        del self.unsettled[twin.key]
        before = self.entities.store.get(namespace, entity_id)
        at = max([slot.stamp for slot in slots])
        if before is None:
            after = edits.created({"id": entity_id, "type": twin.types, "attrs": {}}, at)
        else:
            after = before | {"type": twin.types, "attrs": before["attrs"].copy()}
            after["modifiedAt"] = max(at, before["modifiedAt"])
        for slot in slots:
            _write_slot(slot, after)
        self.entities.store.put(namespace, entity_id, after)
        is_news = twin.is_watched or not twin.is_stored
        twin.is_stored = True
        if is_news:
            self.entities.announce(Change(namespace, OPERATION, at, before, after))

    def release(self, namespace: str, entity_id: str) -> None:
        """Settle the entity, and keep nothing of it."""
        twin = self._twins.get((namespace, entity_id))
        if twin is not None:
            self.settle(twin)
            self.forget(twin.key)

    def forget(self, key: Key) -> None:
        """Something else changed the entity, and had it settled first."""
        twin = self._twins.get(key)
        if twin is not None:
            del self._twins[key]
            self.unsettled.pop(key, None)
            twin.unsettled = []
            for slot in twin.slots.values():
                slot.generation = _CLOSED
            twin.slots = {}

    def _twin(self, source: Source) -> Twin:
        key = source.namespace, source.id
        twin = self._twins.get(key)
        if twin is None:
            twin = self._twins[key] = Twin(key, self.entities.store.get(source.namespace, source.id))
        entity_type = CORE.expand(source.type)
        if entity_type not in twin.types:
            twin.types = [*twin.types, entity_type]
            twin.generation = _CLOSED
        return twin

    def _slot(self, twin: Twin, source: Source, form: Form, offset: int, at: int) -> Slot:
        slot = twin.slots.get((form.name, form.dataset_id))
        if slot is not None:
            slot.track.pending.add_types(twin.types)
            return slot
        current = _instance_in(self.entities.store.get(source.namespace, source.id), form)
        if current is None:
            if twin.size >= ATTRIBUTES_MAX:
                raise ReadingError(f"{source.id} has {ATTRIBUTES_MAX} attributes, and takes no more")
            twin.size += 1
        observed = None if current is None else current.get("observedAt")
        pending = self._backlog.pending(twin.key, offset, at)
        pending.add_types(twin.types)
        pending.has_lived = True
        track = self._backlog.track(pending, form.name, form.dataset_id)
        slot = Slot(twin, track, TIME_MIN_US if observed is None else parse_instant(observed))
        twin.slots[form.name, form.dataset_id] = slot
        return slot

    def _settle_urgent(self) -> None:
        twins, self._urgent = self._urgent, []
        for twin in twins:
            self.settle(twin)


def _instance_in(entity: Entity | None, form: Form) -> Instance | None:
    return None if entity is None else find_instance(entity["attrs"].get(form.name, []), form.dataset_id)


def _write_slot(slot: Slot, entity: Entity) -> None:
    form = slot.form
    assert form is not None
    old = _instance_in(entity, form)
    new = form.instance(slot.value, slot.time, slot.quality)
    new["createdAt"] = slot.stamp if old is None else old["createdAt"]
    new["modifiedAt"] = slot.stamp
    instances: list[Instance] = entity["attrs"].get(form.name, [])
    replaced = [new if instance is old else instance for instance in instances]
    entity["attrs"][form.name] = [*instances, new] if old is None else replaced
    slot.form = slot.value = None
