"""Reads each part's own counters on request, so metrics add no cost to the hot paths."""

import heapq
from collections.abc import Iterable, Mapping

from headrace.api.management.figures import Sample
from headrace.api.management.routes import RouteRow
from headrace.broker.broker import Broker
from headrace.broker.queues.queue import Queue
from headrace.broker.streams.stored_stream import StoredStream
from headrace.core.stalls import Stalls
from headrace.routes.intake import queue_name
from headrace.sinks.service import Sinks
from headrace.twins.facade import Twins
from headrace.wires.http.service import HttpService
from headrace.wires.listener import wire_of
from headrace.wires.mqtt.bridge.bridge import Bridge
from headrace.wires.mqtt.service import MqttService
from headrace.wires.tcp import Listener


def broker_samples(broker: Broker, mqtt: MqttService) -> list[Sample]:
    runtime, namespaces = broker.runtime, broker.namespaces.values()
    sources = [source for namespace in namespaces for source in namespace.sources.values()]
    queues = [source for source in sources if isinstance(source, Queue)]
    backlog = sum(queue.depth() for queue in queues if not queue.name.startswith(queue_name("")))
    return [
        *(("alarm", (reason,), 1) for reason in runtime.flow.resource_alarms),
        *(("received_total", (wire,), each.received) for wire, each in runtime.traffic.items()),
        *(("delivered_total", (wire,), each.delivered) for wire, each in runtime.traffic.items()),
        *(("dropped_total", ("broker", reason), count) for reason, count in runtime.drops.items()),
        ("dropped_total", ("broker", "duplicate"), sum(each.publishing.duplicates for each in namespaces)),
        ("published_total", (), sum(each.publishing.published for each in namespaces)),
        ("unrouted_total", (), sum(each.publishing.unrouted for each in namespaces)),
        ("discarded_total", (), sum(each.publishing.discarded for each in namespaces)),
        ("queues", (), sum(not queue.options.system for queue in queues)),
        ("streams", (), sum(isinstance(source, StoredStream) for source in sources)),
        ("queued_messages", (), backlog),
        ("unacked_messages", (), sum(queue.unacked for queue in queues)),
        ("retained_messages", (), sum(each.retained.count() for each in namespaces)),
        ("producers_stuck", (), sum(each.publishing.producers.stuck for each in namespaces)),
        ("sessions", (), sum(len(sessions.by_client) for sessions in mqtt.by_namespace.values())),
        *_queue_samples(broker),
    ]


def _queue_samples(broker: Broker) -> list[Sample]:
    """Exclusive queues are left out, since each connection's has a new name."""
    shared = [
        (namespace.name, source)
        for namespace in broker.namespaces.values()
        for source in namespace.sources.values()
        if not source.options.system and source.owner is None and isinstance(source, Queue | StoredStream)
    ]
    deepest = heapq.nlargest(broker.runtime.config.queue_series_max, shared, lambda each: each[1].depth())
    samples: list[Sample] = [("queues_without_series", (), len(shared) - len(deepest))]
    for namespace_name, source in deepest:
        labels = (namespace_name, source.name)
        samples += [
            ("queue_depth", labels, source.depth()),
            ("queue_consumers", labels, len(source.consumers)),
            ("queue_unacked", labels, source.unacked if isinstance(source, Queue) else 0),
            ("queue_published_total", labels, source.published),
            ("queue_delivered_total", labels, source.delivered),
        ]
    return samples


def listener_samples(listeners: Mapping[str, Listener], http: HttpService) -> list[Sample]:
    return [
        *(("connections", (wire_of(key),), len(each.connections)) for key, each in listeners.items()),
        *(("connections_refused_total", (wire_of(key),), each.refused) for key, each in listeners.items()),
        *(("http_responses_total", (str(status),), count) for status, count in http.responses.items()),
    ]


def sink_samples(sinks: Sinks, bridges: Mapping[str, Bridge], stalls: Stalls) -> list[Sample]:
    samples: list[Sample] = []
    for name, sink in sinks.running.items():
        samples += [
            ("sink_failing", (name,), int(sink.error is not None)),
            ("sink_backlog", (name,), sink.feed.backlog),
            ("sink_delivered_total", (name,), sink.delivered),
            ("sink_dead_letters_total", (name,), sink.feed.dead_letters.count),
            ("sink_missed_total", (name,), sink.feed.missed),
            ("link_stalled", ("sink", name), int(name in stalls.stalled("sink"))),
            ("link_dead_letters", ("sink", name), sink.feed.dead_letters.waiting),
        ]
    for name, bridge in bridges.items():
        samples += [
            ("bridge_connected", (name,), int(bridge.connected)),
            ("bridge_backlog", (name,), bridge.outbound.backlog),
            ("bridge_messages_total", (name, "in"), bridge.inbound.received),
            ("bridge_messages_total", (name, "out"), bridge.outbound.sent),
            ("link_stalled", ("bridge", name), int(name in stalls.stalled("bridge"))),
            ("link_dead_letters", ("bridge", name), bridge.outbound.dead_letters.waiting),
        ]
    return samples


def route_samples(routes: Iterable[RouteRow]) -> list[Sample]:
    samples: list[Sample] = []
    for route in routes:
        label, sent = (route.id,), route.out + route.twin_writes + route.stream_appends
        samples += [
            ("route_paused", label, int(route.paused)),
            ("route_backlog", label, route.queue_depth),
            ("route_received_total", label, route.received - route.queue_depth),
            ("route_sent_total", (route.id, route.target.partition(":")[0]), sent),
            ("route_filtered_total", label, sum(sum(stage.dropped.values()) for stage in route.stages)),
            ("route_dead_letters_total", label, route.dead_letters),
            ("dropped_total", ("routes", "skipped"), route.skipped),
            ("dropped_total", ("routes", "publish_failed"), route.publish_failures),
        ]
    return samples


async def twin_samples(twins: Twins, stalls: Stalls, write_holds: Iterable[str]) -> list[Sample]:
    shards = await twins.local.counts()
    entities = sum(shard.entities.get(tenant, 0) for tenant in twins.tenants for shard in shards)
    health, failing = await twins.subscriptions.health(stalls.stalled("subscription"))
    totals = health.totals
    registrations = [
        (tenant, each) for tenant in twins.tenants for each in twins.registry.in_namespace(tenant)
    ]
    return [
        *(("alarm", (reason,), 1) for reason in write_holds),
        ("link_stalled", ("subscription", ""), len(health.stalled)),
        ("link_stalled", ("federation", ""), len(stalls.stalled("federation"))),
        ("entities", (), entities),
        ("twin_changes_total", (), sum(shard.changes for shard in shards)),
        ("entity_writes_total", (), sum(shard.writes for shard in shards)),
        ("ngsi_ld_writes_total", (), twins.write_requests),
        ("readings_in_future_total", (), sum(shard.readings_ahead for shard in shards)),
        ("subscriptions", (), sum(1 for _ in twins.subscriptions)),
        ("subscriptions_failing", (), len(failing)),
        *(("needs_attention", ("subscription", each.namespace), 1) for each in failing),
        *(
            ("needs_attention", ("registration", tenant), 1)
            for tenant, each in registrations
            if each.health.failure is not None
        ),
        ("notifications_total", (), totals["sent"]),
        ("notification_failures_total", (), totals["failed"]),
        ("notification_backlog", (), health.backlog),
        ("registrations", (), len(registrations)),
        ("dropped_total", ("twins", "notification_backlog_full"), totals["backlog_full"]),
        ("dropped_total", ("twins", "notification_withheld"), totals["withheld"]),
        ("link_dead_letters", ("subscription", ""), health.dead_letters),
    ]
