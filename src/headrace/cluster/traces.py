"""A traced message travels with a number, under which other processes report its steps to its broker."""

import secrets
from collections import OrderedDict
from functools import partial
from typing import Final

from headrace.api.management.trace_hooks import Awaited, NotificationTracer
from headrace.cluster.leases import BROKER_UNITS
from headrace.cluster.member import Member
from headrace.cluster.transport.channel import Channel, Frame
from headrace.core.clock import Timer
from headrace.core.trace import Trace
from headrace.twins.subscriptions.delivery_context import DeliveryContext
from headrace.twins.subscriptions.outbox import Notification
from headrace.twins.subscriptions.subscription import Subscription

_SERVICE: Final = "steps"
_FOLLOW_FOR_MS: Final = 300_000
_FOLLOWED_MAX: Final = 10_000


def new_number(broker: int) -> int:
    return (secrets.randbits(48) + 1) * len(BROKER_UNITS) + broker


def _broker_of(number: int) -> int:
    return number % len(BROKER_UNITS)


class TraceNumbers:
    """A broker's side. 0 stands for no trace."""

    def __init__(self, member: Member, broker: int) -> None:
        self._broker = broker
        self._reports = StepReports(member)
        self._traces: OrderedDict[int, Trace] = OrderedDict()
        self._early_steps: OrderedDict[int, list[Frame]] = OrderedDict()
        member.offer(BROKER_UNITS[broker], _SERVICE, self._accept)

    def number(self, trace: Trace | None) -> int:
        if trace is None:
            return 0
        number = new_number(self._broker)
        self.adopt(number, trace)
        return number

    def adopt(self, number: int, trace: Trace | None) -> None:
        """Follow a number that a front gave. Its partition may have reported steps already."""
        early = self._early_steps.pop(number, ())
        if trace is not None:
            self._traces[number] = trace
            if len(self._traces) > _FOLLOWED_MAX:
                self._traces.popitem(last=False)
            for step in early:
                trace.step(*step)

    def trace(self, number: int) -> Trace | None:
        return self._traces.get(number) if _broker_of(number) == self._broker else self._reports.trace(number)

    def _accept(self, channel: Channel) -> None:
        channel.on_frames = self._record

    def _record(self, frames: list[Frame]) -> None:
        for number, *step in frames:
            if (trace := self._traces.get(number)) is not None:
                trace.step(*step)
            else:
                self._early_steps.setdefault(number, []).append(step)
                if len(self._early_steps) > _FOLLOWED_MAX:
                    self._early_steps.popitem(last=False)


class _NumberedTrace(Trace):
    number = 0


class StepReports:
    """Any other process's side."""

    def __init__(self, member: Member) -> None:
        self._channels: dict[int, Channel] = {}  # by broker
        for broker, unit in enumerate(BROKER_UNITS):
            member.keep_open(unit, _SERVICE, partial(self._channels.__setitem__, broker))

    def trace(self, number: int) -> Trace | None:
        if not number:
            return None
        trace = _NumberedTrace(partial(self.report, number))
        trace.number = number
        return trace

    def report(self, number: int, place: str, outcome: str, detail: str) -> None:
        if (channel := self._channels.get(_broker_of(number))) is not None:
            channel.send([number, place, outcome, detail.encode(errors="replace").decode()])


class NotificationSteps:
    """Beside a shard: follows notifications for a while after each traced reading."""

    def __init__(self, delivery_context: DeliveryContext, reports: StepReports) -> None:
        self._clock = delivery_context.gate.clock
        self._tracer = NotificationTracer(
            delivery_context, lambda key, *step: reports.report(int(key), *step)
        )
        self._switching_off: Timer | None = None

    def written(self, namespace: str, entity_id: str, number: int) -> None:
        self._switch_on()
        self._tracer.written(namespace, entity_id, str(number))

    def hand_over(self, subscription: Subscription, notification: Notification) -> list[Awaited]:
        return self._tracer.hand_over(subscription, notification)

    def take_over(self, subscription: Subscription, awaited: list[Awaited]) -> None:
        if awaited:
            self._switch_on()
            self._tracer.take_over(subscription, awaited)

    def _switch_on(self) -> None:
        if self._switching_off is None:
            self._tracer.switch(True)
        else:
            self._switching_off.cancel()
        self._switching_off = self._clock.call_later(_FOLLOW_FOR_MS, self._switch_off)

    def _switch_off(self) -> None:
        self._switching_off = None
        self._tracer.switch(False)


def number_of(trace: Trace | None) -> int:
    return trace.number if isinstance(trace, _NumberedTrace) else 0
