"""The variables that a script sees."""

from collections.abc import Callable
from typing import Any, Final

from headrace.routes.item import Item
from headrace.routes.stage import RouteContext

Reader = Callable[[Item], Any]

INPUT_NAMES: Final = ("inputs", "trigger")


def first_sample(item: Item) -> dict[str, Any] | None:
    samples = item.samples()
    return samples[0] if samples and isinstance(samples[0], dict) else None


def quality_of(sample: dict[str, Any] | None) -> str:
    quality = None if sample is None else sample.get("quality")
    return quality if isinstance(quality, str) else ""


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
        "quality": lambda item: quality_of(first_sample(item)),
        "thingName": lambda item: site.thing_name,
        "componentName": lambda item: site.component,
        "componentFullName": lambda item: site.full_name,
        "routeId": lambda item: route.id,
    }
