"""An entity as bytes: its layout, which most entities share with others, and then its own values.

The layout is the entity with an index in place of each value and each *stamp* (`createdAt` or `modifiedAt`).
It is parsed once for all entities that share it, and a response can be rendered from it without decoding any
value (see `templates`).

the layout's packed and unpacked sizes, four bytes each; the layout, as JSON through zlib;
    each value, as a line of JSON; a line of JSON with its `createdAt`, and how much later each stamp is
"""

import struct
import zlib
from collections.abc import Collection
from typing import Any, Final

import msgspec

from headrace.twins.model.entity import Entity, Instance

# No rendering looks inside these, other than the concise one and the choice of a language.
_VALUES: Final = frozenset(
    {"id", "value", "object", "json", "valueList", "languageMap", "observedAt", "expiresAt"}
)
_STAMPS: Final = frozenset({"createdAt", "modifiedAt"})
_CACHED_BYTES_MAX: Final = 2 << 20

_SIZES: Final = struct.Struct("<II")
_SIZES_BYTES: Final = 8
_sizes_of: Final = _SIZES.unpack_from
_encode: Final = msgspec.json.Encoder().encode
_encode_lines: Final = msgspec.json.Encoder().encode_lines
_decode: Final = msgspec.json.Decoder().decode
_decode_lines: Final = msgspec.json.Decoder().decode_lines


class LayoutPart:
    """The layout of an entity, or of one instance."""

    def __init__(self, members: dict[str, Any]) -> None:
        self.dataset_id: str | None = members.get("datasetId")
        self.value_line: int = members.get("value", -1)
        self._members = members
        self._modified_at: int = members.get("modifiedAt", -1)
        self._values: list[tuple[str, int]] = [item for item in members.items() if item[0] in _VALUES]
        self._stamps: list[tuple[str, int]] = [item for item in members.items() if item[0] in _STAMPS]
        self.attributes: dict[str, list[LayoutPart]] | None = None
        if "attrs" in members:
            self.attributes = {
                name: [LayoutPart(instance) for instance in instances]
                for name, instances in members["attrs"].items()
            }
            members["attrs"] = None

    def own_members(self, values: list[Any], stamps: list[int]) -> dict[str, Any]:
        """The members of this entity or instance, without its attributes."""
        members = self._members.copy()
        for member, index in self._values:
            members[member] = values[index]
        for member, index in self._stamps:
            members[member] = stamps[0] + stamps[index]
        return members

    def filled(self, values: list[Any], stamps: list[int]) -> dict[str, Any]:
        members = self.own_members(values, stamps)
        if self.attributes is not None:
            attributes = {}
            for name, parts in self.attributes.items():
                attributes[name] = [part.filled(values, stamps) for part in parts]
            members["attrs"] = attributes
        return members

    def overwrite(self, instance: Instance, values: list[Any], stamps: list[int]) -> bool:
        """Writes the instance's values and stamps in place.

        Returns False if the instance has a different layout. Some values may have been written by then.
        """
        members = self._members
        if len(instance) != len(members):
            return False
        for member, value in instance.items():
            known = members.get(member)
            if member == "attrs":
                if not self._overwrite_attributes(value, values, stamps):
                    return False
            elif known is None:
                return False
            elif member in _VALUES:
                values[known] = value
            elif member in _STAMPS:
                stamps[known] = value - stamps[0]
            elif value != known:
                return False
        return True

    def _overwrite_attributes(
        self, attributes: dict[str, list[Instance]], values: list[Any], stamps: list[int]
    ) -> bool:
        if self.attributes is None or len(self.attributes) != len(attributes):
            return False
        for name, instances in attributes.items():
            parts = self.attributes.get(name)
            if parts is None or len(parts) != len(instances):
                return False
            for index, part in enumerate(parts):
                if not part.overwrite(instances[index], values, stamps):
                    return False
        return True

    def modified_at(self, stamps: list[int]) -> int:
        return stamps[0] + stamps[self._modified_at]

    def stamp(self, stamps: list[int], at: int) -> None:
        stamps[self._modified_at] = at - stamps[0]


class EntityLayout:
    def __init__(self, head: bytes) -> None:
        text = zlib.decompress(head[_SIZES_BYTES:])
        members = _decode(text)
        self.expires = b'"expiresAt"' in text
        self.head = head  # what each packed entity of this layout starts with
        self.types: list[str] = members["type"]
        self.templates: dict[tuple[int, str], Any] = {}
        self.whole = LayoutPart(members)
        self.attributes: dict[str, list[LayoutPart]] = self.whole.attributes or {}

    def values_of(self, packed: bytes) -> list[Any]:
        """Decodes the entity's values. The last item is the list of stamps."""
        values: list[Any] = _decode_lines(packed[len(self.head) :])
        return values

    def packed(self, values: list[Any]) -> bytes:
        lines: bytes = _encode_lines(values)
        return self.head + lines


class _LayoutCache:
    """The recently used layouts. Threads share it without a lock, since each of its steps is atomic."""

    def __init__(self) -> None:
        self.layouts: dict[bytes, EntityLayout] = {}  # by head
        self.heads: dict[bytes, bytes] = {}  # by the layout's JSON
        self._bytes = 0

    def make_room(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _CACHED_BYTES_MAX:
            self.layouts, self.heads, self._bytes = {}, {}, size


_layout_cache: Final = _LayoutCache()


def pack(entity: Entity) -> bytes:
    values: list[Any] = []
    stamps: list[int] = [entity["createdAt"]]
    text: bytes = _encode(_laid_out(entity, values, stamps))
    head = _layout_cache.heads.get(text)
    if head is None:
        _layout_cache.make_room(len(text))
        compressed = zlib.compress(text)
        head = _layout_cache.heads[text] = _SIZES.pack(len(compressed), len(text)) + compressed
    values.append(stamps)
    lines: bytes = _encode_lines(values)
    return head + lines


def unpack(packed: bytes) -> Entity:
    layout = layout_of(packed)
    values = layout.values_of(packed)
    return layout.whole.filled(values, values[-1])


def unpack_only(packed: bytes, names: Collection[str]) -> Entity:
    """The entity's own members, and those of these attributes that it has."""
    layout = layout_of(packed)
    values = layout.values_of(packed)
    stamps: list[int] = values[-1]
    entity = layout.whole.own_members(values, stamps)
    attributes: dict[str, list[dict[str, Any]]] = {}
    for name in names:
        if name in layout.attributes:
            attributes[name] = [part.filled(values, stamps) for part in layout.attributes[name]]
    entity["attrs"] = attributes
    return entity


def layout_of(packed: bytes) -> EntityLayout:
    sizes: tuple[int, int] = _sizes_of(packed)
    head = packed[: _SIZES_BYTES + sizes[0]]
    layout = _layout_cache.layouts.get(head)
    if layout is None:
        _layout_cache.make_room(sizes[1])
        layout = _layout_cache.layouts[head] = EntityLayout(head)
    return layout


def unpacked_size(packed: bytes) -> int:
    """The approximate size of the entity as JSON."""
    sizes: tuple[int, int] = _sizes_of(packed)
    return len(packed) - sizes[0] + sizes[1]


def _laid_out(holder: dict[str, Any], values: list[Any], stamps: list[int]) -> dict[str, Any]:
    layout = holder.copy()
    for member, value in holder.items():
        if member in _STAMPS:
            layout[member] = len(stamps)
            stamps.append(value - stamps[0])
        elif member in _VALUES:
            layout[member] = len(values)
            values.append(value)
        elif member == "attrs":
            attributes: dict[str, list[dict[str, Any]]] = value.copy()
            for name, instances in attributes.items():
                attributes[name] = [_laid_out(instance, values, stamps) for instance in instances]
            layout[member] = attributes
    return layout
