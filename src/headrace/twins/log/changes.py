"""A change to one entity, attribute by attribute. Names are IRIs, and times microseconds.

The cache, the journal, history, the columns and the subscriptions are all handed the same objects.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Final

import msgspec
from mypy_extensions import mypyc_attr

from headrace.core.reading import NO_NANOS
from headrace.twins.model import shapes
from headrace.twins.model.entity import (
    SCOPE,
    VALUE_MEMBER,
    Attributes,
    Entity,
    Instance,
    null_value,
    same_content,
)

# Operations other than those of clause 4.20.
READING: Final = "reading"
EXPIRE: Final = "expire"
COPY: Final = "copy"  # fills a snapshot, or empties it
ERASE: Final = "erase"

# What a change does to the entity's current state.
CREATED: Final = "create"
APPENDED: Final = "append"
UPDATED: Final = "update"
DELETED: Final = "delete"
HISTORY_ONLY: Final = "history"

_APPENDS: Final = ("appendAttrs", "updateBatch")
_STAMPS_BYTES: Final = 48
_SHORT_VALUE_BYTES: Final = 8
_SHARED_SHAPE_BYTES_MAX: Final = 512
_encode: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode
_decode_shared: Final = lru_cache(maxsize=1024)(_decode)


@mypyc_attr(acyclic=True)
class InstanceChange:
    """One attribute instance as a write leaves it.

    `time`, `value` and `shape` are as `shapes.split` gives them.
    A value of None stands for a reading that has only a quality.
    """

    def __init__(self, name: str, dataset_id: str | None, time: int, value: object, shape: bytes, at: int):
        self.name = name
        self.dataset_id = dataset_id
        self.time = time
        self.value = value
        self.shape = shape
        self.created_at = at
        self.modified_at = at
        self.is_current = True  # whether it changes the twin's current state
        self.is_recorded = True  # whether it is added to history
        self.is_deleted = False
        self.is_new = False  # only from the journal: its `createdAt` is the change's time
        self.replaces = False  # whether it replaces the series' history at the same time
        self.nanos = NO_NANOS  # see `Reading.nanos`
        self.rank: int | None = None  # see `core.reading.rank`; None where its times imply it
        self.previous: InstanceChange | None = None  # what it replaces, while the change is being applied
        self.built: Instance | None = None
        self.is_packed = False  # whether it has been packed into its entity's row

    def instance(self) -> Instance:
        """The instance as a dict in the stored form, built on first use."""
        instance = self.built
        if instance is None:
            instance = self.built = shapes.join(
                _members_of(self.shape), self.time, self.modified_at, self.value
            )
            instance["createdAt"] = self.created_at
        return instance

    def with_parts(self) -> "InstanceChange":
        """Fills in `time`, `value` and `shape`, which an object from `stored_instance` lacks at first."""
        if not self.shape:
            self.time, self.value, self.shape = shapes.split(self.instance(), self.modified_at)
        return self

    def size(self) -> int:
        """The approximate size of the instance as JSON."""
        if not self.shape:
            return len(_encode(self.built))
        value = self.value
        if isinstance(value, bytes):
            value_bytes = len(value)
        else:
            value_bytes = len(_encode(value)) if isinstance(value, str) else _SHORT_VALUE_BYTES
        return len(self.shape) + value_bytes + _STAMPS_BYTES

    def differs(self) -> bool:
        """False where the same content was written again, which notifies nobody (5.8.6)."""
        previous = self.previous
        if previous is None or self.is_deleted or self.value != previous.with_parts().value:
            return True
        if self.built is None and self.time != previous.time:
            return True
        return not same_content(previous.instance(), self.instance())


@mypyc_attr(acyclic=True)
class EntitySource:
    """Where a change reads its entity's current state: in practice, the cache entry."""

    def entity(self, names: Collection[str] | None) -> Entity | None:
        """A new dict with only the attributes in `names`, or all for None. Only those are decoded."""
        return None


_NO_SOURCE: Final = EntitySource()
_NO_TYPES: Final[list[str]] = []


@mypyc_attr(acyclic=True)
class Change:
    """One write to one entity. It has at most one current instance for each attribute and dataset."""

    def __init__(
        self, namespace: str, entity_id: str, types: list[str], operation: str, effect: str, at: int
    ) -> None:
        self.namespace = namespace
        self.id = entity_id
        self.types = types
        self.operation = operation
        self.effect = effect
        self.at = at
        self.instances: list[InstanceChange] = []
        self.expires_at: str | None = None  # of a history that the temporal API writes
        self.offset = 0  # its first offset in the journal
        # The members below are not stored in the journal.
        self.entity_number = 0  # entities are numbered in the order of creation
        self.source = _NO_SOURCE
        self.types_before = _NO_TYPES
        self.modified_before = 0
        self.members_changed = False
        # All that the entity has besides its attributes, if `members_changed`. None where there is no entity.
        self.members: Entity | None = None
        self.members_before: Entity | None = None

    def after(self, names: Collection[str] | None) -> Entity | None:
        """The entity with only these attributes, or all. It is valid only while the listeners are called."""
        return self.source.entity(names)

    def before(self, names: Collection[str] | None) -> Entity | None:
        if self.effect == CREATED:
            return None
        entity = self.source.entity(names)
        attributes: Attributes = {} if entity is None else entity["attrs"]
        for item in self.instances:
            if item.is_current and item.name != SCOPE and (names is None or item.name in names):
                _undo(item, attributes)
        members = self.members_before or entity
        assert members is not None
        return members | {"modifiedAt": self.modified_before, "attrs": attributes}


def stored_instance(name: str, instance: Instance) -> InstanceChange:
    """Wraps an instance in the stored form, which has `createdAt` and `modifiedAt`."""
    item = InstanceChange(name, instance.get("datasetId"), 0, None, b"", instance["modifiedAt"])
    item.created_at = instance["createdAt"]
    item.built = instance
    return item


def written_instance(name: str, instance: Instance, at: int) -> InstanceChange:
    """Wraps an instance that is being written at the time `at`, and has no timestamps yet."""
    time, value, shape = shapes.split(instance, at)
    item = InstanceChange(name, instance.get("datasetId"), time, value, shape, at)
    item.is_deleted = "deletedAt" in instance
    return item


def history_only(
    namespace: str,
    entity_id: str,
    types: list[str],
    operation: str,
    at: int,
    attributes: Attributes,
    expires_at: str | None = None,
) -> Change:
    change = Change(namespace, entity_id, types, operation, HISTORY_ONLY, at)
    change.expires_at = expires_at
    for name, instances in attributes.items():
        for instance in instances:
            item = written_instance(name, instance, at)
            item.is_current = False
            change.instances.append(item)
    return change


def effect_of(operation: str) -> str:
    """The effect of an operation that neither creates nor deletes the entity."""
    return APPENDED if operation in _APPENDS else UPDATED


def deletion_of(instance: Instance) -> Instance:
    """Clause 4.5.7."""
    kind = instance["type"]
    deletion: dict[str, Any] = {"type": kind, VALUE_MEMBER[kind]: null_value(kind), "deletedAt": True}
    if "datasetId" in instance:
        deletion["datasetId"] = instance["datasetId"]
    return deletion


def scope_instance(scopes: list[str], observed_at: str | None) -> Instance:
    """Clause 4.5.6."""
    instance = {"type": "Property", "value": scopes[0] if len(scopes) == 1 else scopes}
    return instance if observed_at is None else instance | {"observedAt": observed_at}


def scope_deletion() -> Instance:
    return {"type": "Property", "value": [], "deletedAt": True}


def _members_of(shape: bytes) -> Instance:
    members: Instance = _decode_shared(shape) if len(shape) <= _SHARED_SHAPE_BYTES_MAX else _decode(shape)
    return members


def _undo(item: InstanceChange, attributes: Attributes) -> None:
    instances = attributes.get(item.name, [])
    places = [index for index, each in enumerate(instances) if each.get("datasetId") == item.dataset_id]
    place = places[0] if places else len(instances)
    restored = [] if item.previous is None else [item.previous.instance()]
    attributes[item.name] = instances[:place] + restored + instances[place + 1 :]
    if not attributes[item.name]:
        del attributes[item.name]
