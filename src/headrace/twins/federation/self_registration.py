"""Registers each entity that is held here, with this broker's endpoint and the entity's location.

The registration follows the entity's types and location, and goes when the entity does.
"""

import uuid
from typing import Any, NamedTuple

from headrace.core.settings import DEFAULT_NAMESPACE
from headrace.twins.documents import Document
from headrace.twins.federation.sync_jobs import RemoteSyncJob, RemoteSyncJobs
from headrace.twins.log.changes import CREATED, DELETED, UPDATED, Change
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.entity import LOCATION
from headrace.twins.model.geojson import geometry_of
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.members import without_password
from headrace.twins.registry import spelling
from headrace.twins.registry.config import FederationConfig
from headrace.twins.registry.registration import Registration, StoredRegistration, api_url
from headrace.twins.registry.registry import Registry
from headrace.twins.tenants import is_snapshot

Registered = tuple[list[str], Any]  # an entity's types, and its location if it has one


class Relocation(NamedTuple):
    """A change to what an entity's registration says."""

    namespace: str
    id: str
    effect: str
    at: int
    before: Registered | None
    after: Registered | None


def relocation_of(change: Change) -> Relocation | None:
    if is_snapshot(change.namespace) or not (
        change.members_changed or any(item.name == LOCATION for item in change.instances)
    ):
        return None
    old, new = change.before((LOCATION,)), change.after((LOCATION,))
    before, after = (None if each is None else (each["type"], geometry_of(each)) for each in (old, new))
    if before == after:
        return None
    return Relocation(change.namespace, change.id, change.effect, change.at, before, after)


class SelfRegistration:
    def __init__(
        self,
        config: FederationConfig,
        registry: Registry,
        sync_jobs: RemoteSyncJobs,
        journal: TwinJournal,
        public_url: str,
    ) -> None:
        self._config = config
        self._registry = registry
        self._sync_jobs = sync_jobs
        self._journal = journal
        self._public_url = public_url

    def entity_changed(self, change: Change) -> None:
        if (relocation := relocation_of(change)) is not None:
            self.follow(relocation)

    def follow(self, change: Relocation) -> None:
        before, after = change.before, change.after
        name = f"{self._registry.identity.alias(change.namespace)} {change.id}"
        registration_id = f"urn:ngsi-ld:ContextSourceRegistration:{uuid.uuid5(uuid.NAMESPACE_URL, name)}"
        document = None if after is None else self._document(registration_id, change, after)
        if self._config.register_entities == "local":
            self._register_here(change, registration_id, document)
        else:
            lost_location = bool(before and after and after[1] is None)
            self._register_at_parent(change.namespace, registration_id, document, lost_location)
            self._announce(change, registration_id, after or before or ([], None))

    def _register_here(self, change: Relocation, registration_id: str, document: Document | None) -> None:
        existing = self._registry.find(change.namespace, registration_id)
        if document is not None:
            created_at = change.at if existing is None else existing.record.created_at
            self._registry.put(
                Registration(change.namespace, StoredRegistration(document, created_at, change.at))
            )
        elif existing is not None:
            self._registry.remove(existing)

    def _register_at_parent(
        self, tenant: str, registration_id: str, document: Document | None, replaces: bool
    ) -> None:
        url = f"{api_url(self._config.parent_url or '')}/csourceRegistrations"
        headers = (
            {} if tenant == DEFAULT_NAMESPACE else {"NGSILD-Tenant": tenant}
        ) | self._config.parent_headers
        body = document and spelling.compacted(document, CORE)
        self._sync_jobs.add(RemoteSyncJob(url, registration_id, headers, body, replaces))

    def _announce(self, change: Relocation, registration_id: str, registered: Registered) -> None:
        """Puts the change on `CR` only, since the parent's registry shows it on its own `CSource`."""
        operation = change.effect if change.effect in (CREATED, DELETED) else UPDATED
        document = spelling.compacted(self._document(registration_id, change, registered), CORE)
        document["endpoint"] = without_password(self._public_url)
        self._journal.announce(change.namespace, "CR", operation, registration_id, document)

    def _document(self, registration_id: str, change: Relocation, registered: Registered) -> Document:
        tenant, (types, location) = change.namespace, registered
        return {
            "id": registration_id,
            "type": "ContextSourceRegistration",
            "endpoint": self._public_url,
            "information": [
                {"entities": [{"id": change.id, "type": types[0] if len(types) == 1 else types}]}
            ],
            "operations": ["federationOps", "retrieveTemporal", "queryTemporal"],
            "contextSourceAlias": self._registry.identity.alias(tenant),
            **({} if tenant == DEFAULT_NAMESPACE else {"tenant": tenant}),
            **({} if location is None else {"location": location}),
        }
