"""The registrations of every tenant (5.9, 5.10)."""

import heapq
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final

from headrace.access.principal import OPEN, Principal
from headrace.core.clock import Clock, Timer
from headrace.core.turns import Turns
from headrace.twins.calls import Call, LocalEntities
from headrace.twins.documents import Document, Documents
from headrace.twins.model.entity import as_list
from headrace.twins.model.errors import AlreadyExists, BadRequestData, Conflict, ResourceNotFound
from headrace.twins.model.iot_agents import completed_registration
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.members import patched, without_password
from headrace.twins.model.times import format_instant
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.registry import spelling
from headrace.twins.registry.demand import Demand, any_of
from headrace.twins.registry.identity import BrokerIdentity
from headrace.twins.registry.index import RegistrationIndex
from headrace.twins.registry.registration import PROXIED, Offer, Registration, StoredRegistration

_DOCUMENT_KIND: Final = "registration"
_EXPIRY_CHECK_MS_MAX: Final = 10_000  # Unix time can jump, and a timer does not follow it

# Given the registration before and after, within the same commit. One of them may be None.
Listener = Callable[[Registration | None, Registration | None], None]


class Registry:
    def __init__(
        self,
        documents: Documents,
        entities: LocalEntities,
        now: Callable[[], int],
        identity: BrokerIdentity,
        clock: Clock,
    ) -> None:
        self.identity = identity
        self.listeners: list[Listener] = []
        self._documents = documents
        self._entities = entities
        self._now = now
        self._clock = clock
        self._registrations: dict[str, dict[str, Registration]] = {}
        self._sources: dict[str, RegistrationIndex] = {}  # all but those that stand for this broker
        self._expiries: list[tuple[int, str, str]] = []
        self._timer: Timer | None = None
        for namespace, _, fields in documents.all(_DOCUMENT_KIND):
            self._install(Registration(namespace, StoredRegistration(**fields)))

    def in_namespace(self, namespace: str) -> list[Registration]:
        return list(self._registrations.get(namespace, {}).values())

    def find(self, namespace: str, registration_id: str) -> Registration | None:
        return self._registrations.get(namespace, {}).get(registration_id)

    def get(self, call: Call, registration_id: str) -> Registration:
        """A registration may hold secrets, so even reading one takes the right to change it."""
        registration = self.find(call.namespace, registration_id)
        if registration is None:
            raise ResourceNotFound(f"there is no registration {registration_id}")
        call.require("configure", _types(registration))
        return registration

    def is_own(self, registration: Registration) -> bool:
        return registration.alias == self.identity.alias(registration.namespace)

    def has_sources(self, namespace: str) -> bool:
        return namespace in self._sources

    def offers(self, namespace: str, demand: Demand) -> Iterator[Offer]:
        """What other sources have for the demand."""
        index = self._sources.get(namespace)
        for registration in index.candidates(demand.selectors) if index else ():
            yield from demand.offers(registration)

    async def is_held_as_other_type(self, call: Call, entity_id: str, types: set[str]) -> bool:
        """Whether the entity exists here with none of `types`, so that a source of those
        types may not add to it.

        Rights go by type, so this applies only where there are users.
        """
        if "*" in types or call.principal.ticket()[0] == OPEN:
            return False
        here = await self._entities.fetch(call.namespace, entity_id)
        return here is not None and types.isdisjoint(here["type"])

    async def discover(self, call: Call, demand: Demand) -> list[Registration]:
        found, turns = [], Turns()
        for registration in self.in_namespace(call.namespace):
            await turns.give_way()
            if demand.offers(registration) and call.may("configure", _types(registration)):
                found.append(registration)
        return found

    async def create(self, call: Call, written: Document) -> str:
        document = {"id": f"urn:ngsi-ld:ContextSourceRegistration:{uuid.uuid4()}"}
        written, now = completed_registration(written, call.headers), self._now()
        registration = Registration(
            call.namespace, StoredRegistration(document | spelling.expanded(written, call.context), now, now)
        )
        await self._check(call, registration)
        if self.find(call.namespace, registration.id):
            raise AlreadyExists(f"there already is a registration {registration.id}")
        self._check_overlap(registration)
        self.put(registration)
        return registration.id

    async def update(self, call: Call, registration_id: str, fragment: Document) -> None:
        before = self.get(call, registration_id)
        document = patched(before.record.document, spelling.expanded(fragment, call.context))
        after = Registration(
            call.namespace, replace(before.record, document=document, modified_at=self._now())
        )
        await self._check(call, after)
        if self.get(call, registration_id) is not before:
            raise Conflict(f"the registration {registration_id} was changed meanwhile; try again")
        self._check_overlap(after)
        self.put(after)

    def delete(self, call: Call, registration_id: str) -> None:
        self.remove(self.get(call, registration_id))

    def drop_namespace(self, namespace: str) -> None:
        for registration in self.in_namespace(namespace):
            self.remove(registration)
        self._registrations.pop(namespace, None)

    def put(self, registration: Registration) -> None:
        before = self.find(registration.namespace, registration.id)
        if before is not None:
            self._unindex(before)
            if before.route == registration.route:
                registration.health = before.health
        self._install(registration)
        self._documents.put(
            _DOCUMENT_KIND, registration.namespace, registration.id, vars(registration.record)
        )
        for listener in self.listeners:
            listener(before, registration)

    def remove(self, registration: Registration) -> None:
        self._unindex(registration)
        del self._registrations[registration.namespace][registration.id]
        self._documents.delete(_DOCUMENT_KIND, registration.namespace, registration.id)
        for listener in self.listeners:
            listener(registration, None)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    async def _check(self, call: Call, registration: Registration) -> None:
        """5.9.2.4"""
        call.require("configure", _types(registration))
        if registration.expires_at is not None and registration.expires_at <= self._now():
            raise BadRequestData("expiresAt lies in the past")
        if registration.route.mode not in PROXIED:
            return
        anyone = Call(call.tenant, CORE, Principal(""), local=True)  # what the user may not read counts too
        anyone.namespace = call.namespace
        for offer in registration.offers:
            held = await self._entities.query(anyone, EntityQuery([_selector(offer)], offer.attrs, limit=1))
            for entity in held.entities:
                raise Conflict(
                    f"this broker itself holds data of {entity['id']} that the registration claims"
                )

    def _check_overlap(self, registration: Registration) -> None:
        """4.3.6.3: what is exclusive has no other proxied source."""
        if registration.route.mode not in PROXIED:
            return
        for offer in registration.offers:
            for other in self.offers(registration.namespace, Demand([_selector(offer)], offer.attrs)):
                modes = {registration.route.mode, other.registration.route.mode}
                if (
                    other.registration.id != registration.id
                    and "exclusive" in modes
                    and modes <= set(PROXIED)
                ):
                    raise Conflict(
                        f"the registration {other.registration.id} already claims these attributes"
                    )

    def _install(self, registration: Registration) -> None:
        namespace = registration.namespace
        self._registrations.setdefault(namespace, {})[registration.id] = registration
        if not self.is_own(registration):
            self._sources.setdefault(namespace, RegistrationIndex()).add(registration)
        if registration.expires_at is not None:
            heapq.heappush(self._expiries, (registration.expires_at, namespace, registration.id))
            self._watch_expiries()

    def _unindex(self, registration: Registration) -> None:
        if not self.is_own(registration):
            self._sources[registration.namespace].remove(registration)
            if not self._sources[registration.namespace]:
                del self._sources[registration.namespace]

    def _watch_expiries(self) -> None:
        self.close()
        if self._expiries:
            wait_ms = self._expiries[0][0] // 1000 + 1 - self._clock.now_ms()
            self._timer = self._clock.call_later(min(max(wait_ms, 0), _EXPIRY_CHECK_MS_MAX), self._expire)

    def _expire(self) -> None:
        while self._expiries and self._expiries[0][0] <= self._clock.now_ms() * 1000:
            moment, namespace, registration_id = heapq.heappop(self._expiries)
            registration = self.find(namespace, registration_id)
            if registration is not None and registration.expires_at == moment:
                self.remove(registration)
        self._watch_expiries()


def describe(registration: Registration, context: Context, sys_attrs: bool = False) -> Document:
    record = registration.record
    document = spelling.compacted(record.document, context) | registration.health.members()
    if sys_attrs:
        document["createdAt"] = format_instant(record.created_at)
        document["modifiedAt"] = format_instant(record.modified_at)
    return document


def without_secrets(registration: Registration) -> Document:
    document = spelling.compacted(registration.record.document, CORE)
    document.pop("contextSourceInfo", None)
    return document | {"endpoint": without_password(document["endpoint"])}


def _selector(offer: Offer) -> Selector:
    return Selector(None, [offer.id]) if offer.id else Selector(any_of(offer.types), (), offer.id_pattern)


def types_in(document: Document) -> list[str]:
    """Of a stored registration. A part that names no entities offers those of any type."""
    entities = (entity for part in document["information"] for entity in part.get("entities", [{}]))
    return [name for entity in entities for name in as_list(entity.get("type", "*"))]


def _types(registration: Registration) -> list[str]:
    return types_in(registration.record.document)
