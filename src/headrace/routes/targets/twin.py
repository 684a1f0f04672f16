"""The `twin` target: readings go to an entity and its history, all of a message's or none."""

from typing import Any, Protocol

from headrace.core.reading import Reading
from headrace.routes.counters import Counters
from headrace.routes.item import Item, Unprocessable
from headrace.routes.stage import RouteContext, StageContext
from headrace.routes.targets.delivery import Target
from headrace.routes.targets.twin_mapping import Twin, TwinMapping
from headrace.twins.write.checks import ReadingError
from headrace.twins.write.readings import Readings


class TwinWrites(Protocol):
    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        links: dict[str, Any] | None,
    ) -> None:
        """Raises `ReadingError`, having changed nothing."""


class TwinWriter:
    """Shared by all routes. A location or a Relationship is written only when it changes."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings

    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        links: dict[str, Any] | None,
    ) -> None:
        self.put(twin, readings, links)

    def put(self, twin: Twin, readings: list[Reading], links: dict[str, Any] | None) -> None:
        self._readings.write(twin.namespace, twin.id, twin.type, readings, links)


class TwinTarget(Target):
    def __init__(
        self, context: StageContext, mapping: TwinMapping, writer: TwinWrites, counters: Counters
    ) -> None:
        self._context = context
        self._mapping = mapping
        self._writer = writer
        self._counters = counters

    def deliver(self, item: Item) -> None:
        mapping = self._mapping
        twin, readings = mapping.twin(item), mapping.readings(item)
        links = mapping.links(item) if mapping.has_links else None
        if not readings and not links:
            self._context.dropped(item, "it has no value to write")
            return
        try:
            self._writer.write(self._context.route, item, twin, readings, links)
        except ReadingError as error:
            raise Unprocessable(str(error)) from None
        self._counters.twin_writes += 1
        if item.trace is not None:
            names = [reading.signal for reading in readings] + list(links or ())
            item.trace.step(self._context.route.place, "written", f"{twin.id}: {', '.join(names)}")
