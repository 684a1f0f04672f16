"""The twins of a simulation: what its steps and its routes have written, for lookups and roll-ups to read."""

from contextlib import suppress
from typing import Any

from headrace.core.gate import Action
from headrace.core.reading import BAD, Reading, rank
from headrace.routes.lookup.reads import Selectors, selection
from headrace.routes.targets.twin_mapping import Twin
from headrace.twins.model.entity import Entity, find_instance
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.rendering import Rendering, render_entity
from headrace.twins.model.times import format_instant
from headrace.twins.rollups.config import RollupConfig, in_feeding_order
from headrace.twins.rollups.rollup import Rollup
from headrace.twins.write import edits
from headrace.twins.write.checks import TIME_MIN_US, check_entity
from headrace.twins.write.names import attribute_name
from headrace.twins.write.signals import QUALITY


class SimulatedTwins:
    def __init__(self) -> None:
        self.entities: dict[tuple[str, str], Entity] = {}
        self._ranks: dict[tuple[str, str, str], int] = {}

    def read(
        self, namespace: str, entity_id: str, selectors: Selectors, on_loaded: Action
    ) -> list[Any] | None:
        return selection(self.entities.get((namespace, entity_id)), selectors)

    def upsert(self, namespace: str, document: dict[str, Any], now_us: int) -> Entity:
        """An NGSI-LD entity under the core @context. Raises `ReadingError`."""
        return self._add(namespace, check_entity(document), now_us)

    def shown(self, namespace: str, entity_id: str) -> dict[str, Any] | None:
        entity = self.entities.get((namespace, entity_id))
        return None if entity is None else render_entity(entity, Rendering(CORE))

    def roll_up(self, configs: list[RollupConfig], now_us: int) -> None:
        """Computes all roll-ups from scratch, as a server does when it starts."""
        for config in in_feeding_order(configs):
            rollup = Rollup(config)
            for (namespace, entity_id), entity in self.entities.items():
                if namespace == config.namespace:
                    rollup.observe(entity_id, entity, now_us)
            for group in list(rollup.due):
                group.is_heard = group.counted > 0  # or a roll-up of its results would find them stale
                with suppress(ValueError):
                    twin = self.entities.get((config.namespace, group.twin_id))
                    if (fragment := rollup.results(group, twin, now_us)) is not None:
                        self._add(config.namespace, fragment, now_us)

    def _add(self, namespace: str, fragment: Entity, now_us: int) -> Entity:
        before = self.entities.get((namespace, fragment["id"]))
        after = (
            edits.created(fragment, now_us) if before is None else edits.appended(before, fragment, now_us)[0]
        )
        self.entities[namespace, fragment["id"]] = after
        return after

    def write(
        self, twin: Twin, readings: list[Reading], static_attributes: dict[str, Any], now_us: int
    ) -> None:
        """Raises `ReadingError`."""
        attributes = self.upsert(
            twin.namespace, {**static_attributes, "id": twin.id, "type": twin.type}, now_us
        )["attrs"]
        for reading in readings:
            name = CORE.expand(attribute_name(reading.signal))
            series = (twin.namespace, twin.id, name)
            is_older = reading.observed_us < self._ranks.get(series, TIME_MIN_US)
            if reading.history_only or reading.dataset_id or is_older:
                continue
            self._ranks[series] = rank(reading.observed_us, now_us)
            previous = find_instance(attributes.get(name, []), None)
            instance = {"createdAt": now_us, **(previous or {}), **reading.extras(), "modifiedAt": now_us}
            if reading.value is not None:
                observed = format_instant(reading.observed_us)
                instance.update(type="Property", value=reading.value, observedAt=observed)
            elif previous is None:
                continue
            instance["attrs"] = {
                key: each for key, each in instance.get("attrs", {}).items() if key != QUALITY
            }
            if reading.quality or reading.value is None:
                instance["attrs"][QUALITY] = [{"type": "Property", "value": reading.quality or BAD}]
            attributes[name] = [instance]
