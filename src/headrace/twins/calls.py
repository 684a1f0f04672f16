"""A request to the context broker (`Call`), what it writes, and the results. All are in the stored form."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from headrace.access.entity_grants import EntityGrant
from headrace.access.principal import Principal, Verb
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import Forbidden, NgsiError
from headrace.twins.model.grants import covers
from headrace.twins.model.jsonld.context import CORE, Context

if TYPE_CHECKING:
    from headrace.twins.entity_maps import EntityMap
    from headrace.twins.model.projection import Projection
    from headrace.twins.model.type_catalog import TypeCatalog
    from headrace.twins.query.clusters import Box, Clusters
    from headrace.twins.query.entity_query import EntityPage, EntityQuery
    from headrace.twins.query.types import TypeSelection
    from headrace.twins.state.tables import LoadProgress


class Call:
    def __init__(
        self,
        namespace: str,
        context: Context,
        principal: Principal,
        local: bool = False,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, str] | None = None,
    ) -> None:
        self.tenant = namespace
        self.namespace = namespace  # where the data is: the tenant, or else one of its snapshots
        self.context = context
        self.principal = principal
        self.local = local
        self.headers = headers or {}  # lower-case names
        self.params = params or {}
        self.warnings: list[str] = []
        self.entity_map: EntityMap | None = None  # it fixes which entities a read considers

    def copy(self) -> "Call":
        """It adds to the same warnings."""
        call = Call(self.tenant, self.context, self.principal, self.local, self.headers, self.params)
        call.namespace, call.warnings, call.entity_map = self.namespace, self.warnings, self.entity_map
        return call

    def may(self, verb: Verb, types: Iterable[str]) -> bool:
        """Types are named as the core @context names them, so that no client's @context has a say."""
        principal = self.principal
        return principal.unrestricted or all(
            principal.may(verb, self.tenant, "entityType", CORE.compact(name)) for name in types
        )

    def require(self, verb: Verb, types: Iterable[str]) -> None:
        if not self.may(verb, types):
            raise Forbidden(f"user {self.principal.name!r} may not {verb} entities of this type")

    def grants(self, verb: Verb) -> tuple[EntityGrant, ...]:
        return () if self.principal.unrestricted else self.principal.entity_grants(verb, self.tenant)

    def may_use(self, verb: Verb, entity: Entity) -> bool:
        """Whether the user has the right for the entity's types, or else a grant for its id and scopes."""
        return (
            self.principal.unrestricted
            or self.may(verb, entity["type"])
            or any(covers(grant, entity) for grant in self.grants(verb))
        )

    def require_use(self, verb: Verb, entity: Entity) -> None:
        if not self.may_use(verb, entity):
            raise self.refusal(verb)

    def refusal(self, verb: Verb) -> Forbidden:
        what = "this entity, by its type, id and scope" if self.grants(verb) else "entities of this type"
        return Forbidden(f"user {self.principal.name!r} may not {verb} {what}")


class Write:
    """One change to one entity.

    | `operation` (4.20)               | Uses                                                  |
    | createEntity, createBatch        | `fragment`                                            |
    | upsertBatch                      | `fragment`, `replace`                                 |
    | appendAttrs, updateBatch         | `fragment`, `overwrite`                               |
    | updateEntity, replaceEntity      | `fragment`                                            |
    | mergeEntity, mergeBatch          | `fragment`, `simplified`, `lang`, `observed_at`       |
    | updateAttrs, replaceAttrs        | `attribute`, and `fragment` with that one's instance  |
    | deleteAttrs                      | `attribute`, `dataset_id`, `delete_all`               |
    | deleteEntity, deleteBatch        | nothing more                                          |
    """

    def __init__(self, operation: str, entity_id: str, fragment: Entity | None = None) -> None:
        self.operation = operation
        self.entity_id = entity_id
        self.fragment: Entity = fragment or {"attrs": {}}
        self.attribute = ""
        self.dataset_id: str | None = None
        self.delete_all = False
        self.overwrite = True
        self.replace = True
        self.types: TypeSelection | None = None
        self.simplified = False
        self.lang: str | None = None
        self.observed_at: str | None = None
        self.context: Context | None = None  # each entity of a batch can have its own
        self.order = 0  # in a cluster, the place in the order of creation of an entity that it makes

    def with_(self, operation: str = "", entity_id: str = "", fragment: Entity | None = None) -> "Write":
        """A copy, but for what is given."""
        write = Write(operation or self.operation, entity_id or self.entity_id, fragment or self.fragment)
        write.attribute, write.dataset_id, write.delete_all = self.attribute, self.dataset_id, self.delete_all
        write.overwrite, write.replace, write.types = self.overwrite, self.replace, self.types
        write.simplified, write.lang, write.observed_at = self.simplified, self.lang, self.observed_at
        write.context = self.context
        return write


class UpdateResult:
    """Clause 5.2.18. Names are IRIs."""

    def __init__(self) -> None:
        self.updated: list[str] = []
        self.not_updated: list[dict[str, str]] = []

    def refuse(self, name: str, reason: str, registration_id: str | None = None) -> None:
        details = {"attributeName": name, "reason": reason}
        self.not_updated.append(details | {"registrationId": registration_id} if registration_id else details)

    @property
    def partial(self) -> bool:
        return bool(self.not_updated)

    def document(self) -> dict[str, Any]:
        return {"updated": self.updated, "notUpdated": self.not_updated}


class BatchResult:
    """Clause 5.2.16."""

    def __init__(self) -> None:
        self.success: list[str] = []
        self.created: list[str] = []  # those of `success` that are new
        self.errors: list[dict[str, Any]] = []

    def fail(self, entity_id: str, error: NgsiError, registration_id: str | None = None) -> None:
        details = {"entityId": entity_id, "error": error.problem()}
        self.errors.append(details | {"registrationId": registration_id} if registration_id else details)

    @property
    def partial(self) -> bool:
        return bool(self.errors)

    def document(self) -> dict[str, Any]:
        return {"success": self.success, "errors": self.errors}


class Operations(Protocol):
    """All that the API asks of entities. Federation wraps the local side of it."""

    async def write(self, call: Call, write: Write) -> UpdateResult | BatchResult | None: ...

    async def write_batch(self, call: Call, writes: list[Write]) -> BatchResult: ...

    async def retrieve(
        self, call: Call, entity_id: str, types: "TypeSelection | None", projection: "Projection"
    ) -> Entity:
        """The caller applies `projection`. It is passed so that sources can be asked for less."""

    async def query(self, call: Call, query: "EntityQuery") -> "EntityPage": ...

    def asks_sources(self, call: Call, query: "EntityQuery") -> bool:
        """Whether `query` would go to any registered source."""

    async def fill_map(self, call: Call, query: "EntityQuery", entity_map: "EntityMap") -> None:
        """Add every match to a new entity map."""

    async def purge(
        self, call: Call, query: "EntityQuery", keep: frozenset[str] | None, drop: frozenset[str] | None
    ) -> BatchResult | None: ...

    async def type_catalog(self, call: Call) -> "TypeCatalog": ...


class ShardCounts:
    def __init__(self, entities: dict[str, int], changes: int, writes: int, readings_ahead: int) -> None:
        self.entities = entities  # by namespace
        self.changes = changes
        self.writes = writes
        self.readings_ahead = readings_ahead


class LocalEntities(Operations, Protocol):
    """All that this broker holds itself, in one shard or in several."""

    async def retrieve_packed(self, call: Call, entity_id: str) -> bytes: ...

    async def fetch(self, namespace: str, entity_id: str) -> Entity | None:
        """It checks no rights, and nor does `read_packed`."""

    async def read_packed(self, namespace: str, entity_ids: list[str]) -> list[bytes | None]: ...

    async def matching_ids(self, call: Call, query: "EntityQuery") -> list[str]:
        """The ids of all matches that the user may read, in the order of creation."""

    async def matching_among(
        self, namespace: str, query: "EntityQuery", others: Iterable[Entity]
    ) -> list[str]:
        """The ids of the matches among entities from outside the store."""

    async def clusters(self, call: Call, query: "EntityQuery", view: "Box | None", across: int) -> "Clusters":
        """The matches that have a location, grouped for a map."""

    async def load_progress(self, namespace: str) -> "LoadProgress | None":
        """None unless a query is waiting for entities to be read."""

    async def empty_tenant(self, call: Call) -> None:
        """Deletes all entities of a tenant that is closed."""

    async def counts(self) -> list[ShardCounts]:
        """The counts of each shard that answers."""
