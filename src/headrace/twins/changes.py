"""What one write did to one entity, as history, subscriptions and the registry hear of it."""

from collections.abc import Callable
from typing import Final

from headrace.twins.model import Entity, Instance, find_instance, same_content

_NO_INSTANCES: Final[list[Instance]] = []


class InstanceChange:
    """One attribute instance that was created (`before` is None), written again, or deleted."""

    def __init__(self, name: str, before: Instance | None, after: Instance | None) -> None:
        self.name = name
        self.before = before
        self.after = after

    @property
    def differs(self) -> bool:
        """False where the same content was written again, which notifies nobody (5.8.6)."""
        return self.before is None or self.after is None or not same_content(self.before, self.after)


class Change:
    def __init__(
        self, namespace: str, operation: str, at: int, before: Entity | None, after: Entity | None
    ) -> None:
        """`operation` is a name from clause 4.20, such as `appendAttrs`, or else `expire` or `reading`."""
        entity = before if after is None else after
        assert entity is not None
        self.namespace = namespace
        self.operation = operation
        self.at = at
        self.before = before  # None for a creation
        self.after = after  # None for a deletion
        self.entity: Entity = entity
        self.instances = _instance_changes(before, after)


# Runs inside the write, so that what it stores lands in the same commit. It must not raise.
Listener = Callable[[Change], None]


def _instance_changes(before: Entity | None, after: Entity | None) -> list[InstanceChange]:
    """Whatever a write left alone is the very same object afterwards."""
    old_attributes = {} if before is None else before["attrs"]
    new_attributes = {} if after is None else after["attrs"]
    changes: list[InstanceChange] = []
    for name, instances in new_attributes.items():
        old_instances = old_attributes.get(name, _NO_INSTANCES)
        if instances is not old_instances:
            for instance in instances:
                old = find_instance(old_instances, instance.get("datasetId"))
                if old is not instance:
                    changes.append(InstanceChange(name, old, instance))
    for name, old_instances in old_attributes.items():
        instances = new_attributes.get(name, _NO_INSTANCES)
        if instances is not old_instances:
            for instance in old_instances:
                if find_instance(instances, instance.get("datasetId")) is None:
                    changes.append(InstanceChange(name, instance, None))
    return changes
