"""One subscription (5.2.12), checked and compiled. An update makes a new one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from headrace.access.principal import Principal
from headrace.twins.calls import Call
from headrace.twins.documents import Document
from headrace.twins.model.entity import Entity
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.members import Members
from headrace.twins.model.names import checked_uri
from headrace.twins.model.ngsi_v2 import V2_FORMATS
from headrace.twins.model.older_versions import LATEST, parse_minor_version
from headrace.twins.model.projection import Projection, parse_dataset_ids, parse_members
from headrace.twins.query.entity_query import EntityQuery, Selector
from headrace.twins.query.geo import parse_geo_object
from headrace.twins.query.joins import Join
from headrace.twins.query.q import Query, attributes_of, parse_q
from headrace.twins.query.q_match import Lookup
from headrace.twins.query.scope import parse_scope_query
from headrace.twins.query.time_range import parse_time_range
from headrace.twins.query.types import parse_type_selection
from headrace.twins.subscriptions.endpoint import GEO_JSON, NotificationEndpoint
from headrace.twins.subscriptions.spelling import context_of
from headrace.twins.tenants import is_snapshot, tenant_of

FORMATS: Final = ("normalized", "concise", "simplified", "keyValues")
DEFAULT_TRIGGERS: Final = ("attributeCreated", "attributeUpdated")
_ATTRIBUTE_TRIGGERS: Final = (*DEFAULT_TRIGGERS, "attributeDeleted")
_TRIGGERS: Final = ("entityCreated", "entityUpdated", "entityDeleted", *_ATTRIBUTE_TRIGGERS)
_INTERVAL_MIN_MS: Final = 100

PrincipalOf = Callable[[list[str]], Principal]


@dataclass
class StoredSubscription:
    """A subscription's stored record."""

    key: str  # never used again, unlike the id
    document: Document  # with its names expanded
    terms: Document  # the JSON-LD terms that `q` and `csf` use
    context: Any  # the @context of the request that made it
    via: str  # the brokers that forwarded it here
    owner: list[str]  # the ticket of the user who made it
    created_at: int
    modified_at: int


class Subscription:
    def __init__(
        self, namespace: str, record: StoredSubscription, lookup: Lookup, principal_of: PrincipalOf
    ) -> None:
        """`lookup` finds the entities that `q` and `join` reach through relationships."""
        members = Members(record.document)
        members.require("id", "type", "notification")
        members.choice("type", ("Subscription",))
        self.namespace = namespace
        self.record = record
        self.key = record.key
        self.id = checked_uri(record.document["id"], "id")
        self.context_source = members.uri("jsonldContext") or record.context
        self._lookup = lookup
        self._principal_of = principal_of
        self._read_conditions(members)
        self._read_schedule(members)
        self._read_notification(members)
        for member in ("subscriptionName", "description"):
            if not isinstance(record.document.get(member, ""), str):
                members.refuse(member, "a string")

    def status(self, now_ms: int) -> str:
        if self.expires_at is not None and self.expires_at <= now_ms * 1000:
            return "expired"
        return "active" if self.is_active else "paused"

    def is_live(self, now_ms: int) -> bool:
        return self.status(now_ms) == "active"

    def as_owner(self) -> Call:
        """A call for reads on the subscription's behalf, with the rights that its owner has now."""
        via, local = self.record.via, self.local_only or is_snapshot(self.namespace)
        owner = self._principal_of(self.record.owner)
        call = Call(tenant_of(self.namespace), CORE, owner, local, {"via": via} if via else None)
        call.namespace = self.namespace
        return call

    def is_owned_by(self, principal: Principal) -> bool:
        return principal.ticket()[:2] == self.record.owner[:2]  # the way of logging in, and the name

    def linked(self, entity_id: str) -> Entity | None:
        entity = self._lookup(entity_id)
        return entity if entity is not None and self.as_owner().may_use("read", entity) else None

    def selects(self, entity: Entity) -> bool:
        for selector in self.selectors:
            if selector.matches(entity):
                return True
        return not self.selectors

    def _read_conditions(self, members: Members) -> None:
        document = members.document
        self.selectors = [_selector(selector) for selector in members.children("entities")]
        self.watched = frozenset(members.texts("watchedAttributes"))
        any_type = any(selector.types and not selector.types.names for selector in self.selectors)
        self.local_only = members.flag("localOnly", default=any_type)
        if any_type and not self.local_only:  # 5.2.33
            raise BadRequestData("localOnly cannot be false where the type is *")
        if not (self.selectors or self.watched or self.local_only):
            raise BadRequestData("a subscription needs entities or watchedAttributes, unless it is localOnly")
        self.split_entities = members.flag("splitEntities") if "splitEntities" in members else None
        self.conditions = EntityQuery(
            q=self._query(members, "q"),
            geo=parse_geo_object(document["geoQ"], CORE) if "geoQ" in members else None,
            scope=parse_scope_query(document["scopeQ"]) if "scopeQ" in members else None,
            csf=self._query(members, "csf"),
            split_entities=self.split_entities,
        )
        q, geo = self.conditions.q, self.conditions.geo
        # The attributes that `filters` reads.
        self.tested_names = frozenset([*(attributes_of(q) if q else ()), *([geo.attribute] if geo else ())])
        self.filters = self.conditions.time_limited_predicate(self.linked)
        self.time_range = parse_time_range(members.child("temporalQ")) if "temporalQ" in members else None

    def _query(self, members: Members, member: str) -> Query | None:
        if member not in members:
            return None
        expand_values = ",".join(members.texts("expandValues", or_single=True)).split(",")
        context = context_of(self.record.terms[member])
        return parse_q(members.document[member], context, expand_values, member, is_stored=True)

    def _read_schedule(self, members: Members) -> None:
        triggers = set(members.texts("notificationTrigger") or DEFAULT_TRIGGERS)
        if not triggers.issubset(_TRIGGERS):
            members.refuse("notificationTrigger", f"some of {', '.join(_TRIGGERS)}")
        self.triggers = frozenset(triggers.union(_ATTRIBUTE_TRIGGERS if "entityUpdated" in triggers else ()))
        members.exclude("timeInterval", "throttling", "watchedAttributes")
        self.throttling_ms = members.milliseconds("throttling", 1000) or 0
        self.interval_ms = members.milliseconds("timeInterval", 1000)
        if self.interval_ms is not None and self.interval_ms < _INTERVAL_MIN_MS:
            members.refuse("timeInterval", f"at least {_INTERVAL_MIN_MS / 1000} seconds")
        self.is_active = members.flag("isActive", default=True)
        self.expires_at = members.instant("expiresAt")

    def _read_notification(self, members: Members) -> None:
        notification = members.child("notification")
        notification.require("endpoint")
        self.endpoint = NotificationEndpoint(notification.child("endpoint"))
        self.format = notification.choice("format", (*FORMATS, *V2_FORMATS))
        self.v2 = V2_FORMATS.get(self.format)
        if self.v2 is not None and self.endpoint.accept == GEO_JSON:
            raise BadRequestData(f"notification.format {self.format} cannot be sent as {GEO_JSON}")
        self.sys_attrs = notification.flag("sysAttrs")
        self.show_changes = notification.flag("showChanges")
        if self.show_changes and self.format not in ("normalized", "concise"):
            raise BadRequestData(f"notification.showChanges cannot be true in the format {self.format}")
        self.lang = members.text("lang")
        version = members.document.get("ngsildConformance")
        self.minor_version = LATEST if version is None else parse_minor_version(version, "ngsildConformance")
        attributes, pick, omit = map(notification.texts, ("attributes", "pick", "omit"))
        if not {"id", "type", "scope"}.isdisjoint(attributes):
            notification.refuse("attributes", "attribute names, not id, type or scope")
        self.projection = Projection(
            frozenset(attributes),
            parse_members(pick, CORE, "notification.pick") if pick else None,
            parse_members(omit, CORE, "notification.omit") if omit else None,
            parse_dataset_ids(members.texts("datasetId", or_single=True)),
        )
        self.join = Join(
            notification.document.get("join", "@none"), notification.document.get("joinLevel", 1)
        )
        self.join.check_depth(self.projection.link_depth, "notification.pick or omit")


def _selector(members: Members) -> Selector:
    members.require("type")
    types = parse_type_selection(",".join(members.texts("type", or_single=True)), CORE, members.path("type"))
    ids = [checked_uri(text, members.path("id")) for text in members.texts("id", or_single=True)]
    with_pattern = Selector(types, (), members.text("idPattern"))
    return Selector(types, ids) if ids else with_pattern  # 5.2.33: id takes precedence
