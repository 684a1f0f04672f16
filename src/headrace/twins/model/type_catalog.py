"""Which types and attributes the entities of a tenant have: what discovery answers from (5.7.5-10)."""

from collections import Counter
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from headrace.twins.model.errors import ResourceNotFound
from headrace.twins.model.jsonld.context import Context


class TypeCatalog:
    """Every name is an IRI."""

    def __init__(self) -> None:
        self.entity_counts: Counter[str] = Counter()  # by entity type
        self.instance_counts: Counter[str] = Counter()  # by attribute
        self.types: dict[str, dict[str, set[str]]] = {}  # entity type, attribute, its attribute types
        self.attributes: dict[str, set[str]] = {}  # attribute, its attribute types

    def add_entities(self, types: Iterable[str], count: int) -> None:
        for name in types:
            self.types.setdefault(name, {})
            self.entity_counts[name] += count

    def add_attribute(self, types: Iterable[str], name: str, kinds: Iterable[str], count: int) -> None:
        self.instance_counts[name] += count
        self.attributes.setdefault(name, set()).update(kinds)
        for entity_type in types:
            self.types.setdefault(entity_type, {}).setdefault(name, set()).update(kinds)

    def type_list(self, context: Context) -> dict[str, Any]:
        names = _names(self.types, context)
        return {"id": f"urn:ngsi-ld:EntityTypeList:{uuid4()}", "type": "EntityTypeList", "typeList": names}

    def type_details(self, context: Context) -> list[dict[str, Any]]:
        return [
            {
                "id": name,
                "type": "EntityType",
                "typeName": context.compact(name),
                "attributeNames": _names(attributes, context),
            }
            for name, attributes in sorted(self.types.items())
        ]

    def type_information(self, name: str, context: Context) -> dict[str, Any]:
        if name not in self.types:
            raise ResourceNotFound(f"no entity has the type {name}")
        return {
            "id": name,
            "type": "EntityTypeInfo",
            "typeName": context.compact(name),
            "entityCount": self.entity_counts[name],
            "attributeDetails": [
                {**_attribute(attribute, context), "attributeTypes": sorted(kinds)}
                for attribute, kinds in sorted(self.types[name].items())
            ],
        }

    def attribute_list(self, context: Context) -> dict[str, Any]:
        names = _names(self.attributes, context)
        return {"id": f"urn:ngsi-ld:AttributeList:{uuid4()}", "type": "AttributeList", "attributeList": names}

    def attribute_details(self, context: Context) -> list[dict[str, Any]]:
        return [
            {**_attribute(name, context), "typeNames": self._types_with(name, context)}
            for name in sorted(self.attributes)
        ]

    def attribute_information(self, name: str, context: Context) -> dict[str, Any]:
        if name not in self.attributes:
            raise ResourceNotFound(f"no entity has the attribute {name}")
        return {
            **_attribute(name, context),
            "attributeCount": self.instance_counts[name],
            "attributeTypes": sorted(self.attributes[name]),
            "typeNames": self._types_with(name, context),
        }

    def _types_with(self, attribute: str, context: Context) -> list[str]:
        return _names((name for name, attributes in self.types.items() if attribute in attributes), context)


def _attribute(name: str, context: Context) -> dict[str, Any]:
    return {"id": name, "type": "Attribute", "attributeName": context.compact(name)}


def _names(iris: Iterable[str], context: Context) -> list[str]:
    return sorted(context.compact(iri) for iri in iris)
