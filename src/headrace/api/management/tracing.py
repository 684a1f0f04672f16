"""Traces chosen messages. With no trace open, no hook is installed.

The broker's process decides which messages are traced, and keeps their steps. Other parts report steps as
plain data, by a message's key or an entity's id, so they may be in other processes.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Annotated, Final, NamedTuple

from msgspec import Meta

from headrace.api.management.framework import Input, ManagementCall, Time, View, time_text
from headrace.api.management.leases import PollBuffer
from headrace.api.management.messages import ShownMessage, show_message
from headrace.api.management.publish_taps import PublishTaps
from headrace.broker.message import TOPIC_EXCHANGE, Message
from headrace.broker.routing.keys import filter_matches
from headrace.broker.runtime import Runtime
from headrace.core.trace import Trace

MESSAGES_PER_SECOND_MAX: Final = 50
_STEPS_PER_MESSAGE_MAX: Final = 200
_FOLLOWED_MAX: Final = 5000
_SHOWN_BYTES_MAX: Final = 4096
_DETAIL_CHARS_MAX: Final = 1000
_OWNED_QUEUES: Final = (("queue $route/", "route "), ("queue $session/", "mqtt client "))
_MQTT_CLIENT: Final = "mqtt client "
_FROM_QUEUE: Final = "from queue "
_HIDDEN: Final = "hidden by your permissions"
_LOSSES: Final = frozenset({"dropped", "unrouted", "refused", "dead-lettered", "failed"})
_FEED_STEPS_MAX: Final = 20_000
_FEED_BYTES_MAX: Final = 4 << 20


class Selection(Input):
    """A message must match all that are given."""

    topic: Annotated[str, Meta(description="An MQTT filter.")] = ""
    client: Annotated[str, Meta(description="The publisher's client id, or its connection's name.")] = ""
    entity: Annotated[str, Meta(description="The twin that it is written to, or is meant for.")] = ""
    losses: Annotated[bool, Meta(description="Only those that are dropped, refused or fail somewhere.")] = (
        False
    )


class Step(View):
    """`message` is the same for all steps of one message. The first of them has its `content`."""

    message: str
    time: Time
    place: str
    outcome: str
    detail: str
    content: ShownMessage | None = None


class RoutePrediction(NamedTuple):
    """What the routes would make of a message."""

    # Steps that no route will report, since none will get the message.
    steps: tuple[tuple[str, str, str], ...] = ()
    entities: frozenset[str] = frozenset()  # the twins that their mappings name for it


# It takes a namespace, a message, and whether `entities` are wanted.
PredictRoutes = Callable[[str, Message, bool], RoutePrediction]


def message_key(message: Message) -> str:
    """The same in every process, and after the message has been stored."""
    head = f"{message.time_ms}\0{message.origin}\0{message.topic}\0".encode(errors="replace")
    return hashlib.blake2b(head + message.body, digest_size=6).hexdigest()


class OpenTrace:
    """One open trace."""

    def __init__(self, call: ManagementCall, selection: Selection) -> None:
        self.call = call
        self.selection = selection
        self.feed: PollBuffer[Step] = PollBuffer(_FEED_STEPS_MAX, _FEED_BYTES_MAX)
        self._second = 0
        self._taken = 0

    def could_want(self, namespace: str, message: Message) -> bool:
        topic, client = self.selection.topic, self.selection.client
        is_from_client = not client or message.origin in (client, f"amqp {client}", f"stomp {client}")
        if namespace != self.call.namespace or not is_from_client:
            return False
        return (not topic or filter_matches(topic, message.topic)) and self._may_read(message)

    def is_loss(self, outcome: str) -> bool:
        """A message that no route takes is a loss only in the trace of a twin.

        It may be meant for clients.
        """
        return outcome in _LOSSES or (outcome == "skipped" and bool(self.selection.entity))

    def takes_another(self, now_ms: int) -> bool:
        if now_ms // 1000 != self._second:
            self._second, self._taken = now_ms // 1000, 0
        self._taken += 1
        self.feed.missed += self._taken > MESSAGES_PER_SECOND_MAX
        return self._taken <= MESSAGES_PER_SECOND_MAX

    def visible_step(self, place: str, outcome: str, detail: str) -> tuple[str, str]:
        """The place and the detail, without anything that the user may not read."""
        may = self.call.may
        kind, _, name = place.partition(" ")
        if kind in ("queue", "stream"):
            if not may("read", "queue", name):
                return kind, _HIDDEN
        elif outcome == "delivered" and detail.startswith(_FROM_QUEUE):
            if not may("read", "queue", detail.removeprefix(_FROM_QUEUE)):
                return kind, _HIDDEN
            if not may("read", "management", "connections"):
                return kind, detail
        elif place.startswith(_MQTT_CLIENT):
            if not may("read", "management", "sessions"):
                return _MQTT_CLIENT.strip(), _HIDDEN
        elif kind == "route" and detail.startswith("alarm "):
            if not may("read", "entityType", "Alarm"):
                return place, _HIDDEN
        elif kind == "subscription":
            if not (may("read", "entityType", "*") and may("read", "management", "twins")):
                return "subscription", _HIDDEN
        elif (outcome in ("written", "looked up") and not may("read", "entityType", "*")) or (
            outcome == "published" and not may("read", "topic", detail)
        ):
            return place, _HIDDEN
        return place, detail

    def _may_read(self, message: Message) -> bool:
        if message.exchange == TOPIC_EXCHANGE:
            return self.call.may("read", "topic", message.topic)
        if message.exchange:
            return self.call.may("read", "exchange", message.exchange)
        return self.call.may("read", "queue", message.routing_key)


class Journey:
    """One message's steps. A trace may select it late: when it is written to an entity, or is lost."""

    def __init__(
        self, tracer: "Tracer", namespace: str, message: Message, undecided: list[OpenTrace]
    ) -> None:
        self.key = ""
        self.undecided = undecided
        self._entities: set[str] = set()  # that it is meant for, or was written to
        self._tracer = tracer
        self._namespace = namespace
        self._message: Message | None = message.copy()  # the original will refer to this journey
        self._watches: list[OpenTrace] = []
        self._steps: list[tuple[int, str, str, str]] = []

    def consider(self, entities: Iterable[str] = ()) -> None:
        """Shows it to the traces that now select it.

        Only shown messages count towards a trace's rate limit.
        """
        self._entities.update(entities)
        for watch in list(self.undecided):
            entity, losses = watch.selection.entity, watch.selection.losses
            if entity and entity not in self._entities:
                continue
            if not losses or any(watch.is_loss(outcome) for _, _, outcome, _ in self._steps):
                self._show_to(watch)
            elif not self.key and self._message is not None:  # a loss may be reported by its key
                self.key = self._tracer.follow(self, self._message)

    def _show_to(self, watch: OpenTrace) -> None:
        self.undecided.remove(watch)
        if self._message is None or not watch.takes_another(self._tracer.now_ms()):
            return
        self.key = self.key or self._tracer.follow(self, self._message)
        self._watches.append(watch)
        content = show_message(self._message, _SHOWN_BYTES_MAX)
        detail = self._message.topic + (f" from {self._message.origin}" if self._message.origin else "")
        watch.feed.add(Step(self.key, content.time, "broker", "accepted", detail, content), _SHOWN_BYTES_MAX)
        for step in self._steps:
            self._send(watch, *step)

    def settle(self) -> bool:
        """Returns whether any trace follows it, or still might."""
        if not self.undecided:
            self._message = None
        return bool(self._watches or self.undecided)

    def step(self, place: str, outcome: str, detail: str) -> None:
        for queue, owner in _OWNED_QUEUES:
            place = owner + place.removeprefix(queue) if place.startswith(queue) else place
        if len(self._steps) < _STEPS_PER_MESSAGE_MAX:
            step = (self._tracer.now_ms(), place, outcome, detail[:_DETAIL_CHARS_MAX])
            self._steps.append(step)
            for watch in self._watches:
                self._send(watch, *step)
        if outcome == "written":
            entity = detail.partition(": ")[0]
            self.consider([entity])
            if self.key:
                self._tracer.written(self._namespace, entity, self)
        elif self.undecided and (outcome in _LOSSES or outcome == "skipped"):
            self.consider()

    def _send(self, watch: OpenTrace, time_ms: int, place: str, outcome: str, detail: str) -> None:
        place, detail = watch.visible_step(place, outcome, detail)
        watch.feed.add(Step(self.key, time_text(time_ms), place, outcome, detail), len(place) + len(detail))


class Tracer:
    def __init__(self, runtime: Runtime, publish_taps: PublishTaps, predict_routes: PredictRoutes) -> None:
        self.on_switch: list[Callable[[bool], None]] = []  # the first trace opens, or the last one ends
        self.on_written: Callable[[str, str, str], None] | None = None  # a namespace, an entity, a key
        self.now_ms = runtime.clock.now_ms
        self._runtime = runtime
        self._publish_taps = publish_taps
        self._predict_routes = predict_routes
        self._watches: list[OpenTrace] = []
        self._followed: OrderedDict[str, Journey] = OrderedDict()
        self._repeats = 0

    def open(self, call: ManagementCall, selection: Selection) -> OpenTrace:
        self._watches.append(OpenTrace(call, selection))
        if len(self._watches) == 1:
            self._publish_taps.add(self._see)
            self._switch(True)
        return self._watches[-1]

    def close(self, watch: OpenTrace) -> None:
        self._watches.remove(watch)
        # Free the buffer, since a traced message in a queue may keep this object alive.
        watch.feed = PollBuffer(0, 0)
        if not self._watches:
            self._publish_taps.remove(self._see)
            self._followed.clear()
            self._switch(False)

    def step(self, key: str, place: str, outcome: str, detail: str) -> None:
        """For a part that does not have the message's own `Trace`. An unknown key is ignored."""
        if key in self._followed:
            self._followed[key].step(place, outcome, detail)

    def follow(self, journey: Journey, message: Message) -> str:
        key = message_key(message)
        if key in self._followed:  # an identical message came in the same millisecond
            self._repeats += 1
            key = f"{key}-{self._repeats}"
        self._followed[key] = journey
        if len(self._followed) > _FOLLOWED_MAX:
            self._followed.popitem(last=False)
        return key

    def written(self, namespace: str, entity: str, journey: Journey) -> None:
        if self.on_written is not None:
            self.on_written(namespace, entity, journey.key)

    def _refused(self, namespace: str, message: Message, cause: str) -> None:
        self._see(namespace, message)
        if message.trace is not None:
            message.trace.step("broker", "refused", cause)

    def _retrace(self, message: Message) -> None:
        if (journey := self._followed.get(message_key(message))) is not None:
            message.trace = Trace(journey.step)

    def _switch(self, is_on: bool) -> None:
        self._runtime.retracer = self._retrace if is_on else None
        self._runtime.refusal_tracer = self._refused if is_on else None
        for listener in self.on_switch:
            listener(is_on)

    def _see(self, namespace: str, message: Message) -> None:
        if message.trace is not None:  # a route's output, which goes on with the journey of its input
            return
        watches = [watch for watch in self._watches if watch.could_want(namespace, message)]
        if not watches:
            return
        prediction = RoutePrediction()
        if message.exchange == TOPIC_EXCHANGE and not message.via:
            prediction = self._predict_routes(
                namespace, message, any(watch.selection.entity for watch in watches)
            )
        journey = Journey(self, namespace, message, list(watches))
        journey.consider(prediction.entities)
        if journey.settle():
            message.trace = Trace(journey.step)
            for step in prediction.steps:
                journey.step(*step)
