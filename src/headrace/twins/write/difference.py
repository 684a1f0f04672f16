"""Turns an entity's state before and after an edit into an attribute-level `Change`."""

from typing import Final

from headrace.twins.log.changes import (
    COPY,
    CREATED,
    DELETED,
    EXPIRE,
    Change,
    deletion_of,
    effect_of,
    scope_deletion,
    scope_instance,
    stored_instance,
    written_instance,
)
from headrace.twins.model.entity import (
    SCOPE,
    VALUE_MEMBER,
    Attributes,
    Entity,
    Instance,
    find_instance,
    same_json,
)
from headrace.twins.model.times import format_instant
from headrace.twins.state.entity import CachedEntity, DecodedEntity
from headrace.twins.write.signals import QUALITY, rank_of

_NO_INSTANCES: Final[list[Instance]] = []
_NO_ATTRIBUTES: Final[Attributes] = {}
_PARTIAL_UPDATES: Final = ("updateAttrs", "mergeEntity", "mergeBatch")


def change_between(
    cached: CachedEntity, operation: str, before: Entity | None, after: Entity | None, at: int
) -> Change:
    """Instances are compared by identity, since `edits` reuses the objects that it leaves unchanged."""
    entity = before if after is None else after
    assert entity is not None
    effect = CREATED if before is None else DELETED if after is None else effect_of(operation)
    change = Change(cached.namespace, cached.id, entity["type"], operation, effect, at)
    old: Attributes = _NO_ATTRIBUTES if before is None else before["attrs"]
    new: Attributes = _NO_ATTRIBUTES if after is None else after["attrs"]
    expires = _add_written(change, old, new)
    _add_deleted(change, old, new)
    scope = None if after is None else after.get("scope")
    if scope != (None if before is None else before.get("scope")):
        shown = scope_deletion() if scope is None else scope_instance(scope, format_instant(at))
        change.instances.append(written_instance(SCOPE, shown, at))
    if operation == EXPIRE:  # expiry records no deletion in history (4.22)
        for item in change.instances:
            item.is_recorded = False
    if expires or operation in (EXPIRE, COPY) or _members_differ(before, after):
        change.members_changed = True
        change.members, change.members_before = _members_of(after), _members_of(before)
    return change


def skip_annotations(change: Change, fragment: Entity, decoded: DecodedEntity) -> None:
    """Keeps an update out of history if it changes only a sample's metadata, such as its unit."""
    for item in change.instances:
        previous = item.previous
        if previous is None or item.is_deleted:
            continue
        old, new = previous.instance(), item.instance()
        member = VALUE_MEMBER[new["type"]]
        if not same_json(old.get(member), new[member]) or old.get("observedAt") != new.get("observedAt"):
            continue
        if "observedAt" in new:
            item.rank = rank_of(decoded.find(item.name, item.dataset_id) or previous)
            item.is_recorded = item.replaces = _quality_of(old) != _quality_of(new)
        elif change.operation in _PARTIAL_UPDATES:
            sent = find_instance(fragment["attrs"].get(item.name, _NO_INSTANCES), item.dataset_id)
            item.is_recorded = sent is None or member in sent or "value" in sent


def _add_written(change: Change, old: Attributes, new: Attributes) -> bool:
    """Adds the new and changed instances. Returns whether any expires, which forces a write of the row."""
    expires = False
    for name, instances in new.items():
        old_instances = old.get(name, _NO_INSTANCES)
        if instances is old_instances:
            continue
        for instance in instances:
            replaced = find_instance(old_instances, instance.get("datasetId"))
            if replaced is instance:
                continue
            item = stored_instance(name, instance).with_parts()
            if replaced is not None:
                item.previous = stored_instance(name, replaced)
            expires = expires or b'"expiresAt"' in item.shape
            change.instances.append(item)
    return expires


def _add_deleted(change: Change, old: Attributes, new: Attributes) -> None:
    for name, old_instances in old.items():
        instances = new.get(name, _NO_INSTANCES)
        if instances is old_instances:
            continue
        for instance in old_instances:
            if find_instance(instances, instance.get("datasetId")) is None:
                item = written_instance(name, deletion_of(instance), change.at)
                item.previous = stored_instance(name, instance)
                change.instances.append(item)


def _members_differ(before: Entity | None, after: Entity | None) -> bool:
    if before is None or after is None:
        return True
    return (
        before["type"] != after["type"]
        or before.get("scope") != after.get("scope")
        or before.get("expiresAt") != after.get("expiresAt")
    )


def _members_of(entity: Entity | None) -> Entity | None:
    return None if entity is None else entity | {"attrs": None}


def _quality_of(instance: Instance) -> object:
    return instance.get("attrs", _NO_ATTRIBUTES).get(QUALITY)
