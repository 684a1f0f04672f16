"""What a set of roles comes to for one user. Nothing is allowed that no permission allows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from headrace.access import patterns
from headrace.access.config import ADMIN, Role
from headrace.access.principal import Kind, Verb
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
class Guards:
    """Names on the broker that are doors to something else, and so need its permission too."""

    command_filters: tuple[str, ...] = ()
    change_streams: tuple[str, ...] = ()


class Rule(NamedTuple):
    is_denial: bool
    verbs: tuple[Verb, ...]
    namespaces: tuple[str, ...]
    kind: Kind
    patterns: tuple[str, ...]


class Policy:
    def __init__(self, roles: Sequence[Role], guards: Guards, user: str = "", client: str = "") -> None:
        self.rules = tuple(_rules(roles, {"user": user, "client": client}))
        self.guards = guards
        self.unrestricted = any(role.name == ADMIN for role in roles) and not any(
            rule.is_denial for rule in self.rules
        )
        self.manages = any(rule.kind == "management" and not rule.is_denial for rule in self.rules)
        self._answers: dict[tuple[str, str, str, str], bool] = {}
        self._answers_max = _REMEMBERED_PERSONAL if is_personal(roles) else _REMEMBERED_SHARED

    def is_like(self, other: "Policy") -> bool:
        same_guards = self.unrestricted or self.guards == other.guards
        return same_guards and (self.rules, self.unrestricted) == (other.rules, other.unrestricted)

    def may_enter(self, namespace: str) -> bool:
        allowing = (rule for rule in self.rules if not rule.is_denial)
        return any(patterns.name_covers(each, namespace) for rule in allowing for each in rule.namespaces)

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        question = (verb, namespace, kind, name)
        answer = self._answers.get(question)
        if answer is None:
            answer = self._permits(*question) and self._passes_guards(*question)
            if len(self._answers) >= self._answers_max:
                self._answers.clear()
            if len(name) + len(namespace) <= _REMEMBERED_NAME_CHARS_MAX:
                self._answers[question] = answer
        return answer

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
                matches(each, name) for each in rule.patterns
            ):
                if rule.is_denial:
                    return False
                allowed = True
        return allowed

    def _passes_guards(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        if kind == "queue" and verb == "read" and name in self.guards.change_streams:
            return self._permits("read", namespace, "entityType", patterns.EVERY)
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


def is_personal(roles: Iterable[Role]) -> bool:
    """Whether the policy depends on who asks."""
    for role in roles:
        names = [
            n
            for each in role.permissions
            for group in (each.namespaces, *each.by_kind().values())
            for n in group
        ]
        if role.client_ids != (patterns.EVERY,) or any(map(patterns.has_placeholder, names)):
            return True
    return False


def _rules(roles: Iterable[Role], values: dict[str, str]) -> Iterable[Rule]:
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
            for kind, names in permission.by_kind().items():
                if (fits or denies) and (made := fill(names, kind == "topic", denies)):
                    yield Rule(denies, permission.deny or permission.allow, namespaces, kind, made)
