"""Offers the twins' journal to the broker, as read-only streams in every namespace."""

from collections.abc import Callable
from urllib.parse import quote

import msgspec

from headrace.broker.broker import Broker
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.broker.properties import Properties
from headrace.broker.streams.log import Slice
from headrace.twins.log import feed
from headrace.twins.log.journal import TwinJournal
from headrace.twins.model.times import format_instant
from headrace.twins.tenants import Tenants, is_snapshot

# AMQP limits a routing key to 255 bytes. The whole id is in the body and in a header.
_KIND_LENGTH_MAX = 60
_ID_LENGTH_MAX = 170


class ChangeStreams:
    def __init__(self, journal: TwinJournal, broker: Broker, tenants: Tenants) -> None:
        self.tenants = tenants
        self.journal = journal
        # Only streams whose reader waits for more are told of a new batch, so idle namespaces cost nothing.
        self.waiting: set[_ChangeStreamView] = set()
        self._broker = broker
        for namespace in broker.namespaces.values():
            self._offer(namespace)
        broker.on_new_namespace.append(self._offer)
        journal.on_batch.append(self._grew)

    def _offer(self, namespace: Namespace) -> None:
        self.waiting.update(
            _ChangeStreamView(self, namespace, name) for name in feed.STREAMS if name not in namespace.sources
        )

    def _grew(self) -> None:
        for name in self.journal.namespaces:  # a tenant is a namespace of the broker too
            if name != feed.EVERY_NAMESPACE and not is_snapshot(name):
                self._broker.namespace(name)
        if self.waiting:
            views, self.waiting = self.waiting, set()
            for view in views:
                view.stream.grew()


class _ChangeStreamView:
    def __init__(self, streams: ChangeStreams, namespace: Namespace, name: str) -> None:
        self._streams = streams
        self._journal = streams.journal
        self._namespace = namespace.name
        self._name = name
        self.stream = namespace.add_view(name, self)

    def first_offset(self) -> int:
        return self._journal.first_offset

    def next_offset(self) -> int:
        self._streams.waiting.add(self)
        return self._journal.stored_end

    def size(self) -> int:
        """A view stores nothing itself, since its bytes are the journal's."""
        return 0

    def read(self, offset: int, done: Callable[[Slice, int], None]) -> None:
        self._streams.waiting.add(self)
        offset = max(offset, self._streams.tenants.first_offset(self._namespace))

        def show(events: list[feed.ChangeEvent], following: int) -> None:
            done([(event.offset, change_message(self._name, event)) for event in events], following)

        feed.read(self._journal, self._namespace, self._name, offset, show)

    def seek(self, time_ms: int, done: Callable[[int], None]) -> None:
        feed.seek(self._journal, time_ms * 1000, done)


def change_message(stream: str, event: feed.ChangeEvent) -> Message:
    levels = [_level(event.kind)[:_KIND_LENGTH_MAX]] if event.kind else []
    topic = "/".join([stream, *levels, _level(event.id)[:_ID_LENGTH_MAX]])
    body = {
        "operation": event.operation,
        "at": format_instant(event.at),
        "id": event.id,
        "data": event.data,
    }
    properties = Properties()
    properties.content_type = "application/json"
    properties.message_id = f"{stream}-{event.offset}"
    properties.headers = {"operation": event.operation, "x-partition-key": event.id}
    return Message(topic, msgspec.json.encode(body), event.at // 1000, 1, properties=properties)


def _level(text: str) -> str:
    """Free of every wire's separators and wildcards."""
    return quote(text, ":").replace(".", "%2E")
