"""The permissions that a set of roles gives one user. Whatever no permission allows is refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from headrace.access import patterns
from headrace.access.config import ADMIN, Role
from headrace.access.entity_grants import EntityGrant
from headrace.access.principal import SERVER_NAMED, Kind, Verb
from headrace.access.readable import ReadableFilter
from headrace.access.rules import PermissionRule, narrowed_rules_of, rules_of
from headrace.access.sender import WriteScope
from headrace.core.settings import DEFAULT_NAMESPACE

_REMEMBERED_SHARED: Final = 16_384
_REMEMBERED_PERSONAL: Final = 64
_REMEMBERED_NAME_CHARS_MAX: Final = 256


_OPERATE: Final[tuple[Verb, str]] = ("write", "routes")
_COMMANDS: Final[dict[str, tuple[Verb, str]]] = {
    "describe": ("read", "routes"),
    "get-stats": ("read", "routes"),
    "ping": ("read", "routes"),
    "status": ("read", "routes"),
    "get-configuration": ("read", "config"),
    "reload-config": ("configure", "config"),
}


@dataclass(frozen=True)
class ProtectedNames:
    """Topics and streams that give access to something else, and so need the permission for that too."""

    command_filters: tuple[str, ...] = ()
    change_streams: tuple[str, ...] = ()


class AccessPolicy:
    def __init__(
        self, roles: Sequence[Role], guards: ProtectedNames, user: str = "", client: str = ""
    ) -> None:
        self.rules = tuple(rules_of(roles, {"user": user, "client": client}))
        # The grants on some entities, each with the rule that would allow all entities of its types.
        self._narrowed = tuple(narrowed_rules_of(roles, {"user": user, "client": client}))
        self._grants: dict[tuple[Verb, str], tuple[EntityGrant, ...]] = {}
        self.guards = guards
        self.unrestricted = any(role.name == ADMIN for role in roles) and not any(
            rule.is_denial for rule in self.rules
        )
        self.manages = any(rule.kind == "management" and not rule.is_denial for rule in self.rules)
        self._answers: dict[tuple[str, str, str, str], bool] = {}
        self._answers_max = _REMEMBERED_PERSONAL if is_personal(roles) else _REMEMBERED_SHARED

    def includes(self, other: "AccessPolicy") -> bool:
        """Whether it allows all that `other` does. It returns False where that cannot be proved."""
        if self.unrestricted or other.unrestricted:
            return self.unrestricted
        if self.guards != other.guards:
            return False
        if not all(each in self._narrowed or _is_covered(each[0], self.rules) for each in other._narrowed):
            return False
        return self.rules == other.rules or (
            all(_is_covered(each, self.rules) for each in other.rules if not each.is_denial)
            and all(_is_covered(each, other.rules) for each in self.rules if each.is_denial)
        )

    def scope(self, namespace: str) -> WriteScope | None:
        if self.unrestricted:
            return None
        rules = [
            rule
            for rule in self.rules
            if "write" in rule.verbs
            and any(patterns.name_covers(each, namespace) for each in rule.namespaces)
        ]

        def names(kind: Kind, is_denial: bool) -> tuple[str, ...]:
            chosen = (rule for rule in rules if (rule.kind, rule.is_denial) == (kind, is_denial))
            return tuple(each for rule in chosen for each in rule.patterns)

        allowing = [rule for rule in rules if rule.kind == "topic" and not rule.is_denial]
        own = tuple(each for rule in allowing for each in rule.own_patterns)
        return WriteScope(
            own_names=tuple(dict.fromkeys(each for rule in allowing for each in rule.own_names)),
            own_filters=own,
            other_filters=tuple(each for each in names("topic", False) if each not in own),
            denied_filters=names("topic", True),
            devices=names("device", False),
            denied_devices=names("device", True),
        )

    def may_enter(self, namespace: str) -> bool:
        allowing = (
            rule for rule in (*self.rules, *(each[0] for each in self._narrowed)) if not rule.is_denial
        )
        return any(patterns.name_covers(each, namespace) for rule in allowing for each in rule.namespaces)

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        question = (verb, namespace, kind, name)
        answer = self._answers.get(question)
        if answer is None:
            is_permitted = self._permits(*question) or self._may_replay(namespace, kind, name)
            answer = is_permitted and self._passes_guards(*question)
            if len(self._answers) >= self._answers_max:
                self._answers.clear()
            if len(name) + len(namespace) <= _REMEMBERED_NAME_CHARS_MAX:
                self._answers[question] = answer
        return answer

    def readable(self, verb: Verb, namespace: str, topic_filter: str) -> ReadableFilter:
        allowed: set[str] = set()
        denied: set[str] = set()
        for rule in self._rules_for(verb, namespace, "topic"):
            parts = (patterns.shared_filter(each, topic_filter) for each in rule.patterns_for(topic_filter))
            (denied if rule.is_denial else allowed).update(filter(None, parts))
        left = [each for each in allowed if not any(patterns.filter_covers(other, each) for other in denied)]
        return ReadableFilter(tuple(sorted(left)), tuple(sorted(denied)))

    def may_have_private_queues(self, namespace: str) -> bool:
        """Private queues need no permission, so only a denial of `amq.gen-*` forbids them."""
        rules = self._rules_for("configure", namespace, "queue")
        return not any(rule.is_denial and SERVER_NAMED + patterns.EVERY in rule.patterns for rule in rules)

    def _rules_for(self, verb: Verb, namespace: str, kind: Kind) -> list[PermissionRule]:
        return [
            rule
            for rule in self.rules
            if rule.kind == kind
            and verb in rule.verbs
            and any(patterns.name_covers(each, namespace) for each in rule.namespaces)
        ]

    def entity_grants(self, verb: Verb, namespace: str) -> tuple[EntityGrant, ...]:
        if not self._narrowed:
            return ()
        grants = self._grants.get((verb, namespace))
        if grants is None:

            def applies(rule: PermissionRule) -> bool:
                is_here = any(patterns.name_covers(each, namespace) for each in rule.namespaces)
                return is_here and rule.kind == "entityType" and verb in rule.verbs

            denied = tuple(
                each for rule in self.rules if rule.is_denial and applies(rule) for each in rule.patterns
            )
            grants = tuple(
                replace(grant, denied_types=denied) for rule, grant in self._narrowed if applies(rule)
            )
            if len(self._grants) >= _REMEMBERED_PERSONAL:
                self._grants.clear()
            self._grants[verb, namespace] = grants
        return grants

    def _permits(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        is_topic = kind == "topic"
        allowed = False
        for rule in self.rules:
            if rule.kind != kind or verb not in rule.verbs:
                continue
            if rule.is_denial:
                here = patterns.name_touches
                matches = patterns.filter_touches if is_topic else here
            else:
                here = patterns.name_covers
                matches = patterns.filter_covers if is_topic else here
            if any(here(each, namespace) for each in rule.namespaces) and any(
                matches(each, name) for each in rule.patterns_for(name)
            ):
                if rule.is_denial:
                    return False
                allowed = True
        return allowed

    def _may_replay(self, namespace: str, kind: Kind, name: str) -> bool:
        """`headrace replay` keeps its record of a device's runs under `$replay/<device>/<instance>/`."""
        if kind != "topic" or not name.startswith("$replay/") or len(levels := name.split("/", 3)) < 4:
            return False
        return self._permits("write", namespace, kind, f"ecv1/{levels[1]}/replay/{levels[2]}/data/#")

    def _passes_guards(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        if kind == "queue" and verb == "read" and name in self.guards.change_streams:
            return self._permits("read", namespace, "entityType", patterns.EVERY)
        if (verb, kind) == ("write", "topic") and name.startswith("$SYS/broker/"):  # the server's own figures
            return name.startswith("$SYS/broker/connection/")
        if (verb, namespace, kind) != ("write", DEFAULT_NAMESPACE, "topic") or not any(
            patterns.filter_touches(each, name) for each in self.guards.command_filters
        ):
            return True
        command = name.rpartition("/")[2]
        needs = (
            {*_COMMANDS.values(), _OPERATE}
            if "+" in name or "#" in name
            else {_COMMANDS.get(command, _OPERATE)}
        )
        return all(self._permits(need, patterns.EVERY, "management", area) for need, area in needs)


def _is_covered(rule: PermissionRule, rules: Sequence[PermissionRule]) -> bool:
    """Whether `rules` allow all that `rule` allows, or deny all that it denies."""
    covers = patterns.filter_covers if rule.kind == "topic" else patterns.name_covers
    alike = [each for each in rules if (each.is_denial, each.kind) == (rule.is_denial, rule.kind)]
    return rule in alike or all(
        any(
            verb in other.verbs
            and any(patterns.name_covers(each, namespace) for each in other.namespaces)
            and any(covers(each, pattern) for each in other.patterns_for(pattern))
            and (other.dollar_topics or not rule.dollar_topics or pattern[0] not in "+#")
            for other in alike
        )
        for verb in rule.verbs
        for namespace in rule.namespaces
        for pattern in rule.patterns
    )


def is_personal(roles: Iterable[Role]) -> bool:
    """Whether the policy depends on who asks."""
    for role in roles:
        names = [
            n
            for each in role.permissions
            for group in (
                each.namespaces,
                each.entity_types,
                each.entity_ids,
                each.scopes,
                *each.by_kind().values(),
            )
            for n in group
        ]
        if role.client_ids != (patterns.EVERY,) or any(map(patterns.has_placeholder, names)):
            return True
    return False
