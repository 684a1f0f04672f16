"""An alarm as an NGSI-LD entity: a Property for each member, and a Relationship to its twin."""

from typing import Any, Final

import msgspec

from headrace.twins.alarms.life_cycle import Alarm, AlarmEvent
from headrace.twins.model.entity import NULL, Attributes, Entity, find_instance, same_json, value_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.times import format_instant

TYPE: Final = "Alarm"
TYPE_IRI: Final = CORE.expand(TYPE)
ID_PREFIX: Final = "urn:ngsi-ld:Alarm:"

_IRIS: Final = {
    name: CORE.expand(name) for name in Alarm.__struct_encode_fields__ if name not in ("id", "namespace")
}


def alarm_of(namespace: str, entity: Entity | None) -> Alarm | None:
    """None for an entity that no rule made, since other data models have a type of this name too."""
    if entity is None or TYPE_IRI not in entity["type"] or not entity["id"].startswith(ID_PREFIX):
        return None
    try:
        return msgspec.convert({"id": entity["id"], "namespace": namespace, **_members(entity)}, Alarm)
    except msgspec.ValidationError:
        return None


def fragment_of(event: AlarmEvent, before: Entity | None) -> Entity:
    """Only the attributes that change, so that history and subscribers get no repeats."""
    old = {} if before is None else _members(before)
    new, observed_at = msgspec.to_builtins(event.alarm), format_instant(event.at_ms * 1000)
    attributes: Attributes = {}
    for name, iri in _IRIS.items():
        if not same_json(new[name], old.get(name)):
            kind, member = ("Relationship", "object") if name == "twin" else ("Property", "value")
            value = NULL if new[name] is None else new[name]
            attributes[iri] = [{"type": kind, member: value, "observedAt": observed_at}]
    return {"id": event.alarm.id, "type": [TYPE_IRI], "attrs": attributes}


def _members(entity: Entity) -> dict[str, Any]:
    attributes = entity["attrs"]
    found = ((name, find_instance(attributes[iri], None)) for name, iri in _IRIS.items() if iri in attributes)
    return {name: value_of(instance) for name, instance in found if instance is not None}
