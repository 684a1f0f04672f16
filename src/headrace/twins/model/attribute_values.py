"""What each member of an attribute may hold, and which members each type of attribute has (4.5, 4.6)."""

from typing import Any, Final

from headrace.twins.model.entity import GEO_ATTRIBUTES, NULL, VALUE_MEMBER, Instance, as_list, is_null
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.geojson import looks_like_geometry
from headrace.twins.model.geometry import check_geometry
from headrace.twins.model.jsonld.context import CORE as CORE_CONTEXT
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.names import checked_uri, expand_name
from headrace.twins.model.times import checked_time

# Where `urn:ngsi-ld:null` may stand (5.5.4): nowhere, for a whole member, or inside values too.
NO_NULLS: Final = 0
MEMBER_NULLS: Final = 1
DEEP_NULLS: Final = 2

VALUE_DEPTH_MAX: Final = 32

_PROOF: Final = CORE_CONTEXT.expand("ngsildproof")
_LANGUAGE_STRING: Final = CORE_CONTEXT.expand("langString")
_COMMON: Final = frozenset(
    {"type", "attrs", "observedAt", "datasetId", "expiresAt", "createdAt", "modifiedAt"}
)
_ALLOWED: Final = {
    "Property": _COMMON | {"value", "unitCode", "valueType"},
    "GeoProperty": _COMMON | {"value", "unitCode", "valueType"},
    "ListProperty": _COMMON | {"valueList", "unitCode", "valueType"},
    "LanguageProperty": _COMMON | {"languageMap", "valueType"},
    "VocabProperty": _COMMON | {"vocab", "valueType"},
    "JsonProperty": _COMMON | {"json", "valueType"},
    "Relationship": _COMMON | {"object", "objectType"},
    "ListRelationship": _COMMON | {"objectList", "objectType"},
}
_ALLOWED_IN_PROOF: Final = _ALLOWED["Property"] | {"entityIdSealed", "entityTypeSealed"}


def checked_member(member: str, value: Any, context: Context, nulls: int, attribute: str) -> Any:
    """The member as it is stored."""
    if member == "value" and isinstance(value, (int, float)):
        return value
    where = f"{attribute}.{member}"
    if value is None:
        raise BadRequestData(f"{where} cannot be null; to delete it, send {NULL} in an update or a merge")
    if member != "datasetId" and _asks_deletion(member, value):
        if not nulls:
            raise BadRequestData(f"{where} can be {NULL} only in an update or a merge")
        return NULL if member == "object" else value
    if member in ("value", "valueList", "json"):
        return _checked_json(member, value, nulls, where)
    if member in ("observedAt", "expiresAt"):
        return checked_time(value, where, context.strict)
    if member == "object" and isinstance(value, list):
        return [checked_uri(item, where) for item in _not_empty(value, where)]
    if member in ("object", "datasetId", "entityIdSealed"):
        return checked_uri(value, where)
    if member == "objectList":
        return _checked_objects(value, where)
    if member == "languageMap":
        return _checked_languages(value, nulls, where)
    if member == "objectType" and isinstance(value, list):
        return [expand_name(item, context, where) for item in _not_empty(value, where)]
    if member == "vocab" and isinstance(value, list):
        return [context.expand(_text(item, where)) for item in _not_empty(value, where)]
    if member == "vocab":
        return context.expand(_text(value, where))
    if member == "unitCode":
        return _text(value, where)
    return expand_name(value, context, where)


def completed(instance: Instance, name: str, where: str) -> Instance:
    """Gives a new instance its type, if it names none, and checks that its members fit that type."""
    kind = instance.get("type")
    if kind is None:  # 4.5.2.3
        kind = (
            "GeoProperty"
            if name in GEO_ATTRIBUTES or looks_like_geometry(instance.get("value"))
            else "Property"
        )
        instance = {"type": kind, **instance}
    allowed = _ALLOWED_IN_PROOF if name == _PROOF else _ALLOWED[kind]
    if not allowed.issuperset(instance):
        raise BadRequestData(f"{where}: a {kind} cannot have {', '.join(sorted(instance.keys() - allowed))}")
    if VALUE_MEMBER[kind] not in instance:
        raise BadRequestData(f"{where}.{VALUE_MEMBER[kind]} is missing; a {kind} needs it")
    if kind == "GeoProperty":
        if not is_null(instance):
            instance["value"] = check_geometry(instance["value"], f"{where}.value")
    elif name in GEO_ATTRIBUTES and not is_null(instance):  # 4.7.1
        raise BadRequestData(f"{where} must be a GeoProperty, not a {kind}")
    elif name == _PROOF and not isinstance(instance.get("value"), dict) and not is_null(instance):
        raise BadRequestData(f"{where}.value must be an object that holds the proof")
    elif kind == "LanguageProperty" and instance.get("valueType", NULL) not in (_LANGUAGE_STRING, NULL):
        raise BadRequestData(f"{where}.valueType can only be langString")
    return instance


def _asks_deletion(member: str, value: Any) -> bool:
    if member == "languageMap":
        return value in (NULL, {"@none": NULL})
    if member in ("valueList", "objectList", "object"):
        return value in (NULL, [NULL])
    return bool(value == NULL)


def _checked_json(member: str, value: Any, nulls: int, where: str) -> Any:
    if member == "valueList" and not isinstance(value, list):
        raise BadRequestData(f"{where} must be an array, not {quoted(value)}")
    if member == "json" and not all(isinstance(item, dict) for item in as_list(value)):
        raise BadRequestData(f"{where} must be an object or an array of objects, not {quoted(value)}")
    if isinstance(value, (dict, list)):
        _check_inside(value, member == "value", nulls == DEEP_NULLS, 1, where)
    return value


def _check_inside(value: Any, knows_null: bool, merges: bool, depth: int, where: str) -> None:
    """A merge goes into objects, but not into arrays."""
    if depth > VALUE_DEPTH_MAX:
        raise BadRequestData(f"{where} nests deeper than {VALUE_DEPTH_MAX} levels")
    is_object = isinstance(value, dict)
    for item in value.values() if is_object else value:
        if isinstance(item, (dict, list)):
            _check_inside(item, knows_null, merges and is_object, depth + 1, where)
        elif knows_null and is_object and not merges and item == NULL:
            raise BadRequestData(f"{where} can hold {NULL} only in a merge, and not inside an array")


def _checked_objects(value: Any, where: str) -> list[str]:
    if not isinstance(value, list):
        raise BadRequestData(f"{where} must be an array, not {quoted(value)}")
    return [
        checked_uri(item["object"] if isinstance(item, dict) and list(item) == ["object"] else item, where)
        for item in value
    ]


def _checked_languages(value: Any, nulls: int, where: str) -> Any:
    if not isinstance(value, dict) or not value or "" in value:
        raise BadRequestData(f'{where} must map language tags to text, as in {{"en": "pump"}}')
    for tag, texts in value.items():
        if not all(isinstance(text, str) for text in as_list(texts)):
            raise BadRequestData(f"{where}.{tag} must be a string or an array of strings")
        if texts == NULL and nulls != DEEP_NULLS:
            raise BadRequestData(f"{where}.{tag} can be {NULL} only in a merge")
    return value


def _not_empty(items: list[Any], where: str) -> list[Any]:
    if not items:
        raise BadRequestData(f"{where} cannot be an empty array")
    return items


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str) or not value:
        raise BadRequestData(f"{where} must be a string that is not empty, not {quoted(value)}")
    return value
