"""Each way of changing an entity (5.6), as a function from the old entity to the new one."""

from collections.abc import Callable, Iterable
from typing import Any

from headrace.twins.calls import UpdateResult, Write
from headrace.twins.model.attribute_values import DEEP_NULLS, checked_member, completed
from headrace.twins.model.entity import (
    INSTANCES_MAX,
    NULL,
    SCOPE,
    VALUE_MEMBER,
    Attributes,
    Entity,
    Instance,
    find_instance,
    is_null,
)
from headrace.twins.model.errors import BadRequestData, ResourceNotFound
from headrace.twins.model.expansion import BareObject, expand_instance, names_sub_attributes
from headrace.twins.model.jsonld.context import Context


def created(fragment: Entity, at: int) -> Entity:
    entity = {"id": fragment["id"], "type": fragment["type"], "createdAt": at, "attrs": {}}
    return appended(entity, fragment, at)[0]


def adopted(entity: Entity, at: int) -> Entity:
    """An entity from a context source, with the timestamps that it may lack."""
    stamps = {"createdAt": at, "modifiedAt": at}
    attributes = {name: [stamps | item for item in instances] for name, instances in entity["attrs"].items()}
    return stamps | entity | {"attrs": attributes}


def replaced(entity: Entity, fragment: Entity, at: int) -> Entity:
    """Clause 5.6.18."""
    return created({"id": entity["id"], **fragment}, at) | {"createdAt": entity["createdAt"]}


def appended(
    entity: Entity, fragment: Entity, at: int, overwrite: bool = True
) -> tuple[Entity, UpdateResult]:
    """Clause 5.6.3. An instance that is `NULL` is deleted."""
    result = UpdateResult()
    after = _with_members(entity, fragment, at, overwrite)
    attributes = after["attrs"]
    for name, instances in fragment["attrs"].items():
        written = False
        for instance in instances:
            dataset_id = instance.get("datasetId")
            old = find_instance(attributes[name], dataset_id) if name in attributes else None
            if old is not None and not overwrite:
                result.refuse(name, f"{_described(dataset_id)} exists, and noOverwrite is set")
                continue
            written = True
            _put(
                attributes,
                name,
                old,
                None if is_null(instance) else _stamped(_without_nulls(instance), old, at),
            )
        if written:
            result.updated.append(name)
    untouched = (
        result.partial and not result.updated and after | {"modifiedAt": entity["modifiedAt"]} == entity
    )
    return entity if untouched else after, result


def upserted(entity: Entity | None, fragment: Entity, at: int) -> Entity:
    return created(fragment, at) if entity is None else appended(entity, fragment, at)[0]


def updated(entity: Entity, fragment: Entity, at: int) -> tuple[Entity, UpdateResult]:
    """Clause 5.6.2, which differs from appending in that it gives no entity its first scope."""
    if "scope" not in fragment or "scope" in entity:
        return appended(entity, fragment, at)
    after, result = appended(entity, {key: value for key, value in fragment.items() if key != "scope"}, at)
    if fragment["scope"] != NULL:
        result.refuse(SCOPE, "the entity has no scope to update; append one instead")
    return after, result


def patched(entity: Entity, name: str, patch: Instance, at: int, context: Context) -> Entity:
    """Clause 5.6.4: only the members that were sent change."""
    where = context.compact(name)
    old = _existing(entity, name, patch.get("datasetId"), where)
    if is_null(patch):
        return _with_instance(entity, name, old, None, at)
    if patch.get("type", old["type"]) != old["type"]:
        raise BadRequestData(f"{where} is a {old['type']}, and an update cannot make it a {patch['type']}")
    instance = old | patch
    if "attrs" in old and "attrs" in patch:
        instance["attrs"] = dict(old["attrs"])
        for sub_name, subs in patch["attrs"].items():
            for sub in subs:
                old_sub = find_instance(instance["attrs"].get(sub_name, []), sub.get("datasetId"))
                _put(instance["attrs"], sub_name, old_sub, sub)
    instance = completed(_without_nulls(instance), name, where)
    return _with_instance(entity, name, old, _stamped(instance, old, at), at)


def instance_replaced(entity: Entity, name: str, instance: Instance, at: int, context: Context) -> Entity:
    """Clause 5.6.19."""
    old = _existing(entity, name, instance.get("datasetId"), context.compact(name))
    return _with_instance(entity, name, old, _stamped(instance, old, at), at)


def attribute_deleted(entity: Entity, write: Write, at: int, context: Context) -> Entity:
    """Clause 5.6.5."""
    name = write.attribute
    if (name == SCOPE and "scope" in entity) or (write.delete_all and name in entity["attrs"]):
        return without_attributes(entity, [name], at)
    return _with_instance(
        entity, name, _existing(entity, name, write.dataset_id, context.compact(name)), None, at
    )


def without_attributes(entity: Entity, names: Iterable[str], at: int) -> Entity:
    after: Entity = entity | {"attrs": dict(entity["attrs"]), "modifiedAt": at}
    for name in names:
        after["attrs"].pop(name, None)
        if name == SCOPE:
            after.pop("scope", None)
    return after


def merged(entity: Entity, write: Write, at: int, context: Context) -> Entity:
    """Clause 5.6.17."""
    after = _with_members(entity, write.fragment, at, True)
    merge = _Merge(write, context)
    merge.into(after["attrs"], write.fragment["attrs"], "", lambda new, old: _stamped(new, old, at))
    return after


class _Merge:
    def __init__(self, write: Write, context: Context) -> None:
        self._write = write
        self._context = context

    def into(
        self,
        attributes: Attributes,
        patches: Attributes,
        parent: str,
        finish: Callable[[Instance, Instance | None], Instance],
    ) -> None:
        for name, instances in patches.items():
            where = parent + self._context.compact(name)
            for patch in instances:
                old = find_instance(attributes.get(name, []), patch.get("datasetId"))
                new = None if is_null(patch) else finish(self._instance(name, old or {}, patch, where), old)
                lost_every_language = new is not None and new.get("languageMap") == {}
                _put(attributes, name, old, None if lost_every_language else new)

    def _instance(self, name: str, old: Instance, patch: Instance, where: str) -> Instance:
        if old and isinstance(patch, BareObject) and names_sub_attributes(patch["value"], old):
            patch = expand_instance(where, patch["value"], self._context, DEEP_NULLS)
        if old and "type" not in patch and "value" in patch:
            patch = self._typed_like(old["type"], patch, where)
        if old and patch.get("type", old["type"]) != old["type"]:
            if self._write.simplified:
                raise BadRequestData(f"{where} is a {old['type']}, and cannot become a {patch['type']}")
            old = {}
        instance = dict(old)
        if self._write.observed_at is not None and "observedAt" in old:
            instance["observedAt"] = self._write.observed_at
        for member, value in patch.items():
            if member == "attrs":
                instance["attrs"] = dict(old.get("attrs", {}))
                self.into(instance["attrs"], value, where + ".", lambda new, _: new)
            else:
                instance[member] = _merged_json(old.get(member), value)
        return completed(_without_nulls(instance), name, where)

    def _typed_like(self, kind: str, patch: Instance, where: str) -> Instance:
        """A bare value keeps the type of the attribute that it is merged into."""
        member, value = VALUE_MEMBER[kind], patch["value"]
        if member == "value":
            return patch
        if kind == "LanguageProperty" and self._write.lang and not isinstance(value, dict):
            value = {self._write.lang: value}
        rest = {key: item for key, item in patch.items() if key != "value"}
        return {**rest, member: checked_member(member, value, self._context, DEEP_NULLS, where)}


def _merged_json(old: Any, patch: Any) -> Any:
    """RFC 7396, with `NULL` for its null. Expansion has bounded the depth of `patch`."""
    if not isinstance(patch, dict):
        return patch
    value = dict(old) if isinstance(old, dict) else {}
    for key, item in patch.items():
        if item == NULL:
            value.pop(key, None)
        else:
            value[key] = _merged_json(value.get(key), item)
    return value


def _with_members(entity: Entity, fragment: Entity, at: int, overwrite: bool) -> Entity:
    """A copy with the fragment's types, scope and expiry, whose attributes may be changed."""
    after = entity.copy()
    after["attrs"] = entity["attrs"].copy()
    after["modifiedAt"] = at
    if "type" in fragment and fragment["type"] != entity["type"]:
        after["type"] = list(dict.fromkeys(entity["type"] + fragment["type"]))
    for member in ("scope", "expiresAt"):
        value = fragment.get(member)
        if value is None:
            continue
        if overwrite or member not in entity:
            after[member] = value
            if value == NULL:
                del after[member]
        elif member == "scope" and value != NULL:
            after["scope"] = list(dict.fromkeys(entity["scope"] + value))
    return after


def _with_instance(entity: Entity, name: str, old: Instance, new: Instance | None, at: int) -> Entity:
    after: Entity = entity | {"attrs": entity["attrs"].copy(), "modifiedAt": at}
    _put(after["attrs"], name, old, new)
    return after


def _put(attributes: Attributes, name: str, old: Instance | None, new: Instance | None) -> None:
    if old is None:
        if new is not None:
            attributes[name] = [*attributes.get(name, ()), new]
            if len(attributes[name]) > INSTANCES_MAX:
                raise BadRequestData(f"{name}: an attribute has at most {INSTANCES_MAX} instances")
    elif new is not None:
        attributes[name] = [new if instance is old else instance for instance in attributes[name]]
    elif len(attributes[name]) > 1:
        attributes[name] = [instance for instance in attributes[name] if instance is not old]
    else:
        del attributes[name]


def _stamped(instance: Instance, old: Instance | None, at: int) -> Instance:
    return {**instance, "createdAt": at if old is None else old["createdAt"], "modifiedAt": at}


def _without_nulls(instance: Instance) -> Instance:
    if "attrs" not in instance and NULL not in instance.values():
        return instance
    kept = {member: value for member, value in instance.items() if value != NULL and member != "attrs"}
    for name, subs in instance.get("attrs", {}).items():
        if kept_subs := [_without_nulls(sub) for sub in subs if not is_null(sub)]:
            kept.setdefault("attrs", {})[name] = kept_subs
    return kept


def _existing(entity: Entity, name: str, dataset_id: str | None, where: str) -> Instance:
    if name not in entity["attrs"]:
        raise ResourceNotFound(f"{entity['id']} has no attribute {where}")
    instance = find_instance(entity["attrs"][name], dataset_id)
    if instance is None:
        raise ResourceNotFound(f"{where} of {entity['id']} lacks {_described(dataset_id)}")
    return instance


def _described(dataset_id: str | None) -> str:
    return "the default instance" if dataset_id is None else f"the instance with datasetId {dataset_id}"
