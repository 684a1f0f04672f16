"""The variables that a script sees."""

from collections.abc import Callable
from typing import Any, Final

from headrace.core.reading import GOOD
from headrace.routes.items.item import Item
from headrace.routes.items.samples import first_sample, message_quality, sample_quality
from headrace.routes.stage import RouteContext

Reader = Callable[[Item], Any]

INPUT_NAMES: Final = ("inputs", "trigger")
STATE_NAMES: Final = ("state", "timer")


def shown_quality(item: Item, is_edgecommons: bool) -> str:
    """In the edgecommons dialect it is the first sample's quality as it was written, or "" for none."""
    sample = first_sample(item)
    if is_edgecommons:
        given = None if sample is None else sample.get("quality")
        return given if isinstance(given, str) else ""
    return (message_quality(item) if sample is None else sample_quality(item, sample)) or GOOD


def readers(route: RouteContext) -> dict[str, Reader]:
    site = route.site
    return {
        "topic": lambda item: item.topic,
        "recvMs": lambda item: item.received_ms,
        "header": lambda item: item.envelope.get("header"),
        "body": lambda item: item.body,
        "tags": lambda item: item.envelope.get("tags"),
        "identity": lambda item: item.identity(),
        "samples": lambda item: item.samples() or [],
        "value": lambda item: (first_sample(item) or {}).get("value"),
        "quality": lambda item: shown_quality(item, route.is_edgecommons),
        "thingName": lambda item: site.thing_name,
        "componentName": lambda item: site.component,
        "componentFullName": lambda item: site.full_name,
        "routeId": lambda item: route.id,
    }
