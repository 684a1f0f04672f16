"""A change to an entity as the journal, and so history, has it."""

from typing import Final

from headrace.twins.changes import Change
from headrace.twins.model import SCOPE, VALUE_MEMBER, Attributes, Instance, null_value
from headrace.twins.records import APPENDED, CREATED, DELETED, UPDATED, Revision
from headrace.twins.times import format_instant

_APPENDS: Final = ("appendAttrs", "updateBatch")


def effect_of(operation: str) -> str:
    """On an entity that exists before it and after it."""
    return APPENDED if operation in _APPENDS else UPDATED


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
        effect = effect_of(change.operation)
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
