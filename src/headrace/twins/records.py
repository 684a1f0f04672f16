"""What the journal holds, apart from readings. Names are IRIs, and times microseconds."""

from typing import Any, Final

import msgspec

from headrace.twins.changes import Change
from headrace.twins.model import SCOPE, VALUE_MEMBER, Attributes, Instance, null_value
from headrace.twins.times import format_instant

TEMPORAL_TOPIC: Final = "TEMPORALENTITY"
DELETE_TEMPORAL: Final = "deleteTemporal"

# What a revision does to the entity's current state.
CREATED: Final = "create"
APPENDED: Final = "append"
UPDATED: Final = "update"
DELETED: Final = "delete"
HISTORY_ONLY: Final = "history"

_APPENDING: Final = ("appendAttrs", "updateBatch")


class Revision(msgspec.Struct, array_like=True, tag=0):
    """The instances that one write gave an entity. A deleted one is null, and has `deletedAt`."""

    namespace: str
    at: int
    operation: str
    effect: str
    id: str
    types: list[str]
    attrs: Attributes
    expires_at: str | None = None


class Notice(msgspec.Struct, array_like=True, tag=1):
    """Any other change: to a subscription, a registration, an @context, or what history holds."""

    namespace: str
    at: int
    operation: str
    topic: str
    id: str
    document: Any


class Source(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """All that the readings of one series have in common. The journal names it by a number."""

    namespace: str
    id: str
    type: str
    attribute: str  # as the core @context names it
    extras: bytes  # JSON


Record = Revision | Notice


def revision_of(change: Change) -> Revision:
    before, after, at = change.before, change.after, change.at
    attrs: Attributes = {}
    for item in change.instances:
        instance = item.after or deletion_of(item.before or {})
        attrs.setdefault(item.name, []).append(instance)
    scope = None if after is None else after.get("scope")
    if scope != (None if before is None else before.get("scope")):
        attrs[SCOPE] = [scope_deletion() if scope is None else scope_instance(scope, format_instant(at))]
    if before is None or after is None:
        effect = CREATED if before is None else DELETED
    else:
        effect = APPENDED if change.operation in _APPENDING else UPDATED
    entity = change.entity
    return Revision(change.namespace, at, change.operation, effect, entity["id"], entity["type"], attrs)


def deletion_of(instance: Instance) -> Instance:
    """Clause 4.5.7."""
    kind = instance["type"]
    deletion = {"type": kind, VALUE_MEMBER[kind]: null_value(kind), "deletedAt": True}
    if "datasetId" in instance:
        deletion["datasetId"] = instance["datasetId"]
    return deletion


def scope_instance(scopes: list[str], observed_at: str | None) -> Instance:
    """Clause 4.5.6."""
    instance = {"type": "Property", "value": scopes[0] if len(scopes) == 1 else scopes}
    return instance if observed_at is None else instance | {"observedAt": observed_at}


def scope_deletion() -> Instance:
    return {"type": "Property", "value": [], "deletedAt": True}
