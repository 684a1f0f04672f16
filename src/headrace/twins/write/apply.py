"""The one way in which a twin changes, for HTTP, for routes and for the replay after a crash."""

from collections.abc import Callable
from typing import Final, Protocol

from headrace.core.gate import Gate
from headrace.twins.log.changes import HISTORY_ONLY, READING, Change
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.entity import INSTANCES_MAX, SCOPE
from headrace.twins.model.errors import BadRequestData
from headrace.twins.state.cache import EntityCache
from headrace.twins.state.entity import CachedEntity, DecodedEntity
from headrace.twins.tenants import SNAPSHOT_MARK, Tenants

ATTRIBUTES_MAX: Final = 10_000
ENTITY_BYTES_MAX: Final = 4 << 20  # as JSON, with its names expanded

# Runs inside the write, so that what it stores lands in the same commit. It must not raise.
Listener = Callable[[Change], None]


class HistoryHead(Protocol):
    @property
    def flushed_before(self) -> int:
        """The journal offset before which all entries have been stored in history."""

    def add(self, change: Change) -> None: ...


class Applier:
    """Checks a change, and then hands it to the journal, history's head, the cache and the listeners."""

    def __init__(
        self,
        cache: EntityCache,
        journal: TwinJournal,
        history: HistoryHead,
        tenants: Tenants,
        gate: Gate,
        check: Callable[[list[Change]], None] | None = None,
    ) -> None:
        """`check` sees each write's changes beforehand, and may refuse them with an `NgsiError`."""
        self.cache = cache
        self.journal = journal
        self.history = history
        self.listeners: list[Listener] = []
        # Each is called for the ids that start with its prefix.
        self.listeners_by_id: list[tuple[str, Listener]] = []
        self._check = check
        self.tenants = tenants
        self._add_to_history = history.add
        self._gate = gate

    def apply(self, cached: CachedEntity, changes: list[Change]) -> None:
        """Applies all of these changes to one entity in the current commit, or raises `NgsiError` and applies
        none.

        Each current instance must have the one that it replaces as its `previous`.
        """
        cache, journal = self.cache, self.journal
        decoded = cache.decoded(cached)
        growth = _checked_growth(decoded, changes)
        if self._check is not None:
            self._check(changes)
        if not cached.number:  # it has no row yet, so it is new
            self.tenants.ensure(cached.namespace)
        is_journalled = SNAPSHOT_MARK not in cached.namespace
        try:
            for change in changes:
                change.source, change.types_before = cached, cached.types
                change.modified_before = decoded.modified_at
                if is_journalled:
                    journal.append(change)
                    self._add_to_history(change)
                cache.apply(cached, change, growth)
                growth = 0
                for listener in self.listeners:
                    listener(change)
                for prefix, listener in self.listeners_by_id:
                    if change.id.startswith(prefix):
                        listener(change)
                for item in change.instances:
                    item.previous = None
        except Exception as error:  # the change is half applied, so nothing more may be committed
            self._gate.fail(error)
            raise
        if not is_journalled:
            cache.write_with_commit(cached)
        if changes[0].operation != READING:
            cache.compact_if_small(cached)

    def reapply(self, change: Change) -> None:
        """Replays a change from the journal. Its listeners were already called before the crash.

        The entity's row may be newer than the change. That does no harm, since each change holds whole
        instances, and all later ones are replayed too. Whether the entity exists, and its types, scope and
        expiry, come from the row, which is written in the same commit as any change to them.
        """
        if change.offset >= self.history.flushed_before:
            self.history.add(change)
        if change.offset < self.journal.flushed_before or change.effect == HISTORY_ONLY:
            return
        cached = self.cache.entry(change.namespace, change.id)
        if not cached.number:
            return
        decoded = self.cache.decoded(cached)
        for item in change.instances:
            if item.is_current and (previous := decoded.find(item.name, item.dataset_id)) is not None:
                item.previous = previous
                item.created_at = change.at if item.is_new else previous.created_at
        self.cache.apply(cached, change, _growth(change))
        for item in change.instances:
            item.previous = None


def _growth(change: Change) -> int:
    growth = 0
    for item in change.instances:
        if not item.is_current or item.name == SCOPE:
            continue
        previous = item.previous
        if previous is None:
            growth += len(item.name) + item.size()
        elif item.is_deleted:
            growth -= len(item.name) + previous.size()
        elif item.shape is not previous.shape or not _are_floats(item.value, previous.value):
            growth += item.size() - previous.size()
    return growth


def _are_floats(one: object, other: object) -> bool:
    return isinstance(one, float) and isinstance(other, float)


def _checked_growth(decoded: DecodedEntity, changes: list[Change]) -> int:
    """How many bytes the entity would grow by. One that is over a limit may still shrink."""
    growth, adds_instances = 0, False
    for change in changes:
        growth += _growth(change)
        if change.members is not None:
            growth += len(str(change.members)) - len(str(change.members_before))
        for item in change.instances:
            adds_instances = adds_instances or (item.previous is None and item.is_current)
    if growth > 0 and decoded.size + growth > ENTITY_BYTES_MAX:
        raise BadRequestData(f"the entity would be larger than {ENTITY_BYTES_MAX >> 20} MiB")
    if adds_instances:
        _check_counts(decoded, changes)
    return growth


def _check_counts(decoded: DecodedEntity, changes: list[Change]) -> None:
    added: dict[str, int] = {}
    for change in changes:
        for item in change.instances:
            if item.is_current and item.name != SCOPE and (item.is_deleted or item.previous is None):
                added[item.name] = added.get(item.name, 0) + (-1 if item.is_deleted else 1)
    attributes = decoded.attribute_count
    for name, count in added.items():
        before = decoded.instance_count(name)
        if count > 0 and before + count > INSTANCES_MAX:
            raise BadRequestData(f"{name}: an attribute has at most {INSTANCES_MAX} instances")
        attributes += min(before + count, 1) - min(before, 1)
    if attributes > max(ATTRIBUTES_MAX, decoded.attribute_count):
        raise BadRequestData(f"an entity has at most {ATTRIBUTES_MAX} attributes")
