"""The `twin` target: readings go to an entity and its history, all of a message's or none."""

from functools import partial
from typing import Any, Protocol

from headrace.core.reading import Reading
from headrace.routes.counters import Counters
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.stage import RouteContext, StageContext
from headrace.routes.targets.delivery import Refuse, RouteTarget
from headrace.routes.targets.twin_mapping import Twin, TwinMapping
from headrace.twins.write.checks import ReadingError
from headrace.twins.write.loader import EntityLoader
from headrace.twins.write.readings import Readings


class TwinWrites(Protocol):
    @property
    def loader(self) -> EntityLoader | None:
        """None if a write never has to wait for its entity."""

    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        static_attributes: dict[str, Any] | None,
    ) -> None:
        """Writes the readings, or raises `ReadingError` and changes nothing.

        `static_attributes`, such as a location or a Relationship, are written only if they differ.
        """


class TwinWriter:
    """Shared by all routes. A location or a Relationship is written only when it changes."""

    def __init__(self, readings: Readings) -> None:
        self._readings = readings
        self.loader = readings.loader if readings.loader.is_needed else None

    def write(
        self,
        route: RouteContext,
        item: Item,
        twin: Twin,
        readings: list[Reading],
        static_attributes: dict[str, Any] | None,
    ) -> None:
        self._readings.write(twin.namespace, twin.id, twin.type, readings, static_attributes)


class TwinTarget(RouteTarget):
    def __init__(
        self, context: StageContext, mapping: TwinMapping, writer: TwinWrites, counters: Counters
    ) -> None:
        self._context = context
        self._mapping = mapping
        self._writer = writer
        self._loader = writer.loader
        self._counters = counters

    def deliver_all(self, items: list[Item], refuse: Refuse) -> None:
        loader = self._loader
        for item in items:
            try:
                if loader is not None:
                    twin = self._mapping.twin(item)
                    if loader.must_wait(twin.namespace, twin.id):
                        loader.defer(twin.namespace, twin.id, partial(self._deliver_loaded, item, refuse))
                        continue
                self.deliver(item)
            except Exception as error:
                refuse(item, error)

    def _deliver_loaded(self, item: Item, refuse: Refuse) -> None:
        super().deliver_all([item], refuse)

    def deliver(self, item: Item) -> None:
        mapping = self._mapping
        twin, readings = mapping.twin(item), mapping.readings(item)
        static_attributes = mapping.static_attributes(item) or None
        if not readings and not static_attributes:
            self._context.dropped(item, "it has no value to write")
            return
        try:
            self._writer.write(self._context.route, item, twin, readings, static_attributes)
        except ReadingError as error:
            raise Unprocessable(str(error)) from None
        self._counters.twin_writes += 1
        if item.trace is not None:
            names = [reading.signal for reading in readings] + list(static_attributes or ())
            item.trace.step(self._context.route.place, "written", f"{twin.id}: {', '.join(names)}")
