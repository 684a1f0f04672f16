"""A stored entity as a client reads it: normalized, concise (4.5.2) or simplified (4.5.4)."""

from typing import Any, Final

from headrace.twins.model.entity import (
    DEFAULT_DATASET,
    NULL,
    VALUE_MEMBER,
    Attributes,
    Entity,
    Instance,
    is_null,
)
from headrace.twins.model.geojson import looks_like_geometry
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.languages import choose_language, parse_languages
from headrace.twins.model.times import format_instant

_AS_STORED: Final = frozenset(
    {"type", "value", "object", "json", "valueList", "observedAt", "unitCode", "datasetId"}
)
_STAMPS: Final = ("createdAt", "modifiedAt", "deletedAt")
_HOLD_NAMES: Final = ("vocab", "objectType", "valueType", "entityTypeSealed")
_KEEP_THEIR_KEY: Final = ("languageMap", "json", "vocab")  # when simplified
_VALUE_MEMBERS: Final = frozenset(VALUE_MEMBER.values())


class Rendering:
    def __init__(
        self, context: Context, format: str = "normalized", sys_attrs: bool = False, lang: str | None = None
    ) -> None:
        self.context = context
        self.format = "simplified" if format == "keyValues" else format
        self.sys_attrs = sys_attrs
        self.languages = None if lang is None else parse_languages(lang)
        self.plain = format == "normalized" and not sys_attrs


def render_entity(entity: Entity, view: Rendering) -> dict[str, Any]:
    """It also renders a fragment, and an entity from which a projection took `id` or `type`."""
    document: dict[str, Any] = {}
    if "id" in entity:
        document["id"] = entity["id"]
    if "type" in entity:
        types = entity["type"]
        document["type"] = _compacted(types[0] if len(types) == 1 else types, view.context)
    if "scope" in entity:
        scope = entity["scope"]
        document["scope"] = scope[0] if len(scope) == 1 else scope
    if view.sys_attrs:
        for member in _STAMPS:
            if member in entity:
                document[member] = format_instant(entity[member])
        if "expiresAt" in entity:
            document["expiresAt"] = entity["expiresAt"]
    elif "deletedAt" in entity:  # 5.8.6
        document["deletedAt"] = format_instant(entity["deletedAt"])
    _add_attributes(document, entity["attrs"], view)
    return document


def render_instance(instance: Instance, view: Rendering) -> Any:
    if view.format == "simplified":
        return _simplified(instance, view)
    document = _normalized(instance, view)
    return _concise(document) if view.format == "concise" else document


def _add_attributes(document: dict[str, Any], attributes: Attributes, view: Rendering) -> None:
    context, plain = view.context, view.plain
    for name, instances in attributes.items():
        rendered: Any
        if len(instances) == 1:
            only = instances[0]
            if plain and len(only) == 4 and "value" in only and "createdAt" in only and "modifiedAt" in only:
                rendered = {"type": only["type"], "value": only["value"]}  # the usual case, at half the cost
            else:
                rendered = render_instance(only, view)
        elif view.format == "simplified":
            datasets = {item.get("datasetId", DEFAULT_DATASET): _simplified(item, view) for item in instances}
            rendered = {"dataset": datasets}
        else:  # in an array, a bare value would not be told from an item of one value
            rendered = [render_instance(item, view) for item in instances]
            rendered = [item if _is_reified(item) else {"value": item} for item in rendered]
        document[context.compact(name)] = rendered


def _normalized(instance: Instance, view: Rendering) -> dict[str, Any]:
    document = instance.copy()
    attributes: Attributes | None = document.pop("attrs", None)
    if not view.sys_attrs:
        document.pop("createdAt", None)
        document.pop("modifiedAt", None)
    if not _AS_STORED.issuperset(document):
        document = _spelled(document, view)
    if attributes is not None:
        _add_attributes(document, attributes, view)
    if view.languages is not None and "languageMap" in document and not is_null(instance):  # 4.15
        texts = document.pop("languageMap")
        tag = choose_language(list(texts), view.languages)
        document.pop("valueType", None)
        document.update(type="Property", value=texts[tag])
        if tag != DEFAULT_DATASET or not view.context.strict:
            document["lang"] = tag
    return document


def _spelled(members: Instance, view: Rendering) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for member, value in members.items():
        if member in _STAMPS or member == "expiresAt":
            if view.sys_attrs:  # 6.3.11
                document[member] = value if member == "expiresAt" else format_instant(value)
        elif member == "previous":
            current = VALUE_MEMBER[members["type"]]
            document[f"previous{current[0].upper()}{current[1:]}"] = _member(current, value, view)
        else:
            document[member] = value if member in _AS_STORED else _member(member, value, view)
    return document


def _member(member: str, value: Any, view: Rendering) -> Any:
    if member in _HOLD_NAMES:
        return _compacted(value, view.context)
    if member == "objectList" and view.format == "normalized" and value not in (NULL, [NULL]):
        return [{"object": target} for target in value]
    if member in ("entity", "entityList"):
        if isinstance(value, list):
            return [render_entity(linked, view) for linked in value]
        return render_entity(value, view)
    return value


def _concise(document: dict[str, Any]) -> Any:
    """As short as it can be while it still reads back as the same attribute."""
    kind = document.pop("type", "Property")
    value = document.get("value")
    if kind == "Property" and looks_like_geometry(value):
        return {"type": kind, **document}
    if len(document) > 1 or value is None:
        return document
    if kind == "GeoProperty":
        return value
    holds_objects = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    return document if holds_objects or isinstance(value, dict) else value


def _simplified(instance: Instance, view: Rendering) -> Any:
    member = VALUE_MEMBER[instance["type"]]
    for linked in ("entity", "entityList"):
        if linked in instance:
            return _member(linked, instance[linked], view)
    value = _member(member, instance[member], view)
    if member == "languageMap" and view.languages is not None and not is_null(instance):
        return value[choose_language(list(value), view.languages)]
    return {member: value} if member in _KEEP_THEIR_KEY else value


def _is_reified(rendered: Any) -> bool:
    return isinstance(rendered, dict) and not _VALUE_MEMBERS.isdisjoint(rendered)


def _compacted(names: Any, context: Context) -> Any:
    if isinstance(names, list):
        return [context.compact(name) for name in names]
    return context.compact(names)
