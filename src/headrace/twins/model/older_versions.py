"""An entity in the shape that an earlier version of NGSI-LD understands (4.3.6.8)."""

import re
from typing import Any, Final

from headrace.twins.model.entity import VALUE_MEMBER, Entity, Instance, as_list, find_instance
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.context import Context

LATEST: Final = 9

_MEMBER_SINCE: Final = {
    "scope": 4,
    "expiresAt": 9,
    "valueType": 9,
    "objectType": 8,
    "datasetId": 3,
    "observedAt": 3,
    "unitCode": 3,
}
_TYPE_SINCE: Final = {
    "LanguageProperty": 4,
    "JsonProperty": 8,
    "VocabProperty": 8,
    "ListProperty": 8,
    "ListRelationship": 8,
}
_SEVERAL_SINCE: Final = 3


def parse_minor_version(text: object, member: str) -> int:
    """The `x` of `1.x`. A later version gets the latest that is known here."""
    match = re.fullmatch(r"([1-9])\.(\d{1,3})(?:\.\d+)?", text) if isinstance(text, str) else None
    if match is None:
        raise BadRequestData(f"{member}: {quoted(text)} is not a version of NGSI-LD, such as 1.6")
    return min(int(match[2]), LATEST) if match[1] == "1" else LATEST


def conformed(entity: Entity, minor: int, context: Context) -> Entity:
    older = _holder(entity, minor, context)
    if minor < _SEVERAL_SINCE and "type" in older:
        older["type"] = older["type"][:1]
    return older


def _holder(holder: dict[str, Any], minor: int, context: Context) -> dict[str, Any]:
    older = {member: value for member, value in holder.items() if _MEMBER_SINCE.get(member, 0) <= minor}
    if "attrs" in holder:
        older["attrs"] = {}
        for name, instances in holder["attrs"].items():
            if minor < _SEVERAL_SINCE:
                instances = [find_instance(instances, None) or instances[0]]
            older["attrs"][name] = [_instance(instance, minor, context) for instance in instances]
    return older


def _instance(instance: Instance, minor: int, context: Context) -> Instance:
    older, kind = _holder(instance, minor, context), instance["type"]
    if _TYPE_SINCE.get(kind, 0) > minor:
        value = older.pop(VALUE_MEMBER[kind])
        if kind == "VocabProperty":
            names = [context.compact(name) for name in as_list(value)]
            value = names if isinstance(value, list) else names[0]
        older["type"] = "Relationship" if kind == "ListRelationship" else "Property"
        older[VALUE_MEMBER[older["type"]]] = value
    return older
