"""Whether a change concerns a subscription, and the entity as its notification will show it (5.8.6)."""

from headrace.twins.changes import Change, InstanceChange
from headrace.twins.model import DEFAULT_DATASET, SCOPE, VALUE_MEMBER, Entity, Instance, null_value, value_of
from headrace.twins.subscriptions.subscription import Subscription


def changed_names(change: Change, differing: list[InstanceChange]) -> list[str]:
    names = [instance.name for instance in differing]
    return [*names, SCOPE] if _differs(change, "scope") else names


def entity_to_notify(
    subscription: Subscription, change: Change, differing: list[InstanceChange]
) -> Entity | None:
    """`differing` are the change's instances that were not merely written again."""
    if not subscription.selects(change.entity):
        return None
    watched = [instance for instance in differing if _is_watched(subscription, instance)]
    triggering = [instance for instance in watched if _trigger_of(instance) in subscription.triggers]
    if not (triggering or _entity_triggers(subscription, change, bool(watched))):
        return None
    deleted = [instance for instance in triggering if instance.after is None]
    # A filter on the very attribute that was deleted can only hold for the entity as it was.
    if not subscription.filters(change.entity) and not (
        deleted and change.before is not None and subscription.filters(change.before)
    ):
        return None
    if change.after is None:
        shown = differing if subscription.show_changes else deleted
        entity = {**change.entity, "deletedAt": change.at, "attrs": {}}
        entity.pop("scope", None)
    else:
        shown = [i for i in differing if i.after is not None and subscription.show_changes] + deleted
        entity = change.after
    return _with_changes(entity, shown, subscription.show_changes, change.at) if shown else entity


def _is_watched(subscription: Subscription, change: InstanceChange) -> bool:
    if subscription.watched and change.name not in subscription.watched:
        return False
    dataset_ids = subscription.projection.dataset_ids
    instance = change.after or change.before or {}
    return dataset_ids is None or instance.get("datasetId", DEFAULT_DATASET) in dataset_ids


def _trigger_of(change: InstanceChange) -> str:
    if change.before is None:
        return "attributeCreated"
    return "attributeDeleted" if change.after is None else "attributeUpdated"


def _entity_triggers(subscription: Subscription, change: Change, has_watched: bool) -> bool:
    watches_all = not subscription.watched
    if change.before is None or change.after is None:
        trigger = "entityCreated" if change.before is None else "entityDeleted"
        return trigger in subscription.triggers and (watches_all or has_watched)
    return "attributeUpdated" in subscription.triggers and (
        (_differs(change, "scope") and (watches_all or SCOPE in subscription.watched))
        or (_differs(change, "type") and watches_all)
    )


def _differs(change: Change, member: str) -> bool:
    before, after = change.before, change.after
    return before is not None and after is not None and before.get(member) != after.get(member)


def _with_changes(entity: Entity, changes: list[InstanceChange], show_previous: bool, at: int) -> Entity:
    attributes = dict(entity["attrs"])
    for change in changes:
        before, after = change.before, change.after
        if before is None:
            continue
        shown = _deletion(before, at) if after is None else dict(after)
        if show_previous and VALUE_MEMBER[before["type"]] in shown:
            shown["previous"] = value_of(before)
        instances = attributes.get(change.name, [])
        if after is not None:
            attributes[change.name] = [shown if instance is after else instance for instance in instances]
        elif instances and change.name not in entity["attrs"] and not show_previous:
            shown.pop("datasetId", None)  # several instances went and none is left: one null says it all
            attributes[change.name] = [shown]
        else:
            attributes[change.name] = [*instances, shown]
    return {**entity, "attrs": attributes}


def _deletion(instance: Instance, at: int) -> Instance:
    kind = instance["type"]
    kept: Instance = {
        member: instance[member] for member in ("datasetId", "createdAt", "modifiedAt") if member in instance
    }
    return {"type": kind, VALUE_MEMBER[kind]: null_value(kind), **kept, "deletedAt": at}
