"""What the `twin` target makes of an item: which entity, and which readings of which Properties."""

from typing import Any, Final
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec
from mypy_extensions import mypyc_attr

from headrace.core.reading import Reading, clock_time_us, parse_number, quality_of, quality_with_value
from headrace.routes.edgecommons.site import Site
from headrace.routes.formats.parts import device_prefix
from headrace.routes.items.controllers import Controllers
from headrace.routes.items.item import Item, Unprocessable
from headrace.routes.items.keys import KeyTemplate
from headrace.routes.items.paths import MISSING, Path
from headrace.routes.items.samples import (
    MEMBERS_MAX,
    first_sample,
    has_quality_member,
    message_quality,
    one_for_each_sample,
    sample_quality,
    sample_time_us,
    time_or_arrival_us,
    window_of,
)
from headrace.routes.items.values import as_text, as_time_us
from headrace.routes.targets.config import LocationConfig, PropertyConfig, TwinConfig
from headrace.routes.targets.conversions import local_time_us, make_number
from headrace.routes.targets.flattening import Flattener
from headrace.twins.tenants import NAME_LENGTH_MAX

_KEPT_IN_IDS: Final = ":@!$&'()*+=;"
_TWINS_REMEMBERED_MAX: Final = 200_000


@mypyc_attr(acyclic=True)
class Twin:
    """An entity that a route writes to."""

    def __init__(self, namespace: str, entity_id: str, entity_type: str) -> None:
        self.namespace = namespace
        self.id = entity_id
        self.type = entity_type


class _PropertyMapping:
    def __init__(self, name: str, config: PropertyConfig, site: Site) -> None:
        self.name = KeyTemplate(site.expand(name))
        self.value = Path(config.value)
        self.unit = _template(config.unit, site)
        self.observed_at = _path(config.observed_at)
        self.is_number = config.as_type is not None


class TwinMapping:
    def __init__(self, config: TwinConfig, namespace: str, site: Site, controllers: Controllers) -> None:
        """Raises `ValueError`."""
        self._controllers = controllers
        self._with_site = site.with_site
        self._id = _template(config.id, site)
        self._type = KeyTemplate(site.expand(config.type))
        self._namespace = KeyTemplate(site.expand(config.namespace or namespace))
        self._attribute = _template(config.attribute, site)
        self._value = _path(config.value)
        self._observed_at = _path(config.observed_at)
        self._quality = _path(config.quality)
        self._unit = _template(config.unit, site)
        self._units = config.units
        self._units_by_ending = [(name[1:], unit) for name, unit in config.units.items() if name[:1] == "*"]
        self._zone = None if config.timezone is None else ZoneInfo(config.timezone)
        self._makes_numbers = config.as_type == "number"
        self._numbers = set(config.as_type) if isinstance(config.as_type, dict) else set[str]()
        self._reshapes = bool(config.flatten or config.as_type)
        self._dataset_id = _template(config.dataset_id, site)
        self._properties = None if config.properties is None else _properties(config.properties, site)
        location = config.location
        self._geometry = Path(location) if isinstance(location, str) else None
        self._point = _point_paths(location) if isinstance(location, LocationConfig) else []
        self._relationships = {
            name: KeyTemplate(site.expand(to)) for name, to in config.relationships.items()
        }
        self._writes_tags = config.tags
        self.has_static_attributes = location is not None or bool(self._relationships) or config.tags
        self._varies_by_id_alone = not self._type.paths and not self._namespace.paths
        self._twins: dict[str, Twin] = {}
        self._mapped_members = self._members_mapped_elsewhere()
        self.reads_body_by_path = bool(
            self._mapped_members or config.value or config.attribute or config.properties is not None
        )
        self._flattener = (
            Flattener(config.flatten == "arrays", self._mapped_members) if config.flatten else None
        )
        paths = [
            self._value,
            self._observed_at,
            self._quality,
            *[one.value for one in self._properties or []],
        ]
        self._reads_each_sample = any(
            path is not None and path.steps[:2] == ["samples", None] for path in paths
        )

    def twin(self, item: Item) -> Twin:
        if item.provenance is not None and _is_mapped(item):
            return Twin(str(item.body["namespace"]), str(item.body["id"]), str(item.body["type"]))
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

    def remembers(self, entity_id: str) -> bool:
        """Whether this twin is in the cache of those that messages were recently mapped to."""
        return any(twin.id == entity_id for twin in self._twins.values())

    def readings(self, item: Item) -> list[Reading]:
        if item.provenance is not None and _is_mapped(item):
            return [_mapped_reading(each) for each in item.body["readings"]]
        if _is_late_part(item):
            raise Unprocessable("a window's late part cannot correct a twin; aggregate in its own route")
        # A path such as `samples[].value` gives each sample its own time and quality.
        if self._reads_each_sample:
            readings = [reading for part in one_for_each_sample(item) for reading in self._read(part)]
        else:
            readings = self._read(item)
        if self._reshapes:
            readings = self._reshaped(item, readings)
        is_the_signal = self._unit is None and self._value is None and self._properties is None
        unit = _signal_unit(item) if is_the_signal else _optional(self._unit, item)
        dataset_id = (
            self._controllers.dataset_id(item)
            if self._dataset_id is None
            else _optional_id(self._dataset_id, item)
        )
        for reading in readings:
            reading.unit = reading.unit or (self._unit_of(reading.signal, unit) if self._units else unit)
            reading.dataset_id = dataset_id
            if self._writes_tags and reading.signal == "tags":
                reading.signal = "body_tags"
        return readings

    def static_attributes(self, item: Item) -> dict[str, Any]:
        """The tags, the location and the Relationships that the message has, as NGSI-LD attributes."""
        if item.provenance is not None and _is_mapped(item):
            return item.body["links"] or {}
        static_attributes: dict[str, Any] = {}
        if not self.has_static_attributes:
            return static_attributes
        if self._writes_tags and (tags := item.envelope.get("tags")):
            static_attributes["tags"] = {"type": "Property", "value": tags}
        for name, template in self._relationships.items():
            target = _optional_id(template, item)
            if target:
                static_attributes[name] = {"type": "Relationship", "object": target}
        geometry = self._location(item) if self._point or self._geometry is not None else None
        if geometry is not None and geometry is not MISSING:
            static_attributes["location"] = {"type": "GeoProperty", "value": geometry}
        return static_attributes

    def _read(self, item: Item) -> list[Reading]:
        if self._properties is not None:
            return self._listed(item, self._properties)
        if self._value is None and item.samples() is not None:
            return self._sampled(item)
        return self._flat(item, item.body if self._value is None else self._value.first(item))

    def _reshaped(self, item: Item, readings: list[Reading]) -> list[Reading]:
        if self._flattener is not None:
            are_members = self._properties is None and self._attribute is None and item.samples() is None
            readings = self._flattener.flattened(readings, are_members)
        if self._makes_numbers or self._numbers:
            for reading in readings:
                if self._makes_numbers or reading.signal in self._numbers:
                    make_number(reading, not self._makes_numbers)
        return readings

    def _unit_of(self, signal: str, default: str) -> str:
        unit = self._units.get(signal)
        if unit is not None:
            return unit
        for ending, unit in self._units_by_ending:
            if signal.endswith(ending):
                return unit
        return default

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
            kept = _KEPT_IN_IDS if _is_named_by_decoder(item) else ""
            names = [quote(short_type, safe=""), *[quote(part, safe=kept) for part in parts]]
            entity_id = "urn:ngsi-ld:" + ":".join(names)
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
            quality = sample_quality(item, sample) if self._quality is None else self._message_quality(item)
            if time_us is None:  # another sample's time says nothing of this one's
                is_named = self._observed_at is not None
                time_us = self._time_us(item, self._observed_at) if is_named else time_or_arrival_us(item)
            if "value" in sample or quality is not None:
                readings.append(_reading(item, sample, signal, sample.get("value"), time_us, quality))
        return readings

    def _flat(self, item: Item, value: Any) -> list[Reading]:
        if value is MISSING:
            return []
        time_us, quality = self._time_us(item, self._observed_at), self._message_quality(item)
        sample = first_sample(item)
        if self._attribute is not None or not isinstance(value, dict):
            return [_reading(item, sample, self._signal(item), value, time_us, quality)]
        if len(value) > MEMBERS_MAX:
            raise Unprocessable(f"the body has more than {MEMBERS_MAX} members")
        is_qualified = self._quality is None and has_quality_member(value)
        return [
            _reading(item, sample, name, member, time_us, value["quality"] if is_qualified else quality)
            for name, member in value.items()
            if name not in self._mapped_members and not (is_qualified and name == "quality")
        ]

    def _listed(self, item: Item, properties: list[_PropertyMapping]) -> list[Reading]:
        readings: list[Reading] = []
        quality, sample = self._message_quality(item), first_sample(item)
        for listed in properties:
            value = listed.value.first(item)
            if value is not MISSING:
                time_us = self._time_us(item, listed.observed_at or self._observed_at)
                name = listed.name.join(listed.name.required_values(item))
                readings.append(_reading(item, sample, name, value, time_us, quality))
                readings[-1].unit = _optional(listed.unit, item)
                if listed.is_number:
                    make_number(readings[-1], True)
        return readings

    def _signal(self, item: Item) -> str:
        if self._attribute is not None:
            return self._attribute.join(self._attribute.required_values(item))
        return as_text(item.signal_id()) or item.topic.rpartition("/")[2]

    def _time_us(self, item: Item, path: Path | None) -> int:
        if path is not None:
            time = path.first(item)
            if time is MISSING or time is None:
                raise Unprocessable(f"the message has no {path.text}, its time")
            zone = self._zone
            return as_time_us(time) if zone is None else local_time_us(time, zone, item.received_ms * 1000)
        sample = first_sample(item)
        time_us = None if sample is None else sample_time_us(item, sample)
        return time_or_arrival_us(item) if time_us is None else time_us

    def _message_quality(self, item: Item) -> str | None:
        if self._quality is None:
            return message_quality(item)
        given = self._quality.first(item)
        return message_quality(item) if given is MISSING or given is None else quality_of(given)

    def _location(self, item: Item) -> Any:
        if self._geometry is not None:
            return self._geometry.first(item)
        found = [path.first(item) for path in self._point]
        given = [value for value in found if value is not MISSING and value is not None]
        if len(given) < 2 or given[:2] != found[:2]:
            return None
        coordinates = [parse_number(value) for value in given]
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
        below = [steps[len(parent) :] for steps in members if steps[: len(parent)] == parent]
        return {".".join([str(step) for step in steps]) for steps in below if steps}


def _reading(
    item: Item, sample: dict[str, Any] | None, signal: str, value: Any, time_us: int, quality: str | None
) -> Reading:
    reading = Reading(signal, value, time_us, quality_with_value(value, quality))
    reading.arrived_us = clock_time_us(item.received_ms)
    if sample is not None:
        reading.history_only = sample.get("historical") is True
        reading.current_only = sample.get("transient") is True
        reading.replaces = sample.get("replaces") is True
    provenance = item.provenance
    if provenance is not None:
        reading.history_only |= provenance.history_only
        reading.current_only |= provenance.current_only
        reading.replaces |= provenance.replaces
        if provenance.time_us == time_us:
            reading.nanos = provenance.nanos
        if provenance.start_us is not None:
            reading.arrived_us = 0  # a window's `received_ms` is its end, which may be yet to come
    return reading


def _is_named_by_decoder(item: Item) -> bool:
    """Whether a decoder named the device, whose name then already starts with its topic's levels."""
    return f"{item.device()}:".startswith(f"{device_prefix(item.topic)}:") and ":" in (item.device() or "")


def _signal_unit(item: Item) -> str:
    unit = None if item.signal_id() is None or not item.samples() else item.body["signal"].get("unit")
    return unit if isinstance(unit, str) else ""


def _is_mapped(item: Item) -> bool:
    """Whether it is the dead letter of a write that the twins' owner in a cluster refused."""
    return item.provenance is not None and item.provenance.output == "readings"


def _mapped_reading(given: dict[str, Any]) -> Reading:
    """Its members are checked, since anyone who may write to the queue can edit a dead letter."""
    reading = Reading(
        msgspec.convert(given["signal"], str),
        given["value"],
        msgspec.convert(given["observedUs"], int),
        None if given["quality"] is None else msgspec.convert(given["quality"], str),
    )
    reading.unit, reading.dataset_id = (
        msgspec.convert(given["unit"], str),
        msgspec.convert(given["datasetId"], str),
    )
    reading.arrived_us = msgspec.convert(given["arrivedUs"], int)
    reading.nanos = msgspec.convert(given["nanos"], int)
    reading.replaces = given.get("replaces") is True
    reading.history_only, reading.current_only = (
        given.get("historyOnly") is True,
        given.get("currentOnly") is True,
    )
    return reading


def _is_late_part(item: Item) -> bool:
    if item.provenance is not None and item.provenance.is_partial:
        return True
    window = window_of(item)
    return window is not None and window.get("late") is True


def _as_id(template: KeyTemplate, values: list[str]) -> str:
    """A value is escaped for its place in a URI, unless it is the whole of it."""
    if template.literals == ["", ""]:
        return values[0]
    return template.join([quote(value, safe=_KEPT_IN_IDS) for value in values])


def _optional(template: KeyTemplate | None, item: Item) -> str:
    if template is None:
        return ""
    values = template.values(item)
    return "" if "" in values else template.join(values)


def _optional_id(template: KeyTemplate | None, item: Item) -> str:
    if template is None:
        return ""
    values = template.values(item)
    return "" if "" in values else _as_id(template, values)


def _properties(configs: dict[str, str | PropertyConfig], site: Site) -> list[_PropertyMapping]:
    return [
        _PropertyMapping(name, PropertyConfig(value=config) if isinstance(config, str) else config, site)
        for name, config in configs.items()
    ]


def _point_paths(location: LocationConfig) -> list[Path]:
    return [Path(path) for path in (location.longitude, location.latitude, location.altitude) if path]


def _template(text: str | None, site: Site) -> KeyTemplate | None:
    return None if text is None else KeyTemplate(site.expand(text))


def _path(text: str | None) -> Path | None:
    return None if text is None else Path(text)
