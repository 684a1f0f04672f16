"""The parts of the context broker, as the API, the routes and management find them."""

from typing import NamedTuple

from headrace.twins.alarms.service import Alarms
from headrace.twins.calls import LocalEntities, Operations
from headrace.twins.entity_maps import EntityMaps
from headrace.twins.federation.forwarder import Forwarder
from headrace.twins.federation.self_registration import SelfRegistration
from headrace.twins.federation.sync_jobs import RemoteSyncJobs
from headrace.twins.history.operations import TemporalOperations
from headrace.twins.local_history import LocalHistory
from headrace.twins.log.offsets import JournalOffsets, StreamOffsets
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.outbound import HttpClient
from headrace.twins.registry.registry import Registry
from headrace.twins.registry.watchers import RegistrySubscriptions
from headrace.twins.shard import Shard
from headrace.twins.snapshots.service import Snapshots
from headrace.twins.subscriptions.service import Subscriptions


class FederationParts(NamedTuple):
    registry: Registry
    forwarder: Forwarder
    sync_jobs: RemoteSyncJobs
    registrar: SelfRegistration | None
    # What the API calls. They reach the registered sources too.
    operations: Operations
    temporal: TemporalOperations


class Twins:
    def __init__(
        self,
        home: Shard,
        local: LocalEntities,
        history: LocalHistory,
        contexts: Contexts,
        http: HttpClient,
        federation: FederationParts,
        subscriptions: Subscriptions,
        registry_subscriptions: RegistrySubscriptions,
    ) -> None:
        """`local` and `history` span all shards. The journal and `entities` are those of `home` alone."""
        self.home = home
        self.local = local
        self.contexts = contexts
        self.http = http
        self.config = home.config
        self.gate = home.gate
        self.documents = home.documents
        self.tenants = home.tenants
        self.journal = home.journal
        self.stream_offsets: StreamOffsets = JournalOffsets(home.journal)
        self.history, self.corrections, self.retention, self.erasures = history
        self.entities = home.entities
        self.readings = home.readings
        self.registry = federation.registry
        self.forwarder = federation.forwarder
        self.sync_jobs = federation.sync_jobs
        self.registrar = federation.registrar
        self.operations = federation.operations
        self.temporal = federation.temporal
        self.subscriptions = subscriptions
        self.registry_subscriptions = registry_subscriptions
        self.alarms = Alarms(self.entities, self.readings.loader, self.documents, self.gate)
        self.write_requests = 0  # that the NGSI-LD API has carried out since the start
        self.entity_maps = EntityMaps(self.gate.clock)
        self.snapshots = Snapshots(self)
