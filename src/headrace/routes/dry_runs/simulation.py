"""Routes run on a simulated clock, with no broker, store or twins: each output is described instead."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from headrace.broker.message import Message
from headrace.broker.routing.keys import filter_matches
from headrace.core.clock import ManualClock
from headrace.core.trace import Trace
from headrace.routes.config import ProcessorConfig, RouteConfig
from headrace.routes.dry_runs.simulated_twins import SimulatedTwins
from headrace.routes.formats import payloads
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.lookup.reads import TwinReads
from headrace.routes.pipeline import OnFailure
from headrace.routes.plan import RoutePlan, feeding_order
from headrace.routes.targets.addressing import LOCAL, NONE, STREAM, TargetAddressing
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.alarms import life_cycle
from headrace.twins.model.names import is_uri
from headrace.twins.model.times import format_instant
from headrace.twins.rollups.config import RollupConfig
from headrace.twins.write.checks import ReadingError, check_readings
from headrace.twins.write.names import attribute_name

_TICKS_PER_WAIT_MAX = 1000


class Simulation:
    def __init__(
        self,
        settings: ProcessorConfig,
        routes: list[RouteConfig],
        folder: Path,
        start_ms: int,
        twin_reads: TwinReads | None = None,
    ) -> None:
        """Lookups read `twin_reads`, or by default the simulation's own twins. Raises `ConfigError`."""
        self.outputs: list[dict[str, Any]] = []
        self.steps: list[dict[str, str]] = []  # what became of each message, as a trace has it
        self.alarms: list[dict[str, Any]] = []  # each event, with the alarm as it left it
        self._alarms: dict[str, life_cycle.Alarm] = {}
        self._clock = ManualClock(start_ms)
        order = feeding_order(routes)
        ordered = sorted(routes, key=lambda route: order.index(route.id))
        self.twins = SimulatedTwins()
        reads = self.twins if twin_reads is None else twin_reads
        self._plans = [RoutePlan(settings, route, folder, self._clock, reads) for route in ordered]

    def set_twin(self, namespace: str, entity: dict[str, Any]) -> None:
        """Create an NGSI-LD entity, or add to it. Raises `ReadingError`."""
        self.twins.upsert(namespace, entity, self._clock.now_ms() * 1000)

    def roll_up(self, rollups: list[RollupConfig]) -> None:
        self.twins.roll_up(rollups, self._clock.now_ms() * 1000)

    def publish(self, topic: str, payload: bytes, from_route: str | None = None) -> None:
        message = Message(topic, payload, self._clock.now_ms())
        message.trace = Trace(self._record)
        plans = [plan for plan in self._plans if any(filter_matches(one, topic) for one in plan.filters)]
        if not plans and from_route is None:
            self._record("broker", "unrouted", f"no route subscribes to {topic}")
        for plan in plans:
            if from_route is None or from_route in plan.config.accept_from:
                self._process(plan, message, from_route is None)

    def wait(self, span_ms: int) -> None:
        for _ in self._ticks(span_ms):
            pass

    def _ticks(self, span_ms: int) -> Iterator[None]:
        """Lets that much time pass, and yields after each tick."""
        tick_ms = min([plan.pipeline.tick_ms for plan in self._plans], default=1000)
        tick_ms = max(tick_ms, span_ms // _TICKS_PER_WAIT_MAX)
        while span_ms > 0:
            step_ms = min(tick_ms, span_ms)
            span_ms -= step_ms
            self._clock.advance(step_ms)
            for plan in self._plans:
                for table in plan.pipeline.tables:
                    table.age(step_ms)
                self._tick(plan)
                yield

    def _tick(self, plan: RoutePlan) -> None:
        while True:
            self._deliver(plan, plan.pipeline.tick(self._clock.now_ms(), self._on_failure(plan)))
            if not plan.pipeline.has_timers_due:
                return

    def flush(self) -> None:
        for plan in self._plans:
            self._deliver(plan, plan.pipeline.flush(self._on_failure(plan)))

    def _process(self, plan: RoutePlan, message: Message, from_outside: bool) -> None:
        if plan.take_birth(message):
            return
        try:
            item = plan.decoder.item(message)
        except Unprocessable as error:
            self._on_failure(plan)(payloads.undecoded(message.topic, 0, b""), "decode", str(error), 0)
            return
        if from_outside and plan.decoder.is_echo(item):
            self._record(plan.context.place, "dropped", "it has this processor's identity")
        else:
            self._deliver(
                plan, plan.pipeline.run([item] if item.parts is None else item.parts, self._on_failure(plan))
            )

    def _follow_alarms(self, plan: RoutePlan) -> None:
        transitions, plan.context.transitions = plan.context.transitions, []
        for transition in transitions:
            if (event := life_cycle.follow(self._alarms.get(transition.id), transition)) is not None:
                self._alarms[transition.id] = event.alarm
                self.alarms.append({"event": event.kind, **msgspec.to_builtins(event.alarm)})

    def _deliver(self, plan: RoutePlan, items: list[Item]) -> None:
        self._follow_alarms(plan)
        for item in [] if plan.target == NONE else items:
            try:
                if isinstance(plan.output, TargetAddressing):
                    self._send(plan, plan.output, item)
                else:
                    self._write_twin(plan, plan.output, item)
            except (Unprocessable, ReadingError) as error:
                self._on_failure(plan)(item, "target", str(error), 0)
        while plan.context.side_messages:
            topic, payload = plan.context.side_messages.pop(0)
            self._emit(plan, {"target": LOCAL, "topic": topic, "payload": _readable(payload)})

    def _send(self, plan: RoutePlan, addressing: TargetAddressing, item: Item) -> None:
        topic = addressing.topic(item)
        payload = addressing.payload(item, topic)
        output = {"target": plan.target, "topic": topic, "payload": _readable(payload)}
        if plan.target == STREAM:
            output.update(target=f"{STREAM}:{plan.stream}", partitionKey=addressing.partition_key.of(item))
        self._emit(plan, output)
        if plan.target == LOCAL:
            self.publish(topic, payload, plan.config.id)

    def _write_twin(self, plan: RoutePlan, mapping: TwinMapping, item: Item) -> None:
        """An attribute is a list where the message has several samples of it."""
        twin, readings, static_attributes = (
            mapping.twin(item),
            mapping.readings(item),
            mapping.static_attributes(item),
        )
        if not readings and not static_attributes:
            plan.output_context.dropped(item, "it has no value to write")
            return
        if not is_uri(twin.id):
            raise Unprocessable(f"the entity id {twin.id!r} is not a URI")
        check_readings(readings)
        self.twins.write(twin, readings, static_attributes, self._clock.now_ms() * 1000)
        attributes: dict[str, list[Any]] = {}
        for reading in readings:
            instance = {"value": reading.value, "observedAt": format_instant(reading.observed_us)}
            instance.update(reading.extras(), **({"quality": reading.quality} if reading.quality else {}))
            attributes.setdefault(attribute_name(reading.signal), []).append(instance)
        entity = {name: each[0] if len(each) == 1 else each for name, each in attributes.items()}
        entity = {"id": twin.id, "type": twin.type, **entity, **static_attributes}
        self._emit(plan, {"target": plan.target, "namespace": twin.namespace, "entity": entity})

    def _on_failure(self, plan: RoutePlan) -> OnFailure:
        def keep(item: Item, place: str, reason: str, next_index: int = 0) -> None:
            self._emit(
                plan, {"target": "deadLetter", "topic": item.topic, "failedAt": place, "reason": reason}
            )

        return keep

    def _emit(self, plan: RoutePlan, output: dict[str, Any]) -> None:
        self.outputs.append({"route": plan.config.id, **output})

    def _record(self, place: str, outcome: str, detail: str) -> None:
        self.steps.append({"place": place, "outcome": outcome, "detail": detail})


def _readable(payload: bytes) -> Any:
    try:
        item = payloads.decode("", 0, payload)
    except Unprocessable:
        return payload.decode(errors="replace")
    return item.envelope if len(item.envelope) > 1 else item.body
