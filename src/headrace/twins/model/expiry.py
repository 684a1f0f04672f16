"""Entities and attribute instances that last only until their `expiresAt` (4.22)."""

from typing import Any

from headrace.twins.model.entity import Entity
from headrace.twins.model.times import instant_or_none


def due(holder: dict[str, Any]) -> int | None:
    """The first moment at which an entity or an instance, or any part of it, expires."""
    first = instant_or_none(holder["expiresAt"]) if "expiresAt" in holder else None
    if "attrs" in holder:
        for instances in holder["attrs"].values():
            for instance in instances:
                moment = due(instance)
                if moment is not None and (first is None or moment < first):
                    first = moment
    return first


def alive(holder: Entity, now: int) -> Entity | None:
    """What is left at `now`: the very same object, if nothing has expired."""
    first = due(holder)
    if first is None or first > now:
        return holder
    own = instant_or_none(holder.get("expiresAt"))
    if own is not None and own <= now:
        return None
    attributes = {}
    for name, instances in holder["attrs"].items():
        if left := [kept for instance in instances if (kept := alive(instance, now)) is not None]:
            attributes[name] = left
    return holder | {"attrs": attributes}
