"""The parts of the context broker, as the API, the routes and management find them."""

from typing import TYPE_CHECKING

from headrace.core.gate import Gate
from headrace.twins.alarms.service import Alarms
from headrace.twins.calls import Operations
from headrace.twins.config import TwinsConfig
from headrace.twins.documents import Documents
from headrace.twins.entity_maps import EntityMaps
from headrace.twins.history.corrections import Corrections
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.operations import TemporalOperations
from headrace.twins.history.retention import Retention
from headrace.twins.history.service import History
from headrace.twins.model.jsonld.resolver import Contexts
from headrace.twins.outbound import HttpClient
from headrace.twins.query.search import ShardSearch
from headrace.twins.snapshots.service import Snapshots
from headrace.twins.write.apply import Applier
from headrace.twins.write.entities import Entities
from headrace.twins.write.operations import LocalOperations
from headrace.twins.write.readings import Readings

if TYPE_CHECKING:
    from headrace.twins.federation.forwarder import Forwarder
    from headrace.twins.federation.sync_jobs import RemoteSyncJobs
    from headrace.twins.registry.registry import Registry
    from headrace.twins.registry.watchers import RegistrySubscriptions
    from headrace.twins.subscriptions.service import Subscriptions


class Twins:
    # These are built on the rest, and add themselves as they start.
    subscriptions: "Subscriptions"
    registry: "Registry"
    registry_subscriptions: "RegistrySubscriptions"
    sync_jobs: "RemoteSyncJobs"
    forwarder: "Forwarder"

    def __init__(
        self,
        config: TwinsConfig,
        gate: Gate,
        applier: Applier,
        history: History,
        maintenance: Maintenance,
        documents: Documents,
        contexts: Contexts,
        http: HttpClient,
    ) -> None:
        self.config = config
        self.gate = gate
        self.documents = documents
        self.contexts = contexts
        self.http = http
        self.tenants = applier.tenants
        self.journal = applier.journal
        self.history = history
        self.maintenance = maintenance
        self.retention = Retention(config.history.rules, maintenance, gate.clock)
        self.temporal: TemporalOperations = history  # what the API calls; federation wraps it
        columns_bytes_max = config.columns_mib_max and config.columns_mib_max << 20
        search = ShardSearch(applier.cache, config.query_timeout_s, columns_bytes_max)
        self.entities = Entities(applier, search, gate)
        history.entities = self.entities
        self.readings = Readings(self.entities, gate)
        self.alarms = Alarms(self.entities, self.readings.loader, documents, gate)
        self.corrections = Corrections(maintenance, self.journal, self.entities, self.readings)
        self.local = LocalOperations(self.entities, history.end_attribute, history.has_record)
        self.operations: Operations = self.local
        self.write_requests = 0  # that the NGSI-LD API has carried out since the start
        self.entity_maps = EntityMaps(gate.clock)
        self.snapshots = Snapshots(self)
