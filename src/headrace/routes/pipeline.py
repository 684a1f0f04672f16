"""A route's stages, run over a batch at a time. A message that fails goes to `on_failure`; the rest go on."""

import logging
from collections.abc import Callable
from typing import Final

from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.lookup.stage import LookupStage
from headrace.routes.permissions.device_check import DeviceCheck
from headrace.routes.persistence.timers import TICK_MS
from headrace.routes.stage import HoldingStage, Stage, StageContext

OnFailure = Callable[[Item, str, str, int], None]  # the item, where and why it failed, and its next stage

_log: Final = logging.getLogger(__name__)
_TICK_MAX_MS: Final = 1000


class Pipeline:
    def __init__(self, stages: list[Stage], contexts: list[StageContext], device_check: DeviceCheck) -> None:
        self._device_check = device_check
        self.contexts = contexts
        for index, context in enumerate(contexts):
            context.index = index
            context.place = f"pipeline[{index}].{context.kind}"
        self.stages = stages
        self._holding = {index: one for index, one in enumerate(stages) if isinstance(one, HoldingStage)}
        self.lookups = {index: one for index, one in enumerate(stages) if isinstance(one, LookupStage)}
        self.tick_ms = min([_TICK_MAX_MS] + [stage.tick_ms for stage in self._holding.values()])
        if any(context.timer_sources for context in contexts):
            self.tick_ms = min(self.tick_ms, TICK_MS)
        self.has_timers_due = False  # whether the last `tick` left due timers for the next
        self.tables = [table for context in contexts for table in context.tables]

    def run(self, items: list[Item], on_failure: OnFailure) -> list[Item]:
        for index in range(len(self.stages)):
            if items:
                items = self._through(index, items, on_failure)
        return items

    def resume(self, item: Item, indexes: list[int], on_failure: OnFailure) -> list[Item]:
        items = [item]
        for index in indexes:
            items = self._through(index, items, on_failure)
        return items

    def waiting(self) -> int:
        """How many messages wait in lookups for their twins."""
        return sum([len(stage.waiting) for stage in self.lookups.values()])

    def caught_up_to_ms(self, now_ms: int) -> int:
        """`now_ms`, or the arrival time of the oldest message that still waits in a lookup."""
        for stage in self.lookups.values():
            if stage.waiting:
                now_ms = min(now_ms, stage.waiting[0][1].received_ms)
        return now_ms

    def release_lookups(self, on_failure: OnFailure) -> list[Item]:
        items: list[Item] = []
        for index, context in enumerate(self.contexts):
            items = self._through(index, items, on_failure)
            if index in self.lookups:
                passed = len(items)
                self.lookups[index].release(items)
                context.left += len(items) - passed
                _report_refused(context, on_failure)
        return items

    def tick(self, now_ms: int, on_failure: OnFailure) -> list[Item]:
        """Fire a slice of the timers that are due, and release what waited for this time."""
        self.has_timers_due = is_behind = False
        items: list[Item] = []
        for index, context in enumerate(self.contexts):
            items = self._through(index, items, on_failure)
            passed = len(items)
            for timers in context.timer_sources:
                if timers.fire_due(now_ms, items):
                    self.has_timers_due = True
            # A window must not close while earlier stages still owe it input.
            if index in self._holding and not is_behind:
                self._holding[index].tick(now_ms, items)
                if context.has_more_due:
                    self.has_timers_due = is_behind = True
            context.left += len(items) - passed
            _report_refused(context, on_failure)
        return items

    def flush(self, on_failure: OnFailure) -> list[Item]:
        """Close the time windows."""
        return self._release(lambda stage, _, out: stage.flush(out, False), on_failure)

    def flush_before_waiting(self, on_failure: OnFailure) -> list[Item]:
        """As `flush`, up to a lookup in which something then waits, since later windows still lack that."""

        def release(stage: HoldingStage, _: StageContext, out: list[Item]) -> None:
            if not self.waiting():
                stage.flush(out, False)

        return self._release(release, on_failure)

    def empty(self, kept: list[str], on_failure: OnFailure) -> list[Item]:
        """Release all that is held, except in the stages whose fingerprints are `kept`."""

        def release(stage: HoldingStage, context: StageContext, out: list[Item]) -> None:
            if context.fingerprint not in kept:
                stage.flush(out, True)

        return self._release(release, on_failure)

    def _release(
        self, release: Callable[[HoldingStage, StageContext, list[Item]], None], on_failure: OnFailure
    ) -> list[Item]:
        """Each stage in turn processes what the one before it released, and then releases its own."""
        items: list[Item] = []
        for index, context in enumerate(self.contexts):
            items = self._through(index, items, on_failure)
            if index in self._holding:
                passed = len(items)
                release(self._holding[index], context, items)
                context.left += len(items) - passed
                _report_refused(context, on_failure)
        return items

    def _through(self, index: int, items: list[Item], on_failure: OnFailure) -> list[Item]:
        stage, context = self.stages[index], self.contexts[index]
        out: list[Item] = []
        for item in items:
            try:
                stage.process(item, out)
            except Exception as error:
                if not context.failed and not isinstance(error, Unprocessable):
                    _log.exception("route %s: its %s stage failed", context.route.id, context.kind)
                context.failed += 1
                on_failure(item, context.place, reason_of(error), index)
        if self._device_check.reads_twin_id:
            out = self._permitted(out, context, on_failure)
        _report_refused(context, on_failure)
        context.entered += len(items)
        context.left += len(out)
        return out

    def _permitted(self, items: list[Item], context: StageContext, on_failure: OnFailure) -> list[Item]:
        """Repeats the device check, since a stage such as `split` may expose a nested twin id."""
        permitted: list[Item] = []
        for item in items:
            try:
                self._device_check.check_twin_id(item)
                permitted.append(item)
            except Unprocessable as error:
                context.failed += 1
                on_failure(item, context.place, str(error), context.index + 1)
        return permitted


def _report_refused(context: StageContext, on_failure: OnFailure) -> None:
    if context.refused:
        refused, context.refused = context.refused, []
        context.failed += len(refused)
        for item, reason in refused:
            on_failure(item, context.place, reason, context.index)


def reason_of(error: Exception) -> str:
    return str(error) if isinstance(error, Unprocessable) else f"{type(error).__name__}: {error}"
