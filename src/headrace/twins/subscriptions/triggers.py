"""Whether a change triggers a subscription, and what its notification shows of the change (5.8.6)."""

from typing import Final

from mypy_extensions import mypyc_attr

from headrace.twins.log.changes import CREATED, DELETED, Change, InstanceChange
from headrace.twins.model.entity import (
    DEFAULT_DATASET,
    SCOPE,
    VALUE_MEMBER,
    Entity,
    Instance,
    null_value,
    value_of,
)
from headrace.twins.subscriptions.subscription import Subscription

# The scope of a deleted entity. It decides who may be notified, and is not sent.
LAST_SCOPE: Final = "lastScope"


@mypyc_attr(acyclic=True)
class Difference:
    """An instance whose content changed, and the one that it replaced."""

    def __init__(self, item: InstanceChange) -> None:
        self.name = item.name
        self.before = item.previous
        self.after = item


def changed_names(change: Change, differences: list[Difference]) -> list[str]:
    names = [difference.name for difference in differences]
    return [*names, SCOPE] if _differs(change, "scope") else names


def shown_changes(
    subscription: Subscription, change: Change, differences: list[Difference]
) -> list[Difference] | None:
    """The differences that the notification must show, or None if the subscription is not triggered."""
    watched, triggers = subscription.watched, subscription.triggers
    dataset_ids = subscription.projection.dataset_ids
    has_watched = is_triggered = False
    deleted: list[Difference] = []
    for each in differences:
        if watched and each.name not in watched:
            continue
        if dataset_ids is None or (each.after.dataset_id or DEFAULT_DATASET) in dataset_ids:
            has_watched = True
            if _trigger_of(each) in triggers:
                is_triggered = True
                if each.after.is_deleted:
                    deleted.append(each)
    if not (is_triggered or _entity_triggers(subscription, change, has_watched)):
        return None
    if not subscription.show_changes:
        return deleted
    if change.effect == DELETED:
        return differences
    return [each for each in differences if not each.after.is_deleted] + deleted


def with_changes(entity: Entity, change: Change, shown: list[Difference], show_previous: bool) -> Entity:
    if change.effect == DELETED:
        entity = {**entity, "deletedAt": change.at, "attrs": {}}
        if "scope" in entity:
            entity[LAST_SCOPE] = entity.pop("scope")
    attributes = dict(entity["attrs"])
    for difference in shown:
        if difference.before is None:
            continue
        name, before, after = difference.name, difference.before.instance(), difference.after
        instance = _deletion(before, change.at) if after.is_deleted else dict(after.instance())
        if show_previous and VALUE_MEMBER[before["type"]] in instance:
            instance["previous"] = value_of(before)
        instances = attributes.get(name, [])
        if not after.is_deleted:
            if instances:
                dataset_id = after.dataset_id
                attributes[name] = [instance if i.get("datasetId") == dataset_id else i for i in instances]
        elif instances and name not in entity["attrs"] and not show_previous:
            instance.pop("datasetId", None)  # all instances were deleted, so one null stands for them
            attributes[name] = [instance]
        else:
            attributes[name] = [*instances, instance]
    return {**entity, "attrs": attributes}


def _trigger_of(difference: Difference) -> str:
    if difference.before is None:
        return "attributeCreated"
    return "attributeDeleted" if difference.after.is_deleted else "attributeUpdated"


def _entity_triggers(subscription: Subscription, change: Change, has_watched: bool) -> bool:
    watches_all = not subscription.watched
    if change.effect in (CREATED, DELETED):
        trigger = "entityCreated" if change.effect == CREATED else "entityDeleted"
        return trigger in subscription.triggers and (watches_all or has_watched)
    return "attributeUpdated" in subscription.triggers and (
        (_differs(change, "scope") and (watches_all or SCOPE in subscription.watched))
        or (_differs(change, "type") and watches_all)
    )


def _differs(change: Change, member: str) -> bool:
    before, after = change.members_before, change.members
    return before is not None and after is not None and before.get(member) != after.get(member)


def _deletion(instance: Instance, at: int) -> Instance:
    kind = instance["type"]
    kept: Instance = {
        member: instance[member] for member in ("datasetId", "createdAt", "modifiedAt") if member in instance
    }
    return {"type": kind, VALUE_MEMBER[kind]: null_value(kind), **kept, "deletedAt": at}
