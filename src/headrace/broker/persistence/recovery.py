"""Rebuilds a namespace from its records. Backlogs stay on disk: only their summaries are read."""

from headrace.broker.namespace import BINDING_KIND, EXCHANGE_KIND, SOURCE_KIND, Namespace
from headrace.broker.persistence.journal import LogSummary
from headrace.broker.persistence.packing import unpack
from headrace.broker.queues.options import options_from_row
from headrace.broker.queues.queue import Queue
from headrace.broker.routing.binding import Destination
from headrace.broker.streams.stored_stream import START_KIND, StoredStream
from headrace.broker.streams.stream import CURSORS_KIND

# The summaries of each queue's or stream's logs, by its first log number.
LogsBySource = dict[int, dict[int, LogSummary]]


def recover(namespace: Namespace, logs: LogsBySource) -> None:
    """Restores the namespace, and removes the logs that belong to it from `logs`."""
    records = namespace.records
    namespace.restoring = True
    for name, value in records.restored(EXCHANGE_KIND).items():
        kind, auto_delete, internal, arguments = unpack(value)
        namespace.declare_exchange(name, kind, True, auto_delete, internal, arguments)
    _recover_sources(namespace, logs)
    for value in records.restored(BINDING_KIND).values():
        exchange, to_exchange, name, key, arguments, is_filter, *owners = unpack(value)
        destination: Destination = namespace.exchanges[name] if to_exchange else namespace.sources[name]
        tickets = tuple(map(tuple, owners))
        namespace.bind(namespace.exchanges[exchange], destination, key, arguments, is_filter, owners=tickets)
    namespace.restoring = False
    publishing = namespace.publishing
    publishing.producers.restore()
    publishing.retained.restore()
    namespace.fan_outs.restore()
    for log, summary in logs.pop(publishing.delayed.first_log, {}).items():
        publishing.delayed.restore(log, summary)


def _recover_sources(namespace: Namespace, logs: LogsBySource) -> None:
    records = namespace.records
    starts = records.restored(START_KIND)
    cursors = records.restored(CURSORS_KIND)
    for name, value in records.restored(SOURCE_KIND).items():
        first_log, options = unpack(value)
        namespace.runtime.reserve_logs(first_log)
        start = unpack(starts[name]) if name in starts else 0
        source = namespace.add_source(name, options_from_row(options), first_log, start)
        summaries = logs.pop(first_log, {})
        if isinstance(source, Queue):
            for log, summary in summaries.items():
                source.backlog.restore(log, summary)
        elif isinstance(source, StoredStream):
            source.restore_cursors(cursors.pop(name, None))
            for summary in summaries.values():
                source.stored_log.restore(summary)
    namespace.view_cursors = cursors
