"""Readings that a device has saved up: `[{"ts": 1700000000000, "values": {"t": 1}}, ...]`."""

from typing import Any, Final

from headrace.routes.formats.parts import check_count, taken_at, time_text
from headrace.routes.items.item import ENVELOPE, Item
from headrace.routes.items.samples import has_quality_member
from headrace.routes.items.values import as_time_us
from headrace.routes.stages.reshape import is_naming_member

_TIME_MEMBERS: Final = ("ts", "time", "timestamp")


def expanded(item: Item, takes_one: bool) -> Item:
    """The item with a part for each element, if all are timed readings. Raises `Unprocessable`.

    With `takes_one`, an object of a time and `values` counts as an array of one.
    """
    elements = item.body
    if takes_one and isinstance(elements, dict) and isinstance(elements.get("values"), dict):
        elements = [elements]
    if not isinstance(elements, list) or not elements:
        return item
    found: list[tuple[Any, dict[str, Any]]] = []
    for element in elements:
        timed = _time_and_values(element)
        if timed is None:
            return item
        found.append(timed)
        check_count(len(found))
    whole = item.copy()
    whole.parts = [_part(item, index, time, values) for index, (time, values) in enumerate(found)]
    return whole


def _time_and_values(element: Any) -> tuple[Any, dict[str, Any]] | None:
    if not isinstance(element, dict):
        return None
    time_name = next((name for name in _TIME_MEMBERS if name in element), None)
    if time_name is None:
        return None
    members = {name: value for name, value in element.items() if name != time_name}
    quality = {"quality": members.pop("quality")} if has_quality_member(members) else {}
    names = [name for name, value in members.items() if is_naming_member(name, value)]
    if len(members) == 1 and isinstance(members.get("values"), dict):
        members = members["values"]
    elif len(members) == 2 and len(names) == 1 and "value" in members:
        members = {str(members[names[0]]): members["value"]}
    elif names:  # the elements may be of several devices, which one twin would mix up
        return None
    return element[time_name], {**members, **quality}


def _part(item: Item, index: int, time: Any, values: dict[str, Any]) -> Item:
    time_us = as_time_us(time)
    given = item.envelope.get("header")
    header = {**(given if isinstance(given, dict) else {}), "timestamp": time_text(time_us)}
    part = item.with_envelope({**item.envelope, "header": header, "body": values})
    part.encoding, part.body_kind, part.provenance = ENVELOPE, None, taken_at(time_us)
    part.number_as_part(index)
    return part
