"""One entity in the cache: its packed row, and an overlay of the attributes that were written since.

A write costs the same however many attributes the entity has. The overlay is merged into the row when the
whole entity is needed.
"""

from collections.abc import Collection
from typing import Any, Final

import msgspec
from mypy_extensions import mypyc_attr

from headrace.twins.log.changes import Change, EntitySource, InstanceChange, stored_instance
from headrace.twins.model import expiry
from headrace.twins.model.entity import SCOPE, Attributes, Entity, Instance
from headrace.twins.state.packing import EntityLayout, layout_of, pack, unpack, unpacked_size
from headrace.twins.state.store import EntityRow

_NO_TYPES: Final[list[str]] = []
_encode_ranks: Final = msgspec.msgpack.Encoder().encode
_decode_ranks: Final = msgspec.msgpack.Decoder(dict[str, int]).decode


@mypyc_attr(acyclic=True)
class DecodedEntity:
    """An entity's parsed row, and the overlay of the attributes that were written since it was packed."""

    def __init__(self, body: bytes, ranks: bytes) -> None:
        self.layout: EntityLayout | None = layout_of(body) if body else None
        self.values: list[Any] = []
        self.modified_at = self.size = self.attribute_count = 0
        if self.layout is not None:
            self.values = self.layout.values_of(body)
            self.modified_at = self.layout.whole.modified_at(self.values[-1])
            self.size = unpacked_size(body)
            self.attribute_count = len(self.layout.attributes)
        self.ranks: dict[str, int] | None = _decode_ranks(ranks) if ranks else None
        self.members: Entity | None = None  # the entity's own members, if they differ from the row's
        self.written: dict[str, list[InstanceChange]] = {}  # the overlay; a deleted attribute has []
        self.has_unpacked_changes = False
        # The last from a route that changed nothing, packed. Writing one of `static_names` resets this.
        self.static_attributes: object = None
        self.static_names: tuple[str, ...] = ()

    def instances(self, name: str) -> list[InstanceChange]:
        written = self.written.get(name)
        if written is not None:
            return written
        items = [stored_instance(name, instance) for instance in self._packed_instances(name)]
        if self.ranks is not None:
            for item in items:
                item.rank = self.ranks.get(_rank_key(item))
        return items

    def find(self, name: str, dataset_id: str | None) -> InstanceChange | None:
        for item in self.instances(name):
            if item.dataset_id == dataset_id:
                return item
        return None

    def instance_count(self, name: str) -> int:
        written = self.written.get(name)
        if written is not None:
            return len(written)
        return 0 if self.layout is None else len(self.layout.attributes.get(name, ()))

    def put(self, item: InstanceChange) -> None:
        """`item.previous` is the instance that it replaces, if there is one."""
        if item.name in self.static_names:
            self.static_attributes = None
        items = self.written.get(item.name)
        if items is None:
            is_alone = item.previous is not None and self.instance_count(item.name) == 1
            items = self.written[item.name] = [item] if is_alone else self.instances(item.name)
        for index in range(len(items)):
            if items[index].dataset_id == item.dataset_id:
                if item.is_deleted:
                    del items[index]
                    self.attribute_count -= 0 if items else 1
                else:
                    items[index] = item
                return
        if not item.is_deleted:
            self.attribute_count += 0 if items else 1
            items.append(item)

    def entity(self, names: Collection[str] | None) -> Entity:
        attributes: Attributes = {}
        if names is None:
            names = self.written if self.layout is None else self.layout.attributes | self.written
        for name in names:
            written = self.written.get(name)
            found = self._packed_instances(name) if written is None else [each.instance() for each in written]
            if found:
                attributes[name] = found
        if self.members is not None:
            entity = self.members.copy()
        else:
            assert self.layout is not None
            entity = self.layout.whole.own_members(self.values, self.values[-1])
        entity["modifiedAt"] = self.modified_at
        entity["attrs"] = attributes
        return entity

    def pack(self) -> bytes:
        self.has_unpacked_changes = False
        if self.layout is not None and self.members is None and self._overwrite(self.layout):
            body = self.layout.packed(self.values)
        else:
            body = pack(self.entity(None))
            self.layout, self.members = layout_of(body), None
            self.values = self.layout.values_of(body)
            self.written = {name: items for name, items in self.written.items() if items}
        for items in self.written.values():
            for item in items:
                item.is_packed = True
                if item.shape:  # `built` can be made again from the shape
                    item.built = None
        return body

    def packed_ranks(self) -> bytes:
        ranks: dict[str, int] = {}
        if self.ranks is not None and self.layout is not None:
            for key, rank in self.ranks.items():
                name = key.partition(" ")[0]
                if name not in self.written and name in self.layout.attributes:
                    ranks[key] = rank
        for items in self.written.values():
            for item in items:
                if item.rank is not None:
                    ranks[_rank_key(item)] = item.rank
        return _encode_ranks(ranks) if ranks else b""

    def _overwrite(self, layout: EntityLayout) -> bool:
        """Writes the overlay into `values` in place. Returns False if it needs a different layout."""
        stamps: list[int] = self.values[-1]
        for name, items in self.written.items():
            parts = layout.attributes.get(name)
            if parts is None or len(parts) != len(items):
                return False
            for index, part in enumerate(parts):
                item = items[index]
                if item.is_packed and len(items) == 1 and part.dataset_id == item.dataset_id:
                    continue
                if not part.overwrite(item.instance(), self.values, stamps):
                    return False
        layout.whole.stamp(stamps, self.modified_at)
        return True

    def _packed_instances(self, name: str) -> list[Instance]:
        parts = None if self.layout is None else self.layout.attributes.get(name)
        return [] if parts is None else [part.filled(self.values, self.values[-1]) for part in parts]


@mypyc_attr(acyclic=True)
class CachedEntity(EntitySource):
    """A cache entry. That of an absent entity has no types, and its number is 0."""

    def __init__(self, namespace: str, entity_id: str, row: EntityRow | None) -> None:
        self.namespace = namespace
        self.id = entity_id
        self.number = 0 if row is None else row.number
        self.stored_number = self.number  # that of its row in the store, or 0
        layout = None if row is None else layout_of(row.body)
        self.types = _NO_TYPES if layout is None else layout.types
        self.may_expire = layout is not None and layout.expires  # as of the last time that it was packed
        # The packed row, which `packed` brings up to date. Entities of one layout share the head.
        self._head = b"" if layout is None else layout.head
        self._lines = b"" if row is None else row.body[len(self._head) :]
        self.decoded: DecodedEntity | None = None
        self.is_dirty = False
        self.counted_bytes = 0  # its size as the cache last counted it
        self.decoded_bytes = 0
        self._ranks = b"" if row is None else row.ranks

    def body_bytes(self) -> int:
        return len(self._head) + len(self._lines)

    def decode(self) -> DecodedEntity:
        """The decoded form. It is kept only if the cache has stored it in `decoded`."""
        return DecodedEntity(self._head + self._lines, self._ranks) if self.decoded is None else self.decoded

    def entity(self, names: Collection[str] | None) -> Entity | None:
        if not self.number:
            return None
        if names is None and self.decoded is None:
            return unpack(self._head + self._lines)
        return self.decode().entity(names)

    def packed(self) -> bytes | None:
        if not self.number:
            return None
        decoded = self.decoded
        if decoded is None or not decoded.has_unpacked_changes:
            return self._head + self._lines
        body, layout = decoded.pack(), decoded.layout
        assert layout is not None
        self._head, self._lines = layout.head, body[len(layout.head) :]
        self._ranks, self.may_expire = decoded.packed_ranks(), layout.expires
        return body

    def apply(self, change: Change, decoded: DecodedEntity) -> bool:
        """Returns False if the change affects only history."""
        is_changed = change.members_changed
        for item in change.instances:
            if item.is_current and item.name != SCOPE:
                decoded.put(item)
                is_changed = True
        if not is_changed and change.instances:
            return False
        decoded.has_unpacked_changes = True
        decoded.modified_at = max(decoded.modified_at, change.at)
        if change.members is not None:
            self.types, decoded.members = change.types, change.members
            decoded.modified_at = change.members["modifiedAt"]
        elif change.members_changed:
            self.number, self.types, self.decoded = 0, _NO_TYPES, None
            self._head = self._lines = self._ranks = b""
        return True

    def row(self) -> EntityRow:
        body = self.packed()
        assert body is not None
        row = EntityRow(self.number, self.namespace, self.id, self._ranks, body)
        if self.may_expire:
            row.due = expiry.due(unpack(body))
        return row


def _rank_key(item: InstanceChange) -> str:
    """No IRI holds a space."""
    return item.name if item.dataset_id is None else f"{item.name} {item.dataset_id}"
