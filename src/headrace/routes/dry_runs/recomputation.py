"""Runs recorded samples through a fresh copy of a route, on the samples' own clock, and keeps what it writes.

The running route, its state and the broker see nothing of it.
"""

from pathlib import Path
from typing import Any, Final

from headrace.broker.message import Message
from headrace.broker.routing.keys import filter_matches
from headrace.core.calendars import DAY_US, parse_calendar
from headrace.core.reading import Reading
from headrace.core.settings import duration_ms
from headrace.routes.config import ProcessorConfig, RouteConfig
from headrace.routes.dry_runs.simulation import Simulation
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.lookup.reads import FetchedTwins, FetchTwin
from headrace.routes.pipeline import OnFailure
from headrace.routes.plan import RoutePlan, feeding_order
from headrace.routes.targets.addressing import TWIN
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.history.corrections import Replacement, TimeSpan, series_of
from headrace.twins.history.store import SeriesName
from headrace.twins.model.names import is_uri
from headrace.twins.write.checks import check_readings

READINGS_MAX: Final = 1_000_000

_CLOCK_CHANGE_US: Final = 3_600_000_000


class RecomputationError(Exception):
    """The text says why it cannot be done."""


class _Output:
    """The recomputed readings of one series."""

    def __init__(self, entity_type: str) -> None:
        self.entity_type = entity_type
        self.is_of_windows = False
        self.readings: dict[int, list[Reading]] = {}  # by time


class Recomputation(Simulation):
    def __init__(
        self,
        settings: ProcessorConfig,
        route: RouteConfig,
        folder: Path,
        span: TimeSpan,
        now_us: int,
        fetch_twin: FetchTwin,
    ):
        """The routes that it feeds run too. Raises `ConfigError` or `RecomputationError`."""
        chain = {route.id: route}
        for name in feeding_order(settings.routes):
            other = next(each for each in settings.routes if each.id == name)
            if other.namespace == route.namespace and not chain.keys().isdisjoint(other.accept_from):
                chain[name] = other
        windows = [stage.aggregate for each in chain.values() for stage in each.pipeline if stage.aggregate]
        margin_us = sum(_length_us(window.window) for window in windows)
        self.input_span = TimeSpan(span.start - margin_us, span.end + margin_us)  # so that no window is cut
        self._fetched = FetchedTwins(fetch_twin)
        super().__init__(settings, list(chain.values()), folder, self.input_span.start // 1000, self._fetched)
        if not any(plan.target == TWIN for plan in self._plans):
            raise RecomputationError(
                f"the route {route.id} writes to no twin; export the range, and replay it with --replace"
            )
        self.failures = 0
        self.first_failure: str | None = None
        self._first = next(plan for plan in self._plans if plan.config.id == route.id)
        self._span = span
        # Windows that end after this are still open in the running route.
        self._closed_us = now_us - 1000 * sum(duration_ms(window.lateness or "0s") for window in windows)
        self._written: dict[tuple[str, str], dict[SeriesName, _Output]] = {}
        self._count = 0
        self._with_lookups = [plan for plan in self._plans if plan.pipeline.lookups]

    def topic_for(self, usual: str) -> str:
        """A signal update's topic, with the levels that the route's filter fixes."""
        filters, levels = self._first.context.filters, usual.split("/")
        if any(filter_matches(each, usual) for each in filters):
            return usual
        for each in filters:
            fixed = each.removesuffix("/#").split("/")
            fitted = [own if level == "+" else level for level, own in zip(fixed, levels, strict=False)]
            topic = "/".join(fitted + levels[len(fitted) :])
            if fixed[0] == levels[0] and fitted[1:2] == levels[1:2] and filter_matches(each, topic):
                return topic
        raise RecomputationError(f"the route does not subscribe to {usual}; give the topic of its messages")

    async def feed(self, time_us: int, topic: str, payload: bytes) -> None:
        """Call it in the order of time."""
        if not any(filter_matches(each, topic) for each in self._first.filters):
            raise RecomputationError(f"the route does not subscribe to {topic}")
        for _ in self._ticks(time_us // 1000 - self._clock.now_ms()):
            await self._finish_lookups()
        self._process(self._first, Message(topic, payload, self._clock.now_ms()), False)
        await self._finish_lookups()
        if self._count > READINGS_MAX:
            raise RecomputationError(f"the route writes over {READINGS_MAX} samples; shorten the range")

    async def replacements(self) -> list[tuple[str, Replacement]]:
        """Closes the windows, and returns the replacements, each with its namespace."""
        for plan in self._plans:
            has_waited = True
            while has_waited:
                self._deliver(plan, plan.pipeline.flush_before_waiting(self._on_failure(plan)))
                has_waited = plan.pipeline.waiting() > 0
                await self._finish_lookups()
        found = []
        for (namespace, entity_id), outputs in self._written.items():
            for is_of_windows in (False, True):
                alike = {name: each for name, each in outputs.items() if each.is_of_windows == is_of_windows}
                readings = [one for each in alike.values() for same in each.readings.values() for one in same]
                span = self._span
                if is_of_windows:  # a window's time is its end
                    span = TimeSpan(
                        span.start + 1, max([span.end, *(each.observed_us for each in readings)]) + 1
                    )
                if alike:
                    entity_type = next(iter(alike.values())).entity_type
                    found.append((namespace, Replacement(entity_id, span, set(alike), readings, entity_type)))
        return found

    async def _finish_lookups(self) -> None:
        """The clock stands still meanwhile, so it does not matter how long a twin takes to come."""
        for plan in self._with_lookups:  # in the order in which they feed each other
            while plan.pipeline.waiting():
                await self._fetched.fetch_wanted()
                self._deliver(plan, plan.pipeline.release_lookups(self._on_failure(plan)))

    def _write_twin(self, plan: RoutePlan, mapping: TwinMapping, item: Item) -> None:
        twin, readings = mapping.twin(item), mapping.readings(item)
        if not is_uri(twin.id):
            raise Unprocessable(f"the entity id {twin.id!r} is not a URI")
        check_readings(readings)
        window_start = None if item.provenance is None else item.provenance.start_us
        (start, end), outputs = self._span, self._written.setdefault((twin.namespace, twin.id), {})
        for reading, name in zip(readings, list(map(series_of, readings)), strict=True):
            output, time = (
                outputs.get(name) or outputs.setdefault(name, _Output(twin.type)),
                reading.observed_us,
            )
            if window_start is None:
                is_wanted = start <= time < end
            else:
                output.is_of_windows = True
                is_wanted = window_start < end and start < time <= self._closed_us
            if is_wanted and not reading.current_only:
                earlier = output.readings.get(time, ())
                output.readings[time] = [*(each for each in earlier if not reading.displaces(each)), reading]
                self._count += 1

    def _on_failure(self, plan: RoutePlan) -> OnFailure:
        def count(item: Item, place: str, reason: str, next_index: int = 0) -> None:
            self.failures += 1
            self.first_failure = self.first_failure or f"{plan.config.id}, {place}: {reason}"

        return count

    def _emit(self, plan: RoutePlan, output: dict[str, Any]) -> None:
        """Outputs other than twin writes are discarded."""

    def _record(self, place: str, outcome: str, detail: str) -> None:
        """Trace steps are discarded: there could be millions."""


def _length_us(window: str | int) -> int:
    """A window's greatest length in time, or 0 for a count window."""
    if str(window).isdigit():
        return 0
    calendar = parse_calendar(str(window))
    length_us = calendar.months * 31 * DAY_US or calendar.length_us
    return length_us + (_CLOCK_CHANGE_US if length_us > _CLOCK_CHANGE_US else 0)
