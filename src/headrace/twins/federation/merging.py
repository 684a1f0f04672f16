"""Entities as sources send them, and how the parts of one entity become a whole (4.5.5)."""

from typing import Any, Final

from headrace.twins.model.attribute_values import MEMBER_NULLS, NO_NULLS
from headrace.twins.model.entity import VALUE_MEMBER, Entity, Instance, as_list
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.times import instant_or_none

_STAMPS: Final = ("createdAt", "modifiedAt", "deletedAt")
_PREVIOUS: Final = {member: f"previous{member[0].upper()}{member[1:]}" for member in VALUE_MEMBER.values()}
_NEVER: Final = -(1 << 62)


def received(document: Any, context: Context, is_notified: bool = False) -> Entity:
    """In the stored form, with the source's own stamps. A notification also has nulls and previous values."""
    if not isinstance(document, dict):
        raise BadRequestData("expected an entity")
    document = {member: value for member, value in document.items() if member != "@context"}
    if is_notified:
        current = {name: _without_previous(written) for name, written in document.items()}
        entity = expand_entity(current, context, MEMBER_NULLS)
    else:
        entity = expand_entity(document, context, NO_NULLS)
    _copy_stamps(document, entity)
    for name, written in document.items():
        for sent, instance in zip(
            as_list(written), entity["attrs"].get(context.expand(name), ()), strict=False
        ):
            if isinstance(sent, dict) and sent.get("type") == instance["type"]:
                _copy_stamps(sent, instance)
                if is_notified:
                    _copy_previous(sent, instance)
    return entity


def merged(parts: list[Entity], auxiliary: list[Entity]) -> Entity:
    """Of two instances with one datasetId the newer wins. Auxiliary parts only fill gaps (4.3.6.2)."""
    everything = parts + auxiliary
    if len(everything) == 1:
        return everything[0]
    whole: Entity = {"id": everything[0]["id"], "attrs": {}}
    for member in ("type", "scope"):
        if values := [value for part in everything for value in part.get(member, ())]:
            whole[member] = list(dict.fromkeys(values))
    for member, choose in (("createdAt", min), ("modifiedAt", max)):
        if stamps := [part[member] for part in parts or auxiliary if member in part]:
            whole[member] = choose(stamps)
    if all("expiresAt" in part for part in everything):
        whole["expiresAt"] = max((part["expiresAt"] for part in everything), key=_instant)
    for group in (parts, auxiliary):
        newest: dict[str, dict[str | None, Instance]] = {}
        for part in group:
            for name in part["attrs"]:
                if name not in whole["attrs"]:
                    _keep_newest(newest.setdefault(name, {}), part["attrs"][name], part.get("expiresAt"))
        whole["attrs"] |= {name: list(instances.values()) for name, instances in newest.items()}
    return whole


def _keep_newest(
    newest: dict[str | None, Instance], instances: list[Instance], expires_at: str | None
) -> None:
    for instance in instances:
        if expires_at is not None:  # 4.5.5.2
            instance = instance | {
                "expiresAt": min(expires_at, instance.get("expiresAt", expires_at), key=_instant)
            }
        other = newest.get(instance.get("datasetId"))
        if other is None or _recency(instance) > _recency(other):
            newest[instance.get("datasetId")] = instance


def _recency(instance: Instance) -> tuple[int, int]:
    return _instant(instance.get("observedAt")), instance.get("modifiedAt", _NEVER)


def _instant(text: object) -> int:
    instant = instant_or_none(text)
    return _NEVER if instant is None else instant


def _copy_stamps(sent: dict[str, Any], holder: dict[str, Any]) -> None:
    for member in _STAMPS:
        if (instant := instant_or_none(sent.get(member))) is not None:
            holder[member] = instant


def _without_previous(written: Any) -> Any:
    def stripped(sent: Any) -> Any:
        return (
            {k: v for k, v in sent.items() if k not in _PREVIOUS.values()} if isinstance(sent, dict) else sent
        )

    return list(map(stripped, written)) if isinstance(written, list) else stripped(written)


def _copy_previous(sent: dict[str, Any], instance: Instance) -> None:
    member = VALUE_MEMBER[instance["type"]]
    previous = sent.get(_PREVIOUS[member])
    if member == "objectList" and isinstance(previous, list):
        previous = [item.get("object") if isinstance(item, dict) else item for item in previous]
    if previous is not None and (
        member != "vocab" or all(isinstance(item, str) for item in as_list(previous))
    ):
        instance["previous"] = previous
