"""One context source registration (5.2.9), checked and compiled. An update makes a new one."""

from dataclasses import dataclass
from typing import Any, Final

from headrace.twins.documents import Document
from headrace.twins.model import iot_agents
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.geometry import check_geometry
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.members import Members, is_url
from headrace.twins.model.names import checked_scopes, checked_uri
from headrace.twins.model.older_versions import LATEST, parse_minor_version
from headrace.twins.model.projection import parse_dataset_ids
from headrace.twins.model.times import format_instant, parse_duration_us
from headrace.twins.query.patterns import compile_pattern
from headrace.twins.registry.operation_names import AUXILIARY, GROUPS, OPERATIONS
from headrace.twins.registry.spelling import NAME_LISTS

API_PATH: Final = "/ngsi-ld/v1"
MODES: Final = ("inclusive", "exclusive", "redirect", "auxiliary")
PROXIED: Final = ("exclusive", "redirect")

_MEDIA_TYPES: Final = ("application/json", "application/ld+json")
_PROCESSED_KEYS: Final = ("accept", "contentType", "jsonldContext", "ngsildConformance")  # 4.3.6.6
_AREAS: Final = ("location", "observationSpace", "operationSpace")
_INTERVALS: Final = ("observationInterval", "managementInterval")


@dataclass
class StoredRegistration:
    """A registration's stored record."""

    document: Document  # with its names expanded
    created_at: int
    modified_at: int


@dataclass(frozen=True, slots=True)
class SourceRoute:
    """All that decides how a source is called. Registrations that share a route share each request."""

    url: str
    tenant: str | None
    mode: str
    operations: frozenset[str]
    is_legacy: bool  # it says `properties` and names no operations, as old IoT Agents do
    is_agent: bool  # an IoT Agent, which is asked for one id at a time and applies no conditions
    local_only: bool
    headers: tuple[tuple[str, str], ...]
    accept: str
    content_type: str
    context_url: str | None
    minor_version: int
    timeout_ms: int | None
    cooldown_ms: int | None
    cache_ms: int


@dataclass(slots=True)
class SourceHealth:
    """The requests to a source, and their outcomes, since the server started."""

    sent: int = 0
    failed: int = 0
    last_success_ms: int | None = None
    last_failure_ms: int | None = None
    failure: str | None = None  # why the last request failed, if it did

    def members(self) -> Document:
        if not self.sent:
            return {}
        status = "ok" if self.failure is None else "failed"
        moments = {"lastSuccess": self.last_success_ms, "lastFailure": self.last_failure_ms}
        stamps = {name: format_instant(ms * 1000) for name, ms in moments.items() if ms is not None}
        return {"status": status, "timesSent": self.sent, "timesFailed": self.failed, **stamps}


class Offer:
    """One EntityInfo with the attributes beside it. Whatever is empty or None means any."""

    __slots__ = ("attrs", "id", "id_pattern", "part", "pattern", "registration", "types")

    def __init__(
        self, registration: "Registration", part: int, entity: Members, attrs: frozenset[str]
    ) -> None:
        self.registration = registration
        self.part = part  # its place in `information`
        self.attrs = attrs
        self.types = entity.texts("type", or_single=True)
        self.id = entity.uri("id")
        text = entity.text("idPattern")
        pattern = None if text is None else compile_pattern(text, entity.path("idPattern"))
        self.id_pattern, self.pattern = (None, None) if self.id else (text, pattern)  # 5.2.8

    def has_id(self, entity_id: str) -> bool:
        return entity_id == self.id if self.id else self.pattern is None or self.pattern(entity_id)

    def has_entity(self, entity: Entity) -> bool:
        is_typed = not self.types or any(name in entity["type"] for name in self.types)
        return is_typed and self.has_id(entity["id"])


class Registration:
    def __init__(self, namespace: str, record: StoredRegistration) -> None:
        document = record.document
        members = Members(document)
        members.require("id", "type", "information", "endpoint")
        members.choice("type", ("ContextSourceRegistration",))
        self.namespace = namespace
        self.record = record
        self.id = checked_uri(document["id"], "id")
        self.health = SourceHealth()
        self.route = _route(members)
        self.offers = [
            offer
            for at, part in enumerate(members.children("information"))
            for offer in self._offers(at, part)
        ]
        self.alias = members.text("contextSourceAlias")
        self.expires_at = members.instant("expiresAt")
        self.scopes = checked_scopes(document["scope"]) if "scope" in members else None
        self.dataset_ids = parse_dataset_ids(members.texts("datasetId", or_single=True)) or None
        self.areas = {CORE.expand(name): _area(document[name], name) for name in _AREAS if name in members}
        self.intervals = {name: _interval(members.child(name)) for name in _INTERVALS if name in members}
        for member in ("registrationName", "description"):
            members.text(member)
        if "refreshRate" in members:
            parse_duration_us(document["refreshRate"], "refreshRate")
        if self.route.mode == "exclusive" and not all(offer.id and offer.attrs for offer in self.offers):
            raise BadRequestData(
                "information: an exclusive registration names entity ids and their attributes"
            )

    def as_entity(self) -> Entity:
        """Its members as Properties, for a context source filter to read (4.9)."""

        def instance(value: Any) -> Document:
            is_reified = isinstance(value, dict) and value.get("type") == "Property" and "value" in value
            return {"type": "Property", "value": value["value"] if is_reified else value}

        record = self.record
        return {
            **{
                name: record.document[name]
                for name in ("id", "scope", "expiresAt")
                if name in record.document
            },
            "type": [CORE.expand("ContextSourceRegistration")],
            "createdAt": record.created_at,
            "modifiedAt": record.modified_at,
            "attrs": {
                CORE.expand(name): [instance(value)]
                for name, value in ({"mode": self.route.mode} | record.document).items()
            },
        }

    def _offers(self, at: int, part: Members) -> list[Offer]:
        attrs = frozenset(name for member in NAME_LISTS for name in part.texts(member))
        entities = part.children("entities")
        for entity in entities:
            entity.require("type")
        if not (entities or attrs):  # 5.2.10
            raise BadRequestData(f"information[{at}] needs entities, propertyNames or relationshipNames")
        return [Offer(self, at, entity, attrs) for entity in entities or [Members({})]]


def api_url(endpoint: str) -> str:
    return endpoint.rstrip("/").removesuffix(API_PATH) + API_PATH


def _route(members: Members) -> SourceRoute:
    mode, management = members.choice("mode", MODES), members.child("management")
    cache_us = 0
    if "cacheDuration" in management:
        cache_us = parse_duration_us(management.document["cacheDuration"], management.path("cacheDuration"))
    info = Members(members.pairs("contextSourceInfo", as_headers=True), "contextSourceInfo")
    context_url, version = info.text("jsonldContext"), info.text("ngsildConformance")
    if context_url is not None and not is_url(context_url, ("http", "https")):
        info.refuse("jsonldContext", "a URL")
    tenant = members.text("tenant")
    if tenant is not None and not tenant.isprintable():
        members.refuse("tenant", "printable characters")
    is_old_style = any("properties" in part for part in members.children("information"))
    is_legacy = is_old_style and "operations" not in members and mode != "auxiliary"
    return SourceRoute(
        url=api_url(members.url("endpoint", ("http", "https"))),
        tenant=tenant,
        mode=mode,
        operations=_operations(members, mode),
        is_legacy=is_legacy,
        is_agent=iot_agents.SERVICE in info and (is_legacy or mode == "exclusive"),
        # `localOnly` was a member of the registration itself before it moved into `management`.
        local_only=management.flag("localOnly", default=members.flag("localOnly")),
        headers=tuple((key, value) for key, value in info.document.items() if key not in _PROCESSED_KEYS),
        accept=info.choice("accept", _MEDIA_TYPES),
        content_type=info.choice("contentType", _MEDIA_TYPES),
        context_url=context_url,
        minor_version=LATEST
        if version is None
        else parse_minor_version(version, info.path("ngsildConformance")),
        timeout_ms=management.milliseconds("timeout"),
        cooldown_ms=management.milliseconds("cooldown"),
        cache_ms=cache_us // 1000,
    )


def _operations(members: Members, mode: str) -> frozenset[str]:
    if "operations" not in members:
        return GROUPS["retrieveOps" if mode == "auxiliary" else "federationOps"]
    operations = frozenset(
        name for written in members.texts("operations") for name in GROUPS.get(written, [written])
    )
    if not operations <= OPERATIONS:
        members.refuse(
            "operations", "names of operations or of their groups, such as queryEntity or updateOps"
        )
    if mode == "auxiliary" and not operations <= AUXILIARY:  # 5.9.2.4
        members.refuse(
            "operations", f"only retrieveOps or {', '.join(sorted(AUXILIARY))} for an auxiliary source"
        )
    return operations


def _area(value: Any, member: str) -> Document:
    is_reified = isinstance(value, dict) and value.get("type") == "GeoProperty"
    return check_geometry(value.get("value") if is_reified else value, member)


def _interval(members: Members) -> tuple[int, int | None]:
    members.require("startAt")
    start, end = members.instant("startAt") or 0, members.instant("endAt")
    if end is not None and end < start:
        members.refuse("endAt", "a time after startAt")
    return start, end
