"""The stored form of an entity: plain JSON data, with every name expanded to its IRI.

    {"id": "urn:x:1", "type": [IRI, ...], "scope": ["/a"], "expiresAt": TEXT,
     "createdAt": MICROSECONDS, "modifiedAt": MICROSECONDS,
     "attrs": {IRI: [instance, ...]}}

    {"type": "Property", "value": 21.5, "observedAt": TEXT, "unitCode": "CEL", "datasetId": URI,
     "expiresAt": TEXT, "valueType": IRI, "objectType": IRI or [IRI, ...],
     "createdAt": MICROSECONDS, "modifiedAt": MICROSECONDS,
     "attrs": {IRI: [instance, ...]}}

An entity always has `id`, `type`, `attrs` and its two stamps. An instance always has `type` and the member
that `VALUE_MEMBER` names; only those directly under an entity are stamped. Values, and the times that
users write, stay exactly as they were sent. `vocab` holds IRIs, and `objectList` plain URIs.

A fragment is what a request sends: the same form without stamps, in which `id` and `type` may be missing
and `NULL` asks for a deletion.

Nothing here is changed once it is stored. A write builds a new entity that shares the untouched parts.
"""

from typing import Any, Final

Entity = dict[str, Any]
Instance = dict[str, Any]
Attributes = dict[str, list[Instance]]

CORE: Final = "https://uri.etsi.org/ngsi-ld/"
DEFAULT_VOCABULARY: Final = CORE + "default-context/"
SCOPE: Final = CORE + "scope"
LOCATION: Final = CORE + "location"
GEO_ATTRIBUTES: Final = (LOCATION, CORE + "observationSpace", CORE + "operationSpace")

NULL: Final = "urn:ngsi-ld:null"
DEFAULT_DATASET: Final = "@none"

INSTANCES_MAX: Final = 256  # of one attribute

VALUE_MEMBER: Final = {
    "Property": "value",
    "GeoProperty": "value",
    "Relationship": "object",
    "LanguageProperty": "languageMap",
    "VocabProperty": "vocab",
    "JsonProperty": "json",
    "ListProperty": "valueList",
    "ListRelationship": "objectList",
}

_STAMPS: Final = ("createdAt", "modifiedAt")


def value_of(instance: Instance) -> Any:
    return instance[VALUE_MEMBER[instance["type"]]]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def find_instance(instances: list[Instance], dataset_id: str | None) -> Instance | None:
    for instance in instances:
        if instance.get("datasetId") == dataset_id:
            return instance
    return None


def null_value(attribute_type: str) -> Any:
    """How a deletion is spelled in an attribute of this type (4.5.0)."""
    if attribute_type == "LanguageProperty":
        return {DEFAULT_DATASET: NULL}
    return [NULL] if attribute_type in ("ListProperty", "ListRelationship") else NULL


def is_null(instance: Instance) -> bool:
    value = instance.get(VALUE_MEMBER.get(instance.get("type", ""), "value"))
    return bool(value == NULL or value == null_value(instance.get("type", "")))


def same_content(one: Instance, other: Instance) -> bool:
    """Whether two instances differ in nothing but their stamps."""
    if len(one) != len(other):
        return False
    for member, value in one.items():
        if member not in _STAMPS and not (member in other and same_json(value, other[member])):
            return False
    return True


def same_json(one: Any, other: Any) -> bool:
    """Equality in which `true` is not 1."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(same_json(value, other[key]) for key, value in one.items())
    if isinstance(one, list):
        return all(same_json(value, other[index]) for index, value in enumerate(one))
    return isinstance(one, bool) == isinstance(other, bool)
