"""What the routes and the twins add to a trace."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Final

from headrace.api.management.tracing import RoutePrediction
from headrace.broker.message import Message
from headrace.broker.routing.keys import filter_matches
from headrace.routes.formats.payloads import undecoded
from headrace.routes.items.item import Item
from headrace.routes.plan import RoutePlan
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.model.members import without_password
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.outbox import Notification
from headrace.twins.subscriptions.subscription import Subscription

_REMEMBERED_MAX: Final = 5000
_KEYS_MAX: Final = 200

Report = Callable[[str, str, str, str], None]  # a message's key, a place, an outcome and a detail
Awaited = tuple[str, int, str]  # an entity, the `modifiedAt` that is to be sent, and a message's key


def predict_routes(
    plans: Iterable[RoutePlan],
    namespace: str,
    message: Message,
    wants_entities: bool,
    paused: Container[str] = (),
) -> RoutePrediction:
    """Predicts what the routes will do. All twin mappings are tried, to catch readings on a wrong topic."""
    own = [plan for plan in plans if plan.config.namespace == namespace]
    takers = [
        plan for plan in own if any(filter_matches(each, message.topic) for each in plan.context.filters)
    ]
    steps = [(plan.context.place, "delayed", "it is paused") for plan in takers if plan.config.id in paused]
    if own and not takers:
        steps.append(("routes", "skipped", "no route subscribes to this topic"))
    copy = message.copy()  # the routes would reuse this decoding, which has no trace yet
    mappings = (
        (plan, plan.output) for plan in own if wants_entities and isinstance(plan.output, TwinMapping)
    )
    entities = frozenset(each for plan, mapping in mappings for each in _entities(plan, mapping, copy))
    return RoutePrediction(tuple(steps), entities)


def _entities(plan: RoutePlan, mapping: TwinMapping, message: Message) -> list[str]:
    """This runs inside a publish, so it raises nothing. The route itself reports what is wrong."""
    item = undecoded(message.topic, message.time_ms, message.body)  # the topic alone may name the twin
    with suppress(Exception):
        item = plan.decoder.item(message)
    return [_entity(mapping, part) for part in item.parts or [item]]


def _entity(mapping: TwinMapping, item: Item) -> str:
    with suppress(Exception):
        return mapping.twin(item).id
    return ""


class NotificationTracer:
    """Ties notifications to the messages that were written to an entity in the same commit."""

    def __init__(self, delivery_context: DeliveryContext, report: Report) -> None:
        self._delivery_context = delivery_context
        self._report = report
        self._written: OrderedDict[tuple[str, str], list[str]] = OrderedDict()
        # By subscription and entity: the keys, each with the `modifiedAt` that it waits to see sent.
        self._waiting: OrderedDict[tuple[str, str], list[tuple[int, str]]] = OrderedDict()

    def switch(self, is_on: bool) -> None:
        self._delivery_context.on_queued, self._delivery_context.on_attempt = (
            (self._queued, self._attempted) if is_on else (None, None)
        )
        if not is_on:
            self._written.clear()
            self._waiting.clear()

    def written(self, namespace: str, entity_id: str, key: str) -> None:
        _remember(self._written, (namespace, entity_id), key)
        # This runs after the subscriptions have matched the commit's readings.
        self._delivery_context.gate.before_commit(partial(self._forget, (namespace, entity_id), key))

    def hand_over(self, subscription: Subscription, notification: Notification) -> list[Awaited]:
        """What waits to see this sent, when another process is to send it."""
        awaited = []
        for entity_id in {entity.get("id") for entity in notification.items()} if self._waiting else ():
            waiting = self._waiting.pop((subscription.key, entity_id), ())
            awaited += [(entity_id, since, key) for since, key in waiting]
        return awaited

    def take_over(self, subscription: Subscription, awaited: Iterable[Awaited]) -> None:
        for entity_id, since, key in awaited:
            _remember(self._waiting, (subscription.key, entity_id), (since, key))

    def _forget(self, entity: tuple[str, str], key: str) -> None:
        if left := [each for each in self._written.pop(entity, ()) if each != key]:
            self._written[entity] = left

    def _queued(self, subscription: Subscription, entity: Any) -> None:
        if subscription.interval_ms is None and "modifiedAt" in entity:
            queued = {key for _, key in self._waiting.get((subscription.key, entity["id"]), ())}
            for key in self._written.get((subscription.namespace, entity["id"]), ()):
                if key in queued:
                    continue
                self._report(key, f"subscription {subscription.id}", "queued", "a notification")
                _remember(self._waiting, (subscription.key, entity["id"]), (entity["modifiedAt"], key))

    def _attempted(self, subscription: Subscription, notification: Notification, failure: str | None) -> None:
        if not self._waiting:
            return
        place, endpoint = f"subscription {subscription.id}", without_password(subscription.endpoint.uri)
        newest = {entity.get("id"): entity.get("modifiedAt", 0) for entity in notification.items()}
        for entity_id, modified_at in newest.items():
            waiting = self._waiting.get((subscription.key, entity_id), [])
            for key in {key: None for since, key in waiting if since <= modified_at}:
                self._report(key, place, "notified" if failure is None else "failed", failure or endpoint)
            if failure is None:
                waiting[:] = [pair for pair in waiting if pair[0] > modified_at]


def _remember(lists: OrderedDict[tuple[str, str], list[Any]], name: tuple[str, str], value: Any) -> None:
    values = lists.setdefault(name, [])
    values.append(value)
    del values[:-_KEYS_MAX]
    lists.move_to_end(name)
    if len(lists) > _REMEMBERED_MAX:
        lists.popitem(last=False)
