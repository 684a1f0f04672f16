"""What the `twin` target makes of an item: which entity, and which readings of which Properties."""

from typing import Any, Final
from urllib.parse import quote

from headrace.core.reading import Reading as Reading
from headrace.routes.item import Item, Unprocessable
from headrace.routes.keys import Template
from headrace.routes.paths import MISSING, Path
from headrace.routes.site import Site
from headrace.routes.targets.config import LocationConfig, PropertyConfig, TwinConfig
from headrace.routes.values import as_number, as_text, as_time_us, message_time_us, sample_time_us
from headrace.twins.tenants import NAME_LENGTH_MAX

PROPERTIES_MAX: Final = 10_000

_KEPT_IN_IDS: Final = ":@!$&'()*+=;"
_TWINS_REMEMBERED_MAX: Final = 200_000


class Twin:
    """An entity that a route writes to. It stays the same object, so that the writer can cache on it."""

    def __init__(self, namespace: str, entity_id: str, entity_type: str) -> None:
        self.namespace = namespace
        self.id = entity_id
        self.type = entity_type
        self.series: dict[str, Any] = {}


class _Property:
    def __init__(self, name: str, config: PropertyConfig, site: Site) -> None:
        self.name = Template(site.expand(name))
        self.value = Path(config.value)
        self.unit = _template(config.unit, site)
        self.observed_at = _path(config.observed_at)


class TwinMapping:
    def __init__(self, config: TwinConfig, namespace: str, site: Site) -> None:
        """Raises `ValueError`."""
        self._with_site = site.with_site
        self._id = _template(config.id, site)
        self._type = Template(site.expand(config.type))
        self._namespace = Template(site.expand(config.namespace or namespace))
        self._attribute = _template(config.attribute, site)
        self._value = _path(config.value)
        self._observed_at = _path(config.observed_at)
        self._quality = _path(config.quality)
        self._unit = _template(config.unit, site)
        self._units = config.units
        self._dataset_id = _template(config.dataset_id, site)
        self._properties = None if config.properties is None else _properties(config.properties, site)
        location = config.location
        self._geometry = Path(location) if isinstance(location, str) else None
        self._point = _point_paths(location) if isinstance(location, LocationConfig) else []
        self._relationships = {name: Template(site.expand(to)) for name, to in config.relationships.items()}
        self.has_links = location is not None or bool(self._relationships)
        self._varies_by_id_alone = not self._type.paths and not self._namespace.paths
        self._twins: dict[str, Twin] = {}
        self._mapped_members = self._members_mapped_elsewhere()

    def twin(self, item: Item) -> Twin:
        parts = self._default_id_parts(item) if self._id is None else self._id.required_values(item)
        key = parts[0] if len(parts) == 1 else repr(parts)
        if not self._varies_by_id_alone:
            key = repr((key, self._type.required_values(item), self._namespace.required_values(item)))
        twin = self._twins.get(key)
        if twin is None:
            if len(self._twins) >= _TWINS_REMEMBERED_MAX:
                self._twins.clear()
            twin = self._twins[key] = self._new_twin(item, parts)
        return twin

    def readings(self, item: Item) -> list[Reading]:
        if self._properties is not None:
            readings = self._listed(item, self._properties)
        elif self._value is None and item.samples() is not None:
            readings = self._sampled(item)
        else:
            readings = self._flat(item, item.body if self._value is None else self._value.first(item))
        if self._units or self._unit is not None or self._dataset_id is not None:
            unit, dataset_id = _optional(self._unit, item), _optional_id(self._dataset_id, item)
            for reading in readings:
                reading.unit = reading.unit or self._units.get(reading.signal, unit)
                reading.dataset_id = dataset_id
        return readings

    def links(self, item: Item) -> dict[str, Any]:
        """The location and the Relationships that the message has, as NGSI-LD attributes."""
        links: dict[str, Any] = {}
        for name, template in self._relationships.items():
            target = _optional_id(template, item)
            if target:
                links[name] = {"type": "Relationship", "object": target}
        geometry = self._location(item)
        if geometry is not None and geometry is not MISSING:
            links["location"] = {"type": "GeoProperty", "value": geometry}
        return links

    def _default_id_parts(self, item: Item) -> list[str]:
        device = item.device()
        if device:
            return [device]
        levels = item.topic.split("/")
        if levels[0] == "ecv1" and len(levels) > 3:
            return [levels[2 if self._with_site else 1]]
        named_by_topic = self._attribute is None and self._properties is None and self._is_one_unnamed(item)
        return levels[:-1] if named_by_topic and len(levels) > 1 else levels

    def _is_one_unnamed(self, item: Item) -> bool:
        if self._value is None and item.samples() is not None:
            return item.signal_id() is None
        return not isinstance(item.body if self._value is None else self._value.first(item), dict)

    def _new_twin(self, item: Item, parts: list[str]) -> Twin:
        entity_type = self._type.join(self._type.values(item))
        if self._id is None:
            short_type = entity_type.rpartition("/")[2].rpartition("#")[2]
            entity_id = "urn:ngsi-ld:" + ":".join([quote(part, safe="") for part in [short_type, *parts]])
        else:
            entity_id = _as_id(self._id, parts)
        namespace = self._namespace.join(self._namespace.values(item))
        if len(namespace) > NAME_LENGTH_MAX or not namespace.isprintable():
            raise Unprocessable(f"a namespace has 1 to {NAME_LENGTH_MAX} printable characters")
        return Twin(namespace, entity_id, entity_type)

    def _sampled(self, item: Item) -> list[Reading]:
        signal = self._signal(item)
        readings: list[Reading] = []
        for sample in item.samples() or []:
            if not isinstance(sample, dict):
                raise Unprocessable("a sample must be an object with a value")
            time_us = sample_time_us(item, sample) if self._observed_at is None else None
            quality = sample.get("quality") if self._quality is None else self._quality.first(item)
            observed_us = self._time_us(item, self._observed_at) if time_us is None else time_us
            reading = Reading(signal, sample.get("value"), observed_us, as_text(quality) or None)
            if reading.value is not None or reading.quality is not None:
                readings.append(reading)
        return readings

    def _flat(self, item: Item, value: Any) -> list[Reading]:
        if value is MISSING or value is None:
            return []
        time_us, quality = self._time_us(item, self._observed_at), self._message_quality(item)
        if self._attribute is not None or not isinstance(value, dict):
            return [Reading(self._signal(item), value, time_us, quality)]
        if len(value) > PROPERTIES_MAX:
            raise Unprocessable(f"the body has more than {PROPERTIES_MAX} members")
        return [
            Reading(name, member, time_us, quality)
            for name, member in value.items()
            if member is not None and name not in self._mapped_members
        ]

    def _listed(self, item: Item, properties: list[_Property]) -> list[Reading]:
        readings: list[Reading] = []
        quality = self._message_quality(item)
        for listed in properties:
            value = listed.value.first(item)
            if value is not MISSING and value is not None:
                time_us = self._time_us(item, listed.observed_at or self._observed_at)
                reading = Reading(
                    listed.name.join(listed.name.required_values(item)), value, time_us, quality
                )
                reading.unit = _optional(listed.unit, item)
                readings.append(reading)
        return readings

    def _signal(self, item: Item) -> str:
        if self._attribute is not None:
            return self._attribute.join(self._attribute.required_values(item))
        return as_text(item.signal_id()) or item.topic.rpartition("/")[2]

    def _time_us(self, item: Item, path: Path | None) -> int:
        if path is not None:
            time = path.first(item)
            if time is not MISSING and time is not None:
                return as_time_us(time)
        samples = item.samples()
        time_us = sample_time_us(item, samples[0]) if samples and isinstance(samples[0], dict) else None
        return message_time_us(item, "endMs") if time_us is None else time_us

    def _message_quality(self, item: Item) -> str | None:
        return None if self._quality is None else as_text(self._quality.first(item)) or None

    def _location(self, item: Item) -> Any:
        if self._geometry is not None:
            return self._geometry.first(item)
        found = [path.first(item) for path in self._point]
        given = [value for value in found if value is not MISSING and value is not None]
        if len(given) < 2 or given[:2] != found[:2]:
            return None
        coordinates = [as_number(value) for value in given]
        if None in coordinates:
            raise Unprocessable(f"the location {as_text(given)[:100]} is not made of numbers")
        return {"type": "Point", "coordinates": coordinates}

    def _members_mapped_elsewhere(self) -> set[str]:
        """A flat body's members that give the time, the id and so on are not Properties as well."""
        templates = [self._id, self._type, self._namespace, self._unit, self._dataset_id]
        paths = [self._observed_at, self._quality, self._geometry, *self._point]
        for template in [*templates, *self._relationships.values()]:
            paths.extend([] if template is None else template.paths)
        parent = [] if self._value is None else self._value.steps
        members = [path.steps for path in paths if path is not None and path.in_body and path.steps]
        return {str(steps[-1]) for steps in members if steps[:-1] == parent}


def _as_id(template: Template, values: list[str]) -> str:
    """A value is escaped for its place in a URI, unless it is the whole of it."""
    if template.literals == ["", ""]:
        return values[0]
    return template.join([quote(value, safe=_KEPT_IN_IDS) for value in values])


def _optional(template: Template | None, item: Item) -> str:
    if template is None:
        return ""
    values = template.values(item)
    return "" if "" in values else template.join(values)


def _optional_id(template: Template | None, item: Item) -> str:
    if template is None:
        return ""
    values = template.values(item)
    return "" if "" in values else _as_id(template, values)


def _properties(configs: dict[str, str | PropertyConfig], site: Site) -> list[_Property]:
    return [
        _Property(name, PropertyConfig(value=config) if isinstance(config, str) else config, site)
        for name, config in configs.items()
    ]


def _point_paths(location: LocationConfig) -> list[Path]:
    return [Path(path) for path in (location.longitude, location.latitude, location.altitude) if path]


def _template(text: str | None, site: Site) -> Template | None:
    return None if text is None else Template(site.expand(text))


def _path(text: str | None) -> Path | None:
    return None if text is None else Path(text)
