"""The management API and /metrics. Each `manage_*` needs only the part that it names."""

import socket
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from headrace.access.audit import AuditEvent
from headrace.api.console.files import add_console
from headrace.api.management import samples
from headrace.api.management.alarms import add_alarms, alarm_samples
from headrace.api.management.audit import add_audit
from headrace.api.management.connections import add_connections, add_sessions
from headrace.api.management.delayed import add_delayed
from headrace.api.management.figures import Sample, Source
from headrace.api.management.framework import ManagementApi
from headrace.api.management.history import add_history
from headrace.api.management.local_routes import LocalRoutes
from headrace.api.management.loop_turns import longest_turn, turn_samples
from headrace.api.management.metrics import add_metrics
from headrace.api.management.namespaces import TenantControl, add_namespaces
from headrace.api.management.nodes import Node, add_config, add_nodes
from headrace.api.management.openapi import add_openapi
from headrace.api.management.overview import add_overview
from headrace.api.management.policies import add_policies
from headrace.api.management.producers import add_producers
from headrace.api.management.publish_taps import PublishTaps
from headrace.api.management.publishing import add_messages
from headrace.api.management.queues import add_queues
from headrace.api.management.receivers import add_receivers, receiver_samples
from headrace.api.management.recent_messages import add_recent_messages
from headrace.api.management.retained import add_retained
from headrace.api.management.rights import add_rights
from headrace.api.management.routes import RouteControl
from headrace.api.management.search_advice import add_search_advice
from headrace.api.management.sinks import add_bridges, add_sinks
from headrace.api.management.sources import source_samples
from headrace.api.management.subscriptions import add_subscriptions
from headrace.api.management.topics import add_topics
from headrace.api.management.topology import add_topology
from headrace.api.management.trace_hooks import NotificationTracer, predict_routes
from headrace.api.management.traces import add_traces
from headrace.api.management.tracing import PredictRoutes, RoutePrediction, Tracer
from headrace.api.management.trends import add_trends
from headrace.api.management.twin_edits import add_twin_edits
from headrace.api.management.twin_map import add_twin_map
from headrace.api.management.twins import add_entities
from headrace.api.management.users import add_users
from headrace.api.publish import add_publishing
from headrace.broker.message import Message
from headrace.config.cluster import ROLES
from headrace.core.loop_monitor import LOOP_MONITOR
from headrace.server.definitions import manage_definitions
from headrace.server.namespaces import LocalTenants, configured_namespaces
from headrace.server.parts import Parts
from headrace.server.resources import resident_bytes
from headrace.server.stored_routes import ListStoredRoutes
from headrace.server.twin_corrections import manage_corrections
from headrace.wires.addresses import address_text
from headrace.wires.product import product_version


@asynccontextmanager
async def running(parts: Parts) -> AsyncIterator[None]:
    api, started_s = ManagementApi(parts.router, parts.audit), parts.clock.now_ms() // 1000

    def predict(namespace: str, message: Message, wants_entities: bool) -> RoutePrediction:
        routes = parts.routes.routes
        paused = [name for name, route in routes.items() if route.paused]
        return predict_routes(
            (route.plan for route in routes.values()), namespace, message, wants_entities, paused
        )

    async def nodes() -> list[Node]:
        addresses = {wire: address_text(*address) for wire, address in parts.listeners.addresses.items()}
        roles, uptime_s = [str(role) for role in ROLES], parts.clock.now_ms() // 1000 - started_s
        node = Node(
            socket.gethostname(), product_version(), "up", roles, uptime_s, resident_bytes(), addresses
        )
        node.refused_reload = parts.refused_reload
        node.longest_turn = longest_turn(LOOP_MONITOR.longest())
        return [node]

    async def process() -> list[Sample]:
        return [("start_time_seconds", (), started_s), *process_samples()]

    async def events() -> Iterable[AuditEvent]:
        return parts.audit.events()

    of_broker, tracer = manage_broker(api, parts, predict)
    of_routes = manage_routes(api, parts, LocalRoutes(parts.routes, parts.broker))
    of_twins = manage_twins(api, parts, parts.stored_routes.listed)
    manage_server(api, parts, [process, of_broker, of_routes, of_twins])
    add_openapi(api)
    add_nodes(api, nodes)
    add_audit(api, events)
    manage_namespaces(api, parts, LocalTenants(parts.twins))
    notifications = NotificationTracer(parts.twins.subscriptions.delivery_context, tracer.step)
    tracer.on_switch.append(notifications.switch)
    tracer.on_written = notifications.written
    yield


def manage_broker(api: ManagementApi, parts: Parts, predict: PredictRoutes) -> tuple[Source, Tracer]:
    """Adds the API of the broker, and of its listeners, sinks and bridges."""
    broker, listeners = parts.broker, parts.listeners.by_name
    publish_taps = PublishTaps(broker.runtime)
    tracer = Tracer(broker.runtime, publish_taps, predict)
    add_connections(api, listeners)
    add_sessions(api, parts.mqtt)
    add_topics(api, broker, publish_taps)
    add_recent_messages(api, broker, publish_taps)
    add_publishing(api, broker)
    add_messages(api, broker)
    add_queues(api, broker, parts.access.principal)
    add_topology(api, broker, listeners)
    add_policies(api, broker)
    add_retained(api, broker)
    add_producers(api, broker)
    add_delayed(api, broker)
    add_sinks(api, parts.sinks, parts.stalls)
    add_bridges(api, parts.bridges, parts.stalls)
    add_traces(api, tracer, parts.clock)

    async def source() -> list[Sample]:
        return [
            *samples.broker_samples(broker, parts.mqtt),
            *samples.listener_samples(listeners, parts.http),
            *source_samples(parts.sources, parts.stalls),
            *samples.sink_samples(parts.sinks, parts.bridges, parts.stalls),
            ("logins_refused_total", (), parts.logins.refused),
        ]

    return source, tracer


def manage_namespaces(api: ManagementApi, parts: Parts, tenants: TenantControl) -> None:
    listeners = parts.listeners.by_name
    stored = (parts.stored_routes.stored, parts.stored_sources.stored)
    add_namespaces(api, parts.broker, tenants, listeners, lambda: configured_namespaces(parts.config), stored)


def manage_routes(api: ManagementApi, parts: Parts, control: RouteControl) -> Source:
    """Everything under /api/v1/routes and /api/v1/sources."""
    manage_definitions(api, parts, control)

    async def source() -> list[Sample]:
        return samples.route_samples(await control.stats())

    return source


def manage_twins(api: ManagementApi, parts: Parts, stored_routes: ListStoredRoutes) -> Source:
    """Everything under /api/v1/twins and /api/v1/alarms."""
    twins = parts.twins
    add_entities(api, twins)
    add_twin_edits(api, twins)
    add_search_advice(api, twins)
    add_twin_map(api, twins)
    add_history(api, twins)
    add_trends(api, twins)
    manage_corrections(api, parts, stored_routes)
    add_subscriptions(api, twins)
    add_alarms(api, twins, parts.clock)
    add_receivers(api, parts.receivers, parts.stalls)

    async def source() -> list[Sample]:
        of_alarms = alarm_samples(twins.alarms) + receiver_samples(parts.receivers, parts.stalls)
        return await samples.twin_samples(twins, parts.stalls, parts.write_holds) + of_alarms

    return source


def manage_server(api: ManagementApi, parts: Parts, sources: Sequence[Source]) -> None:
    add_overview(api, sources, parts.clock, lambda: parts.config.site().device)
    add_metrics(api, sources)
    add_config(api, lambda: parts.loaded.document)
    add_users(api, parts.access)
    add_rights(api)
    add_console(parts.router)


def process_samples() -> list[Sample]:
    return [
        ("memory_bytes", (), resident_bytes()),
        ("cpu_seconds_total", (), time.process_time()),
        *turn_samples(LOOP_MONITOR.longest(), [LOOP_MONITOR.counts]),
    ]
