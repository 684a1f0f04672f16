"""Policies. Only an admin changes them, since one can empty or divert any queue, also a future one."""

import asyncio
from collections import Counter
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta

from headrace.api.management.framework import Input, ManagementApi, ManagementCall, View, shown
from headrace.api.management.messages import namespace_of, plain
from headrace.api.management.paging import Listing, Page, page
from headrace.broker.broker import Broker
from headrace.broker.policies import Policy
from headrace.broker.queues.options import DROP_HEAD, UNSET, QueueOptions
from headrace.broker.queues.queue import Queue
from headrace.broker.streams.stored_stream import StoredStream
from headrace.broker.topology_config import ALTERNATE, PolicyConfig, Target
from headrace.wires.http.errors import HttpError

_STORED_MAX: Final = 100
_NAMES_SHOWN_MAX: Final = 20
_QUEUES_PER_TURN: Final = 256


class NewPolicy(Input):
    pattern: Annotated[str, Meta(max_length=1000, description="In RE2's syntax, found anywhere in the name.")]
    arguments: Annotated[dict[str, Any], Meta(description="Queue arguments, or `alternate-exchange`.")] = {}
    apply_to: Annotated[list[Target], Meta(max_length=4, description="By default all.")] = []
    priority: Annotated[int, Meta(ge=-(1 << 31), le=1 << 31, description="The highest applies.")] = 0


class PolicyRow(View):
    """`queues` counts the queues and streams that follow it."""

    name: str
    pattern: str
    arguments: dict[str, Any]
    apply_to: list[str]
    priority: int
    source: Literal["config", "store"]
    queues: int


class Reach(View):
    """What would follow it, and the first of their `names`. `overLimit` of them would lose messages."""

    queues: int
    exchanges: int
    names: list[str]
    over_limit: int


def add_policies(api: ManagementApi, broker: Broker) -> None:
    policies = broker.runtime.policies

    def require_changeable(call: ManagementCall, name: str) -> None:
        if not call.principal.unrestricted:
            raise HttpError(403, "changing policies needs the role admin, with no denials")
        if any(each.config.name == name and not each.is_stored for each in policies.in_force(call.namespace)):
            raise HttpError(409, f"{shown(name)} is defined in the config file; change it there, and reload")

    def checked(call: ManagementCall, name: str, body: NewPolicy) -> Policy:
        given = msgspec.to_builtins(body) | {"name": name, "namespace": namespace_of(broker, call).name}
        require_changeable(call, name)
        try:
            return Policy(msgspec.convert(given, PolicyConfig), is_stored=True)
        except (msgspec.ValidationError, ValueError) as error:
            raise HttpError(400, str(error)[:500]) from None

    @api.route("GET", "/policies")
    async def list_policies(call: ManagementCall, query: Listing) -> Page[PolicyRow]:
        """The policies of the config file and of the store. Unless they are sorted, in the order tried."""
        sources = namespace_of(broker, call).sources.values()
        followers = Counter(
            each.options.policy
            for each in sources
            if each.options.policy and call.may("read", "queue", each.name)
        )
        rows = (_row(each, followers[each.config.name]) for each in policies.in_force(call.namespace))
        return page(rows, query, "name", "pattern", order=lambda row: -row.priority)

    @api.route("PUT", "/policies/{name}", needs="configure")
    async def put_policy(call: ManagementCall, name: str, body: NewPolicy) -> None:
        """Store a policy, or replace it. It applies at once, also to what exists."""
        policy, stored = checked(call, name, body), policies.stored(call.namespace)
        if name not in stored and len(stored) >= _STORED_MAX:
            raise HttpError(507, f"a namespace has at most {_STORED_MAX} stored policies")
        call.audit_action = "policy.change" if name in stored else "policy.add"
        call.audit_detail = msgspec.json.encode(body).decode()
        namespace = namespace_of(broker, call)
        policies.put(policy, namespace.records)
        namespace.apply_policies()

    @api.route("POST", "/policies/{name}/try", needs="configure")
    async def try_policy(call: ManagementCall, name: str, body: NewPolicy) -> Reach:
        """What a policy would apply to. Nothing is changed."""
        tried, namespace = policies.with_one_more(checked(call, name, body)), namespace_of(broker, call)
        names, over_limit = [], 0
        for count, source in enumerate(list(namespace.sources.values()), 1):
            options = tried.queue_options(namespace.name, source.name, source.options)
            if options.policy == name and isinstance(source, Queue | StoredStream):
                names.append(source.name)
                over_limit += _would_lose(source, options)
            if count % _QUEUES_PER_TURN == 0:
                await asyncio.sleep(0)
        exchanges = [
            each.name
            for each in (namespace.exchanges.values() if ALTERNATE in body.arguments else ())
            if (found := tried.of_exchange(namespace.name, each)) is not None and found.name == name
        ]
        return Reach(len(names), len(exchanges), sorted(names + exchanges)[:_NAMES_SHOWN_MAX], over_limit)

    @api.route("DELETE", "/policies/{name}", needs="configure")
    async def delete_policy(call: ManagementCall, name: str) -> None:
        """Delete a stored policy."""
        namespace = namespace_of(broker, call)
        require_changeable(call, name)
        if name not in policies.stored(namespace.name):
            raise HttpError(404, f"there is no policy {shown(name)}")
        call.audit_action = "policy.delete"
        policies.delete(namespace.name, name, namespace.records)
        namespace.apply_policies()


def _row(policy: Policy, queues: int) -> PolicyRow:
    each = policy.config
    source: Literal["config", "store"] = "store" if policy.is_stored else "config"
    apply_to: list[str] = list(each.apply_to)
    return PolicyRow(each.name, each.pattern, plain(each.arguments), apply_to, each.priority, source, queues)


def _would_lose(source: Queue | StoredStream, options: QueueOptions) -> bool:
    """By its length or size. A stream may also lose what is older than a new `x-max-age`."""
    is_over = UNSET < options.length_max < source.depth() or UNSET < options.bytes_max < source.size()
    return is_over and (options.is_stream or options.overflow == DROP_HEAD)
