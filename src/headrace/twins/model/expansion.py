"""Checks an entity as a client wrote it, normalized or concise, and expands it to a fragment."""

from typing import Any, Final

from headrace.twins.model.attribute_values import (
    DEEP_NULLS,
    MEMBER_NULLS,
    NO_NULLS,
    checked_member,
    completed,
)
from headrace.twins.model.entity import (
    DEFAULT_DATASET,
    INSTANCES_MAX,
    NULL,
    SCOPE,
    VALUE_MEMBER,
    Attributes,
    Entity,
    Instance,
    as_list,
)
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.context import CORE as CORE_CONTEXT
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.names import checked_scopes, checked_uri, expand_name
from headrace.twins.model.times import checked_time

SUB_ATTRIBUTE_DEPTH_MAX: Final = 8

_VALUE_MEMBERS: Final = frozenset(VALUE_MEMBER.values())
_EXTRAS: Final = frozenset({"observedAt", "unitCode", "datasetId", "valueType", "objectType", "instanceId"})
_MEMBERS: Final = _VALUE_MEMBERS | _EXTRAS | {"expiresAt", "entityIdSealed", "entityTypeSealed"}
_SET_BY_THE_BROKER: Final = frozenset({"createdAt", "modifiedAt", "deletedAt", "instanceId"})  # 5.2.2
_OUTPUT_ONLY: Final = frozenset(
    {"entity", "entityList", *(f"previous{member[0].upper()}{member[1:]}" for member in _VALUE_MEMBERS)}
)
_CORE_MEMBER: Final = {
    CORE_CONTEXT.expand(term): term for term in {"type", *_MEMBERS, *_SET_BY_THE_BROKER, *_OUTPUT_ONLY}
}
_KNOWN: Final = frozenset(_CORE_MEMBER.values())


class BareObject(dict[str, Any]):
    """In a merge, an instance made of an object that was not marked as a value. It may be sub-attributes."""


def expand_entity(document: Any, context: Context, nulls: int = NO_NULLS) -> Entity:
    entity = expand_fragment(document, context, nulls)
    for member in ("id", "type"):
        if member not in entity:
            raise BadRequestData(f"{member} is missing; an entity needs an id and a type")
    return entity


def expand_fragment(
    document: Any, context: Context, nulls: int = MEMBER_NULLS, simplified: bool = False
) -> Entity:
    """`DEEP_NULLS` is for a merge, whose attributes may also be incomplete, or `simplified`."""
    if not isinstance(document, dict):
        raise BadRequestData(f"an entity is a JSON object, not {quoted(document)}")
    attributes: Attributes = {}
    fragment: Entity = {"attrs": attributes}
    for key, value in document.items():
        name = key if key in ("@id", "@type") else expand_name(key, context, "attribute name")
        member = _CORE_MEMBER.get(name)
        if name == "@id":
            fragment["id"] = checked_uri(value, "id")
        elif name == "@type":
            fragment["type"] = _types(value, context)
        elif name == SCOPE:
            fragment["scope"] = NULL if nulls and value in (NULL, [NULL]) else checked_scopes(value)
        elif member == "expiresAt":
            is_deletion = nulls and value == NULL
            fragment["expiresAt"] = NULL if is_deletion else checked_time(value, "expiresAt", context.strict)
        elif member in _EXTRAS or name.startswith("@"):  # 4.5.1
            raise BadRequestData(f"{key} is reserved by the core @context, and cannot name an attribute")
        elif member not in _SET_BY_THE_BROKER:
            if name in attributes:
                raise BadRequestData(f"{key}: another member of the entity expands to the same name")
            written = _spelled_out(value) if simplified else value
            attributes[name] = _instances(key, name, written, context, nulls, True, 0)
    return fragment


def attribute_iri(name: str, context: Context) -> str:
    iri = expand_name(name, context, "attribute name")
    if iri.startswith("@"):
        raise BadRequestData(f"{name} is a member of the entity, not an attribute")
    return iri


def expand_attribute(
    name: str, document: Any, context: Context, nulls: int = NO_NULLS, distinct: bool = True
) -> list[Instance]:
    """`name` is as the client wrote it. With `distinct`, no two instances may share a datasetId."""
    return _instances(name, attribute_iri(name, context), document, context, nulls, distinct, 0)


def expand_instance(
    name: str, document: dict[str, Any], context: Context, nulls: int = MEMBER_NULLS
) -> Instance:
    """Only the members that were sent, as for a partial update (5.6.4)."""
    return _members(name, document, context, nulls, 0)


def names_sub_attributes(members: dict[str, Any], old: Instance) -> bool:
    """Whether a `BareObject` that is merged into `old` speaks of its sub-attributes, and not of its value."""
    parts = [part for member in members.values() for part in as_list(member)]
    if any(isinstance(part, dict) and str(part.get("type")) in VALUE_MEMBER for part in parts):
        return True
    return not isinstance(old.get(VALUE_MEMBER[old["type"]]), dict) and any(
        part == NULL or (isinstance(part, dict) and not _VALUE_MEMBERS.isdisjoint(part)) for part in parts
    )


def _types(value: Any, context: Context) -> list[str]:
    types = [expand_name(name, context, "type") for name in as_list(value)]
    if not types or any(name.startswith("@") for name in types):
        raise BadRequestData(f"type: {quoted(value)} names no entity type")
    return list(dict.fromkeys(types))


def _instances(
    where: str, name: str, written: Any, context: Context, nulls: int, distinct: bool, depth: int
) -> list[Instance]:
    if depth > SUB_ATTRIBUTE_DEPTH_MAX:
        raise BadRequestData(f"{where}: sub-attributes nest deeper than {SUB_ATTRIBUTE_DEPTH_MAX} levels")
    several = isinstance(written, list) and any(_is_instance(item) for item in written)
    if several and distinct and len(written) > INSTANCES_MAX:
        raise BadRequestData(f"{where}: an attribute has at most {INSTANCES_MAX} instances")
    instances = []
    for item in written if several else [written]:
        document = item if _is_instance(item) else {"value": item}
        instance = _members(where, document, context, nulls, depth)
        if nulls != DEEP_NULLS:
            instance = completed(instance, name, where)
        elif document is not item and isinstance(item, dict):
            instance = BareObject(instance)
        instances.append(instance)
    if several and distinct and len({item.get("datasetId") for item in instances}) < len(instances):
        raise BadRequestData(f"{where}: each instance needs its own datasetId; only one may have none")
    return instances


def _is_instance(item: Any) -> bool:
    """Otherwise it is a bare value (4.5.2.3)."""
    if not isinstance(item, dict):
        return False
    kind = item.get("type", item.get("@type"))
    if isinstance(kind, str) and kind in VALUE_MEMBER:
        return True
    if not _VALUE_MEMBERS.isdisjoint(item):
        return True
    return kind is None and bool(item) and item.keys() <= _KNOWN


def _members(where: str, document: dict[str, Any], context: Context, nulls: int, depth: int) -> Instance:
    instance: Instance = {}
    for key, value in document.items():
        member = key if key in _KNOWN else _CORE_MEMBER.get(context.expand(key))
        if member is None:
            if key == "@context":  # 5.5.7
                raise BadRequestData(f"{where}: an attribute cannot have an @context of its own")
            name = attribute_iri(key, context)
            sub_attribute = _instances(f"{where}.{key}", name, value, context, nulls, True, depth + 1)
            instance.setdefault("attrs", {})[name] = sub_attribute
        elif member == "type":
            if value == "VocabularyProperty":  # its name in V1.7.1
                value = "VocabProperty"
            if not isinstance(value, str) or value not in VALUE_MEMBER:
                raise BadRequestData(f"{where}.type: {quoted(value)} is none of {', '.join(VALUE_MEMBER)}")
            instance["type"] = value
        elif member in _OUTPUT_ONLY:
            raise BadRequestData(f"{where}.{key} only appears in answers, and cannot be written")
        elif member not in _SET_BY_THE_BROKER and not (member == "datasetId" and value == DEFAULT_DATASET):
            instance[member] = checked_member(member, value, context, nulls, where)
    if "type" not in instance:  # a plain `value` can be of two types, so `completed` decides that one
        for kind, member in VALUE_MEMBER.items():
            if member != "value" and member in instance:
                instance["type"] = kind
    return instance


def _spelled_out(value: Any) -> Any:
    """A simplified attribute (4.5.4) in the concise form."""
    datasets = value.get("dataset") if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(datasets, dict) and datasets:
        return [{**_spelled_out_instance(item), "datasetId": key} for key, item in datasets.items()]
    return _spelled_out_instance(value)


def _spelled_out_instance(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and list(value) in (["languageMap"], ["json"], ["vocab"]):
        return value
    return {"value": value}
