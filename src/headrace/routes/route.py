"""A running route. Its position, its stages' state and its output change together, between commits."""

from collections.abc import Callable
from typing import Final

from headrace.broker.errors import BrokerError
from headrace.broker.message import Message
from headrace.broker.namespace import Namespace
from headrace.core.clock import Timer
from headrace.core.gate import Action
from headrace.routes.alarms.pending_clears import PendingClears
from headrace.routes.counters import Counters
from headrace.routes.dead_letters import RouteDeadLetters
from headrace.routes.formats.decoding import VIA_PREFIX
from headrace.routes.intake import Intake
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.lookup.stage import WAITING_MAX
from headrace.routes.outlets import Outlets
from headrace.routes.persistence.handover import handovers
from headrace.routes.persistence.storage import RouteStorage
from headrace.routes.persistence.timers import FIRINGS_MAX
from headrace.routes.pipeline import reason_of
from headrace.routes.plan import RoutePlan
from headrace.routes.resumption import (
    REDRIVEN,
    RESUME_HEADER,
    Resumption,
    header_of,
    item_of,
    resumption_of,
    stages_after,
    stages_left,
)
from headrace.routes.targets.delivery import RouteTarget, Warn, server_message
from headrace.twins.alarms.life_cycle import Transition

_BATCH: Final = 64  # messages at a time: so few that, once decoded, they still fit the CPU cache
_BACKLOG_PER_TURN: Final = 2048  # in addition to the new arrivals, so that a backlog always shrinks
_PART_BYTES: Final = 16  # this many bytes of a multi-part payload cost about as much as one small message
_USER_CODE_PER_TURN_MS: Final = 20
_GAP_MIN_MS: Final = 1000  # a longer time between ticks is reported to the stages as a gap


class Route:
    def __init__(
        self,
        plan: RoutePlan,
        target: RouteTarget,
        counters: Counters,
        namespace: Namespace,
        storage: RouteStorage,
        outlets: Outlets,
        warn: Warn,
        follow_alarm: Callable[[Transition], None],
    ) -> None:
        self.plan = plan
        self.counters = counters
        self.paused = False
        self.held = False  # paused by back-pressure from its target
        self.dead_letters = RouteDeadLetters(namespace, plan.config.id, counters, outlets)
        self.intake = Intake(namespace, plan.config.id, counters, self.catch_up, self._overflowed)
        self._target = target
        self._namespace = namespace
        self._storage = storage
        self._outlets = outlets
        self._warn = warn
        self._follow_alarm = follow_alarm
        self._clock = namespace.runtime.clock
        self._flow = namespace.runtime.flow
        self._stopped = False
        self._is_yielding = False
        self._user_code_ms = 0  # spent in this turn
        self._on_drained: Action | None = None
        self._last_arrival_ms = 0  # when the broker received the last message that was processed
        self._ticked_ms = self._clock.monotonic_ms()
        self._stage_time_ms = 0  # the time that was last passed to the stages' `tick`
        self._overflowed_at_tick = 0  # the overflow count at that tick
        self._transitions_sent = 0  # alarm transitions since it last waited for a commit
        self._is_firing = False  # more timers are due, and will fire after the next commit
        self._timer: Timer | None = None
        self._pending_clears = PendingClears()
        self._pending_clears.table.attach(plan.name, storage, namespace.runtime.gate)
        self._adopt_plan()

    def replace(self, plan: RoutePlan, target: RouteTarget) -> None:
        """Switches to a new plan.

        Unchanged stages keep their state, and so do edited windows and scripts. The others first release what
        they hold.
        """
        edited = handovers(self.plan, plan)
        kept = plan.fingerprints + [each.fingerprint for each in edited]
        self._deliver(self.plan.pipeline.empty(kept, self._dead_letter))
        waiting = self._take_waiting(plan.fingerprints)
        self._detach()
        self.plan, self._target, self._on_drained = plan, target, None
        self._adopt_plan()
        for each in edited:
            each.take_over()
        for item, resumption in waiting:
            indexes = stages_after(resumption, plan.pipeline.contexts)
            self._deliver(plan.pipeline.resume(item, indexes, self._dead_letter))
        # Each reload restarts the timer, and so could delay the tick for ever.
        if self._clock.monotonic_ms() - self._ticked_ms > plan.pipeline.tick_ms:
            self._namespace.runtime.gate.soon(self._handle_tick)

    def depth(self) -> int:
        """How many messages wait in its queue, or in its lookup stages for their twins."""
        return self.intake.depth() + self.plan.pipeline.waiting()

    def _take_waiting(self, kept: list[str]) -> list[tuple[Item, Resumption]]:
        """Takes the waiting messages out of the lookups that are being changed or removed, oldest first."""
        pipeline = self.plan.pipeline
        names = [(context.kind, context.fingerprint) for context in pipeline.contexts]
        waiting: list[tuple[Item, Resumption]] = []
        for index in sorted(pipeline.lookups, reverse=True):
            if names[index][1] not in kept:
                resumption = Resumption(names[:index], names[index])
                waiting += [(item, resumption) for item in pipeline.lookups[index].take_waiting()]
        return waiting

    def set_paused(self, paused: bool) -> None:
        config = self.plan.config
        self.paused = paused
        self.intake.discarding = paused and (config.on_pause or config.on_full) == "drop"
        self._wake()

    def flush(self) -> int:
        """Close the time windows now, and return how many messages left the last stage."""
        self.catch_up()
        return self._deliver(self.plan.pipeline.flush(self._dead_letter))

    def retire(self, on_drained: Action) -> None:
        """Takes no more messages, and calls `on_drained` once the backlog and the stages are empty."""
        self.intake.unbind()
        self._on_drained = on_drained
        self.set_paused(False)

    def stop(self, delete: bool) -> None:
        self._stopped = True
        self.intake.close(delete)
        self._detach()
        self._pending_clears.table.detach()
        if delete:
            self.dead_letters.delete_if_empty()

    def _adopt_plan(self) -> None:
        plan, config = self.plan, self.plan.config
        self._storage.keep_tables(
            plan.name, [table.name for table in [*plan.tables, self._pending_clears.table]]
        )
        for table in plan.tables:
            table.attach(plan.name, self._storage, self._namespace.runtime.gate)
        plan.context.wake = self._wake
        for lookup in plan.pipeline.lookups.values():
            lookup.restore()
        self.dead_letters.configure(config.max_dead_letters)
        self.intake.configure(plan.filters, config.accept_from, config.max_queue, config.on_full == "drop")
        self._timer = self._clock.call_later(plan.pipeline.tick_ms, self._tick)
        self.set_paused(self.paused)

    def _detach(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for table in self.plan.tables:
            table.detach()

    def _wake(self) -> None:
        self.intake.is_consuming = not (self.held or (self.paused and not self.intake.discarding))
        self._namespace.runtime.gate.soon(self.catch_up)

    def catch_up(self) -> None:
        """Processes waiting messages, up to the share of one loop turn."""
        intake = self.intake
        if self._stopped or self._is_yielding or not intake.is_consuming:
            return
        is_timed, by_size = self.plan.runs_user_code, self.plan.decoder.has_parts
        allowance, intake.arrived = intake.arrived + _BACKLOG_PER_TURN, 0
        pipeline = self.plan.pipeline
        if pipeline.lookups and pipeline.waiting():
            self._deliver(pipeline.release_lookups(self._dead_letter))
        while intake.is_consuming and not (pipeline.lookups and pipeline.waiting() >= WAITING_MAX):
            messages = intake.take(1 if is_timed or by_size else _BATCH)
            if not messages:
                break
            if is_timed:
                self._process_timed(messages)
            else:
                self._process(messages)
                allowance -= len(messages)
                if by_size and allowance < _BACKLOG_PER_TURN:  # one message may hold thousands of parts
                    allowance -= len(messages[0].body) // _PART_BYTES
            # An alarm transition costs many times what a reading does.
            if self._transitions_sent >= FIRINGS_MAX:
                self._transitions_sent, self._is_yielding = 0, True
                self._namespace.runtime.gate.hold(self._resume_work)
                return
            overrun_ms = self._user_code_ms - _USER_CODE_PER_TURN_MS
            if overrun_ms > 0 or allowance <= 0:
                # Pause for as long as it overran, so that a slow script leaves time for other work.
                self._is_yielding = True
                self._clock.call_later(max(overrun_ms, 0), self._resume_work)
                return
        if self._on_drained is not None and not self.depth():
            self._deliver(pipeline.empty([], self._dead_letter))
            if not pipeline.waiting() and not self._pending_clears:
                self._on_drained()

    def _resume_work(self) -> None:
        self._is_yielding = False
        self._wake()

    def _process_timed(self, messages: list[Message]) -> None:
        began_ms = self._clock.monotonic_ms()
        self._process(messages)
        spent_ms = self._clock.monotonic_ms() - began_ms
        if spent_ms and not self._user_code_ms:
            self._namespace.runtime.gate.last(self._turn_ended)
        self._user_code_ms += spent_ms

    def _turn_ended(self) -> None:
        self._user_code_ms = 0

    def _process(self, messages: list[Message]) -> None:
        decoder, device_check, counters = self.plan.decoder, self.plan.device_check, self.counters
        items: list[Item] = []
        learns = self.plan.tracks_births()
        for message in messages:
            if message.retain and not message.body:  # it clears a retained message, and is not data
                counters.skipped += 1
                continue
            if message.via == REDRIVEN:
                self._resume(message)
                continue
            if learns and self.plan.take_birth(message):
                continue
            try:
                item = decoder.item(message)
                device_check.check_published(item)
            except Exception as error:
                counters.taken += 1
                self.dead_letters.keep(message, "decode", reason_of(error))
                continue
            if decoder.is_echo(item) and not message.via.startswith(VIA_PREFIX):
                counters.echoes += 1
                if item.trace is not None:
                    item.trace.step(self.plan.context.place, "dropped", "it has this processor's identity")
            elif item.parts is None:
                items.append(item)
            else:
                items.extend(self._permitted(item.parts))
                counters.skipped += not item.parts
        counters.taken += len(items)
        self._last_arrival_ms = messages[-1].time_ms
        self._deliver(self.plan.pipeline.run(items, self._dead_letter))

    def _permitted(self, parts: list[Item]) -> list[Item]:
        """The parts that pass the device check, which is repeated since a twin's id may come from a part."""
        check = self.plan.device_check
        if not check.reads_twin_id:
            return parts
        permitted: list[Item] = []
        for part in parts:
            try:
                check.check_twin_id(part)
                permitted.append(part)
            except Unprocessable as error:
                self._dead_letter(part, "decode", str(error), 0)
        return permitted

    def _resume(self, letter: Message) -> None:
        plan = self.plan
        self.counters.taken += 1
        try:
            resumption = resumption_of(letter)
            item = item_of(letter, resumption, plan.decoder)
            if resumption is None or resumption.form == "published":
                plan.device_check.check_published(item)
            else:
                plan.device_check.check_twin_id(item)
        except Exception as error:
            self.dead_letters.keep(letter, "decode", reason_of(error), header_of(letter, RESUME_HEADER))
            return
        indexes = stages_left(letter, resumption, item, plan.pipeline.contexts)
        for part in [item] if item.parts is None else self._permitted(item.parts):
            self._deliver(plan.pipeline.resume(part, indexes, self._dead_letter))

    def _dead_letter(self, item: Item, place: str, reason: str, next_index: int) -> None:
        self.dead_letters.keep_item(item, place, reason, self.plan.pipeline.contexts, next_index)

    def _deliver(self, items: list[Item]) -> int:
        had_backpressure = self._flow.has_backpressure
        self._target.deliver_all(items, self._refused)
        if self.plan.context.transitions:
            self._send_transitions()
        if self.plan.context.pending_clears:
            self._begin_clearing()
        if self.plan.context.side_messages:
            self._send_side_messages()
        if (
            self._flow.has_backpressure
            and not had_backpressure
            and self._flow.pause_if_needed(self._target_has_room)
        ):
            self.held = True
            self.intake.is_consuming = False
        return len(items)

    def _refused(self, item: Item, error: Exception) -> None:
        self._dead_letter(item, "target", reason_of(error), len(self.plan.fingerprints))

    def _target_has_room(self) -> None:
        self.held = False
        self._wake()

    def _send_transitions(self) -> None:
        context = self.plan.context
        transitions, context.transitions = context.transitions, []
        self._transitions_sent += len(transitions)
        for transition in transitions:
            if (
                self._pending_clears
                and (clearing := self._pending_clears.take_before(transition)) is not None
            ):
                self._follow_alarm(clearing)
            self._follow_alarm(transition)

    def _begin_clearing(self) -> None:
        context = self.plan.context
        pending_clears, context.pending_clears = context.pending_clears, []
        for transition in pending_clears:
            self._pending_clears.add(transition)
        self._clear_some()

    def _clear_some(self) -> None:
        for transition in self._pending_clears.take(FIRINGS_MAX):
            self._follow_alarm(transition)
        if not self._pending_clears and self._on_drained is not None:
            self._wake()

    def _send_side_messages(self) -> None:
        context = self.plan.context
        side_messages, context.side_messages = context.side_messages, []
        for topic, payload in side_messages:
            try:
                message = server_message(topic, payload, self._clock.now_ms(), 0, VIA_PREFIX)
                self._outlets.publish(self._namespace, message)
            except BrokerError as error:
                self.counters.publish_failures += 1
                self._warn("route-error", str(error), {"route": context.id, "topic": topic})

    def _tick(self) -> None:
        self._timer = self._clock.call_later(self.plan.pipeline.tick_ms, self._tick)
        # Run by the gate, which commits nothing more if the tick raises half way.
        self._namespace.runtime.gate.soon(self._handle_tick)

    def _handle_tick(self) -> None:
        ticked_ms, self._ticked_ms = self._ticked_ms, self._clock.monotonic_ms()
        if self._stopped:
            return
        if self.intake.is_consuming:
            for table in self.plan.tables:
                table.age(self._ticked_ms - ticked_ms)
        if not self._is_firing:
            self._tick_stages()

    def _tick_stages(self) -> None:
        """Ticks the stages.

        With a backlog, the time is the arrival of the last message processed, not now.
        """
        pipeline, gate = self.plan.pipeline, self._namespace.runtime.gate
        now_ms = self._last_arrival_ms if self.intake.depth() else self._outlets.heard_until_ms()
        now_ms = pipeline.caught_up_to_ms(now_ms)
        self._report_gap(now_ms)
        self._deliver(pipeline.tick(now_ms, self._dead_letter))
        if self._pending_clears:
            self._clear_some()
        if (pipeline.has_timers_due or self._pending_clears) and not self.held:
            self._is_firing = True
            gate.hold(lambda: self._clock.call_soon(lambda: gate.soon(self._fire_more)))

    def _fire_more(self) -> None:
        self._is_firing = False
        if not self._stopped:
            self._tick_stages()

    def _report_gap(self, now_ms: int) -> None:
        """Tells the stages when messages may have been missed: in downtime, a freeze or a clock change."""
        # Not a clock change, just an older message from the backlog.
        if now_ms < self._stage_time_ms and self.depth():
            return
        since_ms: int | None = self._stage_time_ms or None
        self._stage_time_ms = now_ms
        before, self._overflowed_at_tick = self._overflowed_at_tick, self.counters.overflowed
        if before != self._overflowed_at_tick:  # messages were dropped, and their times are unknown
            since_ms = 0
        elif (self.intake.discarding or self._flow.resource_alarms) and now_ms >= (since_ms or 0):
            since_ms = None
        if since_ms is None or abs(now_ms - since_ms) >= _GAP_MIN_MS:
            for listener in self.plan.context.on_gap:
                listener(since_ms, now_ms)

    def _overflowed(self) -> None:
        self._warn("queue-overflow", None, {"route": self.plan.config.id})
