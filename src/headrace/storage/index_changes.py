"""What changes to entities take from, and add to, the indexes of types and values and the census."""

from collections import Counter
from collections.abc import Callable
from typing import Final, Generic, TypeVar

import msgspec

from headrace.storage.entity_buffer import RowChange
from headrace.storage.kept_rows import Row
from headrace.twins.index_plan import Key, index_keys
from headrace.twins.model import Entity, Instance
from headrace.twins.packing import property_values

Name = TypeVar("Name")  # what a store calls a type or an attribute of one namespace

_NOTHING: Final[Entity] = {"type": [], "attrs": {}}
_NO_INSTANCES: Final[list[Instance]] = []


def value_keys(row: Row, iris: list[str]) -> list[tuple[str, set[Key]]]:
    """Of attributes that were revalued."""
    values = property_values(row.body, iris) if iris else []
    return [
        (iri, index_keys([{"type": "Property", "value": values[index]}])) for index, iri in enumerate(iris)
    ]


class IndexChanges(Generic[Name]):
    def __init__(self, changes: list[RowChange], name: Callable[[str, str], Name]) -> None:
        self.types_removed: list[tuple[Name, int]] = []
        self.types_added: list[tuple[Name, int]] = []
        self.rekeyed: list[tuple[Name, int, set[Key], set[Key]]] = []  # with the old keys and the new
        self.moved: list[tuple[RowChange, str]] = []  # with the attribute, which is or was a GeoProperty
        # By namespace, types as JSON, attribute and attribute type.
        self.counts: Counter[tuple[str, bytes, str, str]] = Counter()
        self._name = name
        for change in changes:
            self._add(change)

    def _add(self, change: RowChange) -> None:
        namespace, row = change.namespace, change.row
        old, new = change.before or _NOTHING, change.after or _NOTHING
        old_attributes, new_attributes = old["attrs"], new["attrs"]
        reshaped = old["type"] != new["type"]
        if reshaped:
            old_types, new_types = set(old["type"]), set(new["type"])
            self.types_removed += [(self._name(namespace, iri), row) for iri in old_types - new_types]
            self.types_added += [(self._name(namespace, iri), row) for iri in new_types - old_types]
        for iri, instances in new_attributes.items():
            old_instances = old_attributes.get(iri, _NO_INSTANCES)
            if instances is not old_instances:
                reshaped |= self._change_attribute(change, iri, old_instances, instances)
        for iri, old_instances in old_attributes.items():
            if iri not in new_attributes:
                reshaped |= self._change_attribute(change, iri, old_instances, _NO_INSTANCES)
        if reshaped:
            self._count(namespace, change.before, -1)
            self._count(namespace, change.after, 1)

    def _change_attribute(
        self, change: RowChange, iri: str, old: list[Instance], new: list[Instance]
    ) -> bool:
        """Returns whether the types of its instances changed."""
        old_keys, new_keys = index_keys(old), index_keys(new)
        if old_keys != new_keys:
            self.rekeyed.append((self._name(change.namespace, iri), change.row, old_keys, new_keys))
        old_kinds, new_kinds = [item["type"] for item in old], [item["type"] for item in new]
        if "GeoProperty" in old_kinds or "GeoProperty" in new_kinds:
            self.moved.append((change, iri))
        return old_kinds != new_kinds

    def _count(self, namespace: str, entity: Entity | None, step: int) -> None:
        if entity is not None:
            types = msgspec.json.encode(entity["type"])
            self.counts[namespace, types, "", ""] += step
            for iri, instances in entity["attrs"].items():
                for instance in instances:
                    self.counts[namespace, types, iri, instance["type"]] += step
