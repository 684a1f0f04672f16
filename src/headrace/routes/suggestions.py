"""First drafts of routes: one that makes a twin of a message, and one that watches a twin's signal."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Final
from urllib.parse import unquote

import msgspec

from headrace.broker.routing.keys import filter_matches
from headrace.routes.edgecommons import uns
from headrace.routes.formats import payloads
from headrace.routes.items.item import PLAIN, Unprocessable
from headrace.routes.items.keys import KeyTemplate
from headrace.routes.items.values import as_time_us
from headrace.routes.plan import RoutePlan
from headrace.routes.targets.addressing import NONE, TWIN
from headrace.routes.targets.config import PropertyConfig
from headrace.routes.targets.twin_mapping import TwinMapping

Document = dict[str, Any]

_SIGNALS_MAX: Final = 200
_DEPTH_MAX: Final = 6
_DATES_US: Final = range(1_262_304_000_000_000, 4_102_444_800_000_000)  # from 2010 to 2100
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
    leaves = dict(_leaves(body, ()))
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
        route = _twin_route(levels, levels[0], f"{{{_path(ids[0])}}}", taken_ids)
        route["key"] = _path(ids[0])  # or all devices on this topic would share windows and alarms
        del leaves[ids[0]]
    else:
        route = _twin_route(levels, "", "{topic[0]}", taken_ids)
    twin = route["twin"]
    times = (steps for steps in leaves if _TIME_MEMBER.fullmatch(steps[-1]) and _is_time(leaves[steps]))
    if (time := next(times, None)) is not None:
        twin["observedAt"] = _path(time)
        del leaves[time]
    latitude, longitude = (_number_named(name, leaves) for name in (_LATITUDE, _LONGITUDE))
    if latitude and longitude:
        twin["location"] = {"latitude": _path(latitude), "longitude": _path(longitude)}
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


def _leaves(members: Document, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in members.items():
        if isinstance(value, dict) and len(above) < _DEPTH_MAX:
            yield from _leaves(value, (*above, name))
        elif not re.search(r'["{}]', "".join((*above, name))):  # no template can spell these
            yield (*above, name), value


def _path(steps: tuple[str, ...]) -> str:
    return "body" + "".join(f".{step}" if _PLAIN_NAME.fullmatch(step) else f'["{step}"]' for step in steps)


def _is_time(value: Any) -> bool:
    try:
        return as_time_us(value) in _DATES_US
    except (Unprocessable, ValueError):
        return False


def _number_named(name: re.Pattern[str], leaves: dict[tuple[str, ...], Any]) -> tuple[str, ...] | None:
    numbers = (steps for steps, value in leaves.items() if type(value) in (int, float))
    return next((steps for steps in numbers if name.fullmatch(steps[-1])), None)


def _properties(paths: list[tuple[str, ...]]) -> dict[str, str]:
    """Each is named by its last member, unless another shares that."""
    ends = [steps[-1] for steps in paths]
    return {steps[-1] if ends.count(steps[-1]) == 1 else "_".join(steps): _path(steps) for steps in paths}


def writers_of(entity_id: str, signal: str, plans: Iterable[RoutePlan]) -> list[RoutePlan]:
    """The routes whose mapping can give this id, the likeliest first."""
    writers = (plan for plan in plans if plan.target == TWIN)
    found = [plan for plan in writers if _id_values(plan, entity_id) is not None]

    def unlikeliness(plan: RoutePlan) -> tuple[bool, bool, bool, int]:
        listed = plan.context.twin_config.properties
        name = (_id_values(plan, entity_id) or [""])[-1]
        return (
            listed is not None and signal not in listed,
            not (isinstance(plan.output, TwinMapping) and plan.output.remembers(entity_id)),
            not (plan.context.twin_config.id is None and _topics_of_default_id(plan, name)),
            -len("".join(_id_template(plan).literals)),
        )

    return sorted(found, key=unlikeliness)


def alarm_route(
    plan: RoutePlan, entity_id: str | None, signal: str, taken_ids: Collection[str], example: Any
) -> Document:
    """A route that reads what `plan` reads and writes no twin. With no `entity_id` it watches them all.

    An `example` of a body shows which nested member a flattened signal comes from.
    """
    original: Document = msgspec.json.decode(msgspec.json.encode(plan.config))
    shared = ("subscribe", "acceptFrom", "decode", "dialect", "key", "primary", "scriptEngine")
    route = {key: original[key] for key in shared if key in original}
    if plan.config.decode == "auto" and plan.takes_body_as_readings():
        route["decode"] = "readings"  # which `auto` does not choose before an alarm
    stages = [stage for stage in original.get("pipeline", []) if "alarm" not in stage]
    if stages and "sparkplug" in stages[0]:
        stages[0] = {"sparkplug": {}}  # the existing route already asks for rebirths
    name = free_id(signal, ())[:64].lstrip("_")
    device = "" if entity_id is None else entity_id.rpartition(":")[2] + "-"
    if entity_id is not None:
        stages += _narrow(route, plan, entity_id)
    alarm: Document = {"name": name or "alarm", **_watched(plan, signal, example), "severity": "warning"}
    by_topic = all(path.text.startswith("topic") for path in _id_template(plan).paths)
    if plan.context.twin_config.id and not by_topic:
        alarm["by"] = _id_template(plan).text
    twin = plan.context.twin_config
    kept = {"id": twin.id, "type": twin.type, "namespace": twin.namespace, "quality": twin.quality}
    kept |= {"observedAt": twin.observed_at, "timezone": twin.observed_at and twin.timezone}
    return {
        "id": free_id(f"{device}{signal}-alarm", taken_ids),
        **route,
        "pipeline": [*stages, {"alarm": alarm}],
        "target": NONE,
        "twin": {key: value for key, value in kept.items() if value},
    }


def _watched(plan: RoutePlan, signal: str, example: Any) -> Document:
    twin = plan.context.twin_config
    if (listed := (twin.properties or {}).get(signal)) is not None:
        return {"value": listed.value if isinstance(listed, PropertyConfig) else listed}
    if twin.value is not None:
        return {"value": twin.value if twin.attribute else twin.value + _path((signal,)).removeprefix("body")}
    if twin.attribute == signal:
        return {}
    if twin.flatten and isinstance(example, dict):
        for steps, _ in _leaves(example, ()):
            if re.sub(r"\W+", "_", ".".join(steps)) == signal:
                return {"value": _path(steps)}
    return {"signal": signal}


def _id_template(plan: RoutePlan) -> KeyTemplate:
    twin, site = plan.context.twin_config, plan.context.site
    short_type = re.split("[/#]", twin.type)[-1]
    return KeyTemplate(site.expand(twin.id or f"urn:ngsi-ld:{short_type}:{{identity.device}}"))


def _id_values(plan: RoutePlan, entity_id: str) -> list[str] | None:
    """What each placeholder of the id's template stands for, each as short as it can be."""
    first, *others = _id_template(plan).literals
    if not entity_id.startswith(first):
        return None
    rest, values = entity_id.removeprefix(first), []
    for number, literal in enumerate(others, 1):
        end = rest.rfind(literal) if number == len(others) else rest.find(literal, 1)
        if end < 1:
            return None
        values.append(unquote(rest[:end]))
        rest = rest[end + len(literal) :]
    return None if rest else values


def _narrow(route: Document, plan: RoutePlan, entity_id: str) -> list[Document]:
    """Makes its filters match one twin's topics, and returns the stages that keep out other twins."""
    values, stages = _id_values(plan, entity_id) or [], []
    filters = [each.split("/") for each in plan.context.filters]
    if plan.context.twin_config.id is None and (topics := _topics_of_default_id(plan, values[-1])):
        route["subscribe"] = topics
        return []
    for path, value in zip(_id_template(plan).paths, values, strict=True):
        level = re.fullmatch(r"topic\[(\d+)]", path.text)
        at = int(level[1]) if level else None
        is_a_level = not re.search("[/+#]", value)
        if at is not None and is_a_level and all(each[at : at + 1] == ["+"] for each in filters):
            for each in filters:
                each[at] = value
            route["subscribe"] = ["/".join(each) for each in filters]
        else:
            stages.append({"filter": {"field": path.text, "value": value}})
    return stages


def _topics_of_default_id(plan: RoutePlan, name: str) -> list[str]:
    """The name is the topic's levels, perhaps without the last, unless messages name their device."""
    topic = name.replace(":", "/")
    if re.search("[+#]", topic) or any(each.startswith(("ecv1/", "spBv1.0/")) for each in plan.filters):
        return []
    found = [topic] if any(filter_matches(each, topic) for each in plan.context.filters) else []
    for each in plan.context.filters:
        last = each.rpartition("/")[2].replace("#", "+")
        if filter_matches(each, f"{topic}/{last.replace('+', 'signal')}"):
            found.append(f"{topic}/{last}")
    return found
