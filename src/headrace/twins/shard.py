"""The entities of one shard, with their journal and their history. They all share one gate."""

from headrace.core.gate import Gate
from headrace.twins.config import TwinsConfig
from headrace.twins.documents import Documents
from headrace.twins.history.corrections import Corrections
from headrace.twins.history.maintenance import Maintenance
from headrace.twins.history.retention import Retention
from headrace.twins.history.service import History
from headrace.twins.history.store import HistoryStore
from headrace.twins.query.search import QueryRunner, ShardSearch
from headrace.twins.write.apply import Applier
from headrace.twins.write.entities import Entities
from headrace.twins.write.operations import LocalOperations
from headrace.twins.write.readings import Readings


class Shard:
    def __init__(
        self,
        config: TwinsConfig,
        gate: Gate,
        applier: Applier,
        history_store: HistoryStore,
        maintenance: Maintenance,
        documents: Documents,
        runner: QueryRunner | None = None,
    ) -> None:
        self.config = config
        self.gate = gate
        self.documents = documents
        self.tenants = applier.tenants
        self.journal = applier.journal
        self.maintenance = maintenance
        self.retention = Retention(config.history.rules, maintenance, gate.clock)
        columns_bytes_max = config.columns_mib_max and config.columns_mib_max << 20
        search = ShardSearch(applier.cache, config.query_timeout_s, columns_bytes_max, runner)
        self.entities = Entities(applier, search, gate)
        history = self.history = History(
            config.history, config.query_timeout_s, history_store, self.journal, maintenance, self.entities
        )
        self.readings = Readings(self.entities, gate)
        self.corrections = Corrections(maintenance, self.journal, self.entities, self.readings)
        self.operations = LocalOperations(self.entities, history.end_attribute, history.has_record)
