"""Compiles roles into the rules of one user, with `{user}` and `{client}` filled in."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from headrace.access import patterns
from headrace.access.config import Permission, Role
from headrace.access.entity_grants import EntityGrant
from headrace.access.principal import DEFAULT_EXCHANGE, Kind, Verb

_SCOPE_CHARACTERS: Final = re.compile(r"[\w/+#]+")


class PermissionRule(NamedTuple):
    is_denial: bool
    verbs: tuple[Verb, ...]
    namespaces: tuple[str, ...]
    kind: Kind
    patterns: tuple[str, ...]
    own_patterns: tuple[str, ...]  # those of `patterns` that held a placeholder
    own_names: tuple[str, ...]  # the values that were filled in for the placeholders
    dollar_topics: bool = True

    def patterns_for(self, name: str) -> tuple[str, ...]:
        if self.dollar_topics or self.kind != "topic" or not name.startswith("$"):
            return self.patterns
        return tuple(each for each in self.patterns if each.startswith("$"))


def _verbs(permission: Permission, kind: Kind) -> tuple[Verb, ...]:
    grants = permission.deny or permission.allow
    verbs: list[Verb] = ["read" if grant == "peek" else grant for grant in grants]
    if kind == "queue" and "write" in verbs:
        verbs.append("send")
    covers_taking = "read" in (verbs if permission.deny else grants)
    return (*verbs, "consume") if covers_taking and kind in ("queue", "topic") else tuple(verbs)


def narrowed_rules_of(
    roles: Iterable[Role], values: dict[str, str]
) -> Iterable[tuple[PermissionRule, EntityGrant]]:
    def fill(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(None, (patterns.filled(name, values, False, False) for name in names)))

    for role in roles:
        if not any(patterns.name_covers(each, values["client"]) for each in fill(role.client_ids)):
            continue
        for permission in (each for each in role.permissions if each.is_for_some_entities):
            types, ids = fill(permission.entity_types or (patterns.EVERY,)), fill(permission.entity_ids)
            scopes = tuple(filter(_SCOPE_CHARACTERS.fullmatch, fill(permission.scopes)))
            # If the user's name voided every pattern of a list, the empty list must not come to mean "any".
            if types and bool(ids) == bool(permission.entity_ids) and bool(scopes) == bool(permission.scopes):
                verbs = _verbs(permission, "entityType")
                rule = PermissionRule(False, verbs, fill(permission.namespaces), "entityType", types, (), ())
                yield rule, EntityGrant(types, ids, scopes)


def rules_of(roles: Iterable[Role], values: dict[str, str]) -> Iterable[PermissionRule]:
    def fill(names: Iterable[str], is_topic: bool, is_denial: bool) -> tuple[str, ...]:
        made = (patterns.filled(name, values, is_topic, is_denial) for name in names)
        return tuple(name for name in made if name is not None)

    for role in roles:
        fits = any(
            patterns.name_covers(each, values["client"]) for each in fill(role.client_ids, False, False)
        )
        for permission in role.permissions:
            denies = bool(permission.deny)
            namespaces = fill(permission.namespaces, False, denies)
            # The default exchange must be named outright, since `exchanges: ["*"]` is not meant to open every
            # queue.
            is_on_default = DEFAULT_EXCHANGE in permission.exchanges
            if (fits or denies) and is_on_default and "write" in (permission.deny or permission.allow):
                yield PermissionRule(denies, ("send",), namespaces, "queue", (patterns.EVERY,), (), ())
            for kind, names in permission.by_kind().items():
                if (fits or denies) and (made := fill(names, kind == "topic", denies)):
                    own = list(filter(patterns.has_placeholder, names)) if kind == "topic" else []
                    levels = [each for name in own for each in patterns.personal_parts(name)]
                    yield PermissionRule(
                        denies,
                        _verbs(permission, kind),
                        namespaces,
                        kind,
                        made,
                        fill(own, True, denies),
                        fill(levels, False, False),
                        permission.dollar_topics,
                    )
