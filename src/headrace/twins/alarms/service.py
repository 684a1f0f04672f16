"""Takes alarms through their life cycle. Each step joins the commit of whatever caused it.

The entities are the truth. The alarms that are not in their normal state are also kept as documents, so
that counting them and ending their shelving needs no query.
"""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Final

import msgspec

from headrace.core.clock import Timer
from headrace.core.gate import Gate
from headrace.twins.alarms import life_cycle
from headrace.twins.alarms.entity import ID_PREFIX, alarm_of, fragment_of
from headrace.twins.alarms.life_cycle import Alarm, AlarmEvent, Transition
from headrace.twins.documents import Documents
from headrace.twins.log.changes import Change
from headrace.twins.model.errors import DamagedRow, NgsiError, ResourceNotFound, quoted
from headrace.twins.model.times import instant_or_none
from headrace.twins.tenants import is_snapshot
from headrace.twins.write import edits
from headrace.twins.write.entities import Entities
from headrace.twins.write.loader import EntityLoader

Step = Callable[[Alarm, int], AlarmEvent | None]  # of `life_cycle`, given the alarm and the time

_log = logging.getLogger(__name__)

_DOCUMENT_KIND: Final = "alarm"
_UNSHELVED_AT_ONCE_MAX: Final = 64
_SHELF_CHECK_MS: Final = 500
_NEXT_SLICE_MS: Final = 20
_WARN_EVERY_MS: Final = 60_000


class Alarms:
    def __init__(self, entities: Entities, loader: EntityLoader, documents: Documents, gate: Gate) -> None:
        self.listeners: list[Callable[[AlarmEvent], None]] = []  # called within the commit; must not raise
        self.standing: dict[tuple[str, str], Alarm] = {}  # by namespace and id
        self.events: Counter[str] = Counter()  # since the start, by kind
        self.refused = 0  # transitions that their entity could not take
        self._entities = entities
        self._loader = loader
        self._documents = documents
        self._gate = gate
        self._shelved_until_ms: dict[tuple[str, str], int] = {}
        self._shelf_timer: Timer | None = None
        self._is_running = False
        self._is_writing = False
        self._warn_from_ms = 0
        for _, _, document in documents.all(_DOCUMENT_KIND):
            self._remember(msgspec.convert(document, Alarm))
        entities.applier.listeners_by_id.append((ID_PREFIX, self._entity_changed))

    def start(self) -> None:
        """Call it once the listeners are in place, since a shelving may have ended while the
        server was down.
        """
        self._is_running = True
        self._check_shelf_in(0)

    def stop(self) -> None:
        self._is_running = False

    def follow(self, transition: Transition) -> None:
        self._change(transition.namespace, transition.id, partial(life_cycle.follow, transition=transition))

    async def get(self, namespace: str, alarm_id: str) -> Alarm:
        alarm = alarm_of(namespace, await self._entities.fetch(namespace, alarm_id))
        if alarm is None:
            raise ResourceNotFound(f"there is no alarm {quoted(alarm_id)}")
        return alarm

    async def operate(self, namespace: str, alarm_id: str, step: Step) -> Alarm:
        """An operator's step. Raises `NgsiError`."""
        alarm = await self.get(namespace, alarm_id)
        event = step(alarm, self._gate.clock.now_ms())
        if event is None:
            return alarm
        self._write(event)
        return event.alarm

    def _change(
        self, namespace: str, alarm_id: str, step: Callable[[Alarm | None], AlarmEvent | None]
    ) -> None:
        def change() -> None:
            try:
                if (event := step(alarm_of(namespace, self._entities.get(namespace, alarm_id)))) is not None:
                    self._write(event)
            except NgsiError as error:
                self._report_refusal(alarm_id, error.detail)
            except DamagedRow as error:
                self._report_refusal(alarm_id, str(error))

        if self._loader.is_needed and self._loader.must_wait(namespace, alarm_id):
            self._loader.defer(namespace, alarm_id, change)
        else:
            change()

    def _write(self, event: AlarmEvent) -> None:
        alarm, entities = event.alarm, self._entities
        cached = entities.for_write(alarm.namespace, alarm.id)
        before, at = cached.entity(None), entities.now()
        fragment = fragment_of(event, before)
        after = edits.upserted(before, fragment, at)
        self._is_writing = True
        try:
            entities.write(cached, "createEntity" if before is None else "appendAttrs", before, after, at)
        finally:
            self._is_writing = False
        self._index(alarm.namespace, alarm.id, alarm)
        self.events[event.kind] += 1
        for listener in self.listeners:
            listener(event)

    def _entity_changed(self, change: Change) -> None:
        """A client may edit or delete an alarm like any other entity."""
        if not self._is_writing and not is_snapshot(change.namespace):
            self._index(change.namespace, change.id, alarm_of(change.namespace, change.after(None)))

    def _index(self, namespace: str, alarm_id: str, alarm: Alarm | None) -> None:
        self._shelved_until_ms.pop((namespace, alarm_id), None)
        if alarm is not None and alarm.is_standing:
            self._documents.put(_DOCUMENT_KIND, namespace, alarm_id, msgspec.to_builtins(alarm))
            self._remember(alarm)
            if alarm.shelved:
                self._check_shelf_in(_SHELF_CHECK_MS)
        elif self.standing.pop((namespace, alarm_id), None) is not None:
            self._documents.delete(_DOCUMENT_KIND, namespace, alarm_id)

    def _remember(self, alarm: Alarm) -> None:
        self.standing[alarm.namespace, alarm.id] = alarm
        if alarm.shelved:
            self._shelved_until_ms[alarm.namespace, alarm.id] = _shelved_until_ms(alarm)

    def _check_shelf_in(self, delay_ms: int) -> None:
        if self._shelf_timer is None:
            check = partial(self._gate.soon, self._check_shelf)
            self._shelf_timer = self._gate.clock.call_later(delay_ms, check)

    def _check_shelf(self) -> None:
        self._shelf_timer = None
        if not self._is_running:
            return
        now_ms = self._gate.clock.now_ms()
        due = [place for place, until_ms in self._shelved_until_ms.items() if until_ms <= now_ms]
        for place in due[:_UNSHELVED_AT_ONCE_MAX]:
            del self._shelved_until_ms[place]
            self._change(*place, partial(_unshelve_if_due, now_ms=now_ms))
        if self._shelved_until_ms:
            self._check_shelf_in(_NEXT_SLICE_MS if due else _SHELF_CHECK_MS)

    def _report_refusal(self, alarm_id: str, cause: str) -> None:
        self.refused += 1
        if (now_ms := self._gate.clock.monotonic_ms()) >= self._warn_from_ms:
            self._warn_from_ms = now_ms + _WARN_EVERY_MS
            _log.error("the alarm %s cannot change: %s; %d so far", alarm_id, cause, self.refused)


def _shelved_until_ms(alarm: Alarm) -> int:
    return (instant_or_none(alarm.shelved_until) or 0) // 1000


def _unshelve_if_due(alarm: Alarm | None, now_ms: int) -> AlarmEvent | None:
    """It may have been shelved anew while its entity was being loaded."""
    return None if alarm is None or _shelved_until_ms(alarm) > now_ms else life_cycle.unshelve(alarm, now_ms)
