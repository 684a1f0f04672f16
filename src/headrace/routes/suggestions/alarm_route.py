"""Drafts a route with an alarm on one signal of a twin."""

import re
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import unquote

import msgspec

from headrace.broker.routing.keys import filter_matches
from headrace.routes.items.keys import KeyTemplate
from headrace.routes.plan import RoutePlan
from headrace.routes.suggestions.twin_route import Document, body_path, free_id, leaves_of
from headrace.routes.targets.addressing import NONE, TWIN
from headrace.routes.targets.config import PropertyConfig
from headrace.routes.targets.twin_mapping import TwinMapping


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
        return {
            "value": twin.value if twin.attribute else twin.value + body_path((signal,)).removeprefix("body")
        }
    if twin.attribute == signal:
        return {}
    if twin.flatten and isinstance(example, dict):
        for steps, _ in leaves_of(example, ()):
            if re.sub(r"\W+", "_", ".".join(steps)) == signal:
                return {"value": body_path(steps)}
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
