"""The history that other brokers answered with, in the form in which it is merged with ours (4.5.5)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from headrace.twins.history.documents import ENTITY_MEMBERS, expand_instances
from headrace.twins.history.points import Point, moment_of
from headrace.twins.history.store import EntityHistory, SeriesName
from headrace.twins.model.entity import Instance, as_list
from headrace.twins.model.errors import BadRequestData
from headrace.twins.model.expansion import expand_entity
from headrace.twins.model.jsonld.context import Context
from headrace.twins.model.shapes import split, unpack
from headrace.twins.model.times import instant_or_none


@dataclass
class RemoteEntity:
    record: EntityHistory  # with no series
    # In place of a series' tag, a point has its source's number, below zero.
    points: dict[SeriesName, list[Point]] = field(default_factory=dict)


@dataclass
class RemoteHistory:
    entities: dict[str, RemoteEntity] = field(default_factory=dict)
    cuts: list[int] = field(default_factory=list)  # where the answers that came in part end
    auxiliary: set[int] = field(default_factory=set)  # the sources that only fill gaps
    is_filtered: bool = True  # whether the sources applied the query's filters

    def add(self, source: int, entity: RemoteEntity) -> None:
        known = self.entities.setdefault(entity.record.id, RemoteEntity(entity.record))
        known.record.types = list(dict.fromkeys(known.record.types + entity.record.types))
        for series, points in entity.points.items():
            merged = known.points.setdefault(series, [])
            merged += [(point[0], source, len(merged) + point[2], *point[3:]) for point in points]

    def without_conflicts(self, points: list[Point]) -> list[Point]:
        """Where several brokers have an instance for one dataset and time, the last to be modified wins."""
        winners: dict[tuple[int, str | None], tuple[bool, int, int]] = {}
        for time, source, _, _, shape, _, stamp in points:
            slot = time, shape.get("datasetId")
            claim = source not in self.auxiliary, shape.get("modifiedAt", stamp), source
            winners[slot] = max(winners.get(slot, claim), claim)
        return [point for point in points if winners[point[0], point[4].get("datasetId")][2] == point[1]]


NOTHING_REMOTE: Final = RemoteHistory()


def read_remote(document: Any, context: Context, time_property: str) -> RemoteEntity:
    """From the normalized representation, with system attributes. Raises `BadRequestData`."""
    if not isinstance(document, dict):
        raise BadRequestData("a temporal entity is a JSON object")
    members = {key: value for key, value in document.items() if context.expand(key) in ENTITY_MEMBERS}
    entity = expand_entity(members, context)
    created, modified, deleted = _stamps(document)
    remote = RemoteEntity(EntityHistory(entity["id"], entity["type"], created, modified, deleted))
    for name, written in document.items():
        if name not in members and name != "@context" and written != []:
            for point in _points(name, written, context, time_property):
                remote.points.setdefault((context.expand(name), point[4].get("datasetId")), []).append(point)
    return remote


def _points(name: str, written: Any, context: Context, time_property: str) -> Iterator[Point]:
    instances = expand_instances(name, written, context)
    for number, (item, instance) in enumerate(zip(as_list(written), instances, strict=False)):
        sent = item if isinstance(item, dict) else {}
        created, modified, deleted = _stamps(sent)
        stamp = deleted or created
        time, value, packed_shape = split(instance, stamp)
        shape: Instance = unpack(packed_shape) | {"modifiedAt": modified}
        if isinstance(sent.get("instanceId"), str):
            shape["instanceId"] = sent["instanceId"]
        moment = moment_of(time_property, shape, time, stamp)
        if moment is not None:
            yield moment, 0, number, value, shape, time, stamp


def _stamps(document: dict[str, Any]) -> tuple[int, int, int | None]:
    created, modified, deleted = (
        instant_or_none(document.get(member)) for member in ("createdAt", "modifiedAt", "deletedAt")
    )
    return created or modified or deleted or 0, modified or deleted or created or 0, deleted
