"""An entity in NGSI-v2's shape, for Orion-LD's `x-ngsiv2-*` notification formats."""

from typing import Any, Final, NamedTuple

from headrace.twins.model.entity import CORE, DEFAULT_VOCABULARY, VALUE_MEMBER, Attributes, Entity
from headrace.twins.model.rendering import Rendering, render_entity, render_instance


class V2Format(NamedTuple):
    attrs_format: str  # as the header Ngsiv2-AttrsFormat names it
    is_compacted: bool


V2_FORMATS: Final = {
    "x-ngsiv2": V2Format("normalized", True),
    "x-ngsiv2-normalized": V2Format("normalized", False),
    "x-ngsiv2-normalized-compacted": V2Format("normalized", True),
    "x-ngsiv2-keyValues": V2Format("keyValues", False),
    "x-ngsiv2-keyValues-compacted": V2Format("keyValues", True),
}


def render_v2(entity: Entity, view: Rendering, v2: V2Format) -> dict[str, Any]:
    """`view` is a normalized one. NGSI-v2 has one type for an entity, and one instance for an attribute."""
    document = render_entity({**entity, "attrs": {}}, view)
    if "type" in entity:
        document["type"] = _name(entity["type"][0], view, v2)
    for member in document.keys() - {"id", "type"}:  # a receiver takes any other member for an attribute
        kind = "Property" if member == "scope" else "DateTime"
        if v2.attrs_format == "normalized":
            document[member] = {"type": kind, "value": document[member], "metadata": {}}
    for name, attribute in _attributes(entity["attrs"], view, v2).items():
        document[name] = attribute if v2.attrs_format == "normalized" else attribute["value"]
    return document


def _attributes(attributes: Attributes, view: Rendering, v2: V2Format) -> dict[str, Any]:
    rendered = {}
    for iri, instances in attributes.items():
        instance = next((each for each in instances if "datasetId" not in each), instances[0])
        attribute = render_instance({**instance, "attrs": {}}, view)
        attribute["value"] = attribute.pop(VALUE_MEMBER[attribute["type"]])
        metadata = _attributes(instance.get("attrs", {}), view, v2)
        attribute["metadata"] = {
            name: {"type": each["type"], "value": each["value"]} for name, each in metadata.items()
        }
        rendered[_name(iri, view, v2)] = attribute
    return rendered


def _name(iri: str, view: Rendering, v2: V2Format) -> str:
    is_core_term = iri.startswith(CORE) and not iri.startswith(DEFAULT_VOCABULARY)
    return view.context.compact(iri) if v2.is_compacted or is_core_term else iri
