"""Who asks a shard, and under which @context.

A request brings its user's roles along, so a shard applies the very rights with which it was admitted.
"""

import secrets
from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Final

import msgspec

from headrace.access.config import Role
from headrace.access.entity_grants import EntityGrant
from headrace.access.policy import AccessPolicy, ProtectedNames
from headrace.access.principal import Kind, Principal, Verb
from headrace.access.service import Access, Ticket
from headrace.twins.calls import Call
from headrace.twins.model.jsonld.context import CORE, LENIENT_CORE, Context

_TERMS_KEPT_MAX: Final = 500_000
_CORES: Final = {"strict": CORE, "lenient": LENIENT_CORE}


class CallerEncoder:
    """The coordinator's side."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._token = secrets.token_hex(8)  # a context's serial number holds only within its process

    def caller(self, call: Call, contexts: Iterable[Context]) -> list[Any]:
        ticket = call.principal.ticket()
        roles = None
        if not call.principal.unrestricted:
            roles = msgspec.json.encode(self._access.roles_in_force(Ticket(*ticket)))
        return [call.tenant, call.namespace, ticket, roles, [*map(self._key, (call.context, *contexts))]]

    def definitions(self, call: Call, contexts: Iterable[Context]) -> dict[str, bytes]:
        """For a shard that lacks one of these @contexts."""
        return {
            self._key(each): msgspec.json.encode(
                [each.url, each.terms, each.prefixes, each.strict, each.scoped]
            )
            for each in (call.context, *contexts)
            if each not in _CORES.values()
        }

    def _key(self, context: Context) -> str:
        named = (name for name, core in _CORES.items() if context is core)
        return next(named, None) or f"{self._token} {context.serial}"


class CallerDecoder:
    """The shards' side. Those of one process share it."""

    def __init__(self) -> None:
        self._contexts: OrderedDict[str, Context] = OrderedDict()  # the longest unused first
        self._terms = 0

    def decode(self, caller: list[Any], definitions: dict[str, bytes]) -> tuple[Call, list[Context]] | None:
        """With the further @contexts that it names. None if it needs their definitions."""
        tenant, namespace, ticket, roles, keys = caller
        contexts = []
        for key in keys:
            if (context := _CORES.get(key) or self._context(key, definitions.get(key))) is None:
                return None
            contexts.append(context)
        call = Call(tenant, contexts[0], _principal(Ticket(*ticket), roles), local=True)
        call.namespace = namespace
        return call, contexts[1:]

    def _context(self, key: str, definition: bytes | None) -> Context | None:
        if key in self._contexts:
            self._contexts.move_to_end(key)
        elif definition is not None:
            while self._terms > _TERMS_KEPT_MAX:
                self._terms -= len(self._contexts.popitem(last=False)[1].terms)
            url, terms, prefixes, strict, scoped = msgspec.json.decode(definition)
            self._contexts[key] = Context(url, terms, prefixes, strict, frozenset(scoped))
            self._terms += len(terms)
        return self._contexts.get(key)


class _Admitted(Principal):
    def __init__(self, ticket: Ticket, roles: bytes | None) -> None:
        """Without `roles`, it may do anything."""
        self.name = ticket.name
        self.unrestricted = roles is None
        self._ticket = ticket
        defined = msgspec.json.decode(roles or b"[]", type=list[Role])
        self._policy = AccessPolicy(defined, ProtectedNames(), ticket.name, ticket.client)

    def may_enter(self, namespace: str) -> bool:
        return self.unrestricted or self._policy.may_enter(namespace)

    def may(self, verb: Verb, namespace: str, kind: Kind, name: str) -> bool:
        return self.unrestricted or self._policy.may(verb, namespace, kind, name)

    def entity_grants(self, verb: Verb, namespace: str) -> tuple[EntityGrant, ...]:
        return self._policy.entity_grants(verb, namespace)

    def ticket(self) -> list[str]:
        return list(self._ticket)


_principal: Final = lru_cache(maxsize=256)(_Admitted)
