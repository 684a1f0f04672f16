"""Drafts a route that makes twins of messages like a given one."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Final

from headrace.routes.edgecommons import uns
from headrace.routes.formats import payloads
from headrace.routes.items.item import PLAIN, Unprocessable
from headrace.routes.items.samples import PLAUSIBLE_TIMES_US
from headrace.routes.items.values import as_time_us
from headrace.routes.targets.addressing import TWIN

Document = dict[str, Any]

_SIGNALS_MAX: Final = 200
_DEPTH_MAX: Final = 6
_ID_MEMBER: Final = re.compile(r"(device|sensor|asset|machine|dev)[_-]?(id|name|eui)?|serial|mac|id", re.I)
_TIME_MEMBER: Final = re.compile(r"ts|time|timestamp|date_?time|(observed|measured|received)_?at", re.I)
_LATITUDE: Final = re.compile(r"lat(itude)?", re.I)
_LONGITUDE: Final = re.compile(r"lon(gitude)?|lng", re.I)
_KINDS_OF_MESSAGE: Final = frozenset(
    {"data", "event", "events", "json", "readings", "sensor", "state", "status", "telemetry", "up", "uplink"}
)
_PLAIN_NAME: Final = re.compile(r"[^.\[\]{}\"']+")


def route_for_message(topic: str, payload: bytes, taken_ids: Collection[str]) -> Document:
    """A route that takes the messages of this and similar devices, and writes a twin for each device."""
    levels = topic.split("/")
    if levels[0] == "spBv1.0" and len(levels) > 1:
        route: Document = {"subscribe": [f"spBv1.0/{levels[1]}/#"], "pipeline": [{"sparkplug": {}}]}
        return {"id": free_id("sparkplug", taken_ids), **route, "target": TWIN}
    if levels[0] == uns.ROOT and "data" in levels[3:]:
        wanted = "/".join([uns.ROOT, *["+"] * (levels.index("data", 3) - 1), "data", "#"])
        return {"id": free_id("signals", taken_ids), "subscribe": [wanted], "target": TWIN}
    try:
        item = payloads.decode(topic, 0, payload)
    except Unprocessable:
        return _route_for_values(levels, taken_ids) | {"decode": "text"}
    if item.encoding != PLAIN and item.device():
        return {"id": free_id(levels[0], taken_ids), "subscribe": [f"{levels[0]}/#"], "target": TWIN}
    if isinstance(item.body, dict):
        return _route_for_objects(levels, item.body, taken_ids)
    return _route_for_values(levels, taken_ids)


def free_id(wanted: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", wanted).strip("-")[:100] or "route"
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 3))
    return next(name for name in names if name not in taken and name not in uns.CLASSES)


def _route_for_values(levels: list[str], taken_ids: Collection[str]) -> Document:
    """The last level names the signal, and the one before it the device."""
    if len(levels) < 3:
        wanted = f"{levels[0]}/+" if len(levels) == 2 else levels[0]
        return {"id": free_id(levels[0], taken_ids), "subscribe": [wanted], "target": TWIN}
    at = len(levels) - 2
    return _twin_route([*levels[:at], "+", "+"], levels[at - 1], f"{{topic[{at}]}}", taken_ids)


def _route_for_objects(levels: list[str], body: Document, taken_ids: Collection[str]) -> Document:
    leaves = dict(leaves_of(body, ()))
    ids = [
        steps
        for steps, value in leaves.items()
        if len(steps) == 1 and _ID_MEMBER.fullmatch(steps[0]) and type(value) in (str, int) and value != ""
    ]
    at = _device_level(levels, [str(leaves[steps]) for steps in ids])
    if at is not None:
        wanted = [*levels[:at], "+", *levels[at + 1 :]]
        route = _twin_route(wanted, levels[at - 1] if at else "", f"{{topic[{at}]}}", taken_ids)
    elif ids:
        route = _twin_route(levels, levels[0], f"{{{body_path(ids[0])}}}", taken_ids)
        route["key"] = body_path(ids[0])  # or all devices on this topic would share windows and alarms
        del leaves[ids[0]]
    else:
        route = _twin_route(levels, "", "{topic[0]}", taken_ids)
    twin = route["twin"]
    times = (steps for steps in leaves if _TIME_MEMBER.fullmatch(steps[-1]) and _is_time(leaves[steps]))
    if (time := next(times, None)) is not None:
        twin["observedAt"] = body_path(time)
        del leaves[time]
    latitude, longitude = (_number_named(name, leaves) for name in (_LATITUDE, _LONGITUDE))
    if latitude and longitude:
        twin["location"] = {"latitude": body_path(latitude), "longitude": body_path(longitude)}
        del leaves[latitude], leaves[longitude]
    if any(len(steps) > 1 for steps in leaves):
        twin["properties"] = _properties(list(leaves)[:_SIGNALS_MAX])
    return route


def _device_level(levels: list[str], ids: list[str]) -> int | None:
    """None if the payload, and not the topic, tells devices apart."""
    for index, level in enumerate(levels):
        if level in ids:
            return index
    named = [at for at in range(1, len(levels)) if levels[at].lower() not in _KINDS_OF_MESSAGE and levels[at]]
    numbered = [at for at in named if re.search(r"\d", levels[at])]
    return None if ids or not named else (numbered or named)[-1]


def _twin_route(wanted: list[str], about: str, device: str, taken_ids: Collection[str]) -> Document:
    is_noun = re.fullmatch(r"[A-Za-z]{3,40}", about) and about.lower() not in _KINDS_OF_MESSAGE
    is_plural = is_noun and about.endswith("s") and not about.endswith(("ss", "us"))
    kind = re.sub("(?<=ss)es$|s$", "", re.sub("ies$", "y", about)).capitalize() if is_plural else "Device"
    return {
        "id": free_id(about if is_noun else wanted[0], taken_ids),
        "subscribe": ["/".join(wanted)],
        "target": TWIN,
        "twin": {"type": kind, "id": f"urn:ngsi-ld:{kind}:{device}"},
    }


def leaves_of(members: Document, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in members.items():
        if isinstance(value, dict) and len(above) < _DEPTH_MAX:
            yield from leaves_of(value, (*above, name))
        elif not re.search(r'["{}]', "".join((*above, name))):  # no template can spell these
            yield (*above, name), value


def body_path(steps: tuple[str, ...]) -> str:
    return "body" + "".join(f".{step}" if _PLAIN_NAME.fullmatch(step) else f'["{step}"]' for step in steps)


def _is_time(value: Any) -> bool:
    try:
        return PLAUSIBLE_TIMES_US[0] <= as_time_us(value) < PLAUSIBLE_TIMES_US[1]
    except (Unprocessable, ValueError):
        return False


def _number_named(name: re.Pattern[str], leaves: dict[tuple[str, ...], Any]) -> tuple[str, ...] | None:
    numbers = (steps for steps, value in leaves.items() if type(value) in (int, float))
    return next((steps for steps in numbers if name.fullmatch(steps[-1])), None)


def _properties(paths: list[tuple[str, ...]]) -> dict[str, str]:
    """Each is named by its last member, unless another shares that."""
    ends = [steps[-1] for steps in paths]
    return {steps[-1] if ends.count(steps[-1]) == 1 else "_".join(steps): body_path(steps) for steps in paths}
