"""The parts of the context broker, as the API, the routes and management find them."""

from typing import TYPE_CHECKING

from headrace.core.gate import Gate
from headrace.core.settings import duration_ms
from headrace.twins.calls import Operations
from headrace.twins.config import TwinsConfig
from headrace.twins.documents import Documents
from headrace.twins.entities import Entities
from headrace.twins.entity_maps import EntityMaps
from headrace.twins.jsonld.resolver import Contexts
from headrace.twins.operations import LocalOperations
from headrace.twins.outbound import HttpClient
from headrace.twins.snapshots.service import Snapshots
from headrace.twins.store import EntityStore
from headrace.twins.tenants import Tenants

if TYPE_CHECKING:
    from headrace.twins.federation.errands import Errands
    from headrace.twins.federation.forwarder import Forwarder
    from headrace.twins.history.operations import TemporalOperations
    from headrace.twins.history.service import History
    from headrace.twins.journal import Journal
    from headrace.twins.readings import Readings
    from headrace.twins.registry.registry import Registry
    from headrace.twins.registry.watchers import RegistrySubscriptions
    from headrace.twins.subscriptions.service import Subscriptions


class Twins:
    # These are built on the rest, and add themselves as they start.
    journal: "Journal"
    history: "History"
    temporal: "TemporalOperations"  # what the API calls: `history`, or federation around it
    readings: "Readings"
    subscriptions: "Subscriptions"
    registry: "Registry"
    registry_subscriptions: "RegistrySubscriptions"
    errands: "Errands"
    forwarder: "Forwarder"

    def __init__(
        self,
        config: TwinsConfig,
        gate: Gate,
        store: EntityStore,
        documents: Documents,
        contexts: Contexts,
        http: HttpClient,
        tenants: Tenants,
    ) -> None:
        self.config = config
        self.gate = gate
        self.documents = documents
        self.contexts = contexts
        self.http = http
        self.tenants = tenants
        self.entities = Entities(store, self.tenants, gate, duration_ms(config.query_timeout) / 1000)
        self.local = LocalOperations(self.entities)
        self.operations: Operations = self.local
        self.entity_maps = EntityMaps(gate.clock)
        self.snapshots = Snapshots(self)
