"""Which members of an entity are answered: `attrs`, `pick`, `omit` (4.21) and `datasetId` (4.5.5)."""

import re
from collections.abc import Collection
from typing import Any, Final

from headrace.twins.model.entity import DEFAULT_DATASET, Entity
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.names import checked_uri, expand_name

# By IRI, the members to take from a linked entity; empty for a plain name.
Members = dict[str, Any]

LINK_DEPTH_MAX: Final = 8

_TOKENS: Final = re.compile(r"[{},|]|[^{},|]+")
_ENTITY_MEMBERS: Final = {
    member: CORE.expand(member) for member in ("id", "type", "scope", "createdAt", "modifiedAt", "expiresAt")
}


def parse_members(written: str | list[str], context: Context, parameter: str = "pick") -> Members:
    text = written if isinstance(written, str) else ",".join(written)
    malformed = BadRequestData(
        f"{parameter}: {quoted(text)} is not a list of names, such as id,speed,owner{{name}}"
    )
    levels: list[Members] = [{}]
    previous, last_name = ",", ""
    for token in _TOKENS.findall(text):
        is_name = token not in "{},|"
        if is_name != (previous in "{,|") or (token == "{" and previous == "}"):
            raise malformed
        if is_name:
            last_name = expand_name(token.strip(), context, parameter)
            levels[-1].setdefault(last_name, {})
        elif token == "{":
            levels.append(levels[-1][last_name])
        elif token == "}":
            levels.pop()
        if not 0 < len(levels) <= LINK_DEPTH_MAX + 1:
            raise malformed
        previous = token
    if len(levels) > 1 or previous in "{,|":
        raise malformed
    return levels[0]


def parse_dataset_ids(written: Collection[str]) -> frozenset[str]:
    return frozenset(item if item == DEFAULT_DATASET else checked_uri(item, "datasetId") for item in written)


class Projection:
    def __init__(
        self,
        attrs: Collection[str] | None = None,
        pick: Members | None = None,
        omit: Members | None = None,
        dataset_ids: Collection[str] | None = None,
    ) -> None:
        if attrs and (pick or omit):
            raise BadRequestData("attrs cannot be used together with pick or omit")
        if pick and omit and any(not omit.get(name, True) for name in pick):
            raise BadRequestData("pick and omit cannot name the same member")
        self.attrs = attrs or None
        self.pick = pick or None
        self.omit = omit or None
        self.dataset_ids = dataset_ids or None
        self.keeps_all = not (attrs or pick or omit or dataset_ids)

    @property
    def link_depth(self) -> int:
        return max(_depth(self.pick or {}), _depth(self.omit or {}))

    def keeps(self, name: str) -> bool:
        """Whether the attribute with this IRI is answered."""
        return (self.attrs is None or name in self.attrs) and self._picked(name)

    def linked(self, name: str) -> "Projection":
        """For the entities that the relationship `name` leads to."""
        return Projection(None, (self.pick or {}).get(name), (self.omit or {}).get(name), self.dataset_ids)

    def apply(self, entity: Entity) -> Entity:
        if self.keeps_all:
            return entity
        kept = {
            member: value
            for member, value in entity.items()
            if member not in _ENTITY_MEMBERS or self._picked(_ENTITY_MEMBERS[member])
        }
        kept["attrs"] = {}
        for name, instances in entity["attrs"].items():
            if self.dataset_ids is not None:
                instances = [i for i in instances if i.get("datasetId", DEFAULT_DATASET) in self.dataset_ids]
            if instances and self.keeps(name):
                kept["attrs"][name] = instances
        return kept

    def _picked(self, name: str) -> bool:
        if self.pick is not None and name not in self.pick:
            return False
        return self.omit is None or name not in self.omit or bool(self.omit[name])


EVERYTHING: Final = Projection()


def _depth(members: Members) -> int:
    return max((1 + _depth(linked) for linked in members.values() if linked), default=0)
