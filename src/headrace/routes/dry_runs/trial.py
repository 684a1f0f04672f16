"""Some messages, run through a fresh copy of a route, with what came out of each stage."""

import asyncio
from typing import Any, Final, NamedTuple

from headrace.routes.dry_runs.simulation import Simulation
from headrace.routes.items.item import ENVELOPE, PROTOBUF, Item
from headrace.routes.lookup.reads import FetchedTwins, FetchTwin
from headrace.routes.plan import RoutePlan
from headrace.routes.stage import Stage

_SHOWN_MAX: Final = 50  # of each stage's outputs, and of the target's
_STEPS_MAX: Final = 500


class TrialMessage(NamedTuple):
    topic: str
    payload: bytes
    time_ms: int


class _Seen:
    """The messages that passed one point of the pipeline."""

    def __init__(self) -> None:
        self.count = 0
        self.shown: list[dict[str, Any]] = []

    def add(self, item: Item) -> None:
        self.count += 1
        if len(self.shown) < _SHOWN_MAX:
            is_envelope = item.encoding in (ENVELOPE, PROTOBUF) or len(item.envelope) > 1
            payload = item.envelope if is_envelope else item.body
            self.shown.append({"topic": item.output_topic or item.topic, "payload": payload})


class _Probe:
    """Wraps a stage to record its input, which is the output of the stage before it."""

    def __init__(self, stage: Stage, seen: _Seen) -> None:
        self._stage = stage
        self._seen = seen

    def process(self, item: Item, out: list[Item]) -> None:
        self._seen.add(item)
        self._stage.process(item, out)


class _Trial(Simulation):
    def __init__(self, original: RoutePlan, start_ms: int, fetch_twin: FetchTwin) -> None:
        self._fetched = FetchedTwins(fetch_twin)
        super().__init__(original.settings, [original.config], original.folder, start_ms, self._fetched)
        [self.plan] = self._plans
        stages = self.plan.pipeline.stages
        self.seen = [_Seen() for _ in range(len(stages) + 1)]
        stages[:] = [_Probe(stage, seen) for stage, seen in zip(stages, self.seen, strict=False)]

    async def run(self, messages: list[TrialMessage]) -> None:
        for message in messages:
            self.wait(message.time_ms - self._clock.now_ms())
            self.publish(message.topic, message.payload)
            await self._finish_lookups()
            await asyncio.sleep(0)
        self.flush()
        while self.plan.pipeline.waiting():
            await self._finish_lookups()
            self.flush()

    async def _finish_lookups(self) -> None:
        while self.plan.pipeline.waiting():
            await self._fetched.fetch_wanted()
            self._deliver(self.plan, self.plan.pipeline.release_lookups(self._on_failure(self.plan)))

    def _deliver(self, plan: RoutePlan, items: list[Item]) -> None:
        for item in items:
            self.seen[-1].add(item)
        super()._deliver(plan, items)


async def try_messages(
    plan: RoutePlan, messages: list[TrialMessage], fetch_twin: FetchTwin
) -> dict[str, Any]:
    """The copy's windows are closed at the end. The route itself is untouched. Raises `ConfigError`."""
    messages = sorted(messages, key=lambda message: message.time_ms)
    trial = _Trial(plan, messages[0].time_ms, fetch_twin)
    await trial.run(messages)
    stages = [
        {
            "stage": context.kind,
            "in": entered.count,
            "out": left.count,
            "failed": context.failed,
            "dropped": context.drops,
            "outputs": left.shown,
        }
        for context, entered, left in zip(
            trial.plan.pipeline.contexts, trial.seen, trial.seen[1:], strict=False
        )
    ]
    return {
        "steps": trial.steps[:_STEPS_MAX],
        "stages": stages,
        "outputs": trial.outputs[:_SHOWN_MAX],
        "outputCount": len(trial.outputs),
        "alarms": trial.alarms[:_SHOWN_MAX],
        "notes": _notes(plan, trial.plan),
    }


def _notes(running: RoutePlan, copy: RoutePlan) -> list[str]:
    notes = [
        f"{name} has changed since the route read it. This is the new text's result; "
        "the route runs the old one until a reload."
        for name, checksum in copy.file_checksums.items()
        if running.file_checksums.get(name) != checksum
    ]
    if any(stage.python is not None for stage in running.config.pipeline):
        notes.append("Its Python stage really ran, so whatever that does to files or other systems was done.")
    return notes
