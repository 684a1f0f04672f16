"""The `twin` target: readings go to an entity and its history, all of a message's or none."""

from typing import Any, Final, Protocol

from headrace.routes.counters import Counters
from headrace.routes.item import Item, Unprocessable
from headrace.routes.stage import RouteContext, StageContext
from headrace.routes.targets.delivery import Target
from headrace.routes.targets.twin_mapping import Reading, Twin, TwinMapping
from headrace.twins.changes import Change
from headrace.twins.readings import ReadingError, Readings, Series, check_reading

_SERIES_REMEMBERED_MAX: Final = 10_000  # for each twin
_LINKS_REMEMBERED_MAX: Final = 200_000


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
        self._links: dict[tuple[str, str], dict[str, Any]] = {}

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
        series = [self._series(twin, reading) for reading in readings]
        if len(readings) > 1 or links:
            check_readings(readings)
            for index, reading in enumerate(readings):
                series[index].form.shape(reading.quality)  # which refuses a bad quality
        if links:
            self._link(twin, links)
        for index, reading in enumerate(readings):
            if reading.value is None:
                series[index].mark(reading.quality or "", reading.observed_us)
            else:
                series[index].add(reading.value, reading.observed_us, reading.quality)

    def _series(self, twin: Twin, reading: Reading) -> Series:
        key = reading.signal
        if reading.unit or reading.dataset_id:
            key = f"{key}\0{reading.unit}\0{reading.dataset_id}"
        series: Series | None = twin.series.get(key)
        if series is None:
            if len(twin.series) >= _SERIES_REMEMBERED_MAX:
                twin.series.clear()
            series = self._readings.signal(
                twin.namespace, twin.id, twin.type, reading.signal, reading.extras() or None
            )
            twin.series[key] = series
        return series

    def _link(self, twin: Twin, links: dict[str, Any]) -> None:
        key = (twin.namespace, twin.id)
        known = self._links.get(key, {})
        changed = {name: link for name, link in links.items() if known.get(name) != link}
        if changed:
            self._readings.upsert(twin.namespace, {**changed, "id": twin.id, "type": twin.type})
            if len(self._links) >= _LINKS_REMEMBERED_MAX:
                self._links.clear()
            self._links[key] = {**known, **changed}

    def entity_changed(self, change: Change) -> None:
        """Another writer may have removed a link, which the next message must then write again."""
        if self._links and change.operation != "reading":
            self._links.pop((change.namespace, change.entity["id"]), None)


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


def check_readings(readings: list[Reading]) -> None:
    for reading in readings:
        check_reading(0 if reading.value is None else reading.value, reading.observed_us)
