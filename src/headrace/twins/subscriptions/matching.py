"""Matches changes against subscriptions: by id, type and attribute, and then by what their conditions name.

A twin's readings in one commit are coalesced into one change for its subscribers. Coalescing stops where it
would hide a state: when an attribute changes a second time, or one changes that a condition reads.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import Final

from headrace.core.gate import Action, Gate
from headrace.twins.log.changes import COPY, DELETED, ERASE, READING, Change, EntitySource
from headrace.twins.model.entity import LOCATION, SCOPE, Entity
from headrace.twins.model.errors import TooComplexQuery
from headrace.twins.subscriptions.index import SubscriptionIndex
from headrace.twins.subscriptions.links import LinkReader
from headrace.twins.subscriptions.subscription import Subscription
from headrace.twins.subscriptions.triggers import Difference, changed_names, shown_changes, with_changes

_log = logging.getLogger(__name__)

_BATCH_ENTITIES_MAX: Final = 32  # few enough to be encoded while they are in the processor's cache

Indexes = dict[str, SubscriptionIndex]  # by namespace
Notify = Callable[[list[Subscription], list[Entity]], None]
DeadLetter = Callable[[Subscription, Entity, str], None]  # with why its conditions could not be evaluated
State = Callable[[Collection[str] | None], Entity | None]  # an entity with only these attributes, or all


class _Coalesced:
    def __init__(self, change: Change) -> None:
        self.change = change  # the first
        self.differences: list[Difference] = []
        self.names: set[str] = set()


class _Candidate:
    """An entity that a subscription selects, with the attributes that its conditions read."""

    def __init__(self, subscription: Subscription, states: list[Entity]) -> None:
        self.subscription = subscription
        self.states = states
        self.fault = ""  # why its conditions could not be evaluated, at the last try

    def passes(self) -> bool:
        subscription, self.fault = self.subscription, ""
        try:
            for entity in self.states:
                if subscription.filters(entity):
                    return True
        except TooComplexQuery as error:
            self.fault = error.detail
        except Exception:  # one subscription's conditions must not fail everybody's writes
            _log.exception("subscription %s: cannot be tried on %s", subscription.id, self.states[0]["id"])
            self.fault = "an internal error; see the log"
        return False


class Matcher:
    def __init__(
        self, gate: Gate, links: LinkReader, notify: Notify, dead_letter: DeadLetter, indexes: Indexes
    ) -> None:
        """Matchers may share `indexes`. Each must then `match_coalesced` before those change."""
        self.operation: str = READING  # of the change being matched, for `notify` to read
        self._gate = gate
        self._links = links
        # By subscription: candidates that wait for a linked entity to load, and all later ones, to keep
        # their order. Each comes with the entity to send.
        self._undecided: dict[str, list[tuple[_Candidate, Entity]]] = {}
        self._deciding: asyncio.Task[None] | None = None
        self._notify = notify
        self._dead_letter = dead_letter
        self._indexes = indexes
        self._coalesced: dict[EntitySource, _Coalesced] = {}
        # Entities that matched the same subscriptions one after another, and are handed over together.
        self._audience: list[Subscription] = []
        self._batch: list[Entity] = []

    def subscription_changed(self, before: Subscription | None, after: Subscription | None) -> None:
        self.match_coalesced()  # a new subscriber must not hear of what came before it
        reindex(self._indexes, before, after)

    def entity_changed(self, change: Change) -> None:
        if change.operation == ERASE:  # an erased entity's pending changes are not notified
            self._coalesced.pop(change.source, None)
            return
        index = self._indexes.get(change.namespace)
        if index is None or change.operation == COPY or not index.could_match(change.id, change.types):
            return
        coalesced = self._coalesced.get(change.source)
        if coalesced is not None and _must_flush_before(change, coalesced, index):
            del self._coalesced[change.source]
            self._match(index, coalesced.change, coalesced.differences, change.before)
            self._flush_batch()
            coalesced = None
        if not change.members_changed and not any(index.is_watched(i.name) for i in change.instances):
            return
        differences = [
            Difference(item)
            for item in change.instances
            if item.is_current and item.name != SCOPE and item.differs()
        ]
        if change.operation != READING:
            self.operation = change.operation
            self._match(index, change, differences, change.after)
            self._flush_batch()
            self.operation = READING
        elif differences or change.members_changed:
            if coalesced is None:
                if not self._coalesced:
                    self._gate.before_commit(self.match_coalesced)
                coalesced = self._coalesced[change.source] = _Coalesced(change)
            for difference in differences:
                coalesced.differences.append(difference)
                coalesced.names.add(difference.name)

    def match_coalesced(self) -> None:
        waiting, self._coalesced = self._coalesced, {}
        for coalesced in waiting.values():
            change = coalesced.change
            self._match(self._indexes[change.namespace], change, coalesced.differences, change.after)
        self._flush_batch()

    def _match(
        self, index: SubscriptionIndex, change: Change, differences: list[Difference], state: State
    ) -> None:
        if change.effect == DELETED:
            state = change.before
        plain: list[Subscription] = []  # those that are sent the entity as it is
        tested: dict[frozenset[str], Entity | None] = {}
        for subscription in index.candidates(change.id, change.types, changed_names(change, differences)):
            shown = shown_changes(subscription, change, differences)
            candidate = None if shown is None else _candidate(subscription, change, shown, state, tested)
            if shown is None or candidate is None:
                continue
            passes, missed = self._links.attempt(candidate.passes)
            is_undecided = len(missed) > 0 or subscription.key in self._undecided
            if is_undecided or candidate.fault or (passes and (shown or change.effect == DELETED)):
                entity = state(_names_shown([subscription])) or {}
                if shown or change.effect == DELETED:
                    entity = with_changes(entity, change, shown, subscription.show_changes)
                if is_undecided:
                    self._decide_later(candidate, entity)
                elif candidate.fault:
                    self._dead_letter(subscription, entity, candidate.fault)
                else:
                    self._send([subscription], entity)
            elif passes:
                plain.append(subscription)
        if plain:
            self._send(plain, state(_names_shown(plain)) or {})

    def _send(self, audience: list[Subscription], entity: Entity) -> None:
        """Adds the entity to the batch, which `_flush_batch` hands over."""
        if audience != self._audience or len(self._batch) == _BATCH_ENTITIES_MAX:
            self._flush_batch()
        self._audience = audience
        self._batch.append(entity)

    def _flush_batch(self) -> None:
        if self._batch:
            audience, entities = self._audience, self._batch
            self._audience, self._batch = [], []
            self._notify(audience, entities)

    def _decide_later(self, candidate: _Candidate, entity: Entity) -> None:
        """The commit waits for the linked entities, so the notification is still part of it."""
        if not self._undecided:
            self._gate.prepare_commit(self._start_deciding)
        self._undecided.setdefault(candidate.subscription.key, []).append((candidate, entity))

    def _start_deciding(self, commit: Action) -> None:
        self._deciding = asyncio.create_task(self._decide(commit))

    async def _decide(self, commit: Action) -> None:
        try:
            passed = await self._links.complete(self._passing)
            self._undecided = {}
            for candidate, entity in passed:
                if candidate.fault:
                    self._dead_letter(candidate.subscription, entity, candidate.fault)
                else:
                    self._notify([candidate.subscription], [entity])
            commit()
        except Exception as error:
            self._gate.fail(error)

    def _passing(self) -> list[tuple[_Candidate, Entity]]:
        """The undecided candidates that pass, and those whose conditions could not be evaluated."""
        every = [each for waiting in self._undecided.values() for each in waiting]
        return [each for each in every if each[0].passes() or each[0].fault]


def reindex(indexes: Indexes, before: Subscription | None, after: Subscription | None) -> None:
    if before is not None and _follows_changes(before):
        indexes[before.namespace].remove(before)
        if not indexes[before.namespace]:
            del indexes[before.namespace]
    if after is not None and _follows_changes(after):
        indexes.setdefault(after.namespace, SubscriptionIndex()).add(after)


def _must_flush_before(change: Change, coalesced: _Coalesced, index: SubscriptionIndex) -> bool:
    if change.operation != READING or change.members_changed:
        return True
    for item in change.instances:
        if item.is_current and (item.name in coalesced.names or index.is_tested(item.name)):
            return True
    return False


def _candidate(
    subscription: Subscription,
    change: Change,
    shown: list[Difference],
    state: State,
    tested: dict[frozenset[str], Entity | None],
) -> _Candidate | None:
    names = subscription.tested_names
    entity = tested.get(names)
    if entity is None:
        entity = tested[names] = state(names)
    if entity is None or not subscription.selects(entity):
        return None
    # A filter on the very attribute that was deleted can only hold for the entity as it was.
    was = change.before(names) if any(each.after.is_deleted for each in shown) else None
    return _Candidate(subscription, [entity] if was is None else [entity, was])


def _names_shown(subscriptions: list[Subscription]) -> list[str] | None:
    """The attributes to notify, or None for all. The location is always among them, for GeoJSON."""
    names = {LOCATION}
    for subscription in subscriptions:
        wanted = subscription.projection.attrs or subscription.projection.pick
        if wanted is None:
            return None
        names.update(wanted)
    return sorted(names)


def _follows_changes(subscription: Subscription) -> bool:
    return subscription.is_active and subscription.interval_ms is None
