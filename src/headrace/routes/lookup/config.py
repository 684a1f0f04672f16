"""The settings of the `lookup` stage."""

from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from headrace.core.settings import Settings
from headrace.routes.lookup.stage import CompiledField, LookupStage
from headrace.routes.stage import Stage, StageContext
from headrace.routes.targets.twin_mapping import TwinMapping

FIELDS_MAX = 256


class LookupField(Settings, frozen=True, omit_defaults=True):
    """One value that is read from the twin."""

    attribute: Annotated[str, Meta(description="The attribute's name or IRI, or a template of a signal id.")]
    member: Annotated[
        str | None, Meta(description="A sub-attribute, `unitCode` or `observedAt`. Default: the value.")
    ] = None
    default: Annotated[Any, Meta(description="What is added if the twin lacks it.")] = None


class LookupConfig(Settings, frozen=True, omit_defaults=True):
    """Add attributes of a twin to each message."""

    attributes: Annotated[
        list[str] | dict[str, str | LookupField],
        Meta(description="The attributes to add, or a map from the names that they get to the attributes."),
    ]
    id: Annotated[
        str | None, Meta(description="Template of the twin's id. Default: as the route's twin mapping.")
    ] = None
    type: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The type in the default id. Default: as the route's twin mapping."),
    ] = None
    namespace: Annotated[
        str | None, Meta(description="Template of its tenant. Default: as the route's twin mapping.")
    ] = None
    into: Annotated[Literal["tags", "body"], Meta(description="Where the values are put.")] = "tags"
    on_missing: Annotated[
        Literal["pass", "drop", "deadLetter"],
        Meta(description="What becomes of a message if its twin lacks a value that has no default."),
    ] = "pass"

    def __post_init__(self) -> None:
        if not 0 < len(self.attributes) <= FIELDS_MAX:
            raise ValueError(f"`attributes` names 1 to {FIELDS_MAX} attributes")
        self._fields()

    def build(self, context: StageContext) -> Stage:
        route = context.route
        given = {"id": self.id, "type": self.type, "namespace": self.namespace}
        twin = structs.replace(route.twin_config, **{key: text for key, text in given.items() if text})
        mapping = TwinMapping(twin, route.namespace, route.site, route.controllers)
        return LookupStage(context, mapping, self._fields(), self.into == "body", self.on_missing)

    def _fields(self) -> list[CompiledField]:
        listed = self.attributes
        named = listed if isinstance(listed, dict) else dict(zip(listed, listed, strict=True))
        fields = []
        for name, given in named.items():
            one = LookupField(given) if isinstance(given, str) else given
            fields.append(CompiledField(name, one.attribute, one.member or "", one.default))
        return fields
