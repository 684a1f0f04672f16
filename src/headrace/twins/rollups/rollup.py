"""One roll-up's members and groups. It does no I/O, and all of it can be rebuilt from the twins."""

import heapq
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Final
from urllib.parse import quote

import msgspec

from headrace.core.reading import BAD, GOOD, STALE, UNCERTAIN, numeric_value, quality_of
from headrace.twins.log.changes import Change, InstanceChange, stored_instance
from headrace.twins.model.entity import NULL, Attributes, Entity, Instance, find_instance, same_json, value_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.names import is_uri
from headrace.twins.model.shapes import unpack
from headrace.twins.model.times import format_instant
from headrace.twins.rollups.config import GROUP, RollupConfig
from headrace.twins.rollups.group import Group, GroupTotals, Number
from headrace.twins.write.signals import QUALITY

GROUPS_PER_MEMBER_MAX: Final = 256

_ROLLUP: Final = CORE.expand("rollup")
_KEPT_IN_IDS: Final = ":@!$&'()*+=;"
_NOT_QUEUED: Final = 1 << 62


class _Member:
    __slots__ = ("groups", "queued_us", "stale_us", "state", "value")

    def __init__(self) -> None:
        self.groups: tuple[Group, ...] = ()
        self.state = STALE
        self.value: Number | None = None
        self.stale_us = 0  # when its value goes stale
        self.queued_us = _NOT_QUEUED  # when it is next looked at, which is no later than that


class Rollup:
    def __init__(self, config: RollupConfig) -> None:
        self.config = config
        self.member_type = CORE.expand(config.type)
        self.twin_type = CORE.expand(config.twin.type)
        self.due: dict[Group, None] = {}  # those whose results are to be written
        self._attribute = CORE.expand(config.attribute)
        self._group_by = CORE.expand(config.group_by) if config.group_by else ""
        self._outputs = {CORE.expand(name): function for name, function in config.write.items()}
        self.names = list({self._attribute, self._group_by, *self._outputs} - {""})  # all that it reads
        self._needs_numbers = set(config.write.values()) != {"count"}
        self._has_extremes = not {"min", "max"}.isdisjoint(config.write.values())
        stale_after_ms = config.stale_after_ms
        self._stale_after_us = None if stale_after_ms is None else stale_after_ms * 1000
        self._members: dict[str, _Member] = {}
        self._groups: dict[str, Group] = {}
        self._expiries: list[tuple[int, str]] = []

    def observe(self, entity_id: str, entity: Entity | None, now_us: int) -> None:
        """Take in a twin as it now is. It need have only the attributes in `names`."""
        is_member = entity is not None and self.member_type in entity["type"]
        twin_ids = self._twin_ids(entity["attrs"]) if entity is not None and is_member else []
        member = self._members.get(entity_id)
        if member is not None:
            self._count(member, -1)
        if entity is None or not twin_ids:
            self._members.pop(entity_id, None)
            if entity is not None and self._has_results(entity):
                self.due[self._group(entity_id)] = None  # its last member may have gone just before a crash
            return
        member = self._members[entity_id] = member or _Member()
        member.groups = tuple(map(self._group, twin_ids))
        instance = find_instance(entity["attrs"].get(self._attribute, []), None)
        item = None if instance is None else stored_instance(self._attribute, instance)
        self._take_value(entity_id, member, item, now_us)
        self._count(member, 1)

    def follow(self, change: Change) -> None:
        """Applies a change, which must be of the roll-up's namespace."""
        if self.member_type not in change.types and self.member_type not in change.types_before:
            return
        reading, is_regrouped = None, change.members_changed
        for item in change.instances:
            if item.is_current:
                if item.name == self._attribute and item.dataset_id is None:
                    reading = item
                if item.name == self._group_by:
                    is_regrouped = True
        member = self._members.get(change.id)
        if is_regrouped or (member is None and reading is not None):
            self.observe(change.id, change.after(self.names), change.at)
            member = self._members.get(change.id)
        elif member is not None and reading is not None:
            self._count(member, -1)
            self._take_value(change.id, member, None if reading.is_deleted else reading, change.at)
            self._count(member, 1)
        if member is not None and reading is not None and member.value is not None:
            for group in member.groups:
                group.is_heard = True

    def next_expiry_us(self) -> int | None:
        return self._expiries[0][0] if self._expiries else None

    def expire_one(self, now_us: int) -> bool:
        """Look at the next member that may have gone stale. False if there is none."""
        if not self._expiries or self._expiries[0][0] > now_us:
            return False
        queued_us, entity_id = heapq.heappop(self._expiries)
        member = self._members.get(entity_id)
        if member is None or member.queued_us != queued_us:
            return True
        member.queued_us = _NOT_QUEUED
        if member.value is None:
            return True
        if member.stale_us > now_us:
            self._queue(entity_id, member)
        else:
            self._count(member, -1)
            member.state, member.value = STALE, None
            self._count(member, 1)
        return True

    def take(self, group: Group) -> bool:
        """Marks the group as written. Returns whether a member has reported since the last time."""
        is_heard, group.is_heard = group.is_heard, False
        self.due.pop(group, None)
        if not group.size:
            self._groups.pop(group.twin_id, None)
        return is_heard

    def merged(self, twin_id: str, parts: Iterable[GroupTotals], is_heard: bool) -> Group:
        """A group whose members were counted elsewhere."""
        group = Group(twin_id, self._has_extremes)
        group.add_totals(parts)
        group.is_heard = is_heard
        return group

    def results(self, group: Group, twin: Entity | None, now_us: int) -> Entity | None:
        """What to add to the group's twin, if anything. Raises `ValueError` for a twin of another type."""
        is_heard = self.take(group)
        if not group.size and twin is None:
            return None
        if twin is not None and (self.twin_type not in twin["type"] or self.member_type in twin["type"]):
            raise ValueError(f"it must be a {self.config.twin.type}, and no {self.config.type}")
        attributes: Attributes = {}
        for name, function in self._outputs.items():
            old = None if twin is None else find_instance(twin["attrs"].get(name, []), None)
            new = self._result(group, function, old)
            if new is not None and (is_heard or old is None or not _says_the_same(old, new)):
                attributes[name] = [new | {"observedAt": format_instant(now_us)}]
        return {"id": group.twin_id, "type": [self.twin_type], "attrs": attributes} if attributes else None

    def _result(self, group: Group, function: str, old: Instance | None) -> Instance | None:
        """With no value, the twin keeps its last one, marked as bad."""
        members, value = group.members, group.result(function)
        quality = GOOD if members[GOOD] == group.size else UNCERTAIN
        if value is None:
            value = value_of(old) if old is not None and old["type"] == "Property" else None
            value, quality = 0 if value is None and function == "sum" else value, BAD
        if value is None:
            return None
        about = {"counted": group.counted, "stale": members[STALE], "bad": members[BAD]}
        notes = {QUALITY: quality, _ROLLUP: self.config.id} | {CORE.expand(k): v for k, v in about.items()}
        attributes = {name: [{"type": "Property", "value": note}] for name, note in notes.items()}
        instance = {"type": "Property", "value": value, "attrs": attributes}
        return (
            instance | {"unitCode": self.config.unit}
            if self.config.unit and function != "count"
            else instance
        )

    def _has_results(self, entity: Entity) -> bool:
        instances = [each for name in self._outputs for each in entity["attrs"].get(name, [])]
        marks = [mark for each in instances for mark in each.get("attrs", {}).get(_ROLLUP, [])]
        return any(value_of(mark) == self.config.id for mark in marks)

    def _count(self, member: _Member, sign: int) -> None:
        for group in member.groups:
            group.count(member.state, member.value, sign)
            self.due[group] = None

    def _take_value(self, entity_id: str, member: _Member, item: InstanceChange | None, now_us: int) -> None:
        member.state, member.value = STALE, None
        if item is None:
            return
        quality, unit = _quality_and_unit(item.with_parts().shape)
        value = numeric_value(unpack(item.value)) if self._needs_numbers else 0
        if quality == STALE:
            return
        if quality == BAD or value is None or (unit and self.config.unit and unit != self.config.unit):
            member.state = BAD
            return
        if self._stale_after_us is not None:
            member.stale_us = min(item.time, item.modified_at) + self._stale_after_us
            if member.stale_us <= now_us:
                return
            if member.stale_us < member.queued_us:
                self._queue(entity_id, member)
        member.state, member.value = quality, value

    def _queue(self, entity_id: str, member: _Member) -> None:
        member.queued_us = member.stale_us
        heapq.heappush(self._expiries, (member.stale_us, entity_id))

    def _group(self, twin_id: str) -> Group:
        group = self._groups.get(twin_id)
        if group is None:
            group = self._groups[twin_id] = Group(twin_id, self._has_extremes)
        return group

    def _twin_ids(self, attributes: Attributes) -> list[str]:
        """The twin ids of the groups that a member is in."""
        if not self._group_by:
            return [self.config.twin.id or ""]
        found: dict[str, None] = {}
        for instance in attributes.get(self._group_by, []):
            value, is_link = value_of(instance), instance["type"].endswith("Relationship")
            for each in value[:GROUPS_PER_MEMBER_MAX] if isinstance(value, list) else [value]:
                if isinstance(each, str | int | float) and each != "":
                    found[self._twin_id(each, is_link)] = None
        return [each for each in found if is_uri(each) and each != NULL][:GROUPS_PER_MEMBER_MAX]

    def _twin_id(self, value: str | int | float, is_link: bool) -> str:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        text = whole if isinstance(whole, str) else msgspec.json.encode(whole).decode()
        twin = self.config.twin
        if twin.id == GROUP or (twin.id is None and is_link):
            return text
        if twin.id is not None:
            return twin.id.replace(GROUP, quote(text, safe=_KEPT_IN_IDS))
        short_type = twin.type.rpartition("/")[2].rpartition("#")[2]
        return f"urn:ngsi-ld:{quote(short_type, safe='')}:{quote(text, safe='')}"


@lru_cache(maxsize=256)
def _quality_and_unit(shape: bytes) -> tuple[str, str | None]:
    members: dict[str, Any] = msgspec.json.decode(shape)
    quality = find_instance(members.get("attrs", {}).get(QUALITY, []), None)
    return quality_of(None if quality is None else value_of(quality)), members.get("unitCode")


def _says_the_same(old: Instance, new: Instance) -> bool:
    return all(same_json(old.get(member), new.get(member)) for member in ("value", "unitCode", "attrs"))
