"""The `rollups` of the config file."""

import graphlib
from typing import Annotated, Literal

from msgspec import Meta

from headrace.core.settings import DEFAULT_NAMESPACE, Settings, duration_ms
from headrace.twins.model.errors import NgsiError
from headrace.twins.model.jsonld.context import CORE
from headrace.twins.model.names import expand_name, is_uri
from headrace.twins.tenants import check_tenant_name
from headrace.twins.write.names import attribute_name
from headrace.twins.write.signals import signal_attribute

Function = Literal["sum", "avg", "min", "max", "count"]

GROUP = "{group}"
NEVER = "never"


class RollupTwin(Settings, frozen=True):
    """The twin that a group's results are written to."""

    type: Annotated[str, Meta(description="Its type. It is created if it does not exist.")]
    id: Annotated[
        str | None,
        Meta(
            description="Its id, in which {group} is the value of `groupBy`. "
            "Default: a Relationship's object, or urn:ngsi-ld:<type>:{group}."
        ),
    ] = None


class RollupConfig(Settings, frozen=True):
    """Totals of one attribute over groups of twins."""

    id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,128}$", description="Its name, which must be unique.")]
    type: Annotated[str, Meta(description="The type of the members.")]
    attribute: Annotated[str, Meta(description="The members' Property that is rolled up.")]
    twin: Annotated[RollupTwin, Meta(description="Where each group's results go.")]
    write: Annotated[
        dict[str, Function],
        Meta(min_length=1, max_length=16, description="The Properties to write, each with its function."),
    ]
    stale_after: Annotated[
        str, Meta(description="A member whose value is older is left out. A duration, or `never`.")
    ]
    group_by: Annotated[
        str | None,
        Meta(description="The members' Relationship or Property that names their group. Default: one group."),
    ] = None
    unit: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        Meta(description="The results' unitCode. A member that states another is left out as bad."),
    ] = None
    every: Annotated[str, Meta(description="The shortest time between two writes to a group's twin.")] = "1s"
    namespace: Annotated[str, Meta(description="The tenant of the members and the results.")] = (
        DEFAULT_NAMESPACE
    )

    def __post_init__(self) -> None:
        if not duration_ms(self.every) or self.stale_after_ms == 0:
            raise ValueError("`every` and `staleAfter` must be above zero")
        names = {"type": self.type, "attribute": self.attribute, "twin.type": self.twin.type}
        try:
            check_tenant_name(self.namespace)
            for key, name in (names | {"groupBy": self.group_by or self.attribute}).items():
                if expand_name(name, CORE, key).startswith("@"):
                    raise ValueError(f"{key}: {name!r} is no attribute or type")
        except NgsiError as error:
            raise ValueError(error.detail) from None
        for name in self.write:
            if attribute_name(name) != name:
                raise ValueError(
                    f"write: {name!r} cannot name a Property; use a letter, then letters, digits, _"
                )
            signal_attribute(name, self.unit or "", "")
        if CORE.expand(self.type) == CORE.expand(self.twin.type):
            raise ValueError("`twin.type` must differ from the members' `type`")
        self._check_twin_id()

    @property
    def stale_after_ms(self) -> int | None:
        return None if self.stale_after == NEVER else duration_ms(self.stale_after)

    def _check_twin_id(self) -> None:
        twin_id = self.twin.id
        if self.group_by is None and (twin_id is None or GROUP in twin_id):
            raise ValueError(f"with no `groupBy`, `twin.id` must be the id of one twin, without {GROUP}")
        if twin_id is None:
            return
        if self.group_by is not None and GROUP not in twin_id:
            raise ValueError(f"with `groupBy`, `twin.id` must hold {GROUP}")
        if not is_uri(twin_id.replace(GROUP, "x:x")):
            raise ValueError(f"twin.id: {twin_id!r} is not a URI, such as urn:ngsi-ld:Line:{GROUP}")


def in_feeding_order(rollups: list[RollupConfig]) -> list[RollupConfig]:
    """Each after those whose results it reads. Raises `ValueError` if they cannot run together."""
    by_id = {one.id: one for one in rollups}
    writers: dict[tuple[str, str, str], list[RollupConfig]] = {}
    for one in rollups:
        for name in one.write:
            others = writers.setdefault(_place(one, one.twin.type, name), [])
            for other in others:
                if one.group_by or other.group_by or one.twin.id == other.twin.id:
                    raise ValueError(
                        f"the rollups {other.id} and {one.id} both write {name} of a {one.twin.type}"
                    )
            others.append(one)
    sources = {
        one.id: [
            writer.id
            for name in (one.attribute, one.group_by or one.attribute)
            for writer in writers.get(_place(one, one.type, name), [])
        ]
        for one in rollups
    }
    try:
        return [by_id[each] for each in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        raise ValueError(f"the rollups feed each other in a loop: {' -> '.join(error.args[1])}") from None


def _place(rollup: RollupConfig, entity_type: str, attribute: str) -> tuple[str, str, str]:
    return rollup.namespace, CORE.expand(entity_type), CORE.expand(attribute)
