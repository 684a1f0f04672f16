"""The broker's side of a sink: the stream that buffers for it, and its cursor."""

import logging
from collections.abc import Iterable

from headrace.broker.broker import Broker
from headrace.broker.namespace import Namespace
from headrace.broker.queues.options import DROP_HEAD, HOLD, REJECT, QueueOptions
from headrace.broker.streams.stream import Stream
from headrace.sinks.config import StreamConfig

log = logging.getLogger(__name__)

_CURSOR_PREFIX = "sink:"
_DEAD_LETTER_CURSOR_PREFIX = "sink-set-aside:"
_OVERFLOWS = {"block": HOLD, "dropOldest": DROP_HEAD, "rejectNew": REJECT}


def cursor_name(sink: str) -> str:
    return _CURSOR_PREFIX + sink


def dead_letter_cursor_name(sink: str) -> str:
    """A second cursor, for the dead letters of an open file, so that a crash does not repeat them."""
    return _DEAD_LETTER_CURSOR_PREFIX + sink


def check(broker: Broker, config: StreamConfig) -> None:
    """Raises `ValueError` if the stream's name is taken by something that the sink cannot use."""
    namespace = broker.namespaces.get(config.namespace)
    found = None if namespace is None else namespace.sources.get(config.stream_name)
    if found is not None and not isinstance(found, Stream):
        raise ValueError(f"{found.name!r} is a queue, not a stream; choose another name")
    if found is not None and config.source is None and not found.options.system:
        raise ValueError(f"a stream {found.name!r} exists; to read it, add `source: {found.name}`")


def declare(namespace: Namespace, config: StreamConfig) -> None:
    buffer = config.buffer
    arguments = {
        "x-queue-type": "stream",
        "x-max-length-bytes": buffer.max_disk_bytes,
        "x-overflow": _OVERFLOWS[buffer.on_full],
    }
    if buffer.max_age_secs:
        arguments["x-max-age"] = f"{buffer.max_age_secs}s"
    options = QueueOptions(arguments)
    options.system = options.drop_consumed = True
    namespace.ensure(config.name, options)


def release_unused(broker: Broker, configs: Iterable[StreamConfig], delete_empty: bool) -> None:
    """Forget the cursors of sinks that are gone. What waits in such a sink's own buffer is kept for it."""
    readers = {(config.namespace, config.stream_name, config.name) for config in configs}
    for namespace in broker.namespaces.values():
        for name, holds in namespace.stream_holds.items():
            for cursor in list(holds):
                if (namespace.name, name, cursor.removeprefix(_CURSOR_PREFIX)) not in readers:
                    del holds[cursor]
        for stream in [source for source in namespace.sources.values() if isinstance(source, Stream)]:
            for cursor, offset in list(stream.cursors.items()):
                sink = cursor.removeprefix(_CURSOR_PREFIX)
                if sink == cursor or (namespace.name, stream.name, sink) in readers:
                    continue
                waiting = stream.log.next_offset() - max(offset, stream.log.first_offset())
                if not (stream.options.system and stream.name == sink):
                    stream.set_cursor(cursor, None)
                    stream.set_cursor(dead_letter_cursor_name(sink), None)
                elif waiting > 0:
                    log.warning("stream %s has no sink; its %d records wait until it has one", sink, waiting)
                elif delete_empty and len(stream.cursors) == 1:
                    namespace.delete(stream)
