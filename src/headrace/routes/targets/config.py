"""The `publish` and `twin` blocks of a route."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Meta, field

from headrace.core.settings import Settings
from headrace.routes.items.keys import Key
from headrace.routes.items.paths import Path


class PublishConfig(Settings, frozen=True):
    """How a `local`, `northbound` or `stream:<name>` target addresses its output."""

    topic: Annotated[
        str | None,
        Meta(description="A template, which may hold key paths in braces. Default: the source topic."),
    ] = None
    partition_key: Annotated[
        str | None, Meta(description="Key path or template of a stream record's key. Default: the route's.")
    ] = None
    qos: Annotated[str, Meta(description="The quality of service: atLeastOnce or atMostOnce.")] = (
        "atLeastOnce"
    )
    retain: Annotated[bool, Meta(description="Set MQTT's retain flag.")] = False

    def __post_init__(self) -> None:
        Key(self.partition_key)
        if self.qos.lower() not in ("atleastonce", "atmostonce"):
            raise ValueError(f"`qos` is atLeastOnce or atMostOnce, not {self.qos!r}")

    @property
    def qos_level(self) -> int:
        return 0 if self.qos.lower() == "atmostonce" else 1


class PropertyConfig(Settings, frozen=True):
    """One Property of the twin."""

    value: Annotated[
        str,
        Meta(description="The key path of its value. A message that lacks it leaves the Property unchanged."),
    ]
    unit: Annotated[str | None, Meta(description="The template of its unitCode.")] = None
    observed_at: Annotated[str | None, Meta(description="Key path of its time. Default: the twin's.")] = None
    as_type: Annotated[
        Literal["number"] | None,
        Meta(description="Convert the value to a number. One that is no number counts as missing."),
    ] = field(default=None, name="as")

    def __post_init__(self) -> None:
        Path(self.value)
        Path(self.observed_at or "body")


class LocationConfig(Settings, frozen=True):
    """Key paths of a point, in WGS 84 degrees."""

    latitude: Annotated[str, Meta(description="Key path of the latitude.")]
    longitude: Annotated[str, Meta(description="Key path of the longitude.")]
    altitude: Annotated[str | None, Meta(description="Key path of the altitude, in metres.")] = None

    def __post_init__(self) -> None:
        for path in (self.latitude, self.longitude, self.altitude or "body"):
            Path(path)


class TwinConfig(Settings, frozen=True):
    """How a message becomes changes to an NGSI-LD entity. A template may hold key paths in braces."""

    id: Annotated[
        str | None,
        Meta(description="Template of the entity's id. Default: urn:ngsi-ld:<type>:<device, else topic>."),
    ] = None
    type: Annotated[str, Meta(min_length=1, description="Template of the entity's type.")] = "Device"
    namespace: Annotated[str | None, Meta(description="Template of its tenant. Default: the route's.")] = None
    attribute: Annotated[
        str | None,
        Meta(description="Template of the Property's name. Default: the signal's id, else the topic's end."),
    ] = None
    value: Annotated[
        str | None, Meta(description="Key path of what is read, in place of the body: a value or an object.")
    ] = None
    observed_at: Annotated[
        str | None, Meta(description="Key path of the time. Default: the sample's, the header's, or arrival.")
    ] = None
    timezone: Annotated[
        str | None, Meta(description="The zone of an `observedAt` that names none, such as Europe/Berlin.")
    ] = None
    flatten: Annotated[
        bool | Literal["arrays"],
        Meta(
            description="Write a Property for each member of a nested object. With `arrays`, arrays are "
            "flattened too."
        ),
    ] = False
    as_type: Annotated[
        Literal["number"] | dict[str, Literal["number"]] | None,
        Meta(
            description="With `number`, text that spells a number is converted. A map names the values that "
            "must be "
            "numbers."
        ),
    ] = field(default=None, name="as")
    tags: Annotated[
        bool, Meta(description="Write the message's tags as the Property `tags`, whenever they change.")
    ] = False
    quality: Annotated[str | None, Meta(description="Key path of the quality. Default: the sample's.")] = None
    unit: Annotated[str | None, Meta(description="Template of the unitCode of every Property.")] = None
    units: Annotated[
        dict[str, str], Meta(description="A unitCode for each signal or key, by name or by `*ending`.")
    ] = {}
    dataset_id: Annotated[str | None, Meta(description="Template of the datasetId of every Property.")] = None
    properties: Annotated[
        dict[str, str | PropertyConfig] | None,
        Meta(description="The only Properties to write, each with the key path of its value."),
    ] = None
    location: Annotated[
        str | LocationConfig | None, Meta(description="Key path of a GeoJSON geometry, or of its parts.")
    ] = None
    relationships: Annotated[
        dict[str, str], Meta(description="Relationships, each with the template of its object's id.")
    ] = {}

    def __post_init__(self) -> None:
        for path in (
            self.value,
            self.observed_at,
            self.quality,
            self.location,
            *(self.properties or {}).values(),
        ):
            if isinstance(path, str):
                Path(path)
        if self.properties is not None and (self.attribute or self.value):
            raise ValueError("`properties` names every Property and its value; drop `attribute` and `value`")
        if self.timezone is not None:
            self._check_timezone(self.timezone)

    def _check_timezone(self, name: str) -> None:
        listed = [one for one in (self.properties or {}).values() if isinstance(one, PropertyConfig)]
        if self.observed_at is None and not any(one.observed_at for one in listed):
            raise ValueError("`timezone` is the zone of `observedAt`, which is missing")
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; write one such as Europe/Berlin") from None
