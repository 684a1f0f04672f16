"""What each part counts, as plain data. The overview and /metrics both add these up.

A label's values come from the config or from a fixed list, never from clients, so they stay few.
The exceptions are the names of queues and namespaces, which `queueSeriesMax` and `namespacesMax` bound.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Final, NamedTuple

Labels = tuple[str, ...]
Sample = tuple[str, Labels, float]  # a name in `METRICS`, the values of its labels, and the figure
Source = Callable[[], Awaitable[list[Sample]]]

PREFIX: Final = "headrace_"
QUEUE_LABELS: Final = ("namespace", "queue")


class Metric(NamedTuple):
    """One whose name ends in `_total` is a counter."""

    help: str
    labels: Labels = ()


METRICS: Final = {
    "start_time_seconds": Metric("When the server started, as Unix time."),
    "memory_bytes": Metric("Resident memory."),
    "cpu_seconds_total": Metric("Processor time used."),
    "loop_turn_longest_seconds": Metric("The event loop's longest turn in the last minute.", ("cause",)),
    "loop_long_turns_total": Metric("Turns that held the event loop for over 10 ms.", ("cause",)),
    "node_up": Metric("In a cluster, 1 while the node is heard from.", ("node",)),
    "node_ready": Metric("In a cluster, 1 while the node reaches all that its roles need.", ("node",)),
    "alarm": Metric("1 while publishers are held back for this reason.", ("reason",)),
    "link_stalled": Metric("Links that have work and make no progress.", ("kind", "name")),
    "link_dead_letters": Metric("Dead letters of links that wait to be sent back.", ("kind", "name")),
    "connections": Metric("Open connections.", ("wire",)),
    "connections_refused_total": Metric("Connections refused at the listener's limit.", ("wire",)),
    "logins_refused_total": Metric("Logins that were refused."),
    "http_responses_total": Metric("HTTP responses.", ("status",)),
    "received_total": Metric("Messages that clients published.", ("wire",)),
    "delivered_total": Metric("Messages delivered to clients.", ("wire",)),
    "published_total": Metric("Messages published, by clients, routes and bridges."),
    "unrouted_total": Metric("Messages that nothing subscribed to."),
    "discarded_total": Metric("Those of them that were neither retained nor the server's own events."),
    "dropped_total": Metric("Messages and notifications that were dropped.", ("part", "reason")),
    "queues": Metric("Queues that clients can use."),
    "streams": Metric("Streams."),
    "queued_messages": Metric("Messages that wait in queues and sessions, without the routes' backlogs."),
    "unacked_messages": Metric("Messages that are delivered and not yet acknowledged."),
    "queue_depth": Metric("Messages that wait in the queue, or that the stream holds.", QUEUE_LABELS),
    "queue_consumers": Metric("The queue's consumers.", QUEUE_LABELS),
    "queue_unacked": Metric("The queue's deliveries that are not yet acknowledged.", QUEUE_LABELS),
    "queue_published_total": Metric("Messages that the queue took.", QUEUE_LABELS),
    "queue_delivered_total": Metric("Messages that the queue delivered.", QUEUE_LABELS),
    "queues_without_series": Metric("Queues and streams beyond `broker.queueSeriesMax`."),
    "retained_messages": Metric("Retained messages."),
    "sessions": Metric("MQTT sessions."),
    "producers_stuck": Metric("Producers that send nothing but duplicates."),
    "route_paused": Metric("1 while the route is paused.", ("route",)),
    "route_backlog": Metric("Messages that wait for the route.", ("route",)),
    "route_received_total": Metric("Messages that the route took from its backlog.", ("route",)),
    "route_sent_total": Metric("Messages that reached the route's target.", ("route", "target")),
    "route_filtered_total": Metric("Messages that the route's stages dropped on purpose.", ("route",)),
    "route_dead_letters_total": Metric("Messages that the route could not handle.", ("route",)),
    "entities": Metric("Entities, in all tenants."),
    "readings_in_future_total": Metric("Readings dated over 5 s after their arrival: a clock is wrong."),
    "twin_changes_total": Metric("Changes to twins: readings, and each instance of an API write."),
    "entity_writes_total": Metric("Writes to an entity through an API."),
    "ngsi_ld_writes_total": Metric("NGSI-LD requests that wrote something. A batch is one."),
    "alarms_active": Metric("Alarms whose condition holds.", ("severity",)),
    "alarms_unacknowledged": Metric("Alarms that are neither acknowledged nor shelved.", ("severity",)),
    "alarms_shelved": Metric("Alarms that are shelved.", ("severity",)),
    "alarm_events_total": Metric("Steps in the life cycle of alarms.", ("event",)),
    "needs_attention": Metric(
        "Unacknowledged alarms, and failing subscriptions and registrations.", ("kind", "namespace")
    ),
    "subscriptions": Metric("NGSI-LD subscriptions."),
    "subscriptions_failing": Metric("Active subscriptions whose last notification failed."),
    "notifications_total": Metric("Notifications that their endpoints accepted."),
    "notification_failures_total": Metric("Attempts to notify that failed."),
    "notification_backlog": Metric("Notifications that wait."),
    "registrations": Metric("Context source registrations."),
    "source_connected": Metric("1 while the source is connected.", ("source",)),
    "source_failing_signals": Metric("Signals of a connected source that cannot be read.", ("source",)),
    "source_readings_total": Metric("Readings that the source published.", ("source",)),
    "source_missed_total": Metric("Polls skipped, and overflows and unread gaps on the server.", ("source",)),
    "sink_failing": Metric("1 while the sink's last attempt failed.", ("sink",)),
    "sink_backlog": Metric("Records not yet safely delivered, with those in an open file.", ("sink",)),
    "sink_delivered_total": Metric("Records that the sink delivered.", ("sink",)),
    "sink_dead_letters_total": Metric("Records that the sink could not write.", ("sink",)),
    "sink_missed_total": Metric("Offsets that the sink's stream dropped before it read them.", ("sink",)),
    "bridge_connected": Metric("1 while the bridge is connected.", ("bridge",)),
    "bridge_backlog": Metric("Messages that wait for the other broker.", ("bridge",)),
    "bridge_messages_total": Metric("Messages over the bridge.", ("bridge", "direction")),
}


class Figures:
    """Samples of one name and labels, as several processes give them, are added together."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.by_name: dict[str, dict[Labels, float]] = {name: {} for name in METRICS}
        for name, labels, value in samples:
            series, key = self.by_name[name], tuple(labels)
            series[key] = series.get(key, 0) + value

    def total(self, name: str, *wanted: str) -> float:
        """Adds up the series whose last label values are `wanted`."""
        series = self.by_name[name].items()
        return sum(value for labels, value in series if labels[len(labels) - len(wanted) :] == wanted)


async def gather(sources: Sequence[Source]) -> Figures:
    answers = await asyncio.gather(*(source() for source in sources))
    return Figures(sample for samples in answers for sample in samples)
