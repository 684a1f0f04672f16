"""Checks and expands the temporal representation that a client writes (5.2.20)."""

from typing import Any, Final

from headrace.twins.log.changes import scope_deletion, scope_instance
from headrace.twins.model.attribute_values import MEMBER_NULLS, NO_NULLS
from headrace.twins.model.entity import NULL, SCOPE, VALUE_MEMBER, Entity, Instance, as_list, is_null
from headrace.twins.model.errors import BadRequestData, quoted
from headrace.twins.model.expansion import expand_attribute, expand_fragment
from headrace.twins.model.jsonld.context import CORE, Context
from headrace.twins.model.names import checked_scopes
from headrace.twins.model.times import checked_time

INSTANCES_PER_WRITE_MAX: Final = 50_000

# Where the simplified representation (4.5.9) keeps an attribute's pairs of a value and a time.
PAIRS_MEMBER: Final = {kind: f"{member}s" for kind, member in VALUE_MEMBER.items()}
ENTITY_MEMBERS: Final = frozenset(
    map(CORE.expand, ("id", "type", "createdAt", "modifiedAt", "deletedAt", "expiresAt"))
)


def expand_temporal(document: dict[str, Any], context: Context) -> Entity:
    """A fragment whose attributes hold any number of instances. The scope is one of them."""
    members = {key: value for key, value in document.items() if context.expand(key) in ENTITY_MEMBERS}
    written = {key: _spelled_out(key, value) for key, value in document.items() if key not in members}
    if sum(len(as_list(value)) for value in written.values()) > INSTANCES_PER_WRITE_MAX:
        raise BadRequestData(f"one request adds at most {INSTANCES_PER_WRITE_MAX} instances; send several")
    fragment = expand_fragment(members, context, NO_NULLS)
    for key, value in written.items():
        if value != []:
            fragment["attrs"].setdefault(context.expand(key), []).extend(
                expand_instances(key, value, context)
            )
    return fragment


def expand_instances(name: str, written: Any, context: Context) -> list[Instance]:
    if context.expand(name) == SCOPE:
        return _scope_instances(written, context.strict)
    if not expand_fragment({name: NULL}, context)["attrs"]:  # this refuses a reserved name too
        raise BadRequestData(f"{name} is a member of the entity, not an attribute")
    instances = expand_attribute(name, written, context, MEMBER_NULLS, distinct=False)
    for instance in instances:
        for member, value in instance.items():
            if value == NULL and member != VALUE_MEMBER[instance["type"]]:
                raise BadRequestData(f"{name}.{member} cannot be {NULL} in a history")
        if is_null(instance):  # 4.5.7
            instance["deletedAt"] = True
    return instances


def _scope_instances(written: Any, strict: bool) -> list[Instance]:
    """Clause 4.5.6. A plain scope is one instance, of no particular time."""
    if not all(isinstance(item, dict) for item in as_list(written)):
        return [scope_instance(checked_scopes(written), None)]
    instances = []
    for item in as_list(written):
        observed = item.get("observedAt")
        if observed is not None:
            observed = checked_time(observed, "scope.observedAt", strict)
        if item.get("value") in ([], NULL):
            instances.append(scope_deletion() | ({} if observed is None else {"observedAt": observed}))
        else:
            instances.append(scope_instance(checked_scopes(item.get("value")), observed))
    return instances


def _spelled_out(name: str, written: Any) -> Any:
    """The simplified temporal representation (4.5.9) as instances. Any other is left as it is."""
    groups = as_list(written)
    if not groups or not all(map(_is_simplified, groups)):
        return written
    instances = []
    for group in groups:
        kind = group["type"]
        member, pairs = VALUE_MEMBER[kind], group[PAIRS_MEMBER[kind]]
        shared = {key: value for key, value in group.items() if key != PAIRS_MEMBER[kind]}
        for pair in as_list(pairs):
            if not isinstance(pair, list) or len(pair) != 2:
                raise BadRequestData(f"{name}: {quoted(pair)} is not a pair of a value and a time")
            value, time = pair
            is_wrapped = member != "value" and isinstance(value, dict) and list(value) == [member]
            instances.append({**shared, member: value[member] if is_wrapped else value, "observedAt": time})
    return instances


def _is_simplified(group: Any) -> bool:
    kind = group.get("type") if isinstance(group, dict) else None
    if not isinstance(kind, str) or kind not in VALUE_MEMBER:
        return False
    return PAIRS_MEMBER[kind] in group and VALUE_MEMBER[kind] not in group
